//! The history that the candidates use: chronological, gap-filled, and normalized by its range.

use std::ops::Range;

use super::seasons::Seasons;
use crate::numeric::block::{BLOCK_LEN, compute_mean_abs_difference};
use crate::numeric::{clamp, clamp_max, clamp_min};
use crate::stream::Periods;

/// The minimum number of observed values from which forecast errors can be estimated.
pub const MIN_VALUE_COUNT: usize = 4;
/// The context length, unless a long period requires more.
const DEFAULT_CONTEXT_LEN: usize = 4096;
/// The maximum gap length imputed by one-step predictions. Longer gaps use `fill_gaps`.
const MAX_PREDICTED_GAP: usize = 4;
/// The maximum number of values at each end of a gap that determine its level.
const MAX_MATCHED_VALUES: usize = 16;
/// The base of ratios is 0, but at most this many ranges below the minimum, to avoid losing
/// significant digits in single precision.
const MAX_BASE_DISTANCE: f64 = 16.0;

/// Returns the number of most recent values that a forecast uses.
pub fn compute_context_len(periods: &Periods) -> usize {
    let periods = periods.as_slice();
    let max_period = periods.iter().take(2).fold(0.0, |a, &b| clamp_min(a, b));
    let required_len = if max_period < 168.0 || periods.len() > 1 {
        4.0 * max_period
    } else {
        28.0 * max_period // Four weeks, if `max_period` is one day.
    };
    DEFAULT_CONTEXT_LEN.max(required_len as usize + 64)
}

pub struct Series {
    /// The non-negative normalized values, followed by a block of zeros so that loads may
    /// overrun `len`.
    pub padded: Vec<f32>,
    /// 1 where the value was observed and 0 elsewhere, with the same padding.
    pub observed: Vec<f32>,
    pub len: usize,
    pub seasons: Seasons,
    /// A normalized value v corresponds to `base + unit * v` in the stream's units.
    /// `unit` is the range.
    pub base: f64,
    pub unit: f64,
    /// The minimum value, in the stream's units.
    pub low: f64,
    /// The mean absolute first difference.
    pub mean_abs_difference: f32,
}

impl Series {
    /// Returns None for a constant series or too few values. The first and last values must be
    /// observed, and missing ones hold their prediction. `zero` is the user's 0 in the
    /// stream's units.
    pub fn new(values: &[f64], observed: &[bool], zero: f64, periods: &Periods) -> Option<Self> {
        let (mut low, mut high, mut count) = (f64::INFINITY, f64::NEG_INFINITY, 0);
        for (&value, _) in values
            .iter()
            .zip(observed)
            .filter(|(_, is_observed)| **is_observed)
        {
            (low, high, count) = (clamp_max(value, low), clamp_min(value, high), count + 1);
        }
        let unit = high - low;
        if count < MIN_VALUE_COUNT || unit <= 1e-13 * high.abs() + 1e-290 {
            return None;
        }
        let base = if low < zero - 1e-9 * unit {
            low - unit
        } else {
            clamp_min(low - MAX_BASE_DISTANCE * unit, clamp_max(low, zero))
        };
        let (len, inverse_unit) = (values.len(), 1.0 / unit);
        let normalize = |&value: &f64| ((clamp(value, (low, high)) - base) * inverse_unit) as f32;
        let mut padded = Vec::with_capacity(len + BLOCK_LEN);
        padded.extend(values.iter().map(normalize));
        let seasons = Seasons::select_periods(periods, &padded);
        if count < len {
            fill_gaps(&mut padded, observed, seasons.get_period_lengths());
        }
        let mean_abs_difference = compute_mean_abs_difference(&padded, 1);
        padded.resize(len + BLOCK_LEN, 0.0);
        let mask = observed
            .iter()
            .map(|&is_observed| f32::from(u8::from(is_observed)));
        Some(Self {
            padded,
            observed: mask.chain([0.0; BLOCK_LEN]).collect(),
            len,
            seasons,
            base,
            unit,
            low,
            mean_abs_difference,
        })
    }

    #[inline(always)]
    pub fn values(&self) -> &[f32] {
        &self.padded[..self.len]
    }

    /// Returns the last `count` values, or all values if there are fewer.
    #[inline(always)]
    pub fn get_recent_values(&self, count: usize) -> &[f32] {
        &self.padded[self.len.saturating_sub(count)..self.len]
    }

    pub fn transform(&self, value: f64) -> f32 {
        ((value - self.base) / self.unit).clamp(-1e4, 1e4) as f32
    }

    pub fn inverse_transform(&self, value: f32) -> f64 {
        self.base + self.unit * f64::from(value)
    }
}

/// Fills each long gap with a copy of the whole cycles before it, shifted to match both ends.
/// Interpolation would hide the noise, and so narrow the intervals.
fn fill_gaps(values: &mut [f32], observed: &[bool], [short, long]: [usize; 2]) {
    let (mut before, mut seasonal_error) = (0, None);
    for after in (1..values.len()).filter(|&index| observed[index]) {
        let (start, step_count) = (before + 1, after - before);
        before = after;
        if step_count <= MAX_PREDICTED_GAP + 1 {
            // One-step predictions must not add errors to a season that repeats almost exactly.
            for index in (start..after).filter(|&index| short > 1 && index >= short) {
                let error = *seasonal_error
                    .get_or_insert_with(|| compute_max_difference(values, observed, short));
                let previous = values[index - short];
                values[index] = values[index].max(previous - error).min(previous + error);
            }
            continue;
        }
        let period = [long, short]
            .into_iter()
            .find(|&period| period < start)
            .unwrap_or(1);
        let lag = period * step_count.div_ceil(period).min((start / 2 / period).max(1));
        // Each end is matched on several values, so that the noise of one does not bias the gap.
        let window_len = (step_count / 4).min(MAX_MATCHED_VALUES).min(lag);
        let compute_mean_change = |values: &[f32], indices: Range<usize>| {
            let indices =
                indices.filter(|&index| index >= lag && observed.get(index) == Some(&true));
            let (sum, count) = indices.fold((0.0, 0.0), |(sum, count), index| {
                (sum + values[index] - values[index - lag], count + 1.0)
            });
            sum / f32::max(count, 1.0)
        };
        let start_change = compute_mean_change(values, start.saturating_sub(window_len)..start);
        for index in start..after {
            values[index] = values[index - lag] + start_change;
        }
        let mismatch = compute_mean_change(values, after..after + window_len) - start_change;
        for (step, value) in (1..).zip(&mut values[start..after]) {
            *value = (*value + mismatch * step as f32 / step_count as f32).max(0.0);
        }
    }
}

/// Returns the largest difference between observed values `lag` apart, or infinity without any.
fn compute_max_difference(values: &[f32], observed: &[bool], lag: usize) -> f32 {
    (lag..values.len())
        .filter(|&index| observed[index] && observed[index - lag])
        .map(|index| (values[index] - values[index - lag]).abs())
        .reduce(f32::max)
        .unwrap_or(f32::INFINITY)
}
