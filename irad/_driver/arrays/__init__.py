"""The handlers of NumPy, `math` and SciPy. Their Python code is followed, so these cover only what is written in C."""

from . import contractions, fft, formulas, inert, linalg, moves, reductions, signals, sparse_solves, special, ufuncs

__all__ = [
    "contractions",
    "fft",
    "formulas",
    "inert",
    "linalg",
    "moves",
    "reductions",
    "signals",
    "sparse_solves",
    "special",
    "ufuncs",
]
