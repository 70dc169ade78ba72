//! Advances every model by one step.
//!
//! A fleet exceeds the CPU cache, so a step is bound by memory latency. The state of the next few
//! models is therefore prefetched, one level of indirection per iteration.

use super::workers::{FleetError, Workers};
use crate::error::Result;
use crate::models::any::{AnyModel, with_model};
use crate::numeric::cache::prefetch;
use crate::stream::Learner;

/// The number of models per job.
const GROUP_SIZE: usize = 128;
/// The duration of the fastest models' step. It is used for all models, so that small fleets stay
/// single-threaded and have a stable latency.
const MIN_STEP_NANOS: usize = 150;

/// Writes the result of `step` for each model to `results`. It cannot be interrupted.
pub fn step_models<R: Send>(
    models: &mut [AnyModel],
    results: &mut [R],
    workers: Workers,
    step: impl Fn(usize, &mut AnyModel) -> Result<R> + Sync,
) -> std::result::Result<(), FleetError> {
    let (estimated_nanos, workers) = (
        models.len() * MIN_STEP_NANOS,
        Workers {
            should_stop: None,
            ..workers
        },
    );
    let mut groups: Vec<_> = models
        .chunks_mut(GROUP_SIZE)
        .zip(results.chunks_mut(GROUP_SIZE))
        .collect();
    let outcome = workers.for_each(
        &mut groups,
        estimated_nanos,
        |group_index, (models, results), _| {
            for (index, result) in results.iter_mut().enumerate() {
                prefetch_next_models(&models[index..]);
                *result = step(group_index * GROUP_SIZE + index, &mut models[index])?;
            }
            Ok(())
        },
    );
    outcome.map_err(|error| match error {
        // The index refers to a group, not to a series, so it is dropped.
        FleetError::Series { error, .. } => error.into(),
        other => other,
    })
}

#[inline(always)]
fn prefetch_next_models(models: &[AnyModel]) {
    if let Some(model) = models.get(5) {
        with_model!(model, model => prefetch(&**model));
    }
    if let Some(model) = models.get(3) {
        with_model!(model, model => {
            model.history.prefetch(model.learner.lags());
            model.learner.prefetch_index();
        });
    }
    if let Some(model) = models.get(2) {
        with_model!(model, model => model.learner.prefetch(&model.history));
    }
}
