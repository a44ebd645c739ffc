"""SciPy's special functions and distributions."""
