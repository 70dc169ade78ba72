//! The backtested candidates, and their forecasts from the present and from past origins.

pub mod analogues;
pub mod autoregression;
pub mod profiles;
pub mod rules;

use fearless_simd::prelude::*;

use crate::horizon::series::Series;
use crate::numeric::block::{Block, with_simd, zero};
use analogues::{Analogues, SEARCH_COUNT};
use autoregression::{Autoregression, MAX_FIT_LEN};
use profiles::{Profiles, SHAPE_COUNT, Shape};
use rules::{Fit, RULES, SlopeMultipliers};

/// Each autoregression's profile, and whether the profile's residuals are differenced.
const AUTOREGRESSIONS: [(Shape, bool); 6] = [
    (Shape::Flat, false),
    (Shape::Additive, true),
    (Shape::ShortSlow, false),
    (Shape::LongMean, false),
    (Shape::ShortRoot, false),
    (Shape::LongRoot, false),
];
pub const BACKTESTED_COUNT: usize = RULES.len() + AUTOREGRESSIONS.len() + 2 * SEARCH_COUNT;
/// The maximum number of origins, including the present.
const MAX_ORIGINS: usize = 32;

pub struct Candidates<S: Simd> {
    simd: S,
    /// The history length at each origin: the present first, then the past origins in ascending
    /// order. Later origins run out of targets first, so they can be dropped by truncation.
    pub origins: Vec<usize>,
    profiles: Profiles,
    /// The fitted rule parameters, with one row per rule and one entry per origin.
    fits: Vec<Fit>,
    autoregressions: [Autoregression<S>; AUTOREGRESSIONS.len()],
    pub analogues: Analogues,
    /// The low and high analogue forecasts from the present origin, for each search.
    pub analogue_intervals: [[Block<S>; 2]; SEARCH_COUNT],
    profile_forecasts: Vec<Block<S>>,
    /// The forecasts, with one row per candidate and one entry per origin.
    forecasts: Vec<Block<S>>,
}

impl<S: Simd> Candidates<S> {
    pub fn new(simd: S, series: &Series) -> Self {
        let (origins, [short, long]) =
            (select_origins(series), series.seasons.get_period_lengths());
        let earliest = origins[1.min(origins.len() - 1)];
        let start = earliest.saturating_sub(long.max(6 * short).max(160));
        let profiles = Profiles::new(
            series,
            start.min(series.len.saturating_sub(MAX_FIT_LEN + 1)),
        );
        let compute_cycle_mean = |&origin: &usize| {
            let span = short.max(3).min(origin);
            profiles
                .get_prefix_sums(Shape::Flat)
                .sum_window(origin - span, origin)
                .0
                / span as f32
        };
        let cycle_means: Vec<f32> = origins.iter().map(compute_cycle_mean).collect();
        let mut fits = vec![Fit::default(); RULES.len() * origins.len()];
        for (rule, fits) in RULES.iter().zip(fits.chunks_exact_mut(origins.len())) {
            rule.fit(series, &profiles, &origins, &cycle_means, fits);
        }
        let autoregressions = AUTOREGRESSIONS.map(|(shape, is_differenced)| {
            let residuals = profiles.compute_residuals(shape, series);
            match is_differenced {
                true => Autoregression::fit_differences(simd, &residuals, &origins),
                false => Autoregression::fit_levels(simd, &residuals, &origins),
            }
        });
        Self {
            simd,
            analogues: Analogues::new(simd, series, &origins),
            analogue_intervals: [[zero(simd); 2]; SEARCH_COUNT],
            profile_forecasts: vec![zero(simd); SHAPE_COUNT * origins.len()],
            forecasts: vec![zero(simd); BACKTESTED_COUNT * origins.len()],
            origins,
            profiles,
            fits,
            autoregressions,
        }
    }

    /// Forecasts sixteen steps from `first_step`, which must be 0, 16, 32, ... in successive calls.
    /// Drops the origins that have no targets left.
    pub fn advance(&mut self, series: &Series, first_step: usize) {
        let stride = self.fits.len() / RULES.len();
        let past_count =
            self.origins[1..].partition_point(|origin| origin + first_step < series.len);
        let count = 1 + past_count;
        self.origins.truncate(count);
        let simd = self.simd;
        (self.profiles).forecast(simd, &self.origins, first_step, &mut self.profile_forecasts);
        let profile = |shape: Shape| &self.profile_forecasts[shape as usize * count..][..count];
        let mut rows = self.forecasts.chunks_exact_mut(count);
        with_simd!(simd => {
            let multipliers = SlopeMultipliers::from_first_step(simd, first_step);
            let rules = RULES.iter().zip(self.fits.chunks_exact(stride));
            for ((rule, fits), forecasts) in rules.zip(&mut rows) {
                rule.forecast(fits, profile(rule.shape()), &multipliers, forecasts);
            }
            let regressions = self.autoregressions.iter_mut().zip(AUTOREGRESSIONS);
            for ((regression, (shape, _)), forecasts) in regressions.zip(&mut rows) {
                regression.advance(simd, forecasts);
                for (forecast, &profile) in forecasts.iter_mut().zip(profile(shape)) {
                    *forecast += profile;
                    if shape.uses_fourth_roots() {
                        let square = forecast.max(0.0) * *forecast;
                        *forecast = (square * square - self.profiles.root_offset).min(1e4);
                    }
                }
            }
            for search in 0..SEARCH_COUNT {
                let (Some(means), Some(medians)) = (rows.next(), rows.next()) else { break };
                for (index, &origin) in self.origins.iter().enumerate().rev() {
                    let interval = &mut self.analogue_intervals[search];
                    [means[index], medians[index], interval[0], interval[1]] =
                        self.analogues.forecast(simd, search, (index, origin), first_step);
                }
            }
        });
    }

    /// The sixteen-step forecasts of `candidate`, one block per origin.
    #[inline(always)]
    pub fn forecasts(&self, candidate: usize) -> &[Block<S>] {
        &self.forecasts[candidate * self.origins.len()..][..self.origins.len()]
    }
}

/// Selects geometrically spaced origins, aligned to the phase of the present where possible.
fn select_origins(series: &Series) -> Vec<usize> {
    let [short, long] = series.seasons.get_period_lengths();
    let first_cycle = (series.seasons.long / series.seasons.short).round() * series.seasons.short;
    // The earliest origins have too little history to forecast from.
    let min_history = long
        .max(first_cycle.round() as usize)
        .max(series.len / 6)
        .max(2);
    let max_age = series
        .len
        .saturating_sub(min_history)
        .min(1024.max(12 * short).max(4 * long));
    let mut origins = vec![series.len];
    let mut age = 1;
    while age <= max_age && origins.len() < MAX_ORIGINS {
        origins.insert(1, series.len - age);
        let remaining_count = (MAX_ORIGINS - origins.len()).max(1) as f64;
        let target_age = age as f64 * libm::pow(max_age as f64 / age as f64, 1.0 / remaining_count);
        let next_age = (target_age.round() as usize).max(age + 1);
        let align_to_period = |period: f64| {
            let cycles = (next_age as f64 / period).round();
            let aligned_age = (cycles * period).round() as usize;
            (aligned_age > age
                && aligned_age <= max_age
                && aligned_age.abs_diff(next_age) <= next_age - age)
                .then_some(aligned_age)
        };
        age = (align_to_period(first_cycle).or(align_to_period(series.seasons.short)))
            .unwrap_or(next_age);
    }
    origins
}
