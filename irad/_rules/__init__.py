"""Derivative rules for whole functions: the user's, and those of the library."""
