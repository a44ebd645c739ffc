"""Finds the float32 cotangents that would be summed where the function's own sum is in float64."""
