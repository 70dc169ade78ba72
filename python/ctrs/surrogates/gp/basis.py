"""Principal component basis for curves and fields, with one emulator per component."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from ctrs._core import limits
from ctrs._core.validation import Array
from ctrs.surrogates.gp import fitting
from ctrs.surrogates.gp.emulator import Emulator
from ctrs.surrogates.gp.members import Dataset
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.outliers import Indices

MAX_COMPONENTS = 40
_ALWAYS_BASIS_OUTPUTS = 64  # Above this output count, a basis is always used.
_NEVER_BASIS_OUTPUTS = 16  # Up to this output count, a basis is never used.
_OUTLIER_COMPONENT_COUNT = 2  # Leading components that are searched for outliers.
_RETUNED_COMPONENTS = (2, 5, 10, 20)  # Other components reuse the previous length scales.
# Minimum weight of an output, relative to the widest-range output in its field.
_MIN_OUTPUT_WEIGHT = 0.03
_FIELD_RANGE_RATIO = 30.0  # A larger ratio between consecutive output ranges separates two fields.
_MIN_FIELD_FRACTION = 0.05  # Minimum fraction of the outputs in a field.
_MIN_EIGENVALUE_RATIO = 1e-12  # Minimum ratio of a retained eigenvalue to the largest eigenvalue.
_TRUNCATION_TOLERANCE = 0.1  # Target ratio of truncated variance to leave-one-out squared error.
_SPAN_TOLERANCE = 1e-3  # Maximum fraction of an added sample's variance outside the basis.
# Shrinkage of each output's truncation variance to the mean, since a front can move to any output.
_TRUNCATION_SHRINKAGE = 0.25
_MAX_ERROR_RATIO = 0.95  # A component is predictable if squared error / variance is below this.


class Basis(NamedTuple):
    """At a level, the outputs are `centres[level] + scores @ (directions * scale)`."""

    centres: Array  # Mean output of each level, with shape (levels, outputs).
    scale: Array  # Scale of each output, with shape (outputs,).
    directions: Array  # Orthonormal principal directions, with shape (components, outputs).
    truncation_variance: Array  # Variance outside the span of `directions`: (levels, outputs).

    @property
    def loadings(self) -> Array:
        return self.directions * self.scale

    def iter_scores(self, dataset: Dataset, level: int) -> Iterator[Dataset]:
        """Yield each component's dataset, computed separately to be bit-identical for any count."""
        scaled = (dataset.y - self.centres[level]) / self.scale
        noise = None
        if dataset.noise is not None:
            noise = (np.minimum(np.sqrt(dataset.noise), 1e15 * self.scale) / self.scale) ** 2
        for direction in self.directions:
            component_noise = None if noise is None else noise @ direction**2
            yield dataset._replace(y=scaled @ direction, noise=component_noise)

    def reconstruct_mean(self, scores: Array, level: int) -> Array:
        result = scores @ self.loadings
        result += self.centres[level]
        return result

    def reconstruct_std(self, score_stds: Array, level: int) -> Array:
        variance = score_stds**2 @ self.loadings**2
        variance += self.truncation_variance[level]
        return np.sqrt(variance, out=variance)

    def spans_samples(self, y: Array, level: int) -> bool:
        """Return whether the basis reconstructs `y` about as accurately as the training samples."""
        if not (np.abs(y - self.centres[level]) <= 2 * self.scale).all():
            return False
        scaled = (y - self.centres[level]) / self.scale
        residual = np.sum((scaled - scaled @ self.directions.T @ self.directions) ** 2)
        return bool(residual <= _SPAN_TOLERANCE * np.sum(scaled**2))


