"""Differentiation itself: slopes, shadows, both sweeps and the tape."""
