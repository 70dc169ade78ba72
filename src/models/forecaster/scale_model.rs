//! A small tree that predicts the next error's magnitude, for heteroscedastic intervals.

use super::growing_tree::{GrowingTree, GrowthSettings};
use super::tuning::TUNING;
use crate::error::Result;
use crate::least_squares::WeightedSample;

use crate::numeric::{clamp_max, clamp_min};
use crate::stream::{PredictionContext, Scaler};

/// The number of previous cycles whose errors at the same phase form a feature.
const CYCLES: usize = 14;
const CONTEXTS: usize = 3;
const REGRESSORS: usize = 8;

fn get_growth_settings() -> GrowthSettings {
    GrowthSettings {
        depth: TUNING.scale_depth as usize,
        min_samples_split: TUNING.scale_min_samples_split,
        memory: TUNING.scale_memory,
        learning_rate: TUNING.scale_learning_rate,
        inflation: TUNING.scale_inflation,
    }
}

/// Features from the members that predict the ensemble's error magnitude.
pub struct Features {
    pub prediction: f64,
    /// The standard deviation of the trees' past errors in the current cells.
    pub cell_error_scale: f64,
    /// The members' mean absolute deviation from the mixture.
    pub disagreement: f64,
    pub period: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct ScaleModel {
    pub tree: GrowingTree,
    /// The running scale at the last prediction, and the square root of its correction factor.
    pub running_scale: f64,
    pub factor_sqrt: f64,
}

impl ScaleModel {
    pub fn new() -> Self {
        Self {
            tree: GrowingTree::new(REGRESSORS),
            running_scale: 1.0,
            factor_sqrt: 1.0,
        }
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tree.resume(REGRESSORS, CONTEXTS)
    }

    /// The last result of `predict`.
    #[inline(always)]
    pub fn scale(&self) -> f64 {
        self.running_scale * self.factor_sqrt * self.factor_sqrt
    }

    /// Predicts the magnitude of the next error.
    #[inline(always)]
    pub fn predict(&mut self, context: &PredictionContext<Scaler>, features: Features) -> f64 {
        self.running_scale = context.intervals.scale();
        let errors = context.history.errors();
        let [shortest, short, medium, _] = context.intervals.magnitudes();
        let last = clamp_min(errors[0].abs(), 0.0);
        let seasonal = features.period.map_or(self.running_scale, |period| {
            compute_seasonal_error_scale(errors, period, self.running_scale)
        });
        let magnitudes = [
            shortest,
            short,
            medium,
            last,
            features.cell_error_scale,
            seasonal,
            features.disagreement,
        ];
        let inverse = 1.0 / self.running_scale;
        let roots = magnitudes.map(|magnitude| clamp_max(magnitude * inverse, 100.0).sqrt() - 1.0);
        self.tree.regressors_mut().copy_from_slice(&roots);
        let change = features.prediction - context.history.values()[0];
        let contexts: [f64; CONTEXTS] = [self.running_scale, change, features.prediction];
        self.factor_sqrt = clamp_max(
            clamp_min(
                1.0 + TUNING.scale_correction * self.tree.predict(&contexts, 0.0),
                TUNING.scale_min_root,
            ),
            TUNING.scale_max_root,
        );
        self.scale()
    }

    #[inline(always)]
    pub fn update(&mut self, error: f64, capacity: usize) {
        let weighted = WeightedSample {
            max_variance: TUNING.scale_slope_variance,
            ..WeightedSample::unweighted(
                clamp_max(
                    (error.abs() / self.running_scale).sqrt(),
                    TUNING.scale_max_root,
                ) - 1.0,
            )
        };
        self.tree.update(
            weighted,
            TUNING.scale_noise,
            get_growth_settings(),
            capacity,
        );
    }
}

/// Returns the mean absolute error at and adjacent to the next step's phase, shrunk to `prior`.
#[inline(always)]
fn compute_seasonal_error_scale(errors: &[f64], period: f64, prior: f64) -> f64 {
    let (mut sums, mut counts, mut lag) = ([0.0; 4], [0.0; 4], 0.5);
    for _ in 0..CYCLES {
        lag += period;
        let Some(window) = errors
            .get(lag as u32 as usize - 2..)
            .and_then(<[f64]>::first_chunk::<4>)
        else {
            break;
        };
        for lane in 0..4 {
            sums[lane] += clamp_min(window[lane].abs(), 0.0);
            counts[lane] += f64::from(!window[lane].is_nan());
        }
    }
    let weighted = |[after, current, before, _]: [f64; 4]| current + 0.25 * (after + before);
    (prior + weighted(sums)) / (1.0 + weighted(counts))
}
