"""Coarse-to-fine basis selection, with a fitted prior variance per atom."""

from typing import NamedTuple

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.bases import BasisName
from ctrs.surrogates.wavelets.dictionary import Dictionary
from ctrs.surrogates.wavelets.expansion import Expansion, compute_jump_heights
from ctrs.surrogates.wavelets.grid import Grid, IntArray, find_key_indices
from ctrs.surrogates.wavelets.jumps import JumpCandidates
from ctrs.surrogates.wavelets.refinement import RefinementTest, Spans
from ctrs.surrogates.wavelets.solver import LinearSystem

_MAX_MULTIVARIATE_ATOMS = 3000
_MAX_ROUNDS = 24
_MAX_MULTIVARIATE_ROUNDS = 12
_CONVERGENCE_FRACTION = 0.05  # Stop when a round tries at most this fraction of new atoms.
_NOISE_DECAY = 0.7  # Factor on the noise std per round, unless the residuals decrease faster.
_PLATEAU_VARIANCE = 100.0
_MAX_VARIANCE = 64.0
_CHILD_VARIANCE_FRACTION = 0.03  # A child's initial variance, relative to its parent's.
# Fraction of a rejected span's variance given to atoms of the next finer level.
_FINER_VARIANCE_FRACTION = 0.15
_MIN_SNR = 0.05  # Atoms with a lower signal-to-noise ratio are pruned.
_MAX_RAMP_CHI2 = 400.0  # Limit on (points in the gap) × (height / noise)².
_MIN_JUMP_Z_SCORE = 4.5  # Minimum height of a jump, in standard errors.


class GrowthSettings(NamedTuple):
    """Parameters for estimating the atoms' prior variances from their coefficients."""

    pooling: float  # Decay of a neighbour's weight per cell of distance.
    radius: int  # Neighbourhood radius, in cells.
    threshold: float  # Squared z-score below which an isolated atom shrinks to zero.
    parent_weight: float  # Weight of the parents' variance, as a coefficient count.
    parent_fraction: float  # Expected variance of an atom, relative to its parents'.
    level_offset: float  # Level of new atoms, relative to the rejected span's level.
    penalty: float  # Penalty per degree of freedom, for comparing fits.
    basis: BasisName  # Basis to use if the model has basis="auto".


# Oscillations and textures need many atoms of similar magnitude.
POOLED = GrowthSettings(
    pooling=0.85,
    radius=4,
    threshold=1.5,
    parent_weight=0.1,
    parent_fraction=0.001,
    level_offset=-0.5,
    penalty=1.8,
    basis="bell",
)
# Spikes need a few large atoms.
SPARSE = GrowthSettings(
    pooling=0.05,
    radius=1,
    threshold=3.0,
    parent_weight=0.05,
    parent_fraction=0.02,
    level_offset=1.0,
    penalty=2.7,
    basis="spike",
)
# In 2 or 3 dimensions each refinement adds many atoms, so shrinkage is stronger.
MULTIVARIATE = POOLED._replace(radius=1, parent_weight=0.8, level_offset=0.3)


class Problem(NamedTuple):
    """Standardised `y` at `points` in spatial order, and bounds on its noise std."""

    points: Array  # Coordinates, followed by any further covariates.
    y: Array
    min_noise: float
    max_noise: float
    test: RefinementTest


def create_initial_keys(grid: Grid) -> IntArray:
    """Return the keys of the initial basis: all atoms of levels 0 and 1."""
    return np.concatenate(
        [grid.get_level_keys(level) for level in range(min(2, grid.finest_level + 1))]
    )


def compute_max_atoms(n: int, grid: Grid) -> int:
    """Return the atom limit for `n` points; capped in 2 or 3 dimensions (superlinear solves)."""
    max_finer_atoms = 8 * n + 200 if grid.dimensions == 1 else min(n + 100, _MAX_MULTIVARIATE_ATOMS)
    return len(create_initial_keys(grid)) + max_finer_atoms


