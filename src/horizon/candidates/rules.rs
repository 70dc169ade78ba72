//! Seasonal and trend candidates. Each combines a profile, a level adjustment and a slope.

use fearless_simd::prelude::*;

use super::profiles::{Profiles, Shape};
use crate::horizon::prefix_sums::PrefixSums;
use crate::horizon::series::Series;
use crate::numeric::block::{
    Arithmetic, BLOCK_LEN, Block, compute_lane_medians, create_index_ramp, load, zero,
};
use crate::numeric::lanes::vectorized;

/// The length of a trailing window.
#[derive(Clone, Copy)]
enum Span {
    Steps(usize),
    /// A length in cycles of the short season.
    Cycles(usize),
    LongCycle,
    All,
}

/// How a profile is adjusted to the recent values.
#[derive(Clone, Copy)]
enum Adjustment {
    Unadjusted,
    /// Adds the mean difference over a span.
    Shift(Span),
    /// Multiplies by the ratio of the sums over a span.
    Scale(Span),
    /// Like `Shift` and `Scale`, with a median. The fields are the sample count and the
    /// mean stride.
    ShiftMedian(usize, usize),
    ScaleMedian(usize, usize),
}

#[derive(Clone, Copy)]
enum Slope {
    Zero,
    /// The slope between the first and last thirds of a span, damped per step by `DAMPING[index]`.
    Linear(Span, usize),
    /// The undamped slope of the logarithm, estimated in the same way.
    Growth(Span),
}

const DAMPING: [f32; 3] = [1.0, 0.96, 0.85];
const MAX_MEDIAN_LEN: usize = 25;

#[derive(Clone, Copy)]
pub struct Rule {
    shape: Shape,
    adjustment: Adjustment,
    slope: Slope,
}

/// The number of leading rules that are linear in the values, and so estimate the mean
/// without bias.
pub const UNBIASED_RULE_COUNT: usize = 12;

