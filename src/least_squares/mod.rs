//! Recursive least squares, shared by all models and tree nodes.
//!
//! The textbook recursion stores R⁻¹, the inverse Gram matrix, which rounding can make indefinite.
//! This one stores R = L·D·Lᵀ and updates the factors by Gentleman's square-root-free rotations, so
//! D stays positive for any data. Solving L·z = x decorrelates the regressors. Each component of z
//! has a gain θ and a variance 1/D, and the fit is θ·z. An upper bound on 1/D prevents covariance
//! wind-up under forgetting.

mod kernel;
mod layout;
mod sample;
#[cfg(test)]
mod tests;

use std::collections::TryReserveError;

use fearless_simd::{f64x8, prelude::*};

use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::cache::prefetch;
use crate::numeric::lanes::{
    LANE_COUNT, Lanes, as_flattened, as_flattened_mut, compute_prefix_sum, vectorized,
};
use kernel::with_kernel;
use layout::{GAIN, Layout, VARIANCE};
pub use sample::{Fit, WeightedSample};

/// The path to pass for a single regression that is not part of a tree.
pub const ROOT_PATH: [usize; 1] = [0];

/// Regressions on the same regressors, one for each node. Regressor 0 is the constant 1.
#[derive(Debug, Clone)]
pub struct Regressions {
    width: usize,
    lanes: Vec<Lanes>,
    /// Intermediate results of `predict` that `update` reuses, for each node of the path.
    staged: Vec<Lanes>,
}

/// Writes the regressors of the paper's equation 3: 1, the lags, then the inputs.
#[inline(always)]
pub fn write_regressors(regressors: &mut [f64], lags: &[f64], inputs: &[f64]) {
    regressors[0] = 1.0;
    let (lag_regressors, input_regressors) = regressors[1..].split_at_mut(lags.len());
    lag_regressors.copy_from_slice(lags);
    if !inputs.is_empty() {
        input_regressors[..inputs.len()].copy_from_slice(inputs);
    }
}

impl Regressions {
    /// Creates an empty set of regressions on `width` regressors.
    pub fn new(width: usize) -> Self {
        Self {
            width,
            lanes: Vec::new(),
            staged: Vec::new(),
        }
    }

