"""Selection and weighting of the fits of one fidelity level."""

from itertools import compress
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import softmax

from ctrs._core.validation import Array
from ctrs.surrogates.wavelets.bases import WAVELETS, BasisName, create_basis
from ctrs.surrogates.wavelets.blend import compute_local_weights
from ctrs.surrogates.wavelets.change_points import merge_member_jumps
from ctrs.surrogates.wavelets.fronts import find_fronts
from ctrs.surrogates.wavelets.grid import Grid, IntArray
from ctrs.surrogates.wavelets.growth import MULTIVARIATE, POOLED, SPARSE, BasisGrowth, Problem
from ctrs.surrogates.wavelets.jumps import NO_CANDIDATES, JumpCandidates, find_jumps
from ctrs.surrogates.wavelets.noise import (
    MIN_DISCRETE_POINTS,
    NOISE_FLOOR,
    Contrasts,
    estimate_discrete_noise,
)
from ctrs.surrogates.wavelets.piecewise import MAX_LOW_FIDELITY_SAMPLES, MAX_SAMPLES, fit_piecewise
from ctrs.surrogates.wavelets.refinement import RefinementTest
from ctrs.surrogates.wavelets.solver import compute_spatial_order, select_evenly_spaced_indices
from ctrs.surrogates.wavelets.surface import Member, Surface

_MIN_TRANSFER_WEIGHT = 0.3  # Points with less weight are excluded from transfer fits.
_MIN_TRANSFER_POINTS = 7
_MAX_KRIGING_POINTS = 2500
# Local noise thresholds for a refit, as multiples of the level's noise std.
_HIGH_NOISE_FACTORS = (1.8, 4.0)
_MIN_HIGH_NOISE_POINTS = 50
# Maximum high-fidelity point count for cokriging, by dimension count.
_MAX_COKRIGING_POINTS = {1: 15, 2: 240, 3: 360}
# Size of the low-fidelity subsample for cokriging, by dimension count.
_LOW_FIDELITY_SUBSET_SIZES = {1: 150, 2: 600, 3: 800}
_KRIGING_PRIOR_POINTS = 8.0  # Kriging is preferred below about this many points.
# Per-sample penalty on a piecewise fit, because each sample influenced its own label.
_LABEL_PENALTY = 0.5
# Maximum sample count at which kriging is a candidate model under discrete noise.
_MAX_DISCRETE_KRIGING_POINTS = 1000
_DISCRETE_PENALTY = 20.0  # χ² per plateau by which an expansion must beat kriging.
_UNDETECTED_TREND_CHI2 = 10.0  # Largest χ² of a trend that may be mistaken for noise.
_MIN_FIT_WEIGHT = 0.02
# Penalty reduction that favours a piecewise fit; it exceeds the loss of any sample.
_PIECEWISE_BONUS = 15.0
_EXACT_NOISE_THRESHOLD = 2e-3
# Factor on the loss. It is below 1 because neighbouring errors are correlated.
_LOSS_TEMPERING = 0.7


class FitOptions(NamedTuple):
    basis: Literal["auto"] | BasisName
    false_alarm: float
    max_level: int
    is_highest_level: bool = True
    min_noise: float = NOISE_FLOOR


class _Validation(NamedTuple):
    """A fit's per-point residuals, leave-one-out errors and penalties, and its noise std."""

    residuals: Array
    errors: Array
    penalties: Array
    noise: float


class _Fit(NamedTuple):
    member: Member
    validation: _Validation
    rejections: int


