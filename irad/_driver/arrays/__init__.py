"""The handlers of NumPy and `math`. NumPy's Python code is followed, so these cover only what is written in C."""

from . import contractions, fft, formulas, inert, linalg, moves, objects, reductions, ufuncs

__all__ = ["contractions", "fft", "formulas", "inert", "linalg", "moves", "objects", "reductions", "ufuncs"]