    fn layout(&self) -> Layout {
        Layout::new(self.width)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn len(&self) -> usize {
        self.lanes.len() / self.layout().cache_line_count()
    }

    /// Returns the size in bytes of one regression on `width` regressors.
    pub fn compute_regression_bytes(width: usize) -> usize {
        Layout::new(width).cache_line_count() * size_of::<Lanes>()
    }

    /// Validates that there are `len` deserialized regressions on `width` regressors.
    pub fn validate(&self, width: usize, len: usize) -> Result<()> {
        ensure_valid_state(
            self.width == width && self.len() == len,
            "shape of the regressions",
        )
    }

    /// Reserves capacity for exactly `additional` more regressions.
    pub fn reserve(&mut self, additional: usize) {
        self.lanes
            .reserve_exact(additional * self.layout().cache_line_count());
    }

    pub fn try_reserve(&mut self, additional: usize) -> std::result::Result<(), TryReserveError> {
        self.lanes
            .try_reserve_exact(additional * self.layout().cache_line_count())
    }

    fn data(&self, node: usize) -> &[f64] {
        as_flattened(&self.lanes[self.layout().get_node_range(node)])
    }

    fn data_mut(&mut self, node: usize) -> &mut [f64] {
        let node_range = self.layout().get_node_range(node);
        as_flattened_mut(&mut self.lanes[node_range])
    }

    /// Appends a regression in its prior state: R = I / `variance`.
    pub fn push_prior(&mut self, variance: f64) {
        let (node, layout) = (self.len(), self.layout());
        self.lanes
            .resize(layout.get_node_range(node).end, Lanes::default());
        for row in 0..self.width {
            self.data_mut(node)[layout.get_slot_index(row, VARIANCE)] = variance;
        }
    }

    /// Appends a copy of `parent` with its variances multiplied by `inflation`.
    pub fn push_child(&mut self, parent: usize, inflation: f64) {
        let (child, layout) = (self.len(), self.layout());
        self.lanes.extend_from_within(layout.get_node_range(parent));
        for row in 0..self.width {
            self.data_mut(child)[layout.get_slot_index(row, VARIANCE)] *= inflation;
        }
    }

    /// Prefetches the memory that `predict` and `update` access for `path`.
    #[inline(always)]
    pub fn prefetch(&self, path: impl IntoIterator<Item = usize>) {
        prefetch(self.staged.as_slice());
        path.into_iter().for_each(|node| prefetch(self.data(node)));
    }

    /// Removes the regressions whose `keep_mask` entry is false, and compacts the storage.
    pub fn retain(&mut self, keep_mask: &[bool]) {
        let (layout, mut end) = (self.layout(), 0);
        for node in (0..self.len()).filter(|&node| keep_mask[node]) {
            self.lanes.copy_within(layout.get_node_range(node), end);
            end += layout.cache_line_count();
        }
        self.lanes.truncate(end);
    }

    /// Calls `on_fit` with each node's index in `path` and its fit. `x` must be zero-padded.
    #[inline(always)]
    pub fn predict(
        &mut self,
        path: &[impl Copy + Into<usize>],
        x: &[Lanes],
        mut on_fit: impl FnMut(usize, Fit),
    ) {
        let (lanes, staged) = (&self.lanes[..], &mut self.staged);
        with_kernel!(self.width, kernel => {
            if staged.len() < path.len() * kernel.layout.staged_cache_line_count() {
                staged.resize(path.len() * kernel.layout.staged_cache_line_count(), Lanes::default());
            }
            let stages = staged.chunks_exact_mut(kernel.layout.staged_cache_line_count());
            for (level, (&node, stage)) in path.iter().zip(stages).enumerate() {
                let regression = as_flattened(&lanes[kernel.layout.get_node_range(node)]);
                on_fit(level, kernel.solve_factors(regression, as_flattened(x), as_flattened_mut(stage)));
            }
        });
    }

    /// Updates the regressions on `path`. The preceding `predict` call must have had the same `x`
    /// and `path`, except that placeholder nodes may since have been replaced.
    #[inline(always)]
    pub fn update(
        &mut self,
        path: &[impl Copy + Into<usize>],
        x: &[Lanes],
        weighted: WeightedSample,
    ) {
        let (lanes, staged) = (&mut self.lanes[..], &mut self.staged[..]);
        with_kernel!(self.width, kernel => {
            let stages = staged.chunks_exact_mut(kernel.layout.staged_cache_line_count());
            for (&node, stage) in path.iter().zip(stages) {
                let regression = as_flattened_mut(&mut lanes[kernel.layout.get_node_range(node)]);
                kernel.rotate_factors(regression, as_flattened(x), as_flattened_mut(stage), weighted);
            }
        });
    }

    /// For each step, writes each node's `Fit::compute_ridge_prediction`, then updates it with unit weight.
    ///
    /// Both are done in one visit per node. Supports at most seven lags and inputs in total.
    #[inline(always)]
    pub fn run<'a, N: Copy + Into<usize> + 'a>(
        &mut self,
        steps: impl Iterator<Item = (&'a [N], [&'a [f64]; 2], f64, &'a mut [f64])>,
    ) {
        let lanes = &mut self.lanes[..];
        with_kernel!(self.width, kernel => for (path, [lags, inputs], value, predictions) in steps {
                    let (x, stage) = (&mut [0.0; LANE_COUNT], &mut [0.0; LANE_COUNT * layout::STAGED_SLOTS]);
                    x[0] = 1.0;
        for (index, out) in x[1..kernel.layout.width].iter_mut().enumerate() {
            *out = if index < lags.len() { lags[index] } else { inputs[index - lags.len()] };
        }
                    for (&node, prediction) in path.iter().zip(predictions) {
                        let regression = as_flattened_mut(&mut lanes[kernel.layout.get_node_range(node)]);
                        *prediction = kernel.solve_factors(regression, x, stage).compute_ridge_prediction();
                        kernel.rotate_factors(regression, x, stage, WeightedSample::unweighted(value));
                    }
                });
    }

    /// Returns the last fit of a single regression, with the gains shrunk as in `coefficients`.
    ///
    /// Requires a width above 4, so that blocks have eight regressors.
    pub fn compute_shrunk_fit(&self, noise_variance: f64) -> f64 {
        let layout = self.layout();
        vectorized!(simd => {
            let mut sum = f64x8::splat(simd, 0.0);
            for block in 0..layout.block_count() {
                let slots = &self.lanes[layout.get_first_slot(block)..];
                let uncertainty = slots[VARIANCE].load(simd) * noise_variance + f64::MIN_POSITIVE;
                let parts = self.staged[block * layout::STAGED_SLOTS].load(simd);
                sum += shrink_gain(slots[GAIN].load(simd), uncertainty) * parts;
            }
            compute_prefix_sum(sum)[LANE_COUNT - 1]
        })
    }

    /// Returns D⁻¹, the gains and the strict lower triangle of L (row-major), concatenated by node.
    pub fn to_factors(&self) -> [Vec<f64>; 3] {
        let (layout, [mut variances, mut gains, mut factors]) =
            (self.layout(), [vec![], vec![], vec![]]);
        for data in self
            .lanes
            .chunks_exact(layout.cache_line_count())
            .map(as_flattened)
        {
            for row in 0..self.width {
                variances.push(data[layout.get_slot_index(row, VARIANCE)]);
                gains.push(data[layout.get_slot_index(row, GAIN)]);
                factors.extend((0..row).map(|column| data[layout.get_factor_index(row, column)]));
            }
        }
        [variances, gains, factors]
    }

    /// Validates the output of `to_factors`, and rebuilds the regressions from it.
    pub fn from_factors(width: usize, [variances, gains, factors]: [&[f64]; 3]) -> Result<Self> {
        const MAX_WIDTH: usize = 512;
        ensure_valid_state((1..=MAX_WIDTH).contains(&width), "number of regressors")?;
        let count = gains.len() / width;
        ensure_valid_state(
            [variances.len(), gains.len(), 2 * factors.len()]
                == [count * width, count * width, count * width * (width - 1)]
                && all_finite(variances.iter().chain(gains).chain(factors))
                && variances.iter().all(|&variance| variance >= 0.0),
            "regression",
        )?;
        let (mut regressions, layout) = (Self::new(width), Layout::new(width));
        regressions.lanes = vec![Lanes::default(); count * layout.cache_line_count()];
        let mut factors = factors.iter();
        for node in 0..count {
            let data = regressions.data_mut(node);
            for row in 0..width {
                data[layout.get_slot_index(row, VARIANCE)] = variances[node * width + row];
                data[layout.get_slot_index(row, GAIN)] = gains[node * width + row];
                for (column, &entry) in factors.by_ref().take(row).enumerate() {
                    data[layout.get_factor_index(row, column)] = entry;
                }
            }
        }
        Ok(regressions)
    }

    /// Returns the coefficients of `node`. If `noise_variance` is positive, gains that are
    /// insignificant at that variance are shrunk towards 0, which removes irrelevant regressors.
    pub fn coefficients(&self, node: usize, noise_variance: f64) -> Vec<f64> {
        let (data, layout) = (self.data(node), self.layout());
        let mut coefficients: Vec<f64> = (0..self.width)
            .map(|row| {
                let uncertainty = data[layout.get_slot_index(row, VARIANCE)] * noise_variance;
                shrink_gain(
                    data[layout.get_slot_index(row, GAIN)],
                    uncertainty + f64::MIN_POSITIVE,
                )
            })
            .collect();
        for row in (1..self.width).rev() {
            let (solved, entries) = (
                coefficients[row],
                data[layout.get_factor_index(row, 0)..]
                    .iter()
                    .step_by(layout.block),
            );
            for (coefficient, entry) in coefficients[..row].iter_mut().zip(entries) {
                *coefficient -= entry * solved;
            }
        }
        coefficients
    }
}

#[inline(always)]
fn shrink_gain<T>(gain: T, uncertainty: T) -> T
where
    T: Copy + std::ops::Mul<Output = T> + std::ops::Add<Output = T> + std::ops::Div<Output = T>,
{
    gain * (gain * gain / (gain * gain + uncertainty))
}
