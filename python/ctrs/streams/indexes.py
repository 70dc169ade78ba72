"""Row alignment of a stream's covariates. The native module calls it for non-array input."""

from typing import Any

from ctrs.io.alignment import align_rows


def align_inputs(X: Any, y: Any) -> Any:
    """Return the covariates `X` with their rows in the order of the values `y`."""
    return align_rows(X, "X", y=y)
