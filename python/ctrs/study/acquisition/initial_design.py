"""The initial designs of the Gaussian-process acquisition."""

import math
from functools import lru_cache

from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from ctrs._core.validation import Array
from ctrs.study.acquisition.base import (
    Candidates,
    StudyState,
    adapt_initial_design,
    propose_initial_point,
)

_LOW_FIDELITY_TRIALS_PER_INPUT = {"explore": 5, "minimize": 3}
# Maximum fraction of the budget spent on the initial low-fidelity design.
_LOW_FIDELITY_INITIAL_FRACTION = 0.1


def propose_initial_design(state: StudyState) -> list[Candidates]:
    """Propose the next point of the lowest incomplete design, or nothing if all are complete."""
    for level in state.available_levels:
        if state.count_expected_results(level) < (size := _compute_initial_size(state, level)):
            return [propose_initial_point(state, level, _create_initial_design(state, level, size))]
    return []


def propose_single_level_design(state: StudyState) -> list[Candidates]:
    """Propose the highest level's design for use without a lower level, unless it is complete."""
    level, size = state.highest_level, _compute_high_fidelity_initial_size(state)
    if state.count_expected_results(level) >= size:
        return []
    planned = adapt_initial_design(
        state, _create_latin_hypercube(state.dimensions, size, state.seed)
    )
    return [Candidates(level, planned, state.compute_nearest_distance(level, planned))]


def _compute_high_fidelity_initial_size(state: StudyState) -> int:
    """Return the highest-fidelity initial design size, for use without a lower level."""
    return int(max(2, min(2 * state.dimensions + 2, state.budget / state.costs[-1] / 3)))


def _compute_initial_size(state: StudyState, level: int) -> int:
    """Return the size of the initial design of `level`."""
    d, affordable = state.dimensions, state.budget / state.costs[level]
    if level == state.highest_level:
        return (
            0 if level and state.goal == "minimize" else _compute_high_fidelity_initial_size(state)
        )
    min_size = max(2, min(d + 2, affordable / 3))
    per_input = min(
        _LOW_FIDELITY_TRIALS_PER_INPUT[state.goal], state.costs[-1] / state.costs[level] / 2
    )
    fraction = _LOW_FIDELITY_INITIAL_FRACTION / state.highest_level
    size = min(per_input * (d + 1), fraction * affordable)
    if state.goal == "explore":
        # The level may be uninformative, so stop at the first multiple of the highest level's cost
        # that pairs every trial of that level's design. Later trials must earn their cost.
        cost_ratio = state.costs[-1] / state.costs[level]
        paired_cost = _compute_high_fidelity_initial_size(state) / cost_ratio
        size = min(size, math.ceil(paired_cost) * cost_ratio)
    return int(max(min_size, size))


def _create_initial_design(state: StudyState, level: int, size: int) -> Array:
    """Return a Latin hypercube, matched to the trials of the level below if there are enough."""
    planned = _create_latin_hypercube(state.dimensions, size, state.seed)
    nested_size = _compute_high_fidelity_initial_size(state)
    if state.goal == "explore" and nested_size < size:
        # Include the highest level's own design, so that it loses nothing by being nested.
        nested = _create_latin_hypercube(state.dimensions, nested_size, state.seed)
        planned = planned.copy()
        planned[linear_sum_assignment(cdist(nested, planned, "sqeuclidean"))[1]] = nested
    lower_level_mask = (state.level == level - 1) & state.not_failed
    sites = state.filter_in_bounds(state.X[lower_level_mask])
    if len(sites) < size:
        return planned
    return sites[linear_sum_assignment(cdist(planned, sites, "sqeuclidean"))[1]]


@lru_cache(maxsize=16)
def _create_latin_hypercube(dimensions: int, size: int, seed: int) -> Array:
    return qmc.LatinHypercube(dimensions, rng=seed, optimization="random-cd").random(size)
