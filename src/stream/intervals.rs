//! One-step prediction intervals: an error scale times online quantiles of the scaled error.
//!
//! A quantile estimate increases when an error exceeds it and decreases otherwise, by steps that
//! balance at its level. Long-run coverage is therefore calibrated for any error distribution.

use crate::error::{Error, Result, all_finite, ensure_valid_state};
use crate::numeric::{clamp_max, clamp_min, compute_running_mean_rate};

const QUANTILE_COUNT: usize = 8;
/// The one-sided exceedance probability of each tracked quantile.
const TAIL_PROBABILITIES: [f64; QUANTILE_COUNT] = [0.45, 0.35, 0.25, 0.1, 0.05, 0.025, 0.01, 0.002];
/// Initial quantiles: Student's t with 6 degrees of freedom, scaled to a mean magnitude of 1.
const PRIOR_QUANTILES: [f64; QUANTILE_COUNT] = [0.14, 0.44, 0.78, 1.57, 2.12, 2.66, 3.42, 4.93];
/// Step sizes grow as the density falls, so that all quantiles converge at similar rates.
const STEP_SIZES: [f64; QUANTILE_COUNT] = [3.0, 3.2, 4.0, 8.0, 14.0, 24.0, 45.0, 110.0];

/// Quantile step sizes decay as 1 / (count + `PRIOR_COUNT`), down to 1 / `QUANTILE_MEMORY`.
const QUANTILE_MEMORY: u32 = 800;
const PRIOR_COUNT: u32 = 60;

/// Lower bound on the scale, as a fraction of the mean absolute change.
const MIN_RELATIVE_SCALE: f64 = 1e-9;

#[derive(Debug, Clone)]
pub struct IntervalTracker {
    /// Running means of the error's magnitude, from short to long memory.
    pub magnitudes: [f64; 4],
    /// Distances to the lower and upper quantiles, in multiples of the scale.
    pub below: [f64; QUANTILE_COUNT],
    pub above: [f64; QUANTILE_COUNT],
    pub count: u32,
    /// The relative increase in error variance per missing value.
    pub gap_growth: f64,
}

impl Default for IntervalTracker {
    fn default() -> Self {
        Self {
            magnitudes: [1.0; 4],
            below: PRIOR_QUANTILES,
            above: PRIOR_QUANTILES,
            count: 0,
            gap_growth: 1.0,
        }
    }
}

impl IntervalTracker {
    const RATES: [f64; 4] = [1.0 / 3.0, 1.0 / 12.0, 1.0 / 50.0, 1.0 / 400.0];

    #[inline(always)]
    pub fn magnitudes(&self) -> [f64; 4] {
        self.magnitudes
    }

    /// Returns the expected magnitude of the next error, estimated from past errors alone.
    #[inline(always)]
    pub fn scale(&self) -> f64 {
        let [_, short, medium, long] = self.magnitudes;
        0.35 * short + 0.35 * medium + 0.3 * long
    }

    /// Returns the factor that widens intervals while the scale is estimated from few errors.
    #[inline(always)]
    fn compute_small_sample_factor(&self) -> f64 {
        1.0 + 2.0 / (f64::from(self.count) + 1.0)
    }

    #[inline(always)]
    pub fn update_magnitudes(&mut self, error: f64, mean_abs_change: f64) {
        // Clip the error, so that one outlier does not widen the intervals for long.
        let max_magnitude = clamp_min(30.0 * self.magnitudes[1], 3.0 * mean_abs_change);
        let magnitude = clamp_min(
            clamp_max(error.abs(), max_magnitude),
            MIN_RELATIVE_SCALE * mean_abs_change + 1e-100,
        );
        let first_rate = compute_running_mean_rate(self.count.saturating_add(1), QUANTILE_MEMORY);
        for (mean, rate) in self.magnitudes.iter_mut().zip(Self::RATES) {
            *mean += clamp_min(first_rate, rate) * (magnitude - *mean);
        }
        self.count = self.count.saturating_add(1);
    }

