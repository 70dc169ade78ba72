"""Maximisation of the optimisation criterion.

Optima lie in thin regions where several constraints are active, which random sampling misses. So
several chains take Levenberg-Marquardt steps on a criterion whose smoothing decreases.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from ctrs._core.validation import Array
from ctrs.study.acquisition import criteria
from ctrs.study.acquisition.base import StudyState, expand_to_boundary
from ctrs.study.acquisition.improvement import Criterion, Predictions
from ctrs.study.space import Space

_RANDOM_POINT_COUNT = 256
_LOCAL_POINT_COUNT = 128
_MAX_EXHAUSTIVE_SIZE = 4096  # A space up to this size is searched exhaustively.
# Rows sampled from a large table, both at random and near the incumbents.
_TABLE_SAMPLE_SIZE = 8_000
_CHAIN_COUNT = 8
_MIN_START_DISTANCE = 0.15  # Minimum distance between the starting points of two chains.
_SQP_ITERATIONS = 8
_VIOLATION_PENALTY = 10.0  # Weight of the constraint violations in the merit of an SQP start.
_STEPS_AFTER_SQP = 3  # Steps on the criterion that move the SQP solution inside the limits.
# Smoothing std of the criterion at each step.
_SMOOTHING_SCHEDULE = np.array([0.1, 0.05, 0.02, 0.008, 0.003])
_RELAXED_STEPS = 3  # Number of initial steps that treat integers as continuous.
_RADII = np.array([0.4, 0.15, 0.05, 0.015, 0.003])  # Maximum step lengths, tried in parallel.
_FINITE_DIFFERENCE_STEP = 1e-5
# Std, in units of a linear constraint's range, of the barrier that steers steps along its limit.
_BARRIER_STD = 1e-3
_EQUALITY_SLACK = 1e-8  # Keeps the two limits of an equality consistent for SLSQP.
_BISECTION_COUNT = 8


def search_designs(criterion: Criterion) -> Predictions:
    """Return designs across the space, including the highest local maxima of `criterion`."""
    state, incumbents = criterion.state, criterion.incumbents
    space, rng = state.space, state.create_rng()
    if space.is_enumerated or space.size <= _MAX_EXHAUSTIVE_SIZE:
        X = space.sample_designs(rng, _TABLE_SAMPLE_SIZE)
        if len(X) < space.max_feasible_count and len(incumbents):
            neighbour_count = _TABLE_SAMPLE_SIZE // len(incumbents) + 1
            X = np.vstack([X, space.find_neighbours(incumbents, neighbour_count)])
        return criterion.predict(X)
    random_points = expand_to_boundary(rng.random((_RANDOM_POINT_COUNT, state.dimensions)), 1.1)
    local_points = _sample_near_incumbents(incumbents, state, rng)
    X = space.snap_to_designs(np.vstack([incumbents, random_points, local_points]))
    if space.is_constrained:
        X = np.vstack([X, space.sample_designs(rng, _RANDOM_POINT_COUNT)])
    parts = [criterion.predict(X)]
    is_smoothed = np.arange(_CHAIN_COUNT) % 2 == 0
    starts = _select_starts(parts[0], criterion, is_smoothed)
    schedule = _SMOOTHING_SCHEDULE[:, None] * is_smoothed
    parts += _maximize_acquisition(starts, schedule, _RELAXED_STEPS, criterion)
    if space.continuous_mask.any():
        start = _select_sqp_start(_concatenate_predictions(parts), criterion)
        refined = space.snap_to_designs(_refine_with_sqp(start, criterion)[None])
        refined = _retreat_to_feasibility(start[None], refined, space)
        parts += _maximize_acquisition(refined, np.zeros((_STEPS_AFTER_SQP, 1)), 0, criterion)
    return _concatenate_predictions(parts)


def _concatenate_predictions(parts: list[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def _select_sqp_start(predictions: Predictions, criterion: Criterion) -> Array:
    """Return the design with the lowest loss plus a penalty on its constraint violations.

    The criterion's maximum can be far outside the predicted limits, where SQP does not converge.
    """
    values = criterion.compute_loss_and_margins(predictions)
    violation = np.maximum(-values[:, 1:], 0).sum(axis=1)
    merit = values[:, 0] + _VIOLATION_PENALTY * violation
    return predictions.X[np.argmin(merit - criterion.compute_log_weights(predictions.X))]


def _refine_with_sqp(start: Array, criterion: Criterion) -> Array:
    """Refine `start` along the active constraints by sequential quadratic programming."""
    space = criterion.state.space
    free_indices = np.flatnonzero(space.continuous_mask)
    offsets = _FINITE_DIFFERENCE_STEP * np.vstack(
        [np.zeros(len(start)), np.eye(len(start))[free_indices]]
    )

    def embed_point(u: Array | tuple[float, ...]) -> Array:
        x = start.copy()
        x[free_indices] = u
        return x

    @lru_cache(maxsize=2)
    def evaluate_program(u: tuple[float, ...]) -> tuple[Array, Array]:
        stencil = embed_point(u) + offsets
        values = criterion.compute_loss_and_margins(criterion.predict(stencil))
        values = np.hstack([values, space.compute_margins(stencil) + _EQUALITY_SLACK])
        return values[0], np.ascontiguousarray((values[1:] - values[0]).T / _FINITE_DIFFERENCE_STEP)

    result = minimize(
        lambda u: evaluate_program(tuple(u))[0][0],
        start[free_indices],
        jac=lambda u: evaluate_program(tuple(u))[1][0],
        method="SLSQP",
        bounds=[(0, 1)] * len(free_indices),
        constraints={
            "type": "ineq",
            "fun": lambda u: evaluate_program(tuple(u))[0][1:],
            "jac": lambda u: evaluate_program(tuple(u))[1][1:],
        },
        options={"maxiter": _SQP_ITERATIONS, "ftol": 1e-5},
    )
    return embed_point(result.x.clip(0, 1)) if np.isfinite(result.x).all() else start


def _sample_near_incumbents(
    incumbents: Array, state: StudyState, rng: np.random.Generator
) -> Array:
    """Perturb the incumbents, or else the latest trials, and resample some categorical values."""
    centres = incumbents if len(incumbents) else state.X[state.not_failed][-8:]
    X = centres[rng.integers(len(centres), size=_LOCAL_POINT_COUNT)]
    perturbed = X + rng.choice([0.2, 0.05, 0.01], (len(X), 1)) * rng.standard_normal(X.shape)
    resampled = np.where(rng.random(X.shape) < 0.3, rng.random(X.shape), X)
    points = np.where(state.space.categorical_mask, resampled, perturbed).clip(0, 1)
    return _retreat_to_feasibility(X, points, state.space)


def _retreat_to_feasibility(origins: Array, X: Array, space: Space) -> Array:
    """Move each row of `X` that fails the predicate towards its origin, onto the boundary.

    A predicate has no gradient, so bisection is what locates an optimum on its boundary.
    """
    if not space.has_predicate:
        return X
    X = space.snap_to_designs(X)
    rows = np.flatnonzero(~space.compute_feasible_mask(X))
    inner, outer = origins[rows], X[rows]
    for _ in range(_BISECTION_COUNT):
        middle = space.snap_to_designs((inner + outer) / 2)
        is_feasible = space.compute_feasible_mask(middle)[:, None]
        inner, outer = np.where(is_feasible, middle, inner), np.where(is_feasible, outer, middle)
    X[rows] = inner
    return X


def _select_starts(
    predictions: Predictions, criterion: Criterion, is_smoothed: NDArray[np.bool_]
) -> Array:
    """Greedily select each chain's start: the best point that is not near an earlier start."""
    state, log_weights = criterion.state, criterion.compute_log_weights(predictions.X)
    scores = {
        smoothed: criterion.compute_log_values(predictions, smoothed * _SMOOTHING_SCHEDULE[0])
        + log_weights
        for smoothed in set(is_smoothed.tolist())
    }
    available, starts = np.ones(len(predictions.X), bool), []
    for smoothed in is_smoothed.tolist():
        starts.append(predictions.X[np.where(available, scores[smoothed], -np.inf).argmax()])
        offsets = predictions.X - starts[-1]
        available &= (np.linalg.norm(offsets, axis=1) > _MIN_START_DISTANCE) | offsets[
            :, state.space.categorical_mask
        ].any(axis=1)
    return np.array(starts)


