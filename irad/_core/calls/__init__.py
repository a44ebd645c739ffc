"""Emits the code around a call of a compiled derivative, which provides its shadows and collects its results."""
