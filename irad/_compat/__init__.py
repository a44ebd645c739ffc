"""All that touches the private names of Numba and llvmlite."""
