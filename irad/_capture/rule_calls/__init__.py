"""Writes what stands in for the call of a function that has a rule."""
