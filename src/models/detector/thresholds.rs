//! The adaptive alert thresholds, and the margins of signals relative to them. `blocks` records
//! their history, and `calibration` computes their values.

use super::blocks::Block;
use super::signals::{PerSignal, Signal, SignalLevels};
use super::tuning::{MAX_BLOCKS, MAX_NOISE_RATIO, MIN_BLOCK_LENGTH, TUNING};
use crate::error::{Result, all_finite, ensure_valid_state};
use crate::numeric::{clamp, clamp_max, clamp_min};

/// The threshold of a signal whose history is too short.
pub const UNSET: f64 = 1e300;
/// The standard deviation of Gaussian noise divided by its mean absolute value.
pub const STD_PER_MEAN_ABS: f64 = 1.25;

#[derive(Debug, Clone)]
pub struct Thresholds {
    /// The closed blocks, oldest first.
    pub blocks: Vec<Block>,
    pub open_block: Block,
    /// The number of terms in the open block's sums, and the length at which it closes.
    pub summed_count: u32,
    pub target_block_length: u32,
    /// Blocks before this index precede a regime change, and apply to `Signal::RANGE` only.
    pub first_valid_block: usize,
    /// The index of the first block after a period change, until the new period has been evaluated.
    pub period_change_block: Option<usize>,
    /// The number of blocks closed so far, modulo 2³².
    pub closed_block_count: u32,
    /// An upper quantile of each signal's block maxima.
    pub peak_quantiles: PerSignal,
    /// A central quantile of each signal's block means.
    pub mean_quantiles: PerSignal,
    /// The threshold of each signal; for a distance, the value at which its novelty is 0.
    pub values: PerSignal,
    /// The reciprocal of the distance from the peak quantile to the threshold, the unit
    /// of a margin; for a distance, the reciprocal of its resolution.
    pub inverse_margin_units: PerSignal,
    /// Whether the values were counts when the last block closed.
    pub is_count: bool,
    /// The factor of exponential growth or decay since the last block closed.
    pub growth_ratio: f64,
    /// Derived from the other fields, and not saved.
    pub levels: SignalLevels,
}

impl Default for SignalLevels {
    fn default() -> Self {
        Self {
            alert: PerSignal::splat(UNSET),
            saturation: PerSignal::splat(UNSET),
            limits: (f64::NEG_INFINITY, f64::INFINITY),
        }
    }
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            blocks: Vec::new(),
            open_block: Block::EMPTY,
            summed_count: 0,
            target_block_length: MIN_BLOCK_LENGTH,
            first_valid_block: 0,
            period_change_block: None,
            closed_block_count: 0,
            peak_quantiles: PerSignal::splat(0.0),
            mean_quantiles: PerSignal::splat(0.0),
            values: PerSignal::splat(UNSET),
            inverse_margin_units: PerSignal::splat(1.0),
            is_count: false,
            growth_ratio: 1.0,
            levels: SignalLevels::default(),
        }
    }
}

/// The inputs of the thresholds other than the blocks.
#[derive(Debug, Clone, Copy)]
pub struct ThresholdContext {
    /// The margin at which an alert is raised.
    pub alert_margin: f64,
    /// The baseline's period.
    pub period: f64,
    /// Whether the values are non-negative integers, with zeros or with Poisson noise.
    pub is_count: bool,
}

impl Thresholds {
    pub fn validate(&self) -> Result<()> {
        let blocks = self.blocks.iter().chain([&self.open_block]);
        let block_fields = blocks.flat_map(|block| [&block.peaks, &block.means]);
        let summary_fields = [
            &self.peak_quantiles,
            &self.mean_quantiles,
            &self.values,
            &self.inverse_margin_units,
        ];
        let fields = block_fields.chain(summary_fields);
        let PerSignal(inverse_units) = self.inverse_margin_units;
        let is_valid = all_finite(fields.flat_map(|field| &field.0))
            && inverse_units.iter().all(|&inverse_unit| inverse_unit > 0.0)
            && self.mean_quantiles[Signal::Error] >= 0.0
            && (MAX_NOISE_RATIO.recip()..=MAX_NOISE_RATIO).contains(&self.growth_ratio)
            && self.blocks.len() <= MAX_BLOCKS
            && self.first_valid_block <= self.blocks.len()
            && self.period_change_block.unwrap_or(0) <= self.blocks.len() + 1;
        ensure_valid_state(is_valid, "thresholds")
    }

    pub fn memory_usage(&self) -> usize {
        self.blocks.len() * size_of::<Block>()
    }

    #[inline]
    pub fn error_scale(&self) -> f64 {
        self.mean_quantiles[Signal::Error]
    }

    #[inline]
    pub fn error_std(&self) -> f64 {
        STD_PER_MEAN_ABS * self.error_scale()
    }

    #[inline]
    pub fn median_level(&self) -> f64 {
        self.mean_quantiles[Signal::High]
    }

    /// Normalizes each signal so that its threshold maps to 0 and its peak quantile to -1.
    #[inline]
    pub fn compute_margins(&self, signals: &PerSignal) -> PerSignal {
        PerSignal::from_fn(|signal| {
            (signals[signal] - self.values[signal]) * self.inverse_margin_units[signal]
        })
    }

    /// Returns the margin of `count` consecutive missing values.
    pub fn compute_missing_margin(&self, count: u32) -> f64 {
        (f64::from(count) - self.values[Signal::MissingCount])
            * self.inverse_margin_units[Signal::MissingCount]
    }

    /// Returns the weighted log ratio of each window distance to its peak quantile. It is
    /// negative for a familiar window, and 0 until the quantiles are known.
    #[inline]
    pub fn compute_novelties(&self, signals: &PerSignal) -> [f64; 2] {
        let compute_log_ratio = |signal: Signal| match self.values[signal] {
            UNSET => 0.0,
            unit => {
                let ratio = (signals[signal] + self.inverse_margin_units[signal].recip()) / unit;
                libm::log(0.3 + 0.7 * clamp(ratio, (0.0, 1e9)))
            }
        };
        [
            TUNING.shape_weight * compute_log_ratio(Signal::ShapeDistance),
            TUNING.statistics_weight * compute_log_ratio(Signal::StatisticsDistance),
        ]
    }

    pub fn update_levels(&mut self, alert_margin: f64) {
        let compute_levels = |margin: f64| {
            PerSignal::from_fn(|signal| {
                clamp_max(
                    self.values[signal] + margin / self.inverse_margin_units[signal],
                    UNSET,
                )
            })
        };
        let margin = clamp_min(alert_margin, 0.0);
        self.levels = SignalLevels {
            alert: compute_levels(margin),
            saturation: compute_levels(margin + TUNING.saturation_margin),
            limits: (
                -self.find_repeated_maximum(Signal::Low),
                self.find_repeated_maximum(Signal::High),
            ),
        };
    }
}

#[test]
fn out_of_range_first_valid_block_is_rejected() {
    let thresholds = Thresholds {
        first_valid_block: 1,
        ..Thresholds::default()
    };
    assert!(thresholds.validate().is_err() && Thresholds::default().validate().is_ok());
}
