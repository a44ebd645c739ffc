"""`vmap`: a function applied to each element of a batch, in one compiled loop."""
