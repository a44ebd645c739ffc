"""Gradient time, compile time and tape size of irad, beside Enzyme and JAX where they are installed.

To add a workload, write a Numba function and add an entry to `WORKLOADS` in `catalogue.py`. Peer versions are optional
and found by the workload's name: `enzyme/NAME.c`, and a function `NAME` in `jax_versions.py`.
"""
