"""A fitted linear combination of dictionary functions."""

from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np

from ctrs._core.threads import single_blas_thread
from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.dictionary import NO_GAPS, Dictionary
from ctrs.surrogates.wavelets.grid import IntArray
from ctrs.surrogates.wavelets.solver import LinearSystem, Posterior

# Variance allowance for pruned atoms, as a fraction of the mean posterior variance.
_PRUNED_VARIANCE_FRACTION = 0.2
# Threads may share a loaded model, whose first variance query mutates its system.
_SOLVE_LOCK = Lock()


class Jumps(NamedTuple):
    """The (jumps, 2) intervals that contain the jumps, and their signed heights."""

    gaps: Array
    heights: Array

    def compute_variance(self, x: Array) -> Array:
        """Return the variance due to each jump's unknown position within its gap."""
        if not len(self.gaps):
            return np.zeros(len(x))
        gap_indices = np.minimum(np.searchsorted(self.gaps[:, 1], x), len(self.gaps) - 1)
        start, end = self.gaps[gap_indices].T
        fraction = (np.clip(x, start, end) - start) / (end - start)
        return self.heights[gap_indices] ** 2 * fraction * (1 - fraction)


NO_JUMPS = Jumps(NO_GAPS, np.empty(0))


class Expansion:
    """The posterior of a dictionary's coefficients, given their prior variances and the noise."""

    def __init__(
        self, system: LinearSystem, prior: Array, noise: float, mean: Array | None = None
    ) -> None:
        """If the coefficients' `mean` is given, defer the solve until a variance is needed."""
        self.system, self.prior, self.noise = system, prior, noise
        self.dictionary: Dictionary = system.dictionary
        self.mean = self.posterior.mean if mean is None else mean
        covariates, plateaus, _ = np.split(
            self.mean, [self.dictionary.n_covariates, self.dictionary.first_atom]
        )
        self.covariate_coefficients = covariates
        self.jumps = Jumps(self.dictionary.gaps, np.diff(plateaus))

    @cached_property
    @single_blas_thread
    def posterior(self) -> Posterior:
        with _SOLVE_LOCK:
            posterior = self.system.solve_posterior(self.prior, self.noise)
            self.residuals = self.system.compute_residuals(posterior)
            self.system.release_cache()
        return posterior

    def predict(self, points: Array, distances: Array | None) -> tuple[Array, Array]:
        """Return the mean and variance; the variance is 0 if `distances` to the data is None."""
        if distances is None:
            return self.system.predict(Posterior(self.mean, self.prior, {}), points, False)
        mean, variance = self.system.predict(self.posterior._replace(mean=self.mean), points, True)
        effective_dof = np.sum(1 - self.posterior.variance / self.prior)
        variance += self.jumps.compute_variance(points[:, 0]) + self._compute_unresolved_variance(
            distances
        )
        return mean, variance + _PRUNED_VARIANCE_FRACTION * self.noise**2 * effective_dof / len(
            self.system.y
        )

    @cached_property
    def leverages(self) -> Array:
        """Diagonal of the hat matrix, in [0, 1)."""
        variance = self.system.predict(self.posterior, self.system.points, True)[1]
        return np.minimum(variance / self.noise**2, 1 - 1e-7)

    def _compute_unresolved_variance(self, nearest_distances: Array) -> Array:
        """Return the variance of missing atoms far from the data, from each level's mean power."""
        dictionary, grid = self.dictionary, self.dictionary.grid
        atoms = slice(dictionary.first_atom, None)
        volumes = np.minimum(dictionary.widths[atoms], 1) ** grid.dimensions
        powers = np.bincount(dictionary.levels, self.posterior.mean[atoms] ** 2 * volumes)
        radii = grid.basis.support_radius * grid.get_widths(np.arange(len(powers)))
        distances = np.append(radii, 0)[::-1] if len(powers) else np.zeros(1)
        return np.interp(nearest_distances, distances, np.append(0, np.cumsum(powers[::-1])))


def compute_jump_heights(system: LinearSystem, posterior: Posterior) -> tuple[Array, Array]:
    """Return the difference between the plateaus adjacent to each jump, and its variance."""
    dictionary = system.dictionary

    def evaluate_differences(members: IntArray, jumps: Array) -> Array:
        left_plateau = dictionary.n_covariates + jumps[:, 1]
        return (members[:, None] == left_plateau + 1) * 1.0 - (members[:, None] == left_plateau)

    indexed_jumps = np.column_stack([dictionary.gaps.mean(axis=1), np.arange(len(dictionary.gaps))])
    if not len(indexed_jumps):
        return np.empty(0), np.empty(0)
    return system.predict(posterior, indexed_jumps, True, evaluate_differences)
