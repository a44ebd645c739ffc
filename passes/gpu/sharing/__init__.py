"""Which threads meet at an address: where a shadow needs no atomics, and where sharing has no derivative."""
