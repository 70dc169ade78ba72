//! Multi-step forecasts. See docs/methods/horizons.md.
//!
//! About 120 simple candidate models forecast from the stream's history. Most are backtested from
//! past origins, and a small network, trained on synthetic series, combines them into quantiles and
//! a mean. The stream keeps no state for this, so forecasting adds no cost to `update`.

mod backtests;
mod baseline;
mod candidates;
mod distribution;
mod extrapolation;
mod features;
mod intermittent;
mod interruption;
mod marginal;
mod mixture;
mod network;
mod paths;
mod prefix_sums;
mod problem;
mod seasons;
mod series;
mod series_features;
#[cfg(feature = "python")]
pub mod training;

use std::sync::LazyLock;

use fearless_simd::Simd;

use crate::error::{Result, check_range};
use crate::numeric::block::{BLOCK_LEN, Block};
use crate::numeric::clamp;
use crate::numeric::lanes::vectorized;
use crate::stream::{Forecast, Learner, Level, Stream, Support, Units};
use baseline::Decomposition;
pub use distribution::Distribution;
use distribution::{KNOT_COUNT, LEVELS};
use extrapolation::ExtrapolationLimits;
use intermittent::StationaryDemand;
pub(crate) use interruption::Poller;
use marginal::{Domain, Effect, MAX_MODERATE_TILT, MAX_TILT, Marginal};
use mixture::Mixture;
use network::Network;
use problem::Problem;
use series::{MIN_VALUE_COUNT, Series};

/// The maximum `horizon` of a forecast.
pub const MAX_HORIZON: usize = 100_000;

/// After this many errors, the one-step interval is as accurate as the network's, and much faster.
const MIN_CALIBRATION_COUNT: u32 = 256;
/// The maximum factor by which the one-step interval widens, where the network cannot be used.
const MAX_FALLBACK_GROWTH: f64 = 3.0;
/// How far the network's quantiles may be tilted towards its separate estimate of the mean.
const MAX_NETWORK_TILT: f64 = 1.0;

impl<L: Learner> Stream<L> {
    /// Forecasts the next `horizon` means, with prediction intervals of nominal coverage `level`.
    ///
    /// `x` holds one row of covariates per step. The call does not affect later results.
    pub fn forecast(&mut self, horizon: usize, x: &[f64], level: f64) -> Result<Forecast> {
        Level::new(level)?;
        self.predict_distribution(horizon, x)?
            .compute_intervals(level)
    }

    /// Returns the quantiles at `levels` of the next `horizon` values, with one row per step.
    pub fn quantiles(&mut self, horizon: usize, x: &[f64], levels: &[f64]) -> Result<Vec<f64>> {
        self.predict_distribution(horizon, x)?.quantiles(levels)
    }

    /// Samples `count` joint paths of `horizon` values, one row per path, to estimate
    /// sums or maxima.
    pub fn sample(
        &mut self,
        horizon: usize,
        x: &[f64],
        count: usize,
        seed: u64,
    ) -> Result<Vec<f64>> {
        self.sample_interruptible(horizon, x, count, seed, &mut Poller::default())
    }

    pub(crate) fn sample_interruptible(
        &mut self,
        horizon: usize,
        x: &[f64],
        count: usize,
        seed: u64,
        poller: &mut Poller,
    ) -> Result<Vec<f64>> {
        let (problem, distribution) = self.compute_distribution(horizon, x, poller)?;
        paths::sample_paths(
            &distribution,
            problem.series.as_ref(),
            problem.gap,
            count,
            seed,
            poller,
        )
    }

    /// Returns the predictive distribution of the next `horizon` values. It provides means,
    /// intervals and quantiles at the cost of one forecast.
    pub fn predict_distribution(&mut self, horizon: usize, x: &[f64]) -> Result<Distribution> {
        self.predict_distribution_interruptible(horizon, x, &mut Poller::default())
    }

    pub(crate) fn predict_distribution_interruptible(
        &mut self,
        horizon: usize,
        x: &[f64],
        poller: &mut Poller,
    ) -> Result<Distribution> {
        if horizon == 1 && x.is_empty() {
            self.check_rows(horizon, x)?;
            let support = self.resolve_support();
            if let Some(marginal) = self.get_one_step_marginal(support) {
                let (path, domain) = ([self.predict_scaled(x)], Self::get_domain(support));
                return self.finish_distribution(
                    Mixture::from_iter([marginal]),
                    domain,
                    &path,
                    poller,
                );
            }
        }
        Ok(self.compute_distribution(horizon, x, poller)?.1)
    }