class BasisGrowth:
    """Iterates fitting, testing and refinement. `rejections` counts the rejected spans.

    Each round solves twice and updates the prior variances. Poorly determined atoms are pruned.
    Atoms with a large coefficient and enough points in their support get children. Each rejected
    span adds atoms of its scale, whether or not they have a parent.
    """

    def __init__(
        self, problem: Problem, grid: Grid, settings: GrowthSettings, jumps: JumpCandidates
    ) -> None:
        self._problem, self._grid, self._settings, self._jumps = problem, grid, settings, jumps
        self._gaps = jumps.gaps[jumps.strong]
        self._keys = self._tried_keys = create_initial_keys(grid)
        self._variances: Array = np.ldexp(1.0, -2 * grid.get_levels(self._keys))
        self._covariate_variances = np.ones(problem.points.shape[1])
        self._max_atoms = compute_max_atoms(len(problem.y), grid)
        # The noise starts high, so that coarse atoms do not fit fine detail.
        self._noise = max(0.3, problem.min_noise)
        self.rejections = 0

    def grow_expansion(self) -> Expansion:
        for _ in range(_MAX_ROUNDS if self._grid.dimensions == 1 else _MAX_MULTIVARIATE_ROUNDS):
            noise, tried_count = self._noise, len(self._tried_keys)
            residuals = self._update_variances(2)
            spans = self._problem.test.find_rejected_spans(residuals, self._noise)
            self.rejections += len(spans.start)
            self._update_basis([self._propose_children(), *self._propose_span_atoms(spans)])
            converged = (
                len(self._tried_keys) - tried_count <= _CONVERGENCE_FRACTION * len(self._keys)
                and self._noise > 0.9 * noise
            )
            if converged and not self._drop_weak_jumps():
                break
        # Add weak candidates last, so they must outperform the atoms already fitted at their gap.
        self._gaps = np.sort(np.vstack([self._gaps, self._jumps.gaps[~self._jumps.strong]]), axis=0)
        self._update_variances(3)
        if self._drop_weak_jumps():
            self._update_variances(2)
        return Expansion(self._system, self._build_prior(), self._noise)

    def _build_prior(self) -> Array:
        plateaus = np.full(len(self._gaps) + 1, _PLATEAU_VARIANCE)
        return np.concatenate([self._covariate_variances, plateaus, self._variances])

    def _update_variances(self, iterations: int) -> Array:
        """Apply MacKay's variance updates, pooled over neighbours; return the residuals."""
        grid, settings, keys = self._grid, self._settings, self._keys
        points, y, min_noise, max_noise, _ = self._problem
        dictionary = Dictionary(grid, keys, self._gaps, points.shape[1])
        self._system = LinearSystem(dictionary, points, y)
        atoms, covariates = slice(dictionary.first_atom, None), slice(dictionary.n_covariates)

        cell_offsets, key_offsets = grid.get_offsets(settings.radius)
        weights = settings.pooling ** np.abs(cell_offsets).sum(axis=1)
        parent_keys = grid.find_nearest_keys(
            dictionary.centres[atoms], np.maximum(dictionary.levels - 1, 0)
        )
        neighbours, parents = (
            find_key_indices(keys, centre_keys[:, None] + key_offsets)
            for centre_keys in (keys, parent_keys)
        )
        parent_factor = settings.parent_fraction * (dictionary.levels > 0) / weights.sum()

        def pool_values(values: Array, indices: IntArray) -> Array:
            return np.append(values, 0)[indices] @ weights

        for _ in range(iterations):
            prior = self._build_prior()
            self._posterior = self._system.solve_posterior(prior, self._noise)
            squares = self._posterior.mean**2
            determined = np.clip(1 - self._posterior.variance / prior, 1e-12, 1)
            self._determined = determined[atoms]
            inherited = parent_factor * pool_values(self._variances, parents)
            power = pool_values(squares[atoms], neighbours) + settings.parent_weight * inherited
            effective_count = (
                settings.threshold * pool_values(self._determined, neighbours)
                + settings.parent_weight
            )
            self._variances = np.clip(power / effective_count, 1e-14, _MAX_VARIANCE)
            self._covariate_variances = np.clip(
                squares[covariates] / determined[covariates] / 2, 1e-10, 100
            )

        residuals = self._system.compute_residuals(self._posterior)
        residual_dof = max(len(y) - determined.sum(), 1e-6)
        estimate = float(np.sqrt(residuals @ residuals / residual_dof))
        self._noise = max(min(estimate, max(max_noise, _NOISE_DECAY * self._noise)), min_noise)
        return residuals

    def _compute_snr(self) -> Array:
        """Return each atom's prior variance over its univariate least-squares variance."""
        energy = self._system.energy[self._system.dictionary.first_atom :]
        return self._variances * energy / self._noise**2

    def _propose_children(self) -> tuple[IntArray, Array]:
        """Return keys and initial variances of untried children of large, well-supported atoms."""
        grid, dictionary = self._grid, self._system.dictionary
        atoms = slice(dictionary.first_atom, None)
        should_split = (
            (self._compute_snr() > 1)
            & (self._determined > 0.05)
            & (self._system.energy[atoms] > 0.02)
            & (dictionary.levels < grid.finest_level)
        )
        keys, variances = self._propose_neighbourhood(
            dictionary.centres[atoms][should_split],
            dictionary.levels[should_split] + 1,
            _CHILD_VARIANCE_FRACTION * self._variances[should_split],
        )
        is_untried = find_key_indices(self._tried_keys, keys) == len(self._tried_keys)
        return keys[is_untried], variances[is_untried]

    def _propose_span_atoms(self, spans: Spans) -> list[tuple[IntArray, Array]]:
        """Return keys and variances of atoms at each rejected span's width, and at half of it."""
        grid = self._grid
        X = self._problem.points[:, : grid.dimensions]
        X, edges = np.vstack([X, X[:1]]), np.column_stack([spans.start, spans.stop]).ravel()
        lower, upper = np.minimum.reduceat(X, edges)[::2], np.maximum.reduceat(X, edges)[::2]
        extent = (upper - lower).max(axis=1)
        is_resolvable = extent > 2.0**-grid.max_level
        centres, variances = (
            (lower + upper)[is_resolvable] / 2,
            spans.difference[is_resolvable] ** 2 / 4,
        )
        levels = np.round(
            np.log2(grid.stretch / extent[is_resolvable]) + self._settings.level_offset
        ).astype(np.int64)
        return [
            self._propose_neighbourhood(
                centres, np.minimum(levels + level_step, grid.finest_level), fraction * variances
            )
            for level_step, fraction in enumerate((1.0, _FINER_VARIANCE_FRACTION))
        ]

    def _propose_neighbourhood(
        self, centres: Array, levels: IntArray, variances: Array
    ) -> tuple[IntArray, Array]:
        keys = self._grid.get_neighbour_keys(self._grid.find_nearest_keys(centres, levels), 1)
        return keys.ravel(), np.repeat(variances, keys.shape[1])

    def _update_basis(self, candidates: list[tuple[IntArray, Array]]) -> None:
        """Prune poorly determined atoms and add `candidates`, up to the atom limit."""
        is_relevant = (self._compute_snr() > _MIN_SNR) & (self._determined > _MIN_SNR / 10)
        is_relevant |= self._system.dictionary.levels == 0
        retained_keys = self._keys[is_relevant]
        keys: IntArray = np.concatenate([candidate_keys for candidate_keys, _ in candidates])
        variances: Array = np.concatenate(
            [candidate_variances for _, candidate_variances in candidates]
        )
        descending_order = np.argsort(-variances, kind="stable")
        keys, first_indices = np.unique(keys[descending_order], return_index=True)
        source_indices: IntArray = descending_order[first_indices]
        unique_variances: Array = variances[source_indices]
        variances = unique_variances.clip(min=1e-14)
        new_indices = np.flatnonzero(
            self._grid.touches_cube(keys)
            & (find_key_indices(retained_keys, keys) == len(retained_keys))
        )
        capacity = self._max_atoms - len(retained_keys)
        priority = (
            variances[new_indices]
            * self._grid.get_widths(self._grid.get_levels(keys[new_indices])) ** 2
        )
        new_indices = new_indices[np.argsort(-priority, kind="stable")[: max(capacity, 0)]]
        self._keys, order = np.unique(
            np.append(retained_keys, keys[new_indices]), return_index=True
        )
        self._variances = np.append(self._variances[is_relevant], variances[new_indices])[order]
        self._tried_keys = np.union1d(self._tried_keys, self._keys)

    def _drop_weak_jumps(self) -> bool:
        """Drop jumps that nearby atoms fit equally well; return whether any was dropped."""
        heights, variances = compute_jump_heights(self._system, self._posterior)
        strong = heights**2 > _MIN_JUMP_Z_SCORE**2 * variances
        # A true jump of this height would be located within a few points; a wide gap is a slope.
        points_in_gap = np.diff(np.searchsorted(self._problem.points[:, 0], self._gaps)).ravel() - 1
        strong &= (points_in_gap < 4) | (
            points_in_gap * heights**2 < _MAX_RAMP_CHI2 * self._noise**2
        )
        self._gaps = self._gaps[strong]
        return not strong.all()
