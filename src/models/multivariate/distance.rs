//! An online Mahalanobis distance, with robust scales and missing values.

use super::matrix::{invert_in_place, multiply_vector};
use super::peaks::{BlockPeaks, BlockSettings};
use super::tuning::*;
use crate::error::all_finite;
use crate::numeric::lanes::dot;
use crate::numeric::{clamp, clamp_min, compute_running_mean_rate};

/// Keeps the squares of standardized deviations finite, and the score below 1.
const MAX_STANDARD_SCORE: f64 = 1e4;
/// The number of observations that an initial scale counts as.
const INITIAL_SCALE_WEIGHT: u32 = 4;

/// The distribution of a vector of zero-mean deviations, one per channel.
#[derive(Debug, Clone)]
pub struct Distance {
    pub variances: Vec<f64>,
    /// The same with a shorter memory, to follow noise that grows with the level.
    pub recent_variances: Vec<f64>,
    /// The number of observations in each variance.
    pub counts: Vec<u32>,
    pub tails: BlockPeaks,
    /// The mean products of the standardized deviations, in the lower triangle.
    pub products: Vec<f64>,
    /// The inverse of the shrunk correlation matrix, as of its last refresh.
    pub precision: Vec<f64>,
    pub update_count: u32,
    pub steps_until_refresh: u32,
    pub measurement: Measurement,
}

/// The workspace of `measure`, which `update` reads.
#[derive(Debug, Clone, Default)]
pub struct Measurement {
    /// NaN if missing.
    pub deviations: Vec<f64>,
    pub scales: Vec<f64>,
    /// The standardized deviations. Missing ones are imputed by their conditional mean.
    scores: Vec<f64>,
    /// `precision` times `scores`.
    gradient: Vec<f64>,
    missing_indices: Vec<usize>,
    /// The conditional covariance of the missing scores. Empty if it must be recomputed.
    missing_covariance: Vec<f64>,
    /// The diagonal of the observed channels' precision matrix, if any channel is missing.
    observed_diagonal: Vec<f64>,
}

impl Distance {
    pub fn new(channel_count: usize) -> Self {
        let mut precision = vec![0.0; channel_count * channel_count];
        precision
            .iter_mut()
            .step_by(channel_count + 1)
            .for_each(|entry| *entry = 1.0);
        Self {
            variances: vec![0.0; channel_count],
            recent_variances: vec![0.0; channel_count],
            counts: vec![0; channel_count],
            tails: BlockPeaks::new(channel_count),
            products: vec![0.0; channel_count * channel_count],
            precision,
            update_count: 0,
            steps_until_refresh: INITIAL_SAMPLE_COUNT as u32,
            measurement: Measurement::default(),
        }
    }

    pub fn initialize_channel(&mut self, index: usize, scale: f64) {
        self.variances[index] = scale * scale;
        self.counts[index] = INITIAL_SCALE_WEIGHT;
    }

    /// Returns the squared distance per observed channel, and the largest squared score of a
    /// channel, marginal or conditional on the others.
    pub fn measure(
        &mut self,
        deviations: impl Iterator<Item = f64>,
        min_scales: &[f64],
    ) -> [f64; 2] {
        let measurement = &mut self.measurement;
        measurement.deviations.clear();
        measurement.deviations.extend(deviations);
        measurement.scales.clear();
        let variances = self
            .variances
            .iter()
            .zip(&self.recent_variances)
            .map(|(&long, &recent)| clamp_min(recent, long));
        let statistics = variances.zip(&self.counts).zip(&self.tails.quantiles);
        measurement.scales.extend(statistics.zip(min_scales).map(
            |(((variance, &count), tail), &min_scale)| {
                let margin = 1.0 + SMALL_SAMPLE_MARGIN / f64::from(count.max(1));
                margin
                    * clamp_min(
                        clamp_min(variance.sqrt(), tail / TUNING.tail_score),
                        min_scale,
                    )
            },
        ));
        measurement.scores.clear();
        let pairs = measurement.deviations.iter().zip(&measurement.scales);
        measurement
            .scores
            .extend(pairs.map(|(&deviation, &scale)| standardize(deviation, scale)));
        multiply_vector(
            &self.precision,
            &measurement.scores,
            &mut measurement.gradient,
        );
        self.impute_missing_scores();
        let Measurement {
            deviations,
            scores,
            gradient,
            missing_indices,
            ..
        } = &self.measurement;
        let observed_count = (scores.len() - missing_indices.len()).max(1);
        let squares = (0..scores.len())
            .filter(|&index| !deviations[index].is_nan())
            .map(|index| {
                clamp_min(
                    self.compute_conditional_square(index),
                    scores[index] * scores[index],
                )
            });
        [
            clamp_min(dot(scores, gradient) / observed_count as f64, 0.0),
            squares.fold(0.0, |largest, square| clamp_min(square, largest)),
        ]
    }

