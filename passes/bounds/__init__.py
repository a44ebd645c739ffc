"""Refuses, while the function runs, an access that lies outside its array.

Where a function reads out of bounds, its adjoint would write there. A shadow has the extent of its memory, and each
access to it mirrors one of the forward sweep, so only the forward sweep has to be checked.
"""
