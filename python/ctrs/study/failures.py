"""Search around simulator failures: a classifier of them, and a design to find a first success."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctrs._core.validation import Array
from ctrs.study.acquisition.base import Candidates, Indices, StudyState

MAX_FAILURES = 12  # Number of failures after which a lower level with no success is disabled.

_TREE_COUNT = 16
_LOW_FIDELITY_FAILURE_PENALTY = 0.97  # Fraction of the gain lost where only a lower level failed.

_REGION_COUNT = 1024
_CANDIDATE_COUNT = 1024
# The prior weight of a region in which a simulator succeeds, by its fraction of the space.
_REGION_WEIGHTS = {0.19: 1.0, 0.05: 0.01}


def has_no_success(state: StudyState) -> bool:
    """Return whether the highest level has no success, and levels with none have failed twice."""
    rows = _get_no_success_mask(state)
    failure_count = int(np.count_nonzero(rows & ~state.pending))
    return failure_count >= 2 and bool(rows[state.level == state.highest_level].all())


def propose_interior_points(state: StudyState, level: int) -> Candidates:
    """Return designs with the probability of a first success, or none if `level` has one.

    The prior is a sample of regions in which the simulator may succeed, and a failure rules out
    those that contain it. The points farthest from all failures would be corners, which few do.
    """
    rows, rng = _get_no_success_mask(state), state.create_rng()
    if not rows[state.level == level].all():
        return Candidates(level, state.X[:0], np.empty(0))
    centre = state.space.snap_to_designs(np.full((1, state.dimensions), 0.5))
    points = np.vstack([centre, state.space.sample_designs(rng, _CANDIDATE_COUNT)])
    distances = _sample_region_distances(rng, np.vstack([points, state.X[rows]]))
    point_distances, trial_distances = np.split(distances, [len(points)], axis=1)
    nearest_distances = trial_distances.min(axis=1, keepdims=True)
    sorted_distances, gain = np.sort(point_distances, axis=1), np.zeros(len(points))
    for fraction, weight in _REGION_WEIGHTS.items():
        radii = sorted_distances[:, [int(fraction * len(points))]]
        gain += weight * np.mean((point_distances <= radii) & (nearest_distances > radii), axis=0)
    return Candidates(level, points, gain)


def _get_no_success_mask(state: StudyState) -> NDArray[np.bool_]:
    """Return a mask of the trials whose level has no success."""
    return ~np.isin(state.level, state.level[state.not_failed & ~state.pending])


def _sample_region_distances(rng: np.random.Generator, X: Array) -> Array:
    """Return (regions, points) squared distances to random centres, up to a constant per region.

    Half of the regions depend on one input, as a threshold does, and the others on all inputs.
    """
    shape = _REGION_COUNT, X.shape[1]
    centres, weights = rng.uniform(-0.1, 1.1, shape), np.ones(shape)
    weights[::2] = np.eye(shape[1])[rng.integers(shape[1], size=_REGION_COUNT // 2)]
    return weights @ X.T**2 - 2 * (weights * centres) @ X.T


class FailureModel:
    """Estimates a gain multiplier: 1 where a level succeeds, and near 0 where it fails.

    Randomised trees detect a threshold on one input among many, unlike a distance-based model.
    """

    def __init__(self, highest_level: int, seed: int) -> None:
        self._highest_level, self._seed = highest_level, seed
        self._forests: dict[int, tuple[bytes, Any]] = {}

    def predict_success(
        self, X: Array, levels: Indices, succeeded: NDArray[np.bool_], level: int, points: Array
    ) -> Array:
        """Return the multiplier at `points`; the other arrays describe finished trials."""
        level_mask, lower_mask = levels == level, (levels < level) & succeeded[levels < level].any()
        if succeeded[lower_mask].all():
            return self._sharpen_votes(
                level, self._predict_votes(level, X[level_mask], succeeded[level_mask], points)
            )
        # Lower-fidelity failures lower the estimate, unless this level has succeeded nearby.
        rows = lower_mask | (level_mask & succeeded)
        pooled_votes = self._predict_votes(
            -level, X[rows], succeeded[rows], np.vstack([points, X[level_mask & ~succeeded]])
        )
        pooled_votes, failure_votes = np.split(pooled_votes, [len(points)])
        if len(failure_votes) and (failure_votes <= 0.5).all():
            level_mask |= lower_mask  # The levels fail in the same region, so pool them.
        success_probability = self._sharpen_votes(
            level, self._predict_votes(level, X[level_mask], succeeded[level_mask], points)
        )
        return success_probability * (
            1 - _LOW_FIDELITY_FAILURE_PENALTY * (1 - self._sharpen_votes(level, pooled_votes))
        )

    def _sharpen_votes(self, level: int, votes: Array) -> Array:
        """Sharpen the tree vote, because the surrogate's variance stays high where trials fail."""
        return np.where(votes > 0.5, votes**4, 0) if level == self._highest_level else votes**2

    def _predict_votes(
        self, cache_key: int, X: Array, succeeded: NDArray[np.bool_], points: Array
    ) -> Array:
        if succeeded.all() or not succeeded.any() or not len(points):
            return np.ones(len(points))
        training_bytes = X.tobytes() + succeeded.tobytes()
        if cache_key not in self._forests or self._forests[cache_key][0] != training_bytes:
            from sklearn.ensemble import ExtraTreesClassifier  # Slow import that is rarely needed.

            forest = ExtraTreesClassifier(
                _TREE_COUNT, max_features=None, n_jobs=1, random_state=self._seed % 2**32
            )
            self._forests[cache_key] = training_bytes, forest.fit(X, succeeded)
        # Calling the trees directly skips input validation, which takes 10 times the prediction.
        trees, points32 = (
            self._forests[cache_key][1].estimators_,
            np.ascontiguousarray(points, np.float32),
        )
        return np.mean([tree.predict_proba(points32, False)[:, 1] for tree in trees], axis=0)
