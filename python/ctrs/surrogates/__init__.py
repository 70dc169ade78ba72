"""Surrogate models of a simulator: Gaussian processes and adaptive wavelets."""
