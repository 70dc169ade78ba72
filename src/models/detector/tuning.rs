//! The detector's constants. docs/methods/detector.md describes how they were chosen, and
//! training/detector.py optimizes those in `TUNING`.

// Baseline.

/// The maximum number of past cycles in the baseline.
pub const MAX_CYCLES: usize = 5;
/// Shorter periods are replaced by a multiple, so that an anomaly does not quickly
/// enter the baseline.
pub const MIN_CYCLE_STRIDE: f64 = 24.0;
/// The maximum lag of any cycle after the second.
pub const MAX_BASELINE_LAG: f64 = 10_500.0;
/// The memory, in steps, of the level offset between each past cycle and the current one.
pub const LEVEL_MEMORY: u32 = 512;
/// Replaces `LEVEL_MEMORY` without a cycle, where the offsets alone follow slow curves.
pub const TREND_MEMORY: u32 = 96;

/// The maximum difference in timing between cycles that is tolerated, in steps.
pub const MAX_TIMING_SHIFT: usize = 4;

/// An extreme in this many first values may be a periodic job. Until period detection has had four
/// cycles of that length, its repetitions are no events.
pub const MAX_EARLY_PERIOD: u32 = 300;

// Signals. A memory is the time constant of a running mean, in steps.

pub const SHORT_RESIDUAL_MEMORY: f64 = 4.0;
pub const LONG_RESIDUAL_MEMORY: f64 = 16.0;
pub const NOISE_MEMORY: f64 = 16.0;
pub const ROUGHNESS_MEMORY: f64 = 32.0;
/// The number of steps that the forecaster needs to recover from an outage or a large shift.
pub const RECOVERY_STEPS: u32 = 24;
/// The maximum factor by which the noise at the current level exceeds the typical noise.
pub const MAX_NOISE_RATIO: f64 = 1e6;
/// The memory of the signed forecast error.
pub const ERROR_MEMORY: f64 = 8.0;

// Windows.

/// Shapes are compared after subtracting the mean of this many preceding values.
pub const DETRENDING_WINDOW: usize = 12;
pub const SHAPE_MEMORY: f64 = 32.0;
/// Shapes are compared at every lag up to the maximum, once per this many steps.
pub const SHAPE_STRIDE: u64 = 2;
pub const MAX_SHAPE_LAG: usize = 4096;
pub const STATISTICS_WINDOW: usize = 4;
/// The statistics of one window in this many are stored.
pub const WINDOW_SAMPLE_STRIDE: usize = 16;
pub const MAX_WINDOW_SAMPLES: usize = 512;
/// The most recent quarter of the history, up to this lag, is not searched.
pub const MAX_EXCLUDED_WINDOW_LAG: usize = 400;
/// The distances are used once their quantiles rest on this many values.
pub const NOVELTY_WARM_UP_STEPS: u32 = 200;
/// The number of steps in which a window still contains an event that has ended.
pub const SETTLING_STEPS: u32 = 80;

// Thresholds.

/// The block length is one eighth of the history length, clamped to this range.
pub const MIN_BLOCK_LENGTH: u32 = 16;
pub const MAX_BLOCK_LENGTH: u32 = 64;
/// The number of blocks retained. Older blocks have no effect.
pub const MAX_BLOCKS: usize = 72;
/// With fewer blocks than this, a first streak at the minimum marks it as the stream's floor.
pub const EARLY_BLOCK_COUNT: usize = 32;
/// The minimum number of values from which a threshold is estimated.
pub const WARM_UP_STEPS: u32 = 32;
/// The error scale is at least these fractions of the stream's range and of its magnitude.
pub const RANGE_RESOLUTION: f64 = 1e-6;
pub const RELATIVE_ROUNDING_ERROR: f64 = 1e-11;
/// Minimum thresholds, in steps.
pub const REPEATS_FLOOR: f64 = 8.0;
pub const MISSING_FLOOR: f64 = 29.5;
/// A new period is evaluated over 1.5 cycles, and at least this many steps.
pub const MIN_PERIOD_EVALUATION_STEPS: f64 = 32.0;

// Growth.

/// The minimum and maximum number of segments from which exponential growth is estimated.
pub const GROWTH_SEGMENTS: (usize, usize) = (4, 10);
/// The bounds of a segment's length, unless one cycle is longer.
pub const MIN_GROWTH_SEGMENT_LENGTH: usize = 16;
pub const MAX_GROWTH_SEGMENT_LENGTH: usize = 72;
/// The minimum relative change per segment. A smaller one is treated as linear.
pub const MIN_SEGMENT_GROWTH: f64 = 0.02;
/// The end of a trend is detected from this many seasonal differences.
pub const TREND_END_STEPS: usize = 15;
/// The maximum median absolute deviation of the growth rates between segments, over their median.
pub const MAX_GROWTH_DISPERSION: f64 = 0.25;

// Events.

