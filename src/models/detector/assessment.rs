//! Combines the signals of one value into the margin from which its score is computed.

use super::monitor::Monitor;
use super::signals::{Observation, PerSignal, Signal, SignalState};
use super::thresholds::UNSET;
use super::tuning::{
    MAX_EVENT_GAP_STEPS, MAX_NEAR_ZERO_FRACTION, MAX_NOISE_RATIO, MAX_SPIKE_STEPS, NEAR_ZERO_RATIO,
    TUNING,
};
use crate::numeric::{clamp_max, clamp_min};

/// The signals and margins of one value.
pub struct Assessment {
    pub baseline_value: f64,
    /// The result of `compute_noise_ratio`, by which residuals and errors were divided.
    pub noise_ratio: f64,
    pub signals: PerSignal,
    pub error_magnitude: f64,
    pub margins: PerSignal,
    /// The margin from which the score is computed.
    pub margin: f64,
    /// Whether the value is anomalous by its deviation from the baseline or the forecast. A new
    /// extreme or an unfamiliar window raises an alert, but is no deviation.
    pub is_deviating: bool,
    /// Whether the value is a sudden drop to about 0, in a stream that is rarely there.
    pub is_drop: bool,
    /// Whether the stream has returned to its level before the last adaptation.
    pub is_return: bool,
    /// Whether the stream has left a non-seasonal baseline gradually, as the forecaster predicted.
    pub is_drift: bool,
}

impl Monitor {
    /// Assesses `value`. Of the saved state, only `self.signals` changes, and `self.windows` if
    /// `COMMIT` is true.
    #[inline(always)]
    pub fn compute_assessment<const COMMIT: bool>(
        &mut self,
        value: f64,
        prediction: f64,
        has_inputs: bool,
    ) -> Assessment {
        let noise_ratio =
            self.compute_noise_ratio(clamp_min(prediction, TUNING.count_value_weight * value));
        let last_value = match self.signals.observed_count {
            0 => value,
            _ => self.signals.last_values[0],
        };
        let error_scale = noise_ratio * self.thresholds.error_scale();
        let baseline_value = self
            .baseline
            .predict(value, error_scale)
            .unwrap_or(last_value);
        let observation = Observation {
            value,
            residual: (value - baseline_value) / noise_ratio,
            error: (value - prediction) / noise_ratio,
        };
        let is_known_pattern = self.is_phase_variation(observation)
            || (!has_inputs && self.is_early_repetition(observation));
        let excess = if is_known_pattern {
            0.0
        } else {
            self.compute_outlier_excess(observation)
        };
        let (signals, error_magnitude) =
            self.update_signals::<COMMIT>(observation, excess, noise_ratio, is_known_pattern);

        let mut margins = self.thresholds.compute_margins(&signals);
        let mut novelties = self.thresholds.compute_novelties(&signals);
        let is_drift =
            self.suppress_explained(observation, has_inputs, &mut margins, &mut novelties);
        if is_known_pattern {
            margins = PerSignal::from_fn(|signal| clamp_max(margins[signal], -0.5));
            novelties[1] = clamp_max(novelties[1], 0.0);
        }
        match self.baseline.growth {
            Some(growth) if growth.factor > 1.0 => margins[Signal::High] = f64::MIN,
            Some(_) => (margins[Signal::Low], margins[Signal::Smoothness]) = (f64::MIN, f64::MIN),
            None => {}
        }
        if self.is_at_limit(value) {
            margins[Signal::RepeatCount] = f64::MIN;
        }
        let hysteresis = if self.is_event_ongoing() {
            TUNING.hysteresis
        } else {
            0.0
        };
        for signal in Signal::DEVIATIONS {
            margins[signal] += hysteresis;
        }

        let drop_margin = self.compute_drop_margin(value, clamp_max(baseline_value, prediction));
        let is_drop = drop_margin > self.alert_margin;
        let deviation_margin = clamp_min(margins.find_max(&Signal::DEVIATIONS), drop_margin);
        // The windows contain an isolated outlier clipped, so they are no evidence about it.
        let novelty = if excess == 0.0 {
            novelties[0] + novelties[1]
        } else {
            -TUNING.novelty_bias
        };
        let mut margin = self.combine_margins(&margins, drop_margin, novelty);
        if (self.event.as_ref()).is_some_and(|event| event.is_step_sustained(value)) {
            margin = clamp_min(margin, self.alert_margin + TUNING.hysteresis);
        } else if self.is_settling(clamp_min(
            deviation_margin,
            margins.find_max(&Signal::RANGE),
        )) {
            margin = clamp_max(margin, self.alert_margin);
        }
        let is_return =
            margin > self.alert_margin && self.is_at_previous_level(value, baseline_value);
        if is_return {
            margin = clamp_max(self.alert_margin, -1.0);
        }
        for signal in Signal::DEVIATIONS {
            margins[signal] -= hysteresis;
        }
        Assessment {
            baseline_value,
            noise_ratio,
            signals,
            error_magnitude,
            margins,
            margin,
            is_deviating: clamp_max(margin, deviation_margin) > self.alert_margin,
            is_drop,
            is_return,
            is_drift,
        }
    }