def should_use_basis(levels: list[Dataset], options: Options) -> bool:
    """Return whether to use a basis. With "auto", the output count and spectrum decide."""
    y = levels[0].y
    if options.basis != "auto":
        return options.basis == "principal"
    if not _NEVER_BASIS_OUTPUTS < y.shape[1] <= _ALWAYS_BASIS_OUTPUTS:
        return y.shape[1] > _ALWAYS_BASIS_OUTPUTS
    centred, output_ranges = y - y.mean(axis=0), np.ptp(y, axis=0)
    variances = (
        np.linalg.svd(centred / np.where(output_ranges > 0, output_ranges, 1), compute_uv=False)
        ** 2
    )
    return bool(variances[: min(y.shape) // 4].sum() > 0.95 * variances.sum())


def fit_basis(
    levels: list[Dataset], options: Options, max_exact_samples: int
) -> tuple[Basis, list[Emulator]]:
    """Fit the basis and its emulators, excluding the outliers of the leading components."""
    options = options._replace(output_transform="none")
    outlier_indices = [np.zeros(0, np.intp)] * len(levels)
    components = _Components(levels, outlier_indices)
    emulators: list[Emulator] = []
    while len(emulators) < min(_OUTLIER_COMPONENT_COUNT, components.count):
        warm_start = fitting.WarmStart(emulators[-1], retune=True) if emulators else None
        emulators.append(
            fitting.fit_emulator(
                components.get_next_datasets(),
                options,
                max_exact_samples,
                outlier_indices,
                warm_start,
            )
        )
        if options.outliers == "auto" and any(map(len, emulators[-1].outlier_indices)):
            outlier_indices, options = (
                emulators[-1].outlier_indices,
                options._replace(outliers="keep"),
            )
            components, emulators = _Components(levels, outlier_indices), []

    options = options._replace(outliers="keep")
    factor_entry_count = sum(min(len(dataset.y), max_exact_samples) ** 2 for dataset in levels)
    max_components = min(
        components.count, limits.KRIGING_MAX_FACTOR_ENTRIES // factor_entry_count // 2
    )
    errors = [_compute_leave_one_out_mse(emulator) for emulator in emulators]
    predictable_count = len(emulators)
    while len(emulators) < min(max_components, predictable_count + 2):
        if components.variances[len(emulators) :].sum() < _TRUNCATION_TOLERANCE * sum(errors):
            break
        warm_start = fitting.WarmStart(emulators[-1], retune=len(emulators) in _RETUNED_COMPONENTS)
        emulators.append(
            fitting.fit_emulator(
                components.get_next_datasets(),
                options,
                max_exact_samples,
                outlier_indices,
                warm_start,
            )
        )
        errors.append(_compute_leave_one_out_mse(emulators[-1]))
        if errors[-1] < _MAX_ERROR_RATIO * components.variances[len(emulators) - 1]:
            predictable_count = len(emulators)
    return components.truncate_basis(predictable_count), emulators[:predictable_count]


def _compute_leave_one_out_mse(emulator: Emulator) -> float:
    """Return the leave-one-out mean squared error at the highest-fidelity level."""
    stage = emulator.stages[-1]
    errors = stage.level.dataset.y - stage.predict_leave_one_out()[0]
    return float(np.mean(errors**2)) * emulator.transforms[-1].scale ** 2


class _Components:
    """Principal components of all levels, with equal weight per level."""

    def __init__(self, levels: list[Dataset], outlier_indices: list[Indices]) -> None:
        ys = [
            dataset.y[dataset.get_sorted_indices(rows)]
            for dataset, rows in zip(levels, outlier_indices, strict=True)
        ]
        centres = np.array([y.mean(axis=0) for y in ys])
        level_ranges: Array = np.array([np.ptp(y, axis=0) for y in ys])
        output_ranges = level_ranges.max(axis=0)
        scale = _compute_output_scales(output_ranges)
        self._centred = [(y - centre) / scale for y, centre in zip(ys, centres, strict=True)]
        self._weights = [1 / (np.linalg.norm(y) or 1) for y in self._centred]
        stacked = np.vstack([w * y for w, y in zip(self._weights, self._centred, strict=True)])
        self._singular_values, directions = _compute_truncated_svd(stacked, 3 * len(stacked) // 4)
        self._full_basis = Basis(centres, scale, directions, np.zeros_like(centres))
        self._scores = [
            self._full_basis.iter_scores(dataset, level) for level, dataset in enumerate(levels)
        ]
        self.count = len(directions)
        high_fidelity_outputs = self._centred[-1]
        variances = np.mean((high_fidelity_outputs @ directions.T) ** 2, axis=0)
        truncated_variance = max(
            np.sum(high_fidelity_outputs**2) / len(high_fidelity_outputs) - variances.sum(), 0
        )
        # Highest-fidelity variance of each component, followed by the truncated variance.
        self.variances: Array = np.append(variances, truncated_variance)

    def get_next_datasets(self) -> list[Dataset]:
        """Return the next component's dataset for each level."""
        return [next(scores) for scores in self._scores]

    def truncate_basis(self, count: int) -> Basis:
        """Keep `count` components. In-sample residuals are too small, so correct for leverage."""
        directions, truncation_variance = self._full_basis.directions[:count], []
        for y, weight in zip(self._centred, self._weights, strict=True):
            scores = y @ directions.T
            leverage = np.sum(
                (weight * scores / self._singular_values[:count]) ** 2, axis=1
            ) + 1 / len(y)
            residual = (y - scores @ directions) / np.maximum(1 - leverage, 0.1)[:, None]
            variance = np.einsum("ij,ij->j", residual, residual) / len(y)
            variance += _TRUNCATION_SHRINKAGE * (variance.mean() - variance)
            truncation_variance.append(variance * self._full_basis.scale**2)
        return self._full_basis._replace(
            directions=directions, truncation_variance=np.array(truncation_variance)
        )


def _compute_output_scales(output_ranges: Array) -> Array:
    """Return one scale per field, which downweights its low-variance outputs.

    Outputs whose ranges differ by `_FIELD_RANGE_RATIO` are treated as separate fields.
    """
    sorted_ranges = np.sort(output_ranges[output_ranges > 0])
    gap_indices = np.flatnonzero(sorted_ranges[:-1] * _FIELD_RANGE_RATIO < sorted_ranges[1:])
    field_maxima = np.append(
        sorted_ranges[gap_indices[gap_indices >= _MIN_FIELD_FRACTION * len(output_ranges)]],
        output_ranges.max(),
    )
    scale = np.minimum(
        output_ranges / _MIN_OUTPUT_WEIGHT,
        field_maxima[np.searchsorted(field_maxima, output_ranges)],
    )
    return np.maximum(scale, max(1e-100 * output_ranges.max(), 1e-300))


def _compute_truncated_svd(Y: Array, max_components: int) -> tuple[Array, Array]:
    """Return the leading singular values and right vectors, using the smaller Gram matrix."""
    is_wide = Y.shape[0] < Y.shape[1]
    gram = Y @ Y.T if is_wide else Y.T @ Y
    count = max(1, min(max_components, MAX_COMPONENTS, len(gram)))
    values, vectors = eigh(gram, subset_by_index=(len(gram) - count, len(gram) - 1))
    if not values[-1] > 0:  # All outputs are constant.
        return np.ones(1), np.eye(1, Y.shape[1])
    retained_indices = np.flatnonzero(values > _MIN_EIGENVALUE_RATIO * values[-1])[::-1]
    singular_values, vectors = np.sqrt(values[retained_indices]), vectors[:, retained_indices].T
    return singular_values, vectors @ Y / singular_values[
        :, None
    ] if is_wide else np.ascontiguousarray(vectors)