    /// Updates `gap_growth` from the first `error` after a gap, whose scale had `gap_factor` applied.
    pub fn update_gap_growth(&mut self, error: f64, gap_factor: f64) {
        let excess = clamp_max(error.abs() / (gap_factor * self.scale()), 4.0) - 1.0;
        self.gap_growth = (self.gap_growth * (1.0 + 0.08 * excess)).clamp(0.02, 4.0);
    }

    /// Updates the quantiles, given the last `error` and its predicted `scale`.
    #[inline(always)]
    pub fn update_quantiles(&mut self, error: f64, scale: f64) {
        let rate =
            compute_running_mean_rate(self.count.saturating_add(PRIOR_COUNT), QUANTILE_MEMORY);
        for (distances, error) in [(&mut self.below, -error), (&mut self.above, error)] {
            for lane in 0..QUANTILE_COUNT {
                let exceeded = if error > distances[lane] * scale {
                    1.0
                } else {
                    0.0
                };
                distances[lane] += rate * STEP_SIZES[lane] * (exceeded - TAIL_PROBABILITIES[lane]);
            }
        }
    }

    /// Returns the interval's offsets from the prediction, in multiples of the scale: lower ≤ 0 ≤ upper.
    #[inline]
    pub fn compute_offsets(&self, level: Level) -> (f64, f64) {
        let distance = |distances: &[f64; QUANTILE_COUNT]| {
            // Tracked quantiles can cross temporarily; the running maximum makes them monotonic.
            let inner = distances[..level.outer]
                .iter()
                .fold(0.0, |maximum, &distance| clamp_min(distance, maximum));
            let outer = clamp_min(distances[level.outer], inner);
            (inner + level.interpolation_weight * (outer - inner))
                * self.compute_small_sample_factor()
        };
        (-distance(&self.below), distance(&self.above))
    }

    /// Returns the offset of the quantile at `level` from the prediction, in multiples of the scale.
    pub fn compute_quantile(&self, level: f64) -> f64 {
        let coverage = clamp_max((2.0 * level - 1.0).abs(), 1.0 - f64::EPSILON);
        let (below, above) =
            Level::new(coverage).map_or((0.0, 0.0), |coverage| self.compute_offsets(coverage));
        if level > 0.5 { above } else { below }
    }

    pub fn validate(&self) -> Result<()> {
        let finite = all_finite(self.below.iter().chain(&self.above).chain(&self.magnitudes));
        ensure_valid_state(
            finite
                && (0.0..=4.0).contains(&self.gap_growth)
                && self.magnitudes.iter().all(|&mean| mean > 0.0),
            "prediction interval state",
        )
    }
}

/// An interval's nominal coverage, and its position among the tracked quantiles.
#[derive(Debug, Clone, Copy)]
pub struct Level {
    /// The one-sided exceedance probability.
    pub tail: f64,
    outer: usize,
    /// The weight of quantile `outer` against the preceding one; above 1 when extrapolating.
    interpolation_weight: f64,
}

impl Level {
    pub fn new(level: f64) -> Result<Self> {
        if !(level > 0.0 && level < 1.0) {
            let problem = format!("must lie between 0 and 1, such as 0.9, got {level}");
            return Err(Error::argument("level", problem));
        }
        let tail = (1.0 - level) / 2.0;
        let outer = TAIL_PROBABILITIES
            .iter()
            .position(|&tracked| tracked <= tail)
            .unwrap_or(QUANTILE_COUNT - 1);
        let inner_tail = outer
            .checked_sub(1)
            .map_or(0.5, |inner| TAIL_PROBABILITIES[inner]);
        let interpolation_weight =
            libm::log(inner_tail / tail) / libm::log(inner_tail / TAIL_PROBABILITIES[outer]);
        Ok(Self {
            tail,
            outer,
            interpolation_weight,
        })
    }
}
