//! A stream model whose type is selected at run time.

use std::time::{Duration, Instant};

use super::context_tree::ContextTree;
use super::detector::Detector;
use super::forecaster::Forecaster;
use super::rls::Rls;
use crate::error::{Error, Result, check_memory};
use crate::stream::OutputSink;

/// Any of the stream models.
#[derive(Debug, Clone)]
pub enum AnyModel {
    /// See [`ContextTree`].
    ContextTree(Box<ContextTree>),
    /// See [`Detector`].
    Detector(Detector),
    /// See [`Forecaster`].
    Forecaster(Box<Forecaster>),
    /// See [`Rls`].
    Rls(Box<Rls>),
}

/// Evaluates `$body` on the stream in `$any`. For a detector that is its forecaster, so updates
/// must go through [`AnyModel::advance`].
macro_rules! with_model {
    ($any:expr, $model:ident => $body:expr) => {
        match $any {
            $crate::AnyModel::ContextTree($model) => $body,
            $crate::AnyModel::Forecaster($model)
            | $crate::AnyModel::Detector($crate::Detector {
                forecaster: $model, ..
            }) => $body,
            $crate::AnyModel::Rls($model) => $body,
        }
    };
}
pub(crate) use with_model;

#[cfg_attr(
    not(feature = "python"),
    allow(dead_code, reason = "the binding uses them")
)]
impl AnyModel {
    /// Returns the number of values processed, including missing ones.
    pub fn steps(&self) -> u64 {
        with_model!(self, model => model.steps())
    }

    /// Returns the number of covariates, or `None` before the first update.
    pub fn n_inputs(&self) -> Option<usize> {
        with_model!(self, model => model.n_inputs())
    }

    /// Returns the size of the model's state in bytes.
    pub fn memory_usage(&self) -> usize {
        match self {
            Self::Detector(detector) => detector.memory_usage(),
            _ => with_model!(self, model => model.memory_usage()),
        }
    }

    /// Returns whether the model outputs detections instead of predictions.
    pub fn is_detector(&self) -> bool {
        matches!(self, Self::Detector(_))
    }

    /// Updates the model with `y` and `x`, which must have passed `check_run`.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        y: &[f64],
        x: &[f64],
        width: usize,
        sink: &mut OutputSink,
    ) -> Result<()> {
        match self {
            Self::Detector(detector) => detector.advance(y, x, width, sink),
            _ => with_model!(self, model => model.advance(y, x, width, sink)),
        }
    }

    /// Clones the model, or returns an error if memory is insufficient.
    pub fn try_clone(&self) -> Result<Self> {
        check_memory(self.memory_usage(), "a copy of the model")?;
        Ok(self.clone())
    }

    /// Runs a batch, calling `poll` periodically. If `poll` fails, the model is rolled back.
    pub(crate) fn run_interruptible_batch<E: From<Error>>(
        &mut self,
        y: &[f64],
        x: &[f64],
        mut sink: OutputSink,
        mut poll: impl FnMut() -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        const CHUNK_SIZE: usize = 1024;
        const POLL_INTERVAL: Duration = Duration::from_millis(50);
        /// The number of bytes that can be copied in about the duration of one update.
        const BYTES_PER_VALUE: usize = 1024;

        let width = with_model!(&*self, model => model.check_run(y, x))?;
        let mut advance = |any: &mut Self, y, x| any.advance(y, x, width, &mut sink);
        if y.len() <= CHUNK_SIZE.max(self.memory_usage() / BYTES_PER_VALUE) {
            // For a short batch, the backup needed for rollback costs more than the batch.
            return Ok(advance(self, y, x)?);
        }
        let (backup, mut last_poll) = (self.try_clone()?, Instant::now());
        for start in (0..y.len()).step_by(CHUNK_SIZE) {
            let end = y.len().min(start + CHUNK_SIZE);
            advance(self, &y[start..end], &x[start * width..end * width])?;
            if end == y.len() || last_poll.elapsed() > POLL_INTERVAL {
                if let Err(interruption) = poll() {
                    *self = backup;
                    return Err(interruption);
                }
                last_poll = Instant::now();
            }
        }
        Ok(())
    }
}
