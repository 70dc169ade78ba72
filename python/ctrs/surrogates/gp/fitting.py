"""Fit and update the emulator of one output, excluding outliers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ctrs._core.validation import Sample
from ctrs.surrogates.gp import outliers, preselection, training
from ctrs.surrogates.gp.emulator import Emulator
from ctrs.surrogates.gp.members import Dataset
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.gp.posterior import Level, Roughness, Stage
from ctrs.surrogates.outliers import MIN_SAMPLES, Indices, find_gross_outliers
from ctrs.surrogates.transforms import Transform

# Maximum magnitude of an added sample, in standard deviations of y and in input ranges.
_MAX_SCALED_MAGNITUDE = 1e4
# Maximum outlier detection passes per level. A large outlier can mask smaller ones.
_MAX_OUTLIER_PASSES = 3
_SEPARATE_TRANSFORM_COST = 8.0  # Log odds against a transform of the highest level alone.
# Leave-one-out std, in output stds, above which a transformed fit is compared with a plain one.
_MIN_COMPARED_STD = 0.05
_MAX_COMPARED_SAMPLES = 128  # More samples constrain the transformed fit.
_MAX_TRANSFORMED_STD_RATIO = 1.1  # Maximum leave-one-out std of a transformed fit / a plain one.


class WarmStart(NamedTuple):
    """Another output's fit, used as the starting point of the search."""

    emulator: Emulator
    retune: bool  # If false, level 0 reuses the length scales.


# Refits without the given outlier indices; may reuse stages of the given emulator.
type Refit = Callable[[list[Indices], Emulator], Emulator]


def fit_emulator(
    levels: list[Dataset],
    options: Options,
    max_exact_samples: int,
    outlier_indices: list[Indices] | None = None,
    warm_start: WarmStart | None = None,
) -> Emulator:
    """Fit an emulator. The rows in `outlier_indices` are excluded from the initial fit."""
    refit = partial(_fit_inliers, levels, options, max_exact_samples, warm_start)
    excluded = outlier_indices or [np.zeros(0, np.intp)] * len(levels)
    if options.outliers == "keep":
        return _reject_harmful_transform(refit(excluded, None), levels, options, max_exact_samples)
    gross_outliers = _find_gross_outliers(levels)
    emulator = initial_emulator = refit(
        list(map(np.union1d, excluded, gross_outliers, strict=True)), None
    )
    for level, rows in enumerate(gross_outliers):
        emulator = _exclude_outliers(emulator, levels, level, rows, refit)
    if _are_outliers_shared(emulator, levels, gross_outliers):
        emulator = initial_emulator
    return _reject_harmful_transform(emulator, levels, options, max_exact_samples)


def _find_gross_outliers(levels: list[Dataset]) -> list[Indices]:
    """Return the gross outliers of each level, except those that their known noise explains."""
    candidates = find_gross_outliers([Sample(dataset.X, dataset.y) for dataset in levels])
    return [
        rows
        if noise is None
        else rows[np.abs(y[rows] - np.median(y)) > outliers.MIN_Z_SCORE * np.sqrt(noise[rows])]
        for (_, y, noise, _), rows in zip(levels, candidates, strict=True)
    ]


def _reject_harmful_transform(
    emulator: Emulator, levels: list[Dataset], options: Options, max_exact_samples: int
) -> Emulator:
    """Return an untransformed fit instead of `emulator` if that is more precise in the units of y.

    The density, which selected the transform, rewards precision at the smallest values, whereas the
    largest values dominate the error. With several levels, this comparison does not predict the
    better fit.
    """
    y, transform = emulator.stages[-1].level.dataset.y, emulator.transforms[-1]
    is_comparable = len(levels) == 1 and len(y) <= _MAX_COMPARED_SAMPLES
    if options.output_transform != "auto" or not transform.sign or not is_comparable:
        return emulator
    unit = Transform.fit_standardisation(transform.inverse_transform(y), None).scale
    if (relative_std := _compute_leave_one_out_std(emulator, unit)) < _MIN_COMPARED_STD:
        return emulator
    plain_options = options._replace(output_transform="none")
    plain = _fit_inliers(
        levels, plain_options, max_exact_samples, None, emulator.outlier_indices, None
    )
    max_std = _MAX_TRANSFORMED_STD_RATIO * _compute_leave_one_out_std(plain, unit)
    return plain if relative_std > max_std else emulator


