"""Spatially varying weights for an ensemble of fits to the same data."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.solver import select_evenly_spaced_indices

_EXPECTED_SWITCH_COUNT = 3.0  # Expected changes of the best fit, in 1 dimension.
_MAX_CELLS = 500  # In 1 dimension, weights are computed per cell of adjacent points.
_NEIGHBOUR_COUNT = 24
_LOCAL_WEIGHT = 2.0  # Effective sample size of the local loss, in 2 or 3 dimensions.
_GLOBAL_WEIGHT = 8.0  # Effective sample size of the mean loss over all points.


def compute_local_weights(tree: KDTree, losses: Array) -> Array:
    """Return (fits, points) weights from negative log-likelihoods at the points of `tree`."""
    if tree.m == 1:
        return _compute_markov_weights(losses)
    local_losses = _average_neighbours(tree, losses, tree.data, _NEIGHBOUR_COUNT)
    return softmax(
        -_LOCAL_WEIGHT * local_losses - _GLOBAL_WEIGHT * losses.mean(axis=1)[:, None], axis=0
    )


def interpolate_rows(
    tree: KDTree, values: Array, queries: Array, neighbour_count: int = 8
) -> Array:
    """Interpolate each row of `values` by a continuous convex average, which keeps column sums."""
    if tree.m == 1:
        return np.array([np.interp(queries[:, 0], tree.data[:, 0], row) for row in values])
    return _average_neighbours(tree, values, queries, neighbour_count)


def compute_mixture_moments(
    weights: Array, means: Array, variances: Array | float
) -> tuple[Array, Array]:
    """Return the mean and variance of a mixture over axis 0."""
    mean = (weights * means).sum(axis=0)
    return mean, (weights * (variances + (means - mean) ** 2)).sum(axis=0)


def _compute_markov_weights(losses: Array) -> Array:
    """Return the posterior of a hidden Markov chain whose state is the best fit at each point.

    Strong evidence gives a sharp transition; weak evidence is pooled over many cells.
    """
    n = losses.shape[1]
    starts = select_evenly_spaced_indices(n, _MAX_CELLS)
    likelihoods = softmax(-np.add.reduceat(losses, starts, axis=1), axis=0).T
    switch_probability = min(_EXPECTED_SWITCH_COUNT / len(starts), 0.5)
    forward, backward = (
        _run_forward_pass(likelihoods, switch_probability),
        _run_forward_pass(likelihoods[::-1], switch_probability),
    )
    posterior = forward * likelihoods * backward[::-1]
    posterior /= posterior.sum(axis=1, keepdims=True)
    midpoints = (starts + np.append(starts[1:], n) - 1) / 2
    return np.array([np.interp(np.arange(n), midpoints, weights) for weights in posterior.T])


def _run_forward_pass(likelihoods: Array, switch_probability: float) -> Array:
    """Return the (cells, states) probability of each state given the preceding cells."""
    state_count = likelihoods.shape[1]
    predicted = np.full_like(likelihoods, 1 / state_count)
    for cell, likelihood in enumerate(likelihoods[:-1]):
        joint = predicted[cell] * likelihood
        predicted[cell + 1] = (
            joint * ((1 - switch_probability) / joint.sum()) + switch_probability / state_count
        )
    return predicted


def _average_neighbours(tree: KDTree, values: Array, queries: Array, neighbour_count: int) -> Array:
    """Average `values` with a kernel that is zero at the farthest neighbour, for continuity."""
    distances, neighbours = tree.query(queries, range(1, min(neighbour_count, tree.n) + 1))
    kernel = 1 + 1e-9 - (distances / np.maximum(distances[:, -1:], 1e-300)) ** 2
    return np.array([(row[neighbours] * kernel).sum(axis=1) for row in values]) / kernel.sum(axis=1)
