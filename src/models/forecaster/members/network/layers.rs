//! Two hidden layers of sixteen units, with skip connections to the output.

use fearless_simd::{f32x16, prelude::*};

use super::matrix::{Matrix, Row, SIZE, add_product, sum};

/// One value per network parameter: weights, gradients or optimizer moments.
#[derive(Debug, Clone, Default)]
pub struct Weights {
    /// A matrix for each sixteen features, with a row for each feature.
    pub first: Vec<Matrix>,
    pub second: Matrix,
    pub biases: [Row; 2],
    /// Output weights for the first feature block, the first layer and the second layer.
    pub output: [Row; 3],
}

impl Weights {
    pub fn zeros(blocks: usize) -> Self {
        Self {
            first: vec![Matrix::default(); blocks],
            ..Self::default()
        }
    }

    /// Returns all rows in four groups, starting with the first layer's matrices.
    #[inline(always)]
    pub fn row_groups_mut(&mut self) -> [&mut [Row]; 4] {
        [
            self.first.as_flattened_mut(),
            &mut self.second,
            &mut self.biases,
            &mut self.output,
        ]
    }
}

/// The activations of a forward pass over `ROWS` samples.
pub struct Pass<const ROWS: usize> {
    /// Each layer's activations, and their derivatives.
    values: [[Row; ROWS]; 2],
    slopes: [[Row; ROWS]; 2],
    pub outputs: Row,
}

/// Returns a piecewise quadratic sigmoid from −1 to 1, and its derivative.
#[inline(always)]
fn compute_smooth_step<S: Simd>(z: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    let half = (z * 0.5).max(-1.0).min(1.0);
    let slope = -half.abs() + 1.0;
    (half * (slope + 1.0), slope)
}

/// Returns a SiLU-like activation, `z` gated by `compute_smooth_step`, and its derivative.
#[inline(always)]
fn compute_smooth_ramp<S: Simd>(z: f32x16<S>) -> (f32x16<S>, f32x16<S>) {
    let (step, slope) = compute_smooth_step(z);
    let gate = step * 0.5 + 0.5;
    (z * gate, gate + z * 0.5 * slope)
}

impl<const ROWS: usize> Pass<ROWS> {
    /// Runs the forward pass. `features` has one row per sample for each block of sixteen features.
    #[inline(always)]
    pub fn run_forward_pass<S: Simd>(simd: S, weights: &Weights, features: &[[Row; ROWS]]) -> Self {
        let mut pass = Self {
            values: [[weights.biases[0]; ROWS], [weights.biases[1]; ROWS]],
            slopes: [[Row::default(); ROWS]; 2],
            outputs: Row::default(),
        };
        let [first, second] = &mut pass.values;
        for (block, matrix) in features.iter().zip(&weights.first) {
            add_product(
                simd,
                |sample, feature| block[sample].0[feature],
                matrix,
                first,
            );
        }
        for (row, slopes) in first.iter_mut().zip(&mut pass.slopes[0]) {
            let (value, slope) = compute_smooth_ramp(row.load(simd));
            row.store(value);
            slopes.store(slope);
        }
        add_product(
            simd,
            |sample, unit| first[sample].0[unit],
            &weights.second,
            second,
        );
        let [direct, shallow, deep] = &weights.output;
        for sample in 0..ROWS {
            let (value, slope) = compute_smooth_step(second[sample].load(simd));
            second[sample].store(value);
            pass.slopes[1][sample].store(slope);
            let skip_terms = features[0][sample].load(simd) * direct.load(simd)
                + first[sample].load(simd) * shallow.load(simd);
            pass.outputs.0[sample] = sum(skip_terms + value * deep.load(simd));
        }
        pass
    }
}

impl Pass<SIZE> {
    /// Adds the gradient of Σ `output_gradients` · outputs to `gradient`.
    #[inline(always)]
    pub fn run_backward_pass<S: Simd>(
        &mut self,
        simd: S,
        (weights, second_transposed): (&Weights, &Matrix),
        features: &[Matrix],
        output_gradients: &[f32; SIZE],
        gradient: &mut Weights,
    ) {
        let ([first, second], [first_slopes, second_slopes]) = (&self.values, &mut self.slopes);
        for (layer, out) in [&features[0], first, second]
            .into_iter()
            .zip(&mut gradient.output)
        {
            add_product(
                simd,
                |_, sample| output_gradients[sample],
                layer,
                std::array::from_mut(out),
            );
        }
        // Overwrite each layer's derivatives with the gradient of its pre-activations.
        let mut first_gradients = Matrix::default();
        for sample in 0..SIZE {
            let second_gradient = second_slopes[sample].load(simd)
                * weights.output[2].load(simd)
                * output_gradients[sample];
            second_slopes[sample].store(second_gradient);
            first_gradients[sample].store(weights.output[1].load(simd) * output_gradients[sample]);
        }
        add_product(
            simd,
            |sample, unit| second_slopes[sample].0[unit],
            second_transposed,
            &mut first_gradients,
        );
        for (slopes, upstream) in first_slopes.iter_mut().zip(&first_gradients) {
            slopes.store(slopes.load(simd) * upstream.load(simd));
        }
        for (layer, out) in [&*first_slopes, &*second_slopes]
            .into_iter()
            .zip(&mut gradient.biases)
        {
            add_product(simd, |_, _| 1.0, layer, std::array::from_mut(out));
        }
        add_product(
            simd,
            |unit, sample| first[sample].0[unit],
            second_slopes,
            &mut gradient.second,
        );
        for (block, out) in features.iter().zip(&mut gradient.first) {
            add_product(
                simd,
                |feature, sample| block[sample].0[feature],
                first_slopes,
                out,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::matrix::transpose;
    use super::*;
    use crate::numeric::lanes::vectorized;

    #[test]
    fn gradient_matches_finite_differences() {
        let mut count = 0f32;
        let mut fill = |rows: &mut [Row]| {
            for element in rows.iter_mut().flat_map(|row| &mut row.0) {
                count += 1.0;
                *element = 0.4 * (count * count).sin();
            }
        };
        let (mut weights, mut features, mut output_gradients) =
            (Weights::zeros(2), [Matrix::default(); 2], [Row::default()]);
        weights.row_groups_mut().into_iter().for_each(&mut fill);
        fill(features.as_flattened_mut());
        fill(&mut output_gradients);
        let weighted_sum = |weights: &Weights| {
            let outputs =
                vectorized!(simd => Pass::run_forward_pass(simd, weights, &features).outputs.0);
            outputs
                .iter()
                .zip(output_gradients[0].0)
                .map(|(output, weight)| f64::from(output * weight))
                .sum::<f64>()
        };
        let (mut gradient, second_transposed) = (Weights::zeros(2), transpose(&weights.second));
        vectorized!(simd => {
            Pass::run_forward_pass(simd, &weights, &features).run_backward_pass(simd, (&weights, &second_transposed), &features, &output_gradients[0].0, &mut gradient);
        });
        for (group, rows) in gradient.row_groups_mut().into_iter().enumerate() {
            for (row, lane) in
                (0..rows.len()).flat_map(|row| (0..SIZE).map(move |lane| (row, lane)))
            {
                let [below, above] = [-0.01, 0.01].map(|shift| {
                    let mut shifted = weights.clone();
                    shifted.row_groups_mut()[group][row].0[lane] += shift;
                    weighted_sum(&shifted)
                });
                assert!(
                    ((above - below) / 0.02 - f64::from(rows[row].0[lane])).abs() < 2e-3,
                    "at {group}, {row}, {lane}"
                );
            }
        }
    }
}
