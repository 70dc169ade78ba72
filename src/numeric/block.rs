//! Sixteen-lane `f32` SIMD operations. As in [`lanes`](super::lanes), results are bit-identical on
//! every instruction set.

use fearless_simd::{f32x16, prelude::*};

pub const BLOCK_LEN: usize = 16;
pub type Block<S> = f32x16<S>;

/// Evaluates `$body` with the target features of `$simd` enabled. Functions called in `$body` must
/// be `#[inline(always)]`.
macro_rules! with_simd {
    ($simd:expr => $body:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use with_simd;

#[inline(always)]
pub fn zero<S: Simd>(simd: S) -> Block<S> {
    Block::splat(simd, 0.0)
}

/// Loads `values[start..start + BLOCK_LEN]`.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], start: usize) -> Block<S> {
    Block::from_slice(simd, &values[start..start + BLOCK_LEN])
}

#[inline(always)]
pub fn store<S: Simd>(block: Block<S>, values: &mut [f32], start: usize) {
    block.store_slice(&mut values[start..start + BLOCK_LEN]);
}

/// Returns the consecutive integers `first`, `first + 1`, and so on.
#[inline(always)]
pub fn create_index_ramp<S: Simd>(simd: S, first: usize) -> Block<S> {
    Block::from_fn(simd, |lane| lane as f32) + first as f32
}

pub trait Arithmetic: Sized {
    /// Clamps each lane to ±`limit`.
    fn clamp_magnitude(self, limit: f32) -> Self;
    /// Returns 1 in the positive lanes, and 0 in the others.
    fn to_positive_indicator(self) -> Self;
    /// Approximates log₂ of positive values by linear interpolation between powers of two.
    fn approximate_log2(self) -> Self;
    /// Computes 2ˣ with a relative error below 1e-5, after clamping x to ±60.
    fn exp2(self) -> Self;
}

impl<S: Simd> Arithmetic for Block<S> {
    #[inline(always)]
    fn clamp_magnitude(self, limit: f32) -> Self {
        self.max(-limit).min(limit)
    }

    #[inline(always)]
    fn to_positive_indicator(self) -> Self {
        let one = Block::splat(self.simd, 1.0);
        self.simd_gt(0.0).select(one, zero(self.simd))
    }

    #[inline(always)]
    fn approximate_log2(self) -> Self {
        let bits: Self = self.to_bits().cast_signed().to_float();
        bits * (1.0 / (1 << 23) as f32) - 127.0
    }

    #[inline(always)]
    fn exp2(self) -> Self {
        // Adding this constant rounds to an integer, and leaves the biased exponent in the low
        // mantissa bits.
        const ROUNDING_OFFSET: f32 = (3 << 22) as f32 + 127.0;
        let x = self.clamp_magnitude(60.0);
        let rounded = x + ROUNDING_OFFSET;
        let r = (x - (rounded - ROUNDING_OFFSET)) * std::f32::consts::LN_2;
        let taylor = (((r * (1.0 / 120.0) + 1.0 / 24.0) * r + 1.0 / 6.0) * r + 0.5) * r + 1.0;
        (taylor * r + 1.0) * Self::from_bits(rounded.to_bits() << 23)
    }
}

/// Sums the lanes in a fixed order.
#[inline(always)]
pub fn sum_lanes<S: Simd>(block: Block<S>) -> f32 {
    let lanes = block.to_array();
    let pairs = std::array::from_fn(|lane| f64::from(lanes[lane] + lanes[lane + BLOCK_LEN / 2]));
    super::lanes::sum_lanes_pairwise(pairs) as f32
}

/// Sums `term(a[i], b[i])` over the indices of `a`.
#[inline(always)]
pub fn sum_pair_terms<S: Simd>(
    simd: S,
    a: &[f32],
    b: &[f32],
    term: impl Fn(Block<S>, Block<S>) -> Block<S>,
) -> f32 {
    let (a_blocks, a_remainder) = a.as_chunks::<BLOCK_LEN>();
    let (b_blocks, b_remainder) = b[..a.len()].as_chunks::<BLOCK_LEN>();
    let [a_padded, b_padded] = [a_remainder, b_remainder].map(|remainder| {
        let mut padded = [0.0; BLOCK_LEN];
        padded[..remainder.len()].copy_from_slice(remainder);
        padded
    });
    let remainder_terms = term(load(simd, &a_padded, 0), load(simd, &b_padded, 0));
    let is_valid_lane = create_index_ramp(simd, 0).simd_lt(a_remainder.len() as f32);
    let mut sums = is_valid_lane.select(remainder_terms, zero(simd));
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        sums += term(load(simd, a, 0), load(simd, b, 0));
    }
    sum_lanes(sums)
}

