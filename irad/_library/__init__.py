"""Derivatives of the library functions that Numba hands to foreign code, or implements with the wrong slopes.

Importing a module registers its overrides. Nothing is compiled, and SciPy is not imported, until one is needed.
"""

from . import factorizations, least_squares, products, spectra, systems

__all__ = ["factorizations", "least_squares", "products", "spectra", "systems"]
