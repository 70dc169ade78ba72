"""Format names and counts for error messages."""

from collections.abc import Sequence


def quote_text(name: object) -> str:
    """Return `name` quoted, truncated to 60 characters, and with control characters escaped."""
    text = str(name)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_names(names: Sequence[object], max_count: int = 12) -> str:
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(map(quote_text, names[:max_count])) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
