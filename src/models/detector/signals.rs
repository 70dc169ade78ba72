//! The monitored statistics. A high value of any signal indicates an anomaly.

use std::ops::{Index, IndexMut};

use super::tuning::{
    ERROR_MEMORY, LONG_RESIDUAL_MEMORY, NOISE_MEMORY, RECOVERY_STEPS, ROUGHNESS_MEMORY,
    SHORT_RESIDUAL_MEMORY, TUNING,
};
use crate::numeric::{clamp_max, clamp_min};

/// A monitored statistic. Saved files store one value per signal, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// The value.
    High,
    /// The negated value.
    Low,
    /// The magnitude of the residual from the baseline.
    Residual,
    /// The magnitudes of the residual's running means, by increasing memory.
    ShortResidualMean,
    LongResidualMean,
    /// The magnitude of the one-step forecast error.
    Error,
    /// The running mean of the error magnitude.
    Noise,
    /// The reciprocal of the running mean magnitude of the second differences.
    Smoothness,
    /// The number of consecutive values equal to their predecessor.
    RepeatCount,
    /// The number of consecutive missing values.
    MissingCount,
    /// The distances to the nearest past window, by shape and by statistics.
    ShapeDistance,
    StatisticsDistance,
}

impl Signal {
    pub const ALL: [Self; 12] = [
        Self::High,
        Self::Low,
        Self::Residual,
        Self::ShortResidualMean,
        Self::LongResidualMean,
        Self::Error,
        Self::Noise,
        Self::Smoothness,
        Self::RepeatCount,
        Self::MissingCount,
        Self::ShapeDistance,
        Self::StatisticsDistance,
    ];
    /// The signals that detect a value outside the historical range.
    pub const RANGE: [Self; 2] = [Self::High, Self::Low];
    /// The signals that detect a deviation from the baseline or the forecast.
    pub const DEVIATIONS: [Self; 8] = *Self::ALL
        .split_at(Self::RANGE.len())
        .1
        .first_chunk()
        .unwrap();
    /// The signals that have no threshold, and instead adjust the margin of the others.
    pub const DISTANCES: [Self; 2] = [Self::ShapeDistance, Self::StatisticsDistance];
    pub const RESIDUALS: [Self; 3] = [
        Self::Residual,
        Self::ShortResidualMean,
        Self::LongResidualMean,
    ];

    /// The signals that are divided by the noise ratio.
    pub const NORMALIZED: [Self; 7] = [
        Self::Residual,
        Self::ShortResidualMean,
        Self::LongResidualMean,
        Self::Error,
        Self::Noise,
        Self::ShapeDistance,
        Self::StatisticsDistance,
    ];

    /// The time constant of the signal's running mean in steps, or 1 if it is not averaged.
    #[inline]
    pub fn memory(self) -> f64 {
        match self {
            Self::ShortResidualMean => SHORT_RESIDUAL_MEMORY,
            Self::LongResidualMean => LONG_RESIDUAL_MEMORY,
            Self::Noise => NOISE_MEMORY,
            Self::Smoothness => ROUGHNESS_MEMORY,
            _ => 1.0,
        }
    }
}

/// One value per [`Signal`].
#[derive(Debug, Clone, Copy)]
pub struct PerSignal(pub [f64; Signal::ALL.len()]);

impl PerSignal {
    pub const fn splat(value: f64) -> Self {
        Self([value; _])
    }

    #[inline(always)]
    pub fn from_fn(mut compute: impl FnMut(Signal) -> f64) -> Self {
        Self(std::array::from_fn(|index| compute(Signal::ALL[index])))
    }

    #[inline(always)]
    pub fn find_max(&self, signals: &[Signal]) -> f64 {
        (signals.iter()).fold(f64::MIN, |maximum, &signal| {
            clamp_min(self[signal], maximum)
        })
    }
}

impl Index<Signal> for PerSignal {
    type Output = f64;

