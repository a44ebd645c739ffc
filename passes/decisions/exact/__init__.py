"""What is done about a decision at an exact value: it gets the derivative of its general side, or is refused."""
