"""Resolution of the inputs, outputs and labels that a caller selects by name or by position."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from ctrs._core.validation import Columns

type Selector = int | str  # An index or a name.


def resolve_index(
    selector: Selector, names: tuple[str, ...] | None, count: int, parameter_name: str
) -> int:
    """Return the index among `count` columns of the one that `selector` identifies."""
    if isinstance(selector, str) and names and selector in names:
        return names.index(selector)
    if isinstance(selector, Integral) and 0 <= selector < count:
        return int(selector)
    alternatives = f" or one of {list(names)}" if names else ""
    raise ValueError(
        f"{parameter_name} must be from 0 to {count - 1}{alternatives}; got {selector!r}"
    )


def get_input_names(columns: Columns) -> tuple[str, ...]:
    """Return the names of the inputs, or "x0", "x1", … as in a study with plain bounds."""
    return columns.names or tuple(f"x{index}" for index in range(columns.input_count))


def format_input_name(columns: Columns, index: int) -> str:
    return f"input {get_input_names(columns)[index]!r}"


def index_by_input(entries: Any, columns: Columns, parameter_name: str) -> dict[int, Any]:
    """Key `entries` by input index. They are some inputs' by name, or all inputs' in order."""
    names = get_input_names(columns)
    if isinstance(entries, Mapping) or hasattr(entries, "to_dict"):
        entries = dict(entries)
        if unknown := [name for name in entries if name not in names]:
            raise ValueError(
                f"{parameter_name} has unknown inputs {unknown}; expected any of {list(names)}"
            )
        return {names.index(name): entry for name, entry in entries.items()}
    if not hasattr(entries, "__len__") or len(entries) != len(names):
        raise ValueError(
            f"{parameter_name} must be a dict by name, or have an entry for each of "
            f"{len(names)} inputs"
        )
    return dict(enumerate(entries))


def find_label_code(label: Any, columns: Columns, index: int) -> int:
    """Return the code of `label` in a categorical input. A study stores options as strings."""
    labels = columns.categories[index]
    for candidate in (label, str(label)):
        if candidate in labels:
            return labels.index(candidate)
    raise ValueError(
        f"{format_input_name(columns, index)} has the labels {list(labels)}; got {label!r}"
    )