    /// Forecasts `horizon` values by feeding each one-step prediction back as an observation.
    /// It is much faster than `forecast`, and less accurate.
    pub fn recursive_forecast(&mut self, horizon: usize, x: &[f64]) -> Result<Vec<f64>> {
        self.check_horizon(horizon, x)?;
        let path = problem::simulate_path(self, horizon, x);
        Ok(path
            .into_iter()
            .map(|value| self.select_prediction(self.to_support(value)))
            .collect())
    }

    fn check_horizon(&self, horizon: usize, x: &[f64]) -> Result<()> {
        check_range("horizon", horizon, 1..=MAX_HORIZON)?;
        self.check_rows(horizon, x).map(drop)
    }

    /// Returns the distribution, and the problem that the network solved for it.
    fn compute_distribution(
        &mut self,
        horizon: usize,
        x: &[f64],
        poller: &mut Poller,
    ) -> Result<(Problem, Distribution)> {
        self.check_horizon(horizon, x)?;
        let (problem, mixture, domain) = match x.is_empty() {
            true => self.predict_mixture(horizon, poller)?,
            false => self.predict_with_covariates(horizon, x, poller)?,
        };
        let own_path =
            (L::HAS_OWN_MEAN && !x.is_empty()).then(|| problem::simulate_path(self, horizon, x));
        let path = own_path.as_ref().unwrap_or(&problem.path);
        let mut distribution = self.finish_distribution(mixture, domain, path, poller)?;
        if let Some(new_level) = self.estimate_new_level() {
            let support = self.include_excursion(self.resolve_support());
            distribution.add_new_level(&new_level, Self::get_domain(support));
        }
        Ok((problem, distribution))
    }

    /// Forecasts the baseline, and applies the effects of the covariates to it.
    fn predict_with_covariates(
        &self,
        horizon: usize,
        x: &[f64],
        poller: &mut Poller,
    ) -> Result<(Problem, Mixture, Domain)> {
        let Decomposition {
            mut baseline,
            effects,
        } = Decomposition::new(self, horizon, x)?;
        let mut domain = Self::get_domain(self.resolve_support());
        if effects.is_none() {
            baseline.support.bounds = self.support.bounds;
        }
        let (problem, mut mixture, baseline_domain) = baseline.predict_mixture(horizon, poller)?;
        // Without the effects, a value can be extreme that was not so to the stream.
        if let Some(new_level) = baseline.estimate_new_level() {
            mixture.add_new_level(&new_level);
        }
        let Some(effects) = effects else {
            (domain.limits, domain.is_integer) = (
                baseline_domain.limits,
                domain.is_integer && problem.series.is_some(),
            );
            return Ok((problem, mixture, domain));
        };
        let means: Vec<f64> = mixture.iterate_steps().map(mixture::compute_mean).collect();
        mixture.apply_effect(|step| Effect {
            scale: 1.0 + effects[step].total.gain,
            offset: effects[step].total.offset,
            variance: effects[step].compute_variance(means[step]),
        });
        Ok((problem, mixture, domain))
    }

    /// Forecasts a stream without covariates, as a single scenario.
    fn predict_mixture(
        &mut self,
        horizon: usize,
        poller: &mut Poller,
    ) -> Result<(Problem, Mixture, Domain)> {
        let problem = Problem::new(self, horizon);
        let (first, mut domain) = (
            self.get_one_step_marginal(problem.support),
            Self::get_domain(problem.support),
        );
        if first.is_none() {
            domain.limits = problem.compute_limits(&self.units);
            // Rounding would collapse the interval of a series that has not varied yet.
            domain.is_integer &= problem.series.is_some();
        }
        let Some(series) = &problem.series else {
            let mixture = self.extrapolate_one_step_model(&problem.path, horizon);
            return Ok((problem, mixture, domain));
        };
        let units = self.units.origin_and_unit();
        let mut marginals = vectorized!(simd => predict_with_network(simd, &problem, series, horizon, units, poller))?;
        if let Some(marginal) = first {
            marginals[0] = marginal;
        }
        Ok((problem, marginals.into_iter().collect(), domain))
    }

    /// `path` holds the one-step model's recursive predictions, in model units.
    fn finish_distribution(
        &self,
        mixture: Mixture,
        domain: Domain,
        path: &[f64],
        poller: &mut Poller,
    ) -> Result<Distribution> {
        let to_user_units = |&value: &f64| self.to_support(value);
        let own_means: Option<Vec<f64>> =
            L::HAS_OWN_MEAN.then(|| path.iter().map(to_user_units).collect());
        Distribution::new(mixture, domain, own_means.as_deref(), poller)
    }

    fn get_domain(support: Support) -> Domain {
        Domain {
            limits: support.limits(),
            is_integer: support.is_integer() && !L::HAS_OWN_MEAN,
        }
    }

