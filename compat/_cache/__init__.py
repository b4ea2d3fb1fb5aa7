"""`KVCache`: a cache as a value."""