/// Computes the mean of `$term` over the elements of one slice, or the element pairs of two.
macro_rules! mean_of {
    ($values:expr, |$a:ident| $term:expr) => {{
        let values: &[f32] = $values;
        $crate::numeric::block::mean_of!(values, values, |$a, _b| $term)
    }};
    ($first:expr, $second:expr, |$a:ident, $b:ident| $term:expr) => {{
        let (first, second): (&[f32], &[f32]) = ($first, $second);
        let sum = $crate::numeric::lanes::vectorized!(simd => {
            $crate::numeric::block::sum_pair_terms(simd, first, second, #[inline(always)] |$a, $b| $term)
        });
        sum / first.len().max(1) as f32
    }};
}
pub(crate) use mean_of;

pub fn mean(values: &[f32]) -> f32 {
    mean_of!(values, |value| value)
}

pub fn compute_mean_abs(values: &[f32]) -> f32 {
    mean_of!(values, |value| value.abs())
}

/// Computes the mean absolute difference at `lag`; 0 if `values` has no pair that far apart.
pub fn compute_mean_abs_difference(values: &[f32], lag: usize) -> f32 {
    let shifted = values.get(lag..).unwrap_or_default();
    mean_of!(shifted, values, |a, b| (a - b).abs())
}

/// Computes the mean of `values[t] * values[t - lag]`.
pub fn compute_mean_lagged_product(values: &[f32], lag: usize) -> f32 {
    let shifted = values.get(lag..).unwrap_or_default();
    mean_of!(shifted, values, |a, b| a * b)
}

/// Inserts `entry` into each lane of the sorted `rows`, and returns the displaced maximum.
#[inline(always)]
fn insert_entry<S: Simd>(rows: &mut [Block<S>], mut entry: Block<S>) -> Block<S> {
    for row in rows {
        (*row, entry) = (row.min(entry), row.max(entry));
    }
    entry
}

/// Sorts each lane across `rows`, in ascending order.
#[inline(always)]
pub fn sort_lanes<S: Simd>(rows: &mut [Block<S>]) {
    for index in 1..rows.len() {
        let entry = rows[index];
        rows[index] = insert_entry(&mut rows[..index], entry);
    }
}

/// Computes the median of each lane, and leaves `rows` sorted.
#[inline(always)]
pub fn compute_lane_medians<S: Simd>(rows: &mut [Block<S>]) -> Block<S> {
    sort_lanes(rows);
    (rows[(rows.len() - 1) / 2] + rows[rows.len() / 2]) * 0.5
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::lanes::vectorized;

    #[test]
    fn exp2_and_approx_log2_are_within_tolerance() {
        for step in -5900..5900 {
            let x = step as f32 * 0.010_1;
            let [power, logarithm] = vectorized!(simd => {
                [Block::splat(simd, x).exp2()[3], Block::splat(simd, x.exp2()).approximate_log2()[3]]
            });
            assert!((power / x.exp2() - 1.0).abs() < 1e-5);
            assert!((logarithm - x).abs() < 0.087);
        }
    }

    #[test]
    fn mean_abs_difference_matches_scalar_loop_for_all_lengths() {
        let values: Vec<f32> = (0..70).map(|index| (index * index % 11) as f32).collect();
        for len in 3..values.len() {
            let differences = values[..len]
                .windows(3)
                .map(|window| (window[2] - window[0]).abs());
            assert_eq!(
                compute_mean_abs_difference(&values[..len], 2),
                differences.sum::<f32>() / (len - 2) as f32
            );
        }
    }

    #[test]
    fn sort_lanes_matches_slice_sort() {
        let entry = |row: usize, lane: usize| ((row * 7 + lane * lane * (row + 3)) % 11) as f32;
        vectorized!(simd => for len in 1..20 {
            let row = |row| Block::from_fn(simd, |lane| entry(row, lane));
            let mut rows: Vec<_> = (0..len).map(row).collect();
            sort_lanes(&mut rows);
            for lane in 0..BLOCK_LEN {
                let mut column: Vec<_> = (0..len).map(|row| entry(row, lane)).collect();
                column.sort_by(f32::total_cmp);
                assert!(rows.iter().map(|row| row[lane]).eq(column));
            }
        });
    }
}
