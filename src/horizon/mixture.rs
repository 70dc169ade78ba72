//! Weighted scenarios of the future, and the operations that transform and combine them.

use super::marginal::{Effect, Marginal, compute_log_odds, interpolate};
use crate::stream::NewLevel;

/// The distribution of one step under one scenario, and that scenario's probability.
#[derive(Debug, Clone)]
pub struct Component {
    pub weight: f64,
    pub marginal: Marginal,
}

/// The latent distribution of each step. All steps list the same scenarios in the same order.
#[derive(Debug, Clone)]
pub struct Mixture {
    /// One row of `scenario_count` components per step. The weights of a row sum to 1.
    components: Vec<Component>,
    scenario_count: usize,
}

impl FromIterator<Marginal> for Mixture {
    /// Builds a single scenario from the marginal of each step.
    fn from_iter<I: IntoIterator<Item = Marginal>>(marginals: I) -> Self {
        let create_component = |marginal| Component {
            weight: 1.0,
            marginal,
        };
        Self {
            components: marginals.into_iter().map(create_component).collect(),
            scenario_count: 1,
        }
    }
}

impl Mixture {
    pub fn iterate_steps(&self) -> impl ExactSizeIterator<Item = &[Component]> {
        self.components.chunks_exact(self.scenario_count)
    }

    pub fn iterate_steps_mut(&mut self) -> impl Iterator<Item = &mut [Component]> {
        self.components.chunks_exact_mut(self.scenario_count)
    }

    /// Applies `get_effect(step)` to every scenario at each step.
    pub fn apply_effect(&mut self, get_effect: impl Fn(usize) -> Effect) {
        for (step, components) in self.iterate_steps_mut().enumerate() {
            let effect = get_effect(step);
            for component in components {
                component.marginal.apply_effect(effect);
            }
        }
    }

    /// Adds the scenario that an open excursion persists.
    pub fn add_new_level(&mut self, new_level: &NewLevel) {
        let mut alternative = self.clone();
        alternative.apply_effect(|_| Effect {
            scale: new_level.gain,
            offset: new_level.offset,
            variance: new_level.compute_excess_variance(),
        });
        self.mix(alternative, |_| new_level.weight);
    }

    /// Adds the scenarios of `alternative`, which has the same horizon. Their total probability at
    /// each step is `get_weight(step)`, from 0 to 1.
    pub fn mix(&mut self, alternative: Self, get_weight: impl Fn(usize) -> f64) {
        let mut components =
            Vec::with_capacity(self.components.len() + alternative.components.len());
        let steps = self.iterate_steps().zip(alternative.iterate_steps());
        for (step, (own, other)) in steps.enumerate() {
            let weight = get_weight(step);
            for (row, factor) in [(own, 1.0 - weight), (other, weight)] {
                components.extend(row.iter().map(|component| Component {
                    weight: factor * component.weight,
                    marginal: component.marginal.clone(),
                }));
            }
        }
        self.components = components;
        self.scenario_count += alternative.scenario_count;
    }
}

/// Returns the mean of one step. It is exact if all components have the same mean.
pub fn compute_mean(components: &[Component]) -> f64 {
    let first = components[0].marginal.mean;
    let weight_difference = |other: &Component| other.weight * (other.marginal.mean - first);
    first + components[1..].iter().map(weight_difference).sum::<f64>()
}

/// Returns the marginal whose range of cumulative weight contains `probability`.
pub fn select_marginal(components: &[Component], mut probability: f64) -> &Marginal {
    let selected = components.iter().find(|component| {
        probability -= component.weight;
        probability < 0.0
    });
    &selected.unwrap_or(&components[0]).marginal
}

/// The latent quantile function of one step.
pub enum QuantileFunction<'a> {
    Single(&'a Marginal),
    /// The log-odds of the mixture's CDF at the vertices of all components, and those vertices.
    Merged(Vec<f64>, Vec<f64>),
}

