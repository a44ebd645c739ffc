"""Memory for a probe: a second array or container beside each one that it follows."""
