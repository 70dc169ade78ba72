"""Integrated variance reduction of the highest-fidelity level."""

import numpy as np
from scipy.stats import qmc

from ctrs._core.validation import Array
from ctrs.study.acquisition.base import Candidates, StudyState, expand_to_boundary
from ctrs.study.acquisition.gp_posterior import Posterior

# Weight of the structures without a link above which lower levels are not sampled. A chance
# correlation keeps a small weight, which a low cost would otherwise make attractive.
_MAX_UNLINKED_WEIGHT = 0.1


def sample_reference_points(state: StudyState, rng: np.random.Generator, count: int) -> Array:
    """Return up to `count` designs over which a criterion is integrated."""
    if state.space.is_constrained:
        return state.space.sample_designs(rng, count)
    points = qmc.Sobol(state.dimensions, rng=rng).random(count)
    return state.space.snap_to_designs(expand_to_boundary(points, 1.05))


def select_informative_levels(posterior: Posterior, state: StudyState) -> list[int]:
    """Return the available levels whose results inform the highest level of `posterior`."""
    levels = posterior.levels
    if len(levels) > 1 and posterior.model.link_weights_["none"] > _MAX_UNLINKED_WEIGHT:
        levels = levels[-1:]
    return sorted(set(levels) & set(state.available_levels))


def compute_variance_reductions(posterior: Posterior, state: StudyState) -> list[Candidates]:
    """Score candidates by the variance reduction, weighted by the success probability."""
    rng, d = state.create_rng(), state.dimensions
    space = state.space
    reference = sample_reference_points(state, rng, 256)
    # The fourth root keeps some weight on regions that are too risky to sample but may succeed.
    weights = state.success_probability(state.highest_level, reference) ** 0.25
    candidate_sets = []
    for level in select_informative_levels(posterior, state):
        sites = rng.permutation(state.filter_in_bounds(state.X[state.level != level]))[:32]
        X = space.snap_to_designs(np.vstack([expand_to_boundary(rng.random((128, d)), 1.1), sites]))
        if space.is_constrained:
            X = np.vstack([X, reference[:128]])
        candidate_sets.append(
            Candidates(level, X, weights @ posterior.compute_mean_shifts(reference, X, level) ** 2)
        )
    return candidate_sets
