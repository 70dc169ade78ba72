//! The expected value of the stream in the absence of anomalies.
//!
//! A forecaster adapts to an outage within a few steps, so its errors mark only the start and end.
//! The baseline is a robust mean of the values one to five cycles ago, excluding anomalous values.

use std::collections::VecDeque;

use super::growth::{Growth, estimate_growth};
use super::tuning::{
    GROWTH_SEGMENTS, LEVEL_MEMORY, MAX_BASELINE_LAG, MAX_CYCLES, MAX_GROWTH_SEGMENT_LENGTH,
    MAX_TIMING_SHIFT, MIN_CYCLE_STRIDE, MIN_GROWTH_SEGMENT_LENGTH, TREND_MEMORY, TUNING,
};
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::models::forecaster::MAX_PERIOD;
use crate::numeric::{clamp, clamp_max, clamp_min, compute_running_mean_rate};

#[derive(Debug, Clone)]
pub struct Baseline {
    /// The history, newest first. Anomalous and missing values are replaced by the baseline.
    pub values: VecDeque<f64>,
    /// The length of the stream's cycle, or 1 if it has none.
    pub period: f64,
    /// The current level minus that of each past cycle, which compensates for a trend.
    pub offsets: [f64; MAX_CYCLES],
    /// The sample count of each offset. The active cycles are the prefix with nonzero counts.
    pub counts: [u32; MAX_CYCLES],
    pub growth: Option<Growth>,
    /// The lag of each cycle, or `UNUSED_LAG` if it exceeds the maximum.
    pub lags: [usize; MAX_CYCLES],
    /// The number of active cycles.
    pub cycle_count: usize,
    /// The maximum length of `values`.
    pub capacity: usize,
    /// Each active cycle's estimate of the current value.
    pub cycle_estimates: [f64; MAX_CYCLES],
}

impl Default for Baseline {
    fn default() -> Self {
        let (lags, capacity) = compute_lags(1.0);
        Self {
            values: VecDeque::new(),
            period: 1.0,
            offsets: [0.0; MAX_CYCLES],
            counts: [0; MAX_CYCLES],
            growth: None,
            lags,
            cycle_count: 0,
            capacity,
            cycle_estimates: [0.0; MAX_CYCLES],
        }
    }
}

/// An offset is initialized to the median of a number of differences within these bounds.
const MIN_INITIAL_DIFFERENCES: usize = 4;
const MAX_INITIAL_DIFFERENCES: usize = 63;
/// Keeps the offsets finite if they grow through a long gap.
const MAX_OFFSET: f64 = 1e150;
/// The maximum ratio of a multiplicative cycle's value to its mean.
const MAX_OFFSET_WEIGHT: f64 = 10.0;
const UNUSED_LAG: usize = usize::MAX / 2;

/// Returns the lag of each cycle, and the history capacity that those lags require.
fn compute_lags(period: f64) -> ([usize; MAX_CYCLES], usize) {
    let stride = period * (MIN_CYCLE_STRIDE / period).ceil();
    let usable_cycle_count = ((MAX_BASELINE_LAG / stride) as usize).clamp(2, MAX_CYCLES);
    let compute_lag = |cycle: usize| ((cycle + 1) as f64 * stride).round() as usize;
    let lags = std::array::from_fn(|cycle| {
        if cycle < usable_cycle_count {
            compute_lag(cycle)
        } else {
            UNUSED_LAG
        }
    });
    let capacity = lags[usable_cycle_count - 1] + MAX_INITIAL_DIFFERENCES;
    (
        lags,
        capacity.max(GROWTH_SEGMENTS.1 * MAX_GROWTH_SEGMENT_LENGTH),
    )
}

/// Returns an approximate common multiple of the ascending `periods`, ignoring those that are too
/// long for `observed_count` values.
pub fn compute_common_period(periods: &[f64], observed_count: u64) -> f64 {
    // Most periods are integers, and a small estimation error would blur sharp edges.
    let snap_to_integer = |period: f64| match period.round() {
        rounded if (period - rounded).abs() < 1e-3 * period => rounded,
        _ => period,
    };
    let mut periods = periods.iter().copied().map(snap_to_integer);
    let Some(shortest) = periods
        .next()
        .filter(|&period| period < observed_count as f64)
    else {
        return 1.0;
    };
    periods
        .filter(|period| 3.0 * period <= observed_count as f64)
        .fold(shortest, |short, long| short * (long / short).round())
}

impl Baseline {
    pub fn validate_and_rebuild(&mut self) -> Result<()> {
        let is_valid_period = (1.0..=4.0 * MAX_PERIOD as f64).contains(&self.period);
        ensure_valid_state(is_valid_period, "baseline period")?;
        (self.lags, self.capacity) = compute_lags(self.period);
        self.cycle_count = self.counts.iter().take_while(|&&count| count > 0).count();
        let cycle_count = self.cycle_count;
        let is_valid = all_finite(self.values.iter().chain(&self.offsets))
            && self.growth.is_none_or(|growth| {
                (0.5..2.0).contains(&growth.factor) && growth.level.is_finite()
            })
            && self.counts[cycle_count..].iter().all(|&count| count == 0)
            && self.lags[..cycle_count]
                .iter()
                .all(|&lag| lag <= self.values.len());
        ensure_valid_state(is_valid, "baseline")
    }

