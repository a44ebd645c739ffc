"""Passes for the host CPU that change only how fast a derivative runs. `host` gives their order."""
