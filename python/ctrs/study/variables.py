"""Variable types, and their mappings to the unit interval."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real as RealNumber
from typing import Any, ClassVar, Self

import numpy as np

from ctrs._core.limits import MAX_MAGNITUDE
from ctrs._core.validation import Array

type Value = float | int | str | bool | None

# Minimum range width relative to the bounds, which leaves thousands of distinct floats.
_MIN_RELATIVE_WIDTH = 1e-12
# Imported values are clipped to this many range widths, to avoid overflow.
_MAX_RELATIVE_OFFSET = 1e6
_MAX_INTEGER = 2**48  # Keeps all integers distinct in the unit interval.


def is_number(value: Any) -> bool:
    return isinstance(value, RealNumber) and not isinstance(value, bool)


def _check_finite(value: Any) -> float:
    if not is_number(value):
        raise TypeError(f"must be a number; got {value!r}")
    if not abs(value) <= MAX_MAGNITUDE:
        raise ValueError(f"must be finite, and within ±{MAX_MAGNITUDE:g}; got {value}")
    return float(value)


def _scale_linear(x: Array, low: float, high: float) -> Array:
    max_offset = _MAX_RELATIVE_OFFSET * (high - low)
    return np.clip(x - low, -max_offset, max_offset) / (high - low)


def _scale_log(x: Array, low: float, high: float) -> Array:
    """Scale to [0, 1], logarithmically if `low` > 0. Extrapolates linearly below `low` / 2."""
    if low <= 0:
        return _scale_linear(x, low, high)
    ratio = np.clip(x, -_MAX_RELATIVE_OFFSET * high, _MAX_RELATIVE_OFFSET * high) / low
    return (np.log(np.maximum(ratio, 0.5)) + np.minimum(2 * ratio - 1, 0)) / np.log(high / low)


@dataclass(frozen=True)
class Real:
    """A real variable in [`low`, `high`].

    All variable types have these methods. `value` is the user-facing value, `x` is its float
    encoding, and `u` is its coordinate in the unit interval.
    """

    kind: ClassVar[str] = "real"
    size: ClassVar[float] = math.inf

    low: float
    high: float

    def __post_init__(self) -> None:
        for bound_name in ("low", "high"):
            object.__setattr__(self, bound_name, _check_finite(getattr(self, bound_name)))
        if not self.high - self.low > _MIN_RELATIVE_WIDTH * max(abs(self.low), abs(self.high)):
            raise ValueError(f"must have low < high; got ({self.low}, {self.high})")

    def check_value(self, value: Any) -> Value:
        """Validate the value of an imported trial, which may lie outside the range."""
        return _check_finite(value)

    def encode_value(self, value: Any) -> float:
        return _check_finite(value)

    def decode_value(self, x: float) -> Value:
        return x

    def contains(self, value: Any) -> bool:
        return self.low <= value <= self.high

    def is_superset(self, other: Variable) -> bool:
        return isinstance(other, Real) and self.contains(other.low) and self.contains(other.high)

    def to_unit(self, x: Array) -> Array:
        return _scale_linear(x, self.low, self.high)

    def from_unit(self, u: Array) -> Array:
        return np.clip(self.interpolate_values(u), self.low, self.high)

    def interpolate_values(self, u: Array) -> Array:
        """Return `from_unit` without its rounding and clipping."""
        return self.low + u * (self.high - self.low)

    def compute_features(self, u: Array, log: bool) -> Array:
        """Return the model's input columns. If `log`, a positive range is log-scaled."""
        if not log or self.low <= 0:
            return u
        return _scale_log(self.interpolate_values(u), self.low, self.high)

    def get_arguments(self) -> list[Value]:
        return [self.low, self.high]


@dataclass(frozen=True)
class Log(Real):
    """A positive variable of a `Space`, sampled uniformly on a log scale.

    Parameters
    ----------
    low, high : float
        The bounds, with 0 < low < high.

    Examples
    --------
    >>> Log(1e-4, 1)
    Log(low=0.0001, high=1.0)
    """

    kind: ClassVar[str] = "log"

    def __post_init__(self) -> None:
        is_numeric = is_number(self.low) and is_number(self.high)
        if (
            not is_numeric
            or not 0 < self.low < self.high * (1 - _MIN_RELATIVE_WIDTH) <= MAX_MAGNITUDE
        ):
            raise ValueError(f"Log needs 0 < low < high; got ({self.low!r}, {self.high!r})")
        super().__post_init__()

    def check_value(self, value: Any) -> Value:
        if _check_finite(value) <= 0:
            raise ValueError(f"must be positive; got {value}")
        return float(value)

    def to_unit(self, x: Array) -> Array:
        logs = np.log(x, where=x > 0, out=np.full(np.shape(x), np.nan))
        return _scale_linear(logs, math.log(self.low), math.log(self.high))

    def from_unit(self, u: Array) -> Array:
        return super().from_unit(np.clip(u, 0, 1))

    def interpolate_values(self, u: Array) -> Array:
        return self.low ** (1 - u) * self.high**u

    def compute_features(self, u: Array, log: bool) -> Array:
        return u