/// The network's weights were trained for this list, in this order.
pub const RULES: [Rule; 78] = {
    use Adjustment::{Scale, ScaleMedian, Shift, ShiftMedian, Unadjusted};
    use Shape::*;
    use Slope::{Growth, Linear, Zero};
    use Span::{All, Cycles, LongCycle, Steps};
    [
        Rule::new(Flat, Shift(All), Zero),
        Rule::new(Flat, Shift(Steps(400)), Zero),
        Rule::new(Flat, Shift(Steps(120)), Zero),
        Rule::new(Flat, Shift(Steps(42)), Zero),
        Rule::new(Flat, Shift(Steps(14)), Zero),
        Rule::new(Flat, Shift(Steps(7)), Zero),
        Rule::new(Flat, Shift(Steps(4)), Zero),
        Rule::new(ShortSlow, Unadjusted, Zero),
        Rule::new(ShortSmooth, Unadjusted, Zero),
        Rule::new(ShortQuick, Unadjusted, Zero),
        Rule::new(LongMean, Unadjusted, Zero),
        Rule::new(RatioSlow, Scale(Cycles(3)), Zero),
        // Non-seasonal rules.
        Rule::new(Flat, Shift(Steps(1)), Zero),
        Rule::new(Flat, Shift(Steps(2)), Zero),
        Rule::new(Flat, ShiftMedian(3, 1), Zero),
        Rule::new(Flat, ShiftMedian(9, 1), Zero),
        Rule::new(Flat, ShiftMedian(25, 1), Zero),
        Rule::new(Flat, ShiftMedian(25, 6), Zero),
        Rule::new(Flat, Shift(Steps(1)), Linear(All, 0)),
        Rule::new(Flat, Shift(Steps(1)), Linear(Steps(3), 2)),
        Rule::new(Flat, Shift(Steps(2)), Linear(Steps(9), 1)),
        Rule::new(Flat, Shift(Steps(3)), Linear(Steps(30), 1)),
        Rule::new(Flat, Shift(Steps(20)), Linear(Steps(72), 0)),
        Rule::new(Flat, Shift(All), Linear(All, 0)),
        Rule::new(Flat, Shift(Steps(1)), Growth(Steps(24))),
        // Rules that use the short season.
        Rule::new(ShortLast, Unadjusted, Zero),
        Rule::new(ShortLast, Shift(Steps(1)), Zero),
        Rule::new(ShortLast, Shift(Cycles(1)), Zero),
        Rule::new(ShortLast, Scale(Cycles(1)), Zero),
        Rule::new(ShortMedian3, Unadjusted, Zero),
        Rule::new(ShortMedian3, Shift(Steps(1)), Zero),
        Rule::new(ShortMedian7, Unadjusted, Zero),
        Rule::new(ShortMedian7, Scale(Steps(1)), Zero),
        Rule::new(ShortMedian7, ShiftMedian(5, 1), Zero),
        Rule::new(ShortMedian15, Unadjusted, Zero),
        Rule::new(ShortMedian15, ShiftMedian(25, 1), Zero),
        Rule::new(ShortQuick, Shift(Steps(1)), Zero),
        Rule::new(ShortQuick, Scale(Steps(4)), Zero),
        Rule::new(ShortSlow, Shift(Cycles(1)), Zero),
        Rule::new(ShortSmooth, Shift(Steps(4)), Zero),
        // Rules that use the detrended short season.
        Rule::new(Additive, Shift(Steps(1)), Zero),
        Rule::new(Additive, Shift(Steps(3)), Zero),
        Rule::new(Additive, Shift(Cycles(1)), Zero),
        Rule::new(Additive, Shift(Steps(2)), Linear(All, 0)),
        Rule::new(Additive, Shift(Cycles(1)), Linear(Cycles(3), 1)),
        Rule::new(Additive, Shift(All), Linear(All, 0)),
        Rule::new(RatioSlow, Scale(Steps(1)), Zero),
        Rule::new(RatioSlow, Scale(Steps(4)), Zero),
        Rule::new(RatioSlow, Scale(Cycles(1)), Zero),
        Rule::new(RatioSlow, Scale(Steps(2)), Linear(All, 0)),
        Rule::new(RatioSlow, Scale(Steps(3)), Linear(Cycles(3), 1)),
        Rule::new(RatioSlow, Scale(Cycles(1)), Linear(Cycles(6), 0)),
        Rule::new(RatioSlow, Scale(Steps(3)), Growth(Cycles(6))),
        Rule::new(RatioQuick, Scale(Steps(2)), Zero),
        Rule::new(RatioQuick, Scale(Cycles(1)), Zero),
        Rule::new(RatioQuick, Scale(Cycles(1)), Linear(All, 0)),
        Rule::new(RatioMedian, ScaleMedian(7, 1), Zero),
        Rule::new(RatioMedian, ScaleMedian(21, 1), Zero),
        // Rules that use the long season.
        Rule::new(LongLast, Unadjusted, Zero),
        Rule::new(LongLast, ScaleMedian(15, 1), Zero),
        Rule::new(LongMedian3, Unadjusted, Zero),
        Rule::new(LongMedian3, Shift(Steps(1)), Zero),
        Rule::new(LongMedian3, ScaleMedian(15, 1), Zero),
        Rule::new(LongMedian7, Unadjusted, Zero),
        Rule::new(LongMedian7, Scale(Cycles(1)), Zero),
        Rule::new(LongMedian7, ScaleMedian(25, 6), Zero),
        Rule::new(LongMedian7, ShiftMedian(3, 1), Zero),
        Rule::new(LongMean, Scale(Steps(3)), Zero),
        Rule::new(LongMean, Shift(Cycles(1)), Zero),
        Rule::new(LongMean, Scale(LongCycle), Zero),
        Rule::new(LongRatio, Scale(Steps(2)), Zero),
        Rule::new(LongRatio, ScaleMedian(21, 1), Zero),
        Rule::new(LongRatio, Scale(Cycles(4)), Zero),
        Rule::new(NestedMedian, ScaleMedian(7, 1), Zero),
        Rule::new(NestedMedian, Scale(Cycles(4)), Zero),
        Rule::new(NestedSmooth, Scale(Steps(2)), Zero),
        Rule::new(NestedSmooth, ScaleMedian(15, 1), Zero),
        Rule::new(NestedSmooth, Scale(Cycles(4)), Zero),
    ]
};

