"""Shared benchmark code: timing a call and its peer, and printing tables.

A benchmark module defines `generate_speed_cases()`, which yields `Case`s, and optionally
`generate_accuracy_rows()`, which yields dicts. `python -m benches` runs them.
"""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

type Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """One row of the speed table. `ctrs_call` and `peer_call` run the same task and input."""

    feature: str
    interface: str  # One of "Rust", "array", "per sample" or "command line".
    size: str
    ctrs_call: Call
    peer: str = ""
    peer_call: Call | None = None
    item_count: int = 1  # Number of samples or points that one `ctrs_call` processes.
    # Overrides `item_count` if a slow peer processes only part of the input.
    peer_item_count: int | None = None
    # Measures peak memory if tracemalloc cannot trace the allocations.
    peak_bytes: Callable[[], int] | None = None


@dataclass(frozen=True)
class Timing:
    """A row that was timed by an external program."""

    feature: str
    interface: str
    size: str
    seconds_per_item: float


def measure_seconds(call: Call, budget: float = 0.3) -> float:
    """Return the minimum time of repeated calls over `budget` seconds, with at least one call."""
    gc.collect()
    best, deadline = float("inf"), time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        best = min(best, end - start)
        if end > deadline:
            return best


def measure_peak_bytes(call: Call) -> int:
    """Return the peak memory that Python and NumPy allocate during `call`."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def format_duration(elapsed: float) -> str:
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if elapsed >= unit_seconds:
            return f"{elapsed / unit_seconds:.3g} {unit}"
    return f"{elapsed * 1e9:.3g} ns"


def measure_case(case: Case | Timing) -> dict[str, object]:
    """Return a row of the speed table. The memory measurement runs first, as a warm-up."""
    if isinstance(case, Timing):
        ctrs_seconds, peer_seconds = case.seconds_per_item, None
        peak, peer, suffix = None, "", " each"
    else:
        peak = case.peak_bytes() if case.peak_bytes else measure_peak_bytes(case.ctrs_call)
        ctrs_seconds, peer = measure_seconds(case.ctrs_call) / case.item_count, case.peer
        peer_seconds = (
            measure_seconds(case.peer_call) / (case.peer_item_count or case.item_count)
            if case.peer_call
            else None
        )
        suffix = " each" if case.item_count > 1 else ""
    return {
        "Feature": case.feature,
        "Interface": case.interface,
        "Size": case.size,
        "ctrs": format_duration(ctrs_seconds) + suffix,
        "Peak MB": "" if peak is None else f"{peak / 1e6:.2f}",
        "Peer": peer,
        "Peer's time": format_duration(peer_seconds) + suffix if peer_seconds else "",
        "Times faster": f"{peer_seconds / ctrs_seconds:.1f}" if peer_seconds else "",
    }


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    """Print rows as Markdown incrementally. A row with different columns starts a new table."""
    columns: list[str] = []
    for row in rows:
        if list(row) != columns:
            columns = list(row)
            print(f"\n| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row.values())
        print(f"| {' | '.join(cells)} |", flush=True)
