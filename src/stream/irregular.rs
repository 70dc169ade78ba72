//! Handling of gaps and rescaling.

use super::Stream;
use super::intervals::IntervalTracker;
use super::learner::Learner;
use super::units::{Reading, Units};
use crate::numeric::{clamp_max, clamp_min};

impl<L: Learner> Stream<L> {
    /// Returns the factor by which the preceding gap increases the error `scale`.
    #[inline(always)]
    pub(super) fn compute_gap_factor(&self, scale: f64, prediction: f64) -> f64 {
        if self.gap == 0 {
            1.0
        } else {
            self.compute_scale_after_gap(scale, prediction) / scale
        }
    }

    fn compute_scale_after_gap(&self, scale: f64, prediction: f64) -> f64 {
        /// The maximum number of values used to estimate the trend.
        const TREND_ROWS: usize = 256;
        let (gap, rows) = (
            f64::from(self.gap),
            self.history.len() - self.learner.lags(),
        );
        let observed_count = clamp_min(self.steps as f64 - gap, 1.0);
        // Errors accumulate over the gap, up to a bound based on the range of a longer stream.
        let (low, high) = self.units.limits();
        let max_scale = (high - low) / 12.0 * (1.0 + 4.0 * gap / observed_count).sqrt();
        let accumulated_scale = clamp_max(
            scale * (1.0 + self.intervals.gap_growth * gap).sqrt(),
            max_scale,
        );

        // The trend may have continued through the gap, although the predictions flattened.
        let start = rows.saturating_sub(2).min(self.gap as usize);
        let trend_error = match &self.history.values()[start..rows.min(start + TREND_ROWS)] {
            pre_gap_values @ [last, .., first] => {
                let trend_change = (last - first) / pre_gap_values.len() as f64 * (gap + 1.0);
                clamp_max((last + trend_change - prediction).abs(), trend_change.abs())
            }
            _ => 0.0,
        };
        clamp_min(clamp_min(accumulated_scale, 0.7 * trend_error), scale)
    }

    /// Updates the intervals with the first `error` after a gap, and distributes that error over
    /// the imputed values.
    pub(super) fn end_gap(&mut self, error: f64, gap_factor: f64) {
        let (gap, growth) = (f64::from(self.gap), self.intervals.gap_growth);
        self.history
            .add_linear_correction(self.gap as usize, error * growth / (1.0 + growth * gap));
        self.intervals.update_gap_growth(error, gap_factor);
        self.intervals
            .update_magnitudes(error / gap_factor, self.units.mean_abs_change());
    }

    /// Returns the `(value, error)` to append to the history when `reading` skips the model update.
    #[cold]
    pub(super) fn handle_irregular_reading(
        &mut self,
        reading: Reading,
        prediction: f64,
        (origin, unit): (f64, f64),
    ) -> (f64, f64) {
        match reading {
            Reading::Missing => (prediction, f64::NAN),
            Reading::Value(scaled) => (scaled, scaled - prediction),
            Reading::Idle(scaled) => {
                self.intervals
                    .update_magnitudes(scaled - prediction, self.units.mean_abs_change());
                (scaled, scaled - prediction)
            }
            Reading::Restart { value, valid_rows } => {
                self.restart();
                let (new_origin, new_unit) = self.units.origin_and_unit();
                let (shift, gain) = ((origin - new_origin) / new_unit, unit / new_unit);
                // Before the first change all rows are 0, so any finite gain gives the same result.
                let gain = if gain.is_finite() { gain } else { 0.0 };
                self.history
                    .rescale_values(shift, gain, valid_rows as usize, self.learner.lags());
                (value, value)
            }
        }
    }

    pub(super) fn restart(&mut self) {
        self.learner.restart(self.inputs.len());
        (self.intervals, self.cached_prediction) = (IntervalTracker::default(), None);
    }
}

#[cfg(test)]
mod tests {
    use crate::Rls;
    use crate::stream::Units;

    /// Runs a model on `values`, and returns its history, oldest first, with NaN where missing.
    fn run_and_get_history(values: &[f64]) -> Vec<f64> {
        let mut model = Rls::new(0, 1.0).unwrap();
        model.run(values, &[]).unwrap();
        let rows = model.history.values().iter().zip(model.history.errors());
        rows.rev()
            .map(|(&value, error)| (model.units.inverse_transform(value) + 0.0 * error).round())
            .collect()
    }

    #[test]
    fn history_keeps_constant_prefix_and_early_level_shift() {
        let values = [3.0, 3.0, 3.0, 5.0, 4.0, 30.0, 32.0, 31.0];
        assert_eq!(run_and_get_history(&values), values);
    }

    #[test]
    fn ended_excursion_is_marked_missing_in_history() {
        let mut values: Vec<f64> = (0..40).map(|step| f64::from(step % 7)).collect();
        values[30..33].fill(200.0);
        let missing: Vec<bool> = run_and_get_history(&values)
            .iter()
            .map(|value| value.is_nan())
            .collect();
        assert_eq!(
            missing,
            values
                .iter()
                .map(|&value| value == 200.0)
                .collect::<Vec<_>>()
        );
    }
}
