"""Types and helpers shared by all acquisition functions.

The study divides each candidate's gain by its cost, multiplies it by the success probability, and
selects the maximum.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq
from scipy.spatial import KDTree
from sklearn.base import clone, is_regressor

from ctrs._core.validation import Array, Sample
from ctrs.study.goal import Goal
from ctrs.study.space import Space

type Indices = NDArray[np.intp]
type SearchMode = Literal["explore", "minimize"]

# Unit-cube distance from a trial within which a deterministic simulator adds no information.
DUPLICATE_DISTANCE = 1e-3

_MIN_CLUSTER_SAMPLE_SIZE = 512


@dataclass(frozen=True)
class StudyState:
    """All trials so far, oldest first, with the study's bounds mapped to the unit cube."""

    X: Array  # Points, shape (n, d). Imported trials may lie outside the unit cube.
    y: Array  # First output as a loss, shape (n,). NaN for failed and pending trials.
    level: Indices  # Fidelity level of each trial, shape (n,).
    pending: NDArray[np.bool_]  # Mask of the trials that have no result yet, shape (n,).
    costs: Array  # Cost of one trial at each level, lowest fidelity first.
    available_levels: tuple[int, ...]  # Levels allowed for the next trial; never empty.
    budget: float  # Total budget, including the cost of imported trials.
    goal: SearchMode
    seed: int
    # Maps (level, points) to the probability that each trial succeeds.
    success_probability: Callable[[int, Array], Array]
    space: Space
    problem: Goal
    outputs: Array  # Objectives, then constrained outputs, shape (n, k).
    in_bounds: NDArray[np.bool_]  # Mask of the trials that lie in `space`, shape (n,).

    @property
    def dimensions(self) -> int:
        return self.X.shape[1]

    @property
    def highest_level(self) -> int:
        """The index of the highest-fidelity level."""
        return len(self.costs) - 1

    @property
    def not_failed(self) -> NDArray[np.bool_]:
        """A mask of the successful and pending trials."""
        return self.pending | ~np.isnan(self.outputs).all(axis=1)

    def select_rows(self, rows: NDArray[np.bool_]) -> Self:
        """Return a copy with only the trials in the mask `rows`."""
        columns = ("X", "y", "level", "pending", "outputs", "in_bounds")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def get_samples(self, start: int = 0, stop: int | None = None) -> list[Sample]:
        """Return each level's successful trials in `start:stop`. A level may be empty."""
        X, y, level = self.X[start:stop], self.y[start:stop], self.level[start:stop]
        masks = ((level == index) & ~np.isnan(y) for index in range(len(self.costs)))
        return [Sample(X[mask], y[mask]) for mask in masks]

    def get_pending_points(self, level: int) -> Array:
        """Return the points of the pending trials of `level`."""
        return self.X[self.pending & (self.level == level)]

    def count_expected_results(self, level: int) -> int:
        """Return the number of successful or pending trials of `level`."""
        return int(np.sum((self.level == level) & self.not_failed))

    def compute_nearest_distance(self, level: int, points: Array) -> Array:
        """Return each point's distance to the nearest trial of `level`, of any status."""
        distance = KDTree(self.X[self.level == level]).query(points)[0]
        return np.minimum(distance, np.sqrt(self.dimensions))

    @staticmethod
    def filter_in_bounds(X: Array) -> Array:
        """Return the rows of `X` that lie in the unit cube."""
        return X[((X >= 0) & (X <= 1)).all(axis=1)]

    def create_rng(self) -> np.random.Generator:
        """Return a generator seeded by `seed` and the trial count, so a restart reproduces it."""
        return np.random.default_rng([self.seed, len(self.y)])


class Candidates(NamedTuple):
    """Candidate points of one level. Gains have the same unit at every level."""

    level: int
    X: Array  # Candidate points in the unit cube, shape (m, d).
    gain: Array  # Gain of each candidate, shape (m,).


class Acquisition(Protocol):
    """A model's acquisition function. Results must depend only on the arguments."""

    def check(self, goal: SearchMode, dimensions: int, n_levels: int) -> None:
        """Raise `ValueError` if the model does not support these arguments."""

    def offers(self, state: StudyState) -> list[Candidates]:
        """Return candidates and their gains. If there are none, space-filling points are used."""

    def fit(self, levels: Sequence[Sample]) -> Any:
        """Return a new model fitted to `levels`. Any level but the last may be empty."""


def fit_levels(model: Any, levels: Sequence[Sample], **options: Any) -> Any:
    """Fit a clone of `model` to the non-empty levels, or a regressor to the last level."""
    if is_regressor(model):
        return clone(model).fit(*levels[-1], **options)
    with warnings.catch_warnings():
        # A study can legitimately have more high-fidelity than low-fidelity trials.
        warnings.filterwarnings("ignore", "levels are expected in order of increasing fidelity")
        return clone(model).fit([level for level in levels if len(level.y)], **options)


def adapt_initial_design(state: StudyState, planned: Array) -> Array:
    """Round `planned` to designs, or replace it if it violates an input constraint.

    The replacement is the feasible samples nearest to the samples' k-means centroids.
    """
    space = state.space
    if not space.is_constrained or space.compute_feasible_mask(planned).all():
        return space.snap_to_designs(planned)
    rng = np.random.default_rng(state.seed)
    samples = space.sample_designs(rng, max(_MIN_CLUSTER_SAMPLE_SIZE, 4 * len(planned)))
    centroids = kmeans(samples, min(len(planned), len(samples)), iter=1, rng=rng)[0]
    return samples[vq(centroids, samples)[0]]


def propose_initial_point(state: StudyState, level: int, planned: Array) -> Candidates:
    """Propose the next point of `planned`, or space-filling points if trials deviate from it."""
    planned = adapt_initial_design(state, planned)
    nearest_distance = state.compute_nearest_distance(level, planned)
    trial_count = int(np.sum(state.level == level))
    if trial_count < len(planned) and trial_count == np.sum(
        nearest_distance < 1e-6
    ) == state.count_expected_results(level):
        return Candidates(level, planned[nearest_distance >= 1e-6][:1], np.ones(1))
    return propose_space_filling(state, level)


def propose_space_filling(state: StudyState, level: int) -> Candidates:
    """Return random points, scored by their distance to the nearest trial of `level`."""
    points = state.space.sample_designs(state.create_rng(), 512)
    return Candidates(level, points, state.compute_nearest_distance(level, points))


def expand_to_boundary(X: Array, factor: float) -> Array:
    """Scale `X` about the centre of the unit cube and clip, so some points lie on its faces."""
    return np.clip(0.5 + factor * (X - 0.5), 0, 1)