    /// Returns the one-step model's distribution, if it is calibrated and can replace the network's
    /// first step. It cannot represent a point mass at 0.
    fn get_one_step_marginal(&mut self, support: Support) -> Option<Marginal> {
        let is_calibrated = self.intervals.count >= MIN_CALIBRATION_COUNT && self.gap == 0;
        (is_calibrated && !support.is_zero_inflated() && self.has_balanced_errors()).then(|| {
            let (prediction, offsets) = self.predict_one_step_offsets();
            self.build_one_step_marginal(prediction, offsets)
        })
    }

    /// Returns whether the recent predictions were near the median. Recurring spikes pull them away.
    fn has_balanced_errors(&self) -> bool {
        let errors = self.history.errors().iter();
        let (mut balance, mut count) = (0_i32, 0);
        for &error in errors.take(MIN_CALIBRATION_COUNT as usize) {
            balance += i32::from(error > 0.0) - i32::from(error < 0.0);
            count += i32::from(!error.is_nan());
        }
        2 * balance.abs() <= count
    }

    /// Returns the next prediction and the error quantiles at `LEVELS`, in model units.
    fn predict_one_step_offsets(&mut self) -> (f64, [f64; KNOT_COUNT]) {
        static COVERAGES: LazyLock<[Option<Level>; KNOT_COUNT]> =
            LazyLock::new(|| LEVELS.map(|level| Level::new((2.0 * level - 1.0).abs()).ok()));
        let prediction = self.predict_scaled(&[]);
        // If every value equals a limit, so does the mean, which only a point mass allows.
        let min_repeats = self.intervals.count.max(MIN_VALUE_COUNT as u32) - 1;
        let (mean, (low, high)) = (self.to_support(prediction), self.support.limits());
        let scale = match (mean == low || mean == high) && self.units.repeats() >= min_repeats {
            true => 0.0,
            false => self.predict_error_scale(prediction),
        };
        let offsets = std::array::from_fn(|knot| {
            let (below, above) =
                COVERAGES[knot].map_or((0.0, 0.0), |level| self.compute_offsets(scale, level));
            if LEVELS[knot] < 0.5 { below } else { above }
        });
        (prediction, offsets)
    }

    fn build_one_step_marginal(&self, prediction: f64, offsets: [f64; KNOT_COUNT]) -> Marginal {
        let knots = offsets.map(|offset| self.units.inverse_transform(prediction + offset));
        Marginal::new(knots, self.to_support(prediction), MAX_MODERATE_TILT)
    }

    /// The fallback for constant or very short series: widens the one-step interval as for
    /// a random walk.
    fn extrapolate_one_step_model(&mut self, path: &[f64], horizon: usize) -> Mixture {
        let offsets = self.predict_one_step_offsets().1;
        let build_marginal = |step: usize| {
            let growth = ((step + 1) as f64).sqrt().min(MAX_FALLBACK_GROWTH);
            let prediction = path[step.min(path.len() - 1)];
            self.build_one_step_marginal(prediction, offsets.map(|offset| growth * offset))
        };
        (0..horizon).map(build_marginal).collect()
    }
}

/// Returns the marginal of each step in the user's units, which are `origin + unit` · model units.
fn predict_with_network<S: Simd>(
    simd: S,
    problem: &Problem,
    series: &Series,
    horizon: usize,
    (origin, unit): (f64, f64),
    poller: &mut Poller,
) -> Result<Vec<Marginal>> {
    let (mut extractor, mut network) = (
        problem.create_extractor(simd, series, unit),
        Network::new(simd),
    );
    let limits = ExtrapolationLimits::new(series);
    let stationary_demand = StationaryDemand::estimate(series);
    let to_user_units = |value: f64| origin + unit * value;
    let mut marginals = Vec::with_capacity(horizon);
    for block_start in (0..problem.gap + horizon).step_by(BLOCK_LEN) {
        poller.poll()?;
        let features = extractor.extract_next_block();
        if block_start + BLOCK_LEN <= problem.gap {
            continue;
        }
        let prediction = network.predict(features, problem.floor);
        for step in
            block_start.max(problem.gap)..(block_start + BLOCK_LEN).min(problem.gap + horizon)
        {
            let read_lane = |block: &Block<S>| series.inverse_transform(block[step - block_start]);
            let knots = limits.limit_knots(prediction.quantiles.each_ref().map(read_lane), step);
            let (knots, mean, max_tilt) = match &stationary_demand {
                Some(demand) => (demand.blend_knots(knots), demand.mean, MAX_TILT),
                None => {
                    let mean = clamp(
                        read_lane(&prediction.mean),
                        limits.compute_median_limits(step),
                    );
                    (knots, mean, MAX_NETWORK_TILT)
                }
            };
            marginals.push(Marginal::new(
                knots.map(to_user_units),
                to_user_units(mean),
                max_tilt,
            ));
        }
    }
    Ok(marginals)
}