    /// Returns the squared score of the observed channel `index`, given the other observed ones.
    fn compute_conditional_square(&self, index: usize) -> f64 {
        let Measurement {
            gradient,
            missing_indices,
            observed_diagonal,
            ..
        } = &self.measurement;
        let precision = if missing_indices.is_empty() {
            self.precision[index * (gradient.len() + 1)]
        } else {
            observed_diagonal[index]
        };
        gradient[index] * gradient[index] / precision
    }

    /// Minimizes the distance over the missing scores, which gives the observed ones' distance.
    fn impute_missing_scores(&mut self) {
        let Measurement {
            deviations,
            scores,
            gradient,
            missing_indices,
            missing_covariance,
            observed_diagonal,
            ..
        } = &mut self.measurement;
        let size = scores.len();
        let indices = (0..size).filter(|&index| deviations[index].is_nan());
        if !indices.clone().eq(missing_indices.iter().copied()) {
            *missing_indices = indices.collect();
            missing_covariance.clear();
        }
        if missing_indices.is_empty() {
            return;
        }
        if missing_covariance.is_empty() {
            for &row in missing_indices.iter() {
                let entries = missing_indices
                    .iter()
                    .map(|column| self.precision[row * size + column]);
                missing_covariance.extend(entries);
            }
            invert_in_place(missing_covariance, missing_indices.len());
            // The Schur complement. A conditional variance is at most the marginal one, 1.
            let (mut entries, mut product) = (Vec::new(), Vec::new());
            observed_diagonal.clear();
            observed_diagonal.resize(size, 1.0);
            for index in (0..size).filter(|&index| !deviations[index].is_nan()) {
                let row = &self.precision[index * size..][..size];
                entries.clear();
                entries.extend(missing_indices.iter().map(|&column| row[column]));
                multiply_vector(missing_covariance, &entries, &mut product);
                observed_diagonal[index] = clamp_min(row[index] - dot(&entries, &product), 1.0);
            }
        }
        let slopes: Vec<f64> = missing_indices
            .iter()
            .map(|&index| gradient[index])
            .collect();
        for (&index, row) in missing_indices
            .iter()
            .zip(missing_covariance.chunks_exact(slopes.len()))
        {
            scores[index] = -dot(&slopes, row);
        }
        multiply_vector(&self.precision, scores, gradient);
    }

    /// Returns the non-negative contribution of channel `index` to the last measurement.
    ///
    /// The conditional score identifies a channel that contradicts the others. The marginal score
    /// separates a group of faulty channels from the healthy ones that correlate with them.
    pub fn compute_contribution(&self, index: usize) -> f64 {
        if self.measurement.deviations[index].is_nan() {
            return 0.0;
        }
        let conditional = self.compute_conditional_square(index).sqrt();
        conditional * clamp_min(conditional, self.measurement.scores[index].abs())
    }

    /// Returns the channel that contributes more than all others together, if any.
    pub fn find_dominant_channel(&self) -> Option<usize> {
        let mut contributions =
            (0..self.variances.len()).map(|index| self.compute_contribution(index));
        let total: f64 = contributions.clone().sum();
        contributions.position(|contribution| 2.0 * contribution > total)
    }

    /// Returns the last deviation of channel `index`, clipped to `limit` scales.
    pub fn clip_deviation(&self, index: usize, limit: f64) -> f64 {
        let (deviation, scale) = (
            self.measurement.deviations[index],
            self.measurement.scales[index],
        );
        if deviation.abs() > limit * scale {
            let magnitude = if scale > 0.0 {
                scale
            } else {
                deviation.abs() / FIRST_CHANGE_SCORE
            };
            (limit * magnitude).copysign(deviation)
        } else {
            deviation
        }
    }

    /// Halves the memory of each variance that the last measurement contradicts.
    pub fn shorten_memory(&mut self) {
        for (count, score) in self.counts.iter_mut().zip(&self.measurement.scores) {
            if score.abs() > TUNING.compression_knee && *count > LEVEL_MEMORY {
                *count = (*count).min(LONG_MEMORY) / 2;
            }
        }
    }

