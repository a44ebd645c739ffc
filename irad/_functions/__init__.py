"""The user's functions as Python sees them: their parameters, variables, callees and rules."""
