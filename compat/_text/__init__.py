"""`encode`, `decode` and `encode_chat`."""