    /// Updates the distribution with the last measurement.
    pub fn update(&mut self) {
        let size = self.variances.len();
        for index in 0..size {
            let deviation = self.clip_deviation(index, UPDATE_CLIP);
            if !deviation.is_nan() {
                for (variance, memory) in [
                    (&mut self.variances[index], LONG_MEMORY),
                    (&mut self.recent_variances[index], RECENT_MEMORY),
                ] {
                    *variance += compute_running_mean_rate(self.counts[index], memory)
                        * (deviation * deviation - *variance);
                }
                self.counts[index] = self.counts[index].saturating_add(1);
            }
        }
        let settings = BlockSettings {
            length: TAIL_BLOCK_LENGTH,
            count: TAIL_BLOCK_COUNT,
            tail_fraction: TAIL_FRACTION,
        };
        self.tails
            .record_step(&self.measurement.deviations, &settings);
        self.update_products();
        self.steps_until_refresh = self.steps_until_refresh.saturating_sub(1);
        if self.steps_until_refresh == 0 {
            self.refresh_precision();
        }
    }

    fn update_products(&mut self) {
        let Measurement {
            scores,
            missing_indices,
            missing_covariance,
            ..
        } = &self.measurement;
        let size = scores.len();
        let rate = compute_running_mean_rate(self.update_count, LONG_MEMORY);
        self.update_count = self.update_count.saturating_add(1);
        // One weight for the row bounds its influence, and preserves linear relations.
        let largest = scores.iter().fold(UPDATE_CLIP, |largest, score| {
            clamp_min(score.abs(), largest)
        });
        let weight = rate * (UPDATE_CLIP / largest) * (UPDATE_CLIP / largest);
        for (index, row) in self.products.chunks_exact_mut(size).enumerate() {
            let factor = weight * scores[index];
            for (product, score) in row[..=index].iter_mut().zip(scores) {
                *product = (1.0 - rate) * *product + factor * score;
            }
        }
        // As in the EM algorithm: imputed values alone would overstate the correlations.
        let rows = missing_covariance.chunks_exact(missing_indices.len().max(1));
        for (position, (&index, row)) in missing_indices.iter().zip(rows).enumerate() {
            for (&column, covariance) in missing_indices[..=position].iter().zip(row) {
                self.products[index * size + column] += weight * covariance;
            }
        }
    }

    fn refresh_precision(&mut self) {
        let size = self.variances.len();
        let sample_ratio = size as f64 / (f64::from(self.update_count) + size as f64);
        let retained = (1.0 - MIN_SHRINKAGE) * (1.0 - sample_ratio);
        // The floor makes a nearly constant channel uncorrelated.
        let diagonal = self.products.iter().step_by(size + 1);
        let factors: Vec<f64> = diagonal
            .map(|&square| 1.0 / clamp_min(square, 1e-3).sqrt())
            .collect();
        for row in 0..size {
            for column in 0..row {
                let correlation =
                    self.products[row * size + column] * factors[row] * factors[column];
                self.precision[row * size + column] = retained * correlation;
            }
            self.precision[row * size + row] = 1.0;
        }
        invert_in_place(&mut self.precision, size);
        self.measurement.missing_covariance.clear();
        // An interval of `size` steps makes the amortized cost quadratic.
        self.steps_until_refresh = (self.update_count / 2).min(size.max(64) as u32);
    }

    pub fn is_valid(&self, channel_count: usize) -> bool {
        self.variances.len() == channel_count
            && self.recent_variances.len() == channel_count
            && self.counts.len() == channel_count
            && self.products.len() == channel_count * channel_count
            && self.precision.len() == self.products.len()
            && self.tails.is_valid(channel_count)
            && self.variances.iter().all(|&variance| variance >= 0.0)
            && self
                .precision
                .iter()
                .step_by(channel_count + 1)
                .all(|&entry| entry > 0.0)
            && all_finite(
                [
                    &self.variances,
                    &self.recent_variances,
                    &self.products,
                    &self.precision,
                ]
                .into_iter()
                .flatten(),
            )
    }

    pub fn memory_usage(&self) -> usize {
        let float_count = 2 * self.products.len() + 7 * self.variances.len();
        size_of::<f64>() * float_count + self.tails.memory_usage()
    }
}

/// Returns `deviation` in units of `scale` with compressed tails, or 0 if it is missing.
fn standardize(deviation: f64, scale: f64) -> f64 {
    if deviation.is_nan() || deviation == 0.0 {
        0.0
    } else if scale > 0.0 {
        let score = clamp(deviation / scale, (-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE));
        if score.abs() <= TUNING.compression_knee {
            score
        } else {
            // The value and the slope are continuous at the knee.
            (TUNING.compression_knee
                * (3.0 * libm::cbrt(score.abs() / TUNING.compression_knee) - 2.0))
                .copysign(score)
        }
    } else {
        FIRST_CHANGE_SCORE.copysign(deviation)
    }
}

