//! The history buffer of a stream, newest row first.

use std::ops::Range;

use super::units::Units;
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::cache::prefetch;

const VALUES: usize = 0;
const ERRORS: usize = 1;
const FIRST_INPUT: usize = 2;

/// A bounded buffer of values, prediction errors and inputs, in model units.
///
/// Each channel is written backwards into its own span of one buffer, so that the lags are always
/// contiguous. When `head` reaches 0, the rows are moved towards the end of the span.
#[derive(Debug, Clone)]
pub struct History {
    buffer: Vec<f64>,
    channels: usize,
    span: usize,
    /// The index of the newest row in each span.
    head: usize,
    /// The number of rows stored, including the initial zero padding.
    len: usize,
    capacity: usize,
}

impl History {
    /// Creates a history with `lags` rows of zero padding.
    pub fn new(lags: usize, capacity: usize, n_inputs: usize) -> Self {
        let channels = FIRST_INPUT + n_inputs;
        let mut buffer = vec![0.0; channels * lags];
        buffer[ERRORS * lags..][..lags].fill(f64::NAN);
        Self {
            buffer,
            channels,
            span: lags,
            head: 0,
            len: lags,
            capacity,
        }
    }

    /// Validates deserialized channels (newest first) and builds a history. Call `set_capacity` next.
    pub fn from_channels(
        values: Vec<f64>,
        errors: Vec<f64>,
        inputs: Vec<Vec<f64>>,
    ) -> Result<Self> {
        let len = values.len();
        ensure_valid_state(
            inputs
                .iter()
                .chain([&errors])
                .all(|channel| channel.len() == len)
                && all_finite(values.iter().chain(inputs.iter().flatten()))
                && !errors.iter().any(|error| error.is_infinite()),
            "history",
        )?;
        Ok(Self {
            channels: FIRST_INPUT + inputs.len(),
            buffer: [values, errors, inputs.concat()].concat(),
            span: len,
            head: 0,
            len,
            capacity: len,
        })
    }

    /// Limits the history to `capacity` rows.
    pub fn set_capacity(&mut self, capacity: usize) {
        (self.capacity, self.len) = (capacity, self.len.min(capacity));
        if self.len > 64 {
            self.reallocate_buffer();
        }
    }

    fn compute_max_span(capacity: usize) -> usize {
        capacity + capacity / 8 + 1
    }

    /// Returns the maximum size in bytes of a history with `capacity` rows and `n_inputs` inputs.
    pub fn compute_max_bytes(capacity: usize, n_inputs: usize) -> usize {
        Self::compute_max_span(capacity) * (FIRST_INPUT + n_inputs) * size_of::<f64>()
    }

    /// Returns the largest capacity that fits in `bytes`.
    pub fn compute_max_capacity(bytes: usize, n_inputs: usize) -> usize {
        (bytes / Self::compute_max_bytes(0, n_inputs)).saturating_sub(1) * 8 / 9
    }

