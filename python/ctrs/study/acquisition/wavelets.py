"""Acquisition for wavelet models. docs/methods/sampling.md gives the reasoning."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from ctrs._core import limits
from ctrs._core.validation import Array, Sample
from ctrs.study.acquisition.base import (
    Candidates,
    SearchMode,
    StudyState,
    fit_levels,
    propose_initial_point,
)
from ctrs.study.acquisition.wavelet_details import Details, Details1D, DetailsND, estimate_scale
from ctrs.surrogates.wavelets.models import MultiFidelityWavelet
from ctrs.surrogates.wavelets.surrogate import WaveletSurrogate

_RESOLUTION = 2.0**-20  # Unit-cube distance below which trials are merged.
_PRIOR_SLOPE = 0.3  # Prior slope of unobserved features, in output ranges.
_PRIOR_SLOPE_LOW_FIDELITY_1D = 1.0
_MISMATCH_FRACTION = 0.2  # Fraction of the level mismatch that a fit cannot exclude from one cell.
_DISAGREEMENT_FACTOR = 0.005  # Multiplies the low-fidelity gain where the levels disagree.
# Fraction of a front's squared height added to the higher level's error.
_FRONT_ERROR_FRACTION = 0.3
# Fraction of the budget spent on the initial low-fidelity design.
_LOW_FIDELITY_INITIAL_FRACTION = 0.08


class WaveletAcquisition:
    """Scores a candidate by the squared error estimated from nearby detail coefficients."""

    def __init__(self, model: WaveletSurrogate) -> None:
        self._model = model

    def check(self, goal: SearchMode, dimensions: int, n_levels: int) -> None:
        self._model.validate_options()
        if goal != "explore":
            raise ValueError(f"goal {goal!r} needs a kriging model; wavelets can only explore")
        if dimensions > limits.WAVELET_MAX_INPUTS:
            raise ValueError(
                f"bounds has {dimensions} inputs, but wavelets work in at most "
                f"{limits.WAVELET_MAX_INPUTS} dimensions: use ctrs.Cokriging"
            )
        if n_levels > 1 and not isinstance(self._model, MultiFidelityWavelet):
            raise ValueError(f"model has one level, not {n_levels}: use ctrs.MultiFidelityWavelet")

    def fit(self, levels: Sequence[Sample]) -> Any:
        return fit_levels(self._model, levels)

    def offers(self, state: StudyState) -> list[Candidates]:
        for level in state.available_levels:
            planned = _create_initial_design(state, level)
            if state.count_expected_results(level) < len(planned):
                return [propose_initial_point(state, level, planned)]
        details = None
        for level, sample in enumerate(state.get_samples()):
            details = _LevelDetails.from_sample(level, sample, details) or details
        if details is None or details.level != state.highest_level:
            return []
        return _propose_refinements(state, details, [])


class _LevelDetails(NamedTuple):
    """A level's results, and their residual after subtracting the scaled level below."""

    level: int
    mesh: Details
    y: Array
    below: _LevelDetails | None
    scale: float
    residual: Array

    @classmethod
    def from_sample(
        cls, level: int, sample: Sample, below: _LevelDetails | None
    ) -> _LevelDetails | None:
        """Return None if `sample` has too few distinct points to compute details."""
        cells = np.round(sample.X / _RESOLUTION)
        order = np.lexsort(cells.T[::-1])
        group_starts = np.flatnonzero(np.diff(cells[order], axis=0, prepend=np.inf).any(axis=1))
        if len(group_starts) < cells.shape[1] + 3:
            return None
        X = cells[order[group_starts]] * _RESOLUTION
        y = np.add.reduceat(sample.y[order], group_starts) / np.diff(
            group_starts, append=len(order)
        )
        y = (y - y.min()) / (np.ptp(y) or 1)
        mesh = Details1D(X) if X.shape[1] == 1 else DetailsND(X)
        if below is None:
            return cls(level, mesh, y, None, 0.0, y)
        covariate = below.mesh.interpolate_covariate(below.y, X)
        factor = estimate_scale(mesh, y, covariate)
        return cls(level, mesh, y, below, factor, y - factor * covariate)

    def estimate_errors(self, points: Array) -> Array:
        """Return the squared error around each point, using the level below where it helps."""
        unlinked = self.mesh.estimate_errors(self.y, points)
        if self.below is None:
            return unlinked
        linked = self.mesh.estimate_errors(self.residual, points)
        return np.clip(unlinked, _MISMATCH_FRACTION * linked, linked)

    def compute_error_propagation(self, points: Array) -> Array | float:
        """Return the factor by which the lower level's squared error propagates to this level."""
        X = self.mesh.X
        if X.shape[1] > 1:  # The levels differ most at fronts, which the lower level must resolve.
            return self.scale**2
        unlinked, linked = (
            np.log(self.mesh.estimate_errors(y, X) + 1e-30) for y in (self.y, self.residual)
        )
        neighbours = KDTree(X).query(points, 3)[1]
        agree = (linked - unlinked)[neighbours].mean(axis=1) <= 0
        return self.scale**2 * np.where(agree, 1, _DISAGREEMENT_FACTOR)


