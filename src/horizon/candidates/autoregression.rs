//! Autoregressions fitted by Burg's method, which guarantees stability. One origin per SIMD lane.

use fearless_simd::prelude::*;

use crate::numeric::block::{
    Arithmetic, BLOCK_LEN, Block, load, mean, store, sum_lanes, with_simd, zero,
};
use crate::numeric::lanes::vectorized;

const MAX_ORDER: usize = 32;
/// The maximum number of recent values used in a fit.
pub const MAX_FIT_LEN: usize = 1280;
/// A reflection coefficient with t statistic t is scaled by max(0, 1 - `SHRINKAGE_THRESHOLD` / t²).
const SHRINKAGE_THRESHOLD: f32 = 3.0;

/// Returns the autoregressive coefficients of `values` minus `centre`, starting at lag 1.
pub fn fit_burg(values: &[f32], centre: f32) -> Vec<f32> {
    let window = &values[values.len().saturating_sub(MAX_FIT_LEN)..];
    // The errors are zero-padded, so that only full blocks are loaded.
    let mut forward = Vec::with_capacity(window.len() + BLOCK_LEN);
    forward.extend(window.iter().map(|value| value - centre));
    forward.extend([0.0; BLOCK_LEN]);
    let mut backward = forward.clone();
    let mut coefficients = Vec::with_capacity(MAX_ORDER);
    vectorized!(simd => for order in 1..=MAX_ORDER.min(window.len() / 3) {
        let count = window.len() - order;
        backward[count] = 0.0;
        let padded_len = count.next_multiple_of(BLOCK_LEN);
        let forward = forward[order..][..padded_len].as_chunks_mut::<BLOCK_LEN>().0;
        let backward = backward.as_chunks_mut::<BLOCK_LEN>().0;
        let (mut squares, mut products) = (zero(simd), zero(simd));
        for (f, b) in forward.iter().zip(&*backward) {
            let (f, b) = (load(simd, f, 0), load(simd, b, 0));
            squares += f * f + b * b;
            products += f * b;
        }
        let raw_reflection = 2.0 * sum_lanes(products) / (sum_lanes(squares) + 1e-30);
        let variance = (1.0 - raw_reflection * raw_reflection).max(0.0) / count as f32;
        let square = raw_reflection * raw_reflection + 1e-30;
        let shrinkage = (1.0 - SHRINKAGE_THRESHOLD * variance / square).max(0.0);
        let reflection = (raw_reflection * shrinkage).clamp(-0.99999, 0.99999);
        if reflection != 0.0 {
            for (forward, backward) in forward.iter_mut().zip(backward) {
                let (f, b) = (load(simd, forward, 0), load(simd, backward, 0));
                store(f - b * reflection, forward, 0);
                store(b - f * reflection, backward, 0);
            }
            coefficients.resize(order - 1, 0.0);
            let mut previous = [0.0; MAX_ORDER];
            previous[..order - 1].copy_from_slice(&coefficients);
            for (coefficient, reversed) in coefficients.iter_mut().rev().zip(previous) {
                *coefficient -= reflection * reversed;
            }
            coefficients.push(reflection);
        }
    });
    coefficients
}

/// The forecasts of one autoregression, with an origin in each lane.
pub struct Autoregression<S: Simd> {
    coefficients: Vec<f32>,
    centre: f32,
    /// The lagged values of each group of sixteen origins, oldest first.
    lags: Vec<[Block<S>; MAX_ORDER + BLOCK_LEN]>,
    /// The cumulative level, if the regression is fitted to differences.
    levels: Option<Vec<Block<S>>>,
}

impl<S: Simd> Autoregression<S> {
    pub fn fit_levels(simd: S, values: &[f32], origins: &[usize]) -> Self {
        let window = &values[values.len().saturating_sub(MAX_FIT_LEN)..];
        Self::new(simd, values, mean(window), origins)
    }

    pub fn fit_differences(simd: S, values: &[f32], origins: &[usize]) -> Self {
        let later_differences = values[1..].iter().zip(values).map(|(new, old)| new - old);
        let differences: Vec<f32> = [0.0].into_iter().chain(later_differences).collect();
        let gather_last_values = |origins: &[usize]| {
            Block::from_fn(simd, |lane| {
                origins.get(lane).map_or(0.0, |origin| values[origin - 1])
            })
        };
        Self {
            levels: Some(origins.chunks(BLOCK_LEN).map(gather_last_values).collect()),
            ..Self::new(simd, &differences, 0.0, origins)
        }
    }

    fn new(simd: S, values: &[f32], centre: f32, origins: &[usize]) -> Self {
        let coefficients = fit_burg(values, centre);
        let mut lags = vec![[zero(simd); MAX_ORDER + BLOCK_LEN]; origins.len().div_ceil(BLOCK_LEN)];
        for (index, &origin) in origins.iter().enumerate() {
            for lag in 1..=coefficients.len().min(origin) {
                lags[index / BLOCK_LEN][MAX_ORDER - lag][index % BLOCK_LEN] =
                    values[origin - lag] - centre;
            }
        }
        Self {
            coefficients,
            centre,
            lags,
            levels: None,
        }
    }

    /// Advances by sixteen steps, and writes them for the first `forecasts.len()` origins.
    pub fn advance(&mut self, simd: S, forecasts: &mut [Block<S>]) {
        with_simd!(simd => for (group, forecasts) in forecasts.chunks_mut(BLOCK_LEN).enumerate() {
            let lags = &mut self.lags[group];
            for step in 0..BLOCK_LEN {
                // The small initial value keeps a decaying forecast out of the slow
                // subnormal range.
                let mut next = Block::splat(simd, 1e-20);
                // Sum from the oldest lag, so that only the last term depends on the previous step.
                let history = &lags[MAX_ORDER + step - self.coefficients.len()..];
                for (&lag, &coefficient) in history.iter().zip(self.coefficients.iter().rev()) {
                    next += lag * coefficient;
                }
                next = next.clamp_magnitude(100.0);
                lags[MAX_ORDER + step] = next;
                let values = match &mut self.levels {
                    Some(levels) => {
                        levels[group] += next;
                        levels[group]
                    }
                    None => next + self.centre,
                };
                for (forecast, value) in forecasts.iter_mut().zip(values.to_array()) {
                    forecast[step] = value;
                }
            }
            lags.copy_within(BLOCK_LEN.., 0);
        });
    }
}
