//! The signals of one distance, and their adaptive thresholds.

use super::peaks::{BlockPeaks, BlockSettings};
use super::tuning::*;
use crate::error::all_finite;
use crate::numeric::{clamp_max, clamp_min, compute_running_mean_rate};

/// A reference is the excess of a signal's typical block peak over its mean, the center.
///
/// The signals are the squared distance per channel, the largest squared score of a channel, and a
/// running mean of the first.
pub const SIGNAL_COUNT: usize = 3;

#[derive(Debug, Clone)]
pub struct Thresholds {
    pub peaks: BlockPeaks,
    pub smoothed_distance: f64,
    /// The long-term mean of each signal.
    pub centers: [f64; SIGNAL_COUNT],
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            peaks: BlockPeaks::new(SIGNAL_COUNT),
            smoothed_distance: 0.0,
            centers: [0.0; SIGNAL_COUNT],
        }
    }
}

/// Returns a lower bound on each reference: about the value that it has under Gaussian noise.
fn compute_min_references(channel_count: usize) -> [f64; SIGNAL_COUNT] {
    let spread = (1.0 / channel_count as f64).sqrt();
    // The constant term allows for estimation error, which does not fall with the channel count.
    [0.1 + (3.5 + 4.0 * spread) * spread, 9.0, 0.1 + 1.5 * spread]
}

impl Thresholds {
    /// Returns the excess of signal `index` over its center that recent blocks reach.
    fn compute_reference(&self, index: usize) -> f64 {
        self.peaks.quantiles[index] - self.centers[index]
    }

    /// Returns the signals for `measured`, and the same clipped so that one spike decays quickly.
    fn compute_signals(
        &self,
        measured: [f64; 2],
        channel_count: usize,
    ) -> [[f64; SIGNAL_COUNT]; 2] {
        let min_references = compute_min_references(channel_count);
        let [distance, largest] = [0, 1].map(|index| {
            let reference = clamp_min(self.compute_reference(index), min_references[index]);
            clamp_max(
                measured[index],
                self.centers[index] + DISTANCE_CLIP * reference,
            )
        });
        let smoothed =
            self.smoothed_distance + (distance - self.smoothed_distance) / SMOOTHING_MEMORY;
        [
            [measured[0], measured[1], smoothed],
            [distance, largest, smoothed],
        ]
    }

    /// Whether the thresholds were estimated from two blocks and a full cycle of `period` steps.
    pub fn is_calibrated(&self, period: f64) -> bool {
        self.peaks.block_count() >= 2 && f64::from(self.peaks.step_count) >= period
    }

    /// Returns the largest ratio of a signal to its threshold, on the scale of a standard deviation.
    pub fn compute_ratio(
        &self,
        measured: [f64; 2],
        channel_count: usize,
        factors: [Option<f64>; SIGNAL_COUNT],
    ) -> f64 {
        let block_count = self.peaks.block_count();
        let [signals, _] = self.compute_signals(measured, channel_count);
        let min_references = compute_min_references(channel_count);
        let squared_ratios = (0..SIGNAL_COUNT).filter_map(|index| {
            // The excess over the Gaussian reference measures how heavy the tail is.
            let excess = clamp_min(self.compute_reference(index) - min_references[index], 0.0);
            let threshold = TUNING.gaussian_factor * min_references[index]
                + TUNING.excess_factor * factors[index]? * excess;
            Some((signals[index] - self.centers[index]) / threshold)
        });
        let largest = squared_ratios.fold(0.0, |largest, ratio| clamp_min(ratio, largest));
        largest.sqrt() / (1.0 + TUNING.few_blocks_margin / block_count as f64)
    }

    /// Advances the running mean, and also updates the thresholds if `is_learned`.
    pub fn update(&mut self, measured: [f64; 2], channel_count: usize, is_learned: bool) {
        let [signals, clipped] = self.compute_signals(measured, channel_count);
        self.smoothed_distance = signals[2];
        if is_learned {
            let rate = compute_running_mean_rate(self.peaks.step_count, LONG_MEMORY);
            for (center, signal) in self.centers.iter_mut().zip(clipped) {
                *center += rate * (signal - *center);
            }
            let settings = BlockSettings {
                length: BLOCK_LENGTH,
                count: BLOCK_COUNT,
                tail_fraction: PEAK_FRACTION,
            };
            self.peaks.record_step(&signals, &settings);
        }
    }

    pub fn is_valid(&self) -> bool {
        self.peaks.is_valid(SIGNAL_COUNT)
            && self.smoothed_distance.is_finite()
            && all_finite(&self.centers)
    }
}
