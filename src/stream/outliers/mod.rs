//! The treatment of extreme values. See docs/methods/extremes.md.
//!
//! An extreme value starts an [`Excursion`], which has two explanations: the old level returns, or
//! the new one persists. The model receives missing values meanwhile, so it predicts the first
//! explanation, and [`NewLevel`] derives the second from it. The excursion has one of three outcomes:
//!
//! - It ends, and its rows stay missing.
//! - It persists, and becomes a [`LevelShift`], which is reverted if the old level returns.
//! - It recurs or diverges, so it is signal, and the model is updated with its values.

mod excursion;
mod new_level;
mod recurrence;
mod threshold;
mod transitions;

pub(crate) use excursion::{Excursion, LevelShift};
pub(crate) use new_level::NewLevel;
pub(crate) use recurrence::PastExcursion;
pub(crate) use threshold::Threshold;

use crate::error::{Result, ensure_valid_state};

/// The open excursion, and all past ones together, each store at most the history's capacity
/// divided by this number.
const HISTORY_ROWS_PER_STORED_VALUE: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct OutlierFilter {
    pub threshold: Threshold,
    pub excursion: Option<Box<Excursion>>,
    /// The last level shift, while it can be reverted.
    pub shift: Option<Box<LevelShift>>,
    /// The excursions that were excluded from the history, oldest first.
    pub past_excursions: Vec<PastExcursion>,
}

impl OutlierFilter {
    /// Returns the length of the prefix of `values` that has no missing or extreme value, when
    /// each value's reference is its predecessor.
    #[inline(always)]
    pub fn count_regular_values(&self, values: &[f64], range: f64) -> usize {
        if self.excursion.is_some() || self.shift.is_some() {
            return 0;
        }
        let mut threshold = self.threshold;
        let is_irregular = |&value: &f64| {
            let error = value - threshold.last_value;
            let is_irregular = value.is_nan() || threshold.is_exceeded(error, range, 1.0);
            threshold.observe_error(value, error);
            is_irregular
        };
        values.iter().position(is_irregular).unwrap_or(values.len())
    }

    /// Discards the state that a change of units invalidates.
    pub fn reset_statistics(&mut self) {
        *self = Self {
            threshold: Threshold {
                last_value: self.threshold.last_value,
                ..Threshold::default()
            },
            ..Self::default()
        };
    }

    /// Makes the level shift permanent if it expires by `step`.
    #[inline(always)]
    pub fn expire_shift(&mut self, step: u64) {
        self.shift.take_if(|shift| step >= shift.expiry_step);
    }

    /// Returns the maximum size in bytes of the stored values, for a history of `capacity` rows.
    pub fn compute_max_bytes(capacity: usize) -> usize {
        2 * capacity / HISTORY_ROWS_PER_STORED_VALUE * size_of::<f64>()
    }

    pub fn memory_usage(&self) -> usize {
        let open_values = self.excursion.iter().map(|open| open.values.len());
        let past_values = self.past_excursions.iter().map(|past| past.values.len());
        open_values.chain(past_values).sum::<usize>() * size_of::<f64>()
    }

    /// Validates deserialized state. The newest `missing_rows` rows of the history are missing.
    pub fn validate(&self, missing_rows: usize) -> Result<()> {
        let is_valid = self.threshold.is_valid()
            && (self.excursion.iter()).all(|open| open.is_valid(missing_rows))
            && self.shift.iter().all(|shift| shift.is_valid())
            && self.past_excursions.iter().all(PastExcursion::is_valid);
        ensure_valid_state(is_valid, "outlier filter")
    }
}
