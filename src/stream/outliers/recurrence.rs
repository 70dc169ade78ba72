//! Decides whether an excursion recurs, which makes it signal.

use super::OutlierFilter;
use super::excursion::Excursion;

const MAX_PAST_EXCURSIONS: usize = 16;
/// Similar excursions differ in their jumps and durations by at most this factor.
const SIMILARITY_FACTOR: f64 = 4.0;
/// Each recurrence at irregular times multiplies the largest jump that is signal by this factor.
const GROWTH_PER_RECURRENCE: f64 = 8.0;

/// An excursion that has ended, and whose rows in the history are missing.
#[derive(Debug, Clone)]
pub struct PastExcursion {
    pub start_step: u64,
    /// The step after the last value.
    pub end_step: u64,
    /// The first value's error, in the user's units.
    pub jump: f64,
    /// The last values in model units, oldest first, with NaN where missing.
    pub values: Vec<f64>,
}

impl PastExcursion {
    /// Returns whether this is a precedent for `excursion`. A spike is none for a level shift.
    pub fn is_precedent(&self, excursion: &Excursion) -> bool {
        let duration = self.end_step.saturating_sub(self.start_step) as f64;
        (1.0 / SIMILARITY_FACTOR..=SIMILARITY_FACTOR).contains(&(self.jump / excursion.jump))
            && SIMILARITY_FACTOR * duration >= f64::from(excursion.count)
    }

    pub fn is_valid(&self) -> bool {
        self.jump.is_finite() && !self.values.iter().any(|value| value.is_infinite())
    }
}

impl OutlierFilter {
    /// Returns whether `excursion` is periodic, or has enough precedents for the size of its jump.
    pub fn is_recurring(&self, excursion: &Excursion, periods: &[f64]) -> bool {
        let ages: Vec<f64> = (self.past_excursions.iter())
            .filter(|past| past.is_precedent(excursion))
            .map(|past| excursion.start_step.saturating_sub(past.start_step) as f64)
            .collect();
        let has_precedent_at = |period: f64| {
            (ages.iter())
                .any(|age| (age - period).abs() <= (0.01 * period).round().min(0.2 * period))
        };
        let is_periodic = periods
            .iter()
            .any(|&period| has_precedent_at(period.round()))
            || ages.iter().any(|&age| has_precedent_at(2.0 * age));
        let max_jump =
            (1..ages.len()).fold(excursion.limit, |jump, _| jump * GROWTH_PER_RECURRENCE);
        is_periodic || (ages.len() > 1 && excursion.jump.abs() <= max_jump)
    }

    /// Stores `past`. Evicts the excursions that ended before `oldest_step`, and the oldest ones
    /// beyond `max_value_count` values.
    pub fn record_excursion(
        &mut self,
        mut past: PastExcursion,
        oldest_step: u64,
        max_value_count: usize,
    ) {
        past.values
            .drain(..past.values.len().saturating_sub(max_value_count));
        let list = &mut self.past_excursions;
        list.push(past);
        while list.len() > MAX_PAST_EXCURSIONS
            || list.first().is_some_and(|past| past.end_step < oldest_step)
        {
            list.remove(0);
        }
        // An excursion without its values is still a precedent.
        let mut value_count = 0;
        for past in list.iter_mut().rev() {
            value_count += past.values.len();
            if value_count > max_value_count {
                past.values = Vec::new();
            }
        }
    }
}
