//! Samples joint paths with a Gaussian copula. Each step keeps its marginal distribution. The
//! correlation between steps is that of the forecast errors of an exponentially smoothed level
//! plus an autoregression. Each path draws its smoothing gain from its posterior.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::candidates::autoregression::{MAX_FIT_LEN, fit_burg};
use super::distribution::{Distribution, check_output_size};
use super::interruption::Poller;
use super::series::Series;
use crate::error::Result;
use crate::numeric::block::mean;
use crate::numeric::clamp;
use crate::numeric::lanes::dot;

/// The smoothing gains and their prior weights. The two ends, a constant level and a random walk,
/// weigh more than each of the similar gains between them.
const GAINS: [(f64, f64); 7] = [
    (0.0, 4.0),
    (0.01, 1.0),
    (0.02, 1.0),
    (0.05, 1.0),
    (0.12, 1.0),
    (0.35, 1.0),
    (1.0, 4.0),
];
/// The maximum number of missing values before the first step that are simulated.
const MAX_GAP: usize = 1024;
/// The number of leading steps from which the attenuation of correlations is estimated.
const PROBE_STEP_COUNT: usize = 14;

/// A model of the forecast errors of the seasonally adjusted series.
struct ErrorModel {
    gain: f64,
    /// The autoregressive coefficients of the deviations from the level, oldest lag first.
    coefficients: Vec<f64>,
    /// The logarithm of the posterior probability, up to a constant.
    log_weight: f64,
}

impl ErrorModel {
    fn fit(values: &[f32], (gain, prior_weight): (f64, f64)) -> Self {
        let mut level = values[0];
        let compute_deviation = |(index, value): (usize, &f32)| {
            let deviation = value - level;
            level += deviation * (gain as f32).max(1.0 / (index + 1) as f32);
            deviation
        };
        let deviations: Vec<f32> = values
            .iter()
            .enumerate()
            .skip(1)
            .map(compute_deviation)
            .collect();
        let centre = mean(&deviations);
        let coefficients = fit_burg(&deviations, centre).into_iter().rev();
        let coefficients: Vec<f64> = coefficients.map(f64::from).collect();
        let mut centred = vec![0.0; coefficients.len()];
        centred.extend(
            deviations
                .iter()
                .map(|deviation| f64::from(deviation - centre)),
        );
        let square_innovation = |window: &[f64]| {
            let innovation = window[coefficients.len()] - dot(&coefficients, window);
            innovation * innovation
        };
        let windows = centred.windows(coefficients.len() + 1);
        let sum_of_squares = windows.map(square_innovation).sum::<f64>() + 1e-30;
        Self {
            gain,
            log_weight: libm::log(prior_weight)
                - 0.5 * deviations.len() as f64 * libm::log(sum_of_squares),
            coefficients,
        }
    }
}

/// An `ErrorModel` on the normal scores of a distribution.
struct Copula<'a> {
    coefficients: &'a [f64],
    /// The fraction of each step's deviation that persists in the level.
    gain: f64,
    /// The standard deviation of the error at each step.
    stds: Vec<f64>,
    /// The deviations of the last path, after one leading zero per lag.
    deviations: Vec<f64>,
}

impl<'a> Copula<'a> {
    fn new(coefficients: &'a [f64], gain: f64, step_count: usize) -> Self {
        let mut copula = Self {
            coefficients,
            gain,
            stds: Vec::new(),
            deviations: Vec::new(),
        };
        // The small shocks keep a decaying response out of the slow subnormal range.
        let impulse = (0..step_count).map(|step| if step == 0 { 1.0 } else { 1e-100 });
        let mut variance = 0.0;
        let accumulate_std = |response: f64| {
            variance += response * response;
            variance.sqrt()
        };
        copula.stds = copula
            .filter_shocks(impulse)
            .into_iter()
            .map(accumulate_std)
            .collect();
        copula
    }

    /// Returns the forecast errors that `shocks` cause.
    fn filter_shocks(&mut self, shocks: impl Iterator<Item = f64>) -> Vec<f64> {
        self.deviations.clear();
        self.deviations.resize(self.coefficients.len(), 0.0);
        let mut level = 0.0;
        let compute_error = |(step, shock): (usize, f64)| {
            let deviation = shock + dot(self.coefficients, &self.deviations[step..]);
            let deviation = deviation.clamp(-1e100, 1e100);
            self.deviations.push(deviation);
            let error = level + deviation;
            level += self.gain * deviation;
            error
        };
        shocks.enumerate().map(compute_error).collect()
    }
}

