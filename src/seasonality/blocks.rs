//! Downsampling to block means, which lets the search cover a long window at a low cost.

/// The maximum number of block means.
const MAX_BLOCK_COUNT: usize = 1024;

/// The fraction of the block means that is clipped at each end, since a burst spans whole blocks.
const CLIPPED_FRACTION: f64 = 0.05;

/// Returns the shortest block length that divides `period` or is a multiple of it, and splits
/// `value_count` values into at most `MAX_BLOCK_COUNT` blocks. Such blocks do not alias `period`.
pub fn select_block_len(value_count: usize, period: f64) -> f64 {
    let min_len = value_count as f64 / MAX_BLOCK_COUNT as f64;
    if period >= min_len {
        period / (period / min_len).floor()
    } else {
        period * (min_len / period).ceil()
    }
}

/// Returns the winsorized mean of each complete block, ignoring NaN. `block_len` may be fractional.
pub fn compute_block_means(values: &[f64], block_len: f64) -> Vec<f64> {
    // The offset keeps the rounding error from moving a boundary that is an exact integer.
    let get_start = |block: usize| (block as f64 * block_len + 1e-6) as usize;
    let compute_mean = |block: usize| {
        let (mut sum, mut count) = (0.0, 0.0);
        for value in &values[get_start(block)..get_start(block + 1)] {
            if !value.is_nan() {
                (sum, count) = (sum + value, count + 1.0);
            }
        }
        sum / count
    };
    let block_count = (values.len() as f64 / block_len) as usize;
    let mut means: Vec<f64> = (0..block_count).map(compute_mean).collect();
    winsorize_values(&mut means);
    means
}

fn winsorize_values(values: &mut [f64]) {
    let mut observed: Vec<f64> = values
        .iter()
        .copied()
        .filter(|value| !value.is_nan())
        .collect();
    let Some(last_rank) = observed.len().checked_sub(1) else {
        return;
    };
    let clipped_count = (CLIPPED_FRACTION * observed.len() as f64) as usize;
    let [low, high] = [clipped_count, last_rank - clipped_count]
        .map(|rank| *observed.select_nth_unstable_by(rank, f64::total_cmp).1);
    values
        .iter_mut()
        .for_each(|value| *value = value.clamp(low, high));
}
