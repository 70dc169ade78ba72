"""The totals of a panel: which series each one sums, its label, and its history."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ctrs._core.formatting import format_names, quote_text
from ctrs.io.roles import Roles
from ctrs.io.source import Source
from ctrs.io.times import Floats, Ints
from ctrs.timeseries.blocks import check_cell_count, pad_with_nan
from ctrs.timeseries.series import FutureSteps, Series

GRAND_TOTAL = "all"

_MIN_OBSERVED_WEIGHT = 0.5  # Fraction of a total that must be observed to impute the rest.
_IMPUTATION_PASSES = 4


class Grouping(NamedTuple):
    """One entry of `hierarchy`: the columns whose labels identify a total."""

    static_indices: dict[Hashable, int]  # Index into `Series.static`, by column name.
    id_indices: frozenset[int]  # Indices into `Series.id` of the columns that are ids.


class Totals(NamedTuple):
    """The totals of one grouping. Each series is a member of exactly one."""

    codes: Ints  # The index of each member's total.
    series: list[Series]  # One per total; `sum_values` and `impute_histories` set the values.

    def sum_members(self, values: Floats) -> Floats:
        """Sum `values`, which has a row per member, to a row per total."""
        width = math.prod(values.shape[1:])
        cells = self.codes[:, None] * width + np.arange(width)
        return np.bincount(cells.ravel(), values.ravel()).reshape(-1, *values.shape[1:])


def create_groupings(roles: Roles) -> list[Grouping]:
    return [
        Grouping(
            {name: roles.static_inputs.index(name) for name in names},
            frozenset(index for index, name in enumerate(roles.ids) if name in names),
        )
        for names in roles.hierarchy
    ]


def align_members(series_list: Sequence[Series], source: Source) -> list[Series]:
    """Return the series on the calendar of the longest, so that their steps are comparable."""
    reference = max(series_list, key=lambda series: len(series.values))
    if not reference.has_times:
        raise ValueError(f"{source.format_option('hierarchy')} requires a time column")
    members = []
    for series in series_list:
        if series.calendar is not reference.calendar:
            steps = series.convert_steps(reference.calendar)
            if (np.diff(steps) != 1).any():
                raise ValueError(
                    f"{source.name}: {format_names([series.title, reference.title])} have "
                    f"different steps, so they cannot be summed: add {source.format_option('step')}"
                )
            series = series._replace(calendar=reference.calendar, start=int(steps[0]))
        members.append(series)
    return members


def check_common_end(series_list: Sequence[Series], source: Source) -> None:
    """Raise ValueError if a series has no row at the last time with a value."""
    members = align_members(series_list, source)
    timeline = build_timeline(members, source)
    end = timeline.start + timeline.count_observed_steps()
    if titles := [series.title for series in members if series.start + len(series.values) < end]:
        raise ValueError(
            f"{source.name}: the rows of {format_names(titles, 3)} end before those of other "
            f"series, and the totals depend on why: add {source.format_option('fill_value', '0')} "
            f"if no row means 0, or {source.format_option('fill_value', 'NaN')} if it is unknown"
        )


def build_timeline(members: Sequence[Series], source: Source) -> Series:
    """Return a series that spans `members`, and is 0 where any of them has a value, else NaN."""
    start = min(series.start for series in members)
    length = max(series.start + len(series.values) for series in members) - start
    check_cell_count(length, source)
    values = np.full(length, math.nan)
    for series in members:
        values[series.start - start + np.flatnonzero(~np.isnan(series.values))] = 0
    future_steps = None
    if offsets := [
        np.add(series.future_steps, series.start - start)
        for series in members
        if series.future_steps
    ]:
        future_steps = FutureSteps(*np.min(offsets, axis=0).tolist())
    # One placeholder column marks known inputs, with which trailing NaN values are future steps.
    has_known_inputs = any(not column.is_past for column in members[0].input_columns)
    inputs = np.zeros((length, 1)) if has_known_inputs else None
    return Series(
        (), GRAND_TOTAL, values, inputs, members[0].calendar, start, future_steps=future_steps
    )


def group_members(members: Sequence[Series], grouping: Grouping, source: Source) -> Totals:
    """Create a total per combination of labels and value column. Without ids, sum the columns."""
    indices: dict[Any, int] = {}
    totals: list[Series] = []
    codes = np.empty(len(members), np.intp)
    for member_index, series in enumerate(members):
        labels = {name: series.static[index] for name, index in grouping.static_indices.items()}
        column = series.column if series.id else None
        codes[member_index] = indices.setdefault((*labels.values(), column), len(indices))
        if len(indices) == len(totals):
            continue
        for name in (name for name, label in labels.items() if label is None):
            raise ValueError(
                f"{source.name}: series {quote_text(series.title)} has no {quote_text(name)}, "
                f"which {source.format_option('hierarchy')} requires"
            )
        id = [
            part if index in grouping.id_indices else None for index, part in enumerate(series.id)
        ]
        label = ", ".join(f"{name}={label}" for name, label in labels.items()) or GRAND_TOTAL
        totals.append(
            Series(
                tuple(id),
                column,
                np.empty(0),
                None,
                series.calendar,
                series.start,
                total=label,
            )
        )
    return Totals(codes, totals)


class _Cells:
    """The rows of all members as one array, each mapped to a cell of its total and step."""

    def __init__(
        self, members: Sequence[Series], totals: Totals, lengths: Sequence[int], source: Source
    ) -> None:
        starts = np.array([series.start for series in members])
        self.start = int(starts.min())
        self.shape = len(totals.series), int((starts + lengths).max()) - self.start
        check_cell_count(math.prod(self.shape), source)
        self.members = np.repeat(np.arange(len(members)), lengths)
        offsets = totals.codes * self.shape[1] + starts - self.start - np.cumsum(lengths) + lengths
        self.indices = offsets[self.members] + np.arange(len(self.members))
        self._member_count = len(members)

    def sum_by_cell(self, terms: Floats) -> Floats:
        """Return the sums of `terms`, with shape (totals, steps). NaN propagates."""
        return np.bincount(self.indices, terms, math.prod(self.shape)).reshape(self.shape)

    def average_by_member(self, terms: Floats) -> Floats:
        """Return each member's mean of `terms`, ignoring NaN; 0 if it has none."""
        is_known = ~np.isnan(terms)
        members = self.members[is_known]
        counts = np.bincount(members, minlength=self._member_count)
        return np.bincount(members, terms[is_known], self._member_count) / counts.clip(1)


