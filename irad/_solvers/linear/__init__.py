"""Solves a linear system that is known only by its products with vectors.

It is Python, and compiles nothing for each residual.
"""

from .strategy import forget_factors, solve_linear

__all__ = ["forget_factors", "solve_linear"]
