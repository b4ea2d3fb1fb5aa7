"""Fixes for model code. They go on the foreign class or module, never on transformers."""
