//! Updates the baseline and the thresholds after a value is scored, and adapts them to a lasting
//! change of level or of period.

use super::assessment::Assessment;
use super::baseline::compute_common_period;
use super::monitor::Monitor;
use super::signals::Signal;
use super::thresholds::ThresholdContext;
use super::tuning::{
    ADAPTATION_STEPS, MAX_EVENT_GAP_STEPS, NEAR_ZERO_MEMORY, NEAR_ZERO_RATIO, RETURN_STEPS,
    SETTLING_STEPS, TREND_END_STEPS, TUNING,
};
use crate::models::forecaster::Forecaster;
use crate::numeric::clamp_min;

impl Monitor {
    #[inline(always)]
    pub fn update_history(&mut self, assessment: &Assessment, value: f64, forecaster: &Forecaster) {
        let &Assessment {
            baseline_value,
            error_magnitude,
            is_deviating,
            ..
        } = assessment;
        let (residual, context) = (value - baseline_value, self.build_context(forecaster));
        let is_near_zero = value.abs() <= NEAR_ZERO_RATIO * self.thresholds.median_level();
        self.near_zero_fraction +=
            (f64::from(is_near_zero) - self.near_zero_fraction) / NEAR_ZERO_MEMORY;
        self.near_zero_fraction = clamp_min(self.near_zero_fraction, 1e-9);
        self.return_steps = self.return_steps.saturating_sub(1);
        self.settling_steps = match is_deviating {
            true => SETTLING_STEPS,
            false => self.settling_steps.saturating_sub(1),
        };

        if assessment.is_drift {
            self.baseline.restart_offsets();
        }
        if !is_deviating {
            let error_scale = assessment.noise_ratio * self.thresholds.error_scale();
            self.baseline
                .update_offsets(value, baseline_value, error_scale);
        }
        let is_excluded = is_deviating && !self.is_recurring(value, residual, forecaster);
        self.baseline
            .push(if is_excluded { baseline_value } else { value });
        if !assessment.is_drop {
            self.thresholds.record_signals(
                &assessment.signals,
                error_magnitude,
                is_deviating,
                context,
            );
        }
        self.adapt_to_event(assessment, residual, context);
        if is_deviating && self.has_trend_ended(forecaster) {
            self.baseline
                .restart_without_trend((0..).map_while(|age| forecaster.value_at(age)));
            self.signals.adapt_to_change(residual);
            self.settling_steps = SETTLING_STEPS - MAX_EVENT_GAP_STEPS;
        }
    }

    /// Whether the stream has stopped following the trend that the baseline extrapolates. A level shift
    /// changes the seasonal differences for one cycle only.
    fn has_trend_ended(&self, forecaster: &Forecaster) -> bool {
        let (lag, trend) = (self.baseline.lags[0], self.baseline.offsets[0].abs());
        let compute_difference =
            |age: usize| Some((forecaster.value_at(age)? - forecaster.value_at(age + lag)?).abs());
        self.event.as_ref().is_some_and(|event| {
            event.age as usize >= lag + TREND_END_STEPS
                && event.stuck_count + event.outage_count == 0
        }) && trend > self.thresholds.error_std()
            && (0..TREND_END_STEPS)
                .map(compute_difference)
                .sum::<Option<f64>>()
                .is_some_and(|sum| sum < 0.6 * trend * TREND_END_STEPS as f64)
    }

