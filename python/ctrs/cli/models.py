"""Validation of the model options of the commands."""

from collections.abc import Sequence

from ctrs.streams import MAX_HORIZON
from ctrs.timeseries.model import ModelKind


def check_options(
    kinds: Sequence[ModelKind], seasons: Sequence[float], holidays: str | None, horizon: int
) -> None:
    if horizon > MAX_HORIZON:
        raise ValueError(f"--horizon must be at most {MAX_HORIZON:,}; got {horizon:,}")
    if (seasons or holidays) and "forecaster" not in kinds:
        option = "--season" if seasons else "--holidays"
        raise ValueError(f"{option} applies only to --model forecaster")