def _compute_leave_one_out_std(emulator: Emulator, unit: float) -> float:
    """Return the root mean leave-one-out variance, in multiples of `unit` of y."""
    stage = emulator.stages[-1]
    slopes = emulator.transforms[-1].compute_slope(stage.level.dataset.y) / unit
    return float(np.sqrt(np.mean(slopes**2 * stage.predict_leave_one_out()[1])))


def _fit_inliers(
    levels: list[Dataset],
    options: Options,
    max_exact_samples: int,
    warm_start: WarmStart | None,
    outlier_indices: list[Indices],
    previous: Emulator | None,
) -> Emulator:
    inliers = [
        dataset.select_rows(dataset.get_sorted_indices(rows))
        for dataset, rows in zip(levels, outlier_indices, strict=True)
    ]
    transforms = preselection.choose_transforms(inliers, options)
    stages: list[Stage] = []
    if (
        previous
        and previous.transforms[0] == transforms[0]
        and np.array_equal(previous.outlier_indices[0], outlier_indices[0])
    ):
        # Reuse the stage of level 0; its roughness is estimated again.
        first_stage = previous.stages[0]
        stages.append(
            first_stage.copy_with_roughness(Roughness())
            if first_stage.roughness.exact
            else first_stage
        )

    def append_stage(below: list[Stage], transform: Transform) -> list[Stage]:
        """Return `below` plus the next stage. May update the roughness of `below[-1]`."""
        index = len(below)
        dataset, shared_variance = inliers[index].apply_transform(transform), 0.0
        if not below:
            level = Level(dataset, None, max_exact_samples=max_exact_samples)
        elif warm_start:
            level = Level(
                dataset,
                _match_roughness(below[-1], warm_start.emulator.stages[index - 1]),
                warm_start.emulator.stages[index].level.source,
            )
        else:
            level, shared_variance = preselection.select_source_level(dataset, below[-1], options)
        if warm_start:
            reference = warm_start.emulator.stages[index]
            rescaled = None if warm_start.retune else training.rescale_member(level, reference)
            members = rescaled or training.train_from_members(level, reference.members, options)
        else:
            members = training.train_members(level, options)
        stage = training.condition_stage(level, members, tuned=True)
        if index == len(levels) - 1:
            stage = stage.copy_with_roughness(
                preselection.estimate_roughness(stage, shared_variance)
            )
        return [stage] if level.below is None else [*below[:-1], level.below, stage]

    while len(stages) < len(levels) - 1:
        stages = append_stage(stages, transforms[len(stages)])
    all_stages = stages if len(stages) == len(levels) else append_stage(stages, transforms[-1])
    emulator = Emulator(transforms, all_stages, outlier_indices, options.is_calibrated)
    independent_transform = preselection.select_independent_transform(
        inliers[-1], all_stages[-1], options
    )
    if independent_transform is None or independent_transform == transforms[-1]:
        return emulator
    alternative = Emulator(
        [*transforms[:-1], independent_transform],
        append_stage(stages, independent_transform),
        outlier_indices,
        options.is_calibrated,
    )
    gain = _compute_leave_one_out_cost(inliers[-1], emulator) - _compute_leave_one_out_cost(
        inliers[-1], alternative
    )
    return alternative if gain > _SEPARATE_TRANSFORM_COST else emulator


def _compute_leave_one_out_cost(dataset: Dataset, emulator: Emulator) -> float:
    """Return the highest level's negative leave-one-out log density, in the original units."""
    stage = emulator.stages[-1]
    mean, variance = stage.predict_leave_one_out()
    cost = np.sum((stage.level.dataset.y - mean) ** 2 / variance + np.log(variance)) / 2
    return float(cost) - emulator.transforms[-1].compute_log_jacobian(dataset.y)


def _match_roughness(stage: Stage, reference: Stage) -> Stage:
    return stage.copy_with_exact_roughness() if reference.roughness.exact else stage


def _exclude_outliers(
    emulator: Emulator, levels: list[Dataset], level: int, gross_outliers: Indices, refit: Refit
) -> Emulator:
    dataset = levels[level]
    for _ in range(_MAX_OUTLIER_PASSES):
        known_outliers = emulator.outlier_indices[level]
        candidate_positions = outliers.find_candidates(
            emulator.stages[level], emulator.transforms[level]
        )
        candidates = dataset.get_sorted_indices(known_outliers)[candidate_positions]
        if not len(candidates):
            break
        trial = refit(
            _replace_level(emulator.outlier_indices, level, np.union1d(known_outliers, candidates)),
            emulator,
        )
        outlier_indices = _confirm_outliers(trial, dataset, level, gross_outliers)
        if np.array_equal(outlier_indices, known_outliers):
            break
        all_confirmed = len(outlier_indices) == len(trial.outlier_indices[level])
        emulator = (
            trial
            if all_confirmed
            else refit(_replace_level(trial.outlier_indices, level, outlier_indices), emulator)
        )
    return emulator


