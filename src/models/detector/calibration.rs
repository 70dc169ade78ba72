//! Computes each signal's threshold from its block maxima.
//!
//! Real metrics are heavy-tailed, so a threshold is a margin above the signal's historical maximum,
//! with two bounds. The lower bound exceeds the maxima of Gaussian noise. The upper
//! bound, a multiple of a quantile of the block maxima, prevents a few past events from
//! masking the next one.

use super::blocks::{Block, count_steps};
use super::signals::{MIN_DIVISOR, PerSignal, Signal};
use super::thresholds::{STD_PER_MEAN_ABS, ThresholdContext, Thresholds, UNSET};
use super::tuning::{
    MAX_CYCLES, MISSING_FLOOR, NOVELTY_WARM_UP_STEPS, RANGE_RESOLUTION, RELATIVE_ROUNDING_ERROR,
    REPEATS_FLOOR, TUNING, WARM_UP_STEPS,
};
use crate::numeric::{clamp, clamp_max, clamp_min};

/// Returns each signal's highest peak. Unless `keep_outliers` is true, it ignores peaks that a wide
/// gap separates from the lower ones: they are past events, and would mask smaller ones.
fn find_maxima(blocks: &[Block], peak_quantiles: PerSignal, keep_outliers: bool) -> PerSignal {
    const MAX_PASSES: usize = 4;
    let mut maxima = peak_quantiles;
    for _ in 0..if keep_outliers { 1 } else { MAX_PASSES } {
        let limits = PerSignal::from_fn(|signal| match keep_outliers {
            true => UNSET,
            false => TUNING.max_peak_gap * maxima[signal],
        });
        for block in blocks {
            maxima = PerSignal::from_fn(|signal| match block.peaks[signal] {
                peak if peak <= limits[signal] => clamp_min(peak, maxima[signal]),
                _ => maxima[signal],
            });
        }
    }
    maxima
}

/// Returns the factor by which a running mean scales the standard deviation of white noise.
pub fn compute_noise_gain(memory: f64) -> f64 {
    (2.0 * memory - 1.0).sqrt().recip()
}

impl Thresholds {
    pub fn update_thresholds(&mut self, context: ThresholdContext) {
        let Some(latest_block) = self.blocks.last() else {
            return;
        };
        self.is_count = context.is_count;
        let range = self.peak_quantiles[Signal::High] + self.peak_quantiles[Signal::Low];
        let min_error_scale = RANGE_RESOLUTION * range.abs()
            + RELATIVE_ROUNDING_ERROR * latest_block.means[Signal::High].abs()
            + if context.is_count {
                TUNING.count_error_scale
            } else {
                MIN_DIVISOR
            };
        self.mean_quantiles[Signal::Error] =
            clamp_min(self.mean_quantiles[Signal::Error], min_error_scale);
        let error_std = self.error_std();
        let tail_ratio = self.peak_quantiles[Signal::Error] / self.error_scale();
        let compute_tail_factor =
            |light_ratio: f64| clamp(tail_ratio / light_ratio, (1.0, 1e30)).powi(3);
        // The quantile lags behind noise that grows gradually.
        let valid_blocks = self.get_valid_blocks(Signal::Error);
        let recent_scale = valid_blocks.last_chunk::<3>().map_or(0.0, |blocks| {
            blocks
                .iter()
                .map(|block| block.means[Signal::Error])
                .fold(f64::MAX, clamp_max)
        });
        let error_std = clamp_min(
            TUNING.recent_noise_weight * STD_PER_MEAN_ABS * recent_scale,
            error_std,
        );
        let noise_growth = error_std / self.error_std();
        for group in [&Signal::RANGE[..], &Signal::DEVIATIONS] {
            let blocks = self.get_valid_blocks(group[0]);
            let step_count = count_steps(blocks);
            if blocks.len() < 2 || step_count < WARM_UP_STEPS {
                for &signal in group {
                    (self.values[signal], self.inverse_margin_units[signal]) = (UNSET, 1.0);
                }
                continue;
            }
            let maxima = find_maxima(blocks, self.peak_quantiles, group[0] == Signal::High);
            let step_count = f64::from(step_count);
            for &signal in group {
                let peak_quantile = self.peak_quantiles[signal];
                let threshold = if Signal::RANGE.contains(&signal) {
                    self.compute_range_threshold(
                        signal,
                        maxima[signal],
                        latest_block,
                        step_count,
                        error_std,
                    )
                } else {
                    let small_sample_margin = if Signal::RESIDUALS.contains(&signal) {
                        TUNING.residual_small_sample_margin / step_count
                            + (TUNING.quadratic_small_sample_margin / step_count).powi(2)
                    } else {
                        TUNING.small_sample_margin / step_count
                    };
                    let cap_factor = match signal {
                        Signal::RepeatCount | Signal::MissingCount => TUNING.peak_cap_factor,

                        Signal::Error => {
                            TUNING.peak_cap_factor
                                * compute_tail_factor(TUNING.error_light_tail_ratio).powi(2)
                        }
                        _ => TUNING.peak_cap_factor * compute_tail_factor(TUNING.light_tail_ratio),
                    };
                    let empirical_threshold = noise_growth
                        * clamp_max(
                            (1.0 + TUNING.maximum_margin) * maxima[signal],
                            cap_factor * peak_quantile,
                        );
                    (1.0 + small_sample_margin)
                        * clamp_min(
                            empirical_threshold,
                            self.compute_min_threshold(signal, error_std),
                        )
                };
                self.values[signal] = clamp_max(threshold, UNSET);
                self.inverse_margin_units[signal] =
                    1.0 / clamp_min(self.values[signal] - peak_quantile, MIN_DIVISOR);
            }
        }
        self.update_distance_units(range, noise_growth);
    }

