//! Seasonal profiles: for each time, a statistic of the values at the same phase in earlier cycles.
//!
//! Each element depends only on values at least one period earlier, so a single pass yields the
//! profile at every backtest origin without look-ahead.

use fearless_simd::prelude::*;

use crate::horizon::prefix_sums::{PrefixSums, compute_moving_mean, compute_prefix_sums};
use crate::horizon::seasons::{compute_lags, wrap_to_first_cycle};
use crate::horizon::series::Series;
use crate::numeric::block::{BLOCK_LEN, Block, compute_lane_medians, load, store, with_simd, zero};
use crate::numeric::lanes::vectorized;

/// The maximum number of cycles in a mean and in a median.
const MAX_MEAN_CYCLES: usize = 32;
pub const MAX_MEDIAN_CYCLES: usize = 15;

/// The profile types, in the order in which [`Profiles::new`] creates them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Flat,
    ShortLast,
    ShortMedian3,
    ShortMedian7,
    ShortMedian15,
    ShortQuick,
    ShortSlow,
    ShortSmooth,
    /// The profile of the values minus their moving mean over one period.
    Additive,
    /// Ratio profiles are of the values divided by their moving mean over one period.
    RatioSlow,
    RatioQuick,
    RatioMedian,
    /// Long profiles use lags that are multiples of the short period: 364 days rather than 365.
    LongLast,
    LongMedian3,
    LongMedian7,
    LongMean,
    LongRatio,
    /// Root profiles are of the fourth roots, on which multiplicative effects are nearly additive.
    ShortRoot,
    LongRoot,
    /// `RatioSlow` times a long profile of the seasonally adjusted values, at the exact
    /// long period.
    NestedMedian,
    NestedSmooth,
}
pub const SHAPE_COUNT: usize = Shape::NestedSmooth as usize + 1;

#[derive(Clone, Copy)]
enum Statistic {
    /// A weighted mean whose weights decay by this factor per cycle.
    Mean(f32),
    Median,
}

pub struct Profile {
    /// The profile values from time 0 to one period past the series, plus one block of padding.
    values: Vec<f32>,
    period: f64,
    first_lag: usize,
    /// The prefix sums of the fitted values, starting at `Profiles::start`.
    prefix_sums: Vec<f64>,
    /// Whether the profile is a dimensionless factor near 1.
    is_ratio: bool,
}

pub struct Profiles {
    profiles: Vec<Profile>,
    start: usize,
    /// The prefix sums of the series.
    prefix_sums: Vec<f64>,
    /// The fourth roots of the values plus `root_offset`, which keeps zeros from becoming outliers.
    roots: Vec<f32>,
    pub root_offset: f32,
}

impl Shape {
    pub fn uses_fourth_roots(self) -> bool {
        matches!(self, Self::ShortRoot | Self::LongRoot)
    }
}

impl Profile {
    /// Builds a profile of `source`, which must be padded by one block. The first cycle is copied
    /// from `source`, and later times before `start` are left at 0.
    fn new(
        source: &[f32],
        start: usize,
        period: f64,
        lags: &[usize],
        statistic: Statistic,
    ) -> Self {
        let end = source.len() - BLOCK_LEN + lags[0];
        let mut values = vec![0.0; end + BLOCK_LEN];
        values[..lags[0]].copy_from_slice(&source[..lags[0]]);
        vectorized!(simd => for cycle_count in 1..=lags.len() {
            let stop = lags.get(cycle_count).copied().unwrap_or(end);
            let (times, lags) = (lags[cycle_count - 1].max(start)..stop, &lags[..cycle_count]);
            if times.is_empty() {
                continue;
            }
            let times = times.step_by(BLOCK_LEN);
            match statistic {
                Statistic::Mean(decay) => {
                    let total = (0..cycle_count).fold(0.0, |total, _| total * decay + 1.0);
                    let mut weight = 1.0 / total;
                    let weights = [(); MAX_MEAN_CYCLES].map(|()| {
                        weight *= decay;
                        weight / decay
                    });
                    for time in times {
                        let mut sum = zero(simd);
                        for (lag, &weight) in lags.iter().zip(&weights) {
                            sum += load(simd, source, time - lag) * weight;
                        }
                        store(sum, &mut values, time);
                    }
                }
                Statistic::Median => {
                    // With a compile-time length, the rows stay in registers.
                    match cycle_count {
                        3 => write_medians::<_, 3>(simd, source, &lags[..3], times, &mut values),
                        7 => write_medians::<_, 7>(simd, source, &lags[..7], times, &mut values),
                        15 => write_medians::<_, 15>(simd, source, &lags[..15], times, &mut values),
                        _ => write_medians::<_, MAX_MEDIAN_CYCLES>(
                            simd, source, lags, times, &mut values,
                        ),
                    }
                }
            }
        });
        Self {
            values,
            period,
            first_lag: lags[0],
            prefix_sums: Vec::new(),
            is_ratio: false,
        }
    }

