//! The steps of a stream during an excursion, and the outcomes that resolve it.

use super::excursion::{Excursion, LevelShift};
use super::new_level::{NewLevel, Observation, estimate_variation_ratio};
use super::recurrence::PastExcursion;
use super::{HISTORY_ROWS_PER_STORED_VALUE, Threshold};
use crate::numeric::lanes::vectorized;
use crate::numeric::{clamp, clamp_max};
use crate::stream::{Learner, Stream, Support, Units};

/// The number of newest observations from which a new level is estimated.
const WINDOW_LEN: usize = 20;
/// The number of observations after which an excursion is a level shift. It exceeds `WINDOW_LEN`,
/// so that the transition does not affect the estimate.
const SHIFT_COUNT: u32 = 24;
/// The number of observations at the old level after which a level shift is reverted.
const REVERSION_COUNT: u32 = 3;
/// An excursion with less relative variation has nothing to fit, so it stays open.
const MIN_VARIATION_RATIO: f64 = 1e-3;
/// A level shift can be reverted until the stream is this many times as long as at its start.
const SHIFT_EXPIRY_FACTOR: u64 = 8;

impl<L: Learner> Stream<L> {
    /// Returns the explanation that the open excursion persists, if there is one.
    #[inline]
    pub(crate) fn estimate_new_level(&self) -> Option<NewLevel> {
        let excursion = self.outliers.excursion.as_deref()?;
        self.fit_new_level(excursion)
    }

    #[cold]
    fn fit_new_level(&self, excursion: &Excursion) -> Option<NewLevel> {
        let (observations, ratio) = self.collect_observations(excursion);
        let limits = match L::HAS_OWN_MEAN {
            true => self.units.bounds(),
            false => self.include_excursion(self.support).limits(),
        };
        let &(last_value, _) = observations.last()?;
        let mut new_level = NewLevel::estimate(excursion, &observations, ratio, limits);
        // Fixed bounds limit the point forecast alone, so the interval must reach from it to the level.
        new_level.error_scale += (last_value - clamp(last_value, self.units.bounds())).abs();
        Some(new_level)
    }

    /// Returns `support`, extended by the newest values of the open excursion.
    pub(crate) fn include_excursion(&self, mut support: Support) -> Support {
        let values = self
            .outliers
            .excursion
            .iter()
            .flat_map(|open| open.values.iter().rev());
        for &value in values.filter(|value| !value.is_nan()).take(WINDOW_LEN) {
            support.observe_value(value);
        }
        support
    }

    /// Returns the newest observations of `excursion`, oldest first, and their variation ratio.
    fn collect_observations(&self, excursion: &Excursion) -> (Vec<Observation>, f64) {
        let predictions = self.history.values().iter();
        let mut observations: Vec<Observation> = (excursion.values.iter().rev().zip(predictions))
            .filter(|(value, _)| !value.is_nan())
            .map(|(&value, &prediction)| (value, self.to_support(prediction)))
            .take(WINDOW_LEN)
            .collect();
        observations.reverse();
        let mean_abs_change = self.units.mean_abs_change() * self.units.origin_and_unit().1;
        let ratio = estimate_variation_ratio(excursion, &observations, mean_abs_change);
        (observations, ratio)
    }

    /// Returns the value of history row `age` as it was observed, if the filter still has it.
    pub(in crate::stream) fn get_unfiltered_value(&self, age: usize) -> f64 {
        let (filter, step) = (&self.outliers, self.steps.saturating_sub(age as u64 + 1));
        let find_value = |values: &[f64], end_step: u64| {
            let age = end_step.checked_sub(step + 1)?;
            values
                .iter()
                .rev()
                .nth(age as usize)
                .copied()
                .filter(|value| !value.is_nan())
        };
        if let Some(value) =
            (filter.excursion.as_ref()).and_then(|open| find_value(&open.values, self.steps))
        {
            return value;
        }
        let scaled = (filter.past_excursions.iter())
            .find_map(|past| find_value(&past.values, past.end_step))
            .unwrap_or(self.history.values()[age]);
        let value = self.units.inverse_transform(scaled);
        match &filter.shift {
            Some(shift) if step < shift.excursion.start_step => shift.to_old_level(value),
            _ => value,
        }
    }

    /// Returns the value that an observation is compared with, in the user's units.
    #[inline(always)]
    pub(in crate::stream) fn get_reference(&self, prediction: f64) -> f64 {
        match L::HAS_BATCH_UPDATE {
            true => self.outliers.threshold.last_value,
            false => self.units.inverse_transform(prediction),
        }
    }

    /// Returns whether `value` starts or continues an excursion.
    #[inline(always)]
    pub(in crate::stream) fn is_excursion(
        &self,
        value: f64,
        prediction: f64,
        gap_factor: f64,
    ) -> bool {
        let (filter, reference) = (&self.outliers, self.get_reference(prediction));
        let (error, range) = (value - reference, self.units.compute_observed_range());
        filter.excursion.is_some()
            || filter.threshold.is_exceeded(error, range, gap_factor)
            || filter.shift.as_ref().is_some_and(|shift| {
                filter.threshold.is_unusual(error) && shift.is_near_old_level(value, reference)
            })
    }

