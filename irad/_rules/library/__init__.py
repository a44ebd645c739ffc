"""Derivatives of the library functions that Numba hands to foreign code, or implements with the wrong slopes.

Importing a module registers its overrides. Nothing is compiled, and SciPy is not imported, until one is needed.
"""

from . import (  # noqa: F401
    complex_functions,
    eigenvalues,
    extrema,
    factorizations,
    least_squares,
    polynomials,
    powers,
    products,
    sampling,
    singular_values,
    special_points,
    systems,
)
from .special import calls  # noqa: F401
