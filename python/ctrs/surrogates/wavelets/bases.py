"""Basis functions that define the shape of the atoms."""

from collections.abc import Callable
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np
import pywt

from ctrs._core.validation import Array

type WaveletName = Literal["haar", "db2", "db3", "db4"]
type BasisName = Literal["bell", "spike"] | WaveletName

WAVELETS: tuple[WaveletName, ...] = ("haar", "db2", "db3", "db4")
BASIS_NAMES: tuple[BasisName, ...] = ("bell", "spike", *WAVELETS)

# (support_radius, squaring_count) of `_evaluate_peak`, by dimension count.
# Wide, overlapping atoms fit a feature at any position, but are expensive in 2 or 3 dimensions.
_PEAK_PARAMETERS = {
    "bell": {1: (4.5, 3), 2: (2.5, 2), 3: (2.0, 2)},
    "spike": {1: (8.0, 2), 2: (2.0, 1), 3: (2.0, 1)},
}


class Basis(NamedTuple):
    """A univariate function that is zero outside [−`support_radius`, `support_radius`]."""

    name: BasisName
    shape: Callable[[Array], Array]  # Evaluates the function, and may overwrite its argument.
    support_radius: float

    @property
    def phase(self) -> float:
        """Offset of an atom's centre in its cell, chosen so that its support ends on the grid."""
        return self.support_radius % 1


def create_basis(name: BasisName, dimensions: int) -> Basis:
    """Create the univariate factor of the tensor-product basis `name`.

    Haar and Daubechies use the wavelet in 1 dimension and the scaling function otherwise, because
    a product of wavelets cannot represent variation along a single axis.
    """
    if name in _PEAK_PARAMETERS:
        support_radius, squaring_count = _PEAK_PARAMETERS[name][dimensions]
        magnitude = np.square if name == "bell" else np.abs
        return Basis(
            name, partial(_evaluate_peak, magnitude, support_radius, squaring_count), support_radius
        )
    if name == "haar":
        return Basis(name, _evaluate_haar if dimensions == 1 else _evaluate_box, 0.5)
    support_radius = pywt.Wavelet(name).dec_len / 2 - 0.5
    return Basis(name, partial(_evaluate_daubechies, name, dimensions == 1), support_radius)


def _evaluate_peak(
    magnitude: np.ufunc, support_radius: float, squaring_count: int, t: Array
) -> Array:
    """Evaluate (1 − `magnitude(t / support_radius)`)₊ to the power 2^`squaring_count`.

    This approximates a Gaussian or a two-sided exponential, with compact support.
    """
    magnitude(t, out=t)
    t *= -1 / magnitude(support_radius)
    t += 1
    np.maximum(t, 0, out=t)
    for _ in range(squaring_count):
        t *= t
    return t


def _evaluate_box(t: Array) -> Array:
    return ((t >= -0.5) & (t < 0.5)).astype(float)


def _evaluate_haar(t: Array) -> Array:
    return np.where(t < 0, 1.0, -1.0) * _evaluate_box(t)


def _evaluate_daubechies(name: str, is_wavelet: bool, t: Array) -> Array:
    return np.interp(t, *_tabulate_daubechies(name, is_wavelet), left=0, right=0)


@cache
def _tabulate_daubechies(name: str, is_wavelet: bool) -> tuple[Array, Array]:
    scaling, detail, t = pywt.Wavelet(name).wavefun(level=10)
    values = detail if is_wavelet else scaling
    return t - t[-1] / 2, values / np.abs(values).max()
