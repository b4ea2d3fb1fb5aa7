"""What stands behind `compat.transformers`."""
