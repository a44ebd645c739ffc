"""Compiles a function's derivative, and calls it."""
