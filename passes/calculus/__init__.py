"""The derivatives of scalar functions, written once for every mode, precision and target."""
