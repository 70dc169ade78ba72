"""A stationary Matérn 3/2 fallback member, weighted by leave-one-out error instead of density.

Density rewards low variance where the output is flat. On non-smooth functions and real tables, the
best-scoring structures achieve that with strong warps, which cause large errors elsewhere.
"""

import numpy as np

from ctrs._core.validation import Array
from ctrs.surrogates.gp.members import Member
from ctrs.surrogates.gp.posterior import Level
from ctrs.surrogates.gp.search import Fit, Search
from ctrs.surrogates.gp.structures import LOG_NOISE_INDEX, KernelName, LinkName

# Kernel of the fallback member; `model_selection` does not try it.
_KERNEL: KernelName = "matern32"
# Minimum sample counts. Below 20, the fallback improves only the lowest level's coverage.
_MIN_SAMPLES, _MIN_CALIBRATION_SAMPLES = 20, 6
_MIN_RMSE = 0.01  # Below this standardised leave-one-out RMSE, no fallback is fitted.
_MIN_SAMPLES_PER_LENGTH_SCALE = 8  # With fewer samples, the length scales are tied.
# Fallback-to-ensemble error ratio at which the fallback's weight is 1/2. It exceeds 1 because
# selection bias lowers the other members' error.
_HALF_WEIGHT_ERROR_RATIO = 1.2
# A fallback's log noise std may exceed this only within `_MAX_LOG_NOISE_MARGIN`.
_MAX_LOG_NOISE = -3.0
# Allowed excess of the fallback's log noise std over that of the best fit.
_MAX_LOG_NOISE_MARGIN = 4.0
_MIN_REDUCIBLE_FRACTION = 0.1  # Minimum fraction of the squared error that is not noise.
_MIN_WEIGHT = 0.1  # A smaller weight does not justify slower predictions.


def fit_fallback(
    level: Level, best_fit: Fit, links: tuple[LinkName, ...], is_calibrated: bool
) -> Fit | None:
    """Fit the fallback on the active inputs of `best_fit`, or return None if unnecessary."""
    sample_count, link = len(level.dataset.y), best_fit.structure.link
    is_lowest_calibrated = is_calibrated and level.below is None
    min_samples = _MIN_CALIBRATION_SAMPLES if is_lowest_calibrated else _MIN_SAMPLES
    if sample_count < min_samples or best_fit.evaluation.compute_leave_one_out_rmse() < _MIN_RMSE:
        return None
    search = Search(level, sample_count)
    search.active = best_fit.structure.active
    is_tied = 1 < len(search.active) > sample_count / _MIN_SAMPLES_PER_LENGTH_SCALE
    simplest_link = "linear" if link != "none" and "linear" in links else link
    search.fit_structure(simplest_link, _KERNEL, "tied" if is_tied else "plain")
    return search.finalize_ranking()[0]


def compute_weight(fallback: Fit, others: list[Fit], weights: Array) -> float:
    """Return the mixture weight of `fallback`. `weights` are those of `others`, and sum to 1."""
    log_noise, best_log_noise = (
        fallback.evaluation.theta[LOG_NOISE_INDEX],
        others[0].evaluation.theta[LOG_NOISE_INDEX],
    )
    if log_noise > max(_MAX_LOG_NOISE, best_log_noise + _MAX_LOG_NOISE_MARGIN):
        # The fallback would smooth samples that the best fit interpolates, such as a narrow peak.
        return 0.0
    residuals = weights @ [fit.evaluation.compute_leave_one_out_residuals() for fit in others]
    mixture_mse = max(float(np.mean(residuals**2)), 1e-18)
    excess = fallback.evaluation.compute_leave_one_out_rmse() ** 2 / mixture_mse - 1
    if excess > 0:  # Noise in both errors dilutes the difference between them.
        excess /= np.clip(
            2 * (1 - others[0].evaluation.mean_noise / mixture_mse), _MIN_REDUCIBLE_FRACTION, 1
        )
    weight = 1 / (1 + (np.sqrt(1 + excess) / _HALF_WEIGHT_ERROR_RATIO) ** 3)
    return weight if weight > _MIN_WEIGHT else 0.0


def split_members(members: list[Member]) -> tuple[list[Member], Member | None]:
    """Return the density-weighted members, and the fallback member or None."""
    *others, last = members
    matches_fallback = last.structure.kernel == _KERNEL and not last.structure.transferred
    has_other_kernel = any(member.structure.kernel != _KERNEL for member in others)
    return (others, last) if matches_fallback and has_other_kernel else (members, None)
