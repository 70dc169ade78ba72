//! Input and output types of a regression.

/// The output of a regression for regressors x.
#[derive(Debug, Clone, Copy)]
pub struct Fit {
    pub value: f64,
    /// xᵀR⁻¹x, which is large for regressors far from the training data.
    pub leverage: f64,
}

impl Fit {
    /// Returns the fit with x already included in R, by the matrix inversion lemma.
    #[inline(always)]
    pub fn compute_ridge_prediction(self) -> f64 {
        self.value / (1.0 + self.leverage)
    }
}

/// A regression target with its weight and forgetting parameters.
#[derive(Debug, Clone, Copy)]
pub struct WeightedSample {
    pub target: f64,
    /// The sample's noise variance relative to the baseline: the inverse of its weight.
    pub relative_variance: f64,
    /// The inverse of the forgetting factor.
    pub inverse_forgetting: f64,
    /// Upper bound on the variance 1/D of each slope.
    pub max_variance: f64,
}

impl WeightedSample {
    /// Creates a sample for ordinary least squares: unit weight and no forgetting.
    #[inline(always)]
    pub fn unweighted(target: f64) -> Self {
        Self {
            target,
            relative_variance: 1.0,
            inverse_forgetting: 1.0,
            max_variance: f64::INFINITY,
        }
    }
}
