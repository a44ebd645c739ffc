"""The typed IR, with its parser, printers and verifier."""
