"""Training data, known noise variances, and size validation."""

from collections.abc import Sequence, Sized
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ctrs._core import limits
from ctrs._core.validation import Array, Columns, Sample, check_numbers
from ctrs.surrogates.gp.inputs import InputMap, count_labels
from ctrs.surrogates.gp.members import Dataset


class Data(NamedTuple):
    """The original samples and known noise variances per level, and the input mapping."""

    samples: list[Sample]
    noises: list[Array | None]
    inputs: InputMap

    @classmethod
    def from_samples(
        cls, samples: list[Sample], noises: list[Array | None], columns: Columns
    ) -> Self:
        check_size(samples, columns)
        _check_noise_free_duplicates(samples, noises)
        return cls(samples, noises, InputMap.from_samples(samples, columns))

    def append_samples(
        self, level: int, new_sample: Sample, noise: ArrayLike | None, columns: Columns
    ) -> Self:
        old_sample, old_noise = self.samples[level], self.noises[level]
        if new_sample.y[0].size != self.n_outputs:
            raise ValueError(
                f"y has {new_sample.y[0].size} outputs, but the model has {self.n_outputs}"
            )
        if (noise is None) != (old_noise is None):
            raise ValueError("noise must be passed to add if and only if it was passed to fit")
        is_missing, is_new_missing = np.isnan(old_sample.X[0]), np.isnan(new_sample.X[0])
        if (is_new_missing & ~is_missing).any():
            missing = np.array(columns.names)[is_new_missing & ~is_missing].tolist()
            raise ValueError(f"X is missing the columns {missing}, which this level requires")
        X, y = (
            np.where(is_missing, np.nan, new_sample.X),
            new_sample.y.reshape(-1, *old_sample.y.shape[1:]),
        )
        samples, noises = list(self.samples), list(self.noises)
        samples[level] = Sample(np.vstack([old_sample.X, X]), np.concatenate([old_sample.y, y]))
        if old_noise is not None and (new_noise := check_noise(noise, y, "noise")) is not None:
            noises[level] = np.concatenate([old_noise, new_noise])
        check_size(samples, columns)
        _check_noise_free_duplicates(samples, noises)
        return self._replace(samples=samples, noises=noises)

    @property
    def n_outputs(self) -> int:
        return self.samples[-1].y[0].size

    def create_datasets(self) -> list[Dataset]:
        """Return one dataset per level, with scaled inputs and one column per output."""
        return [
            Dataset(
                self.inputs.transform_inputs(X),
                y.reshape(len(y), -1),
                None if noise is None else noise.reshape(len(y), -1),
                tuple(np.flatnonzero(~np.isnan(X[0, self.inputs.input_indices])).tolist()),
            )
            for (X, y), noise in zip(self.samples, self.noises, strict=True)
        ]


def check_size(samples: list[Sample], columns: Columns) -> None:
    input_count = sum(count if count > 2 else 1 for count in count_labels(columns))
    limits.check_sizes(
        "kriging",
        ("levels", len(samples), limits.MAX_LEVELS),
        (
            "inputs and labels in X" if columns.categories else "inputs in X",
            input_count,
            limits.KRIGING_MAX_INPUTS,
        ),
        ("outputs in y", samples[0].y[0].size, limits.KRIGING_MAX_OUTPUTS),
        ("values in y", sum(sample.y.size for sample in samples), limits.KRIGING_MAX_VALUES),
    )
    check_emulators(samples, 1)


def check_emulators(samples: list[Sample], count: int) -> None:
    """Check the size limits for `count` separate emulators."""
    linked_sample_count = sum(len(sample.y) for sample in samples[1:])
    limits.check_sizes(
        "kriging" if count == 1 else f"kriging {count:,} outputs",
        ("rows in X", len(samples[0].y), limits.KRIGING_MAX_FIRST_LEVEL_SAMPLES // count),
        (
            "rows above level 0",
            linked_sample_count,
            int(limits.KRIGING_MAX_LINKED_SAMPLES / count**0.5),
        ),
        ("outputs without a basis", count, limits.KRIGING_MAX_SEPARATE_OUTPUTS),
    )


def check_factors(
    samples: list[Sample], members: Sequence[Sequence[Sized]], max_exact_samples: int
) -> None:
    """Check the total factor size. `members` is indexed by output, then level.

    A new fit to a large dataset keeps one member per level.
    """
    sizes = [len(sample.y) for sample in samples]
    sizes[0] = min(sizes[0], max_exact_samples)
    entry_count = sum(
        len(group) * size**2
        for groups in members
        for group, size in zip(groups, sizes, strict=True)
    )
    if entry_count > (limit := limits.KRIGING_MAX_FACTOR_ENTRIES):
        raise ValueError(
            f"the model would store {entry_count:,} factor entries, above the limit of {limit:,}; "
            "call fit again, or use fewer outputs"
        )


def check_noise(noise: ArrayLike | None, y: Array, name: str) -> Array | None:
    """Broadcast a scalar, per-sample or per-value noise variance to the shape of `y`."""
    if noise is None:
        return None
    variances = check_numbers(np.atleast_1d(np.asarray(noise)), name)
    if variances.shape not in ((1,), y.shape[:1], y.shape):
        raise ValueError(
            f"{name} must be one variance, or one for each of the {len(y)} samples; "
            f"got shape {variances.shape}"
        )
    if (variances < 0).any():
        raise ValueError(f"{name} must contain non-negative variances; got {variances.min():g}")
    return np.broadcast_to(variances.T, y.T.shape).T.copy()


def _check_noise_free_duplicates(samples: list[Sample], noises: list[Array | None]) -> None:
    """Reject noise-free samples with equal `X` and different `y`."""
    for (X, y), noise in zip(samples, noises, strict=True):
        if noise is None or noise.all():
            continue
        for values, variances in zip(*(a.reshape(len(y), -1).T for a in (y, noise)), strict=True):
            rows = np.flatnonzero(variances == 0)
            _, first, group = np.unique(
                np.nan_to_num(X[rows]), axis=0, return_index=True, return_inverse=True
            )
            first_rows = rows[first[group.ravel()]]
            conflicts = np.abs(values[rows] - values[first_rows]) > 1e-6 * np.ptp(values)
            if conflicts.any():
                raise ValueError(
                    f"noise is 0 for rows {first_rows[conflicts][0]} and {rows[conflicts][0]}, "
                    "which have the same X and different y; omit noise to estimate it"
                )
