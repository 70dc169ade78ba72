//! Bayesian ridge regression with one prior variance per group of coefficients.
//!
//! A Gram matrix here has the regressors first and the target last.

use std::ops::Range;

use super::matrix::Matrix;
use crate::numeric::lanes::dot;

pub const ITERATION_COUNT: usize = 20;
/// The penalty grows over this many iterations, so that collinear groups are not pruned together.
const WARM_UP_ITERATION_COUNT: usize = 5;
/// A group with fewer effective parameters is pruned.
const MIN_PARAMETER_COUNT: f64 = 0.02;
/// The weight, in rows, of a panel's noise variance in the estimate of one series.
pub const NOISE_PRIOR_ROW_COUNT: f64 = 4.0;

/// Adjacent coefficients that share a prior variance.
#[derive(Debug, Clone)]
pub struct Block {
    pub indices: Range<usize>,
    /// Raises the evidence that the block needs. A single coefficient needs z² ≈ 2 + 4 · penalty.
    pub penalty: f64,
}

impl Block {
    /// Returns MacKay's update of the variance, with the penalty added to its denominator.
    pub fn update_variance(&self, square_sum: f64, parameter_count: f64, iteration: usize) -> f64 {
        let ramp = (iteration as f64 / WARM_UP_ITERATION_COUNT as f64).min(1.0);
        match parameter_count < MIN_PARAMETER_COUNT {
            true => 0.0,
            false => square_sum / (parameter_count + ramp * self.penalty),
        }
    }

    /// Returns a prior variance with which the block explains a tenth of the target's variance.
    pub fn compute_initial_variance(&self, gram: &Matrix) -> f64 {
        let target = gram.size() - 1;
        let trace: f64 = self.indices.clone().map(|index| gram[(index, index)]).sum();
        match trace > 1e-9 {
            true => 0.1 * gram[(target, target)] / trace,
            false => 0.0,
        }
    }
}

/// The posterior of coefficients with independent zero-mean normal priors.
pub struct Posterior {
    pub means: Vec<f64>,
    /// Per coefficient, 1 − posterior variance / prior variance.
    pub parameter_counts: Vec<f64>,
    /// The indices with a positive prior variance.
    active: Vec<usize>,
    /// The posterior covariance of the `active` coefficients, in units of their prior deviations.
    pub relative_covariance: Matrix,
}

impl Posterior {
    /// `products` holds the inner product of each regressor with the target.
    pub fn new(gram: &Matrix, products: &[f64], variances: &[f64], noise_variance: f64) -> Self {
        let is_active = |index: &usize| variances[*index] > 0.0;
        let active: Vec<usize> = (0..variances.len()).filter(is_active).collect();
        let stds: Vec<f64> = active.iter().map(|&i| variances[i].sqrt()).collect();
        let noise_precision = 1.0 / noise_variance;
        let precision = Matrix::from_fn(active.len(), |row, column| {
            let scale = stds[row] * stds[column] * noise_precision;
            f64::from(row == column) + scale * gram[(active[row], active[column])]
        });
        let relative_covariance = precision.invert();
        let scale_product = |(&index, std): (&usize, &f64)| std * products[index] * noise_precision;
        let scaled_products: Vec<f64> = active.iter().zip(&stds).map(scale_product).collect();
        let mut means = vec![0.0; variances.len()];
        let mut parameter_counts = means.clone();
        for (row, &index) in active.iter().enumerate() {
            means[index] = stds[row] * dot(&scaled_products, relative_covariance.row(row));
            parameter_counts[index] = 1.0 - relative_covariance[(row, row)];
        }
        Self {
            means,
            parameter_counts,
            active,
            relative_covariance,
        }
    }

    /// Returns the sum of squared means and the effective parameter count of `block`.
    pub fn summarize_block(&self, block: &Block) -> (f64, f64) {
        let means = &self.means[block.indices.clone()];
        let parameter_counts = &self.parameter_counts[block.indices.clone()];
        (dot(means, means), parameter_counts.iter().sum())
    }

