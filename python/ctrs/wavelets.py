"""Public exports of the wavelet models, the wavelet transform and denoising."""

from ctrs.surrogates.wavelets import (
    Coefficients,
    Decomposition,
    MultiFidelityWavelet,
    Region,
    WaveletRegressor,
    decompose,
    denoise,
)

__all__ = [
    "Coefficients",
    "Decomposition",
    "MultiFidelityWavelet",
    "Region",
    "WaveletRegressor",
    "decompose",
    "denoise",
]
