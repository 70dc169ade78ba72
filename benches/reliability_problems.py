"""Reliability problems: a limit-state function that is negative on failure, and random inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from ctrs._core.validation import Array


@dataclass(frozen=True)
class Problem:
    compute_margin: Callable[[Array], Array]
    distributions: list[Any]
    compute_low_fidelity_margin: Callable[[Array], Array] | None = None

    @property
    def bounds(self) -> Array:
        """The range of each input that corresponds to five stds of a normal distribution."""
        tail = stats.norm.sf(5)
        return np.array(
            [(marginal.ppf(tail), marginal.isf(tail)) for marginal in self.distributions]
        )

    @cached_property
    def failure_probability(self) -> float:
        """A quasi-Monte Carlo estimate from a million evaluations of the function itself."""
        U = stats.qmc.Sobol(len(self.distributions), rng=0).random(2**20) + 2.0**-31
        X = np.column_stack([d.ppf(u) for d, u in zip(self.distributions, U.T, strict=True)])
        return float(np.mean(self.compute_margin(X) < 0))


def compute_four_branch_margin(X: Array) -> Array:
    """A series system of two curved and two linear branches, with k = 6."""
    total, difference = (X[:, 0] + X[:, 1]) / np.sqrt(2), X[:, 0] - X[:, 1]
    return np.minimum(3 + 0.1 * difference**2 - np.abs(total), 6 / np.sqrt(2) - np.abs(difference))


def compute_multimodal_margin(X: Array) -> Array:
    a, b = X.T
    return 2 + np.sin(2.5 * a) - (a**2 + 4) * (b - 1) / 20


def approximate_multimodal_margin(X: Array) -> Array:
    """The limit state with a smooth bias."""
    return compute_multimodal_margin(X) - np.sin(5 / 22 * (X[:, 0] + X[:, 1] / 2) + 1.25)


def compute_oscillator_margin(X: Array, sine: Callable[[Array], Array] = np.sin) -> Array:
    """Three times the yield displacement, less an undamped oscillator's peak after a pulse."""
    mass, first_stiffness, second_stiffness, yield_displacement, force, duration = X.T
    stiffness = first_stiffness + second_stiffness
    peak = 2 * force / stiffness * sine(np.sqrt(stiffness / mass) * duration / 2)
    return 3 * yield_displacement - np.abs(peak)


def approximate_oscillator_margin(X: Array) -> Array:
    """The pulse as an instantaneous impulse."""
    return compute_oscillator_margin(X, sine=lambda angle: angle)


PROBLEMS = {
    "four-branch": Problem(compute_four_branch_margin, [stats.norm()] * 2),
    "multimodal": Problem(
        compute_multimodal_margin, [stats.norm(1.5), stats.norm(2.5)], approximate_multimodal_margin
    ),
    "oscillator": Problem(
        compute_oscillator_margin,
        [
            stats.norm(*pair)
            for pair in ((1, 0.05), (1, 0.1), (0.1, 0.01), (0.5, 0.05), (1, 0.2), (1, 0.2))
        ],
        approximate_oscillator_margin,
    ),
}
