"""Large trees, whose leaves lie in vectors on the heap, so that code loops over them and does not grow with them."""
