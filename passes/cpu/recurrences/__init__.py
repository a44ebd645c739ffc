"""The passes that shorten the wait of one iteration for another, in loops that stay scalar."""
