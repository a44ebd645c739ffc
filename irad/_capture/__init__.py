"""Lowers a function and all that it calls into one unoptimised LLVM module."""
