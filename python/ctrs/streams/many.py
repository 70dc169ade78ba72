"""Run one model copy per series in parallel, on threads, processes or a cluster."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from ctrs._core.batches import resolve_n_jobs, split_into_batches
from ctrs._native import Detection, StreamModel, _run_many
from ctrs.streams import containers
from ctrs.streams.arrays import Array
from ctrs.streams.indexes import align_inputs

if TYPE_CHECKING:
    from pandas import DataFrame

_MODEL_COST_IN_SAMPLES = 50  # Approximate cost of constructing a model.

type _OneOrMany[Model] = Model | Sequence[Model] | Mapping[Any, Model]
type _Output = Array | Detection


class RunManyResult[Predictions, Models](NamedTuple):
    """The result of `run_many`, with the same layout as its `series`."""

    predictions: Predictions  # A 2-D array, list, dict or DataFrame.
    models: Models  # A list, or a dict if the series are named.


@overload
def run_many[Model: StreamModel](  # type: ignore[overload-overlap]
    model: _OneOrMany[Model], series: np.ndarray, n_jobs: int | None = None, *, X: Any = None
) -> RunManyResult[_Output, list[Model]]: ...
@overload
def run_many[Model: StreamModel](
    model: _OneOrMany[Model], series: DataFrame, n_jobs: int | None = None, *, X: Any = None
) -> RunManyResult[DataFrame | Detection, dict[Hashable, Model]]: ...
@overload
def run_many[Model: StreamModel, Key](  # type: ignore[overload-overlap]
    model: _OneOrMany[Model], series: Mapping[Key, Any], n_jobs: int | None = None, *, X: Any = None
) -> RunManyResult[dict[Key, _Output], dict[Key, Model]]: ...
@overload
def run_many[Model: StreamModel](
    model: _OneOrMany[Model], series: Iterable[Any], n_jobs: int | None = None, *, X: Any = None
) -> RunManyResult[list[_Output], list[Model]]: ...
def run_many(
    model: StreamModel | Sequence[StreamModel] | Mapping[Any, StreamModel],
    series: Any,
    n_jobs: int | None = None,
    *,
    X: Any = None,
) -> RunManyResult[Any, Any]:
    """Run a copy of `model` over each series. The result does not depend on `n_jobs`.

    Parameters
    ----------
    model : stream model, or a list or dict with one for each series
        Not modified. To resume, pass the `models` of an earlier result.
    series : list, 2-D array, dict or DataFrame
        A list of series of any lengths, an array with a series per row, a dict, or a frame with a
        series per column. Named series are matched by name.
    n_jobs : int, optional
        The number of threads; by default one per core. `joblib.parallel_config` changes that
        default, and can send the work to a Dask cluster.
    X : list, 3-D array or dict, optional
        Covariates, with an entry of shape (length, inputs) for each series.

    Returns
    -------
    predictions
        The result of `run` for each series, with the same layout as `series`.
    models : list, or dict where the series have names
        Each model, fitted to its series.

    Examples
    --------
    >>> import ctrs
    >>> result = ctrs.run_many(ctrs.Forecaster(), {"fan": [7, 7, 7], "pump": [2, 2]})
    >>> result.predictions["fan"].tolist(), result.models["pump"].predict()
    ([0.0, 7.0, 7.0], 2.0)
    """
    labels, values = containers.unpack_series(series)
    models = (
        [model]
        if isinstance(model, StreamModel)
        else containers.match_to_series(model, labels, "model")
    )
    for label, series_model in zip(labels, models, strict=False):
        if not isinstance(series_model, StreamModel):
            raise TypeError(
                f"model[{label!r}] must be a stream model; got {type(series_model).__name__}"
            )
    inputs = (
        None
        if X is None
        else list(
            map(align_inputs, containers.match_to_series(X, labels, "X"), values, strict=True)
        )
    )

    n_jobs = resolve_n_jobs(n_jobs)
    backend = get_active_backend(prefer="threads")[0]
    if getattr(backend, "uses_threads", False) or not labels:
        thread_count = backend.effective_n_jobs(n_jobs)
        outputs, lengths, fitted_models = _run_many(models, values, inputs, (labels, thread_count))
    else:
        outputs, lengths, fitted_models = _run_in_processes(models, values, inputs, labels, n_jobs)
    predictions = containers.pack_outputs(outputs, labels, lengths, series)
    if isinstance(labels, range):
        return RunManyResult(predictions, fitted_models)
    return RunManyResult(predictions, dict(zip(labels, fitted_models, strict=True)))


def _run_in_processes(
    models: list[StreamModel],
    values: Any,
    inputs: list[Any] | None,
    labels: Sequence[Hashable],
    n_jobs: int,
) -> tuple[Any, list[int], list[StreamModel]]:
    sample_counts = [
        _MODEL_COST_IN_SAMPLES + (len(y) if isinstance(y, Sized) else 0) for y in values
    ]
    # The batch is bound to the callable: Dask would scatter a large argument, and scattered data
    # is lost if its worker dies.
    tasks = (
        partial(
            _run_batch,
            models[batch] if len(models) > 1 else models,
            values[batch],
            inputs and inputs[batch],
            labels[batch],
        )
        for batch in split_into_batches(sample_counts, n_jobs)
    )
    batch_results = Parallel(n_jobs, batch_size=1)(delayed(task)() for task in tasks)
    columns = zip(
        *(containers.get_output_fields(outputs) for outputs, _, _ in batch_results), strict=True
    )
    return (
        containers.build_output([np.concatenate(parts) for parts in columns]),
        [length for _, lengths, _ in batch_results for length in lengths],
        [model for _, _, fitted_models in batch_results for model in fitted_models],
    )


def _run_batch(
    models: list[StreamModel], values: Any, inputs: list[Any] | None, labels: Sequence[Hashable]
) -> tuple[Any, list[int], list[StreamModel]]:
    return _run_many(models, values, inputs, (labels, 1))
