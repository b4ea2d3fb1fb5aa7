"""Fixes for model code. They go on the external class or module, never on transformers."""