    /// Completes a step for which `is_excursion` holds.
    #[cold]
    #[inline(never)]
    pub(in crate::stream) fn process_excursion_value(&mut self, value: f64, mut prediction: f64) {
        let value = match self.is_nested_outlier(value, prediction) {
            true => f64::NAN,
            false => value,
        };
        if self.has_excursion_ended(value, prediction)
            && let Some(excursion) = self.outliers.excursion.take()
        {
            if self.is_recurring(&excursion) {
                self.accept_as_signal(&excursion);
                prediction = self.compute_prediction();
            } else {
                self.record_excursion(&excursion, &excursion.values, self.steps);
            }
        }
        let (scale, gap_factor) = self.predict_scale_and_gap_factor(prediction);
        let reference = self.get_reference(prediction);
        let mut excursion = match self.outliers.excursion.take() {
            Some(excursion) => excursion,
            None if self.is_excursion(value, prediction, gap_factor)
                && !self.has_unusual_input() =>
            {
                let (jump, range) = (value - reference, self.units.compute_observed_range());
                Box::new(Excursion {
                    values: Vec::new(),
                    count: 0,
                    start_step: self.steps,
                    jump,
                    limit: gap_factor * self.outliers.threshold.compute_limit(jump, range),
                    error_scale: scale * self.units.origin_and_unit().1,
                })
            }
            None => return self.update_with_value(value),
        };
        excursion.push_value(value, self.compute_max_stored_values());
        self.update_with_value(f64::NAN);
        if value.is_nan() || !self.resolve_excursion(&excursion, value, reference) {
            self.outliers.excursion = Some(excursion);
        }
    }

    fn compute_max_stored_values(&self) -> usize {
        self.history.capacity() / HISTORY_ROWS_PER_STORED_VALUE
    }

    /// Returns whether `value` is a first value far from both levels of an established excursion.
    fn is_nested_outlier(&self, value: f64, prediction: f64) -> bool {
        const MIN_JUMPS: f64 = 4.0;
        let Some((excursion, new_level)) =
            (self.outliers.excursion.as_deref()).zip(self.estimate_new_level())
        else {
            return false;
        };
        let old_value = self.to_support(prediction);
        let new_value = new_level.map_prediction(old_value);
        let distance = (value - old_value).abs().min((value - new_value).abs());
        new_level.weight > 0.5
            && excursion.values.last().is_some_and(|last| !last.is_nan())
            && distance > MIN_JUMPS * (new_value - old_value).abs()
    }

    /// Returns whether `value` is nearer to the old level than to the new one.
    fn has_excursion_ended(&self, value: f64, prediction: f64) -> bool {
        self.outliers.excursion.is_some()
            && self.estimate_new_level().is_none_or(|new_level| {
                let new_value = new_level.map_prediction(self.to_support(prediction));
                (value - self.get_reference(prediction)).abs() < (value - new_value).abs()
            })
    }

    /// Returns whether a covariate could explain an extreme value, as a promotion does.
    fn has_unusual_input(&self) -> bool {
        let mut pairs = self.inputs.iter().zip(&self.scaled_inputs);
        pairs.any(|(input, &value)| input.is_unusual(value))
    }

    fn is_recurring(&self, excursion: &Excursion) -> bool {
        (self.outliers).is_recurring(excursion, self.learner.known_periods().as_slice())
    }

    /// Returns whether the newest `value` resolved `excursion`.
    fn resolve_excursion(&mut self, excursion: &Excursion, value: f64, reference: f64) -> bool {
        let is_reversion = |shift: &mut Box<LevelShift>| {
            excursion.count >= REVERSION_COUNT && shift.is_near_old_level(value, reference)
        };
        if let Some(shift) = self.outliers.shift.take_if(is_reversion) {
            self.revert_level_shift(&shift, excursion);
        } else if (excursion.count <= SHIFT_COUNT && excursion.is_diverging())
            || (excursion.count == SHIFT_COUNT && self.is_recurring(excursion))
        {
            self.accept_as_signal(excursion);
        } else {
            return excursion.count >= SHIFT_COUNT && self.try_shift_level(excursion);
        }
        true
    }

    /// Restores the precedents of `excursion` in the history, and updates the model with its values.
    fn accept_as_signal(&mut self, excursion: &Excursion) {
        let past_excursions = &mut self.outliers.past_excursions;
        for past in past_excursions.extract_if(.., |past| past.is_precedent(excursion)) {
            let age = self.steps.saturating_sub(past.end_step);
            self.history
                .restore_values(age, &past.values, self.learner.lags());
        }
        self.outliers.shift = None;
        self.replay_values(&excursion.values);
        (self.outliers.threshold).accept_magnitude(excursion.jump.abs());
    }

