"""Parsing of the `holidays` argument into dates and name codes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ctrs._core.formatting import format_names, quote_text
from ctrs.io.times import DAY, Ints, Times


@dataclass(frozen=True, eq=False)
class Holidays:
    days: Ints  # Days since the Unix epoch.
    name_codes: Ints  # Per day; holidays with the same name have the same code.


def read_holidays(specification: Any, years: range) -> Holidays:
    """Parse a code such as "US" or "DE-BY", a sequence of dates, or a date-to-name mapping."""
    if isinstance(specification, str):
        specification = _load_country_holidays(specification)
    if isinstance(specification, Mapping):
        for year in years:  # The holidays package populates a year on first lookup.
            specification.get(pd.Timestamp(year, 1, 1).date())
        # Strip suffixes, so that "Christmas Day (observed)" maps to "Christmas Day".
        days, names = (
            _parse_days(list(specification)),
            [re.sub(r" \(.*", "", str(name)) for name in specification.values()],
        )
        return Holidays(days, pd.factorize(np.array(names, dtype=object))[0])
    if hasattr(specification, "columns") or not np.iterable(specification):
        raise TypeError(
            "holidays must be a country's code, dates, or a mapping from dates to names; "
            f"got {type(specification).__name__}"
        )
    days = np.unique(_parse_days(list(specification)))
    dates = pd.DatetimeIndex(days.astype("M8[D]"))
    return Holidays(days, pd.factorize(dates.month * 100 + dates.day)[0])


def get_declared_holidays(data: Any, step: Any = None) -> Any:
    """Return the holidays of a custom business offset in `step` or the index of `data`, or None."""
    offset = getattr(getattr(data, "index", None), "freq", None) if step is None else step
    return getattr(offset, "holidays", None) or None


def _load_country_holidays(code: str) -> Mapping[Any, str]:
    """Load the calendar of `code`, in any letter case, with names that ignore the locale."""
    import holidays

    entity_code, _, region = code.partition("-")
    try:
        entity = holidays.country_holidays(entity_code.upper())
    except NotImplementedError, TypeError:  # TypeError: a constant of the package, such as "MAY".
        raise ValueError(
            f"holidays has no calendar for {quote_text(code)}: "
            "expected a code such as US, GB-ENG or NYSE"
        ) from None
    regions = {
        name.casefold(): name for name in (*entity.subdivisions_aliases, *entity.subdivisions)
    }
    if region and region.casefold() not in regions:
        raise ValueError(
            f"holidays has no calendar for {quote_text(code)}: "
            f"the valid regions are [{format_names(entity.subdivisions)}]"
        )
    language = "en_US" if "en_US" in entity.supported_languages else entity.default_language
    return type(entity)(subdiv=regions.get(region.casefold()), language=language)


def _parse_days(dates: list[Any]) -> Ints:
    parsed = pd.DatetimeIndex(pd.to_datetime(dates, format="ISO8601", errors="coerce"))
    for index in np.flatnonzero(parsed.isna())[:1]:
        raise ValueError(
            f"holidays has invalid date {quote_text(dates[index])}; "
            "expected a date such as 2024-12-25"
        )
    return (Times.from_pandas(parsed).values // DAY).astype(np.intp)
