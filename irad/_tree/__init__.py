"""Arguments and results as trees of floats, for Python values and Numba types alike."""
