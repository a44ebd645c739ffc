"""Differentiates the host code around kernels, for `irad.driver` and `irad.cuda.Tape` alike.

stretches.py   device memory by its addresses, and the shadows that run parallel to it
steps.py       copies and fills; `launches.py` has the launch of a kernel
history.py     the earlier contents of arrays, saved or computed again; `replay.py` is one way back through them
tape.py        records steps, and joins them to the driver's host tape
memory.py      what a driver asks of device memory; `transfers.py` and `calls.py` follow numba-cuda's functions for it
"""
