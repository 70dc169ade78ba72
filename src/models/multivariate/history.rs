//! Recent rows, their common period, and the seasonal prediction.

use super::tuning::*;
use crate::error::MAX_MAGNITUDE;
use crate::seasonality::find_short_periods;

/// The first period detection. The interval then grows by half, up to `HISTORY_LENGTH`.
const FIRST_DETECTION_STEP: u64 = 64;
/// The relative difference up to which two periods are the same.
const PERIOD_TOLERANCE: f64 = 0.02;
/// A new period replaces the current one only if it divides the error by more than this.
const PERIOD_SWITCH_COST: f64 = 1.1;
const MAX_RELATIVE_ERROR: f64 = 4.0;
/// A prime above the channel limit, so that the samples are spread and cover every channel in turn.
const CHANNEL_STRIDE: usize = 503;

#[derive(Debug, Clone, Default)]
pub struct History {
    /// A ring buffer of shape (rows, channels), with NaN if missing.
    pub values: Vec<f64>,
    /// For each row of `values`, whether it was part of an excursion.
    pub anomaly_flags: Vec<bool>,
    pub channel_count: usize,
    pub row_count: u64,
    pub next_detection_step: u64,
    /// The channel that the next period detection analyses first.
    pub next_channel: usize,
    /// The period in steps, or 0 if there is none.
    pub period: f64,
    /// The multiple of `period` between the cycles that form the prediction.
    pub seasonal_lag: f64,
}

impl History {
    pub fn new(channel_count: usize) -> Self {
        Self {
            channel_count,
            next_detection_step: FIRST_DETECTION_STEP,
            ..Self::default()
        }
    }

    fn len(&self) -> usize {
        self.values.len() / self.channel_count
    }

    /// Returns the offset in `values` of the row `lag` steps before the next one.
    fn get_row_offset(&self, lag: usize) -> Option<usize> {
        let slot = || ((self.row_count - lag as u64) % HISTORY_LENGTH as u64) as usize;
        (1..=self.len())
            .contains(&lag)
            .then(|| slot() * self.channel_count)
    }

    pub fn push_row(&mut self, row: impl Iterator<Item = f64>, is_anomalous: bool) {
        if self.len() < HISTORY_LENGTH {
            if self.values.len() == self.values.capacity() {
                let added_rows = self.len().clamp(1, HISTORY_LENGTH - self.len());
                self.values.reserve_exact(added_rows * self.channel_count);
            }
            self.values.extend(row);
            self.anomaly_flags.push(is_anomalous);
        } else if let Some(offset) = self.get_row_offset(HISTORY_LENGTH) {
            self.values[offset..]
                .iter_mut()
                .zip(row)
                .for_each(|(slot, value)| *slot = value);
            self.anomaly_flags[offset / self.channel_count] = is_anomalous;
        }
        self.row_count += 1;
    }

    /// Returns the retained values of channel `index`, oldest first.
    pub fn collect_channel(&self, index: usize) -> Vec<f64> {
        let offsets = (1..=self.len())
            .rev()
            .filter_map(|lag| self.get_row_offset(lag));
        offsets.map(|offset| self.values[offset + index]).collect()
    }

    /// Marks the last `row_count` values of channel `index` as missing.
    pub fn discard_recent(&mut self, index: usize, row_count: usize) {
        for lag in 1..=row_count.min(self.len()) {
            if let Some(offset) = self.get_row_offset(lag) {
                self.values[offset + index] = f64::NAN;
            }
        }
    }

    /// Returns the rows one, two and three seasonal lags before the next one, plus `displacement`.
    ///
    /// An anomalous row is omitted unless another is anomalous too. It would distort the median, and
    /// raise another alert in each later cycle.
    pub fn get_past_cycles(&self, displacement: isize) -> [Option<&[f64]>; 3] {
        let offsets = [1.0, 2.0, 3.0].map(|multiple| {
            let lag = std::num::NonZero::new((multiple * self.seasonal_lag + 0.5) as usize)?;
            self.get_row_offset(lag.get().checked_add_signed(displacement)?)
        });
        let is_anomalous = |offset: &usize| self.anomaly_flags[offset / self.channel_count];
        let is_recurring = offsets.into_iter().flatten().filter(is_anomalous).count() > 1;
        offsets.map(|offset| {
            let offset = offset.filter(|offset| is_recurring || !is_anomalous(offset))?;
            Some(&self.values[offset..][..self.channel_count])
        })
    }

    /// Returns the past values of channel `index` at the smallest displacement that has any.
    pub fn find_nearest_values(&self, index: usize) -> [f64; 3] {
        (1..=MAX_JITTER_STEPS as isize)
            .flat_map(|distance| [distance, -distance])
            .map(|displacement| select_channel(self.get_past_cycles(displacement), index))
            .find(|values| values.iter().any(|value| !value.is_nan()))
            .unwrap_or([f64::NAN; 3])
    }