@dataclass(frozen=True)
class Integer:
    """An integer variable over an ascending range. Each value has an equal cell of [0, 1]."""

    kind: ClassVar[str] = "integer"

    values: range

    def __post_init__(self) -> None:
        if not self.values or max(abs(self.values[0]), abs(self.values[-1])) > _MAX_INTEGER:
            raise ValueError(f"must hold at least one number, within ±2**48; got {self.values}")

    @property
    def size(self) -> int:
        return len(self.values)

    def check_value(self, value: Any) -> Value:
        if _check_finite(value) % 1:
            raise ValueError(f"must be an integer; got {value}")
        return int(value)

    def encode_value(self, value: Any) -> float:
        return _check_finite(value)

    def decode_value(self, x: float) -> Value:
        return int(x)

    def contains(self, value: Any) -> bool:
        return value % 1 == 0 and int(value) in self.values

    def is_superset(self, other: Variable) -> bool:
        if not isinstance(other, Integer):
            return False
        return all(map(self.contains, [*other.values[:2], other.values[-1]]))

    def to_unit(self, x: Array) -> Array:
        return _scale_linear(x, *self._cell_bounds)

    def from_unit(self, u: Array) -> Array:
        return self.values.start + self.values.step * _to_cell_index(u, self.size)

    def interpolate_values(self, u: Array) -> Array:
        low, high = self._cell_bounds
        return low + u * (high - low)

    def compute_features(self, u: Array, log: bool) -> Array:
        low, high = self._cell_bounds
        return _scale_log(self.interpolate_values(u), low, high) if log and low > 0 else u

    def get_arguments(self) -> list[Value]:
        return [self.values.start, self.values.stop, self.values.step]

    @property
    def _cell_bounds(self) -> tuple[float, float]:
        return self.values[0] - self.values.step / 2, self.values[-1] + self.values.step / 2


@dataclass(frozen=True)
class Choice:
    """A discrete variable. Numeric options are sorted and `x` is the value; else its index."""

    kind: ClassVar[str] = "choice"

    options: tuple[Value, ...]

    @classmethod
    def from_options(cls, options: Iterable[Any]) -> Self:
        distinct = list(dict.fromkeys(map(check_option, options)))
        if not distinct:
            raise ValueError("must have at least one option")
        numbers: list[Any] = distinct
        return cls(tuple(sorted(numbers) if all(map(is_number, distinct)) else distinct))

    @property
    def size(self) -> int:
        return len(self.options)

    @cached_property
    def ordered(self) -> bool:
        return all(map(is_number, self.options))

    def check_value(self, value: Any) -> Value:
        if not self.contains(check_option(value)):
            raise ValueError(f"must be one of {_format_options(self.options)}; got {value!r}")
        return self.options[self._option_indices[check_option(value)]]

    def encode_value(self, value: Any) -> float:
        """Return the float encoding, or NaN if `value` is not among `options`."""
        return (
            float(self._encodings[self._option_indices[value]])
            if self.contains(value)
            else math.nan
        )

    def decode_value(self, x: float) -> Value:
        return self.options[np.searchsorted(self._encodings, x)]

    def contains(self, value: Any) -> bool:
        return value in self._option_indices

    def is_superset(self, other: Variable) -> bool:
        return isinstance(other, Choice) and all(map(self.contains, other.options))

    def to_unit(self, x: Array) -> Array:
        return np.where(
            np.isnan(x), np.nan, (np.searchsorted(self._encodings, x) + 0.5) / self.size
        )

    def from_unit(self, u: Array) -> Array:
        return self._encodings[_to_cell_index(u, self.size).astype(int)]

    def interpolate_values(self, u: Array) -> Array:
        return np.interp(u * self.size - 0.5, np.arange(self.size), self._encodings)

    def compute_features(self, u: Array, log: bool) -> Array:
        if self.size <= 2:
            return u
        if not self.ordered:
            return (_to_cell_index(u, self.size)[:, None] == self._encodings).astype(float)
        x = self.interpolate_values(u)
        return (_scale_log if log else _scale_linear)(x, self._encodings[0], self._encodings[-1])

    def get_arguments(self) -> list[Value]:
        return list(self.options)

    @cached_property
    def _option_indices(self) -> dict[Value, int]:
        return {option: index for index, option in enumerate(self.options)}

    @cached_property
    def _encodings(self) -> Array:
        return np.array(self.options if self.ordered else range(self.size), float)


Variable = Real | Integer | Choice


def parse_variable(spec: Any) -> Variable:
    """Convert a user's specification. The caller prefixes errors with the variable's name."""
    if isinstance(spec, Variable):
        return spec
    if isinstance(spec, range):
        return Integer(spec if spec.step > 0 else spec[::-1])
    if isinstance(spec, tuple) and spec and all(map(is_number, spec)):
        if len(spec) != 2:
            raise ValueError(f"must be a (low, high) pair, or a list of options; got {spec}")
        return Real(*spec)
    if isinstance(spec, list | tuple) or getattr(spec, "ndim", 0) == 1:
        return Choice.from_options(spec)
    raise TypeError(f"must be a (low, high) tuple, a Log, a range or a list; got {spec!r}")


def restore_variable(kind: str, arguments: Sequence[Any]) -> Variable:
    """Rebuild a variable from its `kind` and `get_arguments()`."""
    if kind == "choice":
        return Choice.from_options(arguments)
    if kind == "integer":
        return parse_variable(range(*arguments))
    return {"real": Real, "log": Log}[kind](*arguments)


def check_option(value: Any) -> Value:
    """Validate an option, and convert it to a type that round-trips through JSON."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is not None and type(value) not in (str, bool, int, float):
        raise TypeError(f"must be a string, a number, a bool or None; got {value!r}")
    if is_number(value):
        _check_finite(value)
    return value


def _to_cell_index(u: Array, size: int) -> Array:
    return np.clip(np.floor(u * size), 0, size - 1)


def _format_options(options: Sequence[Value]) -> str:
    return ", ".join(map(repr, options[:8])) + (", ..." if len(options) > 8 else "")
