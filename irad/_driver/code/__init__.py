"""Rewrites the bytecode of Python functions, so that hooks see their operations."""
