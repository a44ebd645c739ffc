"""The handlers of what SciPy and pandas have written in C. They are registered by name, and import neither."""

from . import dense, geometry, images, matrix_equations, signals, sparse_solves, special, splines, tables

__all__ = [
    "dense",
    "geometry",
    "images",
    "matrix_equations",
    "signals",
    "sparse_solves",
    "special",
    "splines",
    "tables",
]
