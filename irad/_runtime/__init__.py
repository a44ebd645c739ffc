"""Links IR into the process, with the runtimes that derivatives call."""
