//! Seasonal regressors: the values near the next step's phase in previous cycles.

use fearless_simd::{f64x8, prelude::*};

use crate::models::forecaster::tuning::TUNING;
use crate::numeric::{clamp_max, clamp_min};
use crate::stream::Scaler;

/// The number of regressors per period.
pub const TERMS: usize = 8;
/// The seasonal profile is a weighted mean over this many cycles.
const CYCLES: usize = 12;

/// The precomputed lag of each previous cycle, for one period.
#[derive(Debug, Clone)]
pub struct Season {
    /// The integer part of each lag minus 2, and its fractional part.
    starts: [u32; CYCLES],
    fractions: [f32; CYCLES],
}

impl Season {
    pub fn new(period: f64) -> Self {
        let lags: [f64; CYCLES] = std::array::from_fn(|cycle| (cycle + 1) as f64 * period);
        Self {
            starts: lags.map(|lag| lag as u32 - 2),
            fractions: lags.map(|lag| lag.fract() as f32),
        }
    }

    /// Interpolates eight values of `cycle`. Lane 1 has the next step's phase, lane 2 the last value's.
    #[inline(always)]
    fn load_cycle<S: Simd>(&self, simd: S, values: &[f64], cycle: usize) -> Option<f64x8<S>> {
        let window: &[f64; TERMS + 1] = values
            .get(*self.starts.get(cycle)? as usize..)?
            .first_chunk()?;
        let (newer, older) = (
            f64x8::from_slice(simd, &window[..TERMS]),
            f64x8::from_slice(simd, &window[1..]),
        );
        Some(newer + (older - newer) * f64::from(self.fractions[cycle]))
    }

    /// Returns the regressors. `values` is newest first, and ends with at least `TERMS` padding rows.
    #[inline(always)]
    pub fn compute_terms<S: Simd>(&self, simd: S, values: &[f64], scaler: &Scaler) -> [f64; TERMS] {
        let spike_threshold = TUNING.spike_stds * scaler.variance().sqrt();
        let (low, high) = (
            scaler.centre() - spike_threshold,
            scaler.centre() + spike_threshold,
        );
        let has_spikes = scaler.statistics.low < low || scaler.statistics.high > high;
        let [mut last, mut sum] = [f64x8::splat(simd, 0.0); 2];
        let (mut newer, mut weight_sum, mut weight) = (f64x8::splat(simd, low), 0.0, 1.0);
        for cycle in 0..CYCLES {
            let Some(mut current) = self.load_cycle(simd, values, cycle) else {
                break;
            };
            if has_spikes {
                // Clip a spike unless an adjacent cycle has it too, so an isolated one is not repeated.
                let older = self.load_cycle(simd, values, cycle + 1).unwrap_or(newer);
                let clipped = current
                    .max(newer.min(older).min(low))
                    .min(newer.max(older).max(high));
                (newer, current) = (current, clipped);
            }
            if cycle == 0 {
                last = current;
            }
            sum += current * weight;
            weight_sum += weight;
            weight *= TUNING.cycle_weight;
        }
        if weight_sum == 0.0 {
            return [0.0; TERMS];
        }
        let profile = sum * (1.0 / weight_sum);
        // Clip the last value, because the decay of a burst is not seasonal.
        let clipped_last_value = clamp_max(
            clamp_min(values[0], clamp_max(low, last[2])),
            clamp_min(high, last[2]),
        );
        [
            profile[1] - profile[2],
            profile[2] - clipped_last_value,
            profile[2] - profile[3],
            last[1] - last[2],
            last[2] - clipped_last_value,
            last[2] - last[3],
            profile[0] - profile[1],
            profile[3] - 0.25 * (profile[4] + profile[5] + profile[6] + profile[7]),
        ]
    }
}
