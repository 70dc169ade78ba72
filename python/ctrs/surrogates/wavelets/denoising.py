"""Denoising an evenly spaced signal by translation-invariant wavelet shrinkage."""

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy.fft import fft, irfft, next_fast_len, rfft
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from ctrs._core.validation import Array, check_numbers
from ctrs.io.alignment import check_order, extract_array
from ctrs.surrogates.wavelets.noise import estimate_discrete_noise

_WAVELETS = ("haar", "db2", "sym4", "sym8")
_MAX_DEPTH = 11
_THRESHOLD = 5.0  # Minimum local power of a level, in noise variances.
_RISK_WEIGHT = 150.0  # Effective sample size of the risk when weighting the wavelets.


def denoise(values: ArrayLike) -> Array:
    """Remove white noise from a recorded signal, preserving spikes and jumps. O(n log n).

    Parameters
    ----------
    values : array or Series, (n,)
        Evenly spaced, with NaN for gaps. Dates in a pandas index must be sorted.

    Returns
    -------
    ndarray, (n,)
        The denoised signal, with gaps imputed.

    Examples
    --------
    >>> noisy = np.repeat([0.0, 4.0], 200) + np.random.default_rng(0).normal(0, 0.3, 400)
    >>> noisy[300:303] = np.nan
    >>> np.abs(denoise(noisy)[[199, 200, 301]]).round()
    array([0., 4., 4.])
    """
    check_order(values, "values", allow_descending=True)
    values = extract_array(values)
    if (dtype := np.asarray(values).dtype).kind not in "biufO":
        raise TypeError(f"values must be real numbers; got {dtype}")
    y = np.ma.masked_array(values, dtype=float).filled(np.nan)
    observed = ~np.isnan(y)
    if y.ndim != 1 or not observed.any():
        raise ValueError(f"values must be 1-D with at least one non-NaN value; got shape {y.shape}")
    observed_indices = np.flatnonzero(observed)
    observed_values = check_numbers(np.where(observed, y, 0), "values")[observed_indices]
    y = np.interp(np.arange(len(y)), observed_indices, observed_values)
    if len(observed_indices) < 8 or not (value_range := np.ptp(observed_values)):
        return y
    origin, observed_values = (
        observed_values[0],
        (observed_values - observed_values[0]) / value_range,
    )
    noise = np.median(np.abs(np.diff(observed_values, 3))) / 0.6745 / np.sqrt(20)
    noise = max(
        noise,
        estimate_discrete_noise(observed_indices[:, None].astype(float), observed_values).floor,
    )
    if noise < 1e-12:
        return y
    margin = min(len(y) - 1, 2**_MAX_DEPTH)
    padding = margin, next_fast_len(len(y) + 2 * margin, real=True) - len(y) - margin
    signal, observed = np.pad(
        [(y - origin) / value_range / noise, observed], [(0, 0), padding], "reflect"
    )
    cell_sizes = 2 ** np.arange(min(len(y).bit_length() - 2, _MAX_DEPTH))
    observed_fractions = (
        1.0 if len(observed_indices) == len(y) else uniform_filter1d(observed, 8 * size + 1)
        for size in cell_sizes
    )
    variances: list[Array | float] = [
        0.5 / size / np.maximum(fraction, 0.3)
        for size, fraction in zip(cell_sizes, observed_fractions, strict=True)
    ]
    estimate = None
    for names in (_WAVELETS[::3], _WAVELETS):
        fits = [_shrink_coefficients(signal, variances, name, estimate) for name in names]
        estimates, risks = map(np.array, zip(*fits, strict=True))
        estimate = softmax(-_RISK_WEIGHT * risks) @ estimates
    return origin + value_range * noise * np.asarray(estimate)[margin : margin + len(y)]


def _shrink_coefficients(
    signal: Array, variances: list[Array | float], wavelet: str, pilot_estimate: Array | None
) -> tuple[Array, float]:
    """Shrink the undecimated transform; return the estimate and its Mallows risk.

    `variances` is the noise per level. Each level is thresholded by local power, or Wiener-filtered
    if `pilot_estimate` is given. Filters use the FFT, as `pywt.swt` needs a multiple of 2**levels.
    """
    n, spectrum = len(signal), rfft(signal)
    pilot_spectrum = spectrum if pilot_estimate is None else rfft(pilot_estimate)
    low, high = (fft(taps, n) / np.sqrt(2) for taps in pywt.Wavelet(wavelet).filter_bank[:2])
    lowpass_response, detail_spectrum, dof = np.ones_like(spectrum), np.zeros_like(spectrum), 0.0
    frequencies = np.arange(len(spectrum))
    for level, variance in enumerate(variances):
        frequencies, cell_size = 2 * frequencies % n if level else frequencies, 2**level
        band, lowpass_response = (
            lowpass_response * high[frequencies],
            lowpass_response * low[frequencies],
        )
        details = irfft(band * spectrum, n)
        if pilot_estimate is None:
            power = uniform_filter1d(details**2, 3 * cell_size + 1 | 1, mode="wrap")
            gain = 1 - (_THRESHOLD * variance / np.maximum(power, _THRESHOLD * variance)) ** 2
        else:
            power = np.abs(
                uniform_filter1d(irfft(band * pilot_spectrum, n) ** 2, cell_size | 1, mode="wrap")
            )
            gain = power / (power + variance)
        detail_spectrum += band.conj() * rfft(gain * details)
        dof += gain.mean() / (2 * cell_size)
    estimate = irfft(detail_spectrum + np.abs(lowpass_response) ** 2 * spectrum, n)
    return estimate, np.mean((estimate - signal) ** 2) + 2 * dof
