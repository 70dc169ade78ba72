"""Shared infrastructure: input validation, serialization, atomic writes and BLAS thread limits."""
