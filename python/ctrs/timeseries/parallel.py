"""Parallel map over series, on threads or on the active joblib backend."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ctrs._core.formatting import quote_text
from ctrs.timeseries.series import Series

_VALUES_PER_MODEL = 300  # Approximate fixed cost of one model and forecast, in values.


def map_series[Result](
    function: Callable[..., Result],
    series_list: Sequence[Series],
    n_jobs: int | None = None,
    *arguments: Sequence[Any],
) -> list[Result]:
    """Apply `function` to each series, in order. Show progress after 1 s if interactive.

    Each of `arguments` has one further argument per series.
    """
    calls = list(zip(series_list, *arguments, strict=True))
    if len(series_list) == 1 and n_jobs in (None, 1):  # Avoid the import cost below in the CLI.
        return [function(*calls[0])]
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend
    from tqdm import tqdm

    from ctrs._core.batches import resolve_n_jobs, split_into_batches

    n_jobs, sizes = (
        resolve_n_jobs(n_jobs),
        [_VALUES_PER_MODEL + len(series.values) for series in series_list],
    )
    supports_generator = get_active_backend(prefer="threads")[0].supports_return_generator
    parallel = Parallel(
        n_jobs,
        prefer="threads",
        batch_size=1,
        return_as="generator" if supports_generator else "list",
    )
    # The batch is bound to the callable: Dask would scatter a large argument, and scattered data
    # is lost if its worker dies.
    tasks = (
        delayed(partial(_process_batch, function, calls[batch_slice]))()
        for batch_slice in split_into_batches(sizes, n_jobs)
    )
    results: list[Result] = []
    disable = False if "ipykernel" in sys.modules else None
    with tqdm(total=len(series_list), unit="series", delay=1, disable=disable, leave=False) as bar:
        for batch_results in parallel(tasks):
            results += batch_results
            bar.update(len(batch_results))
    return results


def _process_batch[Result](
    function: Callable[..., Result], batch: Sequence[tuple[Any, ...]]
) -> list[Result]:
    results = []
    for series, *arguments in batch:
        try:
            results.append(function(series, *arguments))
        except ValueError as error:
            raise ValueError(f"series {quote_text(series.title)}: {error}") from None
    return results