impl<'a> QuantileFunction<'a> {
    pub fn new(components: &'a [Component]) -> Self {
        let active = || components.iter().filter(|component| component.weight > 0.0);
        if let (Some(component), None) = (active().next(), active().nth(1)) {
            return Self::Single(&component.marginal);
        }
        let mut vertices = Vec::new();
        for (index, component) in active().enumerate() {
            for (value, probability) in component.marginal.iterate_vertices() {
                let mut cdf = component.weight * probability;
                // Point masses at the same value are ordered by component.
                for (other_index, other) in active().enumerate().filter(|pair| pair.0 != index) {
                    cdf += other.weight * other.marginal.compute_cdf(value, other_index < index);
                }
                vertices.push((compute_log_odds(cdf.clamp(1e-15, 1.0 - 1e-15)), value));
            }
        }
        // Both columns have the same order, except for rounding errors.
        let (mut log_odds, mut values): (Vec<f64>, Vec<f64>) = vertices.into_iter().unzip();
        log_odds.sort_by(f64::total_cmp);
        values.sort_by(f64::total_cmp);
        Self::Merged(log_odds, values)
    }

    /// Returns the quantile at the level with the given `log_odds`.
    pub fn evaluate(&self, log_odds: f64) -> f64 {
        match self {
            Self::Single(marginal) => marginal.compute_quantile(log_odds),
            Self::Merged(xs, ys) => interpolate(xs, ys, log_odds, true),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::horizon::distribution::LEVELS;

    /// Returns two steps of a logistic distribution.
    fn create_logistic(mean: f64, scale: f64) -> Mixture {
        let knots = LEVELS.map(|level| mean + scale * compute_log_odds(level));
        std::iter::repeat_n(Marginal::new(knots, mean, 0.0), 2).collect()
    }

    #[test]
    fn quantiles_invert_the_weighted_cdf() {
        for (mean, scale) in [(0.0, 1.0), (3.0, 0.01), (-8.0, 5.0), (1000.0, 1.0)] {
            let (mut mixture, weights) = (create_logistic(0.0, 1.0), [0.03, 0.6]);
            mixture.mix(create_logistic(mean, scale), |step| weights[step]);
            for (components, weight) in mixture.iterate_steps().zip(weights) {
                assert!((compute_mean(components) - weight * mean).abs() < 1e-9);
                let function = QuantileFunction::new(components);
                for level in (1..200).map(|index| f64::from(index) / 200.0) {
                    let quantile = function.evaluate(compute_log_odds(level));
                    let cdf = (1.0 - weight) / (1.0 + (-quantile).exp())
                        + weight / (1.0 + ((mean - quantile) / scale).exp());
                    assert!((cdf - level).abs() < 0.006, "{cdf} at level {level}");
                }
            }
        }
    }

    #[test]
    fn point_masses_keep_their_weights() {
        let mut mixture = create_logistic(0.0, 0.0);
        mixture.mix(create_logistic(5.0, 0.0), |_| 0.5);
        mixture.mix(create_logistic(0.0, 0.0), |_| 0.4);
        let components = mixture.iterate_steps().next().unwrap();
        let function = QuantileFunction::new(components);
        let quantiles =
            [0.001, 0.699, 0.701].map(|level| function.evaluate(compute_log_odds(level)));
        assert_eq!(quantiles, [0.0, 0.0, 5.0]);
        let means = [0.29, 0.31, 0.61].map(|draw| select_marginal(components, draw).mean);
        assert_eq!(means, [0.0, 5.0, 0.0]);
    }

    #[test]
    fn effect_transforms_mean_and_adds_variance() {
        let mut mixture = create_logistic(1.0, 1.5);
        mixture.apply_effect(|_| Effect {
            scale: 2.0,
            offset: 10.0,
            variance: 16.0 * std::f64::consts::PI.powi(2) / 3.0,
        });
        let marginal = select_marginal(mixture.iterate_steps().next().unwrap(), 0.0);
        assert_eq!(marginal.mean, 12.0);
        assert!((marginal.compute_quantile(2.0) - 22.0).abs() < 1e-9);
    }
}
