"""Calls of compiled functions, which are differentiated natively."""