/// A rule's parameters at one origin: the shift or factor at the last value, and its
/// slope per step.
#[derive(Clone, Copy, Default)]
pub struct Fit {
    level: f32,
    slope: f32,
}

impl Span {
    #[inline(always)]
    fn to_step_count(self, series: &Series) -> usize {
        let [short, long] = series.seasons.get_period_lengths();
        match self {
            Self::Steps(steps) => steps,
            // Without a season, these spans provide additional window lengths.
            Self::Cycles(cycles) => cycles * short.max(3),
            Self::LongCycle => long.max(6),
            Self::All => series.len,
        }
    }
}

impl Rule {
    const fn new(shape: Shape, adjustment: Adjustment, slope: Slope) -> Self {
        Self {
            shape,
            adjustment,
            slope,
        }
    }

    fn is_multiplicative(self) -> bool {
        matches!(
            self.adjustment,
            Adjustment::Scale(_) | Adjustment::ScaleMedian(..)
        )
    }

    /// Estimates the shift or factor that fits the profile to the values in `start..stop`.
    /// `cycle_mean` is the mean of the last cycle.
    #[inline(always)]
    fn estimate_level(
        self,
        prefix_sums: PrefixSums,
        start: usize,
        stop: usize,
        cycle_mean: f32,
    ) -> f32 {
        let ((value_sum, profile_sum), count) =
            (prefix_sums.sum_window(start, stop), (stop - start) as f32);
        if !self.is_multiplicative() {
            return (value_sum - profile_sum) / count;
        }
        // Where the profile is near 0, as at night, the ratio is unstable and is shrunk to a prior.
        let (profile_scale, prior) = match prefix_sums.is_ratio {
            true => (1.0, cycle_mean),
            false => (cycle_mean, 1.0),
        };
        let prior_weight = (0.25 * count * profile_scale - profile_sum).max(1e-9);
        (value_sum + prior_weight * prior) / (profile_sum + prior_weight)
    }

    /// Fits the rule at each origin. `cycle_means` holds the mean of the cycle before each origin.
    pub fn fit(
        self,
        series: &Series,
        profiles: &Profiles,
        origins: &[usize],
        cycle_means: &[f32],
        fits: &mut [Fit],
    ) {
        let prefix_sums = profiles.get_prefix_sums(self.shape);
        let span = match self.adjustment {
            Adjustment::Unadjusted => return,
            Adjustment::Shift(span) | Adjustment::Scale(span) => span.to_step_count(series),
            Adjustment::ShiftMedian(count, stride) | Adjustment::ScaleMedian(count, stride) => {
                return self.fit_median(count, stride, prefix_sums, origins, cycle_means, fits);
            }
        };
        let slope_span = match self.slope {
            Slope::Zero => 0,
            Slope::Linear(span, _) | Slope::Growth(span) => span.to_step_count(series),
        };
        for ((fit, &origin), &cycle_mean) in fits.iter_mut().zip(origins).zip(cycle_means) {
            let available_len = origin - prefix_sums.start;
            let level = |start: usize, count| {
                self.estimate_level(prefix_sums, start, start + count, cycle_mean)
            };
            let (span, slope_span) = (span.min(available_len), slope_span.min(available_len));
            fit.level = level(origin - span, span);
            if slope_span < 2 {
                continue;
            }
            let third = (slope_span / 3).max(1);
            let (early, late) = (
                level(origin - slope_span, third),
                level(origin - third, third),
            );
            let (distance, age) = ((slope_span - third) as f32, 0.5 * (span - 1) as f32);
            if let Slope::Growth(_) = self.slope {
                let ratio = ((late + 1e-9) / (early + 1e-9)).clamp(1e-3, 1e3);
                fit.slope = libm::log2f(ratio) / distance;
                fit.level *= 1.0 + age * fit.slope * std::f32::consts::LN_2;
            } else {
                fit.slope = (late - early) / distance;
                fit.level += age * fit.slope;
            }
        }
    }