def fit_surface(X: Array, y: Array, lower_level: Surface | None, options: FitOptions) -> Surface:
    """Fit `y` at unit-cube points `X`, without and then with `lower_level` as a covariate."""
    surface = Surface.create_unfitted_surface(X, y, lower_level)
    noise_floor, is_discrete = estimate_discrete_noise(surface.X, surface.y)
    if len(y) >= MIN_DISCRETE_POINTS and np.count_nonzero(y != np.median(y)) == 1:
        # Treat a single rare event as discrete noise.
        noise_floor, is_discrete = np.ptp(surface.y) / 3, True
    options, is_auto = (
        options._replace(min_noise=max(noise_floor, NOISE_FLOOR)),
        options.basis == "auto",
    )
    if not is_discrete:
        surface.fronts = find_fronts(surface.X, surface.y)
    covariates = surface.compute_covariates(surface.X).columns
    fitter = _Fitter(surface, covariates, np.arange(len(y)), options)
    single_level_fits = fitter.fit_expansions(transfer=False, max_fits=1 if is_discrete else 2)
    transfer_fits = (
        _fit_transfer_expansions(surface, covariates, fitter, single_level_fits, options)
        if lower_level
        else []
    )
    high_noise_fits = (
        []
        if is_discrete
        else _fit_high_noise_regions(surface, covariates, single_level_fits[0], options)
    )
    single_level_fits += high_noise_fits
    surface.members = [fit.member for fit in single_level_fits + transfer_fits]
    surface.rejections = single_level_fits[0].rejections

    validations = [fit.validation for fit in single_level_fits + transfer_fits]
    single_level_indices = [*range(len(single_level_fits))]
    if (
        is_auto
        and not is_discrete
        and _may_be_piecewise(surface, single_level_fits[0], options.is_highest_level)
    ):
        validations += _add_piecewise(surface, validations)
    needs_kriging = len(y) <= _MAX_DISCRETE_KRIGING_POINTS if is_discrete else surface.piecewise
    if is_auto and (needs_kriging or _may_be_smooth(surface, validations)):
        single_level_indices.append(len(validations))
        validations.append(_add_kriging(surface, validations))
    if is_discrete:
        _set_global_weights(surface, validations)
    else:
        tolerance = np.full(len(y), single_level_fits[0].validation.noise)
        for fit in high_noise_fits:
            tolerance[fit.member.rows] = fit.validation.noise
        surface.weights = _compute_weights(surface, validations, tolerance)
        surface.noise = _estimate_noise(validations, surface.weights)
    squared_errors = (
        np.array([validations[index].errors ** 2 for index in single_level_indices])
        + surface.noise**2
    )
    surface.single_level_error = np.average(
        squared_errors, weights=surface.weights[single_level_indices] + 1e-300, axis=0
    )
    _drop_unused_fits(surface)
    surface.jumps = merge_member_jumps(surface)
    return surface


def _set_global_weights(surface: Surface, validations: list[_Validation]) -> None:
    """Weight fits by squared error; a heavy-tailed loss would favour the mode of discrete data."""
    n, errors = (
        len(surface.y),
        np.array([_compute_rms(validation.errors) for validation in validations]),
    )
    # Penalise interpolants: two adjacent rare values predict each other under leave-one-out.
    interpolates = (
        np.array([_compute_rms(validation.residuals) for validation in validations]) < errors / 2
    )
    losses = n * (np.log(errors**2 + NOISE_FLOOR**2) + interpolates)
    for index, (_, expansion) in enumerate(surface.members):
        plateau_count = 1 + len(expansion.jumps.gaps)
        losses[index] += _DISCRETE_PENALTY * plateau_count + 5 * expansion.leverages.sum()
    surface.weights = np.repeat(softmax(-losses / 2)[:, None], n, axis=1)
    surface.noise = max(float(errors[0]), NOISE_FLOOR)
    surface.min_variance = _UNDETECTED_TREND_CHI2 * surface.noise**2 / n


def _drop_unused_fits(surface: Surface) -> None:
    """Drop fits of negligible weight to speed up prediction. Keep the first for `coefficients`."""
    is_used, member_count = surface.weights.max(axis=1) > _MIN_FIT_WEIGHT, len(surface.members)
    uses_piecewise = surface.piecewise is not None and is_used[member_count]
    is_used[0], is_used[-1] = True, is_used[-1] or uses_piecewise
    surface.members = list(compress(surface.members, is_used))
    surface.piecewise = surface.piecewise if uses_piecewise else None
    surface.kriging = surface.kriging if is_used[-1] else None
    surface.weights = surface.weights[is_used] / surface.weights[is_used].sum(axis=0)


