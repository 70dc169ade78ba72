"""Importance sampling of rare events in standard normal space.

Subset simulation locates an event's regions, and a Gaussian mixture fitted to them is the proposal.
docs/methods/reliability.md gives the reasoning.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans, vq
from scipy.special import ndtri, softmax
from scipy.stats import qmc
from sklearn.cluster import kmeans_plusplus

from ctrs._core.validation import Array

type Margin = Callable[[Array], Array]  # Maps (points, dimensions) to values, negative in an event.

MIN_PROBABILITY = 1e-9  # The search for an event stops below this probability.

_CHAIN_COUNT = 256
_CHAIN_LENGTH = 8  # A level of subset simulation has this many times fewer points in its event.
# A second search starts from this std, and reaches regions that a descent of the margin misses.
_WIDE_STD = 2.5
_RELAXATION_STEPS = 16
_CLUSTER_COUNTS = (1, 6, 48)
_MIN_COMPONENT_STD = 1e-3
_PILOT_SIZE = 2**12
_SAMPLE_SIZE = 2**14
_EM_ITERATIONS = 8
_UNIFORM_WEIGHT = 0.15  # Fraction of the weight that all components get in equal parts.
_DENSITY_CHUNK_SIZE = 2**9


class _Particles(NamedTuple):
    """States of Markov chains whose stationary law is a normal one, restricted by a margin."""

    U: Array
    margins: Array
    step_sizes: Array

    def select_rows(self, rows: NDArray[np.intp]) -> Self:
        return type(self)(*(values[rows] for values in self))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def advance(self, margin: Margin, level: float, std: float, rng: np.random.Generator) -> Self:
        """Take a preconditioned Crank-Nicolson step within `margin` <= `level`."""
        steps = self.step_sizes[:, None]
        proposals = np.sqrt(1 - steps**2) * self.U + steps * rng.normal(0, std, self.U.shape)
        margins = margin(proposals)
        is_accepted = margins <= level
        return type(self)(
            np.where(is_accepted[:, None], proposals, self.U),
            np.where(is_accepted, margins, self.margins),
            np.minimum(self.step_sizes * np.where(is_accepted, 1.3, 0.8), 1),
        )


class Mixture(NamedTuple):
    """A mixture of normal distributions with diagonal covariances."""

    means: Array
    stds: Array
    weights: Array

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        positions = (np.arange(count) + rng.random()) / count
        rows = np.searchsorted(np.cumsum(self.weights)[:-1], positions)
        return self.means[rows] + self.stds[rows] * draw_scores(count, self.means.shape[1], rng)

    def compute_log_ratios(self, U: Array) -> Array:
        """Return the (points, components) log densities, less that of the standard normal."""
        precisions = self.stds**-2
        constants = np.sum(self.means**2 * precisions / 2 + np.log(self.stds), axis=1)
        return U**2 @ (1 - precisions).T / 2 + U @ (self.means * precisions).T - constants

    def compute_log_ratio(self, U: Array) -> Array:
        """Return the mixture's log density, less that of the standard normal."""
        parts = []
        for chunk in np.array_split(U, len(U) // _DENSITY_CHUNK_SIZE + 1):
            log_ratios = self.compute_log_ratios(chunk)
            largest = log_ratios.max(axis=1)
            parts.append(largest + np.log(np.exp(log_ratios - largest[:, None]) @ self.weights))
        return np.concatenate(parts)


def draw_scores(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Return standard normal points from a scrambled Sobol sequence."""
    return ndtri(qmc.Sobol(dimensions, rng=rng).random(count) + 2.0**-31)


def sample_events(
    margins: Sequence[Margin], nominal: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return points in and near the events, and the weights of `nominal` followed by those points.

    `nominal` is a standard normal sample. The weights in any set sum to its probability.
    """
    dimensions = nominal.shape[1]
    searches = [(margin, _locate_event(margin, dimensions, rng)) for margin in margins]
    mixtures = [_fit_mixture(U, margin, rng) for margin, U in searches if len(U)]
    if not mixtures:
        return nominal[:0], np.full(len(nominal), 1 / len(nominal))
    means, stds, weights = map(np.concatenate, zip(*mixtures, strict=True))
    mixture = Mixture(means, stds, weights / len(mixtures))
    U = mixture.draw_points(_SAMPLE_SIZE, rng)
    log_ratio = mixture.compute_log_ratio(np.vstack([nominal, U]))
    return U, np.exp(-np.logaddexp(np.log(len(nominal)), np.log(len(U)) + log_ratio))


def find_margin_quantile(
    margin: Margin, probability: float, dimensions: int, rng: np.random.Generator
) -> float:
    """Return a rough estimate of the quantile of `margin` at a small `probability`."""
    particles = _start_particles(margin, dimensions, 1, rng)
    while probability < 1 / _CHAIN_LENGTH:
        particles, probability = (
            _descend_level(particles, margin, 1, rng),
            probability * _CHAIN_LENGTH,
        )
    return float(np.quantile(particles.margins, probability, method="higher"))


def _start_particles(
    margin: Margin, dimensions: int, std: float, rng: np.random.Generator
) -> _Particles:
    U = std * draw_scores(_CHAIN_COUNT * _CHAIN_LENGTH, dimensions, rng)
    return _Particles(U, margin(U), np.full(len(U), 0.6))


def _descend_level(
    particles: _Particles, margin: Margin, std: float, rng: np.random.Generator
) -> _Particles:
    """Grow a chain from each of the particles with the lowest margins."""
    states = [particles.select_rows(np.argsort(particles.margins)[:_CHAIN_COUNT])]
    level = states[0].margins[-1]
    for _ in range(_CHAIN_LENGTH - 1):
        states.append(states[-1].advance(margin, level, std, rng))
    return _Particles.concatenate(states)


def _locate_event(margin: Margin, dimensions: int, rng: np.random.Generator) -> Array:
    """Return points in each region of the event that was found, near its most probable part."""
    seeds = []
    for std in (1, _WIDE_STD):
        particles = _start_particles(margin, dimensions, std, rng)
        # Regions that the descent abandons keep the points that fell in them at the start.
        seeds.append(_select_seeds(particles, rng))
        probability = 1.0
        while np.sum(particles.margins < 0) < _CHAIN_COUNT and probability > MIN_PROBABILITY:
            particles, probability = (
                _descend_level(particles, margin, std, rng),
                probability / _CHAIN_LENGTH,
            )
        seeds.append(_select_seeds(particles, rng))
    particles = _Particles.concatenate(seeds)
    for _ in range(_RELAXATION_STEPS if len(particles.U) else 0):
        particles = particles.advance(margin, -np.finfo(float).tiny, 1, rng)
    return particles.U


def _select_seeds(particles: _Particles, rng: np.random.Generator) -> _Particles:
    rows = rng.permutation(np.flatnonzero(particles.margins < 0))
    return particles.select_rows(rows[:_CHAIN_COUNT])


def _fit_mixture(U: Array, margin: Margin, rng: np.random.Generator) -> Mixture:
    """Fit components to clusters of `U`, and weight them by the event's probability in each."""
    means, stds = [], []
    for cluster_count in _CLUSTER_COUNTS:
        guess, _ = kmeans_plusplus(U, min(cluster_count, len(U)), random_state=rng.integers(2**31))
        # SciPy reads a guess with a single entry as a number of clusters.
        labels = vq(U, kmeans(U, guess)[0] if guess.size > 1 else guess)[0]
        for label in np.unique(labels):
            cluster = U[labels == label]
            # A unit std bounds the weights in a tail; the cluster's own std suits a small region.
            means += [cluster.mean(axis=0)] * 2
            stds += [np.ones(U.shape[1]), np.maximum(1.2 * cluster.std(axis=0), _MIN_COMPONENT_STD)]
    weights = np.full(len(means), 1 / len(means))
    mixture = Mixture(np.array(means), np.array(stds), weights)
    pilot = mixture.draw_points(_PILOT_SIZE, rng)
    pilot = pilot[margin(pilot) < 0]
    if not len(pilot):
        return mixture
    importance = softmax(-mixture.compute_log_ratio(pilot))
    densities = softmax(mixture.compute_log_ratios(pilot), axis=1)
    for _ in range(_EM_ITERATIONS):
        weights = weights * ((importance / np.maximum(densities @ weights, 1e-300)) @ densities)
    return mixture._replace(weights=weights + _UNIFORM_WEIGHT * (mixture.weights - weights))
