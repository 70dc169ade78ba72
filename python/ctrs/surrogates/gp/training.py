"""Selection and weighting of a level's members, on subsamples of increasing size."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from ctrs.surrogates.gp import fallback_kernel
from ctrs.surrogates.gp.initialization import SMALL_SAMPLE_COUNT
from ctrs.surrogates.gp.members import Member
from ctrs.surrogates.gp.model_selection import fit_candidates
from ctrs.surrogates.gp.options import Options
from ctrs.surrogates.gp.posterior import Level, Roughness, Stage
from ctrs.surrogates.gp.search import Fit, Search
from ctrs.surrogates.gp.structures import LOG_NOISE_INDEX, LOG_STD_INDEX, MAX_LOG_NOISE, LinkName

_MAX_RANKED_MEMBERS = 6  # Maximum number of members per level, besides the noisy alternative.
MAX_MEMBERS = _MAX_RANKED_MEMBERS + 1
_FIRST_ROUND_SAMPLES = 128  # Size of the subsample on which all candidate structures are fitted.
_MIN_SAMPLES_PER_INPUT = 6  # Minimum size of the first-round subsample, per input.
_WARM_START_SAMPLES = 200
_FINAL_ROUND_SAMPLES = 600  # Size of the subsample on which the best three structures are refitted.
_MAX_TUNING_SAMPLES = 2000  # Maximum size of the subsample on which the best structure is tuned.
_REFERENCE_RMSE = 0.14  # Standardised leave-one-out RMSE at which the weights' sharpness is 1.
_ROUGHNESS_MISFIT = 3.0  # Above this misfit, a large level gets a roughness term.
# Fraction of the leave-one-out MSE attributed to roughness rather than overfitting.
_ROUGHNESS_FRACTION = 0.3
_MAX_MISFIT = 30.0  # Maximum accepted value of `Stage.compute_misfit`, whose expected value is 1.
# The noisy alternative is fitted below this log noise std and above this leave-one-out RMSE.
_MAX_NOISE_FREE_LOG_STD, _MIN_NOISY_RMSE = -3.5, 0.01
_MIN_NOISY_WEIGHT, _MAX_NOISY_WEIGHT = 0.06, 0.6
_MIN_NOISY_SAMPLES = 8  # Fewer samples are no evidence of noise, so they are interpolated.
# The few samples of a linked level cannot rule out the other members.
_MAX_LINKED_FALLBACK_WEIGHT = 0.5


def train_members(level: Level, options: Options) -> list[Member]:
    """Compare structures on a subsample, then tune the best ones on a larger subsample."""
    size = min(
        max(_FIRST_ROUND_SAMPLES, _MIN_SAMPLES_PER_INPUT * len(level.dataset.inputs)),
        _FINAL_ROUND_SAMPLES,
    )
    sample_count, is_auto_kernel = len(level.dataset.y), options.kernel == "auto"
    search = Search(
        level, size, may_add_process=is_auto_kernel, is_calibrated=options.is_calibrated
    )
    links: tuple[LinkName, ...] = ("none",) if level.below is None else options.links
    if options.kernel == "auto":
        fit_candidates(search, links)
    else:
        for link in links:
            search.fit_structure(link, options.kernel, "plain")
    fits = search.finalize_ranking()
    if sample_count > size:
        # An input that is irrelevant in a small subsample may be relevant in a larger one.
        all_input_fits = [fit for fit in fits if fit.structure.active == level.dataset.inputs]
        finalists = fits[:3] + [fit for fit in all_input_fits[:1] if fit not in fits[:3]]
        search = Search(level, _FINAL_ROUND_SAMPLES, may_add_process=is_auto_kernel)
        fits = search.refit_members([fit.create_member() for fit in finalists])
    if sample_count > _FINAL_ROUND_SAMPLES:
        return retune_members(level, [fits[0].create_member()])
    if not is_auto_kernel:
        return _weight_members(fits)
    fallback = fallback_kernel.fit_fallback(level, fits[0], links, options.is_calibrated)
    is_capped = options.is_calibrated and level.below is not None and sample_count <= size
    members = _weight_members(fits, fallback, _MAX_LINKED_FALLBACK_WEIGHT if is_capped else 1)
    if options.is_calibrated and sample_count <= size:
        return _add_noisy_alternative(members, search, fits[0])
    return members


def _add_noisy_alternative(members: list[Member], search: Search, best_fit: Fit) -> list[Member]:
    """Add a noisy version of a noise-free `best_fit`, in proportion to its probability.

    A flexible kernel interpolates a few noisy samples, so the search often misses that mode.
    """
    evaluation = best_fit.evaluation
    if (
        search.level.dataset.noise is not None
        or search.level.sites.repeat_count  # Repeated samples determine the noise.
        or len(search.rows) < _MIN_NOISY_SAMPLES
        or evaluation.theta[LOG_NOISE_INDEX] > _MAX_NOISE_FREE_LOG_STD
        or evaluation.compute_leave_one_out_rmse() < _MIN_NOISY_RMSE
    ):
        return members
    noisy_fit, log_odds = search.fit_noisy_alternative(best_fit)
    weight = _MAX_NOISY_WEIGHT * float(expit(log_odds))
    if weight < _MIN_NOISY_WEIGHT:
        return members
    others, fallback = fallback_kernel.split_members(
        [replace(member, weight=(1 - weight) * member.weight) for member in members]
    )
    return [*others, noisy_fit.create_member(weight), *([fallback] if fallback else [])]


def train_from_members(level: Level, warm_start: list[Member], options: Options) -> list[Member]:
    """Run a short search from another output's best member and from the simplest structures."""
    search = Search(level, _WARM_START_SAMPLES)
    if warm_start[0].structure.link == "none":
        search.refit_members(warm_start[:1])
    kernel = warm_start[0].structure.kernel
    if level.below is not None:
        links: tuple[LinkName, ...] = (
            ("linear", "none") if options.link == "auto" else options.links
        )
        for link in links:
            if link != "none" or not search.fits:
                search.fit_structure(link, kernel, "plain")
    return _weight_members(search.rank_fits()[:2])


