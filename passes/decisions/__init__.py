"""Decisions that hide a derivative: the path that a program takes may have another slope than its answer.

`settle` has the order of the work. All of it turns the function into another ordinary function, with the same values,
ahead of differentiation. So it serves every mode, and no later pass has to know of it.
"""
