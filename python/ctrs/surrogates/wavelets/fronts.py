"""Detection of jumps along a curve or surface, in 2 or 3 dimensions."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.special import expit

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.bases import create_basis
from ctrs.surrogates.wavelets.dictionary import NO_GAPS, Dictionary
from ctrs.surrogates.wavelets.grid import Grid, IntArray, Mask
from ctrs.surrogates.wavelets.solver import select_evenly_spaced_indices

MAX_FRONTS = 3
MAX_POINTS = 6000  # Maximum point count for front detection; larger designs are subsampled.

_MIN_POINTS = 50
_MIN_POINTS_PER_SIDE = 8
_GAMMAS = (2.0, 8.0, 32.0, 128.0)
_ISING_COUPLING = 0.8  # Log-odds that each neighbour adds for its own side.
_BORDER_PENALTY = 11.0  # χ² penalty per border point on the high side.
_MIN_STEP_FRACTION = 0.85  # Fraction of a front's height required between adjacent points.


class Front(NamedTuple):
    """A boundary: the zero set of a sum of Gaussians, which is ±1 at the nearest points."""

    centres: Array
    weights: Array
    gamma: float
    offset: float

    def __call__(self, X: Array) -> Array:
        """Return 0 on the low side and 1 on the high side, with a ramp across the margin."""
        blocks = np.array_split(X, 1 + len(X) * len(self.centres) // 2**18)
        sums = [
            np.exp(-self.gamma * cdist(block, self.centres, "sqeuclidean")) @ self.weights
            for block in blocks
        ]
        return np.clip((np.concatenate(sums) + self.offset + 1) / 2, 0, 1)


def find_fronts(X: Array, y: Array) -> list[Front]:
    """Find discontinuities of standardised `y`, strongest first. `X` is in spatial order."""
    if X.shape[1] == 1 or len(X) < _MIN_POINTS:
        return []
    subset = select_evenly_spaced_indices(len(X), MAX_POINTS)
    X, y = X[subset], y[subset]
    neighbours = KDTree(X).query(X, 2 * X.shape[1] + 3)[1][:, 1:]
    design, ridge = _build_trend_design(X)
    detrended = y - design @ _fit_robust_trend(design, ridge, y, neighbours)
    fronts: list[Front] = []
    while len(fronts) < MAX_FRONTS:
        is_high_side = _split_two_classes(detrended)
        is_high_side, height = _classify_sides(design, ridge, y, neighbours, is_high_side)
        if not height:
            break
        fronts.append(_fit_boundary(X, is_high_side))
        detrended = detrended - height * is_high_side
        design, ridge = np.column_stack([design, is_high_side]), np.append(ridge, 1.0)
    return fronts


def _build_trend_design(X: Array) -> tuple[Array, Array]:
    """Return the (points, functions) design matrix of coarse bells, and its ridge penalties."""
    n, dimensions = X.shape
    grid = Grid(create_basis("bell", dimensions), dimensions)
    levels = range(5 - dimensions + (n > 300))
    trend = Dictionary(
        grid, np.concatenate([*map(grid.get_level_keys, levels)]), NO_GAPS, dimensions
    )
    return trend(np.arange(trend.size), X).T, np.append(
        np.ones(trend.first_atom), 8.0**trend.levels
    )


def _fit_robust_trend(design: Array, ridge: Array, y: Array, neighbours: IntArray) -> Array:
    """Fit trend coefficients to the differences between neighbours, by reweighted least squares.

    Pairs that straddle a front are downweighted as outliers, so residuals are flat on each side.
    """
    pairs = np.column_stack(
        [np.arange(neighbours.size) // neighbours.shape[1], neighbours.ravel()]
    ).ravel()
    difference_matrix = csr_array(
        (np.tile([1.0, -1.0], neighbours.size), pairs, 2 * np.arange(neighbours.size + 1))
    )
    coefficients = np.zeros(len(ridge))
    for _ in range(5):
        misfits = difference_matrix @ (y - design @ coefficients)
        robust_scale = 1.5 * np.median(np.abs(misfits)) + 1e-3
        weights = 1 / (1 + (misfits / (2.5 * robust_scale)) ** 2) ** 2
        weighted_design = (difference_matrix.T @ (difference_matrix * weights[:, None]) @ design).T
        coefficients = np.linalg.solve(
            weighted_design @ design + np.diag(0.4 * robust_scale**2 * ridge), weighted_design @ y
        )
    return coefficients


def _split_two_classes(values: Array) -> Mask:
    """Return the upper-class mask of the threshold that minimises within-class variance."""
    sorted_values, lower_counts = np.sort(values), np.arange(1, len(values))
    between_class_variance = np.cumsum(sorted_values - sorted_values.mean())[:-1] ** 2 / (
        lower_counts * lower_counts[::-1]
    )
    return values > sorted_values[between_class_variance.argmax()]


def _classify_sides(
    design: Array, ridge: Array, y: Array, neighbours: IntArray, is_high_side: Mask
) -> tuple[Mask, float]:
    """Alternate between fitting a trend plus a step and reassigning points to sides.

    Returns the high-side mask and the step height, which is 0 if the step is not significant.
    """
    noise = np.median(np.abs(y[neighbours] - y[:, None])) + 1e-2
    factor = cho_factor(design.T @ design + np.diag(0.1 * noise**2 * ridge))

    def remove_trend(values: Array) -> Array:
        return values - design @ cho_solve(factor, design.T @ values)

    detrended_y, probabilities = remove_trend(y), is_high_side.astype(float)
    for _ in range(12):
        detrended_step = remove_trend(probabilities)
        height = detrended_y @ probabilities / (detrended_step @ probabilities + 1e-9)
        residuals = detrended_y - height * detrended_step
        noise = np.sqrt(np.mean(residuals**2)) + 1e-2
        step_signal = residuals + height * probabilities
        evidence = height * (step_signal - height / 2) / noise**2
        for _ in range(3):
            probabilities = expit(
                evidence + _ISING_COUPLING * (2 * probabilities[neighbours] - 1).sum(axis=1)
            )
    is_high_side = probabilities > 0.5
    crossing = is_high_side[:, None] & ~is_high_side[neighbours]
    if min(is_high_side.sum(), (~is_high_side).sum()) < _MIN_POINTS_PER_SIDE or not crossing.any():
        return is_high_side, 0.0
    step = np.median((step_signal[:, None] - step_signal[neighbours])[crossing])
    # Pure noise can also be split, so the explained χ² must exceed a penalty on border length.
    explained_chi2 = (
        height**2
        * (detrended_step @ probabilities)
        / (residuals @ (y - height * probabilities) / len(y) + 1e-4)
    )
    is_significant = explained_chi2 > _BORDER_PENALTY * crossing.any(axis=1).sum()
    return is_high_side, float(
        height
    ) if is_significant and step > _MIN_STEP_FRACTION * height > 0 else 0.0


def _fit_boundary(X: Array, is_high_side: Mask) -> Front:
    """Fit a maximum-margin boundary, using the kernel width with the fewest support vectors."""
    from sklearn.svm import SVC  # Deferred import: it is slow, and is not needed in 1 dimension.

    classifiers = [SVC(C=3000, gamma=gamma).fit(X, is_high_side) for gamma in _GAMMAS]
    best = min(classifiers, key=lambda classifier: len(classifier.support_))
    return Front(best.support_vectors_, best.dual_coef_[0], best.gamma, float(best.intercept_[0]))
