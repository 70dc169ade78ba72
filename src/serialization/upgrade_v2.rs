//! Migration of the stream models from format version 2 to version 3. It maps plain data without
//! validation.

use super::{v2, v3};

/// The number of newest history rows from which the outlier threshold is estimated.
const THRESHOLD_ROWS: usize = 256;

/// Version 2 kept its outlier state in the units.
pub trait UnitsV2 {
    type Upgraded;

    fn get_origin_and_unit(&self) -> (f64, f64);

    /// Returns the unresolved outlier and its number of rows. `gap` rows are missing.
    fn get_pending_outlier(&self, gap: u32) -> Option<(f64, u32)>;

    fn upgrade(self) -> Self::Upgraded;
}

impl UnitsV2 for v2::Bounds {
    type Upgraded = v3::Bounds;

    fn get_origin_and_unit(&self) -> (f64, f64) {
        ((self.low + self.high) / 2.0, (self.high - self.low) / 2.0)
    }

    fn get_pending_outlier(&self, gap: u32) -> Option<(f64, u32)> {
        (1..=gap)
            .contains(&self.outlier_rows)
            .then_some((self.outlier_value, self.outlier_rows))
    }

    fn upgrade(self) -> v3::Bounds {
        let Self { low, high, .. } = self;
        v3::Bounds { low, high }
    }
}

impl UnitsV2 for v2::Scaler {
    type Upgraded = v3::Scaler;

    fn get_origin_and_unit(&self) -> (f64, f64) {
        (self.origin.unwrap_or(0.0), self.unit)
    }

    fn get_pending_outlier(&self, _: u32) -> Option<(f64, u32)> {
        (self.pending_outlier.as_ref()).map(|outlier| (outlier.value, outlier.rows))
    }

    fn upgrade(self) -> v3::Scaler {
        let (last, (low, high)) = match self.pending_outlier {
            Some(outlier) => (outlier.last, outlier.extremes),
            None => (self.last, (self.low, self.high)),
        };
        v3::Scaler {
            origin: self.origin,
            unit: self.unit,
            last,
            repeats: self.repeats,
            repeat_fraction: self.repeat_fraction,
            missing: self.missing,
            statistics: v3::Statistics {
                centre: self.centre,
                variance: self.variance,
                change: self.change,
                changes: self.changes,
                low,
                high,
                relative_variance: self.relative_variance,
                winsorized_count: self.outliers,
            },
            collapse: v3::CollapseDetector {
                peak_change: self.peak_change,
                small_change_count: self.small_change_count,
                min_restart_steps: self.min_restart_steps,
            },
        }
    }
}

impl<L, U: UnitsV2> From<v2::Stream<L, U>> for v3::Stream<L, U::Upgraded> {
    fn from(mut old: v2::Stream<L, U>) -> Self {
        let (origin, unit) = old.units.get_origin_and_unit();
        let pending_outlier = old.units.get_pending_outlier(old.gap);
        let rows = pending_outlier.map_or(0, |(_, rows)| rows as usize);
        let imputed_value = old.history.values.get(rows).copied().unwrap_or(0.0);
        let history_rows = old.history.values.iter_mut().zip(&mut old.history.errors);
        for (value, error) in history_rows.take(rows) {
            if !error.is_nan() {
                (*value, *error) = (imputed_value, f64::NAN);
            }
        }
        let threshold = estimate_threshold(&old.history, origin, unit);
        let excursion = pending_outlier.map(|(value, count)| {
            Box::new(v3::Excursion {
                values: vec![value; rows.min(THRESHOLD_ROWS)],
                count,
                start_step: old.steps.saturating_sub(count.into()),
                jump: value - (origin + unit * imputed_value),
                limit: 2.0 * threshold.peak_errors[0],
                error_scale: unit * old.intervals.magnitudes[2],
            })
        });
        Self {
            learner: old.learner,
            units: old.units.upgrade(),
            history: old.history,
            intervals: old.intervals,
            support: old.support.map(Into::into),
            outliers: v3::OutlierFilter {
                threshold,
                excursion,
                shift: None,
                past_excursions: Vec::new(),
            },
            missing_values: Vec::new(),
            inputs: old.inputs.into_iter().map(Into::into).collect(),
            steps: old.steps,
            gap: old.gap.max(rows as u32),
        }
    }
}

/// Estimates the threshold from the larger of each row's error and change, which is conservative
/// for every model.
fn estimate_threshold(history: &v2::History, origin: f64, unit: f64) -> v3::Threshold {
    let rows =
        (history.values.array_windows().zip(&history.errors)).filter(|(_, error)| !error.is_nan());
    let magnitudes: Vec<f64> = (rows.clone())
        .filter(|([value, previous], _)| value != previous)
        .map(|([value, previous], error)| unit * error.abs().max((value - previous).abs()))
        .take(THRESHOLD_ROWS)
        .collect();
    let mut values = rows.map(|([value, _], _)| origin + unit * value);
    v3::Threshold {
        last_value: values.next().unwrap_or(f64::NAN),
        last_error: 0.0,
        mean_error: magnitudes.iter().sum::<f64>().abs() / magnitudes.len().max(1) as f64,
        peak_errors: [magnitudes.iter().copied().fold(0.0, f64::max); 2],
        count: magnitudes.len() as u32,
    }
}

impl From<v2::Support> for v3::Support {
    fn from(old: v2::Support) -> Self {
        Self {
            bounds: old.bounds,
            has_explicit_bounds: old.bounds.0.is_finite() || old.bounds.1.is_finite(),
            negative: old.negative,
            fraction: old.fraction,
            zeros: old.zeros,
            is_empty: old.is_empty,
        }
    }
}

impl From<v2::Input> for v3::Input {
    fn from(old: v2::Input) -> Self {
        Self {
            is_unconfirmed: old.scaler.pending_outlier.is_some(),
            scaler: old.scaler.upgrade(),
            last: old.last,
            mean: old.mean,
            lagged_product: old.lagged_product,
            square: old.square,
            count: old.count,
        }
    }
}
