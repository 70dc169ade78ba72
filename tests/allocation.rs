//! A step allocates nothing except new nodes.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ctrs::{Affine, ContextTree, Rls, TreeSettings};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: every call is forwarded to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[test]
fn fitted_models_allocate_only_output_vectors() {
    let values: Vec<f64> = (0..5000).map(|step| f64::from(step * step).sin()).collect();
    let mut tree =
        ContextTree::new(TreeSettings::new(-1.0, 1.0), Affine::new(1, 0.01).unwrap()).unwrap();
    let mut rls = Rls::new(32, 0.999).unwrap();
    let mut count_allocations = || {
        let before = ALLOCATIONS.get();
        for &y in &values {
            tree.predict(&[]).unwrap();
            tree.update(y, &[]).unwrap();
            rls.predict(&[]).unwrap();
            rls.update(y, &[]).unwrap();
        }
        tree.run(&values, &[]).unwrap();
        rls.run(&values, &[]).unwrap();
        ALLOCATIONS.get() - before
    };
    assert!(count_allocations() > 2);
    assert_eq!(count_allocations(), 2);
}
