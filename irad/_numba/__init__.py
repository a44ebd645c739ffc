"""Everything that depends on Numba's internals."""
