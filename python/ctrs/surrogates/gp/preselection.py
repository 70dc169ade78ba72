"""Selections made before the main search, using quick fits of one plain structure.

These are the output transform, the source level of a link, and whether that level's nugget is noise
or roughness shared with the higher-fidelity level.
"""

import numpy as np
from scipy.spatial import KDTree

from ctrs.surrogates.gp import tuning
from ctrs.surrogates.gp.members import Dataset, subsample_indices
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.gp.posterior import Level, Roughness, Stage
from ctrs.surrogates.gp.search import Fit, Search
from ctrs.surrogates.gp.structures import KernelName, LinkName
from ctrs.surrogates.transforms import Transform, select_transforms

# Kernel of the quick fits, chosen for its intermediate smoothness.
_KERNEL: KernelName = "rational_quadratic"
_SUBSAMPLE_SIZE = 100
_MIN_INDEPENDENT_SAMPLES = 6  # Minimum sample count of a level that selects its own transform.
_SIGNIFICANT_COST_GAP = 2.0
_MIN_NUGGET = 1e-8  # Minimum non-negligible nugget, relative to the level's variance.
_MIN_SHARED_SITES = 3  # Minimum shared site count to test whether two levels share their roughness.
# Fraction of the source level's nugget assumed to be shared roughness if no test is possible.
_UNTESTED_ROUGHNESS_FRACTION = 0.65


def choose_transforms(levels: list[Dataset], options: Options) -> list[Transform]:
    """Select the transform of each level, by quick fits of a subsample."""

    def compute_cost(transforms: list[Transform]) -> float:
        prior = tuning.TRANSFORM_COST * any(transform.sign for transform in transforms)
        return _compute_chain_cost(_subsample_levels(levels), transforms, options) + prior

    outputs = [dataset.y for dataset in levels]
    transforms = select_transforms(outputs, options.output_transform, compute_cost)
    return [transform._replace(is_calibrated=options.is_calibrated) for transform in transforms]


def select_independent_transform(
    dataset: Dataset, stage: Stage, options: Options
) -> Transform | None:
    """Select a transform for `dataset` alone if `stage` is mostly unlinked, else return None.

    An unrelated lower-fidelity level must not affect the selection.
    """
    unlinked_weight = sum(
        member.weight for member in stage.members if member.structure.link == "none"
    )
    if (
        stage.level.below is None
        or unlinked_weight <= 0.5
        or len(dataset.y) < _MIN_INDEPENDENT_SAMPLES
    ):
        return None
    return choose_transforms([dataset], options)[0]


def _subsample_levels(levels: list[Dataset]) -> list[Dataset]:
    """Subsample each level, including the nearest neighbours of the next level's subsample."""
    subsamples: list[Dataset] = []
    for dataset in reversed(levels):
        rows = subsample_indices(len(dataset.y), _SUBSAMPLE_SIZE)
        if subsamples and len(rows) < len(dataset.y):
            inputs = list(dataset.inputs)
            rows = np.union1d(
                rows, KDTree(dataset.X[:, inputs]).query(subsamples[0].X[:, inputs])[1]
            )
        subsamples.insert(0, dataset.select_rows(rows))
    return subsamples


def _compute_chain_cost(
    levels: list[Dataset], transforms: list[Transform], options: Options
) -> float:
    """Return the highest level's negative log density plus downweighted lower-level terms."""
    total, below = 0.0, None
    for dataset, transform in zip(levels, transforms, strict=True):
        if below is not None and _has_nugget(below) and _has_shared_sites(below, dataset):
            below = below.copy_with_exact_roughness()
        level = Level(dataset.apply_transform(transform), below)
        links: tuple[LinkName, ...] = ("none",) if below is None else ("linear", "none")
        search = Search(level, _SUBSAMPLE_SIZE)
        for link in links if options.link != "none" else ("none",):
            search.fit_plain_structure(link, _KERNEL)
        fit = min(search.fits, key=lambda fit: fit.cost)
        cost = fit.cost - transform.compute_log_jacobian(dataset.y[search.rows])
        if dataset is levels[-1]:
            break
        total += min(1, tuning.LOW_FIDELITY_EFFECTIVE_SAMPLES / len(search.rows)) * cost
        below = Stage(level, [fit.create_member()])
    return total + cost


def select_source_level(dataset: Dataset, below: Stage, options: Options) -> tuple[Level, float]:
    """Return `dataset` linked to its best source level, and the possibly shared nugget variance.

    The nugget of the returned level's `below` is marked as roughness if the samples share it.
    """
    level = Level(dataset, below)
    if options.link == "none" or not (level.index > 1 or _has_nugget(below)):
        return level, 0.0
    cost = _fit_linear_link(level).cost
    for source in reversed(range(level.index - 1)):
        other = Level(dataset, below, source)
        if (other_cost := _fit_linear_link(other).cost) < cost - _SIGNIFICANT_COST_GAP:
            level, cost = other, other_cost
    if level.source < level.index - 1 or not _has_nugget(below):
        return level, 0.0
    rough_level = Level(dataset, below.copy_with_exact_roughness())
    gain = cost - _fit_linear_link(rough_level).cost
    if _has_shared_sites(below, dataset) or below.level.sites.repeats_agree:
        return rough_level if gain > -_SIGNIFICANT_COST_GAP / 2 else level, 0.0
    has_repeats = below.level.sites.repeat_count or level.sites.repeat_count
    is_untested = gain > -_SIGNIFICANT_COST_GAP and not has_repeats and dataset.noise is None
    return level, _UNTESTED_ROUGHNESS_FRACTION * below.mean_noise * is_untested


def estimate_roughness(stage: Stage, shared_variance: float) -> Roughness:
    """Estimate the highest level's roughness. `shared_variance` is from `select_source_level`."""
    if stage.level.sites.repeats_agree and _has_nugget(stage):
        return stage.copy_with_exact_roughness().roughness
    gain = stage.weights @ [
        np.mean(member.compute_slope(stage.level.features) ** 2) for member in stage.members
    ]
    return Roughness(max(float(gain * shared_variance), stage.roughness.variance))


def _fit_linear_link(level: Level) -> Fit:
    return Search(level, _SUBSAMPLE_SIZE).fit_plain_structure("linear", _KERNEL)


def _has_nugget(stage: Stage) -> bool:
    return stage.level.dataset.noise is None and float(stage.nuggets.mean()) > _MIN_NUGGET


def _has_shared_sites(below: Stage, dataset: Dataset) -> bool:
    return bool(np.sum(below.level.sites.find_indices(dataset.X) >= 0) >= _MIN_SHARED_SITES)