def _fit_transfer_expansions(
    surface: Surface,
    covariates: Array,
    fitter: _Fitter,
    single_level_fits: list[_Fit],
    options: FitOptions,
) -> list[_Fit]:
    """Fit on the points where transfer helps, so that other points cannot bias its scale."""

    def compute_total_weight(fits: list[_Fit], other_fits: list[_Fit]) -> Array:
        weights = _compute_weights(
            surface,
            [fit.validation for fit in other_fits + fits],
            single_level_fits[0].validation.noise,
        )
        return weights[len(other_fits) :].sum(axis=0)

    full_fits = fitter.fit_expansions(transfer=True)
    transfer_weights = compute_total_weight(full_fits, single_level_fits)
    if _MIN_TRANSFER_POINTS <= len(fitter.transfer_candidate_rows) < 0.9 * len(transfer_weights):
        # Regions where the levels differ may have shrunk the transfer coefficient to zero.
        trial_fits = _Fitter(
            surface, covariates, fitter.transfer_candidate_rows, options
        ).fit_expansions(transfer=True)
        trial_weights = compute_total_weight(trial_fits, single_level_fits + full_fits)
        if trial_weights[fitter.transfer_candidate_rows].mean() > 0.9:
            transfer_weights = trial_weights
    transfer_rows = np.flatnonzero(transfer_weights > _MIN_TRANSFER_WEIGHT)
    if not _MIN_TRANSFER_POINTS <= len(transfer_rows) < 0.9 * len(transfer_weights):
        return full_fits
    return _Fitter(surface, covariates, transfer_rows, options).fit_expansions(transfer=True)


def _fit_high_noise_regions(
    surface: Surface, covariates: Array, first_fit: _Fit, options: FitOptions
) -> list[_Fit]:
    """Refit the regions whose local noise far exceeds that of `first_fit`, which overfits there."""
    fits: list[_Fit] = []
    noise = first_fit.validation.noise
    if len(surface.y) < 2 * _MIN_HIGH_NOISE_POINTS or noise < 10 * NOISE_FLOOR:
        return fits
    local_noise_stds = Contrasts(surface.X).estimate_local_noise(surface.y)
    for factor in _HIGH_NOISE_FACTORS:
        rows = np.flatnonzero(local_noise_stds > factor * noise)
        if len(rows) >= _MIN_HIGH_NOISE_POINTS:
            fits += _Fitter(surface, covariates, rows, options).fit_expansions(
                transfer=False, max_fits=1
            )
    return fits


def _compute_weights(
    surface: Surface, validations: list[_Validation], tolerance: Array | float
) -> Array:
    """Return (fits, points) weights from a heavy-tailed loss, so that no single point dominates.

    On sparse designs, leave-one-out overstates the error and favours an oversmoothed fit.
    Residuals above `tolerance` penalise such a fit.
    """
    residuals, errors, penalties, noises = map(np.array, zip(*validations, strict=True))
    misfit = np.log(errors**2 + noises.min() ** 2) + np.log(residuals**2 + tolerance**2)
    return compute_local_weights(surface.tree, _LOSS_TEMPERING * misfit + penalties)


def _estimate_noise(validations: list[_Validation], weights: Array) -> float:
    """Return the weighted median of the noise estimates, which a local misfit can inflate."""
    noises = [validation.noise for validation in validations]
    return float(np.quantile(noises, 0.5, weights=weights.mean(axis=1), method="inverted_cdf"))


def _may_be_smooth(surface: Surface, validations: list[_Validation]) -> bool:
    """Return whether the data are sparse or exact enough for kriging to beat the expansions."""
    n, dimensions = surface.X.shape
    error = min(_compute_rms(validation.errors) for validation in validations)
    expansion = surface.members[0].expansion
    has_high_leverage = float(expansion.leverages.mean()) > 0.3
    has_discontinuity = surface.fronts or len(expansion.jumps.gaps)
    if n <= (60 if has_discontinuity and surface.lower_level is None else 120) * dimensions:
        return error > 1e-6
    if error < 3e-4 or has_discontinuity:
        return False
    return has_high_leverage and n <= 1000 if dimensions == 1 else has_high_leverage or error < 0.02