    /// Sets the value of each distance to its peak quantile, plus a resolution that keeps ratios
    /// finite on a stream that repeats exactly.
    fn update_distance_units(&mut self, range: f64, noise_growth: f64) {
        let step_count = count_steps(self.get_valid_blocks(Signal::ShapeDistance));
        let resolution = TUNING.resolution_errors * self.error_scale()
            + 1e-3 * range.abs()
            + if self.is_count {
                TUNING.count_resolution
            } else {
                0.0
            };
        for signal in Signal::DISTANCES {
            self.inverse_margin_units[signal] = resolution.recip();
            self.values[signal] = match step_count < NOVELTY_WARM_UP_STEPS {
                true => UNSET,
                false => clamp_max(
                    noise_growth * (clamp_min(self.peak_quantiles[signal], 0.0) + resolution),
                    UNSET,
                ),
            };
        }
    }

    fn compute_range_threshold(
        &self,
        signal: Signal,
        maximum: f64,
        latest_block: &Block,
        step_count: f64,
        error_std: f64,
    ) -> f64 {
        let centre = self.mean_quantiles[signal];
        let extent = maximum - centre;
        // A trend or a random walk reaches new maxima frequently.
        let drift = clamp_min(latest_block.means[signal] - centre, 0.0);
        let small_sample_margin = TUNING.small_sample_margin / step_count
            + (TUNING.quadratic_small_sample_margin / step_count).powi(2);
        let margin = (TUNING.value_range_margin + small_sample_margin) * extent
            + TUNING.drift_margin * drift;
        clamp_min(
            maximum + margin,
            self.peak_quantiles[signal] + TUNING.range_floor * error_std,
        )
    }

    /// Returns the minimum threshold of `signal`, for errors with standard deviation `error_std`.
    fn compute_min_threshold(&self, signal: Signal, error_std: f64) -> f64 {
        match signal {
            Signal::Error => TUNING.error_floor * error_std,
            Signal::Smoothness => TUNING.smoothness_floor * self.mean_quantiles[signal],
            Signal::RepeatCount => REPEATS_FLOOR,
            Signal::MissingCount => MISSING_FLOOR,
            Signal::Noise => {
                // The magnitude of Gaussian noise is right-skewed, with mean 0.8 and standard
                // deviation 0.6.
                let noise_gain = compute_noise_gain(signal.memory());
                error_std * (0.8 + TUNING.noise_floor * 0.6 * noise_gain * (1.0 + noise_gain))
            }
            _ => {
                // A residual signal. The baseline adds the variance of a mean of cycles.
                let inflation = (1.0 + 1.0 / MAX_CYCLES as f64).sqrt();
                let std = inflation * error_std * compute_noise_gain(signal.memory());
                clamp_min(
                    TUNING.residual_floor * std,
                    TUNING.empirical_residual_floor * self.mean_quantiles[signal],
                )
            }
        }
    }
}
