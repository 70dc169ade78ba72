//! Combines the members' predictions, with weights that depend on the volatility regime.

use super::members::LINEAR;
use super::mixer::{Mixer, PerMember};
use super::noise::Noise;
use super::tuning::TUNING;
use crate::error::{Result, ensure_valid_state};
use crate::numeric::lanes::{as_flattened, vectorized};
use crate::numeric::{clamp_max, clamp_min};

#[derive(Debug, Clone)]
pub struct Mixers {
    pub overall: Mixer,
    /// Mixers for the low- and high-volatility regimes, whose best members differ.
    pub by_regime: [Mixer; 2],
    /// Running mean of (target − mixture) / (linear − mixture), over steps where the denominator is
    /// large. Only the linear member has seasonal terms, so only it predicts periodic spikes.
    pub linear_skill: f64,
}

impl Mixers {
    pub fn new(count: usize) -> Self {
        Self {
            overall: Mixer::new(count),
            by_regime: [Mixer::new(count), Mixer::new(count)],
            linear_skill: 0.0,
        }
    }

    fn get_regime_mixer(&self, noise: &Noise) -> &Mixer {
        &self.by_regime[usize::from(noise.is_volatile())]
    }

    /// Returns each member's weight, excluding the linear member's spike correction.
    pub fn weights(&self, noise: &Noise) -> impl Iterator<Item = f64> {
        let pairs = as_flattened(&self.overall.weights)
            .iter()
            .zip(as_flattened(&self.get_regime_mixer(noise).weights));
        pairs.map(|(overall, in_regime)| overall + TUNING.regime_weight * (in_regime - overall))
    }

    /// Returns the linear prediction minus `overall`, if that exceeds the deviation threshold.
    #[inline(always)]
    fn compute_linear_deviation(
        overall: f64,
        predictions: &PerMember,
        noise: &Noise,
    ) -> Option<f64> {
        let deviation = as_flattened(predictions)[LINEAR] - overall;
        (deviation * deviation > TUNING.linear_deviation_threshold * noise.baseline)
            .then_some(deviation)
    }

    /// Returns whether the linear member deviates from the mixture and is closer to `target`.
    #[inline(always)]
    pub fn is_linear_member_closer(
        &self,
        predictions: &PerMember,
        target: f64,
        noise: &Noise,
    ) -> bool {
        let overall = self.overall.mix_predictions(predictions);
        Self::compute_linear_deviation(overall, predictions, noise)
            .is_some_and(|deviation| (target - overall) / deviation > 0.5)
    }

    #[inline(always)]
    pub fn mix_predictions(&self, predictions: &PerMember, noise: &Noise) -> f64 {
        let overall = self.overall.mix_predictions(predictions);
        // A rare regime has stale weights, so its effect on the mixture is clipped.
        let max_shift = 2.0 * noise.recent.sqrt();
        let shift = clamp_max(
            clamp_min(
                self.get_regime_mixer(noise).mix_predictions(predictions) - overall,
                -max_shift,
            ),
            max_shift,
        );
        let mix = overall + TUNING.regime_weight * shift;
        match Self::compute_linear_deviation(overall, predictions, noise) {
            Some(deviation) => {
                mix + (3.0 * self.linear_skill - 1.5).clamp(0.0, 1.0) * (overall + deviation - mix)
            }
            None => mix,
        }
    }

    /// Updates the mixers. `variance` is the expected variance of the error.
    pub fn update(&mut self, predictions: &PerMember, target: f64, noise: &Noise, variance: f64) {
        let overall = self.overall.mix_predictions(predictions);
        if let Some(deviation) = Self::compute_linear_deviation(overall, predictions, noise) {
            let fraction = ((target - overall) / deviation).clamp(1e-9, 1.0);
            self.linear_skill += TUNING.linear_skill_rate * (fraction - self.linear_skill);
        }
        vectorized!(simd => {
            self.overall.update(simd, predictions, target, variance);
            self.by_regime[usize::from(noise.is_volatile())].update(simd, predictions, target, variance);
        });
    }

    pub fn validate(&self, count: usize) -> Result<()> {
        ensure_valid_state((0.0..=1.0).contains(&self.linear_skill), "mixer")?;
        self.by_regime
            .iter()
            .chain([&self.overall])
            .try_for_each(|mixer| mixer.validate(count))
    }
}
