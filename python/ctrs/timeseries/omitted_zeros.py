"""A test of whether the steps without a row are omitted zeros, as in sales, or missing readings."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctrs.io.times import Floats

_MIN_GAP_RATE = 0.02  # Gaps per row. Below it, both readings give nearly the same forecast.
_MIN_PREDICTED_ZERO_RATE = 0.03  # Zeros per row.
_MIN_PREDICTED_ZEROS_RANGE = (0.3, 5)  # Bounds of the zero count that this rate requires.
_MAX_NEGATIVE_FRACTION = 0.1  # Returns make a few sales negative.
_MIN_LOG_CHANGE = 0.3  # Between consecutive rows; readings of a sensor usually change less.
_MIN_GAP_RATE_TIMES_LOG_CHANGE = 0.12
_MIN_CHANGE_TO_STD_RATIO = 0.9  # It is 1.13 for independent values, and less for a smooth signal.
_MIN_SPARSE_GAP_RATE = 0.65
_MAX_SMOOTH_VARIANCE_RATIO = 0.5  # Of the changes to the values; it is 2 for independent values.
_MIN_RANDOM_GAP_RANK = 0.4  # Mean rank of the values before gaps; it is 0.5 for random gaps.
_MAX_RANK_Z_SCORE = -3.3  # Below it, gaps follow low values too often to be random.


def has_omitted_zeros(samples: Sequence[Floats], gap_masks: Sequence[NDArray[np.bool_]]) -> bool:
    """Return whether zeros may explain the streaks of empty steps among `samples`.

    `samples` has the row values of each series with a gap, and `gap_masks` marks the rows that
    precede a gap. They are pooled, so that the false positive rate does not grow with the number
    of series.
    """
    gap_count = sum(int(mask.sum()) for mask in gap_masks)
    pre_gap_values = [sample[mask] for sample, mask in zip(samples, gap_masks, strict=True)]
    samples = [sample[~np.isnan(sample)] for sample in samples]
    values = np.concatenate(samples)
    gap_rate = gap_count / max(1, len(values))
    if gap_rate < _MIN_GAP_RATE:
        return False
    if np.count_nonzero(values < 0) > _MAX_NEGATIVE_FRACTION * len(values):
        return False
    positive_samples = [sample[sample > 0] for sample in samples if (sample > 0).any()]
    if not positive_samples:
        return False

    log_changes, log_std = _measure_log_variation(positive_samples)
    change_count = max(1, len(log_changes))
    # A smooth signal approaches zero before an omitted zero, but not before a lost reading.
    is_smooth = log_changes @ log_changes / change_count < _MAX_SMOOTH_VARIANCE_RATIO * log_std**2
    mean_rank = _compute_mean_rank(pre_gap_values, samples)
    if is_smooth and mean_rank > _MIN_RANDOM_GAP_RANK:
        return False

    zero_count = np.count_nonzero(values == 0)
    if not zero_count and (mean_rank - 0.5) * np.sqrt(12 * gap_count) < _MAX_RANK_Z_SCORE:
        return True
    predicted_zeros = _predict_zero_count(positive_samples)
    # Rare gaps among many ones, as in a rating or a status, are too few to be the absent zeros.
    has_enough_gaps = 10 * gap_count >= min(predicted_zeros, len(values))
    min_zeros = np.clip(_MIN_PREDICTED_ZERO_RATE * len(values), *_MIN_PREDICTED_ZEROS_RANGE)
    if has_enough_gaps and predicted_zeros >= min_zeros + 10 * zero_count:
        return True
    # Order sizes are independent, and either vary widely or are sparse integers.
    log_change = log_changes.sum() / change_count
    sampling_error = 0.7 / np.sqrt(change_count)  # A short series must not pass by chance.
    min_ratio = _MIN_CHANGE_TO_STD_RATIO - sampling_error
    if zero_count > gap_count / 100 or log_change < min_ratio * log_std - 1e-9:
        return False
    is_sparse = gap_rate > max(_MIN_SPARSE_GAP_RATE - sampling_error, _MIN_SPARSE_GAP_RATE / 2)
    if is_sparse and not (np.concatenate(positive_samples) % 1).any():
        return True
    return bool(log_change > max(_MIN_LOG_CHANGE, _MIN_GAP_RATE_TIMES_LOG_CHANGE / gap_rate))


def _measure_log_variation(positive_samples: list[Floats]) -> tuple[Floats, float]:
    """Return the absolute changes and the standard deviation of the logarithms."""
    logarithms = [np.log(sample) for sample in positive_samples]
    changes = np.concatenate([np.abs(np.diff(sample)) for sample in logarithms])
    deviations = np.concatenate([sample - sample.mean() for sample in logarithms])
    return changes, float(deviations.std())


def _compute_mean_rank(subsets: Sequence[Floats], samples: Sequence[Floats]) -> float:
    """Return the mean mid-rank, from 0 to 1, of each of `subsets` within its sample."""
    ranks = [
        np.searchsorted(np.sort(sample), subset, side) / max(1, len(sample))
        for subset, sample in zip(subsets, samples, strict=True)
        for side in ("left", "right")
    ]
    return float(np.concatenate(ranks).mean())


def _predict_zero_count(positive_samples: list[Floats]) -> float:
    """Extrapolate the number of zeros from the numbers of ones and twos, by Chao's estimator.

    Only counts contribute: multiples of a unit, such as 1 or a price. A constant other than 1 is
    not a count.
    """
    one_count = two_count = 0
    for sample in positive_samples:
        multiples = sample / sample.min()
        counts = np.round(multiples)
        if np.abs(multiples - counts).max() < 1e-6 and (counts.max() > 1 or sample[0] == 1):
            one_count += int(np.count_nonzero(counts == 1))
            two_count += int(np.count_nonzero(counts == 2))
    return one_count**2 / (2 * (two_count + 1))
