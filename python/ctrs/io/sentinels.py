"""Detection of undeclared missing-value codes, such as -999, from the distribution of a column."""

from collections.abc import Hashable

import numpy as np

from ctrs._core.formatting import quote_text
from ctrs.io.groups import Groups
from ctrs.io.source import Source
from ctrs.io.times import Floats

_MAX_CODE_COUNT = 3
_TAIL_LENGTH = 10  # Number of distinct values that describe the tail of a distribution.
_MIN_BASELINE_COUNT = 20  # The models need this many earlier values to recognize an excursion.
_MAX_RARE_FRACTION = 0.002
_MAX_SMALL_COUNT = 80
_MAX_ROUND_AMOUNT = 1e6  # Larger round values, such as 1e20, are fill values of file formats.


def find_sentinels(values: Floats) -> list[float]:
    """Return the values that repeat exactly and lie far outside the distribution of the others."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    codes = []
    for index in range(max(2, len(distinct) - _MAX_CODE_COUNT), len(distinct)):
        if _is_above_tail(distinct[index], distinct[:index]):
            codes += distinct[index:][counts[index:] > 1].tolist()
            distinct, counts = distinct[:index], counts[:index]
            break
    for index in range(min(_MAX_CODE_COUNT, len(distinct) - 2)):
        if counts[index] > 1 and _is_below_tail(distinct[index], distinct[index + 1 :]):
            codes += distinct[: index + 1][counts[: index + 1] > 1].tolist()
    return sorted({code for code in codes if not _is_round_amount(code)})


def check_sentinels(
    values: Floats,
    column: Hashable,
    source: Source,
    groups: Groups | None = None,
    *,
    allow_excursion: bool = False,
    allow_rare: bool = False,
) -> None:
    """Raise ValueError if `values` has a sentinel, also among the `groups` that contain it.

    With `allow_excursion`, each group may have one streak of it, which the stream models handle.
    With `allow_rare`, it may fill a very small fraction of each group's rows.
    """
    codes = find_sentinels(values)
    if groups is not None:
        masks = {code: np.isin(groups.codes, groups.codes[values == code]) for code in codes}
        codes = [code for code in codes if code in find_sentinels(values[masks[code]])]
        if allow_rare:
            codes = [code for code in codes if not _is_rare(values, code, groups)]
        if allow_excursion:
            codes = [code for code in codes if not _is_excursion(values, code, groups)]
    if not codes:
        return
    text = ", ".join(repr(code).removesuffix(".0") for code in codes)
    raise ValueError(
        f"{source.name}: column {quote_text(column)} has {text} in "
        f"{np.isin(values, codes).sum():,} rows, far from its other values: add "
        f"{source.format_option('missing_values', f'[{text}]')} if that means no reading, or "
        f"{source.format_option('missing_values', '[]')} to use the values as they are"
    )


def _is_rare(values: Floats, code: float, groups: Groups) -> bool:
    fractions = np.bincount(groups.codes, values == code) / np.diff(groups.bounds)
    return bool(fractions.max() < _MAX_RARE_FRACTION)


def _is_excursion(values: Floats, code: float, groups: Groups) -> bool:
    """Return whether `code` forms at most one streak in each group, after enough other values."""
    order = groups.order[~np.isnan(values[groups.order])]
    is_code, group_codes = values[order] == code, groups.codes[order]
    positions = np.arange(len(order)) - np.searchsorted(group_codes, group_codes)
    is_start = is_code & ((positions == 0) | ~np.roll(is_code, 1))
    is_repeated = np.diff(group_codes[is_start]) == 0
    return bool((positions[is_start] >= _MIN_BASELINE_COUNT).all() and not is_repeated.any())


def _is_round_amount(value: float) -> bool:
    """Return whether `value` resembles a fixed payment or a timeout, such as 500 or 30,000."""
    return 0 < value < _MAX_ROUND_AMOUNT and value % 10 == 0 and value == float(f"{value:.2g}")


def _is_above_tail(value: float, others: Floats) -> bool:
    """Return whether `value` is positive and far above the ascending `others`."""
    tail = others[-_TAIL_LENGTH:]
    largest = max(abs(tail[-1]), np.ptp(tail))
    # Promotions and bulk orders stay below 8 times a steady level or a small count. Values that
    # fill a wide range, as angles do, show their upper bound, so a smaller ratio suffices.
    has_bound = np.ptp(others) > max(_MAX_SMALL_COUNT, largest / 4)
    has_bound &= value - largest > 1.5 * np.ptp(tail)
    ratio = 50 if len(tail) < 8 else 2.5 if has_bound else 8  # Few distinct values repeat often.
    return bool(value > ratio * largest)


def _is_below_tail(value: float, others: Floats) -> bool:
    """Return whether `value` is negative and far below the ascending `others`."""
    tail = others[:_TAIL_LENGTH]
    # A narrower gap suffices if all other values are non-negative.
    min_gap = 3 * np.ptp(tail) if tail[0] < 0 else 9 * np.diff(tail).min()
    return bool(value < 2 * min(tail[0], 0) and tail[0] - value > min_gap)
