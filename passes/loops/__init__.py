"""Induction variables, and what the passes over loops share."""
