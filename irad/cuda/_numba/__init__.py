"""All that touches the private parts of numba-cuda."""