    #[inline(always)]
    fn index(&self, signal: Signal) -> &f64 {
        &self.0[signal as usize]
    }
}

impl IndexMut<Signal> for PerSignal {
    #[inline(always)]
    fn index_mut(&mut self, signal: Signal) -> &mut f64 {
        &mut self.0[signal as usize]
    }
}

/// Added to a divisor to prevent division by zero.
pub const MIN_DIVISOR: f64 = 1e-150;

/// An observed value, with its residual and forecast error.
#[derive(Debug, Clone, Copy)]
pub struct Observation {
    pub value: f64,
    /// The value minus the baseline.
    pub residual: f64,
    /// The value minus the forecaster's prediction.
    pub error: f64,
}

/// The level at which each signal raises an alert, and the level at which its running
/// mean saturates.
#[derive(Debug, Clone)]
pub struct SignalLevels {
    pub alert: PerSignal,
    pub saturation: PerSignal,
    /// The lowest and highest values if the stream reaches them repeatedly, else infinite.
    pub limits: (f64, f64),
}

#[derive(Debug, Clone, Default)]
pub struct SignalState {
    /// The number of non-missing values.
    pub observed_count: u64,
    /// The last two observed values, newest first, and the residual of the newest.
    pub last_values: [f64; 2],
    pub last_residual: f64,
    pub error_mean: f64,
    /// The signed running means of the residual, by increasing memory.
    pub residual_means: [f64; 2],
    /// The running mean of the error magnitude.
    pub noise_mean: f64,
    pub roughness: f64,
    /// The number of terms in `roughness`.
    pub roughness_count: u32,
    /// The remaining steps for which the noise mean is frozen.
    pub recovery_steps: u32,
    pub repeat_count: u32,
    pub missing_count: u32,
    /// Whether the detector has adapted to the current streak of repeats.
    pub is_streak_accepted: bool,
}

fn clamp_magnitude(value: f64, limit: f64) -> f64 {
    clamp_max(clamp_min(value, -limit), limit)
}

/// Returns the rate that keeps a running mean exact while `term_count` is below its memory.
#[inline]
fn compute_initial_rate(term_count: u64) -> f64 {
    if term_count < 64 {
        1.0 / term_count as f64
    } else {
        0.0
    }
}

impl SignalState {
    pub fn float_fields(&self) -> impl Iterator<Item = &f64> {
        [
            &self.last_residual,
            &self.noise_mean,
            &self.error_mean,
            &self.roughness,
        ]
        .into_iter()
        .chain(&self.last_values)
        .chain(&self.residual_means)
    }

