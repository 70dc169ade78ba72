//! Standardized input features of the network.

use super::matrix::{Row, SIZE};
use crate::models::forecaster::tuning::TUNING;
use crate::numeric::{clamp_max, clamp_min, compute_running_mean_rate};
use crate::stream::History;

/// The first feature block has this many lags, the last two predictions and the last two changes.
const LAGS: usize = 12;
/// The prior importance rank of each feature. Higher ranks get smaller scales and initial weights.
pub const RANKS: [i32; SIZE] = [0, 2, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 1, 4, 3, 6];

#[derive(Debug, Clone, Copy, Default)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

impl Moments {
    #[inline(always)]
    fn update(&mut self, value: f64, rate: f64) {
        // An outlier may raise the variance fourfold at most.
        let max_square = if self.variance > 0.0 {
            3.0 * self.variance / rate
        } else {
            f64::INFINITY
        };
        let square = clamp_max((value - self.mean) * (value - self.mean), max_square);
        self.mean += rate * square.sqrt().copysign(value - self.mean);
        self.variance += rate * (square * (1.0 - rate) - self.variance);
        if self.variance < 1e-100 {
            self.variance = 0.0;
        }
    }

    #[inline(always)]
    fn compute_inverse_std(self) -> f64 {
        if self.variance > 0.0 {
            1.0 / self.variance.sqrt()
        } else {
            0.0
        }
    }
}

/// The moments of the level and of the change, for the value and then for each input.
#[derive(Debug, Clone)]
pub struct Scales(pub Vec<[Moments; 2]>);

/// The shift and the multiplier that standardize each feature.
#[derive(Debug, Clone, Default)]
pub struct Standardizer {
    blocks: Vec<[[f64; SIZE]; 2]>,
    /// The standard deviation of a change.
    pub unit: f64,
}

pub fn count_blocks(n_inputs: usize) -> usize {
    1 + (2 * n_inputs).div_ceil(SIZE)
}

impl Scales {
    pub fn new(n_inputs: usize) -> Self {
        Self(vec![Default::default(); 1 + n_inputs])
    }

    pub fn n_inputs(&self) -> usize {
        self.0.len() - 1
    }

    pub fn is_valid(&self, n_inputs: usize) -> bool {
        let is_finite =
            |moments: &Moments| moments.mean.is_finite() && moments.variance.is_finite();
        self.0.len() == 1 + n_inputs && self.0.as_flattened().iter().all(is_finite)
    }

    /// Updates the moments with the newest `rows` history rows. `count` is the total including them.
    pub fn update(&mut self, history: &History, rows: u32, count: u32) {
        for (channel, [level, change]) in self.0.iter_mut().enumerate() {
            let values = channel
                .checked_sub(1)
                .map_or(history.values(), |input| history.input(input));
            // Subsample at most four rows, and scale the rate to compensate.
            let (sampled_rows, memory) = (rows.min(4), TUNING.feature_memory as u32);
            for (offset, &[value, previous]) in (0..sampled_rows).zip(values.array_windows()) {
                let rate =
                    compute_running_mean_rate(count.saturating_sub(sampled_rows - offset), memory)
                        * f64::from(rows)
                        / f64::from(sampled_rows);
                let rate = clamp_max(rate, 1.0);
                level.update(value, rate);
                change.update(value - previous, rate);
            }
        }
    }

    pub fn write_standardizer(&self, standardizer: &mut Standardizer) {
        standardizer
            .blocks
            .resize(count_blocks(self.n_inputs()), Default::default());
        let [level, change] = self.0[0];
        let (level_gain, change_gain) = (level.compute_inverse_std(), change.compute_inverse_std());
        standardizer.unit = change.variance.sqrt();
        let mut target_stds = [TUNING.feature_std; SIZE];
        (1..SIZE)
            .for_each(|rank| target_stds[rank] = target_stds[rank - 1] * TUNING.feature_std_decay);
        let [shifts, gains] = &mut standardizer.blocks[0];
        for (lane, rank) in RANKS.into_iter().enumerate() {
            let (shift, gain) = if lane < LAGS + 2 {
                (level.mean, level_gain)
            } else {
                (0.0, change_gain)
            };
            (shifts[lane], gains[lane]) = (shift, gain * target_stds[rank as usize]);
        }
        for (feature, moments) in self.0[1..].as_flattened().iter().enumerate() {
            let [shifts, gains] = &mut standardizer.blocks[1 + feature / SIZE];
            (shifts[feature % SIZE], gains[feature % SIZE]) = (
                moments.mean,
                TUNING.input_std * moments.compute_inverse_std(),
            );
        }
    }
}

impl Standardizer {
    /// Returns feature block `block` for the value after history row `offset`. `input(index)` returns
    /// that value's covariates.
    #[inline(always)]
    pub fn compute_features(
        &self,
        block: usize,
        history: &History,
        offset: usize,
        input: impl Fn(usize) -> f64,
    ) -> Row {
        let mut raw = [0.0; SIZE];
        if block == 0 {
            let (values, errors) = (
                &history.values()[offset..][..LAGS],
                &history.errors()[offset..][..2],
            );
            let predicted = |lag: usize| {
                if errors[lag].is_nan() {
                    values[lag]
                } else {
                    values[lag] - errors[lag]
                }
            };
            raw[..LAGS].copy_from_slice(values);
            raw[LAGS..].copy_from_slice(&[
                predicted(0),
                predicted(1),
                values[0] - values[1],
                values[1] - values[2],
            ]);
        } else {
            let inputs = (block - 1) * SIZE / 2..history.n_inputs();
            for (pair, index) in raw.as_chunks_mut().0.iter_mut().zip(inputs) {
                *pair = [input(index), input(index) - history.input(index)[offset]];
            }
        }
        let [shifts, gains] = &self.blocks[block];
        let (limit, mut row) = (TUNING.max_feature, Row::default());
        for lane in 0..SIZE {
            row.0[lane] = clamp_max(
                clamp_min((raw[lane] - shifts[lane]) * gains[lane], -limit),
                limit,
            ) as f32;
        }
        row
    }
}