    /// Averages over `radius` phases on each side, which reduces the noise of a long season.
    fn smooth_phases(mut self, start: usize, radius: usize) -> Self {
        let end = self.values.len() - BLOCK_LEN;
        let radius = radius.min((self.first_lag - 1) / 2);
        self.values.truncate(end);
        self.values
            .extend_from_within(end - self.first_lag..end - self.first_lag + radius);
        let prefix_sums = compute_prefix_sums(&self.values[start..]);
        self.values.resize(end + BLOCK_LEN, 0.0);
        let width = 2 * radius + 1;
        let sums = prefix_sums[width..].iter().zip(&prefix_sums);
        for (value, (high, low)) in self.values[start + radius..].iter_mut().zip(sums) {
            *value = (high - low) as f32 / width as f32;
        }
        self
    }

    fn into_ratio(mut self) -> Self {
        self.is_ratio = true;
        self
    }

    /// Maps the sixteen steps from `first_step` to offsets in the first cycle after an origin.
    fn compute_phases(&self, first_step: usize) -> Phases {
        if first_step + BLOCK_LEN <= self.first_lag {
            return Phases::Contiguous(first_step);
        }
        let phase = |lane| wrap_to_first_cycle(first_step + lane, self.period, self.first_lag);
        let phases: [usize; BLOCK_LEN] = std::array::from_fn(phase);
        if phases[BLOCK_LEN - 1] == phases[0] + BLOCK_LEN - 1 {
            Phases::Contiguous(phases[0])
        } else {
            Phases::Scattered(phases)
        }
    }
}

/// Writes the medians of the values at `lags`, which has at most `ROWS` entries.
#[inline(always)]
fn write_medians<S: Simd, const ROWS: usize>(
    simd: S,
    source: &[f32],
    lags: &[usize],
    times: impl Iterator<Item = usize>,
    values: &mut [f32],
) {
    let mut rows = [zero(simd); ROWS];
    for time in times {
        for (row, lag) in rows.iter_mut().zip(lags) {
            *row = load(simd, source, time - lag);
        }
        store(compute_lane_medians(&mut rows[..lags.len()]), values, time);
    }
}

/// The offsets of sixteen steps within a cycle.
enum Phases {
    Contiguous(usize),
    Scattered([usize; BLOCK_LEN]),
}

impl Profiles {
    /// Builds all profiles. They are valid from time `start` on.
    pub fn new(series: &Series, start: usize) -> Self {
        use Statistic::{Mean, Median};
        let (y, len) = (&series.padded[..], series.len);
        let (short, long) = (series.seasons.short, series.seasons.long);
        let [short_steps, long_steps] = series.seasons.get_period_lengths();
        let prefix_sums = compute_prefix_sums(series.values());
        let build_short = |source: &[f32], cycle_count, statistic| {
            Profile::new(
                source,
                start,
                short,
                &compute_lags(short, 1.0, cycle_count, len),
                statistic,
            )
        };
        let build_long = |source: &[f32], cycle_count, statistic| {
            let period = (long / short).round() * short;
            Profile::new(
                source,
                start,
                period,
                &compute_lags(long, short, cycle_count, len),
                statistic,
            )
        };
        let build_exact_long = |source: &[f32], cycle_count, statistic| {
            Profile::new(
                source,
                start,
                long,
                &compute_lags(long, 1.0, cycle_count, len),
                statistic,
            )
        };

        let root_offset = 0.02 * (prefix_sums[len] / len as f64) as f32;
        let level = compute_moving_mean(&prefix_sums, short_steps);
        let differences: Vec<f32> = y.iter().zip(&level).map(|(y, level)| y - level).collect();
        let ratios = compute_regularized_ratio(y, &level);
        let ratio_slow = {
            let first = if long > short { 0 } else { start };
            Profile::new(
                &ratios,
                first,
                short,
                &compute_lags(short, 1.0, 24, len),
                Mean(0.9),
            )
            .into_ratio()
        };
        // Where the short profile is near 0, the ratio is unstable and is shrunk towards the level.
        let adjusted: Vec<f32> = (y.iter().zip(&level).zip(&ratio_slow.values))
            .map(|((y, level), factor)| {
                let prior_weight = (0.3 - factor).max(0.0);
                (y + prior_weight * level) / (factor + prior_weight)
            })
            .collect();
        let long_ratios =
            compute_regularized_ratio(y, &compute_moving_mean(&prefix_sums, long_steps));
        let roots: Vec<f32> = y.iter().map(|y| (y + root_offset).sqrt().sqrt()).collect();

        let mut profiles = vec![
            Profile::new(y, len + 1, 1.0, &[1], Mean(1.0)),
            build_short(y, 1, Mean(1.0)),
            build_short(y, 3, Median),
            build_short(y, 7, Median),
            build_short(y, MAX_MEDIAN_CYCLES, Median),
            build_short(y, 10, Mean(0.7)),
            build_short(y, MAX_MEAN_CYCLES, Mean(0.98)),
            build_short(y, 16, Mean(0.92)).smooth_phases(start, 1 + short_steps / 36),
            build_short(&differences, MAX_MEAN_CYCLES, Mean(0.93)),
            ratio_slow,
            build_short(&ratios, 8, Mean(0.6)).into_ratio(),
            build_short(&ratios, 7, Median).into_ratio(),
            build_long(y, 1, Mean(1.0)),
            build_long(y, 3, Median),
            build_long(y, 7, Median),
            build_long(y, 12, Mean(0.8)),
            build_long(&long_ratios, 15, Median).into_ratio(),
            build_short(&roots, 24, Mean(0.95)),
            build_long(&roots, 12, Mean(0.85)),
            build_exact_long(&adjusted, 5, Median),
            build_exact_long(&adjusted, 8, Mean(0.8)).smooth_phases(start, 1 + long_steps / 52),
        ];
        // Root profiles need no prefix sums, since no rule uses them.
        for shape in (1..Shape::ShortRoot as usize).chain(Shape::NestedMedian as usize..SHAPE_COUNT)
        {
            let profile_values = &profiles[shape].values[start..len];
            profiles[shape].prefix_sums = if shape >= Shape::NestedMedian as usize {
                let factors = profile_values
                    .iter()
                    .zip(&profiles[Shape::RatioSlow as usize].values[start..]);
                compute_prefix_sums(&factors.map(|(a, b)| a * b).collect::<Vec<_>>())
            } else {
                compute_prefix_sums(profile_values)
            };
        }
        Self {
            profiles,
            start,
            prefix_sums,
            roots,
            root_offset,
        }
    }

