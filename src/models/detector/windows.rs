//! The distances from the latest window of values to the nearest past window, by shape and by
//! summary statistics.
//!
//! The most recent values are excluded from the search, so that an event cannot match itself.

use std::collections::VecDeque;

use super::signals::MIN_DIVISOR;
use super::tuning::{
    DETRENDING_WINDOW, MAX_EXCLUDED_WINDOW_LAG, MAX_SHAPE_LAG, MAX_WINDOW_SAMPLES, SHAPE_MEMORY,
    SHAPE_STRIDE, STATISTICS_WINDOW, WINDOW_SAMPLE_STRIDE,
};
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::lanes::vectorized;
use crate::numeric::{clamp_max, clamp_min};

/// The number of independent minima in a scan, which lets the compiler vectorize it.
const CHUNK_LENGTH: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct Windows {
    /// The number of values so far.
    pub step_count: u64,
    /// The latest values, newest first.
    pub recent_values: [f64; DETRENDING_WINDOW],
    /// Each past value minus the mean of the values before it, newest first.
    pub detrended_values: VecDeque<f64>,
    /// For each element of `detrended_values`, the running mean absolute difference at its lag.
    pub lag_distances: Vec<f64>,
    /// The minimum of `lag_distances` at their last update.
    pub shape_distance: f64,
    /// The statistics of a sample of past windows: one column per statistic, newest first.
    pub samples: [Vec<f64>; 4],
}

/// Returns the mean, twice the standard deviation, the minimum and the maximum of `window`.
fn compute_statistics(window: &[f64]) -> [f64; 4] {
    let count = window.len() as f64;
    // Summing differences keeps the mean of a constant window exact.
    let mean = window[0] + window.iter().map(|value| value - window[0]).sum::<f64>() / count;
    let square_sum: f64 = window.iter().map(|value| (value - mean).powi(2)).sum();
    [
        mean,
        2.0 * (square_sum / count).sqrt(),
        window.iter().copied().fold(f64::MAX, clamp_max),
        window.iter().copied().fold(f64::MIN, clamp_min),
    ]
}

/// Adds the differences between `value` and `lagged_values` to the running means `distances`, and
/// returns their minimum. The means are stored, capped at `max_distance`, only if `COMMIT` is true.
#[inline(always)]
fn scan_lags<const COMMIT: bool>(
    value: f64,
    lagged_values: &[f64],
    distances: &mut [f64],
    max_distance: f64,
) -> f64 {
    const RATE: f64 = SHAPE_STRIDE as f64 / SHAPE_MEMORY;
    let update_distance = |minimum: &mut f64, lagged_value: f64, distance: &mut f64| {
        // The lower bound prevents slow subnormal arithmetic on exactly periodic streams.
        let difference = clamp_min((value - lagged_value).abs(), MIN_DIVISOR);
        let updated = *distance + RATE * (difference - *distance);
        *minimum = clamp_max(*minimum, updated);
        if COMMIT {
            *distance = clamp_max(updated, max_distance);
        }
    };
    let mut minima = [f64::MAX; CHUNK_LENGTH];
    let (value_chunks, value_tail) = lagged_values.as_chunks::<CHUNK_LENGTH>();
    let (distance_chunks, distance_tail) = distances.as_chunks_mut::<CHUNK_LENGTH>();
    for (values, distances) in value_chunks.iter().zip(distance_chunks) {
        for lane in 0..CHUNK_LENGTH {
            update_distance(&mut minima[lane], values[lane], &mut distances[lane]);
        }
    }
    let mut minimum = minima.into_iter().fold(f64::MAX, clamp_max);
    for (&lagged_value, distance) in value_tail.iter().zip(distance_tail) {
        update_distance(&mut minimum, lagged_value, distance);
    }
    minimum
}