    /// Returns the mean change in each past cycle of channel `index` that resulted from replacing
    /// `previous_lag`, over the last `LEVEL_MEMORY` rows.
    pub fn compute_cycle_shifts(&self, index: usize, previous_lag: f64) -> [f64; 3] {
        [1.0, 2.0, 3.0].map(|multiple| {
            let get_value = |lag: f64, age: usize| {
                let offset = self.get_row_offset((multiple * lag).round() as usize + age);
                offset.map_or(f64::NAN, |offset| self.values[offset + index])
            };
            let changes = (0..LEVEL_MEMORY as usize)
                .map(|age| get_value(self.seasonal_lag, age) - get_value(previous_lag, age))
                .filter(|change| !change.is_nan());
            changes.clone().sum::<f64>() / changes.count().max(1) as f64
        })
    }

    /// Runs the period detection if it is due. Returns whether the seasonal pattern changed.
    pub fn detect_period(&mut self) -> bool {
        if self.row_count < self.next_detection_step {
            return false;
        }
        self.next_detection_step = self.row_count + (self.row_count / 2).min(HISTORY_LENGTH as u64);
        let mut sample = Vec::new();
        for _ in 0..PERIOD_SAMPLE_COUNT.min(self.channel_count) {
            sample.push(self.collect_channel(self.next_channel));
            self.next_channel = (self.next_channel + CHANNEL_STRIDE) % self.channel_count;
        }
        let previous = self.period;
        let mut periods: Vec<f64> = sample
            .iter()
            .flat_map(|values| find_short_periods(values, &[], &[]))
            .collect();
        periods.extend((previous > 0.0).then_some(previous));
        periods.sort_by(f64::total_cmp);
        periods.dedup();
        let lags: Vec<f64> = periods
            .iter()
            .map(|&period| self.select_lag(period))
            .collect();
        let is_refinement = |period: f64| (period - previous).abs() <= PERIOD_TOLERANCE * period;
        let errors = compute_relative_errors(&sample, &lags);
        // Another period discards statistics, so it must be clearly better.
        let get_cost = |index: usize| {
            errors[index]
                * if is_refinement(periods[index]) {
                    1.0
                } else {
                    PERIOD_SWITCH_COST
                }
        };
        let Some(best) = (0..periods.len()).min_by(|&a, &b| get_cost(a).total_cmp(&get_cost(b)))
        else {
            return false;
        };
        (self.period, self.seasonal_lag) = (periods[best], lags[best]);
        !is_refinement(self.period)
    }

    /// Returns the multiple of `period` that separates the cycles of a prediction.
    fn select_lag(&self, period: f64) -> f64 {
        let max_count = (TARGET_SEASONAL_LAG.min(self.len() as f64 / 3.0) / period) as u32;
        // Rounding to whole steps distorts the pattern least at the multiple nearest an integer.
        let lags = (max_count / 2 + 1..=max_count)
            .rev()
            .map(|count| f64::from(count) * period);
        let compute_rounding_error = |lag: &f64| (lag - lag.round()).abs();
        lags.min_by(|a, b| compute_rounding_error(a).total_cmp(&compute_rounding_error(b)))
            .unwrap_or(period)
    }

    pub fn is_valid(&self) -> bool {
        let expected_rows = self.row_count.min(HISTORY_LENGTH as u64) as usize;
        let is_lag = |lag: f64| lag == 0.0 || (2.0..=HISTORY_LENGTH as f64).contains(&lag);
        self.values.len() == expected_rows * self.channel_count
            && self.anomaly_flags.len() == expected_rows
            && self.row_count < u64::MAX / 2
            && self.next_channel < self.channel_count
            && is_lag(self.period)
            && is_lag(self.seasonal_lag)
            && !self
                .values
                .iter()
                .any(|value| value.abs() > 1e6 * MAX_MAGNITUDE)
    }
}

pub fn select_channel(rows: [Option<&[f64]>; 3], index: usize) -> [f64; 3] {
    rows.map(|row| row.map_or(f64::NAN, |values| values[index]))
}

/// For each lag, sums over `channels` the absolute seasonal differences, relative to the best lag's.
fn compute_relative_errors(channels: &[Vec<f64>], lags: &[f64]) -> Vec<f64> {
    let start = lags
        .iter()
        .fold(0.0, |longest, lag| lag.max(longest))
        .round() as usize;
    let mut totals = vec![0.0; lags.len()];
    for values in channels {
        let compute_error = |lag: &f64| {
            let differences = (start..values.len())
                .map(|step| (values[step] - values[step - lag.round() as usize]).abs());
            let observed = differences.filter(|difference| !difference.is_nan());
            observed.clone().sum::<f64>() / observed.count() as f64
        };
        let errors: Vec<f64> = lags.iter().map(compute_error).collect();
        let smallest = errors.iter().copied().fold(f64::INFINITY, f64::min);
        for (total, error) in totals.iter_mut().zip(errors) {
            // The cap bounds one channel's influence, and also replaces NaN.
            *total += if error == smallest {
                1.0
            } else {
                (error / smallest).min(MAX_RELATIVE_ERROR)
            };
        }
    }
    totals
}