def _maximize_acquisition(
    X: Array, schedule: Array, relaxed_steps: int, criterion: Criterion
) -> list[Predictions]:
    """Return the designs that the chains evaluate. Each step makes two batched predictions."""
    space, (chain_count, d), visited = criterion.state.space, X.shape, []
    for step, smoothings in enumerate(schedule):
        relaxed = step < relaxed_steps and not space.continuous_mask.all()
        if step == relaxed_steps:
            X = space.snap_to_designs(X)
        free_indices = np.flatnonzero(~space.categorical_mask if relaxed else space.continuous_mask)
        offsets = _FINITE_DIFFERENCE_STEP * np.vstack([np.zeros(d), np.eye(d)[free_indices]])
        stencil = (X[:, None] + offsets).reshape(-1, d)
        terms = criterion.compute_log_terms(
            criterion.predict(stencil), smoothings.repeat(len(offsets))
        )
        margins = space.compute_margins(stencil)
        barriers = criteria.compute_log_feasibility(margins, _BARRIER_STD, 0, np.inf)
        terms = np.hstack([terms, barriers])
        terms = terms.reshape(chain_count, len(offsets), -1)
        proposals = np.repeat(X[:, None], len(_RADII) + 1, axis=1)
        slopes = (terms[:, 1:] - terms[:, :1]) / _FINITE_DIFFERENCE_STEP
        proposals[:, 1:, free_indices] += _compute_steps(X[:, free_indices], terms[:, 0], slopes)
        proposals = space.project_relaxed_points(proposals.reshape(-1, d))
        if space.is_constrained and not relaxed:
            proposals = space.snap_to_designs(proposals)
        predictions = criterion.predict(proposals)
        scores = criterion.compute_log_values(predictions, smoothings.repeat(len(_RADII) + 1))
        designs = space.snap_to_designs(proposals) if space.constraints and relaxed else proposals
        scores += criterion.compute_log_weights(designs)
        best = scores.reshape(chain_count, -1).argmax(axis=1)
        X = proposals.reshape(chain_count, -1, d)[np.arange(chain_count), best]
        if not relaxed:
            visited.append(predictions)
    return visited


