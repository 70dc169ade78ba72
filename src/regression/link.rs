//! The two scales on which effects add: the values themselves, and their logarithm.

use serde::{Deserialize, Serialize};

use super::statistics::{compute_mean, compute_quantile, compute_range, iterate_observed};
use crate::error::MAX_MAGNITUDE;

pub const LINK_COUNT: usize = 2;
/// The shift of a series with values near 0, relative to the median of its positive values.
const MIN_SHIFT: f64 = 0.1;
/// The minimum factor of a multiplicative effect on a series with zeros.
const MIN_SHIFTED_FACTOR: f64 = 0.02;
/// Keeps a factor distinguishable from 0, and its square times that of a value finite.
const MAX_LOG_FACTOR: f64 = 30.0;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Link {
    /// y / `unit`.
    Additive { unit: f64 },
    /// ln(y + `shift`).
    Multiplicative { shift: f64 },
}

impl Link {
    /// Returns the additive and the multiplicative link, where they apply to `values`.
    pub fn create_all(values: &[f64]) -> [Option<Self>; LINK_COUNT] {
        let (low, high) = compute_range(values.iter().copied());
        let unit = compute_mean(values.iter().map(|value| value.abs()));
        if !(unit > 1e-200 && high.is_finite()) {
            return [None; LINK_COUNT];
        }
        let positive = iterate_observed(values).filter(|&value| value > 0.0);
        let median = compute_quantile(positive, 0.5);
        let zero_fraction = compute_mean(iterate_observed(values).map(|y| f64::from(y == 0.0)));
        // The more zeros there are, the more a small shift would let them dominate the fit.
        let shift = match low > 0.02 * median {
            true => 0.0,
            false => median * (MIN_SHIFT + 2.0 * zero_fraction),
        };
        [
            Some(Self::Additive { unit }),
            (low >= 0.0).then_some(Self::Multiplicative { shift }),
        ]
    }

    pub fn transform(self, value: f64) -> f64 {
        match self {
            Self::Additive { unit } => value / unit,
            Self::Multiplicative { shift } => libm::log(value + shift),
        }
    }

    /// Converts the `error` of a prediction of the transformed `target` to the user's units.
    pub fn convert_error(self, error: f64, target: f64) -> f64 {
        match self {
            Self::Additive { unit } => unit * error,
            Self::Multiplicative { .. } => libm::exp(target) - libm::exp(target - error),
        }
    }

    /// Returns the logarithm of the derivative of the user's value by the transformed `target`.
    pub fn compute_log_slope(self, target: f64) -> f64 {
        match self {
            Self::Additive { unit } => libm::log(unit),
            Self::Multiplicative { .. } => target,
        }
    }

    /// Converts `effect` to the user's units: an offset, or a factor minus 1. `level` is the
    /// transformed level of the series without effects.
    pub fn convert_effect(self, effect: f64, level: f64) -> f64 {
        match self {
            Self::Additive { unit } => (unit * effect).clamp(-MAX_MAGNITUDE, MAX_MAGNITUDE),
            Self::Multiplicative { shift } => {
                // A factor on y itself keeps zeros at 0. It matches the effect at `level`.
                let shift_fraction = (shift * libm::exp(-level)).min(0.95);
                let change = libm::expm1(effect.clamp(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
                    / (1.0 - shift_fraction);
                change.max(f64::from(shift > 0.0) * MIN_SHIFTED_FACTOR - 1.0)
            }
        }
    }
}
