"""Cholesky solver for covariance matrices."""

import numpy as np
from scipy.linalg import blas, lapack

from ctrs._core.validation import Array

JITTER = 1e-14  # Variance added to the diagonal, relative to each point's prior variance.


class Cholesky:
    """The factorisation K = L·Lᵀ, with minimal jitter. Modifies the diagonal of `K`.

    If `K` is a Schur complement, `variances` is its diagonal before the subtraction.
    """

    def __init__(self, K: Array, variances: Array | None = None) -> None:
        diagonal = np.einsum("ii->i", K)
        scale = np.abs(diagonal) if variances is None else variances
        jitter = JITTER * max(10.0, np.sqrt(len(K))) * scale
        for _ in range(16):
            diagonal += jitter
            self.factor, failed = lapack.dpotrf(K.T, lower=True)
            if not failed and np.isfinite(self.factor[-1, -1]):
                return
            jitter *= 10
        raise ValueError("Cholesky factorisation failed: covariance is not positive definite")

    def solve_system(self, rhs: Array) -> Array:
        """Return K⁻¹·rhs."""
        return lapack.dpotrs(self.factor, rhs, lower=True)[0]

    def whiten_columns(self, rhs: Array) -> Array:
        """Return L⁻¹·rhs."""
        return blas.dtrsm(1.0, self.factor, rhs, lower=True)

    def whiten_vector(self, rhs: Array) -> Array:
        """Return L⁻¹·rhs for a one-dimensional `rhs`."""
        return blas.dtrsv(self.factor, rhs, lower=True)

    def solve_transposed_factor(self, rhs: Array) -> Array:
        """Return L⁻ᵀ·rhs."""
        return blas.dtrsm(1.0, self.factor, rhs, lower=True, trans_a=True)

    def compute_half_log_determinant(self) -> float:
        return np.log(self.factor.diagonal()).sum()

    def compute_inverse_factor(self) -> Array:
        """Return L⁻¹."""
        return lapack.dtrtri(self.factor, lower=True)[0]

    def compute_inverse_diagonal(self) -> Array:
        root = self.compute_inverse_factor()
        return np.einsum("ij,ij->j", root, root)
