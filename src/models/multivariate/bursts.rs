//! Bursts: rises in one channel that last one row, and whose size recurs in that channel.

use super::channel::Observation;
use super::distance::Distance;
use super::tuning::TUNING;
use crate::error::all_finite;

/// An anomalous rise that the next row classifies as a burst, or as the start of an incident.
#[derive(Debug, Clone, Copy)]
pub struct Jump {
    pub channel_index: usize,
    /// The residual halfway up the jump.
    pub midpoint: f64,
    pub severity: f64,
}

impl Jump {
    pub fn is_valid(&self, channel_count: usize) -> bool {
        self.channel_index < channel_count && all_finite(&[self.midpoint, self.severity])
    }
}

/// Defers the `severity` of a possible burst by one row, and discards it unless the channel stays
/// high. Returns the severity of this row, and the jump that the next row must classify.
pub fn suppress_burst(
    severity: f64,
    pending_jump: Option<Jump>,
    observations: &[Observation],
    innovations: &Distance,
) -> (f64, Option<Jump>) {
    if let Some(jump) = pending_jump
        && observations[jump.channel_index].residual > jump.midpoint
    {
        return (severity.max(jump.severity), None);
    }
    let dominant_channel = (severity > 1.0).then(|| innovations.find_dominant_channel());
    let Some(channel_index) = dominant_channel.flatten() else {
        return (severity, None);
    };
    let Observation {
        residual,
        innovation,
        ..
    } = observations[channel_index];
    let peak = innovations.tails.quantiles[channel_index];
    let has_bursts = peak > TUNING.min_burst_score * innovations.measurement.scales[channel_index];
    let is_burst_size = has_bursts && innovation.abs() < TUNING.max_burst_ratio * peak;
    let is_return = pending_jump.is_some_and(|jump| jump.channel_index == channel_index);
    if !(is_burst_size && (is_return || innovation > 0.0)) {
        return (severity, None);
    }
    let jump = Jump {
        channel_index,
        midpoint: residual - innovation / 2.0,
        severity,
    };
    // Below 1 and increasing, so that bursts remain ordered.
    (severity / (1.0 + severity), (!is_return).then_some(jump))
}
