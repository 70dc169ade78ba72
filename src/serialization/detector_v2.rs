//! The serialized form of the detector in format version 2, and its migration to version 3.

use serde::Deserialize;

// A version 2 baseline lacks only `growth`, which deserializes as `None`.
use super::detector::{self as v3, Baseline};
use super::v2;
use crate::models::detector::thresholds::UNSET;

type PerSignal = [f64; 15];

#[derive(Deserialize)]
pub struct Detector {
    pub forecaster: v2::Forecaster,
    pub monitor: Monitor,
}

#[derive(Deserialize)]
pub struct Monitor {
    pub threshold: f64,
    pub baseline: Baseline,
    pub signals: SignalState,
    #[serde(rename = "limits")]
    pub thresholds: Thresholds,
    pub event: Option<Event>,
}

#[derive(Deserialize)]
pub struct SignalState {
    #[serde(rename = "seen")]
    pub observed_count: u64,
    #[serde(rename = "last")]
    pub last_values: [f64; 2],
    pub last_residual: f64,
    pub error_mean: f64,
    pub residual_means: [f64; 3],
    pub noise_means: [f64; 2],
    pub roughness: f64,
    #[serde(rename = "changes")]
    pub roughness_count: u32,
    #[serde(rename = "recovery")]
    pub recovery_steps: u32,
    #[serde(rename = "repeats")]
    pub repeat_count: u32,
    #[serde(rename = "missing")]
    pub missing_count: u32,
    #[serde(rename = "rests")]
    pub is_streak_accepted: bool,
}

#[derive(Deserialize)]
pub struct Block {
    pub peaks: PerSignal,
    pub means: PerSignal,
    pub len: u32,
}

#[derive(Deserialize)]
pub struct Thresholds {
    pub blocks: Vec<Block>,
    #[serde(rename = "open")]
    pub open_block: Block,
    #[serde(rename = "summed")]
    pub summed_count: u32,
    #[serde(rename = "wanted")]
    pub target_block_length: u32,
    #[serde(rename = "first")]
    pub first_valid_block: usize,
    #[serde(rename = "refitted")]
    pub period_change_block: Option<usize>,
    #[serde(rename = "closed")]
    pub closed_block_count: u32,
    #[serde(rename = "usual")]
    pub peak_quantiles: PerSignal,
    #[serde(rename = "typical")]
    pub mean_quantiles: PerSignal,
    #[serde(rename = "limits")]
    pub values: PerSignal,
    #[serde(rename = "steepness")]
    pub inverse_margin_units: PerSignal,
}

#[derive(Deserialize)]
pub struct Event {
    pub age: u32,
    #[serde(rename = "quiet")]
    pub gap_steps: u32,
    #[serde(rename = "before")]
    pub previous_value: f64,
    #[serde(rename = "jump")]
    pub initial_jump: f64,
    #[serde(rename = "steps")]
    pub anomalous_count: u32,
    #[serde(rename = "out")]
    pub outage_count: u32,
    #[serde(rename = "stuck")]
    pub stuck_count: u32,
    #[serde(rename = "calm")]
    pub smooth_count: u32,
    #[serde(rename = "began_extreme")]
    pub started_extreme: bool,
    #[serde(rename = "began_noisy")]
    pub started_noisy: bool,
    #[serde(rename = "residuals")]
    pub residual_sum: f64,
    #[serde(rename = "sizes")]
    pub magnitude_sum: f64,
    #[serde(rename = "under_peak")]
    pub missing_peak_sum: f64,
    #[serde(rename = "shift")]
    pub mean_residual: f64,
    #[serde(rename = "error_size")]
    pub mean_error_magnitude: f64,
}

/// Selects the signals that version 3 keeps, and appends `distance` for both window distances.
fn convert_signals(old: PerSignal, distance: f64) -> v3::PerSignal {
    const KEPT_INDICES: [usize; 10] = [0, 2, 4, 5, 6, 8, 10, 12, 13, 14];
    std::array::from_fn(|index| KEPT_INDICES.get(index).map_or(distance, |&kept| old[kept]))
}

impl From<Detector> for v3::Detector {
    fn from(old: Detector) -> Self {
        Self {
            forecaster: old.forecaster.into(),
            monitor: old.monitor.into(),
        }
    }
}

impl From<Monitor> for v3::Monitor {
    fn from(old: Monitor) -> Self {
        Self {
            threshold: old.threshold,
            baseline: old.baseline,
            signals: old.signals.into(),
            thresholds: old.thresholds.into(),
            windows: v3::Windows::default(),
            event: old.event.map(Into::into),
            settling_steps: 0,
            previous_level_offset: 0.0,
            return_steps: 0,
            near_zero_fraction: 0.0,
        }
    }
}

impl From<SignalState> for v3::SignalState {
    fn from(old: SignalState) -> Self {
        Self {
            observed_count: old.observed_count,
            last_values: old.last_values,
            last_residual: old.last_residual,
            error_mean: old.error_mean,
            roughness: old.roughness,
            roughness_count: old.roughness_count,
            recovery_steps: old.recovery_steps,
            repeat_count: old.repeat_count,
            missing_count: old.missing_count,
            is_streak_accepted: old.is_streak_accepted,
            residual_means: [old.residual_means[0], old.residual_means[1]],
            noise_mean: old.noise_means[0],
        }
    }
}

impl From<Block> for v3::Block {
    fn from(old: Block) -> Self {
        // The distances have no effect until most blocks with these unknown peaks have expired.
        Self {
            len: old.len,
            peaks: convert_signals(old.peaks, UNSET),
            means: convert_signals(old.means, 0.0),
        }
    }
}

impl From<Thresholds> for v3::Thresholds {
    fn from(old: Thresholds) -> Self {
        Self {
            summed_count: old.summed_count,
            target_block_length: old.target_block_length,
            first_valid_block: old.first_valid_block,
            period_change_block: old.period_change_block,
            closed_block_count: old.closed_block_count,
            blocks: old.blocks.into_iter().map(Into::into).collect(),
            open_block: old.open_block.into(),
            peak_quantiles: convert_signals(old.peak_quantiles, UNSET),
            mean_quantiles: convert_signals(old.mean_quantiles, 0.0),
            values: convert_signals(old.values, UNSET),
            inverse_margin_units: convert_signals(old.inverse_margin_units, 1.0),
            is_count: false,
            growth_ratio: 1.0,
        }
    }
}

impl From<Event> for v3::Event {
    fn from(old: Event) -> Self {
        Self {
            age: old.age,
            gap_steps: old.gap_steps,
            previous_value: old.previous_value,
            initial_jump: old.initial_jump,
            anomalous_count: old.anomalous_count,
            outage_count: old.outage_count,
            stuck_count: old.stuck_count,
            smooth_count: old.smooth_count,
            started_extreme: old.started_extreme,
            started_noisy: old.started_noisy,
            residual_sum: old.residual_sum,
            magnitude_sum: old.magnitude_sum,
            missing_peak_sum: old.missing_peak_sum,
            mean_residual: old.mean_residual,
            mean_error_magnitude: old.mean_error_magnitude,
            initial_magnitude: old.magnitude_sum / f64::from(old.anomalous_count.max(1)),
        }
    }
}
