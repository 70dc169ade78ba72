//! Limits on how far a forecast may leave the observed range. A short history is weak evidence for
//! an unbounded trend.

use std::cmp::Ordering;

use super::distribution::{KNOT_COUNT, LEVELS, MEDIAN};
use super::series::Series;
use crate::numeric::{clamp, clamp_min};

/// How far the median may lie outside the observed range, for an oscillating and for a monotone
/// series. The unit is the range, times `len / 50` for series longer than 50 values.
const MAX_MEDIAN_EXTRAPOLATION: [f64; 2] = [1.0, 3.3];
/// The additional extrapolation limit of the other quantiles, in the same unit as the median's.
const MAX_INTERVAL_EXTRAPOLATION: f64 = 3.0;
/// Growth is extrapolated for one step per value beyond this many, up to half the history length.
const MIN_GROWTH_EVIDENCE: usize = 8;
/// The factor by which the other quantiles may exceed the extrapolated growth.
const INTERVAL_GROWTH_FACTOR: f64 = 4.0;
/// The error of the network's single-precision arithmetic, relative to the distance extrapolated.
const RELATIVE_ROUNDING_ERROR: f64 = 1e-3;

/// Each pair holds the lower and the upper side, in model units.
pub struct ExtrapolationLimits {
    observed: [f64; 2],
    median_margins: [f64; 2],
    interval_margin: f64,
    /// The logarithmic growth rate per step that the range has sustained towards each side, discounted
    /// if the series is not monotone.
    growth_rates: [f64; 2],
    max_growth_steps: usize,
}

impl ExtrapolationLimits {
    pub fn new(series: &Series) -> Self {
        let (values, [oscillating, monotone]) = (series.values(), MAX_MEDIAN_EXTRAPOLATION);
        let total_variation = series.mean_abs_difference * (series.len - 1) as f32 + 1e-9;
        let direction = f64::from((values[series.len - 1] - values[0]) / total_variation);
        let range = clamp_min(series.len as f64 / 50.0, 1.0) * series.unit;
        let compute_margin = |direction: f64| {
            (oscillating + (monotone - oscillating) * direction * direction.max(0.0)) * range
        };
        Self {
            observed: [series.low, series.low + series.unit],
            median_margins: [-direction, direction].map(compute_margin),
            interval_margin: MAX_INTERVAL_EXTRAPOLATION * range,
            growth_rates: [-1.0, 1.0].map(|sign| {
                (sign * direction).max(0.0) * estimate_growth_rate(values, sign as f32)
            }),
            max_growth_steps: (series.len / 2).min(series.len.saturating_sub(MIN_GROWTH_EVIDENCE)),
        }
    }

    /// Returns the limits of the median and of the other quantiles at `step`.
    fn compute_limits(&self, step: usize) -> [(f64, f64); 2] {
        let [low, high] = self.observed;
        let step_count = (step + 1).min(self.max_growth_steps) as f64;
        let growth_margins =
            (self.growth_rates).map(|rate| (high - low) * libm::expm1(rate * step_count));
        [(0.0, 1.0), (self.interval_margin, INTERVAL_GROWTH_FACTOR)].map(
            |(extra_margin, growth_factor)| {
                let [below, above] = [0, 1].map(|side| {
                    (self.median_margins[side] + extra_margin)
                        .max(growth_factor * growth_margins[side])
                });
                (low - below, high + above)
            },
        )
    }

    pub fn compute_median_limits(&self, step: usize) -> (f64, f64) {
        self.compute_limits(step)[0]
    }

    /// Clamps the quantiles of `step`. Where the median is limited, the interval covers both the
    /// continuation of the trend and its end.
    pub fn limit_knots(&self, knots: [f64; KNOT_COUNT], step: usize) -> [f64; KNOT_COUNT] {
        let [median_limits, interval_limits] = self.compute_limits(step);
        let median = clamp(knots[MEDIAN], median_limits);
        let distance = (median - clamp(median, self.observed.into())).abs();
        let excess = clamp(
            clamp(knots[MEDIAN], interval_limits) - median,
            (-distance, distance),
        );
        std::array::from_fn(|knot| {
            let (limits, widening) = match knot.cmp(&MEDIAN) {
                Ordering::Less => ((interval_limits.0, median_limits.1), excess.max(0.0)),
                Ordering::Equal => (median_limits, 0.0),
                Ordering::Greater => ((median_limits.0, interval_limits.1), (-excess).max(0.0)),
            };
            // On an exact trend, rounding is the only error.
            let width = 2.0 * widening + RELATIVE_ROUNDING_ERROR * distance;
            clamp(knots[knot], limits) + width * (LEVELS[knot] - 0.5)
        })
    }
}

/// Returns the logarithmic growth rate per step of the distance from the first value, in the
/// direction of `sign`. It is the smaller rate of the last two thirds, so a level shift gives none.
fn estimate_growth_rate(values: &[f32], sign: f32) -> f64 {
    let third = (values.len() - 1) / 3;
    let [first, second, last] = [2, 1, 0].map(|age| {
        let distance = sign * (values[values.len() - 1 - age * third] - values[0]);
        f64::from(distance).max(1e-6)
    });
    libm::log((second / first).min(last / second).max(1.0)) / third as f64
}