def _propose_refinements(
    state: StudyState, details: _LevelDetails, above: list[_LevelDetails]
) -> list[Candidates]:
    """Return candidates for the level of `details` and below. `above` holds the higher levels."""
    d, level = state.dimensions, details.level
    points = _generate_midpoints(state, level)
    if details.below and d > 1:
        sites = state.filter_in_bounds(details.below.mesh.X)
        points = np.vstack([points[::4], state.create_rng().permutation(sites)[:384]])
    elif details.below:
        points = _snap_to_sites(
            points, state.compute_nearest_distance(level, points), details.below.mesh.X
        )
    if state.space.is_constrained:
        points = state.space.snap_to_designs(points)
    width = 2 * state.compute_nearest_distance(level, points)
    prior_slope = _PRIOR_SLOPE_LOW_FIDELITY_1D if above and d == 1 else _PRIOR_SLOPE
    errors = details.estimate_errors(points)
    if details.below and isinstance(lower_mesh := details.below.mesh, DetailsND):
        # Only a high-fidelity trial on a low-fidelity front can measure its position error.
        errors += (
            _FRONT_ERROR_FRACTION * lower_mesh.estimate_front_heights(details.below.y, points) ** 2
        )
    if np.isnan(state.y).any():  # Pending and failed trials narrow the gaps between results.
        known_width = 2 * KDTree(details.mesh.X).query(points)[0]
        errors *= np.minimum(width / np.maximum(known_width, 1e-300), 1) ** 2
    gain = width**d * (errors + (prior_slope * width) ** 2) * (width > 4 * _RESOLUTION)
    for higher_details in above:
        gain *= higher_details.compute_error_propagation(points)
    if above:  # Limit the resolution of a jump to 128 times that of the level above.
        gain *= width > state.compute_nearest_distance(above[-1].level, points) / 128
    lower = _propose_refinements(state, details.below, [*above, details]) if details.below else []
    return [Candidates(level, points, gain), *lower]


def _generate_midpoints(state: StudyState, level: int) -> Array:
    """Return midpoints of neighbouring trials: the centres of the next finer basis functions."""
    X = np.clip(state.X[state.level == level], 0, 1)
    if state.dimensions == 1:
        x = np.sort(X[:, 0])
        return np.concatenate([[0], (x[1:] + x[:-1]) / 2, [1]])[:, None]
    rng = state.create_rng()
    rows = rng.integers(len(X), size=256)
    neighbours = KDTree(X).query(X[rows], min(len(X), 4 * state.dimensions))[1]
    partners = neighbours[np.arange(len(rows)), rng.integers(1, neighbours.shape[1], len(rows))]
    return np.vstack([(X[rows] + X[partners]) / 2, rng.random((256, state.dimensions))])


def _snap_to_sites(points: Array, nearest_distance: Array, sites: Array) -> Array:
    """Move `points` onto nearby lower-level `sites`, where the levels can be compared exactly."""
    distance, nearest = KDTree(sites).query(points)
    close = distance < nearest_distance / 4
    return np.clip(np.where(close[:, None], sites[nearest], points), 0, 1)


def _create_initial_design(state: StudyState, level: int) -> Array:
    """Return space-filling points, which include those of the higher-fidelity levels."""
    d, highest_level = state.dimensions, state.highest_level
    affordable = state.budget / state.costs
    high_fidelity_size = int(
        np.clip(affordable[highest_level] / 4, d + 3, (9 if highest_level else 17) * d)
    )
    density = (
        int(np.clip(_LOW_FIDELITY_INITIAL_FRACTION * affordable[0] / high_fidelity_size, 1, 8))
        if highest_level
        else 1
    )
    if d > 1:
        size = high_fidelity_size * (density if level == 0 else 1)
        return qmc.Halton(d, rng=state.seed).random(size)
    cells = (high_fidelity_size - 1) * density
    # Jitter the grid so that a periodic signal cannot alias.
    x = np.arange(cells + 1) + np.random.default_rng(state.seed).uniform(-0.25, 0.25, cells + 1)
    x[[0, -1]] = 0, cells
    return x[:: density if level else 1, None] / cells
