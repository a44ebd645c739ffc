"""Further iterations, for the derivative alone, of a loop that meets its tolerance too soon."""
