//! Software prefetching. It affects speed only.

const CACHE_LINE_BYTES: usize = 64;
/// The maximum byte count to prefetch. The hardware prefetcher loads the remainder.
const MAX_PREFETCH_BYTES: usize = 32 * CACHE_LINE_BYTES;

/// Starts loading `value` into the cache, without blocking.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    let line_offset = start.addr() % CACHE_LINE_BYTES;
    for offset in
        (0..line_offset + size_of_val(value).min(MAX_PREFETCH_BYTES)).step_by(CACHE_LINE_BYTES)
    {
        prefetch_line(start.wrapping_sub(line_offset).wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    fearless_simd::kernel!(
        #[inline(always)]
        fn issue_prefetch(_sse2: Sse2, address: *const i8) {
            _mm_prefetch::<_MM_HINT_T0>(address);
        }
    );
    if let Some(sse2) = fearless_simd::Level::baseline().as_sse2() {
        issue_prefetch(sse2, address);
    }
}

/// Does nothing: stable Rust exposes the prefetch instruction on x86 only.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_address: *const i8) {}
