"""Grouping of rows by id."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctrs.io.times import Floats, Ints


class Groups:
    """Row indices grouped by id, and sorted by time within each group."""

    def __init__(self, codes: Sequence[NDArray[Any]], length: int) -> None:
        """`codes` has the zero-based rank of each row's id, for each id column."""
        self.codes = codes[0] if codes else np.zeros(length, np.intp)
        for next_codes in codes[1:]:
            pairs = self.codes * (next_codes.max() + 1) + next_codes
            self.codes = pd.factorize(pairs, sort=True)[0]
        self.bounds = np.append(0, np.bincount(self.codes).cumsum())
        self.order = np.argsort(self.codes, kind="stable")

    @property
    def first_rows(self) -> Ints:
        return self.order[self.bounds[:-1]]

    def compute_gaps(self, values: Floats) -> Floats:
        """Return the differences of `values` between consecutive rows of the same id."""
        return np.delete(np.diff(values[self.order]), self.bounds[1:-1] - 1)

    def sort(self, instants: Floats) -> None:
        if (self.compute_gaps(instants) < 0).any():
            self.order = np.lexsort((instants, self.codes))
