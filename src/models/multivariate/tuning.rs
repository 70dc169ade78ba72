//! The constants of the multivariate detector. A memory is the time constant of a running mean, in
//! steps. See docs/methods/multivariate-detector.md. training/multivariate.py optimizes those in
//! `TUNING`.

use crate::models::tuning::define_tuning;

// Baseline.

/// The number of observations from which a channel's initial level and scale are estimated.
pub const INITIAL_SAMPLE_COUNT: usize = 16;
/// The memory of the means, variances and correlations.
pub const LONG_MEMORY: u32 = 16_384;
/// The memory of the variance that follows growing noise.
pub const RECENT_MEMORY: u32 = 1024;
/// The memory of the level from which residuals are measured.
pub const LEVEL_MEMORY: u32 = 256;
/// The memory of the smoothed residuals and distances.
pub const SMOOTHING_MEMORY: f64 = 16.0;
/// The number of rows retained: three days at one row per minute.
pub const HISTORY_LENGTH: usize = 4400;
/// A shorter period is replaced by a multiple near this, so that an event affects one past cycle.
pub const TARGET_SEASONAL_LAG: f64 = 500.0;
/// The number of channels analysed by each period detection.
pub const PERIOD_SAMPLE_COUNT: usize = 8;
/// A sharp edge in the seasonal pattern may be this many steps early or late.
pub const MAX_JITTER_STEPS: usize = 4;
/// Only a residual above this many scales is tested for such a displacement.
pub const MIN_JITTER_SCORE: f64 = 3.0;

// Distances.

/// A deviation is clipped to this many scales before it updates any statistic.
pub const UPDATE_CLIP: f64 = 8.0;
/// The standardized deviation of a channel that was constant until now.
pub const FIRST_CHANGE_SCORE: f64 = 12.0;
/// A scale estimated from `n` values is multiplied by `1 + SMALL_SAMPLE_MARGIN / n`.
pub const SMALL_SAMPLE_MARGIN: f64 = 16.0;
/// Each channel retains its peak deviation in this many blocks of at most this length.
pub const TAIL_BLOCK_COUNT: usize = 32;
pub const TAIL_BLOCK_LENGTH: u32 = 256;
/// A channel's recurring peak is the one that this fraction of those blocks exceed.
pub const TAIL_FRACTION: f64 = 0.1;
/// The minimum shrinkage of the correlations, which keeps collinear channels invertible.
pub const MIN_SHRINKAGE: f64 = 0.005;

// Thresholds.

/// The signals' peaks are retained for this many blocks of at most this length.
pub const BLOCK_COUNT: usize = 128;
pub const BLOCK_LENGTH: u32 = 64;
/// A signal's reference is the peak that this fraction of the blocks exceed.
pub const PEAK_FRACTION: f64 = 0.25;
/// A signal is clipped to this many references above its center before it enters a running mean.
pub const DISTANCE_CLIP: f64 = 2.0;

// Events.

/// An event ends after this many consecutive normal steps.
pub const MAX_EVENT_GAP_STEPS: u32 = 50;
/// The number of anomalous steps after which a change becomes the baseline.
pub const ADAPTATION_STEPS: u32 = 500;
/// The memory of the fraction of steps that are anomalous.
pub const ANOMALOUS_FRACTION_MEMORY: f64 = 4096.0;
/// At adaptation, a channel has shifted if its smoothed residual exceeds this many scales.
pub const SHIFT_SCORE: f64 = 3.0;
/// Only this many anomalous steps of an event update the statistics, until adaptation.
pub const LEARNED_EVENT_STEPS: u32 = 4;
/// An event alerts again if its severity jumps to this multiple of its peak,
pub const ESCALATION_RATIO: f64 = 3.0;
/// at least this many steps after its last alert.
pub const MIN_ESCALATION_STEPS: u32 = 10;

define_tuning! {
    /// A channel's recurring peak is at most this many scales.
    tail_score = 24.0;
    /// A threshold is this multiple of the reference under Gaussian noise,
    gaussian_factor = 2.8;
    /// plus this multiple of the amount by which the observed reference exceeds that.
    excess_factor = 2.4;
    /// With `n` blocks, the threshold is multiplied by `1 + few_blocks_margin / n`.
    few_blocks_margin = 3.0;
    /// The weight of the mean of the views' ratios; their maximum has the remainder.
    mean_ratio_weight = 0.6;
    /// Beyond this, a standardized deviation grows as its cube root. A fault in many channels then
    /// outranks a large deviation in one.
    compression_knee = 3.5;
    /// A channel's smallest change is at most this many scales. It applies to flags and counters.
    resolution_score = 4.0;
    /// A residual is clipped to this many scales before smoothing, so that a spike decays quickly.
    smoothing_clip = 4.0;
    /// During an excursion, a channel's baseline is frozen if its score exceeds this.
    involved_score = 3.0;
    /// Above this fraction of anomalous steps, excursions are learned as an operating mode.
    max_anomalous_fraction = 0.25;
    /// A sharp edge in the seasonal pattern is a step of at least this many scales.
    min_edge_score = 5.0;
    /// The factor per step by which the recent peak of the unsmoothed views' ratios decays.
    peak_decay = 0.7;
    /// A channel has bursts if the recurring peak of its innovations exceeds this many scales.
    min_burst_score = 5.0;
    /// A burst is at most this multiple of its channel's recurring peak.
    max_burst_ratio = 2.0;
}
