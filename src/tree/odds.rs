//! The weight of a node relative to that of its subtree.
//!
//! The paper stores Γ (the node's performance) and F (its subtree's) at each node. Both underflow
//! within thousands of steps. Only the ratio Γ : F_lower · F_upper is needed: the odds of stopping
//! at the node when descending from the root.

use crate::numeric::{clamp_max, clamp_min};

/// The odds `stop · exp(excess) : descend`, a representation that never saturates or underflows.
#[derive(Debug, Clone, Copy)]
pub struct Odds {
    /// `stop` and `descend` sum to 1. Both are stored to avoid cancellation in 1 − p for p near 1.
    pub stop: f64,
    pub descend: f64,
    /// The log odds beyond the range of the probabilities. Its effect on them is below `NEGLIGIBLE`.
    pub excess: f64,
}

impl Odds {
    pub const EVEN: Self = Self {
        stop: 0.5,
        descend: 0.5,
        excess: 0.0,
    };
    const NEGLIGIBLE: f64 = 1e-50;
    const MIN_PROBABILITY: f64 = 1e-150;
    /// Bound on the log odds stored in the probabilities: the midpoint of the two limits above.
    const MAX_STORED_LOG_ODDS: f64 = 230.0;

    fn from_log_odds(log_odds: f64) -> Self {
        let clamped = log_odds.clamp(-Self::MAX_STORED_LOG_ODDS, Self::MAX_STORED_LOG_ODDS);
        let ratio = libm::exp(clamped);
        Self {
            stop: ratio / (1.0 + ratio),
            descend: 1.0 / (1.0 + ratio),
            excess: log_odds - clamped,
        }
    }

    fn compute_log_odds(self) -> f64 {
        libm::log(self.stop / self.descend) + self.excess
    }

    /// Returns the probability of descending to a child.
    pub fn descend_probability(self) -> f64 {
        self.descend
    }

    /// Returns the log probabilities of stopping and of descending.
    pub fn compute_log_probabilities(self) -> (f64, f64) {
        let log_odds = self.compute_log_odds();
        (
            -compute_log_sum_exp(0.0, -log_odds),
            -compute_log_sum_exp(0.0, log_odds),
        )
    }

    /// Updates the odds by Bayes' rule, and returns the marginal likelihood.
    #[inline(always)]
    pub(super) fn apply_likelihoods(
        &mut self,
        node_likelihood: f64,
        subtree_likelihood: f64,
    ) -> f64 {
        let (stop, descend) = (
            self.stop * node_likelihood,
            self.descend * subtree_likelihood,
        );
        let mixed = stop + descend;
        let inverse = 1.0 / mixed;
        (self.stop, self.descend) = (stop * inverse, descend * inverse);
        if !self.is_in_range() {
            self.renormalize_probabilities();
        }
        mixed
    }

    /// Like `apply_likelihoods`, but in log space, for likelihoods that would underflow.
    #[cold]
    pub(super) fn apply_log_likelihoods(
        &mut self,
        node_log_likelihood: f64,
        subtree_log_likelihood: f64,
    ) -> f64 {
        let (stop, descend) = self.compute_log_probabilities();
        *self = Self::from_log_odds(
            self.compute_log_odds() + (node_log_likelihood - subtree_log_likelihood),
        );
        compute_log_sum_exp(stop + node_log_likelihood, descend + subtree_log_likelihood)
    }

    /// Clamps both probabilities to at least `min_probability`, and shrinks the log odds by a
    /// fraction of about `rate`, so that the weights can adapt after a change.
    #[inline(always)]
    pub fn apply_forgetting(&mut self, min_probability: f64, rate: f64) {
        const LOG_PER_BIT: f64 = std::f64::consts::LN_2 / (1u64 << 52) as f64;
        let [stop, descend] = [self.stop, self.descend].map(|probability| {
            clamp_max(
                clamp_min(probability, min_probability),
                1.0 - min_probability,
            )
        });
        let approximate_log_odds =
            (stop.to_bits() as i64 - descend.to_bits() as i64) as f64 * LOG_PER_BIT;
        let shift = rate * approximate_log_odds * stop * descend;
        *self = Self {
            stop: stop - shift,
            descend: descend + shift,
            excess: 0.0,
        };
    }

    #[inline(always)]
    fn is_in_range(self) -> bool {
        let min_probability = clamp_max(self.stop, self.descend);
        min_probability > Self::MIN_PROBABILITY
            && min_probability * self.excess.abs() < Self::NEGLIGIBLE
    }

    #[cold]
    fn renormalize_probabilities(&mut self) {
        *self = Self::from_log_odds(self.compute_log_odds());
    }

    pub(super) fn is_valid(self) -> bool {
        let sums_to_one = (self.stop + self.descend - 1.0).abs() < 1e-9;
        self.stop.min(self.descend) > Self::MIN_PROBABILITY
            && sums_to_one
            && self.excess.is_finite()
    }
}

fn compute_log_sum_exp(a: f64, b: f64) -> f64 {
    a.max(b) + libm::log1p(libm::exp(-(a - b).abs()))
}
