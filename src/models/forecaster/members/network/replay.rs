//! Prioritized replay: samples the history rows that the network trains on.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::Rng;

use super::matrix::{Row, SIZE};
use crate::models::forecaster::tuning::TUNING;

/// Each sample is selected from this many random rows, with probability proportional to priority.
const CANDIDATES: usize = 4;

/// Returns a batch of row indices and their importance weights.
///
/// The weights correct the bias towards large errors with exponent 0.5, or 1 if `is_sparse`.
/// `errors` has one entry per eligible row, and `scale` is their standard deviation.
#[inline(always)]
pub fn sample_rows(
    generator: &mut SplitMix64,
    errors: &[f64],
    scale: f64,
    is_sparse: bool,
) -> ([u32; SIZE], Row) {
    let (mut rows, mut selected_priorities, mut priority_sums) =
        ([0; SIZE], [1.0; SIZE], [0.0; SIZE]);
    let (count, gain) = (errors.len() as u32, 1.0 / scale);
    for _ in 0..CANDIDATES {
        let (positions, choices) = (sample_uniforms(generator), sample_uniforms(generator));
        let (mut candidates, mut scaled_errors) = ([0; SIZE], [0.0; SIZE]);
        for lane in 0..SIZE {
            let position =
                positions[lane] * (1.0 - TUNING.recency as f32 * (1.0 - positions[lane]));
            // Adding 2²³ puts the integer in the low mantissa bits.
            let row_index = ((position * count as f32).floor() + 8_388_608.0).to_bits() & 0x7f_ffff;
            candidates[lane] = row_index.min(count - 1);
        }
        for lane in 0..SIZE {
            scaled_errors[lane] = (errors[candidates[lane] as usize] * gain) as f32;
        }
        for lane in 0..SIZE {
            // A missing value has a NaN error, which maps to the minimum priority.
            let priority = (scaled_errors[lane].abs() + TUNING.priority_floor as f32).max(1e-9);
            let priority = priority.min(1e9);
            priority_sums[lane] += priority;
            let is_selected = choices[lane] * priority_sums[lane] < priority;
            rows[lane] = if is_selected {
                candidates[lane]
            } else {
                rows[lane]
            };
            selected_priorities[lane] = if is_selected {
                priority
            } else {
                selected_priorities[lane]
            };
        }
    }
    let mut weights = Row::default();
    for lane in 0..SIZE {
        let unbiased = priority_sums[lane] / (selected_priorities[lane] * CANDIDATES as f32);
        weights.0[lane] = if is_sparse { unbiased } else { unbiased.sqrt() };
    }
    (rows, weights)
}

/// Returns uniform samples in [0, 1), with 16 bits of resolution.
#[inline(always)]
fn sample_uniforms(generator: &mut SplitMix64) -> [f32; SIZE] {
    let (mut bytes, mut uniforms) = ([0; 2 * SIZE], [0.0; SIZE]);
    for word in bytes.as_chunks_mut().0 {
        *word = generator.next_u64().to_le_bytes();
    }
    for (uniform, &pair) in uniforms.iter_mut().zip(bytes.as_chunks().0) {
        *uniform = f32::from(u16::from_le_bytes(pair)) / 65_536.0;
    }
    uniforms
}
