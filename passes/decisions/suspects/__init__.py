"""Finds the decisions that may hide a derivative. These only read the program."""