def _compute_steps(X: Array, terms: Array, slopes: Array) -> Array:
    """Return damped Gauss-Newton steps (chains, radii, inputs) from (chains, inputs, terms) slopes.

    A term t ≤ 0 is modelled as −r², so its curvature is slope² / 2|t|. For the logarithm of a
    normal tail, that is accurate within a factor of two on both sides of the limit.
    """
    gradient = slopes.sum(axis=2)
    free = ~np.where(gradient > 0, X >= 1, X <= 0)
    gradient, slopes = gradient * free, slopes * free[..., None]
    magnitudes = np.maximum(-terms, 1e-12)
    # Use a larger floor for the improvement term, which is not bounded above by 0.
    magnitudes[:, 0] = np.maximum(magnitudes[:, 0], 0.5)
    curvatures, axes = np.linalg.eigh((slopes / (2 * magnitudes[:, None])) @ slopes.swapaxes(1, 2))
    projected_gradient = gradient[:, None] @ axes  # The shape is (chains, 1, inputs).
    # Per-axis damping keeps a steep constraint from stalling progress along its boundary.
    damped = (
        np.maximum(curvatures[:, None], 0)
        + (
            np.abs(projected_gradient)
            + 1e-3 * np.abs(projected_gradient).max(axis=2, keepdims=True, initial=0)
        )
        / _RADII[:, None]
        + 1e-300
    )
    return (projected_gradient / damped) @ axes.swapaxes(1, 2)
