"""The caches that models return: their layouts, and compat's own form of their contents."""
