"""Clean-up passes that know nothing of derivatives or loops."""
