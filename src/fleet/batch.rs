//! Batch processing: runs each model over its own series.

use std::borrow::Cow;

use super::estimate_step_nanos;
use super::workers::{FleetError, Workers};
use crate::error::check_memory;
use crate::models::any::{AnyModel, with_model};
use crate::stream::{Detection, OutputSink};

/// A series and its initial model.
pub struct Run<'a> {
    /// The initial model. A borrowed model is cloned.
    pub model: Cow<'a, AnyModel>,
    /// The observed values.
    pub y: &'a [f64],
    /// The covariates, in row-major order.
    pub x: &'a [f64],
}

/// One output per value, concatenated over the series.
#[derive(Debug, Clone, PartialEq)]
pub enum Outputs {
    /// The outputs of predictive models.
    Predictions(Vec<f64>),
    /// The outputs of detectors.
    Detections(Vec<Detection>),
}

/// Runs each model over its series, and returns the outputs and the updated models. Either all
/// models or none must be detectors.
pub fn run_many(runs: Vec<Run>, workers: Workers) -> Result<(Outputs, Vec<AnyModel>), FleetError> {
    let is_detector = runs.first().is_some_and(|run| run.model.is_detector());
    if let Some(index) = runs
        .iter()
        .position(|run| run.model.is_detector() != is_detector)
    {
        let error =
            crate::Error::argument("model", "must be a Detector for every series or for none");
        return Err(FleetError::Series { index, error });
    }
    if is_detector {
        let (outputs, models) =
            collect_outputs(runs, workers, |buffer| OutputSink::Detections(buffer))?;
        Ok((Outputs::Detections(outputs), models))
    } else {
        let (outputs, models) = collect_outputs(runs, workers, |buffer| OutputSink::Means(buffer))?;
        Ok((Outputs::Predictions(outputs), models))
    }
}

fn collect_outputs<T: Copy + Default + Send>(
    runs: Vec<Run>,
    workers: Workers,
    create_sink: impl Fn(&mut Vec<T>) -> OutputSink + Sync,
) -> Result<(Vec<T>, Vec<AnyModel>), FleetError> {
    /// The number of values between two cancellation checks.
    const CHUNK_LEN: usize = 1024;
    /// The approximate cost of cloning a model, in updates.
    const CLONE_COST_STEPS: usize = 20;

    let value_count: usize = runs.iter().map(|run| run.y.len()).sum();
    let estimated_nanos = runs
        .iter()
        .map(|run| (run.y.len() + CLONE_COST_STEPS) * estimate_step_nanos(&run.model))
        .sum();
    check_memory(value_count * size_of::<T>(), "the results")?;
    let mut outputs = vec![T::default(); value_count];
    let mut remaining_outputs = outputs.as_mut_slice();
    let mut jobs: Vec<_> = runs
        .into_iter()
        .map(|run| {
            (
                remaining_outputs
                    .split_off_mut(..run.y.len())
                    .unwrap_or_default(),
                run,
            )
        })
        .collect();
    workers.for_each(
        &mut jobs,
        estimated_nanos,
        |_, (outputs, Run { model, y, x }), cancellation| {
            let input_count = with_model!(&**model, model => model.check_run(y, x))?;
            if let Cow::Borrowed(original) = model {
                *model = Cow::Owned(original.try_clone()?);
            }
            let mut chunk_outputs = Vec::with_capacity(y.len().min(CHUNK_LEN));
            for (start, outputs) in (0..).step_by(CHUNK_LEN).zip(outputs.chunks_mut(CHUNK_LEN)) {
                if start > 0 && cancellation.is_cancelled() {
                    break;
                }
                let end = start + outputs.len();
                let (y, x) = (&y[start..end], &x[start * input_count..end * input_count]);
                model
                    .to_mut()
                    .advance(y, x, input_count, &mut create_sink(&mut chunk_outputs))?;
                outputs.copy_from_slice(&chunk_outputs);
                chunk_outputs.clear();
            }
            Ok(())
        },
    )?;
    let models = jobs
        .into_iter()
        .map(|(_, run)| run.model.into_owned())
        .collect();
    Ok((outputs, models))
}