    pub fn compute_covariance(&self, variances: &[f64]) -> Matrix {
        let mut covariance = Matrix::from_fn(variances.len(), |_, _| 0.0);
        for (row, &first) in self.active.iter().enumerate() {
            for (column, &second) in self.active.iter().enumerate() {
                covariance[(first, second)] = variances[first].sqrt()
                    * variances[second].sqrt()
                    * self.relative_covariance[(row, column)];
            }
        }
        covariance
    }
}

/// The prior variances and the noise variance that approximately maximize the evidence.
pub struct RidgeFit {
    pub posterior: Posterior,
    pub variances: Vec<f64>,
    pub noise_variance: f64,
}

impl RidgeFit {
    /// `row_count` is the degrees of freedom of the target. `min_variances` and `noise_prior` come
    /// from a panel.
    pub fn new(
        gram: &Matrix,
        row_count: f64,
        blocks: &[Block],
        min_variances: &[f64],
        noise_prior: Option<f64>,
    ) -> Self {
        let target = gram.size() - 1;
        let (products, total) = (&gram.row(target)[..target], gram[(target, target)]);
        let prior_row_count = noise_prior.map_or(0.0, |_| NOISE_PRIOR_ROW_COUNT);
        let prior_square_sum = prior_row_count * noise_prior.unwrap_or(0.0) + 1e-9 * total + 1e-18;
        let estimate_noise = |square_sum: f64, parameter_count: f64| {
            (square_sum.max(0.0) + prior_square_sum)
                / ((row_count - parameter_count).max(1.0) + prior_row_count)
        };
        let mut variances = min_variances.to_vec();
        let set_variance = |variances: &mut [f64], block: &Block, variance: f64| {
            for index in block.indices.clone() {
                variances[index] = variance.max(min_variances[index]);
            }
        };
        for block in blocks {
            set_variance(&mut variances, block, block.compute_initial_variance(gram));
        }
        let mut noise_variance = estimate_noise(total, 0.0);
        let mut posterior = Posterior::new(gram, products, &variances, noise_variance);
        for iteration in 0..ITERATION_COUNT {
            let previous_variances = variances.clone();
            for block in blocks {
                let (square_sum, parameter_count) = posterior.summarize_block(block);
                let variance = block.update_variance(square_sum, parameter_count, iteration);
                set_variance(&mut variances, block, variance);
            }
            let means = &posterior.means;
            let square_sum = total - 2.0 * dot(means, products) + dot(means, &gram.multiply(means));
            noise_variance = estimate_noise(square_sum, posterior.parameter_counts.iter().sum());
            posterior = Posterior::new(gram, products, &variances, noise_variance);
            let is_stable = |(new, old): (&f64, &f64)| (new - old).abs() <= 0.03 * old;
            if iteration >= WARM_UP_ITERATION_COUNT
                && variances.iter().zip(&previous_variances).all(is_stable)
            {
                break;
            }
        }
        Self {
            posterior,
            variances,
            noise_variance,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posterior_solves_the_normal_equations() {
        let build_column = |column: u32| {
            let rows = 0..700;
            rows.map(|row| libm::sin(f64::from(row * (column + 1) + row * row)))
                .collect()
        };
        let columns: Vec<Vec<f64>> = (0..5).map(build_column).collect();
        let compute_product = |a: usize, b: usize| -> f64 {
            columns[a].iter().zip(&columns[b]).map(|(a, b)| a * b).sum()
        };
        let (gram, variances) = (
            Matrix::from_columns(&columns, 0..700),
            [0.5, 0.0, 0.01, 30.0],
        );
        let posterior = Posterior::new(&gram, gram.row(4), &variances, 2.0);
        let covariance = posterior.compute_covariance(&variances);
        assert_eq!(posterior.means[1], 0.0);
        for row in [0, 2, 3] {
            let apply_precision = |vector: &[f64]| {
                let products = (0..4).map(|column| compute_product(row, column) * vector[column]);
                products.sum::<f64>() / 2.0 + vector[row] / variances[row]
            };
            assert!(
                (apply_precision(&posterior.means) - compute_product(row, 4) / 2.0).abs() < 1e-9
            );
            for column in [0, 2, 3] {
                let entry = apply_precision(covariance.row(column));
                assert!((entry - f64::from(row == column)).abs() < 1e-9);
            }
        }
    }
}