    /// Updates the state. Returns the signals, and the error magnitude used to estimate the noise.
    /// `outlier_excess` is subtracted from the terms of the running means.
    #[inline]
    pub fn update(
        &mut self,
        observation: Observation,
        outlier_excess: f64,
        SignalLevels {
            alert, saturation, ..
        }: &SignalLevels,
        error_scale: f64,
    ) -> (PerSignal, f64) {
        let Observation {
            value,
            residual,
            error,
        } = observation;
        let mut signals = PerSignal::splat(0.0);
        if self.observed_count == 0 {
            self.last_values = [value; 2];
        }
        self.observed_count = self.observed_count.saturating_add(1);
        let initial_rate = compute_initial_rate(self.observed_count);

        signals[Signal::High] = value;
        signals[Signal::Low] = -value;

        // A residual that triggers a faster signal is excluded from the slower means, which would
        // prolong the event.
        signals[Signal::Residual] = residual.abs();
        let mut is_triggered = false;
        for (&[faster, signal], mean) in Signal::RESIDUALS
            .array_windows()
            .zip(&mut self.residual_means)
        {
            is_triggered |= signals[faster] > alert[faster];
            if !is_triggered {
                *mean += (residual - outlier_excess - *mean) * (1.0 / signal.memory());
            }
            *mean = clamp_magnitude(*mean, saturation[signal]);
            signals[signal] = mean.abs();
        }

        // The forecast error recurs one cycle after an event, but the residual's
        // difference does not.
        let residual_difference = (residual - self.last_residual).abs();
        let error_magnitude = clamp_max(
            error.abs(),
            clamp_min(
                TUNING.max_error_to_step_ratio * residual_difference,
                error_scale,
            ),
        );
        self.error_mean +=
            (clamp_magnitude(error, alert[Signal::Error]) - self.error_mean) * (1.0 / ERROR_MEMORY);
        signals[Signal::Error] = clamp_max(error.abs(), residual_difference);
        if self.missing_count > 0 {
            signals[Signal::Error] /= f64::from(self.missing_count).sqrt();
        }
        // During and just after a large deviation from the baseline, errors do not
        // measure the noise.
        let is_far_from_baseline =
            clamp_max(residual.abs(), self.last_residual * residual.signum())
                > alert[Signal::Residual];
        self.recovery_steps = if is_far_from_baseline {
            RECOVERY_STEPS
        } else {
            self.recovery_steps.saturating_sub(1)
        };
        let noise_weight = if self.recovery_steps > 0 { 0.0 } else { 1.0 };
        let noise_rate = noise_weight * clamp_min(initial_rate, 1.0 / NOISE_MEMORY);
        self.noise_mean += noise_rate
            * (clamp_max(
                clamp_min(error_magnitude - outlier_excess.abs(), 0.0),
                alert[Signal::Error],
            ) - self.noise_mean);
        self.noise_mean = clamp_max(self.noise_mean, saturation[Signal::Noise]);
        signals[Signal::Noise] = self.noise_mean;

        if value == self.last_values[0] {
            self.repeat_count = self.repeat_count.saturating_add(1);
        } else {
            (self.repeat_count, self.is_streak_accepted) = (0, false);
        }
        if self.repeat_count == 0 && self.observed_count > 2 {
            self.roughness_count = self.roughness_count.saturating_add(1);
            let second_difference = (value - 2.0 * self.last_values[0] + self.last_values[1]).abs();
            let rate = clamp_min(
                compute_initial_rate(self.roughness_count.into()),
                1.0 / ROUGHNESS_MEMORY,
            );
            let max_difference = clamp_min(3.0 * alert[Signal::Error], 8.0 * self.roughness);
            self.roughness += noise_weight
                * rate
                * (clamp_max(second_difference, max_difference) - self.roughness);
        }
        // `error_scale` is at least the rounding error, so rounding does not affect this signal.
        signals[Signal::Smoothness] = 1.0 / (self.roughness + 0.01 * error_scale + MIN_DIVISOR);
        if signals[Signal::Smoothness] > saturation[Signal::Smoothness] {
            (signals[Signal::Smoothness], self.roughness) = (
                saturation[Signal::Smoothness],
                1.0 / clamp_min(saturation[Signal::Smoothness], MIN_DIVISOR),
            );
        }
        signals[Signal::RepeatCount] = if self.is_streak_accepted {
            0.0
        } else {
            f64::from(self.repeat_count)
        };

        (self.last_values, self.last_residual, self.missing_count) =
            ([value, self.last_values[0]], residual, 0);
        (signals, error_magnitude)
    }

    /// Adapts to a persistent change. `shift` is the offset that was added to the baseline.
    pub fn adapt_to_change(&mut self, shift: f64) {
        self.last_residual -= shift;
        self.residual_means = [0.0; 2];
        (self.is_streak_accepted, self.recovery_steps) = (self.repeat_count > 0, 0);
    }
}

#[test]
fn all_signals_are_listed_in_storage_order() {
    assert!(
        Signal::ALL
            .map(|signal| signal as usize)
            .into_iter()
            .eq(0..Signal::ALL.len())
    );
    assert_eq!(
        [&Signal::RANGE[..], &Signal::DEVIATIONS, &Signal::DISTANCES].concat(),
        Signal::ALL
    );
}