/// Samples `count` paths of `distribution`, one row each. `series` is its history, and `gap` values
/// were missing just before the first step.
pub fn sample_paths(
    distribution: &Distribution,
    series: Option<&Series>,
    gap: usize,
    count: usize,
    seed: u64,
    poller: &mut Poller,
) -> Result<Vec<f64>> {
    let (horizon, gap) = (distribution.mean().len(), gap.min(MAX_GAP));
    check_output_size("n_samples", count, horizon)?;
    let models = fit_error_models(series);
    let max_log_weight = models
        .iter()
        .map(|model| model.log_weight)
        .fold(f64::MIN, f64::max);
    let mut total_weight = 0.0;
    let accumulate_weight = |model: &ErrorModel| {
        total_weight += libm::exp(model.log_weight - max_log_weight);
        total_weight
    };
    let cumulative_weights: Vec<f64> = models.iter().map(accumulate_weight).collect();

    // Rounding and skew weaken a correlation, so that of the normal scores must be stronger.
    let attenuation = compute_squared_normal_correlation(distribution);
    let amplify =
        |correlation: f64| correlation / (attenuation + (1.0 - attenuation) * correlation);
    // The estimation error of the level, or of the event rate, is common to all steps.
    let level_variance = amplify(series.map_or(0.0, |series| 1.0 / series.len as f64));
    let (level_weight, step_weight) = (level_variance.sqrt(), (1.0 - level_variance).sqrt());
    let mut copulas: Vec<Copula> = (models.iter())
        .map(|model| Copula::new(&model.coefficients, amplify(model.gain), gap + horizon))
        .collect();

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut uniform_rng = rng.clone();
    uniform_rng.jump();
    let mut sample_uniform = || uniform_rng.next_u64() as f64 / u64::MAX as f64;
    let mut normals = std::iter::repeat_with(|| sample_normal_pair(&mut rng)).flatten();
    let mut paths = Vec::with_capacity(count * horizon);
    for _ in 0..count {
        poller.poll()?;
        let model_draw = sample_uniform() * total_weight;
        let copula =
            &mut copulas[cumulative_weights.partition_point(|&weight| weight < model_draw)];
        let errors = copula.filter_shocks(normals.by_ref().take(gap + horizon));
        let level_error = level_weight * normals.next().unwrap_or_default();
        let levels = (errors.iter().zip(&copula.stds).skip(gap))
            .map(|(error, std)| compute_normal_cdf(level_error + step_weight * error / std));
        paths.extend(distribution.compute_path(sample_uniform(), levels));
    }
    Ok(paths)
}

/// Fits one model per gain. Without a series, the errors are a random walk.
fn fit_error_models(series: Option<&Series>) -> Vec<ErrorModel> {
    let Some(series) = series else {
        return vec![ErrorModel {
            gain: 1.0,
            coefficients: Vec::new(),
            log_weight: 0.0,
        }];
    };
    let adjusted = subtract_season(series);
    let values = &adjusted[adjusted.len().saturating_sub(MAX_FIT_LEN)..];
    GAINS.map(|gain| ErrorModel::fit(values, gain)).into()
}

/// Returns the squared correlation between a value and its normal score, pooled over steps.
fn compute_squared_normal_correlation(distribution: &Distribution) -> f64 {
    const SPACING: f64 = 0.125;
    let means = distribution.mean();
    let (mut covariances, mut variance) = ([0.0; PROBE_STEP_COUNT], 0.0);
    for score in (-32..=32).map(|index| SPACING * f64::from(index)) {
        let weight = SPACING * libm::exp(-0.5 * score * score) / std::f64::consts::TAU.sqrt();
        let values = distribution.compute_path(0.5, std::iter::repeat(compute_normal_cdf(score)));
        for ((covariance, mean), value) in covariances.iter_mut().zip(means).zip(values) {
            *covariance += weight * score * (value - mean);
            variance += weight * (value - mean) * (value - mean);
        }
    }
    // `clamp` maps the NaN of a constant forecast to the lower limit.
    clamp(dot(&covariances, &covariances) / variance, (0.02, 1.0))
}

fn compute_normal_cdf(score: f64) -> f64 {
    0.5 * libm::erfc(-score * std::f64::consts::FRAC_1_SQRT_2)
}

/// Returns the recent values minus the mean pattern of the longest season with over four cycles.
fn subtract_season(series: &Series) -> Vec<f32> {
    let [short, long] = series.seasons.get_period_lengths();
    let period = if series.len > 4 * long { long } else { short };
    let values = series.get_recent_values(MAX_FIT_LEN.max(8 * period));
    // The pattern is estimated from differences, so that a trend does not bias it.
    let differences: Vec<f32> = values
        .array_windows()
        .map(|[previous, current]| current - previous)
        .collect();
    let compute_phase_mean = |phase: usize| {
        let differences: Vec<f32> = differences
            .iter()
            .skip(phase)
            .step_by(period)
            .copied()
            .collect();
        mean(&differences)
    };
    let phase_means: Vec<f32> = (0..period).map(compute_phase_mean).collect();
    let (drift, mut seasonal) = (mean(&phase_means), 0.0);
    let adjust = |(value, phase_mean): (&f32, &f32)| {
        let adjusted = value - seasonal;
        seasonal += phase_mean - drift;
        adjusted
    };
    values
        .iter()
        .zip(phase_means.iter().cycle())
        .map(adjust)
        .collect()
}

/// Samples two independent standard normal variates by Marsaglia's polar method.
fn sample_normal_pair(rng: &mut Xoshiro256PlusPlus) -> [f64; 2] {
    loop {
        let point = [(); 2].map(|()| (rng.next_u64() as i64) as f64 / i64::MAX as f64);
        let squared_radius = point[0] * point[0] + point[1] * point[1];
        if squared_radius > 0.0 && squared_radius < 1.0 {
            let factor = (-2.0 * libm::log(squared_radius) / squared_radius).sqrt();
            return point.map(|coordinate| coordinate * factor);
        }
    }
}