def _add_kriging(surface: Surface, validations: list[_Validation]) -> _Validation:
    """Fit kriging, or two-level cokriging if points are few or it is the piecewise fallback."""
    from ctrs.surrogates.gp import Cokriging

    X, y, lower_level = surface.X, surface.y, surface.lower_level
    rows = select_evenly_spaced_indices(len(y), _MAX_KRIGING_POINTS)
    levels = [(X[rows], y[rows])]
    is_fallback = (
        surface.piecewise
        and _compute_weights(surface, validations, validations[0].noise)[-1].mean() > 0.5
    )
    max_points = MAX_SAMPLES if is_fallback else _MAX_COKRIGING_POINTS[X.shape[1]]
    if lower_level is not None and len(y) <= min(max_points, len(lower_level.y)):
        subset = select_evenly_spaced_indices(
            len(lower_level.y), max(_LOW_FIDELITY_SUBSET_SIZES[X.shape[1]], len(y))
        )
        levels.insert(0, (lower_level.X[subset], lower_level.y[subset]))
    kriging = Cokriging(output_transform="none", outliers="keep", calibration="none")
    surface.kriging = kriging.fit(levels)
    residuals = y - kriging.predict(X)
    errors = residuals.copy()
    errors[rows] = y[rows] - kriging.leave_one_out().mean
    noise = max(float(np.sqrt(kriging.noise_[-1])), NOISE_FLOOR)
    # Expansions can fit a few points by chance, so kriging gets a lower penalty.
    penalties = validations[0].penalties - (_KRIGING_PRIOR_POINTS / len(y)) ** 2
    # On exact data, expansions may interpolate as well as kriging, but extrapolate worse.
    if noise < _EXACT_NOISE_THRESHOLD and _compute_rms(errors) < max(
        _EXACT_NOISE_THRESHOLD, min(_compute_rms(validation.errors) for validation in validations)
    ):
        penalties = penalties - 2
    return _Validation(residuals, errors, penalties, noise)


def _may_be_piecewise(surface: Surface, first_fit: _Fit, is_highest_level: bool) -> bool:
    """Return whether to try a piecewise fit.

    Without a lower level, a few samples must dominate the error, in 2 or 3 dimensions. In
    1 dimension, plateaus already model the jumps.
    """
    (n, dimensions), errors = surface.X.shape, first_fit.validation.errors
    has_heavy_tails = _compute_rms(errors) > 2.5 * np.median(np.abs(errors)) + 0.02
    is_rough_single_level = is_highest_level and dimensions > 1 and has_heavy_tails
    return 3 * dimensions + 3 <= n <= MAX_SAMPLES and bool(
        surface.lower_level or is_rough_single_level
    )


def _add_piecewise(surface: Surface, validations: list[_Validation]) -> list[_Validation]:
    """Add a piecewise fit. Its leave-one-out errors treat the piece labels as known."""
    X, y, lower_level, low_fidelity = surface.X, surface.y, surface.lower_level, None
    if lower_level is not None:
        subset = select_evenly_spaced_indices(len(lower_level.y), MAX_LOW_FIDELITY_SAMPLES)
        values = lower_level.y_std * lower_level.y[subset] + lower_level.y_mean - surface.y_mean
        has_comparable_units = np.abs(values).max() < 1e3 * surface.y_std < 1e6 * lower_level.y_std
        low_fidelity = (
            lower_level.X[subset],
            values / surface.y_std if has_comparable_units else lower_level.y[subset],
        )
    surface.piecewise = model = fit_piecewise(X, y, low_fidelity)
    if model is None:
        return []
    errors, noises = np.empty((2, len(y)))
    for label, piece in enumerate(model.pieces):
        errors[model.labels == label] = piece.loo_errors if len(piece.X) > 1 else 0.3
        noises[model.labels == label] = max(piece.noise, NOISE_FLOOR)
    noise, penalties = float(np.median(noises)), validations[0].penalties + _LABEL_PENALTY
    if X.shape[1] == 1:
        other_errors = _compute_weights(surface, validations, noise) * np.abs(
            [other.errors for other in validations]
        )
        if np.gradient(X[:, 0]) @ (np.abs(errors) > 0.05 + 5 * other_errors.sum(axis=0)) > 0.35:
            # The segmentation split an oscillation that the low-fidelity level resolves.
            surface.piecewise = None
            return []
        # Favour this fit at the samples adjacent to its jumps.
        relative_spacing = np.minimum(np.diff(X[:, 0]) * len(y), 1)
        adjacent_heights = 0.3 * np.convolve(
            model.compute_step_heights() * relative_spacing, [1, 1]
        )
        penalties -= np.log1p(adjacent_heights**2 / (errors**2 + noise**2))
    else:  # The heavy-tailed loss underweights the few large errors at a smeared front.
        best_other_mse = min(_compute_rms(other.errors) for other in validations) ** 2
        if lower_level and lower_level.fronts:
            # A transferred sharp front has errors between samples, which leave-one-out misses.
            best_other_mse += np.mean(model.predict(lower_level.X[subset])[1])
        penalties -= _PIECEWISE_BONUS * (_compute_rms(errors) ** 2 < best_other_mse / 2)
    return [_Validation(y - model.predict(X)[0], errors, penalties, noise)]