def sum_values(members: Sequence[Series], totals: Totals, source: Source) -> list[Series]:
    """Return the observed totals. A member adds 0 before its start, and NaN where it is missing."""
    end = max(series.start + len(series.values) for series in members)
    lengths = [end - series.start for series in members]
    cells = _Cells(members, totals, lengths, source)
    values = [pad_with_nan(series.values, end - series.start) for series in members]
    first_steps = np.full(len(totals.series), end)
    np.minimum.at(first_steps, totals.codes, [series.start for series in members])
    rows = zip(
        totals.series, cells.sum_by_cell(np.concatenate(values)), first_steps.tolist(), strict=True
    )
    return [
        total._replace(values=sums[first - cells.start :], start=first)
        for total, sums, first in rows
    ]


def impute_histories(members: Sequence[Series], totals: Totals, source: Source) -> list[Series]:
    """Return each total as if all its members had always been observed.

    Otherwise a member that starts late, or has a gap, would look like a level shift. A missing
    member is assumed to deviate from its mean in the same proportion as the observed members.
    The values of `members` must end at one origin. Their inputs are averaged, weighted by size.
    """
    cells = _Cells(members, totals, [len(series.values) for series in members], source)
    length = (
        max(series.start + len(series.values) for series in members if len(series.values))
        - cells.start
    )
    values = np.concatenate([series.values for series in members])
    is_observed = ~np.isnan(values)
    sizes, means = cells.average_by_member(np.abs(values)), cells.average_by_member(values)
    observed_sizes = cells.sum_by_cell(sizes[cells.members] * is_observed)
    total_sizes = totals.sum_members(sizes)[:, None]
    for _ in range(_IMPUTATION_PASSES):  # Alternating least squares: members span different steps.
        deviations = cells.sum_by_cell(np.nan_to_num(values - means[cells.members]))
        index = deviations / np.where(observed_sizes > 0, observed_sizes, math.inf)
        common = sizes[cells.members] * index.ravel()[cells.indices]
        means = cells.average_by_member(values - common)
    imputed = totals.sum_members(means)[:, None] - cells.sum_by_cell(
        means[cells.members] * is_observed
    )
    imputed += (total_sizes - observed_sizes) * index
    is_complete = observed_sizes >= (1 - 1e-9) * total_sizes
    sums = cells.sum_by_cell(np.nan_to_num(values)) + np.where(is_complete, 0, imputed)
    sums[cells.sum_by_cell(is_observed) == 0] = math.nan
    sums[observed_sizes < _MIN_OBSERVED_WEIGHT * total_sizes] = math.nan

    inputs = _average_inputs(members, totals, sizes, source)
    histories = []
    for code, (total, row) in enumerate(zip(totals.series, sums[:, :length], strict=True)):
        first = int(np.isnan(row).argmin())
        total_inputs = None if inputs is None else inputs[code, first:]
        histories.append(
            total._replace(
                values=row[first:],
                inputs=total_inputs,
                input_columns=members[0].input_columns,
                start=cells.start + first,
            )
        )
    return histories


def _average_inputs(
    members: Sequence[Series], totals: Totals, weights: Floats, source: Source
) -> Floats | None:
    """Return the weighted mean inputs, with shape (totals, steps, inputs)."""
    blocks = [series.inputs for series in members if series.inputs is not None]
    if not blocks:
        return None
    cells = _Cells(members, totals, list(map(len, blocks)), source)
    check_cell_count(math.prod(cells.shape) * blocks[0].shape[1], source)
    is_history = np.concatenate(
        [
            np.arange(len(block)) < len(series.values)
            for series, block in zip(members, blocks, strict=True)
        ]
    )
    averages = []
    for column in np.concatenate(blocks).T:
        # An unknown input takes its member's mean, so that the set of members has no effect.
        means = cells.average_by_member(np.where(is_history, column, math.nan))
        deviations = np.nan_to_num(column - means[cells.members])
        sums = cells.sum_by_cell(weights[cells.members] * deviations)
        sums += totals.sum_members(weights * means)[:, None]
        is_known = cells.sum_by_cell(weights[cells.members] * ~np.isnan(column)) > 0
        averages.append(sums / np.where(is_known, totals.sum_members(weights)[:, None], math.nan))
    return np.stack(averages, axis=-1)
