"""Passes that run several iterations of an outer loop at once, so that these share their loads and updates."""
