"""Derivatives of the library functions that Numba hands to foreign code, or implements with the wrong slopes.

Importing a module registers its overrides. Nothing is compiled, and SciPy is not imported, until one is needed.
"""

from ..._emit.overrides import defer_overrides
from . import complex_functions, elementwise, extrema, iteration, polynomials, powers, sampling, special_points  # noqa: F401
from .linalg import eigenvalues, factorizations, least_squares, products, singular_values, systems  # noqa: F401
from .special import calls  # noqa: F401

defer_overrides("numba.np.arraymath", f"{__name__}.sums")
defer_overrides("rocket_fft", f"{__name__}.fft")
