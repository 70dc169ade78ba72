//! Format version 1. Its stored keys and types are frozen, because released files use them.

use serde::{Deserialize, Serialize};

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
    pub inputs: Vec<Input>,
    pub steps: u64,
    pub gap: u32,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub values: Vec<f64>,
    pub errors: Vec<f64>,
    pub inputs: Vec<Vec<f64>>,
}

#[derive(Serialize, Deserialize)]
pub struct IntervalTracker {
    pub magnitudes: [f64; 4],
    pub below: [f64; 8],
    pub above: [f64; 8],
    pub count: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Input {
    #[serde(rename = "gauge")]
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
    #[serde(rename = "doubt")]
    pub relative_variance: f64,
    pub changes: u32,
    pub repeats: u32,
    pub outliers: u32,

    pub peak_change: f64,
    #[serde(rename = "quiet")]
    pub small_change_count: u32,
    #[serde(rename = "patience")]
    pub min_restart_steps: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

/// D⁻¹, the gains and the strict lower triangle of L (row-major), concatenated by regression.
#[derive(Serialize, Deserialize)]
pub struct Regressions {
    pub width: usize,
    pub variances: Vec<f64>,
    pub gains: Vec<f64>,
    pub factors: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Node<T> {
    pub children: [u32; 2],
    pub odds: Odds,
    pub cell: T,
}

#[derive(Serialize, Deserialize)]
pub struct Odds {
    pub stop: f64,
    #[serde(rename = "go_on")]
    pub descend: f64,
    pub excess: f64,
}

#[derive(Serialize, Deserialize)]
pub struct RlsLearner {
    pub order: usize,
    pub forgetting: f64,
    pub regression: Regressions,
    #[serde(rename = "doubt")]
    pub relative_variance: f64,
    #[serde(rename = "doubt_left")]
    pub outlier_steps: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Tree<P> {
    pub settings: TreeSettings,
    pub arena: Vec<Node<()>>,
    pub predictors: P,
    #[serde(rename = "learnt")]
    pub sample_count: u64,
}

#[derive(Serialize, Deserialize)]
pub struct TreeSettings {
    pub bounds: (f64, f64),
    pub depth: usize,
    pub context: usize,
    pub learning_rate: LearningRate,
    pub combine: Combine,
    pub seed: u64,
    pub memory: usize,
}

#[derive(Serialize, Deserialize)]
pub enum LearningRate {
    Scaled,
    Fixed(f64),
    Doubling,
}

#[derive(Serialize, Deserialize)]
pub enum Combine {
    Sample,
    Mean,
}

#[derive(Serialize, Deserialize)]
pub struct Affine {
    pub order: usize,
    pub ridge: f64,
    pub regressions: Regressions,
}

#[derive(Serialize, Deserialize)]
pub struct Ensemble {
    pub settings: ForecasterSettings,
    pub linear: Linear,
    #[serde(rename = "quick")]
    pub short_memory: Regressions,
    pub network: Network,
    pub curve_tree: GrowingTree,
    pub lag_tree: GrowingTree,
    pub forecast_tree: GrowingTree,
    pub input_tree: Option<GrowingTree>,
    pub mixer: Mixer,
    #[serde(rename = "spread")]
    pub scale_model: ScaleModel,
    pub noise: Noise,
    #[serde(rename = "learnt")]
    pub sample_count: u64,
    pub next_search: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ForecasterSettings {
    pub seasons: Option<Vec<usize>>,
    pub memory: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Linear {
    pub periods: Vec<usize>,
    pub regression: Regressions,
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
}

#[derive(Serialize, Deserialize)]
pub struct Moments {
    pub mean: f64,
    pub variance: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Weights {
    pub first: Vec<[[f32; 16]; 16]>,
    pub second: [[f32; 16]; 16],
    pub biases: [[f32; 16]; 2],
    pub output: [[f32; 16]; 3],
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
    #[serde(rename = "mattered")]
    pub last_used: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Mixer {
    pub count: usize,
    pub regrets: [f64; 8],
    pub squares: [f64; 8],
    pub weights: [f64; 8],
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
}
