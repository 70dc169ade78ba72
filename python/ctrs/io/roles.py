"""Assignment of the time, id, value and input columns, for frames and files alike."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, product
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ctrs._core.formatting import format_names, quote_text
from ctrs.io.columns import Columns, split_words, to_pandas
from ctrs.io.dates import (
    CLOCK_LIKE,
    DATE_LIKE,
    are_labels_descending,
    convert_decimal_periods,
    find_yearless_direction,
    parse_dates,
    parse_unix_times,
)
from ctrs.io.groups import Groups
from ctrs.io.times import Times

MAX_GROUPINGS = 32

# Names are matched in lower case, with single spaces between words and without a unit.
_TIME_NAME = re.compile("date|date ?time|ds|time|time ?stamp|unix ?time")
_UNIX_NAME = re.compile(r"stamp|unix|epoch|date|created|recorded|logged|utc|.time|\b(?:at|dt|ts)$")
# These names are ambiguous (t may be a temperature), so the values must also be monotonic.
_COUNTER_NAME = re.compile(
    "column 1|day|epoch|hour|index|month|period|quarter|step|ts?|(?:time|date|unix).*"
    "|.*(?:time|week|year)"
)
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d\d){0,3}(?:\.0)?")
_MONTH_YEAR = re.compile(r"\d\d?\.(?:19|2)\d{0,3}")
_HAS_YEAR = re.compile(r"(?:.*\D)?(?:19|20)\d\d(?:\D.*)?")
# 18.00.00 is a time of day, because its minutes are not a valid month.
_DOTTED_CLOCK = re.compile(r"[0-2]?\d\.(?:00|1[3-9]|[2-5]\d)\.[0-5]\d")
_HOUR = re.compile(r"\d{1,4}(?:\.0)?")
_FIELD_NAMES = {
    "year": r"(?:\w+ ?)?year|yr|yy|yyyy",
    "month": "month(?: num(?:ber)?| name| no)?|mon?|mth|mm|period",
    "day": "day(?: ?of ?month)?|dom|dy|dd|date",
    "doy": "doy|day(?: ?of ?year)?|yday|jday|julian(?: ?day)?",
    "week": r"(?:iso|epi|mmwr|calendar)? ?week(?: ?(?:num(?:ber)?|no|of ?year))?|wk|woy",
    "quarter": "quarter|qtr|q",
    "hour": "hour(?: ?of ?day| ending)?|hr|hh|time|hhmm",
    "minute": "minute|min|mn|mm",
    "second": "second|sec|ss",
}
_CLOCK_FIELDS = ("hour", "minute", "second")
_DATE_FIELDS = (("month", "day"), ("doy",), ("week",), ("month",), ("quarter",))


class Roles(NamedTuple):
    """Column names by role."""

    time: list[Any]  # The time column or its components; empty if the rows have no times.
    ids: list[Any]
    values: list[Any]
    inputs: list[Any]
    past_inputs: list[Any]
    static_inputs: list[Any]  # Includes the columns of `hierarchy`, and may include ids.
    hierarchy: list[list[Any]]
    others: list[Any]


def assign_roles(
    table: Columns,
    time: Any = None,
    value: Any = None,
    id: Any = None,
    inputs: Any = None,
    past_inputs: Any = None,
    static_inputs: Any = None,
    hierarchy: Any = None,
    default_value: str | None = "y",
) -> Roles:
    """Resolve the given names, and infer those that are None. `time=()` means no times."""
    if not table.row_count:
        raise ValueError(f"{table.source.name} has no rows")
    values, ids, time_names = map(table.resolve_names, (value, id, time))
    known, past, static = map(table.resolve_names, (inputs, past_inputs, static_inputs))
    groupings = _resolve_hierarchy(table, hierarchy)
    static = list(dict.fromkeys(chain(static, *groupings)))
    role_counts = Counter([*values, *known, *past, *time_names, *dict.fromkeys(ids + static)])
    for name in role_counts - Counter(set(role_counts)):
        raise ValueError(f"column {quote_text(name)} is assigned to two roles")
    # A static input may also be an inferred id.
    names = [name for name in table if name not in role_counts or (id is None and name in static)]
    ids += ["unique_id"] * (id is None and "unique_id" in names)
    if time is None:
        time_names = find_time(table, [name for name in names if name not in ids + static], ids)
    if id is None and len(table.levels) > 1:
        ids = [name for name in names if name in (*table.levels, *ids) and name not in time_names]
    names = [name for name in names if name not in (*time_names, *ids, *static, *table.levels)]
    values = values or [name for name in names if name == default_value]
    return Roles(
        time_names, ids, values or _find_values(table, names), known, past, static, groupings, names
    )


def _resolve_hierarchy(table: Columns, hierarchy: Any) -> list[list[Any]]:
    """Return the column names of each distinct entry of `hierarchy`."""
    if hierarchy is None:
        return []
    is_list = isinstance(hierarchy, list | tuple)
    if not is_list or not all(isinstance(names, list | tuple) for names in hierarchy):
        raise TypeError(
            "hierarchy must be a list of lists of columns, such as [[], ['store']] for the grand "
            f"total and the totals by store; got {hierarchy!r}"
        )
    groupings = {frozenset(names): names for names in map(table.resolve_names, hierarchy)}
    if len(groupings) > MAX_GROUPINGS:
        raise ValueError(f"hierarchy has {len(groupings):,} entries; the limit is {MAX_GROUPINGS}")
    return list(groupings.values())


def group_rows(table: Columns, ids: list[Any]) -> Groups:
    return Groups([table.read_ids(name)[1] for name in ids], table.row_count)


def _find_values(table: Columns, names: list[Any]) -> list[Any]:
    numeric = [name for name in names if table.is_numeric(name)]
    if len(numeric) > 1 and numeric[0] in ("column 1", "Unnamed: 0"):
        del numeric[0]  # pandas and R write row numbers in a column without a name.
    if not numeric and len(names) != 1:  # With one column, parsing raises a more specific error.
        raise ValueError(f"{table.source.name} has no numeric column in {format_names([*table])}")
    return numeric or names


def find_time(table: Columns, names: list[Any], ids: list[Any]) -> list[Any]:
    """Return the time column among `names`, its component columns, or an empty list."""
    keys = {name: split_words(name) for name in names}
    samples = {name: table.sample_text(name) for name in names if not table.is_numeric(name)}

    def find_matches(pattern: re.Pattern[str]) -> list[Any]:
        return [name for name, cells in samples.items() if _matches_majority(pattern, cells)]

    dates, clocks = find_matches(DATE_LIKE), find_matches(CLOCK_LIKE)
    if len(dates) > 1:
        clocks += [name for name in dates if any(map(_DOTTED_CLOCK.fullmatch, samples[name]))]
        dates = [name for name in dates if name not in clocks]
    named = [name for name in names if _TIME_NAME.fullmatch(keys[name])]
    components = [] if dates else list(_match_components(keys))
    # With one row per year, a column such as Q or mm is a value. A complete time is preferred.
    is_split = len(components) > 2 or (components and _has_repeats(table, components[0], ids))
    if is_split and all(name in components or _has_repeats(table, name, ids) for name in named):
        return components
    indexed = [name for name in table.levels if name in names]
    for candidates in (
        [name for name in names if name == "ds"],
        [name for name in dates if name in indexed],
        [name for name in dates if name in named],
        [name for name in dates if samples[name][0][:4].isdecimal()],  # The year is first.
        dates or [name for name in samples if table.dtypes[name] == nw.Duration],
        [name for name in named if keys[name] == "date"],
        named,
        [name for name in indexed if name not in samples and len(table.levels) == 1],
    ):
        if len(candidates) > 1:
            hint = f"choose one with {table.source.format_option('time')}"
            raise ValueError(f"{table.source.name} has times in {format_names(candidates)}: {hint}")
        if candidates:
            return candidates + _find_clock(table, candidates[0], keys, clocks, ids)
    # Dates in rare formats are selected too, because ignoring them could reverse the rows.
    rare = [name for name in [*find_matches(_HAS_YEAR), *clocks] if len(set(samples[name])) > 1]
    return _find_numeric_time(table, keys, ids) or rare[:1]


def _find_numeric_time(table: Columns, keys: dict[Any, str], ids: list[Any]) -> list[Any]:
    """Return a column of Unix times, compact dates or step numbers, or an empty list."""
    numeric = [name for name in keys if len(table) > 1 and table.is_numeric(name)]
    for name in numeric:
        if _UNIX_NAME.search(keys[name]) and parse_unix_times(table.read_numbers(name)):
            return [name]
    first_cells = {name: str(table[name][0]) for name in numeric}
    for name in filter(lambda name: _MONTH_YEAR.fullmatch(first_cells[name]), numeric):
        if convert_decimal_periods(table.read_numbers(name))[0] > 1e5:
            return [name]
    counters = [name for name in numeric if _COMPACT_DATE.fullmatch(first_cells[name])]
    # Of columns such as t and T, only the first is a counter.
    first_names = {keys[name]: name for name in reversed(numeric)}
    counters += [name for key, name in first_names.items() if _COUNTER_NAME.fullmatch(key)]
    codes = _find_id_candidates(table, [name for name in keys if counters and name not in counters])
    text_names = [name for name in codes if name not in numeric]
    # If further ids make a counter monotonic, the table has several interleaved series.
    for extra_ids, name in product([[], *([name] for name in codes), text_names], counters):
        ranks = [group_rows(table, ids).codes, *map(codes.__getitem__, extra_ids)]
        groups = Groups(ranks, table.row_count)
        if _is_ordered(table, name, groups):
            if not extra_ids:
                return [name]
            if 3 * len(groups.first_rows) <= table.row_count:
                raise _create_id_error(table, extra_ids[0], table.source.ignore_times_hint)
    return []


def _matches_majority(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return 2 * sum(map(bool, map(pattern.fullmatch, cells))) > len(cells)


def _has_repeats(table: Columns, name: Any, ids: list[Any]) -> bool:
    codes = pd.factorize(to_pandas(table[name]), use_na_sentinel=False)[0]
    return len(Groups([group_rows(table, ids).codes, codes], len(codes)).bounds) <= len(codes)


def _match_fields(keys: dict[Any, str], fields: Sequence[str]) -> dict[Any, str]:
    """Return `fields` by the name of a distinct column for each, up to the first that has none."""
    matched: dict[Any, str] = {}
    for field in fields:
        names = [name for name in keys if re.fullmatch(_FIELD_NAMES[field], keys[name])]
        if not (names := [name for name in names if name not in matched]):
            break
        matched[min(names, key=lambda name: keys[name] != field)] = field
    return matched


def _match_components(keys: dict[Any, str]) -> dict[Any, str]:
    """Return the fields of a year and its subdivisions, such as year, month, day and hour."""
    for fields in _DATE_FIELDS:
        clock_fields = _CLOCK_FIELDS if fields[-1] in ("day", "doy") else ()
        if len(matched := _match_fields(keys, ("year", *fields, *clock_fields))) > len(fields):
            return matched
    return {}


def _find_clock(
    table: Columns, date: Any, keys: dict[Any, str], clocks: list[Any], ids: list[Any]
) -> list[Any]:
    """Return the columns with the time of day, if `date` has none and requires one."""
    fields = list(_match_fields({name: keys[name] for name in keys if name != date}, _CLOCK_FIELDS))
    clocks = [name for name in clocks if name != date]
    cells = [cell.removesuffix(" 00:00:00") for cell in table.sample_text(date)]
    is_day = _matches_majority(DATE_LIKE, cells) or _matches_majority(_COMPACT_DATE, cells)
    is_day = is_day and ":" not in "".join(cells)
    if is_day and fields and fields[0] in clocks:
        return fields[:1]
    fields = fields if fields and _matches_majority(_HOUR, table.sample_text(fields[0])) else []
    if not (is_day and (fields or clocks) and _has_repeats(table, date, ids)):
        return []
    if len(clocks) > 1:
        hint = f"specify {quote_text(date)} and one with {table.source.format_option('time')}"
        raise ValueError(f"{table.source.name} has times of day in {format_names(clocks)}: {hint}")
    return clocks or fields


def _is_ordered(table: Columns, name: Any, groups: Groups) -> bool:
    """Return whether column `name` is monotonic in each group. Years need only be distinct."""
    values = table.read_numbers(name)
    if split_words(name).endswith("year"):
        groups.sort(values)
    gaps = groups.compute_gaps(values)
    return bool(gaps.size) and bool((gaps > 0).all() or (gaps < 0).all())


def check_duplicate_times(table: Columns, roles: Roles, groups: Groups, times: Times) -> None:
    """Raise ValueError if duplicate times indicate a long table with an unspecified id column."""
    instants, length = times.instants, len(times)
    groups.sort(instants)
    distinct_count = length - int(np.count_nonzero(groups.compute_gaps(instants) == 0))
    if distinct_count == length:
        return
    names = [name for name in roles.others if len(roles.values) > 1 or name not in roles.values]
    keys = pd.DataFrame({"group": groups.codes, "time": instants})
    for name, codes in _find_id_candidates(table, names).items():
        resolved_count = len(keys.assign(id=codes).drop_duplicates()) - distinct_count
        # A short series beside a long one repeats few times, but most of its own.
        minority_count = length - np.bincount(codes).max()
        is_short = not table.is_numeric(name) and resolved_count >= max(5, minority_count / 2)
        if is_short or resolved_count > distinct_count / 3:
            hint = f", or {table.source.format_option('step')} to average them"
            raise _create_id_error(table, name, hint)


def _find_id_candidates(table: Columns, names: list[Any]) -> dict[Any, Any]:
    """Return the codes of the columns whose values repeat, text columns first."""
    cells = {name: table.read_text(name) for name in names if not table.is_numeric(name)}
    cells |= {name: to_pandas(table[name]) for name in names if name not in cells}
    codes = {name: pd.factorize(cells[name], use_na_sentinel=False)[0] for name in cells}
    return {name: codes[name] for name in codes if 0 < codes[name].max() < table.row_count // 2}


def _create_id_error(table: Columns, name: Any, hint: str) -> ValueError:
    hint = f"add {table.source.format_option('id', quote_text(name))} for one series per id{hint}"
    return ValueError(f"{table.source.name} repeats its times for each {quote_text(name)}: {hint}")


def read_time_columns(table: Columns, names: list[Any], order: Any, allow_unix: bool) -> Times:
    """Read the times in one column, or split across several."""
    if len(names) > 1:
        with table.source.locate_errors(names[0]):
            return parse_dates(*_join_components(table, names, order), table.source)
    times = table.read_times(names[0], order)
    if allow_unix and not times.is_dated and _UNIX_NAME.search(split_words(names[0])):
        return parse_unix_times(times.values) or times
    return times


def has_descending_labels(table: Columns, name: Any, rows: Any) -> bool:
    """Return whether `rows` have periods that are not dates, such as 01-Mar, newest first."""
    if not table.is_numeric(name):
        return are_labels_descending(table.read_text(name).take(rows))
    numbers = pd.to_numeric(to_pandas(table[name]).take(rows), errors="coerce")
    return find_yearless_direction(numbers.to_numpy(float, na_value=np.nan)) < 0


def _join_components(table: Columns, names: list[Any], order: Any) -> tuple[pd.Series[str], Any]:
    """Return the columns `names` as one text, such as "2024 w05" or "2024 01 31 09:00"."""
    keys = {name: split_words(name) for name in names}
    fields = _match_components(keys) or _match_fields(keys, _CLOCK_FIELDS)
    text, *parts = (table.read_text(name).str.strip().str.removesuffix(".0") for name in names)
    text = text.str.removesuffix(" 00:00:00")
    for field, cells in zip(map(fields.get, names[1:]), parts, strict=True):
        cells = cells.str.removeprefix("0 days ")
        if field in ("doy", "week", "quarter"):
            text += f" {field[0]}" + cells.str.lstrip("QqWw")
        elif field == "hour" and cells.str.isdecimal().all():
            is_compact = cells.str.len().max() > 2  # 930 is 09:30.
            cells = cells.str.zfill(4) if is_compact else cells.str.zfill(2) + "00"
            text += " " + cells.str[:-2] + ":" + cells.str[-2:]
        elif field == "minute":
            text = text.str.removesuffix("00") + cells.str.zfill(2)
        else:
            text += (":" if field == "second" else " ") + cells.str.zfill(2)
    return text, "ymd" if fields.get(names[0]) == "year" else order