    #[inline(always)]
    pub fn get_prefix_sums(&self, shape: Shape) -> PrefixSums<'_> {
        let profile = &self.profiles[shape as usize];
        PrefixSums {
            start: if shape == Shape::Flat { 0 } else { self.start },
            is_ratio: profile.is_ratio,
            series_sums: &self.prefix_sums,
            profile_sums: (shape != Shape::Flat).then_some(&profile.prefix_sums),
        }
    }

    /// Returns the series minus a profile. The result is invalid before the profile's start.
    pub fn compute_residuals(&self, shape: Shape, series: &Series) -> Vec<f32> {
        let source = if shape.uses_fourth_roots() {
            &self.roots
        } else {
            &series.padded
        };
        let mut residuals = source[..series.len].to_vec();
        if shape != Shape::Flat {
            let fits = &self.profiles[shape as usize].values;
            residuals
                .iter_mut()
                .zip(fits)
                .for_each(|(value, fit)| *value -= fit);
        }
        residuals
    }

    /// Writes sixteen steps of each profile from each origin, with one row per shape.
    pub fn forecast<S: Simd>(
        &self,
        simd: S,
        origins: &[usize],
        first_step: usize,
        rows: &mut [Block<S>],
    ) {
        with_simd!(simd => {
            let shape_rows = rows.chunks_exact_mut(origins.len());
            for (profile, row) in self.profiles.iter().zip(shape_rows).skip(1) {
                let phases = profile.compute_phases(first_step);
                for (entry, &origin) in row.iter_mut().zip(origins) {
                    let cycle = &profile.values[origin..];
                    *entry = match &phases {
                        Phases::Contiguous(phase) => load(simd, cycle, *phase),
                        Phases::Scattered(phases) => {
                            Block::from_fn(simd, |lane| cycle[phases[lane]])
                        }
                    };
                }
            }
            let (single, nested) = rows.split_at_mut(Shape::NestedMedian as usize * origins.len());
            let factors = &single[Shape::RatioSlow as usize * origins.len()..][..origins.len()];
            let nested_count = SHAPE_COUNT - Shape::NestedMedian as usize;
            let nested = &mut nested[..nested_count * origins.len()];
            for (entry, &factor) in nested.iter_mut().zip(factors.iter().cycle()) {
                *entry *= factor;
            }
        });
    }
}

/// Divides elementwise, with a regularizer that maps 0 / 0 to 1.
fn compute_regularized_ratio(values: &[f32], levels: &[f32]) -> Vec<f32> {
    let ratio = |(value, level): (&f32, &f32)| (value + 1e-7) / (level + 1e-7);
    values.iter().zip(levels).map(ratio).collect()
}
