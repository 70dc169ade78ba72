//! Detects that a stream's changes have become far smaller than its unit.

use super::MAX_STREAK_LENGTH;
use super::statistics::Statistics;
use crate::numeric::clamp_min;

#[derive(Debug, Clone)]
pub struct CollapseDetector {
    /// The maximum of the mean absolute change, and the number of consecutive changes far below it.
    pub peak_change: f64,
    pub small_change_count: u32,
    /// The minimum number of consecutive small changes that is a collapse.
    pub min_restart_steps: u32,
}

impl Default for CollapseDetector {
    fn default() -> Self {
        Self {
            peak_change: 0.0,
            small_change_count: 0,
            min_restart_steps: 48,
        }
    }
}

impl CollapseDetector {
    /// Changes below this fraction of `peak_change` are small.
    const RATIO: f64 = 0.01;
    /// The fraction for the first `INITIAL_CHANGES` changes, whose scale may have come from outliers.
    const INITIAL_RATIO: f64 = 0.15;
    const INITIAL_CHANGES: u32 = 64;

    /// Records `change`, and returns whether the scale has collapsed. `repeat_fraction` is the
    /// running fraction of values that equal their predecessor.
    #[inline(always)]
    pub fn observe_change(
        &mut self,
        change: f64,
        statistics: &Statistics,
        repeat_fraction: f64,
    ) -> bool {
        self.peak_change = clamp_min(statistics.change, self.peak_change);
        let ratio = match statistics.changes < Self::INITIAL_CHANGES {
            true => Self::INITIAL_RATIO,
            false => Self::RATIO,
        };
        self.small_change_count = match change < ratio * self.peak_change {
            true => self.small_change_count.saturating_add(1),
            false => 0,
        };
        // The required streak is proportional to the duration of the old scale.
        let large_change_count = statistics.changes.saturating_sub(self.small_change_count);
        // A scale that rests on one change after a few leading outliers needs less evidence.
        let has_brief_start = large_change_count <= 1 && repeat_fraction < 0.2;
        let divisor = if has_brief_start { 6 } else { 1 };
        let restart_steps = large_change_count
            .saturating_mul(4)
            .max(self.min_restart_steps / divisor)
            .min(MAX_STREAK_LENGTH);
        self.small_change_count > restart_steps
    }

    /// Returns the number of history rows to keep at a restart. If the initial scale came from
    /// outliers, only the rows with small changes are valid.
    pub fn count_valid_rows(&self, statistics: &Statistics) -> u32 {
        let count = self.small_change_count;
        match count > 0 && statistics.changes < count.saturating_add(Self::INITIAL_CHANGES) {
            true => count,
            false => u32::MAX,
        }
    }

    /// Returns the state after a restart. The streak backs off exponentially, for streams that
    /// alternate between low and high variance.
    pub fn restart(&self) -> Self {
        let factor = if self.small_change_count > 0 { 4 } else { 1 };
        Self {
            min_restart_steps: self.min_restart_steps.saturating_mul(factor),
            ..Self::default()
        }
    }
}
