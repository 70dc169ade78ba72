//! Prefix sums, which give the sum over any window in constant time.

use fearless_simd::{f64x8, prelude::*};

use crate::numeric::block::BLOCK_LEN;
use crate::numeric::lanes::{LANE_COUNT, compute_prefix_sum, vectorized};

/// The prefix sums with which a rule fits a profile to the series.
#[derive(Clone, Copy)]
pub struct PrefixSums<'a> {
    /// The first time at which the profile is valid.
    pub start: usize,
    pub is_ratio: bool,
    pub series_sums: &'a [f64],
    /// The profile's prefix sums from time `start`, or `None` for the flat profile.
    pub profile_sums: Option<&'a [f64]>,
}

impl PrefixSums<'_> {
    /// Returns the sums of the series and of the profile over `start..stop`.
    #[inline(always)]
    pub fn sum_window(self, start: usize, stop: usize) -> (f32, f32) {
        let sum = |prefix_sums: &[f64], first| {
            (prefix_sums[stop - first] - prefix_sums[start - first]) as f32
        };
        let profile_sum = self
            .profile_sums
            .map_or(0.0, |prefix_sums| sum(prefix_sums, self.start));
        (sum(self.series_sums, 0), profile_sum)
    }
}

/// Returns an array whose element `t` is the sum of the first `t` values.
pub fn compute_prefix_sums(values: &[f32]) -> Vec<f64> {
    let mut prefix_sums = vec![0.0; values.len() + 1];
    let (chunks, remainder) = values.as_chunks::<LANE_COUNT>();
    let (output_chunks, _) = prefix_sums[1..].as_chunks_mut::<LANE_COUNT>();
    vectorized!(simd => {
        let mut total = 0.0;
        for (chunk, output_chunk) in chunks.iter().zip(output_chunks) {
            let sums = compute_prefix_sum(f64x8::from_fn(simd, |lane| f64::from(chunk[lane])));
            (sums + total).store_array(output_chunk);
            total += sums[LANE_COUNT - 1];
        }
    });
    for (index, &value) in (values.len() - remainder.len()..).zip(remainder) {
        prefix_sums[index + 1] = prefix_sums[index] + f64::from(value);
    }
    prefix_sums
}

/// Computes the trailing mean over `width` values, padded by one block. The first `width - 1` means
/// are extrapolated backwards linearly.
pub fn compute_moving_mean(prefix_sums: &[f64], width: usize) -> Vec<f32> {
    let width = width.min(prefix_sums.len() - 1);
    let mut means = vec![0.0; prefix_sums.len() - 1 + BLOCK_LEN];
    let sums = prefix_sums[width..].iter().zip(prefix_sums);
    for (mean, (high, low)) in means[width - 1..].iter_mut().zip(sums) {
        *mean = (high - low) as f32 / width as f32;
    }
    let (first, second) = (width - 1, (2 * width - 1).min(prefix_sums.len() - 2));
    let slope = (means[second] - means[first]) / (second - first).max(1) as f32;
    for time in 0..first {
        means[time] = (means[first] - slope * (first - time) as f32).max(0.5 * means[first]);
    }
    means
}
