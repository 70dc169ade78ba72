"""Partition series into batches for joblib workers."""

from collections.abc import Iterator, Sequence
from numbers import Integral

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend

# Batches must be large enough to amortize serialization, and small enough to retry or interrupt.
_MAX_BATCH_SAMPLES = 250_000
_BATCHES_PER_WORKER = 8


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Validate `n_jobs`. None means the `joblib.parallel_config` value, or else -1 (all cores)."""
    if n_jobs is None:
        return get_active_backend()[1] or -1
    if not isinstance(n_jobs, Integral):
        raise TypeError(f"n_jobs must be an integer or None; got {n_jobs!r}")
    if n_jobs == 0:
        raise ValueError("n_jobs must not be 0: pass a worker count, or -1 for all cores")
    return int(n_jobs)


def split_into_batches(sample_counts: Sequence[int], n_jobs: int) -> Iterator[slice]:
    """Yield contiguous slices of about equal total cost, given each series' sample count."""
    target_size = min(
        _MAX_BATCH_SAMPLES, sum(sample_counts) / (_BATCHES_PER_WORKER * effective_n_jobs(n_jobs))
    )
    start = batch_size = 0
    for end, sample_count in enumerate(sample_counts, 1):
        batch_size += sample_count
        if batch_size >= target_size or end == len(sample_counts):
            yield slice(start, end)
            start, batch_size = end, 0
