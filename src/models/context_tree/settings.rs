//! Configuration of a context tree.

use crate::error::{Error, MAX_MAGNITUDE, Result, check_range};
use crate::numeric::clamp;
use crate::stream::{MAX_ORDER, Reading, Units};
use crate::tree::MAX_DEPTH;

/// The learning rate of the partition weights, applied to squared errors.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LearningRate {
    /// 16 divided by the squared width of the bounds, which is scale-invariant.
    Scaled,
    /// A constant learning rate (the paper's a), in the user's units.
    Fixed(f64),
    /// The theorem's rate, on segments of 1, 2, 4, … values. Each segment resets the weights.
    Doubling,
}

/// How the predictions of the nodes on the path are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Combine {
    /// One node, sampled by weight, as in the paper.
    Sample,
    /// The weighted mean. Its squared error is at most the expected squared error of `Sample`.
    Mean,
}

/// The settings of a [`ContextTree`](super::ContextTree), apart from its nodes' predictors.
#[derive(Debug, Clone, PartialEq)]
pub struct TreeSettings {
    /// The range that is partitioned. Predictions stay within it.
    pub bounds: (f64, f64),
    /// The number of levels below the root, up to [`MAX_DEPTH`].
    pub depth: usize,
    /// The number of context lags. Successive levels cycle through lags 1 to `context`.
    pub context: usize,
    /// The learning rate of the partition weights.
    pub learning_rate: LearningRate,
    /// How node predictions are combined.
    pub combine: Combine,
    /// The random seed. Samples are reproducible across platforms.
    pub seed: u64,
    /// The memory limit for the nodes, in bytes. At the limit, the tree stops growing.
    pub memory: usize,
}

impl TreeSettings {
    /// Creates the defaults: the paper's depth of 6, one context lag, and a 1 GiB memory limit.
    pub fn new(low: f64, high: f64) -> Self {
        Self {
            bounds: (low, high),
            depth: 6,
            context: 1,
            learning_rate: LearningRate::Scaled,
            combine: Combine::Sample,
            seed: 0,
            memory: 1 << 30,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        Bounds::from(self.bounds).validate()?;
        check_range("depth", self.depth, 0..=MAX_DEPTH)?;
        check_range("context", self.context, 1..=MAX_ORDER)?;
        check_range("memory", self.memory as u64, 10_000..=1 << 36)?;
        match self.learning_rate {
            LearningRate::Fixed(rate) => check_range("learning_rate", rate, 0.0..=MAX_MAGNITUDE),
            _ => Ok(()),
        }
    }

    /// Returns the learning rate in model units after `sample_count` updates.
    #[inline(always)]
    pub(super) fn compute_learning_rate(&self, sample_count: u64) -> f64 {
        match self.learning_rate {
            LearningRate::Scaled => 4.0,
            LearningRate::Fixed(rate) => {
                let (_, unit) = Bounds::from(self.bounds).origin_and_unit();
                (rate * unit * unit).min(MAX_MAGNITUDE)
            }
            LearningRate::Doubling => {
                const MAX_LOSS: f64 = 4.0;
                let segment = (1u64 << sample_count.saturating_add(1).ilog2()) as f64;
                let code_length = (2u64 << self.depth) as f64;
                (8.0 * code_length * std::f64::consts::LN_2 / segment).sqrt() / MAX_LOSS
            }
        }
    }
}

/// Fixed scaling that maps the bounds to -1 and 1.
#[derive(Debug, Clone)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl From<(f64, f64)> for Bounds {
    fn from((low, high): (f64, f64)) -> Self {
        Self { low, high }
    }
}

impl Units for Bounds {
    /// Values are clipped one bounds width outside the bounds, to limit their influence.
    const MAX_SCALED_MAGNITUDE: f64 = 3.0;

    #[inline(always)]
    fn read(&mut self, value: f64) -> Reading {
        if value.is_nan() {
            return Reading::Missing;
        }
        let limit = Self::MAX_SCALED_MAGNITUDE;
        Reading::Value(clamp(self.transform(value), (-limit, limit)))
    }

    /// No jump within the bounds is extreme, so the paper's guarantees hold for such values.
    #[inline(always)]
    fn compute_observed_range(&self) -> f64 {
        self.high - self.low
    }

    fn bounds(&self) -> (f64, f64) {
        (self.low, self.high)
    }

    #[inline(always)]
    fn origin_and_unit(&self) -> (f64, f64) {
        ((self.low + self.high) / 2.0, (self.high - self.low) / 2.0)
    }

    #[inline(always)]
    fn limits(&self) -> (f64, f64) {
        (-1.0, 1.0)
    }

    #[inline(always)]
    fn mean_abs_change(&self) -> f64 {
        0.1
    }

    #[inline(always)]
    fn repeats(&self) -> u32 {
        0
    }

    fn validate(&self) -> Result<()> {
        let Self { low, high } = *self;
        if low >= -MAX_MAGNITUDE && high <= MAX_MAGNITUDE && self.origin_and_unit().1 > 0.0 {
            return Ok(());
        }
        let problem = format!("must be finite with low < high, got ({low:?}, {high:?})");
        Err(Error::argument("bounds", problem))
    }
}
