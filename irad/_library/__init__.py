"""Derivatives of the library functions that Numba hands to foreign code, or implements with the wrong slopes.

Importing a module registers its overrides. Nothing is compiled, and SciPy is not imported, until one is needed.
"""

from . import (
    complex_functions,
    factorizations,
    least_squares,
    polynomials,
    powers,
    products,
    sampling,
    special,
    special_points,
    spectra,
    systems,
)

__all__ = [
    "complex_functions",
    "factorizations",
    "least_squares",
    "polynomials",
    "powers",
    "products",
    "sampling",
    "special",
    "special_points",
    "spectra",
    "systems",
]
