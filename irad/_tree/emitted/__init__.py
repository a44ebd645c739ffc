"""Emits the code that walks, copies and maps the trees of compiled code."""
