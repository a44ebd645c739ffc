"""Solves a linear system that is known only by its products with vectors. This is Python, so nothing is compiled."""

from .strategy import forget_factors, solve_linear

__all__ = ["forget_factors", "solve_linear"]
