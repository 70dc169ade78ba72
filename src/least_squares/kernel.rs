//! SIMD kernels that solve and update one regression, generic over the vector length.

use std::marker::PhantomData;

use fearless_simd::prelude::*;

use super::layout::{FIRST_COLUMN, GAIN, Layout, STAGED_SLOTS, VARIANCE};
use super::sample::{Fit, WeightedSample};
use crate::numeric::lanes::{PREFIX_MASKS, compute_prefix_sum};

const COMPONENTS: usize = 0;
const FITS: usize = 1;
const LEVERAGES: usize = 2;
/// After a block is updated, its step sizes overwrite its fits, for use by later blocks.
const STEPS: usize = FITS;

/// Evaluates `$body` with the kernel for `$width`. Common widths are compile-time constants, so
/// that their loops are unrolled.
macro_rules! with_kernel {
    ($width:expr, $kernel:ident => $body:expr) => {
        vectorized!(simd => match $width {
            1 => with_kernel!(@ simd, f64x2, 1, $kernel => $body),
            2 => with_kernel!(@ simd, f64x2, 2, $kernel => $body),
            3 => with_kernel!(@ simd, f64x4, 3, $kernel => $body),
            4 => with_kernel!(@ simd, f64x4, 4, $kernel => $body),
            5 => with_kernel!(@ simd, f64x8, 5, $kernel => $body),
            6 => with_kernel!(@ simd, f64x8, 6, $kernel => $body),
            8 => with_kernel!(@ simd, f64x8, 8, $kernel => $body),
            width => with_kernel!(@ simd, f64x8, width, $kernel => $body),
        })
    };
    (@ $simd:ident, $vector:ident, $width:expr, $kernel:ident => $body:expr) => {{
        let $kernel = kernel::Kernel::<_, fearless_simd::$vector<_>>::new($simd, $width);
        $body
    }};
}
pub(super) use with_kernel;

#[derive(Clone, Copy)]
pub struct Kernel<S, V> {
    simd: S,
    pub layout: Layout,
    vector: PhantomData<V>,
}

impl<S: Simd, V: SimdFloat<S, Element = f64>> Kernel<S, V> {
    #[inline(always)]
    pub fn new(simd: S, width: usize) -> Self {
        Self {
            simd,
            layout: Layout {
                width,
                block: V::LEN,
            },
            vector: PhantomData,
        }
    }

    #[inline(always)]
    fn load(self, data: &[f64], slot: usize) -> V {
        V::from_slice(self.simd, &data[slot * V::LEN..][..V::LEN])
    }

    #[inline(always)]
    fn store(self, data: &mut [f64], slot: usize, vector: V) {
        vector.store_slice(&mut data[slot * V::LEN..][..V::LEN]);
    }

    /// Solves L·z = `x` by forward substitution, writes z to `staged`, and returns the fit θ·z.
    #[inline(always)]
    pub fn solve_factors(self, regression: &[f64], x: &[f64], staged: &mut [f64]) -> Fit {
        let mut fit = Fit {
            value: 0.0,
            leverage: 0.0,
        };
        for block in 0..self.layout.block_count() {
            let (head, columns) =
                regression[self.layout.get_block_range(block)].split_at(FIRST_COLUMN * V::LEN);
            let (off_diagonal, diagonal) = columns.split_at(block * V::LEN * V::LEN);
            let (previous_stages, stage) = staged.split_at_mut(block * STAGED_SLOTS * V::LEN);

            let mut components = self.load(x, block);
            let stages = previous_stages.chunks_exact(STAGED_SLOTS * V::LEN);
            for (columns, previous) in off_diagonal.chunks_exact(V::LEN * V::LEN).zip(stages) {
                for lane in 0..V::LEN {
                    components -= self.load(columns, lane) * previous[COMPONENTS * V::LEN + lane];
                }
            }
            for lane in 0..V::LEN - 1 {
                if lane < self.layout.count_diagonal_columns(block) {
                    components -= self.load(diagonal, lane) * components[lane];
                }
            }
            let mut fits = compute_prefix_sum(self.load(head, GAIN) * components);
            let mut leverages =
                compute_prefix_sum(self.load(head, VARIANCE) * components * components);
            if block > 0 {
                fits += fit.value;
                leverages += fit.leverage;
            }
            fit = Fit {
                value: fits[V::LEN - 1],
                leverage: leverages[V::LEN - 1],
            };
            self.store(stage, COMPONENTS, components);
            self.store(stage, FITS, fits);
            self.store(stage, LEVERAGES, leverages);
        }
        fit
    }

    /// Updates the factors by Givens rotations, with the sample that `solve_factors` wrote to `staged`.
    #[inline(always)]
    pub fn rotate_factors(
        self,
        regression: &mut [f64],
        x: &[f64],
        staged: &mut [f64],
        weighted: WeightedSample,
    ) {
        let mut previous_block_total = weighted.relative_variance;
        for block in 0..self.layout.block_count() {
            let (head, columns) =
                regression[self.layout.get_block_range(block)].split_at_mut(FIRST_COLUMN * V::LEN);
            let (off_diagonal, diagonal) = columns.split_at_mut(block * V::LEN * V::LEN);
            let (previous_stages, stage) = staged.split_at_mut(block * STAGED_SLOTS * V::LEN);

            let after = self.load(stage, LEVERAGES) + weighted.relative_variance;
            let before = after.shift_elements_right::<1>(previous_block_total);
            previous_block_total = after[V::LEN - 1];
            let scaled_variances = self.load(head, VARIANCE) / after;
            let steps = scaled_variances * self.load(stage, COMPONENTS);
            let errors = V::splat(self.simd, weighted.target) - self.load(stage, FITS);
            // The intercept is always excited, so its variance cannot wind up and needs no bound.
            let mut max_variance = V::splat(self.simd, weighted.max_variance);
            if block == 0 {
                max_variance = max_variance.shift_elements_right::<1>(f64::INFINITY);
            }
            self.store(
                head,
                VARIANCE,
                (scaled_variances * before * weighted.inverse_forgetting).min(max_variance),
            );
            self.store(head, GAIN, self.load(head, GAIN) + steps * errors);
            self.store(stage, STEPS, steps);

            let mut residual = self.load(x, block);
            let stages = previous_stages.chunks_exact(STAGED_SLOTS * V::LEN);
            for (columns, previous) in off_diagonal.chunks_exact_mut(V::LEN * V::LEN).zip(stages) {
                for lane in 0..V::LEN {
                    let column = self.load(columns, lane);
                    residual -= column * previous[COMPONENTS * V::LEN + lane];
                    self.store(
                        columns,
                        lane,
                        column + residual * previous[STEPS * V::LEN + lane],
                    );
                }
            }
            for lane in 0..V::LEN - 1 {
                if lane < self.layout.count_diagonal_columns(block) {
                    let column = self.load(diagonal, lane);
                    residual = if lane + 1 == self.layout.count_diagonal_columns(block) {
                        self.load(stage, COMPONENTS) // the residual of `x` after the last column
                    } else {
                        residual - column * stage[COMPONENTS * V::LEN + lane]
                    };
                    let below_diagonal =
                        V::splat(self.simd, 1.0) - self.load(&PREFIX_MASKS[lane + 1].0, 0);
                    let change = residual * below_diagonal * stage[STEPS * V::LEN + lane];
                    self.store(diagonal, lane, column + change);
                }
            }
        }
    }
}
