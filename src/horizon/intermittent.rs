//! Stationary intermittent demand. Its historical mean is more accurate than any weighted
//! combination of noisy candidates.

use super::distribution::{KNOT_COUNT, LEVELS};
use super::series::Series;
use crate::numeric::block::{compute_mean_lagged_product, mean};

/// The minimum number of values needed to test for stationarity.
const MIN_VALUE_COUNT: usize = 200;
/// The z-score above which drift, seasonality or autocorrelation is significant.
const CRITICAL_Z_SCORE: f32 = 3.5;
/// The number of time segments compared, and the maximum number of phase bins.
const SEGMENT_COUNT: usize = 8;
const MAX_PHASE_BINS: usize = 24;

/// The empirical distribution of a stationary window, in model units.
pub struct StationaryDemand {
    pub mean: f64,
    knots: [f64; KNOT_COUNT],
}

impl StationaryDemand {
    /// Returns None unless the series ends with a window of stationary intermittent demand.
    pub fn estimate(series: &Series) -> Option<Self> {
        let (values, low) = (
            find_stationary_window(series)?,
            series.transform(series.low),
        );
        let mut events: Vec<f32> = values
            .iter()
            .copied()
            .filter(|&value| value > low)
            .collect();
        events.sort_unstable_by(|a, b| b.total_cmp(a));
        let mut ranks = LEVELS.map(|level| ((1.0 - level) * values.len() as f64) as usize);
        // The last knot is the maximum, so that even a single event has a positive probability.
        ranks[KNOT_COUNT - 1] = 0;
        Some(Self {
            mean: series.inverse_transform(mean(values)),
            knots: ranks.map(|rank| series.inverse_transform(*events.get(rank).unwrap_or(&low))),
        })
    }

    /// Averages the empirical quantiles with the network's, which miss very rare events.
    pub fn blend_knots(&self, network_knots: [f64; KNOT_COUNT]) -> [f64; KNOT_COUNT] {
        std::array::from_fn(|knot| self.knots[knot].midpoint(network_knots[knot]))
    }
}

/// Returns the recent values if at least half equal the minimum, and neither they nor the times of
/// the events have seasonality or autocorrelation. The window is halved while it shows a drift.
fn find_stationary_window(series: &Series) -> Option<&[f32]> {
    let (mut values, low) = (series.values(), series.transform(series.low));
    let is_intermittent =
        |values: &[f32]| 2 * values.iter().filter(|&&value| value <= low).count() >= values.len();
    while values.len() >= MIN_VALUE_COUNT && is_intermittent(values) {
        let (len, periods) = (values.len(), series.seasons.get_period_lengths());
        // Event sizes with a heavy tail hide patterns that the indicators show.
        let indicators = values.iter().map(|&value| f32::from(value > low)).collect();
        let columns = [values.to_vec(), indicators].map(subtract_mean);
        let is_seasonal = |centred: &[f32], period: usize| {
            let bin_count = period.min(MAX_PHASE_BINS);
            has_group_effect(centred, bin_count, |time| {
                time % period * bin_count / period
            })
        };
        if (columns.iter()).any(|column| periods.iter().any(|&period| is_seasonal(column, period)))
        {
            return None;
        }
        let get_segment = |time| time * SEGMENT_COUNT / len;
        if !(columns.iter()).any(|column| has_group_effect(column, SEGMENT_COUNT, get_segment)) {
            return (columns.iter().all(|column| is_uncorrelated(column))).then_some(values);
        }
        values = &values[len / 2..];
    }
    None
}

fn subtract_mean(mut values: Vec<f32>) -> Vec<f32> {
    let centre = mean(&values);
    values.iter_mut().for_each(|value| *value -= centre);
    values
}

/// Tests the sum of the first four autocorrelations. Without any event it is NaN, which fails.
fn is_uncorrelated(centred: &[f32]) -> bool {
    let compute_autocovariance = |lag| compute_mean_lagged_product(centred, lag);
    let correlation_sum =
        (1..=4).map(compute_autocovariance).sum::<f32>() / compute_autocovariance(0);
    correlation_sum * (centred.len() as f32 / 4.0).sqrt() <= CRITICAL_Z_SCORE
}

/// One-way analysis of variance: under equal means, the between-group sum of squares is
/// chi-squared.
fn has_group_effect(
    centred: &[f32],
    group_count: usize,
    group_of: impl Fn(usize) -> usize,
) -> bool {
    let mut sums = vec![(0.0, 1e-9); group_count];
    for (time, value) in centred.iter().enumerate() {
        let (sum, count) = &mut sums[group_of(time)];
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    let between_sum_of_squares: f32 = sums.iter().map(|(sum, count)| sum * sum / count).sum();
    let degrees_of_freedom = (group_count - 1) as f32;
    let critical_value = degrees_of_freedom + CRITICAL_Z_SCORE * (2.0 * degrees_of_freedom).sqrt();
    group_count > 1
        && between_sum_of_squares > critical_value * compute_mean_lagged_product(centred, 0)
}
