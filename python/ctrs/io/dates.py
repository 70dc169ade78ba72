"""Parsing of text and numbers as dates.

pandas parses ISO 8601. For other text it would infer one format from the first cell, and so guess
the order of day and month. Here each distinct date is parsed in every order instead.
"""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ctrs.io.source import CellError, Source
from ctrs.io.times import DAY, ONE_DAY, SECOND, Floats, Times, to_dates

DATE_ORDERS = ("dmy", "mdy", "ymd")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_QUARTER = r"(?:[1-4]q[-' ]?|q[1-4][-' ]+)(?:\d\d|\d{4})"  # Such as 4Q19 or Q4 '19.
DATE_LIKE = re.compile(
    r"(?i)(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{4}[-/]\d\d?|\d\d?[-/]\d{4}|\d{8}(?=[ T]\d)"
    rf"|\d{{4}}[- ]?[qwm]\d\d?|{_QUARTER}|(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}[- ])?{_MONTH}"
    rf"[- ](?:\d\d?,? )?\d{{2,4}}|\d{{4}}[- ]{_MONTH})(?:,?[ T]\d[\d:.+\-/ a-z]*)?"
)
CLOCK_LIKE = re.compile(r"(?i)(?:0 days )?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?")

_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
    r"(?: ?(?P<utc>Z|UTC|GMT)| [A-Z]{2,3}T\b)?"  # Other abbreviations, such as CST, are ambiguous.
    r"(?: ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?(?!\d)"
)
# A quarter, week or day of the year, such as 2024Q1, 2024-W05, 2024 d366, W05 2024 or 4Q19.
_PERIOD = re.compile(rf"\d{{4}}\W*[qwd] ?\d{{1,3}}|[qw]\d\d?\W+\d{{4}}|{_QUARTER}")
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_FILLER = re.compile(f"{_WEEKDAY}|st|nd|rd|th|of|at|[tm年月日년월일]")
_PERIOD_WORD = re.compile(
    rf"\d{{1,4}}|{_MONTH}|{_FILLER.pattern}"
    "|[dhpqswy]|[cf]y|[ck]w|wk|qtr|day|week|quarter|period|year"
)
_CALENDAR_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun"
_MAX_FUTURE_YEARS = 10  # A two-digit year further in the future belongs to the previous century.
_CHUNK_ROWS = 2**15


