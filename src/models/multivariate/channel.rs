//! The baseline of one channel, and its deviations from it.

use super::tuning::*;
use crate::error::all_finite;
use crate::numeric::{clamp, compute_running_mean_rate};

/// The deviations of a channel. Each has its own Mahalanobis distance.
pub const VIEW_COUNT: usize = 4;
/// The value minus its long-term mean.
pub const VALUE: usize = 0;
/// The value minus its recent level and seasonal pattern.
pub const RESIDUAL: usize = 1;
/// The residual minus its prediction from the previous residual.
pub const INNOVATION: usize = 2;
/// A running mean of the residual.
pub const SMOOTHED: usize = 3;

/// Deviations below this fraction of the value are rounding errors.
const RELATIVE_TOLERANCE: f64 = 1e-13;

/// A running least-squares slope through the origin.
#[derive(Debug, Clone, Copy, Default)]
pub struct Slope {
    pub cross_moment: f64,
    pub square_moment: f64,
}

impl Slope {
    fn predict(&self, x: f64) -> f64 {
        x * clamp(self.cross_moment / self.square_moment, (0.0, 1.0))
    }

    fn update(&mut self, x: f64, y: f64, rate: f64) {
        self.cross_moment += rate * (x * y - self.cross_moment);
        self.square_moment += rate * (x * x - self.square_moment);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Channel {
    /// The number of observations. The baseline is defined from `INITIAL_SAMPLE_COUNT` on.
    pub count: u32,
    /// The sum of the accepted level shifts, subtracted from every value, and its previous value.
    pub offset: f64,
    pub previous_offset: f64,
    /// The last observed value, and the smallest non-zero change so far, or 0 if there was none.
    pub last_value: f64,
    pub resolution: f64,
    /// The number of missing values since the last observed one, and directly before it.
    pub gap_steps: u32,
    pub previous_gap_steps: u32,
    pub mean: f64,
    pub level: f64,
    /// The running mean of each past cycle, with the same memory as `level`.
    pub cycle_levels: [f64; 3],
    pub seasonal_slope: Slope,
    pub autoregression: Slope,
    pub last_residual: f64,
    /// `last_residual`, clipped as for an update.
    pub last_clipped_residual: f64,
    pub smoothed_residual: f64,
}

/// One value of a channel, relative to its baseline.
#[derive(Debug, Clone, Copy, Default)]
pub struct Observation {
    /// The seasonal prediction minus its level.
    pub seasonal: f64,
    /// Each past cycle minus its level, or `seasonal` if it is missing.
    pub cycle_deviations: [f64; 3],
    /// NaN if the value is missing, or the baseline is not yet defined.
    pub residual: f64,
    pub value_deviation: f64,
    pub innovation: f64,
}

impl Channel {
    pub fn is_initialized(&self) -> bool {
        self.count as usize >= INITIAL_SAMPLE_COUNT
    }

    /// Sets the baseline to the median of `values`, and returns a robust scale.
    pub fn initialize(&mut self, mut values: Vec<f64>) -> f64 {
        values.retain(|value| !value.is_nan());
        let median = select_quantile(&mut values, 0.5);
        (self.mean, self.level, self.cycle_levels) = (median, median, [median; 3]);
        values
            .iter_mut()
            .for_each(|value| *value = (*value - median).abs());
        select_quantile(&mut values, 0.75)
    }

    /// Compares `value` with the baseline. `past_values` are one to three seasonal lags old.
    pub fn observe(&self, value: f64, past_values: [f64; 3]) -> Observation {
        let tolerance = RELATIVE_TOLERANCE * (value.abs() + self.offset.abs());
        let denoise = |deviation: f64| {
            if deviation.abs() <= tolerance {
                0.0
            } else {
                deviation
            }
        };
        let value = if self.is_initialized() {
            value - self.offset
        } else {
            f64::NAN
        };
        let deviations: [f64; 3] =
            std::array::from_fn(|cycle| past_values[cycle] - self.cycle_levels[cycle]);
        let seasonal = denoise(compute_median(deviations));
        let residual = denoise(value - self.level - self.seasonal_slope.predict(seasonal));
        Observation {
            seasonal,
            cycle_deviations: deviations.map(|item| if item.is_nan() { seasonal } else { item }),
            residual,
            value_deviation: denoise(value - self.mean),
            innovation: denoise(residual - self.autoregression.predict(self.last_residual))
                / self.compute_gap_factor(),
        }
    }

    /// Returns the factor by which a gap that is longer than the last one widens the innovation:
    /// that of a random walk, up to that of the stationary AR(1) process.
    fn compute_gap_factor(&self) -> f64 {
        if self.gap_steps <= self.previous_gap_steps {
            return 1.0;
        }
        let ratio = (1.0 + f64::from(self.gap_steps)) / (1.0 + f64::from(self.previous_gap_steps));
        let coefficient = self.autoregression.predict(1.0);
        ratio.min(1.0 / (1.0 - coefficient * coefficient)).sqrt()
    }

    pub fn smooth_residual(&self, residual: f64) -> f64 {
        let smoothed =
            self.smoothed_residual + (residual - self.smoothed_residual) / SMOOTHING_MEMORY;
        // Subnormal numbers are slow.
        if smoothed.abs() < 1e-140 {
            0.0
        } else {
            smoothed
        }
    }

    /// Updates the baseline. The deviations of `observation` must be clipped. Those of
    /// the past cycles from their median are clipped to `max_deviation`.
    pub fn update(&mut self, observation: &Observation, max_deviation: f64) {
        let Observation {
            seasonal,
            residual,
            value_deviation,
            cycle_deviations,
            ..
        } = *observation;
        let long_rate = compute_running_mean_rate(self.count, LONG_MEMORY);
        let level_rate = compute_running_mean_rate(self.count, LEVEL_MEMORY);
        let level_deviation = residual + self.seasonal_slope.predict(seasonal);
        self.mean += long_rate * value_deviation;
        self.level += level_rate * level_deviation;
        for (level, deviation) in self.cycle_levels.iter_mut().zip(cycle_deviations) {
            *level += level_rate
                * (seasonal + clamp(deviation - seasonal, (-max_deviation, max_deviation)));
        }
        self.seasonal_slope
            .update(seasonal, level_deviation, long_rate);
        self.autoregression
            .update(self.last_clipped_residual, residual, long_rate);
        self.count = self.count.saturating_add(1);
    }

    /// Updates the gap lengths and the resolution.
    pub fn record_value(&mut self, value: f64) {
        if value.is_nan() {
            self.gap_steps = self.gap_steps.saturating_add(1);
            return;
        }
        self.previous_gap_steps = std::mem::take(&mut self.gap_steps);
        let change = (value - self.last_value).abs();
        let is_change = self.count > 0 && change > RELATIVE_TOLERANCE * value.abs();
        if is_change && (change < self.resolution || self.resolution == 0.0) {
            self.resolution = change;
        }
        self.last_value = value;
    }

    /// Restarts the seasonal regression, for a new period.
    pub fn reset_season(&mut self) {
        self.cycle_levels = [self.level; 3];
        self.seasonal_slope = Slope::default();
        self.autoregression = Slope::default();
    }

    pub fn is_valid(&self) -> bool {
        all_finite(&[
            self.offset,
            self.previous_offset,
            self.last_value,
            self.resolution,
            self.mean,
            self.level,
            self.seasonal_slope.cross_moment,
            self.seasonal_slope.square_moment,
            self.autoregression.cross_moment,
            self.autoregression.square_moment,
            self.last_residual,
            self.last_clipped_residual,
            self.smoothed_residual,
        ]) && all_finite(&self.cycle_levels)
    }
}

fn sort_pair(a: f64, b: f64) -> (f64, f64) {
    if a < b { (a, b) } else { (b, a) }
}

/// Returns the median of the `values` that are not NaN, or 0 if there are none.
fn compute_median(values: [f64; 3]) -> f64 {
    let mut observed = values.into_iter().filter(|value| !value.is_nan());
    match [observed.next(), observed.next(), observed.next()] {
        [Some(a), Some(b), Some(c)] => clamp(c, sort_pair(a, b)),
        [Some(a), Some(b), _] => a.midpoint(b),
        [first, ..] => first.unwrap_or_default(),
    }
}

/// Returns the `level` quantile of `values`, or 0 if there are none.
pub fn select_quantile(values: &mut [f64], level: f64) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    *values
        .select_nth_unstable_by((values.len() as f64 * level) as usize, f64::total_cmp)
        .1
}
