//! Format version 2. Its stored keys and types are frozen, because released files use them.

use serde::{Deserialize, Serialize};

pub use super::v1::{
    Affine, Combine, History, LearningRate, Moments, Node, Odds, Regressions, Tree, TreeSettings,
    Weights,
};

pub type Rls = Stream<RlsLearner, Scaler>;
pub type ContextTree<P> = Stream<Tree<P>, Bounds>;
pub type Forecaster = Stream<Ensemble, Scaler>;

#[derive(Serialize, Deserialize)]
pub struct Stream<L, U> {
    pub learner: L,
    pub units: U,
    pub history: History,
    #[serde(rename = "bands")]
    pub intervals: IntervalTracker,
    /// If `None`, the support is inferred from the history.
    pub support: Option<Support>,
    pub inputs: Vec<Input>,
    pub steps: u64,
    pub gap: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Support {
    pub bounds: (f64, f64),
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
}

#[derive(Serialize, Deserialize)]
pub struct Scaler {
    pub origin: Option<f64>,
    pub unit: f64,
    pub last: f64,
    pub centre: f64,
    pub variance: f64,
    pub change: f64,
    pub low: f64,
    pub high: f64,
    pub relative_variance: f64,
    pub changes: u32,
    pub repeats: u32,
    #[serde(rename = "repeat_share")]
    pub repeat_fraction: f64,
    pub outliers: u32,
    pub missing: u32,
    #[serde(rename = "suspect")]
    pub pending_outlier: Option<PendingOutlier>,
    pub peak_change: f64,
    #[serde(rename = "quiet")]
    pub small_change_count: u32,
    #[serde(rename = "patience")]
    pub min_restart_steps: u32,
}

#[derive(Serialize, Deserialize)]
pub struct PendingOutlier {
    pub value: f64,
    pub rows: u32,
    #[serde(rename = "standing")]
    pub status: OutlierStatus,
    pub last: f64,
    pub extremes: (f64, f64),
}

#[derive(Serialize, Deserialize)]
pub enum OutlierStatus {
    Accepted,
    Missing,
    Followed,
}

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
    #[serde(rename = "fault")]
    pub outlier_value: f64,
    #[serde(rename = "fault_rows")]
    pub outlier_rows: u32,
}

#[derive(Serialize, Deserialize)]
pub struct IntervalTracker {
    pub magnitudes: [f64; 4],
    pub below: [f64; 8],
    pub above: [f64; 8],
    pub count: u32,
    pub gap_growth: f64,
}

#[derive(Serialize, Deserialize)]
pub struct RlsLearner {
    pub order: usize,
    pub forgetting: f64,
    pub regression: Regressions,
    pub relative_variance: f64,
    pub outlier_steps: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Ensemble {
    pub settings: ForecasterSettings,
    pub members: Members,
    pub mixers: Mixers,
    pub scale_model: ScaleModel,
    pub noise: Noise,
    #[serde(rename = "learnt")]
    pub sample_count: u64,
    pub next_search: u64,
    pub age: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ForecasterSettings {
    pub seasons: Option<Vec<f64>>,
    pub search: bool,
    pub memory: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Linear {
    pub periods: Vec<f64>,
    pub regression: Regressions,
    pub coefficients: Vec<f64>,
    pub updates: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Members {
    pub linear: Linear,
    #[serde(rename = "quick")]
    pub short_memory: ShortMemoryRegression,
    pub network: Network,
    pub trees: Vec<TreeMember>,
}

#[derive(Serialize, Deserialize)]
pub struct Network {
    pub scales: Vec<[Moments; 2]>,
    pub weights: Weights,
    pub momentum: Weights,
    pub squares: Weights,
    pub average: Weights,
    pub variance: f64,
    #[serde(rename = "learnt")]
    pub sample_count: u32,
    pub steps: u64,
    #[serde(rename = "waited")]
    pub samples_since_training: u32,
    pub interval: u32,
}

#[derive(Serialize, Deserialize)]
pub struct ShortMemoryRegression {
    pub regression: Regressions,
}

#[derive(Serialize, Deserialize)]
pub struct TreeMember {
    pub kind: TreeKind,
    pub tree: GrowingTree,
}

#[derive(Serialize, Deserialize)]
pub enum TreeKind {
    Curve,
    Lags,
    Forecast,
    Inputs,
}

#[derive(Serialize, Deserialize)]
pub struct GrowingTree {
    pub arena: Vec<Node<Cell>>,
    pub regressions: Regressions,
    pub clock: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Cell {
    pub context: u32,
    pub threshold: f64,
    pub count: f64,
    pub variance: f64,
    pub last_used: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Mixers {
    pub overall: Mixer,
    pub by_regime: [Mixer; 2],
    #[serde(rename = "linear_record")]
    pub linear_skill: f64,
}

/// Each vector has one value per member.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mixer {
    pub regrets: Vec<f64>,
    pub squares: Vec<f64>,
    pub weights: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct ScaleModel {
    pub tree: GrowingTree,
}

#[derive(Serialize, Deserialize)]
pub struct Noise {
    pub recent: f64,
    #[serde(rename = "usual")]
    pub baseline: f64,
    pub linear: f64,
    pub count: u32,
    pub long_run: f64,
    #[serde(rename = "settled")]
    pub effective_age: f64,
}
