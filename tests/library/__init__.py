"""Derivatives of what Numba implements of Python, NumPy and SciPy."""
