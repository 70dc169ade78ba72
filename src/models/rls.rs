//! A linear model of the lags and covariates.

use fearless_simd::Simd;

use crate::error::{Result, check_range, ensure_valid_state};
use crate::least_squares::{ROOT_PATH, Regressions, WeightedSample, write_regressors};
use crate::numeric::cache::prefetch;
use crate::numeric::lanes::{Lanes, as_flattened_mut, dot};
use crate::stream::{
    History, Learner, Line, MAX_ORDER, PredictionContext, Sample, Scaler, Stream, Units,
};

/// Recursive least squares on the lags, with exponential forgetting and no covariance wind-up.
///
/// Values need no scaling. A step costs O((order + inputs)²).
///
/// ```
/// let wave: Vec<f64> = (0..500).map(|t| (f64::from(t) / 5.0).sin()).collect();
/// let mut model = ctrs::Rls::new(2, 0.99)?;
/// model.run(&wave, &[])?;
/// assert!((model.predict(&[])? - 100f64.sin()).abs() < 1e-4);
/// # Ok::<(), ctrs::Error>(())
/// ```
pub type Rls = Stream<Linear>;

/// The learner inside [`Rls`].
#[derive(Debug, Clone)]
pub struct Linear {
    pub order: usize,
    pub forgetting: f64,
    /// The regression. It predicts the change from the last value, so that the prior is persistence.
    pub regression: Regressions,
    /// The inverse weight of the largest outlier among the lags, and the steps until it leaves them.
    pub relative_variance: f64,
    pub outlier_steps: usize,
    pub regressors: Vec<Lanes>,
}

/// The prior variance of the coefficients, equivalent to a ridge penalty of 0.01 samples.
const PRIOR_VARIANCE: f64 = 100.0;
/// Upper bound on a slope's variance: forgetting retains the information of at least 1e-6 samples.
const MAX_SLOPE_VARIANCE: f64 = 1e6;

impl Rls {
    /// Creates a model of `order` lags. Each step multiplies past sample weights by `forgetting`.
    pub fn new(order: usize, forgetting: f64) -> Result<Self> {
        let regression = Regressions::new(1);
        let mut linear = Linear {
            order,
            forgetting,
            regression,
            relative_variance: 1.0,
            outlier_steps: 0,
            regressors: vec![],
        };
        linear.check_settings()?;
        linear.restart(0);
        Ok(Self::from_parts(linear, Scaler::default()))
    }

    /// The number of lags.
    pub fn order(&self) -> usize {
        self.learner.order
    }

    /// The forgetting factor.
    pub fn forgetting(&self) -> f64 {
        self.learner.forgetting
    }

    /// Returns the current coefficients and intercept, in the user's units.
    pub fn fitted_line(&self) -> Line {
        self.to_user_line(&self.learner.coefficients(), self.learner.order)
    }
}

impl Linear {
    fn check_settings(&self) -> Result<()> {
        check_range("order", self.order, 0..=MAX_ORDER)?;
        check_range("forgetting", self.forgetting, 0.01..=1.0)
    }

    #[inline(always)]
    fn baseline(&self, values: &[f64]) -> f64 {
        if self.order > 0 { values[0] } else { 0.0 }
    }

    fn coefficients(&self) -> Vec<f64> {
        let mut coefficients = self.regression.coefficients(0, 0.0);
        if self.order > 0 {
            coefficients[1] += 1.0;
        }
        coefficients
    }
}

impl Learner for Linear {
    type Units = Scaler;

    fn lags(&self) -> usize {
        self.order
    }

    fn restart(&mut self, n_inputs: usize) {
        self.regression = Regressions::new(1 + self.order + n_inputs);
        self.regression.push_prior(PRIOR_VARIANCE);
        self.regressors = Lanes::zeros(self.regression.width());
        (self.relative_variance, self.outlier_steps) = (1.0, 0);
    }

    fn resume(&mut self, n_inputs: usize) -> Result<()> {
        self.check_settings()?;
        self.regression.validate(1 + self.order + n_inputs, 1)?;
        self.regressors = Lanes::zeros(self.regression.width());
        ensure_valid_state(
            self.relative_variance >= 1.0 && self.relative_variance.is_finite(),
            "weight",
        )
    }

    #[inline(always)]
    fn predict(&mut self, context: &PredictionContext<Scaler>) -> f64 {
        let values = context.history.values();
        write_regressors(
            as_flattened_mut(&mut self.regressors),
            &values[..self.order],
            context.inputs,
        );
        let mut change = 0.0;
        self.regression
            .predict(&ROOT_PATH, &self.regressors, |_, fit| change = fit.value);
        self.baseline(values) + change
    }

    #[inline(always)]
    fn update<S: Simd>(&mut self, _: S, context: &PredictionContext<Scaler>, sample: Sample) {
        if self.outlier_steps == 0 || context.units.relative_variance() >= self.relative_variance {
            (self.relative_variance, self.outlier_steps) =
                (context.units.relative_variance(), self.order + 1);
        }
        self.outlier_steps -= 1;
        let change = context.units.mean_abs_change();
        let weighted = WeightedSample {
            target: sample.value - self.baseline(context.history.values()),
            relative_variance: self.relative_variance * (sample.gap_factor * sample.gap_factor),
            inverse_forgetting: 1.0 / self.forgetting,
            max_variance: MAX_SLOPE_VARIANCE / (change * change),
        };
        self.regression
            .update(&ROOT_PATH, &self.regressors, weighted);
    }

    fn create_simulator(&mut self, _: &Scaler) -> impl FnMut(&History, &[f64]) -> f64 {
        let (coefficients, order) = (self.coefficients(), self.order);
        move |history, inputs| {
            let (lag_coefficients, input_coefficients) = coefficients[1..].split_at(order);
            coefficients[0]
                + dot(lag_coefficients, history.values())
                + dot(input_coefficients, inputs)
        }
    }

    #[inline(always)]
    fn prefetch(&self, _: &History) {
        prefetch(self.regressors.as_slice());
        self.regression.prefetch(ROOT_PATH);
    }

    fn memory_usage(&self) -> usize {
        Regressions::compute_regression_bytes(self.regression.width())
    }
}