    pub fn memory_usage(&self) -> usize {
        self.values.len() * size_of::<f64>()
    }

    pub fn is_seasonal(&self) -> bool {
        self.period > 1.0
    }

    /// Returns the variance of the seasonal differences at `period`, divided by that at the current
    /// period; NaN if there are too few. `value_at` looks up the history by age.
    pub fn compute_variance_ratio(
        &self,
        period: f64,
        value_at: impl Fn(usize) -> Option<f64>,
    ) -> f64 {
        let lags = [compute_lags(period).0[0], self.lags[0]];
        let (mut count, mut sums, mut squares) = (0.0, [0.0; 2], [0.0; 2]);
        let mut initial_differences = None;
        for age in 0..lags[0].clamp(128, 512) {
            let (Some(current), [Some(new_lagged), Some(old_lagged)]) =
                (value_at(age), lags.map(|lag| value_at(age + lag)))
            else {
                break;
            };
            // Subtracting the first differences avoids cancellation under a steep trend.
            let initial_differences =
                *initial_differences.get_or_insert([current - new_lagged, current - old_lagged]);
            for (index, difference) in [
                current - new_lagged - initial_differences[0],
                current - old_lagged - initial_differences[1],
            ]
            .into_iter()
            .enumerate()
            {
                sums[index] += difference;
                squares[index] += difference * difference;
            }
            count += 1.0;
        }
        let [new_variance, old_variance] =
            [0, 1].map(|index| squares[index] - sums[index] * sums[index] / count);
        if count < 16.0 {
            f64::NAN
        } else {
            new_variance / (old_variance + f64::MIN_POSITIVE)
        }
    }

    /// Sets the period. If given, `values` (newest first) replace the history.
    pub fn set_period(&mut self, period: f64, values: Option<impl Iterator<Item = f64>>) {
        (self.lags, self.capacity) = compute_lags(period);
        (self.period, self.counts, self.cycle_count) = (period, [0; MAX_CYCLES], 0);
        if let Some(values) = values {
            self.values = values.take(self.capacity).collect();
        }
        while self.add_cycle() {}
    }

    /// Activates the next cycle if the history is long enough, and returns whether it did.
    fn add_cycle(&mut self) -> bool {
        let cycle = self.cycle_count;
        let lag = *self.lags.get(cycle).unwrap_or(&UNUSED_LAG);
        let count = self.values.len().saturating_sub(lag);
        if count < MIN_INITIAL_DIFFERENCES {
            return false;
        }
        let count = count.min(MAX_INITIAL_DIFFERENCES);
        let mut differences: Vec<f64> = (0..count)
            .map(|age| self.values[age] - self.values[age + lag])
            .collect();
        self.offsets[cycle] = *differences
            .select_nth_unstable_by(count / 2, f64::total_cmp)
            .1;
        self.counts[cycle] = count as u32;
        self.cycle_count += 1;
        true
    }

    /// Returns the baseline at this step. With an even cycle count, the median is the middle
    /// estimate that is nearer to `value`.
    #[inline]
    pub fn predict(&mut self, value: f64, error_scale: f64) -> Option<f64> {
        let cycle_count = self.cycle_count;
        if cycle_count == 0 {
            return None;
        }
        self.cycle_estimates = [f64::INFINITY; MAX_CYCLES];
        for cycle in 0..cycle_count {
            let (lagged_value, offset) = (self.values[self.lags[cycle] - 1], self.offsets[cycle]);
            // The offset applies at the mean level, and a multiplicative cycle scales it.
            let weight = match self.growth {
                Some(growth) if growth.is_multiplicative && growth.level > offset => clamp(
                    lagged_value / (growth.level - offset),
                    (0.0, MAX_OFFSET_WEIGHT),
                ),
                _ => 1.0,
            };
            self.cycle_estimates[cycle] = lagged_value + weight * offset;
        }
        let sorted = sort_estimates(self.cycle_estimates);
        let (low, high) = (sorted[(cycle_count - 1) / 2], sorted[cycle_count / 2]);
        let median = if high - value < value - low {
            high
        } else {
            low
        };
        let (mut sum, mut count) = (0.0, 0.0);
        for estimate in self.cycle_estimates {
            let is_inlier = (estimate - median).abs() <= TUNING.cycle_tolerance * error_scale;
            sum += if is_inlier { estimate - median } else { 0.0 };
            count += if is_inlier { 1.0 } else { 0.0 };
        }
        Some(median + sum / clamp_min(count, 1.0))
    }