    pub fn memory_usage(&self) -> usize {
        self.buffer.len() * size_of::<f64>()
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub fn n_inputs(&self) -> usize {
        self.channels - FIRST_INPUT
    }

    #[inline(always)]
    fn channel(&self, channel: usize) -> &[f64] {
        &self.buffer[channel * self.span + self.head..][..self.len]
    }

    /// Returns the values. A missing one is imputed by its prediction, corrected when the gap ends.
    #[inline(always)]
    pub fn values(&self) -> &[f64] {
        self.channel(VALUES)
    }

    /// Returns each value minus its prediction, or NaN where the value was missing.
    #[inline(always)]
    pub fn errors(&self) -> &[f64] {
        self.channel(ERRORS)
    }

    #[inline(always)]
    pub fn input(&self, input: usize) -> &[f64] {
        self.channel(FIRST_INPUT + input)
    }

    /// Returns the values of `rows`, oldest first and in the user's units, with NaN where missing.
    pub fn collect_observed_values(&self, rows: Range<usize>, units: &impl Units) -> Vec<f64> {
        let rows = self.values()[rows.clone()].iter().zip(&self.errors()[rows]);
        let to_user_units = |(&value, error): (&f64, &f64)| match error.is_nan() {
            true => f64::NAN,
            false => units.inverse_transform(value),
        };
        rows.rev().map(to_user_units).collect()
    }

    /// Prefetches the next row and the last `lags` values.
    #[inline(always)]
    pub fn prefetch(&self, lags: usize) {
        let next = self.head.saturating_sub(1);
        if let Some(values) = self.buffer.get(next..self.head + lags) {
            prefetch(values);
        }
        (1..self.channels)
            .filter_map(|channel| self.buffer.get(channel * self.span + next))
            .for_each(prefetch);
    }

    pub fn copy_inputs(&self, row: usize, inputs: &mut [f64]) {
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)[row];
        }
    }

    #[inline(always)]
    pub fn push(&mut self, value: f64, error: f64, inputs: &[f64]) {
        if self.head == 0 {
            self.reallocate_buffer();
        }
        self.head -= 1;
        self.len = (self.len + 1).min(self.capacity);
        self.buffer[VALUES * self.span + self.head] = value;
        self.buffer[ERRORS * self.span + self.head] = error;
        for (input, &value) in inputs.iter().enumerate() {
            self.buffer[(FIRST_INPUT + input) * self.span + self.head] = value;
        }
    }

    fn newest_mut(&mut self, rows: usize) -> impl Iterator<Item = (&mut f64, &mut f64)> {
        let (values, errors) = self.buffer[self.head..].split_at_mut(self.span);
        values.iter_mut().zip(errors).take(rows.min(self.len))
    }

    pub fn remove_newest(&mut self, rows: usize) {
        (self.head, self.len) = (self.head + rows, self.len - rows);
    }

    /// Marks `rows` as missing, and replaces each value by `impute(value)`.
    pub fn mark_missing(&mut self, rows: Range<usize>, impute: impl Fn(f64) -> f64) {
        for (value, error) in self.newest_mut(rows.end).skip(rows.start) {
            (*value, *error) = (impute(*value), f64::NAN);
        }
    }

    /// Replaces imputed values by `values`, oldest first, of which the last is `age` rows old. It
    /// skips NaN, and the `lags` oldest rows, which may be padding.
    pub fn restore_values(&mut self, age: u64, values: &[f64], lags: usize) {
        let rows = self.newest_mut(self.len - lags).skip(age as usize);
        for ((stored, error), &value) in rows.zip(values.iter().rev()) {
            if !value.is_nan() {
                (*stored, *error) = (value, value - *stored);
            }
        }
    }

    /// Adds a ramp to the newest `rows` imputed values: `slope` times the step number in the gap.
    pub fn add_linear_correction(&mut self, rows: usize, slope: f64) {
        for (row, (value, _)) in self.newest_mut(rows).enumerate() {
            *value += slope * (rows - row) as f64;
        }
    }

    /// Maps each value to `shift + gain · value`, keeping `rows` rows and `lags` rows of padding.
    pub fn rescale_values(&mut self, shift: f64, gain: f64, rows: usize, lags: usize) {
        let rows = rows.min(self.len - lags);
        self.len = rows + lags;
        let mut oldest = 0.0;
        for (row, (value, error)) in self.newest_mut(usize::MAX).enumerate() {
            if row < rows {
                oldest = shift + gain * *value;
            }
            (*value, *error) = (oldest, if row < rows { gain * *error } else { f64::NAN });
        }
    }

    /// Returns a scale-invariant hash of the newest values, in [0, 1). It staggers periodic work,
    /// so that the models of a fleet do not all perform it at the same step.
    pub fn compute_jitter_fraction(&self) -> f64 {
        let digits = self
            .values()
            .iter()
            .take(8)
            .map(|value| (value.abs() * 61.3) as u64);
        let hash = digits.fold(0u64, |hash, digit| {
            (hash.rotate_left(29) ^ digit).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        (hash >> 32) as f64 / (1u64 << 32) as f64
    }

    #[cold]
    fn reallocate_buffer(&mut self) {
        let jitter_fraction = self.compute_jitter_fraction();
        let span = (self.len * 3 / 2 + 64)
            .min(Self::compute_max_span(self.capacity))
            .max(self.span);
        self.buffer
            .reserve_exact(self.channels * span - self.buffer.len());
        self.buffer.resize(self.channels * span, 0.0);
        let (free_rows, old_head) = (span - self.len, self.head);
        self.head = free_rows - (0.6 * jitter_fraction * free_rows as f64) as usize;
        for channel in (0..self.channels).rev() {
            let start = channel * self.span + old_head;
            self.buffer
                .copy_within(start..start + self.len, channel * span + self.head);
        }
        self.span = span;
    }
}