/// A value is near 0 if it is below this fraction of the expected one.
pub const NEAR_ZERO_RATIO: f64 = 0.25;
/// Drops to 0 are normal in a stream that is near 0 for more than this fraction of the time.
pub const MAX_NEAR_ZERO_FRACTION: f64 = 0.06;
pub const NEAR_ZERO_MEMORY: f64 = 512.0;
/// An event is ongoing across gaps shorter than this.
pub const MAX_EVENT_GAP_STEPS: u32 = 10;
/// An event ends after a gap of 1/60 of the observed count, clamped to this range.
pub const EVENT_TIMEOUT_STEPS: (u32, u32) = (10, 50);
/// The detector adapts to a change that lasts 3/4 of the observed count, clamped to this range.
pub const ADAPTATION_STEPS: (u32, u32) = (32, 400);
/// For this many steps after an adaptation, a return to the previous level is no event.
pub const RETURN_STEPS: u32 = 4096;
/// The maximum length of a spike.
pub const MAX_SPIKE_STEPS: u32 = 3;

crate::models::tuning::define_tuning! {
    // Baseline.
    /// A cycle is excluded if it differs from the median cycle by more than this many error scales.
    cycle_tolerance = 5.0;
    /// A new period is rejected if it multiplies the variance of seasonal differences by more.
    max_variance_ratio = 1.5;
    /// Timing is uncertain where past cycles differ by more than this many error scales.
    min_phase_spread = 20.0;
    /// A stream wanders if its residuals exceed this multiple of its forecast errors.
    wandering_residual_ratio = 1.5;
    /// On a wandering cycle, this lowers the margin of a residual that the forecaster predicted.
    irregular_cycle_discount = 0.3;

    // Signals.
    /// The error magnitude is capped at this multiple of the residual's first difference.
    max_error_to_step_ratio = 3.0;
    /// A forecast error below this many standard deviations explains a deviation from the baseline.
    unexplained_error_stds = 3.5;


    /// A running mean saturates this far above its threshold, so it decays soon after an event.
    saturation_margin = 0.35;
    /// A drop to about 0 is an event if it exceeds this many standard deviations.
    drop_stds = 6.0;

    /// An isolated outlier enters the running means and the windows clipped to this many standard
    /// deviations.
    max_outlier_stds = 3.0;
    /// Non-negative integers are counts if their error variance is this fraction of their level.
    min_count_dispersion = 0.5;


    // Window distances.
    /// The weights of the distances' log ratios in the margin, and a constant added to them.
    shape_weight = 2.0;
    statistics_weight = 0.8;
    novelty_bias = 0.3;

    /// A familiar window lowers the margin by at most this.
    max_discount = 0.6;
    /// The discounts of the residual means, and of smoothness and repeats.
    shift_discount = 0.15;
    flatness_discount = 0.3;
    /// The distance by statistics is at most this multiple of the residual.
    baseline_distance_factor = 3.0;
    /// The shape distance saturates at this multiple of its peak quantile.
    max_shape_ratio = 4.0;
    /// The resolution of the distances, in error scales, and its increase for counts.
    resolution_errors = 0.5;
    count_resolution = 5.0;

    // Thresholds.
    /// A signal's peak quantile is the block maximum that this fraction of the blocks exceed,
    peak_tail_fraction = 0.15;
    /// or that one block per this many steps exceeds, if that is fewer blocks.
    peak_return_period = 300.0;
    streak_return_period = 1200.0;
    /// A signal's mean quantile is the block mean that this fraction of the blocks exceed.
    mean_tail_fraction = 0.3;
    /// A peak is a past event if it exceeds the next lower one by this factor.
    max_peak_gap = 1.8;
    /// A threshold exceeds the highest other peak by this fraction,
    maximum_margin = 0.15;
    /// but is capped at this multiple of the peak quantile if the errors are light-tailed.
    peak_cap_factor = 1.7;

    /// Errors are light-tailed if their peak quantile is at most this multiple of their scale.
    light_tail_ratio = 4.0;
    /// The same for the error's own cap, which rises faster beyond it. It is higher, so that a
    /// spike is detected under moderately heavy tails.
    error_light_tail_ratio = 7.0;
    /// The noise level is at least this multiple of the lowest in the last three blocks.
    recent_noise_weight = 1.15;
    /// The minimum error scale of counts.
    count_error_scale = 0.7;

    /// The Poisson noise of a count is at least that of this fraction of the count itself.
    count_value_weight = 0.5;
    /// Minimum thresholds, in standard deviations of each signal under Gaussian noise.
    error_floor = 4.8;
    residual_floor = 4.8;
    noise_floor = 6.0;
    range_floor = 3.0;
    /// Minimum thresholds, in multiples of the signal's mean quantile.
    empirical_residual_floor = 5.0;
    smoothness_floor = 2.2;
    /// The margin beyond an extreme value, as a fraction of its distance from the centre.
    value_range_margin = 0.2;
    /// That margin also grows by this fraction of the stream's drift towards the extreme.
    drift_margin = 0.6;
    /// A threshold estimated from n values is widened by a fraction of this constant divided by n.
    small_sample_margin = 10.0;
    residual_small_sample_margin = 70.0;

    /// The range and residual thresholds are also widened by the square of this divided by n.
    quadratic_small_sample_margin = 100.0;
    /// The block history is reset when a new period reduces the residuals to this fraction,
    reset_residual_ratio = 0.6;
    /// or when a persistent change scales the errors by this factor.
    reset_noise_factor = 1.5;

    // Events.
    /// An ongoing event continues down to this margin below the threshold.
    hysteresis = 0.3;
    /// An event alerts again when its residual reaches this multiple of the initial one.
    escalation_factor = 3.0;
}
