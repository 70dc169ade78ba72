//! Predicts the next values of a noisy stream, with calibrated prediction intervals.
//!
//! - [`Forecaster`] needs no configuration, and is the recommended default.
//! - [`ContextTree`] is the algorithm of Yilmaz and Kozat, "Competitive Randomized Nonlinear
//!   Prediction Under Additive Noise" (IEEE Signal Processing Letters, 2010).
//! - [`Rls`] is a linear model, fitted by recursive least squares.
//!
//! All three are a [`Stream`], which documents their common methods. A [`Detector`] raises alerts
//! on a stream, and a [`MultivariateDetector`] on many channels together. A [`Fleet`] updates many
//! models in parallel.
//!
//! ```
//! let load: Vec<f64> = (0..2000).map(|hour| f64::from(500 + (hour % 24) * (hour % 24))).collect();
//! let mut model = ctrs::Forecaster::default();
//! model.run(&load, &[])?;
//! let day = model.forecast(24, &[], 0.9)?;
//! assert_eq!(model.periods(), [24.0]);
//! assert!((day.mean[0] - 564.0).abs() < 1.0);
//! # Ok::<(), ctrs::Error>(())
//! ```

mod error;
mod fleet;
mod horizon;
mod least_squares;
mod models;
mod numeric;
#[cfg(feature = "python")]
mod python;
mod regression;
mod seasonality;
mod serialization;
mod stream;
mod tree;

pub use error::{Error, MAX_MAGNITUDE, Result};
pub use fleet::{Fleet, FleetError, Outputs, Run, Workers, run_many};
pub use horizon::{Distribution, MAX_HORIZON};
pub use models::any::AnyModel;
pub use models::context_tree::{
    Affine, Cell, Combine, ContextTree, LearningRate, NodePredictors, TreeSettings,
};
pub use models::detector::{DEFAULT_THRESHOLD, Detector};
pub use models::forecaster::{Forecaster, ForecasterSettings, MAX_PERIOD};
pub use models::multivariate::{MAX_CHANNELS, MultivariateDetection, MultivariateDetector};
pub use models::rls::Rls;
pub use seasonality::find_periods;
pub use stream::{Detection, EventKind, Forecast, Line, MAX_INPUTS, MAX_ORDER, Stream};
pub use tree::{MAX_DEPTH, NodeId, Step};
