//! Expert aggregation by polynomial weights with per-member rates (ML-Poly), with forgetting.

use fearless_simd::prelude::*;

use super::members::MAX_MEMBERS;
use super::tuning::TUNING;
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::clamp_min;
use crate::numeric::lanes::{
    LANE_COUNT, Lanes, PREFIX_MASKS, as_flattened, as_flattened_mut, dot, sum_by,
};

/// One value per member, padded to a multiple of the SIMD width.
pub type PerMember = [Lanes; MAX_MEMBERS.div_ceil(LANE_COUNT)];

#[derive(Debug, Clone, Default)]
pub struct Mixer {
    pub count: usize,
    /// Each member's discounted cumulative regret, and its discounted sum of squared regrets.
    pub regrets: PerMember,
    pub squares: PerMember,
    /// The weights sum to 1, and are 0 in the padding lanes.
    pub weights: PerMember,
}

impl Mixer {
    /// Creates a mixer with uniform weights for `count` members.
    pub fn new(count: usize) -> Self {
        let mut mixer = Self {
            count,
            ..Self::default()
        };
        as_flattened_mut(&mut mixer.weights)[..count].fill(1.0 / count as f64);
        mixer
    }

    #[inline(always)]
    pub fn mix_predictions(&self, predictions: &PerMember) -> f64 {
        dot(as_flattened(&self.weights), as_flattened(predictions))
    }

    /// Updates the regrets and weights. `noise_variance` is the expected variance of the error.
    #[inline(always)]
    pub fn update<S: Simd>(
        &mut self,
        simd: S,
        predictions: &PerMember,
        target: f64,
        noise_variance: f64,
    ) {
        let mix = self.mix_predictions(predictions);
        let error = mix - target;
        let disagreement = as_flattened(predictions)
            .iter()
            .fold(0.0, |maximum, prediction| {
                clamp_min((mix - prediction) * (mix - prediction), maximum)
            });
        let variance = noise_variance
            + TUNING.mixer_error_weight * error * error
            + TUNING.mixer_disagreement_weight * disagreement;
        let decay = 1.0 - 1.0 / TUNING.mixer_memory;
        // When the mixture is nearly exact, all regrets may be negative. Inertia then keeps the
        // weights from reverting to uniform, which would include inaccurate members.
        let inertia = if disagreement > 1e6 * noise_variance {
            0.01
        } else {
            0.0
        };
        for (block, predictions) in predictions.iter().enumerate() {
            let regrets = (-predictions.load(simd) + mix) * (error / variance);
            // The 1e-100 terms keep decaying values out of the subnormal range, which is slow.
            let squares = self.squares[block].load(simd) * decay + regrets * regrets + 1e-100;
            let regrets = (self.regrets[block].load(simd) * decay + regrets + 1e-100)
                .max(squares.sqrt() * -TUNING.mixer_max_deficit);
            let member_mask = PREFIX_MASKS[self
                .count
                .saturating_sub(block * LANE_COUNT)
                .min(LANE_COUNT)]
            .load(simd);
            let min_weights = self.weights[block].load(simd) * inertia + 1e-12;
            self.regrets[block].store(regrets);
            self.squares[block].store(squares);
            self.weights[block].store(
                (regrets.max(0.0) / (squares + TUNING.mixer_prior_squares) + min_weights)
                    * member_mask,
            );
        }
        let inverse = 1.0 / sum_by(as_flattened(&self.weights), |weight| weight);
        for weights in &mut self.weights {
            weights.store(weights.load(simd) * inverse);
        }
    }

    pub fn validate(&self, count: usize) -> Result<()> {
        let finite = [&self.regrets, &self.squares, &self.weights]
            .iter()
            .all(|values| all_finite(as_flattened(*values)));
        ensure_valid_state(self.count == count && finite, "mixer")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::lanes::vectorized;

    #[test]
    fn weights_converge_to_optimum_and_track_changes() {
        let (mut mixer, mut predictions) = (Mixer::new(3), PerMember::default());
        for best in [[0.7, 0.3, 0.0], [0.0, 0.2, 0.8]] {
            for step in 0..10_000 {
                let [a, b, c, noise] =
                    [1.0, 2.0, 3.0, 4.0].map(|lane| (f64::from(step * step) * lane).sin());
                as_flattened_mut(&mut predictions)[..3].copy_from_slice(&[a, b, c]);
                let target = dot(&best, &[a, b, c]) + 0.3 * noise;
                vectorized!(simd => mixer.update(simd, &predictions, target, 0.05));
            }
            for (weight, best) in as_flattened(&mixer.weights).iter().zip(best) {
                assert!((weight - best).abs() < 0.1, "{:?}", mixer.weights);
            }
        }
    }
}
