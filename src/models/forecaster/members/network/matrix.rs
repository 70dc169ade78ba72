//! Rows of sixteen `f32` values, and products of 16 × 16 matrices.

use fearless_simd::{f32x16, prelude::*};

/// The number of units per layer, and of samples per forward pass.
pub const SIZE: usize = 16;

#[derive(Debug, Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Row(pub [f32; SIZE]);

pub type Matrix = [Row; SIZE];

impl Row {
    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f32x16<S>) {
        vector.store_array(&mut self.0);
    }

    /// Moves this running mean towards `sample` by `rate`, and returns the new mean.
    #[inline(always)]
    pub fn update_running_mean<S: Simd>(
        &mut self,
        simd: S,
        sample: f32x16<S>,
        rate: f32,
    ) -> f32x16<S> {
        let mean = self.load(simd) + (sample - self.load(simd)) * rate;
        self.store(mean);
        mean
    }
}

#[inline(always)]
pub fn sum<S: Simd>(vector: f32x16<S>) -> f32 {
    let (low, high) = vector.split();
    let (low, high) = (low + high).split();
    let partial_sums = low + high;
    (partial_sums[0] + partial_sums[2]) + (partial_sums[1] + partial_sums[3])
}

/// Adds left · `right` to `out`, where `left(row, column)` gives an entry.
#[inline(always)]
pub fn add_product<S: Simd, const ROWS: usize>(
    simd: S,
    left: impl Fn(usize, usize) -> f32,
    right: &Matrix,
    out: &mut [Row; ROWS],
) {
    // Four rows at a time fill the registers, and share each load from `right`.
    for first_row in (0..ROWS).step_by(4) {
        let rows = ROWS.min(4);
        let mut sums = [f32x16::splat(simd, 0.0); 4];
        for row in 0..rows {
            sums[row] = out[first_row + row].load(simd);
        }
        for (column, factor) in right.iter().enumerate() {
            for (row, sum) in sums[..rows].iter_mut().enumerate() {
                *sum += factor.load(simd) * left(first_row + row, column);
            }
        }
        for row in 0..rows {
            out[first_row + row].store(sums[row]);
        }
    }
}

#[inline(always)]
pub fn transpose(matrix: &Matrix) -> Matrix {
    std::array::from_fn(|row| Row(std::array::from_fn(|column| matrix[column].0[row])))
}
