"""`forward` and `verify`."""
