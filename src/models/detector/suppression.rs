//! Recognizes normal behaviour that exceeds a threshold, so that it raises no alert.

use super::calibration::compute_noise_gain;
use super::monitor::Monitor;
use super::signals::{Observation, PerSignal, Signal, SignalState};
use super::thresholds::UNSET;
use super::tuning::{
    ERROR_MEMORY, MAX_EARLY_PERIOD, MAX_EVENT_GAP_STEPS, MAX_NEAR_ZERO_FRACTION, NEAR_ZERO_RATIO,
    SETTLING_STEPS, TUNING,
};
use crate::numeric::{clamp_max, clamp_min};

impl Monitor {
    /// Lowers the margins that the covariates or a gradual change explain, unless the stream has
    /// just deviated. Returns whether it has drifted from a non-seasonal baseline.
    #[inline(always)]
    pub fn suppress_explained(
        &self,
        observation: Observation,
        has_inputs: bool,
        margins: &mut PerSignal,
        novelties: &mut [f64; 2],
    ) -> bool {
        if self.settling_steps > SETTLING_STEPS - MAX_EVENT_GAP_STEPS {
            return false;
        }
        let is_predicted = self.is_predicted(observation);
        if has_inputs && is_predicted {
            *novelties = novelties.map(|novelty| clamp_max(novelty, -TUNING.novelty_bias));
            for signal in Signal::RANGE.into_iter().chain(Signal::RESIDUALS) {
                margins[signal] = f64::MIN;
            }
            return false;
        }
        let is_seasonal = self.baseline.is_seasonal();
        // A stream that often rests at 0 may do so at any phase, such as at weekends.
        let is_gradual_intermittency = self.near_zero_fraction > MAX_NEAR_ZERO_FRACTION
            && self.is_at_limit(0.0)
            && margins[Signal::Error] < self.alert_margin;
        if !(is_predicted && !is_seasonal || is_gradual_intermittency) {
            if is_predicted && self.is_wandering() {
                // The phase or the amplitude of an irregular cycle drifts.
                for signal in Signal::RESIDUALS {
                    margins[signal] -= TUNING.irregular_cycle_discount;
                }
            }
            return false;
        }
        let is_drift = !is_seasonal && margins.find_max(&Signal::RESIDUALS) > self.alert_margin;
        novelties[1] = clamp_max(novelties[1], 0.0);
        for signal in Signal::RESIDUALS {
            margins[signal] = clamp_max(margins[signal], self.alert_margin - 1.0);
        }
        is_drift
    }

    /// Whether the forecaster predicted the value much better than the baseline did.
    #[inline(always)]
    fn is_predicted(&self, observation: Observation) -> bool {
        let SignalState {
            error_mean,
            residual_means: [short_residual_mean, _],
            ..
        } = self.signals;
        let max_error = TUNING.unexplained_error_stds * self.thresholds.error_std();
        let max_error_mean = max_error * compute_noise_gain(ERROR_MEMORY);
        observation.error.abs() < clamp_min(max_error, 0.5 * observation.residual.abs())
            && error_mean.abs() < clamp_min(max_error_mean, 0.4 * short_residual_mean.abs())
    }

    /// Returns the signed amount by which an isolated outlier is clipped. Its own thresholds have
    /// accepted it, so it must not raise an alert through a running mean or a window distance.
    #[inline(always)]
    pub fn compute_outlier_excess(
        &self,
        Observation {
            residual, error, ..
        }: Observation,
    ) -> f64 {
        let alert = &self.thresholds.levels.alert;
        if residual.abs() > alert[Signal::Residual]
            || error.abs() > alert[Signal::Error]
            || alert[Signal::Error] == UNSET
        {
            return 0.0;
        }
        let magnitude = clamp_max(
            residual.abs() - clamp_min(self.signals.last_residual * residual.signum(), 0.0),
            error.abs(),
        );
        clamp_min(
            magnitude - TUNING.max_outlier_stds * self.thresholds.error_std(),
            0.0,
        )
        .copysign(residual)
    }

    /// Whether past cycles disagree around this phase, as they do at the edge of a job with a
    /// variable start, and the value is within their range there.
    #[inline(always)]
    pub fn is_phase_variation(
        &self,
        Observation {
            value,
            residual,
            error,
        }: Observation,
    ) -> bool {
        let error_scale = self.thresholds.error_scale();
        let is_ordinary = clamp_min(residual.abs(), error.abs()) <= 4.0 * error_scale;
        if is_ordinary || !self.baseline.is_seasonal() || self.is_event_ongoing() {
            return false;
        }
        let ((low, high), spread) = self.baseline.compute_envelope();
        let tolerance = 2.0 * error_scale + 0.2 * clamp_max(spread, high - low);
        spread > clamp_min(0.5 * residual.abs(), TUNING.min_phase_spread * error_scale)
            && (low - tolerance..=high + tolerance).contains(&value)
    }

    /// Whether the value starts or ends a repetition of an extreme from the first steps of the stream,
    /// before period detection can have established that cycle.
    #[inline(always)]
    pub fn is_early_repetition(
        &self,
        Observation {
            value, residual, ..
        }: Observation,
    ) -> bool {
        let SignalState {
            observed_count,
            last_values: [last_value, _],
            last_residual,
            ..
        } = self.signals;
        let is_cycle_established = self.baseline.is_seasonal() && self.baseline.cycle_count > 2;
        if observed_count > 4 * u64::from(MAX_EARLY_PERIOD)
            || is_cycle_established
            || self.is_event_ongoing()
        {
            return false;
        }
        let is_repetition = |value: f64, residual: f64| {
            let signal = if residual > 0.0 {
                Signal::High
            } else {
                Signal::Low
            };
            residual.abs() > 8.0 * self.thresholds.error_std() && {
                let extreme = self
                    .thresholds
                    .find_initial_maximum(signal, MAX_EARLY_PERIOD);
                // A job with a period of at most `MAX_EARLY_PERIOD` has also run recently.
                let recent = self
                    .thresholds
                    .find_recent_maximum(signal, MAX_EARLY_PERIOD);
                let tolerance = 0.15 * residual.abs();
                (residual.signum() * value - extreme).abs() < tolerance
                    && recent > extreme - tolerance
            }
        };
        is_repetition(value, residual)
            || residual.abs() < last_residual.abs() && is_repetition(last_value, last_residual)
    }

    /// Whether `value` is the lowest or highest that the stream can take, where it may rest.
    #[inline(always)]
    pub fn is_at_limit(&self, value: f64) -> bool {
        let (low, high) = self.thresholds.levels.limits;
        let is_non_negative = self.thresholds.peak_quantiles[Signal::Low] <= 0.0;
        value == low || value == high || value == 0.0 && is_non_negative
    }

    /// Whether `value` matches the level before the last adaptation, and is no outage.
    pub fn is_at_previous_level(&self, value: f64, baseline_value: f64) -> bool {
        let offset = self.previous_level_offset;
        let tolerance = clamp_max(0.6 * offset.abs(), self.thresholds.values[Signal::Residual]);
        self.return_steps > 0
            && (value - baseline_value - offset).abs() < tolerance
            && value.abs() >= NEAR_ZERO_RATIO * baseline_value
    }
}
