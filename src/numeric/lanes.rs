//! Eight-lane `f64` SIMD operations, with the instruction set selected at run time.
//!
//! There is no fused multiply-add, and the summation order is fixed, so results are bit-identical
//! on every instruction set.

use bytemuck::{Pod, Zeroable};
use fearless_simd::{f64x8, prelude::*};

pub const LANE_COUNT: usize = 8;

/// Evaluates `$body` with `$simd` bound to the token of the best available instruction set.
/// Functions called in `$body` must be `#[inline(always)]`.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
pub(crate) use vectorized;

/// One cache line of `f64` values.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Lanes(pub [f64; LANE_COUNT]);

/// Row `count` is 1 in the first `count` lanes, and 0 in the others.
pub const PREFIX_MASKS: [Lanes; LANE_COUNT + 1] = {
    let mut masks = [Lanes([0.0; LANE_COUNT]); LANE_COUNT + 1];
    let mut count = 1;
    while count <= LANE_COUNT {
        masks[count] = masks[count - 1];
        masks[count].0[count - 1] = 1.0;
        count += 1;
    }
    masks
};

impl Lanes {
    /// Allocates zeroed storage for at least `count` values.
    pub fn zeros(count: usize) -> Vec<Self> {
        vec![Self::default(); count.div_ceil(LANE_COUNT)]
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> f64x8<S> {
        f64x8::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn store<S: Simd>(&mut self, vector: f64x8<S>) {
        vector.store_array(&mut self.0);
    }
}

#[inline(always)]
pub fn as_flattened(lanes: &[Lanes]) -> &[f64] {
    bytemuck::cast_slice(lanes)
}

#[inline(always)]
pub fn as_flattened_mut(lanes: &mut [Lanes]) -> &mut [f64] {
    bytemuck::cast_slice_mut(lanes)
}

/// Sums the lanes by pairwise reduction.
#[inline(always)]
pub fn sum_lanes_pairwise([a, b, c, d, e, f, g, h]: [f64; LANE_COUNT]) -> f64 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// Sums `term` over `values`, with eight accumulators.
#[inline(always)]
pub fn sum_by(values: &[f64], term: impl Fn(f64) -> f64) -> f64 {
    let ((blocks, remainder), mut sums) = (values.as_chunks::<LANE_COUNT>(), [0.0; LANE_COUNT]);
    for block in blocks {
        sums = std::array::from_fn(|lane| sums[lane] + term(block[lane]));
    }
    remainder
        .iter()
        .fold(sum_lanes_pairwise(sums), |sum, &value| sum + term(value))
}

/// Computes the dot product of `a` and the first `a.len()` elements of `b`.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a_blocks, a_remainder), mut sums) = (a.as_chunks::<LANE_COUNT>(), [0.0; LANE_COUNT]);
    let (b_blocks, b_remainder) = b[..a.len()].as_chunks::<LANE_COUNT>();
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_remainder
        .iter()
        .zip(b_remainder)
        .fold(sum_lanes_pairwise(sums), |sum, (a, b)| sum + a * b)
}

/// Computes the inclusive prefix sum: lane `i` becomes the sum of lanes 0 to `i`.
#[inline(always)]
pub fn compute_prefix_sum<S: Simd, V: SimdFloat<S, Element = f64>>(vector: V) -> V {
    // Shifting in +0 would compile to an expanding move, which stalls on AMD processors.
    let mut sums = vector + vector.shift_elements_right::<1>(-0.0);
    if V::LEN > 2 {
        sums += sums.shift_elements_right::<2>(-0.0);
    }
    if V::LEN > 4 {
        sums += sums.shift_elements_right::<4>(-0.0);
    }
    sums
}

/// Computes eˣ for |x| ≤ 700, with a relative error below 1e-14.
#[inline(always)]
pub fn exp<S: Simd>(x: f64x8<S>) -> f64x8<S> {
    // Adding this rounds to an integer, and leaves the biased exponent in the low mantissa bits.
    const ROUNDING_OFFSET: f64 = (3u64 << 51) as f64 + 1023.0;
    const LN_2_HIGH: f64 = std::f32::consts::LN_2 as f64;
    const LN_2_LOW: f64 = -1.904_654_299_957_768e-9;
    let rounded = x * std::f64::consts::LOG2_E + ROUNDING_OFFSET;
    let exponent = rounded - ROUNDING_OFFSET;
    let r = x - exponent * LN_2_HIGH - exponent * LN_2_LOW;
    // Padé approximant of order 5.
    let square = r * r;
    let even = (square * 30.0 + 3360.0) * square + 30_240.0;
    let odd = ((square + 420.0) * square + 15_120.0) * r;
    (even + odd) / (even - odd) * f64x8::from_bits(rounded.to_bits() << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_matches_scalar_exp_and_is_bit_identical_across_instruction_sets() {
        for step in -7000..=7000 {
            let x = f64::from(step) * 0.099_99;
            let native_result = vectorized!(simd => exp(f64x8::splat(simd, x))[3]);
            let baseline = fearless_simd::Level::baseline();
            let baseline_result =
                fearless_simd::dispatch!(baseline, simd => exp(f64x8::splat(simd, x))[3]);
            assert!((native_result / x.exp() - 1.0).abs() < 1e-14, "at {x}");
            assert_eq!(native_result, baseline_result);
        }
    }
}
