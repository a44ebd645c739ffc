"""The typed IR: its table of operations, and a parser, printers, a verifier and a rewriter."""