    /// Maps the model and its history onto the new level. Returns false if it cannot fit that level.
    fn try_shift_level(&mut self, excursion: &Excursion) -> bool {
        let (observations, gain) = self.collect_observations(excursion);
        let (low, high) = self.units.bounds();
        let is_in_bounds = |(value, _): &Observation| (low..=high).contains(value);
        if gain < MIN_VARIATION_RATIO || !observations.iter().any(is_in_bounds) {
            return false;
        }
        let offsets = (observations.iter()).map(|(value, prediction)| value - gain * prediction);
        let offset = offsets.sum::<f64>() / observations.len() as f64;
        let (origin, unit) = self.units.origin_and_unit();
        let (transition, window) = excursion
            .values
            .split_at(excursion.values.len().saturating_sub(WINDOW_LEN));
        let max_duration = clamp_max(
            excursion.start_step.saturating_mul(SHIFT_EXPIRY_FACTOR - 1) as f64,
            (self.history.capacity() / 2) as f64,
        );
        self.outliers.shift = Some(Box::new(LevelShift {
            excursion: Excursion {
                values: transition.to_vec(),
                ..*excursion
            },
            expiry_step: excursion.start_step.saturating_add(max_duration as u64),
            offset,
            gain,
            origin_and_unit: (origin, unit),
            threshold: self.outliers.threshold,
            intervals: self.intervals.clone(),
            support: self.support,
        }));
        self.units
            .set_origin_and_unit(offset + gain * origin, gain * unit);
        self.outliers.threshold.scale_errors(gain);
        self.replay_values(window);
        true
    }

    /// Turns `shift` into an excursion that has ended. `excursion` is the return to the old level.
    fn revert_level_shift(&mut self, shift: &LevelShift, excursion: &Excursion) {
        let available_rows = self.history.len() - self.learner.lags();
        let age = excursion.values.len();
        let shift_rows = self.steps.saturating_sub(shift.excursion.start_step) as usize;
        let rows = age..shift_rows.clamp(age, available_rows);
        let mut values = self
            .history
            .collect_observed_values(rows.clone(), &self.units);
        for (value, &transition_value) in values.iter_mut().zip(&shift.excursion.values) {
            *value = transition_value;
        }
        let (new_origin, new_unit) = self.units.origin_and_unit();
        let (origin, unit) = shift.origin_and_unit;
        self.units.set_origin_and_unit(origin, unit);
        self.history.mark_missing(rows.clone(), |value| {
            let old_value = shift.to_old_level(new_origin + new_unit * value);
            self.units.clip(self.units.transform(old_value))
        });
        (self.intervals, self.support) = (shift.intervals.clone(), shift.support);
        self.outliers.threshold = shift.threshold;
        self.record_excursion(
            &shift.excursion,
            &values,
            self.steps.saturating_sub(age as u64),
        );
        self.replay_values(&excursion.values);
    }

    fn record_excursion(&mut self, excursion: &Excursion, values: &[f64], end_step: u64) {
        let max_magnitude = L::Units::MAX_SCALED_MAGNITUDE;
        let to_model_units = |&value: &f64| match value.is_nan() {
            true => value,
            false => clamp(self.units.transform(value), (-max_magnitude, max_magnitude)),
        };
        let past = PastExcursion {
            start_step: excursion.start_step,
            end_step,
            jump: excursion.jump,
            values: values.iter().map(to_model_units).collect(),
        };
        let oldest_step = self.steps.saturating_sub(self.history.capacity() as u64);
        (self.outliers).record_excursion(
            past,
            oldest_step,
            self.history.capacity() / HISTORY_ROWS_PER_STORED_VALUE,
        );
    }

    /// Replaces the newest rows of the history, which are missing, by updates with `values`.
    fn replay_values(&mut self, values: &[f64]) {
        let (row_count, input_count) = (values.len(), self.inputs.len());
        let current_inputs = self.scaled_inputs.clone();
        let mut inputs = vec![0.0; row_count * input_count];
        for (row, inputs) in inputs.rchunks_mut(input_count.max(1)).enumerate() {
            self.history.copy_inputs(row, inputs);
        }
        self.history.remove_newest(row_count);
        self.steps -= row_count as u64;
        self.gap -= row_count as u32;
        let (threshold, previous_units) = (self.outliers.threshold, self.units.origin_and_unit());
        for (row, &value) in values.iter().enumerate() {
            (self.scaled_inputs).copy_from_slice(&inputs[row * input_count..][..input_count]);
            self.update_with_value(value);
        }
        // The error of the jump itself says nothing about the noise, unless it changed the units.
        if previous_units == self.units.origin_and_unit() {
            self.outliers.threshold = Threshold {
                last_value: self.outliers.threshold.last_value,
                ..threshold
            };
        }
        self.scaled_inputs = current_inputs;
    }

    /// Performs a step with `value`, without the outlier filter or any output.
    fn update_with_value(&mut self, value: f64) {
        let prediction = self.compute_prediction();
        let (scale, gap_factor) = self.predict_scale_and_gap_factor(prediction);
        vectorized!(simd => self.observe_value(value, prediction, (scale, gap_factor), |learner, context, sample| {
            learner.update(simd, context, sample);
        }));
    }
}