#[cfg(test)]
mod tests {
    use rand_xoshiro::SplitMix64;
    use rand_xoshiro::rand_core::{Rng, SeedableRng};

    use super::*;

    const SIZE: usize = 6;

    /// Returns deviations with a correlation of 0.9. Each is missing with `missing_probability`.
    fn generate_row(rng: &mut SplitMix64, missing_probability: f64) -> [f64; SIZE] {
        let mut sample = || f64::from(rng.next_u32()) / f64::from(u32::MAX);
        let common = 3.0 * (sample() - 0.5);
        std::array::from_fn(|_| {
            let is_missing = sample() < missing_probability;
            if is_missing {
                f64::NAN
            } else {
                common + sample() - 0.5
            }
        })
    }

    fn fit_distance(rng: &mut SplitMix64, missing_probability: f64) -> Distance {
        let mut distance = Distance::new(SIZE);
        (0..SIZE).for_each(|index| distance.initialize_channel(index, 1.0));
        for _ in 0..5000 {
            distance.measure(
                generate_row(rng, missing_probability).into_iter(),
                &[0.0; SIZE],
            );
            distance.update();
        }
        distance
    }

    fn compute_correlations(distance: &Distance) -> Vec<f64> {
        let mut correlations = distance.precision.clone();
        invert_in_place(&mut correlations, SIZE);
        correlations
    }

    /// The reference implementation: inverts the correlation matrix of the channels `indices`.
    fn compute_squared_distance(correlations: &[f64], scores: &[f64], indices: &[usize]) -> f64 {
        let pairs = || {
            indices
                .iter()
                .flat_map(|&row| indices.iter().map(move |&column| (row, column)))
        };
        let mut matrix: Vec<f64> = pairs()
            .map(|(row, column)| correlations[row * SIZE + column])
            .collect();
        invert_in_place(&mut matrix, indices.len());
        pairs()
            .zip(matrix)
            .map(|((row, column), entry)| scores[row] * entry * scores[column])
            .sum()
    }

    #[test]
    fn measurement_matches_reference_for_every_set_of_missing_channels() {
        let mut rng = SplitMix64::seed_from_u64(0);
        let mut distance = fit_distance(&mut rng, 0.2);
        // Each set repeats, so that the cache is used, and is refreshed with the precision matrix.
        for mask in (1..1 << SIZE).flat_map(|mask| [mask; 3]) {
            let observed: Vec<usize> = (0..SIZE).filter(|index| mask >> index & 1 == 1).collect();
            let (complete, mut row) = (generate_row(&mut rng, 0.0), [f64::NAN; SIZE]);
            observed
                .iter()
                .for_each(|&index| row[index] = complete[index]);
            let [mean_square, largest] = distance.measure(row.into_iter(), &[0.0; SIZE]);
            let correlations = compute_correlations(&distance);
            let scores: [f64; SIZE] =
                std::array::from_fn(|index| row[index] / distance.measurement.scales[index]);
            let total = compute_squared_distance(&correlations, &scores, &observed);
            assert!((mean_square - total / observed.len() as f64).abs() < 1e-9);
            let mut expected_largest = 0.0f64;
            for (index, score) in scores.iter().enumerate() {
                // The squared conditional score is what the channel adds to the others' distance.
                let mut others = observed.clone();
                others.retain(|&other| other != index);
                let conditional = total - compute_squared_distance(&correlations, &scores, &others);
                let contribution = conditional.max(conditional.sqrt() * score.abs());
                assert!((distance.compute_contribution(index) - contribution).abs() < 1e-6);
                expected_largest = expected_largest.max(conditional).max(score * score);
            }
            assert!((largest - expected_largest).abs() < 1e-9);
            distance.update();
        }
    }

    #[test]
    fn missing_values_do_not_inflate_correlations() {
        // The online EM estimate starts at 0, and converges slowly if half the values are missing.
        for (missing_probability, minimum) in [(0.0, 0.88), (0.2, 0.86), (0.5, 0.68)] {
            let distance = fit_distance(&mut SplitMix64::seed_from_u64(0), missing_probability);
            let correlations = compute_correlations(&distance);
            for index in (0..SIZE * SIZE).filter(|index| index % (SIZE + 1) != 0) {
                assert!((minimum..0.91).contains(&correlations[index]));
            }
        }
    }
}