/// Returns the Manhattan distance from `statistics` to the nearest row of `columns`.
#[inline(always)]
fn find_nearest_sample(statistics: [f64; 4], columns: [&[f64]; 4]) -> f64 {
    let compute_distance = |row: [f64; 4]| {
        let compute_term = |column: usize| (row[column] - statistics[column]).abs();
        (compute_term(0) + compute_term(1)) + (compute_term(2) + compute_term(3))
    };
    let chunk_count = columns[0].len() / CHUNK_LENGTH;
    let [first, second, third, fourth] =
        columns.map(|column| &column.as_chunks::<CHUNK_LENGTH>().0[..chunk_count]);
    let mut minima = [f64::MAX; CHUNK_LENGTH];
    for chunk in 0..chunk_count {
        let (first, second, third, fourth) =
            (&first[chunk], &second[chunk], &third[chunk], &fourth[chunk]);
        for lane in 0..CHUNK_LENGTH {
            let distance = compute_distance([first[lane], second[lane], third[lane], fourth[lane]]);
            minima[lane] = clamp_max(minima[lane], distance);
        }
    }
    (chunk_count * CHUNK_LENGTH..columns[0].len())
        .map(|row| compute_distance(columns.map(|column| column[row])))
        .chain(minima)
        .fold(f64::MAX, clamp_max)
}

impl Windows {
    pub fn validate(&self) -> Result<()> {
        let sample_count = self.samples[0].len();
        let distances = || self.lag_distances.iter().chain([&self.shape_distance]);
        let is_valid = self.lag_distances.len() == self.detrended_values.len()
            && self.lag_distances.len() <= MAX_SHAPE_LAG
            && sample_count <= MAX_WINDOW_SAMPLES
            && (self.samples.iter()).all(|column| column.len() == sample_count)
            && distances().all(|&distance| distance >= 0.0)
            && all_finite(distances().chain(self.samples.iter().flatten()))
            && all_finite(self.detrended_values.iter().chain(&self.recent_values));
        ensure_valid_state(is_valid, "windows")
    }

    pub fn memory_usage(&self) -> usize {
        (2 * self.lag_distances.len() + 4 * self.samples[0].len()) * size_of::<f64>()
    }

    /// Returns the distances by shape and by statistics of the window that ends with `value`. Each
    /// is 0 until there is a window to compare with. The state changes only if `COMMIT` is true.
    ///
    /// The shape distance decays from at most `max_shape_distance`, so it recovers soon after an
    /// extreme value.
    pub fn measure<const COMMIT: bool>(&mut self, value: f64, max_shape_distance: f64) -> [f64; 2] {
        let mut recent_values = match self.step_count {
            0 => [value; _],
            _ => self.recent_values,
        };
        let difference_sum: f64 = recent_values.iter().map(|recent| value - recent).sum();
        let detrended_value = difference_sum / DETRENDING_WINDOW as f64;
        recent_values.copy_within(..DETRENDING_WINDOW - 1, 1);
        recent_values[0] = value;
        let statistics = compute_statistics(&recent_values[..STATISTICS_WINDOW]);

        let excluded_lags = (self.lag_distances.len() / 4).min(MAX_EXCLUDED_WINDOW_LAG);
        let excluded_samples = (excluded_lags / WINDOW_SAMPLE_STRIDE).min(self.samples[0].len());
        let distances = vectorized!(_simd => {
            let shape_distance = match self.step_count.is_multiple_of(SHAPE_STRIDE) {
                true => self.find_nearest_shape::<COMMIT>(detrended_value, excluded_lags, max_shape_distance),
                false => self.shape_distance,
            };
            let columns = self.samples.each_ref().map(|column| &column[excluded_samples..]);
            [shape_distance, find_nearest_sample(statistics, columns)]
        })
        .map(|distance| if distance < f64::MAX { distance } else { 0.0 });

        if COMMIT {
            (self.recent_values, self.shape_distance) = (recent_values, distances[0]);
            self.store_window(detrended_value, statistics);
        }
        distances
    }

