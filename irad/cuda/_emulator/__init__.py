"""Runs device code on the host, and checks it for races and stray accesses."""
