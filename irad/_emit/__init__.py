"""Emits, with llvmlite's builder, what the passes read: markers, extents and checks of overlap."""
