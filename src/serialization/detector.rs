//! The serialized form of the detector in format version 3.

use serde::{Deserialize, Serialize};

use super::record::{Record, same_fields};
use super::v3;
use crate::error::Result;
use crate::models::detector::{
    self, baseline, blocks, event, growth, monitor, signals, thresholds, windows,
};

pub type PerSignal = [f64; 12];

#[derive(Serialize, Deserialize)]
pub struct Detector {
    pub forecaster: v3::Forecaster,
    pub monitor: Monitor,
}

#[derive(Serialize, Deserialize)]
pub struct Monitor {
    pub threshold: f64,
    pub baseline: Baseline,
    pub signals: SignalState,
    pub thresholds: Thresholds,
    pub windows: Windows,
    pub event: Option<Event>,
    pub settling_steps: u32,
    pub previous_level_offset: f64,
    pub return_steps: u32,
    pub near_zero_fraction: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub values: Vec<f64>,
    pub period: f64,
    pub offsets: [f64; 5],
    pub counts: [u32; 5],
    pub growth: Option<Growth>,
}

#[derive(Serialize, Deserialize)]
pub struct Growth {
    pub factor: f64,
    pub level: f64,
    pub is_multiplicative: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SignalState {
    pub observed_count: u64,
    pub last_values: [f64; 2],
    pub last_residual: f64,
    pub error_mean: f64,
    pub residual_means: [f64; 2],
    pub noise_mean: f64,
    pub roughness: f64,
    pub roughness_count: u32,
    pub recovery_steps: u32,
    pub repeat_count: u32,
    pub missing_count: u32,
    pub is_streak_accepted: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Block {
    pub peaks: PerSignal,
    pub means: PerSignal,
    pub len: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Thresholds {
    pub blocks: Vec<Block>,
    pub open_block: Block,
    pub summed_count: u32,
    pub target_block_length: u32,
    pub first_valid_block: usize,
    pub period_change_block: Option<usize>,
    pub closed_block_count: u32,
    pub peak_quantiles: PerSignal,
    pub mean_quantiles: PerSignal,
    pub values: PerSignal,
    pub inverse_margin_units: PerSignal,
    pub is_count: bool,
    pub growth_ratio: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    pub age: u32,
    pub gap_steps: u32,
    pub previous_value: f64,
    pub initial_jump: f64,
    pub anomalous_count: u32,
    pub outage_count: u32,
    pub stuck_count: u32,
    pub smooth_count: u32,
    pub started_extreme: bool,
    pub started_noisy: bool,
    pub residual_sum: f64,
    pub magnitude_sum: f64,
    pub missing_peak_sum: f64,
    pub mean_residual: f64,
    pub mean_error_magnitude: f64,
    pub initial_magnitude: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Windows {
    pub step_count: u64,
    pub recent_values: [f64; 12],
    pub detrended_values: Vec<f64>,
    pub lag_distances: Vec<f64>,
    pub shape_distance: f64,
    pub samples: [Vec<f64>; 4],
}

same_fields! {
    Monitor => monitor::Monitor {
        threshold, baseline, signals, thresholds, windows, event, settling_steps,
        previous_level_offset, return_steps, near_zero_fraction; alert_margin
    }
    Baseline => baseline::Baseline {
        values, period, offsets, counts, growth; lags, cycle_count, capacity, cycle_estimates
    }
    Growth => growth::Growth { factor, level, is_multiplicative }
    SignalState => signals::SignalState {
        observed_count, last_values, last_residual, error_mean, residual_means,
        noise_mean, roughness, roughness_count, recovery_steps, repeat_count, missing_count,
        is_streak_accepted
    }
    Block => blocks::Block { peaks, means, len }
    Thresholds => thresholds::Thresholds {
        blocks, open_block, summed_count, target_block_length, first_valid_block,
        period_change_block, closed_block_count, peak_quantiles, mean_quantiles, values,
        inverse_margin_units, is_count, growth_ratio; levels
    }
    Event => event::Event {
        age, gap_steps, previous_value, initial_jump, anomalous_count, outage_count, stuck_count,
        smooth_count, started_extreme, started_noisy, residual_sum, magnitude_sum, missing_peak_sum,
        mean_residual, mean_error_magnitude, initial_magnitude
    }
    Windows => windows::Windows {
        step_count, recent_values, detrended_values, lag_distances, shape_distance, samples
    }
}

impl Record<signals::PerSignal> for PerSignal {
    fn from_live(live: &signals::PerSignal) -> Self {
        live.0
    }

    fn restore(self) -> Result<signals::PerSignal> {
        Ok(signals::PerSignal(self))
    }
}

impl Record<std::collections::VecDeque<f64>> for Vec<f64> {
    fn from_live(live: &std::collections::VecDeque<f64>) -> Self {
        live.iter().copied().collect()
    }

    fn restore(self) -> Result<std::collections::VecDeque<f64>> {
        Ok(self.into())
    }
}

impl Record<detector::Detector> for Detector {
    fn from_live(live: &detector::Detector) -> Self {
        Self {
            forecaster: Record::from_live(&*live.forecaster),
            monitor: Record::from_live(&*live.monitor),
        }
    }

    fn restore(self) -> Result<detector::Detector> {
        let mut monitor = Box::new(self.monitor.restore()?);
        monitor.validate_and_rebuild()?;
        Ok(detector::Detector {
            forecaster: Box::new(self.forecaster.restore()?),
            monitor,
        })
    }
}
