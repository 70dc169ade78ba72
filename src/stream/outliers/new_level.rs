//! The explanation that an excursion persists, and its mixture with the explanation that it ends.

use std::f64::consts::FRAC_PI_2;

use super::excursion::Excursion;
use crate::error::MAX_MAGNITUDE;
use crate::numeric::{clamp, clamp_max, clamp_min};

/// The forecast if the excursion persists, as a function of the model's forecast, which assumes
/// that it ends. In the user's units.
#[derive(Debug, Clone, Copy)]
pub struct NewLevel {
    /// The probability of this explanation.
    pub weight: f64,
    /// The model's prediction `p` corresponds to `offset + gain · p`.
    pub offset: f64,
    pub gain: f64,
    /// The expected error magnitude.
    pub error_scale: f64,
    /// The part of it that the model's errors, multiplied by `gain`, account for.
    pub inherited_scale: f64,
    /// The bounds of the point forecast.
    pub limits: (f64, f64),
}

/// An observed value of an excursion, and the model's prediction of it.
pub type Observation = (f64, f64);

impl NewLevel {
    /// Estimates the level from `observations`, oldest first, of which there is at least one.
    /// `variation_ratio` is the result of `estimate_variation_ratio`.
    pub fn estimate(
        excursion: &Excursion,
        observations: &[Observation],
        variation_ratio: f64,
        limits: (f64, f64),
    ) -> Self {
        /// The smoothing rate of the level: a compromise between white noise and a random walk.
        const MIN_RATE: f64 = 0.4;
        /// The uncertainty of the level after one value, as a fraction of the jump.
        const JUMP_FRACTION: f64 = 0.15;
        let (last_value, last_prediction) = observations[observations.len() - 1];
        // More noise is no evidence of a larger seasonal pattern, but a higher level is.
        let max_gain = clamp_min((last_value / last_prediction).abs(), 1.0);
        let gain = clamp_max(variation_ratio, max_gain);
        let (mut offset, mut error_sum, mut error_weight) = (0.0, 0.0, 0.0);
        let (mut prior_weight, mut jump_scale) = (4.0, 4.0 * JUMP_FRACTION * excursion.jump.abs());
        for (index, (value, prediction)) in observations.iter().enumerate() {
            let error = value - gain * prediction - offset;
            offset += clamp_min(1.0 / (index + 1) as f64, MIN_RATE) * error;
            if index > 0 {
                error_sum = 0.85 * error_sum + error.abs();
                error_weight = 0.85 * error_weight + 1.0;
            }
            (prior_weight, jump_scale) = (0.6 * prior_weight, 0.25 * jump_scale);
        }
        let mean_error =
            (error_sum + prior_weight * excursion.error_scale) / (error_weight + prior_weight);
        // The odds grow as a power of the duration, and are even at the second value.
        let duration = f64::from(excursion.count) + 1.0;
        let odds = duration * duration * duration / 28.0;
        let error_scale = mean_error * (1.0 + 1.0 / observations.len() as f64) + jump_scale;
        Self {
            weight: odds / (1.0 + odds),
            offset,
            gain,
            error_scale,
            inherited_scale: gain * excursion.error_scale,
            limits,
        }
    }

    /// Returns the prediction at the new level that corresponds to the model's `prediction`.
    pub fn map_prediction(&self, prediction: f64) -> f64 {
        self.offset + self.gain * prediction
    }

    /// Returns the error variance to add to that of the model's forecast, multiplied by `gain`.
    pub fn compute_excess_variance(&self) -> f64 {
        // For Gaussian errors, the variance is π/2 times the squared mean magnitude.
        let excess_scale = clamp_min(self.error_scale - self.inherited_scale, 0.0);
        clamp_max(
            FRAC_PI_2 * excess_scale * (self.error_scale + self.inherited_scale),
            f64::MAX,
        )
    }

    /// Returns the mean of both explanations, given the model's `prediction`.
    pub fn compute_mixture_mean(&self, prediction: f64) -> f64 {
        prediction + self.weight * (self.map_prediction(prediction) - prediction)
    }

    /// Returns the point forecast of the more probable explanation. The mixture's mean would give
    /// one extreme value unbounded influence.
    pub fn select_prediction(&self, prediction: f64) -> f64 {
        match self.weight > 0.5 {
            true => clamp(self.map_prediction(prediction), self.limits),
            false => prediction,
        }
    }

    /// Returns the mixture's quantile at `level`, given each explanation's quantile function.
    pub fn compute_mixture_quantile(
        &self,
        level: f64,
        old_quantile: impl Fn(f64) -> f64,
        new_quantile: impl Fn(f64) -> f64,
    ) -> f64 {
        // Bisect on the probability that the old level contributes to `level`.
        let (mut low, mut high) = (
            clamp_min(level - self.weight, 0.0),
            clamp_max(level, 1.0 - self.weight),
        );
        let compute_quantiles = |probability: f64| {
            (
                old_quantile(probability / (1.0 - self.weight)),
                new_quantile((level - probability) / self.weight),
            )
        };
        let (min_probability, max_probability) = (low, high);
        for _ in 0..32 {
            let middle = 0.5 * (low + high);
            let (old, new) = compute_quantiles(middle);
            *(if old < new { &mut low } else { &mut high }) = middle;
        }
        // At either end, one explanation lies wholly on one side of the quantile.
        let (old, new) = compute_quantiles(0.5 * (low + high));
        let is_new = (low == min_probability && level <= self.weight)
            || (high == max_probability && level > 1.0 - self.weight);
        if is_new { new } else { old }
    }
}

/// Returns the ratio of the variation in `observations` to that at the old level, shrunk to 1 where
/// chance explains the difference. `mean_abs_change` is the old level's.
pub fn estimate_variation_ratio(
    excursion: &Excursion,
    observations: &[Observation],
    mean_abs_change: f64,
) -> f64 {
    let (mut observed, mut predicted) = (0.0, f64::MIN_POSITIVE);
    for [(value, prediction), (next_value, next_prediction)] in observations.array_windows() {
        observed += (next_value - value).abs();
        predicted += libm::hypot(next_prediction - prediction, 1.2 * excursion.error_scale);
    }
    if observed == 0.0 {
        return 0.0;
    }
    // Predictions flatten during a gap, so the mean change is a second estimate of the variation.
    let change_count = (observations.len() - 1) as f64;
    let mean_variation = change_count * mean_abs_change;
    let range = (predicted.min(mean_variation), predicted.max(mean_variation));
    let ratio = clamp_max(observed / clamp(observed, range), MAX_MAGNITUDE);
    let log_ratio = libm::log(clamp_min(ratio, f64::MIN_POSITIVE));
    let shrinkage = clamp_min(1.0 - 5.0 / (change_count * log_ratio * log_ratio), 0.0);
    libm::exp(shrinkage * log_ratio)
}