    /// Returns the signals, and the error magnitude used to estimate the noise. A known pattern is
    /// excluded from the running means.
    #[inline(always)]
    fn update_signals<const COMMIT: bool>(
        &mut self,
        observation: Observation,
        excess: f64,
        noise_ratio: f64,
        is_known_pattern: bool,
    ) -> (PerSignal, f64) {
        let SignalState {
            residual_means,
            noise_mean,
            last_residual,
            ..
        } = self.signals;
        let (levels, error_scale) = (&self.thresholds.levels, self.thresholds.error_scale());

        let (mut signals, error_magnitude) =
            self.signals
                .update(observation, excess, levels, error_scale);
        if is_known_pattern {
            (self.signals.residual_means, self.signals.noise_mean) = (residual_means, noise_mean);
        }
        let [shape, statistics] =
            self.measure_distances::<COMMIT>(observation.value - noise_ratio * excess, noise_ratio);
        // The baseline is one more window to compare with, which accounts for a trend or a cycle.
        let baseline_distance = TUNING.baseline_distance_factor
            * clamp_min((observation.residual - excess).abs(), last_residual.abs());
        signals[Signal::ShapeDistance] = shape;
        signals[Signal::StatisticsDistance] = clamp_max(statistics, baseline_distance);
        (signals, error_magnitude)
    }

    #[inline(always)]
    pub fn measure_distances<const COMMIT: bool>(
        &mut self,
        value: f64,
        noise_ratio: f64,
    ) -> [f64; 2] {
        let unit = noise_ratio * self.thresholds.values[Signal::ShapeDistance];
        let max_distance = TUNING.max_shape_ratio * unit;
        let distances = self.windows.measure::<COMMIT>(value, max_distance);
        distances.map(|distance| distance / noise_ratio)
    }

    /// Returns the highest margin after adding `novelty`, which is negative for a familiar window.
    #[inline(always)]
    fn combine_margins(&self, margins: &PerSignal, drop_margin: f64, novelty: f64) -> f64 {
        let max_discount = if self.is_event_ongoing() {
            0.0
        } else {
            TUNING.max_discount
        };
        let adjusted_margin = self.compress_margin(margins.find_max(&Signal::DEVIATIONS))
            + clamp_min(novelty + TUNING.novelty_bias, -max_discount);
        // A shift or a flat segment has a familiar shape, so its discount is a small constant.
        let shift_discount = if self.is_wandering() {
            TUNING.max_discount
        } else {
            TUNING.shift_discount
        };
        let shift_margin = margins.find_max(&Signal::RESIDUALS[1..]) - shift_discount;
        let flatness_margin =
            margins.find_max(&[Signal::Smoothness, Signal::RepeatCount]) - TUNING.flatness_discount;
        let other_margin = [shift_margin, flatness_margin, drop_margin]
            .into_iter()
            .fold(margins.find_max(&Signal::RANGE), clamp_min);
        clamp_min(adjusted_margin, self.compress_margin(other_margin))
    }

    /// Makes `margin` logarithmic above the threshold, so that the novelty still affects its rank.
    #[inline(always)]
    fn compress_margin(&self, margin: f64) -> f64 {
        let knee = clamp_min(self.alert_margin, 0.0);
        if margin > knee {
            knee + libm::log1p(clamp_max(margin - knee, 1e9))
        } else {
            margin
        }
    }

    /// Returns the margin of a drop from `expected` to about 0. It does not depend on past peaks,
    /// so an outage that recurs is reported every time.
    #[inline(always)]
    pub fn compute_drop_margin(&self, value: f64, expected: f64) -> f64 {
        let thresholds = &self.thresholds;
        let level = clamp_max(expected, thresholds.median_level());
        if value.abs() < NEAR_ZERO_RATIO * level
            && self.near_zero_fraction < MAX_NEAR_ZERO_FRACTION
            && thresholds.values[Signal::Error] < UNSET
        {
            (level - value) / (TUNING.drop_stds * thresholds.error_std()) - 1.0
        } else {
            f64::MIN
        }
    }

    /// Returns the factor by which the noise at `level` exceeds the typical noise, at least 1.
    /// Counts have Poisson noise, and exponential growth has noise proportional to the level.
    #[inline(always)]
    pub fn compute_noise_ratio(&self, level: f64) -> f64 {
        if !self.thresholds.is_count {
            return clamp_min(self.thresholds.growth_ratio, 1.0);
        }

        let level = clamp_min(level, self.signals.last_values[0]);
        let mut typical_variance = self.thresholds.error_std().powi(2);
        // Normalized errors can shrink without limit. An intermittent stream has no typical level, and
        // relies on the minimum error scale of counts instead.
        if self.near_zero_fraction < MAX_NEAR_ZERO_FRACTION {
            typical_variance = clamp_min(typical_variance, self.thresholds.median_level());
        }
        let ratio = (clamp_min(level, 0.0) / typical_variance).sqrt();
        clamp_max(clamp_min(ratio, 1.0), MAX_NOISE_RATIO)
    }

    /// Whether the baseline is clearly less accurate than the forecaster.
    #[inline(always)]
    pub fn is_wandering(&self) -> bool {
        let residual_scale = self.thresholds.mean_quantiles[Signal::Residual];
        residual_scale > TUNING.wandering_residual_ratio * self.thresholds.error_scale()
    }

    #[inline(always)]
    pub fn is_event_ongoing(&self) -> bool {
        (self.event.as_ref()).is_some_and(|event| event.gap_steps < MAX_EVENT_GAP_STEPS)
    }

    /// Whether the stream is normal again, with `signal_margin` as its highest margin, while the
    /// window still contains a spike or an event that has ended.
    #[inline(always)]
    fn is_settling(&self, signal_margin: f64) -> bool {
        // An outage or a long step ends abruptly. Within other events, novelty is still evidence.
        let is_mid_event = self.event.as_ref().is_some_and(|event| {
            let is_long_step =
                event.initial_jump != 0.0 && event.anomalous_count > 2 * MAX_EVENT_GAP_STEPS;
            event.anomalous_count > MAX_SPIKE_STEPS && event.outage_count == 0 && !is_long_step
        });
        self.settling_steps > 0
            && signal_margin <= self.alert_margin
            && !(is_mid_event && self.is_event_ongoing())
    }
}
