//! The phase of each row in a seasonal cycle, and means by phase.

use super::statistics::{compute_mean, compute_variance, iterate_observed};

/// With fewer cycles, the means by phase overfit.
const MIN_CYCLE_COUNT: f64 = 3.0;

pub struct Season {
    /// The cycle length in steps; 1 if there is no season.
    pub period: f64,
    pub phases: Vec<usize>,
}

impl Season {
    pub fn new(period: f64, first_step: i64, row_count: usize) -> Self {
        let (phase_count, mut position) = (period.round(), (first_step as f64).rem_euclid(period));
        let advance = |_| {
            let phase = (position * (phase_count / period)) as usize;
            position += if position + 1.0 < period {
                1.0
            } else {
                1.0 - period
            };
            phase.min(phase_count as usize - 1)
        };
        Self {
            period,
            phases: (0..row_count).map(advance).collect(),
        }
    }

    /// Selects the one of `periods`, or none, whose means by phase have the lowest AIC on the
    /// first differences of `values`, which a trend does not dominate.
    pub fn select(values: &[f64], periods: &[f64], first_step: i64) -> Self {
        let count = iterate_observed(values).count() as f64;
        let compute_score = |season: &Self| {
            let centred = season.subtract_means(values);
            let differences: Vec<f64> = centred.array_windows().map(|[a, b]| b - a).collect();
            let variances = compute_variance(&differences) * compute_variance(&centred);
            let penalty = 2.5 * season.period / (count - season.period).max(1.0);
            0.5 * libm::log(variances + 1e-300) + penalty
        };
        let mut best = Self::new(1.0, first_step, values.len());
        let mut best_score = compute_score(&best);
        for &period in periods.iter().filter(|&&p| MIN_CYCLE_COUNT * p <= count) {
            let season = Self::new(period, first_step, values.len());
            let score = compute_score(&season);
            if score < best_score {
                (best, best_score) = (season, score);
            }
        }
        best
    }

    /// Returns the mean of `values` at each phase, or their overall mean if a phase has none.
    pub fn compute_means(&self, values: &[f64]) -> Vec<f64> {
        let overall_mean = compute_mean(values.iter().copied());
        let mut totals = vec![(0.0, 0.0); self.period.round() as usize];
        if totals.len() > 1 {
            for (value, &phase) in values.iter().zip(&self.phases) {
                if !value.is_nan() {
                    totals[phase].0 += value - overall_mean;
                    totals[phase].1 += 1.0;
                }
            }
        }
        let divide = |&(sum, count): &(f64, f64)| overall_mean + sum / count.max(1.0);
        totals.iter().map(divide).collect()
    }

    pub fn subtract_means(&self, values: &[f64]) -> Vec<f64> {
        let means = self.compute_means(values);
        let pairs = values.iter().zip(&self.phases);
        pairs.map(|(value, &phase)| value - means[phase]).collect()
    }
}