    /// Returns the range of the past cycles within a few steps of this phase, and the largest
    /// disagreement between cycles at any of those steps. With few cycles it is infinite.
    pub fn compute_envelope(&self) -> ((f64, f64), f64) {
        let max_shift = MAX_TIMING_SHIFT.min((self.period / 4.0) as usize);
        let (mut envelope, mut spread) = ((f64::MAX, f64::MIN), 0.0);
        for shift in 0..=2 * max_shift {
            let (mut low, mut high) = (f64::MAX, f64::MIN);
            for (lag, offset) in self.lags.iter().zip(self.offsets).take(self.cycle_count) {
                if let Some(value) = self.values.get(lag - 1 + shift - max_shift) {
                    (low, high) = (
                        clamp_max(low, value + offset),
                        clamp_min(high, value + offset),
                    );
                }
            }
            envelope = (clamp_max(envelope.0, low), clamp_min(envelope.1, high));
            spread = clamp_min(high - low, spread);
        }
        (
            envelope,
            if self.cycle_count < MAX_CYCLES {
                f64::INFINITY
            } else {
                spread
            },
        )
    }

    pub fn update_growth(&mut self) {
        let stride = if self.is_seasonal() {
            self.lags[0]
        } else {
            MIN_GROWTH_SEGMENT_LENGTH
        };
        self.growth = estimate_growth(&self.values, stride);
    }

    /// Applies one step of exponential growth to the level, and to the offsets, which grow with it.
    #[inline]
    pub fn advance_growth(&mut self) {
        if let Some(Growth { factor, level, .. }) = &mut self.growth {
            for value in self.offsets.iter_mut().chain([level]) {
                *value = clamp(*factor * *value, (-MAX_OFFSET, MAX_OFFSET));
            }
        }
    }

    /// Replaces the history with repetitions of the latest cycle of `values` (newest first).
    pub fn restart_without_trend(&mut self, values: impl Iterator<Item = f64>) {
        let cycle: Vec<f64> = values.take(self.lags[0]).collect();
        for (slot, &value) in self.values.iter_mut().zip(cycle.iter().cycle()) {
            *slot = value;
        }
        (self.offsets, self.growth) = ([0.0; MAX_CYCLES], None);
        self.restart_offsets();
    }

    /// Shortens the memory of the offsets, so that they follow a change of trend.
    pub fn restart_offsets(&mut self) {
        for count in &mut self.counts {
            *count = (*count).min(16);
        }
    }

    /// Updates the offsets from a normal `value`. `expected` is the result of `predict` for it.
    #[inline]
    pub fn update_offsets(&mut self, value: f64, expected: f64, error_scale: f64) {
        let tolerance = match TUNING.cycle_tolerance * error_scale {
            0.0 => f64::MAX,
            tolerance => tolerance,
        };
        let memory = if self.is_seasonal() {
            LEVEL_MEMORY
        } else {
            TREND_MEMORY
        };
        for cycle in 0..self.cycle_count {
            let estimate = self.cycle_estimates[cycle];
            // An outlying cycle probably contains a past event, so its update is
            // clipped more tightly.
            let is_inlier = (estimate - expected).abs() <= tolerance;
            let max_step = if is_inlier {
                tolerance
            } else {
                tolerance / 8.0
            };
            let rate = compute_running_mean_rate(self.counts[cycle], memory);
            self.offsets[cycle] +=
                rate * clamp_max(clamp_min(value - estimate, -max_step), max_step);
            self.counts[cycle] = self.counts[cycle].saturating_add(1);
        }
    }

    #[inline]
    pub fn push(&mut self, value: f64) {
        self.values.truncate(self.capacity - 1);
        self.values.push_front(value);
        if self.cycle_count < MAX_CYCLES {
            self.add_cycle();
        }
    }

    /// Applies a persistent level change to the history: as a factor under multiplicative growth.
    pub fn shift_level(&mut self, change: f64) {
        match &mut self.growth {
            Some(Growth {
                level,
                is_multiplicative: true,
                ..
            }) if change.abs() < 0.9 * *level => {
                let gain = 1.0 + change / *level;
                self.values
                    .iter_mut()
                    .chain(&mut self.offsets)
                    .chain([level])
                    .for_each(|value| *value *= gain);
            }
            _ => {
                self.values.iter_mut().for_each(|value| *value += change);
                self.update_growth();
            }
        }
    }
}

/// Sorts with a sorting network, which has no branches to mispredict.
#[inline]
fn sort_estimates(mut values: [f64; MAX_CYCLES]) -> [f64; MAX_CYCLES] {
    for (a, b) in [
        (0, 3),
        (1, 4),
        (0, 2),
        (1, 3),
        (0, 1),
        (2, 4),
        (1, 2),
        (3, 4),
        (2, 3),
    ] {
        (values[a], values[b]) = (
            clamp_max(values[a], values[b]),
            clamp_min(values[b], values[a]),
        );
    }
    values
}

#[test]
fn sorting_network_sorts_all_binary_inputs() {
    // By the zero-one principle, it suffices to test all binary inputs.
    for bits in 0..1 << MAX_CYCLES {
        assert!(
            sort_estimates(std::array::from_fn(|index| f64::from(bits >> index & 1))).is_sorted()
        );
    }
}
