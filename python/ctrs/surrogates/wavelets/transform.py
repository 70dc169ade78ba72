"""The wavelet transform of evenly spaced values, as averages and details."""

from typing import NamedTuple

import numpy as np
import pywt
from numpy.typing import ArrayLike

from ctrs._core.validation import Array, check_numbers
from ctrs.surrogates.wavelets.bases import WAVELETS, WaveletName

# Boundary mode: periodic extension. An odd length is padded by repeating the last value.
_BOUNDARY = "periodization"


class Decomposition(NamedTuple):
    """The result of `decompose`.

    Attributes
    ----------
    average : float
    details : list of ndarray
        One for each resolution, from the coarsest to the finest.
    length, wavelet
        The length of the input, and the wavelet's name.

    Examples
    --------
    >>> decompose([1, 3, 2, 6]).reconstruct().round(9)
    array([1., 3., 2., 6.])
    """

    average: float
    details: list[Array]
    length: int
    wavelet: WaveletName

    def reconstruct(self) -> Array:
        """Invert the transform and return the original values."""
        values = np.array([self.average])
        for detail in self.details:
            values = np.sqrt(2) * pywt.idwt(values[: len(detail)], detail, self.wavelet, _BOUNDARY)
        return values[: self.length]


def decompose(values: ArrayLike, wavelet: WaveletName = "haar") -> Decomposition:
    """Recursively split `values`, of any length, into pairwise averages and details. O(n).

    Parameters
    ----------
    values : array, (n,)
    wavelet : "haar", "db2", "db3" or "db4"

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> decompose([9, 7, 3, 5]).details[-1].round(9)
    array([ 1., -1.])
    """
    if wavelet not in WAVELETS:
        raise ValueError(f"wavelet must be one of {', '.join(WAVELETS)}; got {wavelet!r}")
    averages = np.array(check_numbers(values, "values"))
    if averages.ndim != 1 or not averages.size:
        raise ValueError(f"values must be a non-empty 1-D array; got shape {averages.shape}")
    length, details = len(averages), []
    while len(averages) > 1:
        averages, detail = pywt.dwt(averages / np.sqrt(2), wavelet, _BOUNDARY)
        details.append(detail)
    return Decomposition(float(averages[0]), details[::-1], length, wavelet)
