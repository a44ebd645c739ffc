"""Random Numba programs, and an oracle for their gradients that shares nothing with irad.

`generator` writes a `Program` from `statements` and `expressions`; `oracle` runs it on `dual` numbers;
`check` compares irad with that; `shrink` cuts a failing program down.
"""
