//! The stream models in format version 3, which this release writes. Fields are documented on the
//! live types.
//!
//! To change a type that it shares with version 2, copy the type here first.

use serde::{Deserialize, Serialize};

pub use super::v1::Bounds;
pub use super::v2::{Ensemble, History, IntervalTracker, RlsLearner, Tree};

pub type Rls = Stream<RlsLearner, Scaler>;
pub type ContextTree<P> = Stream<Tree<P>, Bounds>;
pub type Forecaster = Stream<Ensemble, Scaler>;

#[derive(Serialize, Deserialize)]
pub struct Stream<L, U> {
    pub learner: L,
    pub units: U,
    pub history: History,
    pub intervals: IntervalTracker,
    /// If `None`, the support is inferred from the history.
    pub support: Option<Support>,
    pub outliers: OutlierFilter,
    pub missing_values: Vec<f64>,
    pub inputs: Vec<Input>,
    pub steps: u64,
    pub gap: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Support {
    pub bounds: (f64, f64),
    pub has_explicit_bounds: bool,
    pub negative: u32,
    pub fraction: u32,
    pub zeros: [u32; 2],
    pub is_empty: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Input {
    pub scaler: Scaler,
    pub last: f64,
    pub mean: f64,
    pub lagged_product: f64,
    pub square: f64,
    pub count: u32,
    pub is_unconfirmed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Scaler {
    pub origin: Option<f64>,
    pub unit: f64,
    pub last: f64,
    pub repeats: u32,
    pub repeat_fraction: f64,
    pub missing: u32,
    pub statistics: Statistics,
    pub collapse: CollapseDetector,
}

#[derive(Serialize, Deserialize)]
pub struct Statistics {
    pub centre: f64,
    pub variance: f64,
    pub change: f64,
    pub changes: u32,
    pub low: f64,
    pub high: f64,
    pub relative_variance: f64,
    pub winsorized_count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct CollapseDetector {
    pub peak_change: f64,
    pub small_change_count: u32,
    pub min_restart_steps: u32,
}

#[derive(Serialize, Deserialize)]
pub struct OutlierFilter {
    pub threshold: Threshold,
    pub excursion: Option<Box<Excursion>>,
    pub shift: Option<Box<LevelShift>>,
    pub past_excursions: Vec<PastExcursion>,
}

#[derive(Serialize, Deserialize)]
pub struct Threshold {
    pub last_value: f64,
    pub last_error: f64,
    pub mean_error: f64,
    pub peak_errors: [f64; 2],
    pub count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Excursion {
    pub values: Vec<f64>,
    pub count: u32,
    pub start_step: u64,
    pub jump: f64,
    pub limit: f64,
    pub error_scale: f64,
}

#[derive(Serialize, Deserialize)]
pub struct LevelShift {
    pub excursion: Excursion,
    pub expiry_step: u64,
    pub offset: f64,
    pub gain: f64,
    pub origin_and_unit: (f64, f64),
    pub threshold: Threshold,
    pub intervals: IntervalTracker,
    pub support: Support,
}

#[derive(Serialize, Deserialize)]
pub struct PastExcursion {
    pub start_step: u64,
    pub end_step: u64,
    pub jump: f64,
    pub values: Vec<f64>,
}
