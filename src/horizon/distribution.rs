//! The predictive distribution, from which means, intervals, quantiles and samples are derived.

use super::interruption::Poller;
use super::marginal::{Domain, compute_log_odds};
use super::mixture::{Mixture, QuantileFunction, compute_mean, select_marginal};
use crate::error::{Error, Result, check_memory};
use crate::numeric::clamp;
use crate::stream::{Forecast, Level, NewLevel};

pub const KNOT_COUNT: usize = 17;
pub const MEDIAN: usize = KNOT_COUNT / 2;
pub const LEVELS: [f64; KNOT_COUNT] = [
    0.001, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99, 0.999,
];

/// The predictive distribution of the next values, in the user's units.
#[derive(Debug, Clone)]
pub struct Distribution {
    mixture: Mixture,
    domain: Domain,
    mean: Vec<f64>,
}

impl Distribution {
    /// Restricts `mixture` to `domain`. `own_means` are those of a model whose mean is final.
    pub(super) fn new(
        mut mixture: Mixture,
        domain: Domain,
        own_means: Option<&[f64]>,
        poller: &mut Poller,
    ) -> Result<Self> {
        let (mut mean, mut nodes) = (Vec::new(), Vec::with_capacity(128));
        for (step, components) in mixture.iterate_steps_mut().enumerate() {
            poller.poll()?;
            let own_mean = own_means.map(|means| means[step]);
            for component in components
                .iter_mut()
                .filter(|component| component.weight > 0.0)
            {
                let marginal = &mut component.marginal;
                if let Some(mean) = own_mean {
                    marginal.impose_mean(mean, domain.admit_mean(mean), &mut nodes);
                } else {
                    marginal.mean = clamp(marginal.mean, domain.limits);
                    marginal.fit_tilt(domain, &mut nodes);
                }
            }
            mean.push(own_mean.unwrap_or_else(|| clamp(compute_mean(components), domain.limits)));
        }
        Ok(Self {
            mixture,
            domain,
            mean,
        })
    }

    /// Adds the scenario that an open excursion persists. `domain` admits the excursion's values.
    pub(super) fn add_new_level(&mut self, new_level: &NewLevel, domain: Domain) {
        self.mixture.add_new_level(new_level);
        self.domain.limits = domain.limits;
        self.domain.is_integer &= domain.is_integer;
        for mean in &mut self.mean {
            *mean = new_level.select_prediction(*mean);
        }
    }

    /// The expected value at each step. After an extreme value, it is that of the more probable
    /// explanation: the new level or the old one.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// Returns the quantiles at `levels`, with one row per step. Each level is from 0.001 to 0.999.
    pub fn quantiles(&self, levels: &[f64]) -> Result<Vec<f64>> {
        self.quantiles_interruptible(levels, &mut Poller::default())
    }

    pub(crate) fn quantiles_interruptible(
        &self,
        levels: &[f64],
        poller: &mut Poller,
    ) -> Result<Vec<f64>> {
        check_levels(levels, self.mean.len())?;
        self.compute_quantiles(levels, poller)
    }

    /// Returns the means, and the central prediction intervals of nominal coverage `level`.
    pub fn compute_intervals(&self, level: f64) -> Result<Forecast> {
        self.compute_intervals_interruptible(Level::new(level)?, &mut Poller::default())
    }

    pub(crate) fn compute_intervals_interruptible(
        &self,
        level: Level,
        poller: &mut Poller,
    ) -> Result<Forecast> {
        let quantiles = self.compute_quantiles(&[level.tail, 1.0 - level.tail], poller)?;
        let intervals = quantiles.as_chunks().0.iter();
        let (lower, upper) = intervals.map(|&[lower, upper]| (lower, upper)).unzip();
        Ok(Forecast {
            mean: self.mean.clone(),
            lower,
            upper,
        })
    }

    fn compute_quantiles(&self, levels: &[f64], poller: &mut Poller) -> Result<Vec<f64>> {
        let log_odds: Vec<f64> = levels.iter().copied().map(compute_log_odds).collect();
        let mut quantiles = Vec::with_capacity(self.mean.len() * levels.len());
        for (components, &mean) in self.mixture.iterate_steps().zip(&self.mean) {
            poller.poll()?;
            let (function, domain) = (
                QuantileFunction::new(components),
                self.domain.admit_mean(mean),
            );
            let compute_quantile = |&log_odds: &f64| domain.project(function.evaluate(log_odds));
            quantiles.extend(log_odds.iter().map(compute_quantile));
        }
        Ok(quantiles)
    }

    /// Returns one path: the quantiles at `levels`, one per step, in the scenario that the uniform
    /// variate `scenario_draw` selects.
    pub(super) fn compute_path(
        &self,
        scenario_draw: f64,
        levels: impl Iterator<Item = f64>,
    ) -> impl Iterator<Item = f64> {
        let steps = self.mixture.iterate_steps().zip(&self.mean).zip(levels);
        steps.map(move |((components, &mean), level)| {
            let marginal = select_marginal(components, scenario_draw);
            let latent = marginal.compute_quantile(compute_log_odds(level));
            self.domain.admit_mean(mean).project(latent)
        })
    }
}

/// The maximum number of values that one call returns (2 GB).
const MAX_OUTPUT_LEN: usize = 250_000_000;

pub(super) fn check_output_size(name: &str, count: usize, horizon: usize) -> Result<()> {
    if count.saturating_mul(horizon) > MAX_OUTPUT_LEN {
        let reason = format!(
            "requires {count} × {horizon} values, which exceeds the limit of {MAX_OUTPUT_LEN}"
        );
        return Err(Error::argument(name, reason));
    }
    check_memory(count * horizon * size_of::<f64>(), "the forecast")
}

fn check_levels(levels: &[f64], horizon: usize) -> Result<()> {
    // The tolerance accepts rounded levels such as 1 - 0.999.
    let range = LEVELS[0] - 1e-12..=LEVELS[KNOT_COUNT - 1] + 1e-12;
    match levels.iter().position(|level| !range.contains(level)) {
        Some(index) => Err(Error::argument(
            format_args!("q[{index}]"),
            format_args!("must be from 0.001 to 0.999, got {}", levels[index]),
        )),
        None => check_output_size("q", levels.len(), horizon),
    }
}