def parse_dates(cells: pd.Series[str], order: str | None, source: Source) -> Times:
    """Parse `cells`. `order` is one of `DATE_ORDERS`, and is required if they are ambiguous."""
    if ISO_DATE.match(cells.iloc[0]) and not cells.isin(["now", "today"]).any():
        with suppress(ValueError):  # pandas rejects UTC offsets that vary.
            dates = pd.DatetimeIndex(pd.to_datetime(cells, format="ISO8601"))
            if not dates.hasnans:
                return Times.from_pandas(dates)
    days, clocks = _split_cells(cells)
    clock, offsets = np.array(list(map(_parse_time_of_day, clocks.categories))).T
    starts = _select_interpretation(_parse_days(days.categories, order), days.codes, cells, source)
    has_two_clocks = (clock > 0)[clocks.codes] & (starts % DAY > 0)[days.codes]
    for row in np.flatnonzero(np.isnan(clock)[clocks.codes] | has_two_clocks)[:1]:
        raise CellError(row, cells.iloc[row], "has an invalid time of day")
    is_local = np.isnan(offsets)[clocks.codes]
    for row in np.flatnonzero(is_local != is_local[0])[:1]:
        reason = f"has {'no' if is_local[row] else 'a'} UTC offset, unlike the times above it"
        raise CellError(row, cells.iloc[row], reason)
    if re.fullmatch(r"\D*\d\d?\D*", str(days[0])):  # "Jan 24" may be a month or a day.
        gaps = np.abs(np.diff(pd.unique(starts // DAY)))
        if not gaps.size or np.median(gaps) >= 365:
            reason = f"requires a four-digit year; {source.invalid_times_hint}"
            raise CellError(0, cells.iloc[0], reason)
    values = starts[days.codes]
    for rows in _iterate_chunks(len(values)):
        values[rows] += clock[clocks.codes[rows]]
    return Times(values, True, None if is_local[0] else offsets[clocks.codes])


def parse_numeric_times(numbers: Floats, words: str, order: str | None, source: Source) -> Times:
    """Parse numbers such as 202452 or 31012024 as dates, if they are. `words` names the column."""
    numbers = convert_decimal_periods(numbers) if (numbers % 1).any() else numbers
    # As numbers, 27.02, 28.02, 01.03 would be sorted wrongly, and 02.28, 03.01 would have a gap.
    if find_yearless_direction(numbers) and np.ptp(numbers // 1) and np.ptp(numbers % 1) > 0.005:
        raise CellError(0, f"{numbers[0]:05.2f}", f"has no year; {source.invalid_times_hint}")
    if (numbers % 1).any() or not 1e4 <= numbers.min() <= numbers.max() < 1e14:
        return Times(numbers)
    codes, distinct = pd.factorize(numbers.astype(np.int64))
    scale = 10 ** (len(str(distinct[0])) - 4)
    years, periods = np.divmod(distinct, scale)
    letter, max_period = {10: ("q", 4), 100: ("w", 53), 1000: ("d", 366)}.get(scale, ("", 0))
    may_be_month = scale == 100 and not re.search("week|wk", words)
    is_period = (12 if may_be_month else 1) < periods.max() <= max_period
    # Without a period, only 202401, 20240131 and so on are dates.
    if years.min() >= 1800 and years.max() < 2200 and (is_period or len(str(scale)) % 2):
        prefix = f"-{letter}" if is_period else ""
        texts = [f"{text[:4]}{prefix}{text[4:]}" for text in distinct.astype(str)]
        try:
            return parse_dates(pd.Series(texts).take(codes), "ymd", source)
        except CellError:
            # As plain numbers, periods would leave a gap at the end of each year.
            if is_period and scale > 10 and np.ptp(years):
                raise
    if "date" in words.split() and 1e5 <= distinct.max() < 1e8:
        digits = [str(number).zfill(6 if distinct.max() < 1e6 else 8) for number in distinct]
        texts = [f"{text[:2]}/{text[2:4]}/{text[4:]}" for text in digits]
        if not all(np.isnan(starts).any() for starts in _parse_days(texts, order).values()):
            return parse_dates(pd.Series(texts).take(codes), order, source)
    return Times(numbers)


def convert_decimal_periods(numbers: Floats) -> Floats:
    """Convert 2024.4 to 20244, and 2024.12 or 12.2024 to 202412. Return other numbers unchanged."""
    for factor, period_count in ((10, 4), (100, 12)) if 1800 < numbers[0] < 2200 else ():
        scaled = np.round(numbers * factor, 6)
        if set(scaled % factor) == set(range(1, period_count + 1)) and np.ptp(numbers // 1):
            return scaled
    months, years = np.divmod(np.round(numbers * 1e4, 6), 1e4)
    is_valid = np.isin(months, range(1, 13)) & np.isin(years, range(1900, 2100))
    # 1.2013, 1.2014 may be exchange rates, and 1.2, 2.2 are not months of the year 2000.
    is_month_year = is_valid.all() and np.ptp(months) and (years % 100).any()
    return 100 * years + months if is_month_year else numbers


def find_yearless_direction(numbers: Floats) -> int:
    """Return 1 or -1 if `numbers` are days or months, such as 31.01, that ascend or descend."""
    labels = pd.unique(numbers[:1000]).round(5)
    if len(labels) < 3 or (labels != labels.round(2)).any() or not (labels % 1).any():
        return 0
    for pattern, max_days in (("%d.%m", 31), ("%m.%d", 31), ("%m.%y", 92), ("%y.%m", 92)):
        year, code = ("", "") if "%y" in pattern else (" 2000", " %Y")  # 29.02 needs a leap year.
        texts = [f"{label:05.2f}{year}" for label in labels]
        dates = pd.to_datetime(texts, format=pattern + code, errors="coerce")
        gaps = np.diff(dates.to_numpy()) / ONE_DAY
        steps = np.sign(gaps) * (np.abs(gaps) <= max_days)
        is_regular = np.isclose(gaps, np.median(gaps), rtol=0.12).mean() > 0.5  # False for NaN.
        if is_regular and abs(steps.mean()) > 0.7:
            return int(np.sign(steps.mean()))
    return 0


def parse_unix_times(numbers: Floats) -> Times | None:
    """Parse seconds, or ms, µs or ns, since 1970. Return None unless all lie in 1990 to 2100."""
    for scale in (1.0, 1e3, 1e6, 1e9):
        if 6.3e8 * scale <= numbers.min() and numbers.max() <= 4.1e9 * scale:
            return Times(np.round(numbers * SECOND / scale), True, np.zeros(len(numbers)))
    return None


def are_labels_descending(labels: Iterable[str]) -> bool:
    """Return whether `labels` are dates or periods, such as 01-Mar or Week 12, newest first."""
    rows = []
    for label in labels:
        day = re.sub(rf"^{_WEEKDAY}\W+(?=\w+\W+\w)", "", _CLOCK.sub("", label).lower())
        tokens, clock = _TOKEN.findall(day), _CLOCK.search(label)
        if tokens and all(map(_PERIOD_WORD.fullmatch, tokens)):
            rows.append(
                [*map(_rank_token, tokens), _parse_time_of_day(clock[0] if clock else "")[0]]
            )
    # Where only one field changes, its sign is the direction, whatever the order of the fields.
    # The time of day, which is last, counts only within a day.
    steps = ([b - a for a, b in zip(*pair, strict=False)] for pair in pairwise(rows))
    changes = (list(filter(None, step[:-1])) or list(filter(None, step)) for step in steps)
    is_decrease = [change[0] < 0 for change in changes if len(change) == 1]
    return 3 * sum(is_decrease) >= 2 * len(is_decrease) > 0  # A cyclic field increases as it wraps.


def _rank_token(token: str) -> int:
    """Return a sort key for a number or a calendar name. The last days of all months are equal."""
    if token.isdecimal():
        return 28 if 28 <= int(token) <= 31 else int(token)
    return _CALENDAR_NAMES.find(token[:3]) if len(token) > 2 else -1


def _iterate_chunks(row_count: int) -> Iterable[slice]:
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS))


def _split_cells(cells: pd.Series[str]) -> tuple[pd.Categorical[str], pd.Categorical[str]]:
    """Return the dates and the times of day, with categories in order of appearance."""

    def encode_cells(extract: Callable[[Any], Any]) -> pd.Categorical[str]:
        """Encode in chunks, which bounds the memory."""
        indices: dict[str, int] = {}
        codes = np.empty(len(cells), np.int32)
        for rows in _iterate_chunks(len(cells)):
            chunk_codes, texts = pd.factorize(extract(cells.iloc[rows]))
            text_codes = [indices.setdefault(text, len(indices)) for text in texts.tolist()]
            codes[rows] = np.take(text_codes, chunk_codes)
        return pd.Categorical.from_codes(codes, pd.Index(list(indices)))

    match = _CLOCK.search(cells.iloc[0])
    # If all cells have the layout of the first, slicing is much faster than searching each.
    start = match.start() if match else 1000
    days, clocks = encode_cells(lambda x: x.str[:start]), encode_cells(lambda x: x.str[start:])
    has_clocks = all(_CLOCK.fullmatch(text) for text in clocks.categories if text or match)
    if has_clocks and not days.categories.str.contains(r":|\d$" if match else ":").any():
        return days, clocks
    days = encode_cells(lambda x: x.astype("category").str.replace(_CLOCK, " ", n=1, regex=True))
    pattern = re.compile(rf"(?s)^(?:.*?({_CLOCK.pattern}))?.*")  # Group 1 is the time of day.
    return days, encode_cells(
        lambda x: x.astype("category").str.replace(pattern, r"\1", regex=True)
    )


def _parse_days(days: Any, order: str | None) -> dict[str, Floats]:
    """Return the microseconds since 1970 of `days` in each field order, with NaN where invalid."""

    def parse_days(parse: Callable[..., datetime], *arguments: Any) -> Floats:
        starts = np.full(len(days), math.nan)
        for index, day in enumerate(days):
            with suppress(ValueError, IndexError, OverflowError):
                start = parse(day.strip().lower(), *arguments)
                starts[index] = (start - datetime(1970, 1, 1)) / timedelta(microseconds=1)
        return starts

    if _PERIOD.fullmatch(days[0].strip().lower()):
        # Weeks are ISO weeks, unless only epidemiological weeks, from Sunday, have their week 53.
        candidates = parse_days(_parse_period, 0), parse_days(_parse_period, 6)
        return {"": min(candidates, key=lambda starts: np.isnan(starts).sum())}
    names = [order] if order else DATE_ORDERS
    return {name: parse_days(_parse_date, name, bool(order)) for name in names}


def _select_interpretation(
    interpretations: dict[str, Floats], codes: Any, cells: pd.Series[str], source: Source
) -> Floats:
    """Return the unique interpretation that parses every day, or raise `CellError`."""
    complete = {name: days for name, days in interpretations.items() if not np.isnan(days).any()}
    if not complete:
        masks = (np.isnan(days)[codes] for days in interpretations.values())
        is_invalid = min(masks, key=lambda mask: (mask.sum(), -mask.argmax()))
        row = is_invalid.argmax()
        reason = "cannot be read as a date" if cells.iloc[row].strip() else "is not a time"
        hint = f"correct or delete that {source.row_noun}"
        hint = source.invalid_times_hint if is_invalid.mean() > 0.5 else hint
        raise CellError(row, cells.iloc[row], f"{reason}; {hint}")
    # 13/01/24, 14/01/24 are days of one year, not the same day in the years 2013 and 2014.
    if "ymd" in complete and np.ptp(complete["ymd"]) > min(map(np.ptp, complete.values())):
        del complete["ymd"]
    first = next(iter(complete.values()))
    for code in np.flatnonzero(np.any([first != days for days in complete.values()], axis=0))[:1]:
        choices = " or ".join(
            f"{to_dates(days, 'D')[code]} ({source.format_choice('date_order', name)})"
            for name, days in complete.items()
        )
        row = (codes == code).argmax()
        raise CellError(row, cells.iloc[row], f"is ambiguous in day and month: it may be {choices}")
    return first


def _parse_time_of_day(text: str) -> tuple[float, float]:
    """Return the time of day and the UTC offset in microseconds; NaN if invalid or absent."""
    match = _CLOCK.fullmatch(text)
    if match is None:
        return 0.0, math.nan
    part = match.groupdict("0")
    hour, minute = int(part["hour"]), int(part["minute"])
    second = float(part["second"].replace(",", "."))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"] in "Pp")
    clock = round((3600 * hour + 60 * minute + second) * SECOND)
    offset = int(part["sign"] + "1") * (60 * int(part["hours"]) + int(part["minutes"])) * 60e6
    is_valid = minute < 60 and second < 61 and clock <= DAY and int(part["hours"]) <= 14
    return clock if is_valid else math.nan, offset if match["sign"] or match["utc"] else math.nan


def _parse_date(text: str, order: str, is_order_explicit: bool) -> datetime:
    tokens = [token for token in _TOKEN.findall(text) if not _FILLER.fullmatch(token)]
    month = ["sep" if token == "sept" else token for token in tokens if not token.isdecimal()]
    numbers: list[str] = []
    for token in filter(str.isdecimal, tokens):  # 20240131T1530 splits into five numbers.
        is_compact = len(token) % 2 == 0 and len(token) > (4 if len(numbers) < 3 else 2)
        numbers += re.findall(".." if numbers else "^....|..", token) if is_compact else [token]
    if numbers and len(numbers[0]) == 4:
        order = "ymd"
    elif not is_order_explicit and (month or "." in text[:3]):  # 5 Jan 24 and 05.01.24 are dmy.
        order = "dmy"
    order = order.replace("m", "") if month else order
    if len(numbers) < len(order):
        order = order.replace("d", "")
        if not month and max(map(len, numbers), default=0) < 4:  # The year of 01/02 is ambiguous.
            raise ValueError(text)
    fields = dict(zip(order, numbers[: len(order)], strict=True))
    clock = list(map(int, numbers[len(order) :]))
    if len(month) > 1 or len(clock) > 3:
        raise ValueError(text)
    if month:
        fields["m"] = str(datetime.strptime(month[0], "%B" if len(month[0]) > 3 else "%b").month)
    return datetime(_parse_year(fields["y"]), int(fields["m"]), int(fields.get("d", 1)), *clock)  # type: ignore[arg-type]


def _parse_year(digits: str) -> int:
    if len(digits) not in (2, 4):
        raise ValueError(digits)
    latest = date.today().year + _MAX_FUTURE_YEARS
    return latest - (latest - int(digits)) % 100 if len(digits) == 2 else int(digits)


def _parse_period(text: str, first_weekday: int) -> datetime:
    """Return the start of a quarter ("q"), week ("w") or day of the year ("d")."""
    number, digits = sorted(re.findall(r"\d+", text), key=len)
    year, count = _parse_year(digits), int(number)
    if not _PERIOD.fullmatch(text):
        raise ValueError(text)
    if "q" in text:
        return datetime(year, 3 * count - 2, 1)
    start = datetime(year, 1, 1) + timedelta(count - 1)
    if "w" in text:  # Week 1 contains 4 January, and a week belongs to the year of its 4th day.
        start = datetime(year, 1, 4) + timedelta(weeks=count - 1)
        start -= timedelta((start.weekday() - first_weekday) % 7)
    if (start + timedelta(3 * ("w" in text))).year != year:
        raise ValueError(text)
    return start
