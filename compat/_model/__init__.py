"""Facts that are read off a model without running it: its config, RoPE settings, signature and wrappers."""