def _compute_rms(errors: Array) -> float:
    return float(np.sqrt(np.mean(errors**2)))


class _Fitter:
    """Fits expansions to the given `rows` of a level."""

    def __init__(
        self, surface: Surface, covariates: Array, rows: IntArray, options: FitOptions
    ) -> None:
        rows = rows[compute_spatial_order(surface.X[rows], surface.y[rows])]
        self._surface, self._covariates = surface, covariates
        self._rows, self._options = rows, options
        y, contrasts = surface.y[rows], Contrasts(surface.X[rows])
        transferred = covariates[rows].T[surface.n_base_covariates :][:2]
        self._remainders = [
            y,
            *(y - contrasts.estimate_slope(y, covariate) * covariate for covariate in transferred),
        ]
        self._noise = max(min(map(contrasts.estimate_noise, self._remainders)), options.min_noise)
        self.transfer_candidate_rows = (
            rows[contrasts.find_cancelled_points(y, transferred[-1])]
            if len(transferred)
            else rows[:0]
        )
        self._max_noise = self._noise * contrasts.margin
        self._test = RefinementTest(len(y), options.false_alarm)

    def fit_expansions(self, transfer: bool, max_fits: int = 2) -> list[_Fit]:
        """Return one fit per growth setting, up to `max_fits`."""
        surface, rows, options = self._surface, self._rows, self._options
        dimensions = surface.X.shape[1]
        points = self._covariates if transfer else self._covariates[:, : surface.n_base_covariates]
        problem = Problem(
            points[rows], surface.y[rows], options.min_noise, self._max_noise, self._test
        )
        jumps = self._find_jump_candidates(transfer)
        choices = (POOLED, SPARSE) if dimensions == 1 else (MULTIVARIATE,)
        fits = []
        for index, settings in enumerate(choices[:max_fits]):
            name = settings.basis if options.basis == "auto" else options.basis
            # Offset grids have different errors, which partly cancel in the blend.
            offset = 0.0 if name in WAVELETS else index / len(choices)
            shape = create_basis(name, dimensions)
            grid = Grid(shape, dimensions, 2**offset, 0.83 * offset, options.max_level)
            growth = BasisGrowth(problem, grid, settings, jumps)
            member = Member(rows, growth.grow_expansion())
            fits.append(
                _Fit(member, self._validate_member(member, settings.penalty), growth.rejections)
            )
            gaps = member.expansion.jumps.gaps
            jumps = JumpCandidates(gaps, np.ones(len(gaps), dtype=bool))
        return fits

    def _validate_member(self, member: Member, penalty: float) -> _Validation:
        rows, expansion = member
        errors, leverages = self._surface.y.copy(), np.ones(len(self._covariates))
        held_out_rows = np.setdiff1d(np.arange(len(errors)), rows)
        errors[held_out_rows] -= expansion.predict(self._covariates[held_out_rows], None)[0]
        residuals = errors.copy()
        residuals[rows], leverages[rows] = expansion.residuals, expansion.leverages
        errors[rows] = expansion.residuals / (1 - expansion.leverages)
        return _Validation(residuals, errors, penalty * leverages, expansion.noise)

    def _find_jump_candidates(self, transfer: bool) -> JumpCandidates:
        X, lower_level = self._surface.X[self._rows], self._surface.lower_level
        if X.shape[1] > 1:
            return NO_CANDIDATES
        # Discrete noise is heavy-tailed: two consecutive extreme values resemble a plateau.
        noise = max(self._noise, 2 * self._options.min_noise - NOISE_FLOOR)
        gaps, strong = find_jumps(X[:, 0], self._remainders[-1 if transfer else 0], noise)
        if lower_level is None or not len(lower_level.largest_jumps.gaps):
            return JumpCandidates(gaps, strong)
        # If a lower-level gap overlaps a candidate gap, narrow the candidate to the intersection.
        lower_gaps = lower_level.largest_jumps.gaps
        starts, ends = (
            np.maximum(gaps[:, :1], lower_gaps[:, 0]),
            np.minimum(gaps[:, 1:], lower_gaps[:, 1]),
        )
        widest_overlap = np.arange(len(gaps)), (ends - starts).argmax(axis=1)
        intersections = np.column_stack([starts[widest_overlap], ends[widest_overlap]])
        return JumpCandidates(np.where(np.diff(intersections) > 0, intersections, gaps), strong)