def _confirm_outliers(
    trial: Emulator, dataset: Dataset, level: int, gross_outliers: Indices
) -> Indices:
    """Return `gross_outliers`, and the other rows excluded from `trial` that are confirmed."""
    rows = np.setdiff1d(trial.outlier_indices[level], gross_outliers)
    if len(rows):
        stage, transform = trial.stages[level], trial.transforms[level]
        rows = rows[outliers.confirm_candidates(stage, transform, dataset.select_rows(rows))]
    return np.union1d(rows, gross_outliers)


def _are_outliers_shared(
    emulator: Emulator, levels: list[Dataset], gross_outliers: list[Indices]
) -> bool:
    """Return whether several levels have outliers at the same points, implying a real feature."""
    confirmed = map(np.setdiff1d, emulator.outlier_indices, gross_outliers, strict=True)
    points = [dataset.X[rows] for dataset, rows in zip(levels, confirmed, strict=True) if len(rows)]
    return len(points) > 1 and all(
        outliers.count_neighbours(emulator.stages[0], X, points[index - 1]).all()
        for index, X in enumerate(points)
    )


def _replace_level(outlier_indices: list[Indices], level: int, rows: Indices) -> list[Indices]:
    return [rows if index == level else old_rows for index, old_rows in enumerate(outlier_indices)]


def extend_emulator(
    emulator: Emulator, levels: list[Dataset], level: int, options: Options, *, retune: bool
) -> Emulator | None:
    """Condition on the samples appended to `level`, keeping the transforms and members.

    Return None if the new samples are too far outside the fitted scales, or reveal an outlier.
    """
    dataset, stage, outlier_indices = (
        levels[level],
        emulator.stages[level],
        emulator.outlier_indices[level],
    )
    old_count = len(stage.level.dataset.y) + len(outlier_indices)
    if options.outliers == "auto" and old_count >= MIN_SAMPLES:
        # Retest the existing outliers too, since a new sample may corroborate one.
        excluded = _replace_level(
            emulator.outlier_indices,
            level,
            np.append(outlier_indices, np.arange(old_count, len(dataset.y))),
        )
        gross_outliers = _find_gross_outliers(levels)[level]
        if not np.isin(gross_outliers, excluded[level]).all():
            return None
        outlier_indices = _confirm_outliers(
            replace(emulator, outlier_indices=excluded), dataset, level, gross_outliers
        )
    all_outliers = _replace_level(emulator.outlier_indices, level, outlier_indices)
    inliers = [
        dataset.select_rows(dataset.get_sorted_indices(rows))
        for dataset, rows in zip(levels, all_outliers, strict=True)
    ]
    if not _is_within_range(inliers[level], emulator.transforms[level]):
        return None
    stages = emulator.stages[:level]
    for index in range(level, len(levels)):
        previous_stage, scaled = (
            emulator.stages[index],
            inliers[index].apply_transform(emulator.transforms[index]),
        )
        extended_level = previous_stage.level.copy_with_dataset(
            scaled, stages[-1] if stages else None
        )
        members = (
            training.retune_members(extended_level, previous_stage.members)
            if retune
            else previous_stage.members
        )
        stages.append(
            _carry_over_roughness(
                training.condition_stage(extended_level, members, tuned=retune), previous_stage
            )
        )
    return replace(emulator, stages=stages, outlier_indices=all_outliers)


def _carry_over_roughness(stage: Stage, previous_stage: Stage) -> Stage:
    if previous_stage.roughness.exact:
        return stage.copy_with_exact_roughness()
    sites = stage.level.sites
    is_noisy = previous_stage.roughness.variance and sites.repeat_count and not sites.repeats_agree
    return (
        stage
        if is_noisy or stage.roughness.variance
        else stage.copy_with_roughness(previous_stage.roughness)
    )


def _is_within_range(dataset: Dataset, transform: Transform) -> bool:
    bounds = transform.inverse_transform(np.array([-_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE]))
    is_inside = (
        (bounds[0] <= dataset.y) & (dataset.y <= bounds[1])
    ).all() and transform.is_in_domain(dataset.y)
    return bool(is_inside and np.abs(dataset.X).max() <= _MAX_SCALED_MAGNITUDE)
