//! Tests the factored recursion against the normal equations.

use super::*;
use crate::numeric::lanes::dot;

#[test]
fn coefficients_solve_weighted_normal_equations_for_all_widths() {
    const FORGETTING: f64 = 0.99;
    for width in 1..=26 {
        let mut regression = Regressions::new(width);
        regression.push_prior(10.0);
        let (mut x, mut count) = (Lanes::zeros(width), 0f64);
        let mut random = || {
            count += 1.0;
            (count * count).sin()
        };
        let mut samples: Vec<(Vec<f64>, f64, f64)> = Vec::new();
        for step in 0..120 {
            as_flattened_mut(&mut x)[..width].fill_with(&mut random);
            as_flattened_mut(&mut x)[0] = 1.0;
            let coefficients = regression.coefficients(0, 0.0);
            regression.predict(&ROOT_PATH, &x, |_, fit| {
                assert!((fit.value - dot(&coefficients, as_flattened(&x))).abs() < 1e-10)
            });
            if width > 4 {
                let shrunk_coefficients = regression.coefficients(0, 0.3);
                assert!(
                    (regression.compute_shrunk_fit(0.3)
                        - dot(&shrunk_coefficients, as_flattened(&x)))
                    .abs()
                        < 1e-10
                );
            }
            for (row, coefficient) in coefficients.iter().enumerate() {
                let gradient_term = |(x, y, weight): &(Vec<f64>, f64, f64)| {
                    weight * x[row] * (y - dot(&coefficients, x))
                };
                let ridge = FORGETTING.powi(step) / 10.0;
                assert!(
                    (samples.iter().map(gradient_term).sum::<f64>() - ridge * coefficient).abs()
                        < 1e-10
                );
            }

            let weighted = WeightedSample {
                relative_variance: 2.0 + random(),
                inverse_forgetting: 1.0 / FORGETTING,
                ..WeightedSample::unweighted(random())
            };
            regression.update(&ROOT_PATH, &x, weighted);
            samples.push((
                as_flattened(&x).to_vec(),
                weighted.target,
                1.0 / weighted.relative_variance,
            ));
            samples
                .iter_mut()
                .for_each(|(_, _, weight)| *weight *= FORGETTING);
        }
    }
}
