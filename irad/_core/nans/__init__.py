"""`check_nan=True`: looks at a derivative, and if that is not finite runs another, which tells where it began."""