    /// Moves the baseline to the level of an event that has lasted, or at which a wandering stream
    /// has recovered.
    #[inline(always)]
    fn adapt_to_event(
        &mut self,
        assessment: &Assessment,
        residual: f64,
        context: ThresholdContext,
    ) {
        let is_extrapolating = self.is_wandering() && !self.baseline.is_seasonal();
        let Some(event) = &mut self.event else {
            return;
        };
        let (min_steps, max_steps) = ADAPTATION_STEPS;
        let adaptation_steps =
            (self.signals.observed_count / 4 * 3).clamp(min_steps.into(), max_steps.into()) as u32;
        event.record_observation(residual, assessment.error_magnitude, adaptation_steps);
        if !assessment.is_deviating {
            return;
        }
        // A jump back ends the event, even if the stream has wandered in the meantime.
        let is_recovered = is_extrapolating
            && event.initial_jump != 0.0
            && event.age > MAX_EVENT_GAP_STEPS
            && assessment.margins[Signal::Error] > self.alert_margin
            && residual.abs() < 0.6 * event.initial_magnitude;
        let (shift, error_magnitude) = match is_recovered {
            true => (residual, self.thresholds.error_scale()),
            false => (event.mean_residual, event.mean_error_magnitude),
        };
        if event.age >= adaptation_steps || is_recovered {
            event.age = 0;
            self.settling_steps = SETTLING_STEPS - MAX_EVENT_GAP_STEPS;
            self.previous_level_offset = -shift;
            self.return_steps = if is_recovered { 0 } else { RETURN_STEPS };
            self.baseline.shift_level(shift);
            self.baseline.restart_offsets();
            self.signals.adapt_to_change(shift);
            self.thresholds.adapt_to_change(error_magnitude, context);
        }
    }

    /// Undoes the last adaptation. It can be redone for a few steps, in case `value` is a spike.
    pub fn restore_previous_level(&mut self, value: f64) {
        self.baseline.shift_level(self.previous_level_offset);
        self.baseline.push(value);
        self.signals.adapt_to_change(self.previous_level_offset);
        self.previous_level_offset = -self.previous_level_offset;
        self.return_steps = (self.return_steps - 1).min(MAX_EVENT_GAP_STEPS);
        self.settling_steps = SETTLING_STEPS;
    }

    #[inline]
    fn build_context(&self, forecaster: &Forecaster) -> ThresholdContext {
        let (support, thresholds) = (&forecaster.support, &self.thresholds);
        let has_poisson_noise = support.negative == 0
            && thresholds.error_std().powi(2)
                > TUNING.min_count_dispersion * thresholds.median_level();
        ThresholdContext {
            alert_margin: self.alert_margin,
            period: self.baseline.period,

            is_count: support.is_integer() && (support.is_zero_inflated() || has_poisson_noise),
        }
    }

    /// Whether an earlier event had a similar value one cycle ago, which suggests a new
    /// seasonal pattern.
    fn is_recurring(&self, value: f64, residual: f64, forecaster: &Forecaster) -> bool {
        let lag = self.baseline.lags[0];
        self.baseline.is_seasonal()
            && self.event.as_ref().is_some_and(|event| {
                event.anomalous_count.saturating_add(MAX_EVENT_GAP_STEPS) as usize <= lag
            })
            && forecaster
                .value_at(lag)
                .is_some_and(|lagged_value| (value - lagged_value).abs() < 0.5 * residual.abs())
    }

    pub fn update_period(&mut self, forecaster: &Forecaster) {
        let period = compute_common_period(forecaster.periods(), self.signals.observed_count);
        if period == self.baseline.period {
            return;
        }
        // A user-specified period may not fit the data. An event biases period detection, unless
        // the event is itself the new cycle.
        let variance_ratio = self
            .baseline
            .compute_variance_ratio(period, |age| forecaster.value_at(age));
        let is_accepted = match self.event {
            Some(_) => variance_ratio < TUNING.reset_residual_ratio * TUNING.reset_residual_ratio,
            None => variance_ratio <= TUNING.max_variance_ratio || period == 1.0,
        };
        if !is_accepted {
            return;
        }
        // Values that were excluded as anomalous may belong to the longer cycle, so restore them.
        let is_longer = period > 1.5 * self.baseline.period;
        // Rare outages stay excluded: a spurious period would predict their recurrence.
        let level = self.thresholds.median_level();
        let observed_values: Option<Vec<f64>> = is_longer.then(|| {
            (0..)
                .map_while(|age| forecaster.value_at(age))
                .map(|value| {
                    if self.compute_drop_margin(value, level) > 0.0 {
                        level
                    } else {
                        value
                    }
                })
                .collect()
        });
        self.baseline
            .set_period(period, observed_values.map(Vec::into_iter));
        self.thresholds
            .record_period_change(is_longer, self.build_context(forecaster));
    }
}
