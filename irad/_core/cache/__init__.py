"""The disk cache. It keeps compiled derivatives, and beside them the dispatchers' own code that calls them."""