def rescale_member(level: Level, warm_start: Stage) -> list[Member] | None:
    """Rescale the best member of another output, at the same points, to this level's y."""
    fit = warm_start.fits[0]
    if warm_start.uses_blocks or level.below is not None or level.dataset.noise is not None:
        return None
    misfit = (
        level.dataset.y @ fit.solve_system(level.dataset.y[:, None])[:, 0] / len(level.dataset.y)
    )
    theta, structure = fit.member.theta.copy(), fit.member.structure
    if structure.form == "two_scale" or not misfit > 0:
        return None
    theta[LOG_STD_INDEX] += np.log(misfit) / 2
    theta[LOG_NOISE_INDEX] += np.log(misfit) / 2
    theta = theta.clip(structure.prior.lower, structure.prior.upper)
    return [replace(fit.member, theta=theta, weight=1.0)]


def retune_members(level: Level, members: list[Member]) -> list[Member]:
    """Reoptimise the members' hyperparameters and weights from their current values."""
    structure = members[0].structure
    matrix_count = structure.input_count if structure.form == "anova" else 1
    search = Search(
        level, max(_FINAL_ROUND_SAMPLES, int(_MAX_TUNING_SAMPLES / np.sqrt(matrix_count)))
    )
    if len(level.dataset.y) > _FINAL_ROUND_SAMPLES:
        return _weight_members(search.refit_members(members[:1])[:1])
    others, fallback = fallback_kernel.split_members(members)
    retuned = (
        None if fallback is None else Search(level, _FINAL_ROUND_SAMPLES).refit_member(fallback)
    )
    return _weight_members(search.refit_members(others), retuned)


def condition_stage(level: Level, members: list[Member], *, tuned: bool) -> Stage:
    """Condition `members` on `level`, retuning them or adding noise if the misfit is large.

    A smooth kernel that interpolated inconsistent samples would oscillate between them.
    """
    stage = Stage(level, members)
    if not tuned and stage.compute_misfit() > _MAX_MISFIT:
        stage = Stage(level, retune_members(level, members))
    is_large_sample = level.dataset.noise is None and len(level.dataset.y) > _FINAL_ROUND_SAMPLES
    if is_large_sample and stage.compute_misfit() > _ROUGHNESS_MISFIT:
        return _add_roughness(stage)
    while level.dataset.noise is None and stage.compute_misfit() > _MAX_MISFIT:
        if all(member.theta[LOG_NOISE_INDEX] == MAX_LOG_NOISE for member in stage.members):
            break
        stage = Stage(level, [_increase_noise(member) for member in stage.members])
    return stage


def _add_roughness(stage: Stage) -> Stage:
    """Model variation that the tuning subsample did not resolve as roughness."""
    variance = _ROUGHNESS_FRACTION * float(
        np.mean((stage.level.dataset.y - stage.predict_leave_one_out()[0]) ** 2)
    )
    noise = float(stage.nuggets.mean())
    log_noise_increase = np.log1p(variance / noise) / 2
    level, members = (
        stage.level,
        [_increase_noise(member, log_noise_increase) for member in stage.members],
    )
    return Stage(level, members).copy_with_roughness(Roughness(variance))


def _increase_noise(member: Member, log_noise_increase: float = 2.0) -> Member:
    theta = member.theta.copy()
    theta[LOG_NOISE_INDEX] = min(theta[LOG_NOISE_INDEX] + log_noise_increase, MAX_LOG_NOISE)
    return replace(member, theta=theta)


def _weight_members(
    ranked: list[Fit], fallback: Fit | None = None, max_fallback_weight: float = 1
) -> list[Member]:
    # An accurate best fit probably has the right structure, so concentrate the weight on it.
    error = max(ranked[0].evaluation.compute_leave_one_out_rmse(), 1e-9)
    sharpness = np.clip(_REFERENCE_RMSE / error, 0.5, 2.5)
    weights = np.exp([sharpness * (fit.score - ranked[0].score) for fit in ranked])
    # Each member slows prediction, and low-weight members add little for large samples.
    min_weight = 0.07 if len(ranked[0].evaluation.alpha) < SMALL_SAMPLE_COUNT else 0.25
    weights = weights[weights >= min_weight][: _MAX_RANKED_MEMBERS - (fallback is not None)]
    fits, weights = ranked[: len(weights)], weights / weights.sum()
    if fallback and (fallback_weight := fallback_kernel.compute_weight(fallback, fits, weights)):
        fallback_weight *= max_fallback_weight
        # The fallback is always last, since the first members seed the next level's search.
        fits, weights = (
            [*fits, fallback],
            np.append((1 - fallback_weight) * weights, fallback_weight),
        )
    return [fit.create_member(float(weight)) for fit, weight in zip(fits, weights, strict=True)]