    fn fit_median(
        self,
        count: usize,
        stride: usize,
        prefix_sums: PrefixSums,
        origins: &[usize],
        cycle_means: &[f32],
        fits: &mut [Fit],
    ) {
        let mut rows = [[0.0; BLOCK_LEN]; MAX_MEDIAN_LEN];
        for (group, fits) in fits.chunks_mut(BLOCK_LEN).enumerate() {
            for lane in 0..fits.len() {
                let (origin, cycle_mean) = (
                    origins[group * BLOCK_LEN + lane],
                    cycle_means[group * BLOCK_LEN + lane],
                );
                let available_len = origin - prefix_sums.start;
                for (index, row) in rows[..count].iter_mut().enumerate() {
                    // Irregular strides avoid aliasing with a seasonal period.
                    let lag = index * stride + if stride > 1 { index * index % 5 } else { 0 };
                    let time = origin
                        - 1
                        - if lag < available_len {
                            lag
                        } else {
                            lag % available_len
                        };
                    row[lane] = self.estimate_level(prefix_sums, time, time + 1, cycle_mean);
                }
            }
            let medians = vectorized!(simd => {
                let mut blocks = [zero(simd); MAX_MEDIAN_LEN];
                for (block, row) in blocks.iter_mut().zip(&rows[..count]) {
                    *block = load(simd, row, 0);
                }
                compute_lane_medians(&mut blocks[..count]).to_array()
            });
            for (fit, median) in fits.iter_mut().zip(medians) {
                fit.level = median;
            }
        }
    }

    #[inline(always)]
    pub fn shape(self) -> Shape {
        self.shape
    }

    /// Writes the forecasts of sixteen steps from each origin.
    #[inline(always)]
    pub fn forecast<S: Simd>(
        self,
        fits: &[Fit],
        profiles: &[Block<S>],
        multipliers: &SlopeMultipliers<S>,
        forecasts: &mut [Block<S>],
    ) {
        let is_multiplicative = self.is_multiplicative();
        for ((forecast, fit), &profile) in forecasts.iter_mut().zip(fits).zip(profiles) {
            let level = match self.slope {
                Slope::Zero => Block::splat(profile.simd, fit.level),
                Slope::Linear(_, damping) => multipliers.0[damping] * fit.slope + fit.level,
                Slope::Growth(_) => (multipliers.0[0] * fit.slope).min(5.0).exp2() * fit.level,
            };
            *forecast = if is_multiplicative {
                profile * level.clamp_magnitude(1e4)
            } else {
                profile + level
            };
        }
    }
}

/// The cumulative multiplier of the slope at each of sixteen steps, for each damping factor.
pub struct SlopeMultipliers<S: Simd>([Block<S>; DAMPING.len()]);

impl<S: Simd> SlopeMultipliers<S> {
    #[inline(always)]
    pub fn from_first_step(simd: S, first_step: usize) -> Self {
        let steps_ahead = create_index_ramp(simd, first_step + 1);
        Self(DAMPING.map(|damping| match damping {
            1.0 => steps_ahead,
            _ => ((steps_ahead * libm::log2f(damping)).exp2() - 1.0) * (damping / (damping - 1.0)),
        }))
    }
}
