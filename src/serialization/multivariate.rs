//! The serialized form of the multivariate detector, introduced in format version 3.

use serde::{Deserialize, Serialize};

use super::record::same_fields;
use super::{decode, encode};
use crate::error::{Error, Result, ensure_valid_state};
use crate::models::multivariate::{
    self as live, bursts, channel, distance, history, monitor, peaks, thresholds,
};

#[derive(Serialize, Deserialize)]
struct MultivariateDetector {
    threshold: f64,
    monitor: Option<Monitor>,
    incident: Option<Incident>,
}

#[derive(Serialize, Deserialize)]
struct Incident {
    peak_severity: f64,
    steps_since_alert: u32,
    gap_steps: u32,
}

#[derive(Serialize, Deserialize)]
struct Monitor {
    channels: Vec<Channel>,
    history: History,
    distances: [Distance; 4],
    thresholds: [Thresholds; 4],
    anomalous_count: u32,
    gap_steps: u32,
    anomalous_fraction: f64,
    peak_ratio: f64,
    mean_ratio: f64,
    pending_jump: Option<Jump>,
}

#[derive(Serialize, Deserialize)]
struct Jump {
    channel_index: usize,
    midpoint: f64,
    severity: f64,
}

#[derive(Serialize, Deserialize)]
struct Channel {
    count: u32,
    offset: f64,
    previous_offset: f64,
    last_value: f64,
    resolution: f64,
    gap_steps: u32,
    previous_gap_steps: u32,
    mean: f64,
    level: f64,
    cycle_levels: [f64; 3],
    seasonal_slope: Slope,
    autoregression: Slope,
    last_residual: f64,
    last_clipped_residual: f64,
    smoothed_residual: f64,
}

#[derive(Serialize, Deserialize)]
struct Slope {
    cross_moment: f64,
    square_moment: f64,
}

#[derive(Serialize, Deserialize)]
struct History {
    values: Vec<f64>,
    anomaly_flags: Vec<bool>,
    channel_count: usize,
    row_count: u64,
    next_detection_step: u64,
    next_channel: usize,
    period: f64,
    seasonal_lag: f64,
}

#[derive(Serialize, Deserialize)]
struct Distance {
    variances: Vec<f64>,
    recent_variances: Vec<f64>,
    counts: Vec<u32>,
    tails: BlockPeaks,
    products: Vec<f64>,
    precision: Vec<f64>,
    update_count: u32,
    steps_until_refresh: u32,
}

#[derive(Serialize, Deserialize)]
struct Thresholds {
    peaks: BlockPeaks,
    smoothed_distance: f64,
    centers: [f64; 3],
}

#[derive(Serialize, Deserialize)]
struct BlockPeaks {
    closed_peaks: Vec<f64>,
    open_peaks: Vec<f64>,
    open_length: u32,
    step_count: u32,
    quantiles: Vec<f64>,
}

same_fields! {
    MultivariateDetector => live::MultivariateDetector { threshold, monitor, incident }
    Incident => live::Incident { peak_severity, steps_since_alert, gap_steps }
    Monitor => monitor::Monitor {
        channels, history, distances, thresholds, anomalous_count, gap_steps, anomalous_fraction,
        peak_ratio, mean_ratio, pending_jump; observations, assessed_row, cached_assessment
    }
    Jump => bursts::Jump { channel_index, midpoint, severity }
    Channel => channel::Channel {
        count, offset, previous_offset, last_value, resolution, gap_steps, previous_gap_steps, mean,
        level, cycle_levels, seasonal_slope, autoregression, last_residual, last_clipped_residual,
        smoothed_residual
    }
    Slope => channel::Slope { cross_moment, square_moment }
    History => history::History {
        values, anomaly_flags, channel_count, row_count, next_detection_step, next_channel, period,
        seasonal_lag
    }
    Distance => distance::Distance {
        variances, recent_variances, counts, tails, products, precision, update_count,
        steps_until_refresh; measurement
    }
    Thresholds => thresholds::Thresholds { peaks, smoothed_distance, centers }
    BlockPeaks => peaks::BlockPeaks {
        closed_peaks, open_peaks, open_length, step_count, quantiles
    }
}

impl live::MultivariateDetector {
    /// Serializes the detector's state as MessagePack: the payload of a saved file.
    pub fn to_bytes(&self) -> Vec<u8> {
        encode::<_, MultivariateDetector>(self)
    }

    /// Deserializes and validates the output of `to_bytes`. Resuming is bit-identical.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut detector: Self = decode::<_, MultivariateDetector>(bytes, |_, _| {
            Err(Error::Corrupt(
                "it does not contain a multivariate detector".into(),
            ))
        })?;
        ensure_valid_state(
            detector.set_threshold(detector.threshold).is_ok(),
            "threshold",
        )?;
        let is_valid = detector
            .monitor
            .as_ref()
            .is_none_or(monitor::Monitor::is_valid);
        ensure_valid_state(is_valid, "channel statistics")?;
        Ok(detector)
    }
}