    #[inline(always)]
    fn find_nearest_shape<const COMMIT: bool>(
        &mut self,
        value: f64,
        excluded_lags: usize,
        max_distance: f64,
    ) -> f64 {
        let (newer, older) = self.detrended_values.as_slices();
        let (newer_distances, older_distances) = self.lag_distances.split_at_mut(newer.len());
        let mut minimum = f64::MAX;
        for (values, distances, start) in [
            (newer, newer_distances, excluded_lags.min(newer.len())),
            (
                older,
                older_distances,
                excluded_lags.saturating_sub(newer.len()),
            ),
        ] {
            let (values, distances) = (&values[start..], &mut distances[start..]);
            let distance = scan_lags::<COMMIT>(value, values, distances, max_distance);
            minimum = clamp_max(minimum, distance);
        }
        minimum
    }

    fn store_window(&mut self, detrended_value: f64, statistics: [f64; 4]) {
        self.detrended_values.truncate(MAX_SHAPE_LAG - 1);
        self.detrended_values.push_front(detrended_value);
        if self.lag_distances.len() < MAX_SHAPE_LAG {
            // A new lag starts as a worse match than the nearest one.
            self.lag_distances
                .push(2.0 * self.shape_distance + detrended_value.abs());
        }
        // A Weyl sequence has no period, so it samples every phase of a cycle.
        const GOLDEN_RATIO_FRACTION: u64 = 0x9E37_79B9_7F4A_7C15;
        let position = self.step_count.wrapping_mul(GOLDEN_RATIO_FRACTION);
        if position < u64::MAX / WINDOW_SAMPLE_STRIDE as u64 {
            for (column, statistic) in self.samples.iter_mut().zip(statistics) {
                column.truncate(MAX_WINDOW_SAMPLES - 1);
                column.insert(0, statistic);
            }
        }
        self.step_count = self.step_count.wrapping_add(1);
    }
}

#[test]
fn distances_match_scalar_reference() {
    let values: Vec<f64> = (0..9000u32)
        .map(|step| f64::from(step * step % 1009) / 7.0)
        .collect();
    let (mut windows, mut shape_distance) = (Windows::default(), 0.0);
    for (step, &value) in values.iter().enumerate() {
        // Checking every step would be slow; 37 is odd, so both phases of the stride are covered.
        if step < 100 || step % 37 != 0 {
            [shape_distance, _] = windows.measure::<true>(value, 50.0);
            continue;
        }
        let preceding = &values[step - DETRENDING_WINDOW..step];
        let detrended = value - preceding.iter().sum::<f64>() / DETRENDING_WINDOW as f64;
        let first_lag = (step / 4).min(MAX_EXCLUDED_WINDOW_LAG);
        if step % 2 == 0 {
            let rate = 2.0 / SHAPE_MEMORY;
            shape_distance = (windows.detrended_values.iter().zip(&windows.lag_distances))
                .skip(first_lag)
                .map(|(past, mean)| (1.0 - rate) * mean + rate * (detrended - past).abs())
                .fold(f64::MAX, f64::min);
        }
        let statistics = compute_statistics(&values[step + 1 - STATISTICS_WINDOW..=step]);
        let statistics_distance = (first_lag / WINDOW_SAMPLE_STRIDE..windows.samples[0].len())
            .map(|row| {
                (0..4)
                    .map(|column| (windows.samples[column][row] - statistics[column]).abs())
                    .sum()
            })
            .fold(f64::MAX, f64::min);
        let actual = windows.measure::<false>(value, 50.0);
        assert_eq!(windows.measure::<true>(value, 50.0), actual);
        assert!((actual[0] - shape_distance).abs() < 1e-9, "step {step}");
        assert!(
            (actual[1] - statistics_distance).abs() < 1e-9,
            "step {step}"
        );
    }
    assert_eq!(
        windows.memory_usage(),
        8 * (2 * MAX_SHAPE_LAG + 4 * MAX_WINDOW_SAMPLES)
    );
}
