"""Adaptive wavelet surrogates, for jumps, fronts and bursts: see docs/methods/wavelets.md."""

from ctrs.surrogates.wavelets.denoising import denoise
from ctrs.surrogates.wavelets.models import MultiFidelityWavelet, WaveletRegressor
from ctrs.surrogates.wavelets.regions import Region
from ctrs.surrogates.wavelets.surrogate import Coefficients
from ctrs.surrogates.wavelets.transform import Decomposition, decompose

__all__ = [
    "Coefficients",
    "Decomposition",
    "MultiFidelityWavelet",
    "Region",
    "WaveletRegressor",
    "decompose",
    "denoise",
]
