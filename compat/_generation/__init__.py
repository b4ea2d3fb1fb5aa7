"""`generate` and `stream`: the release's own `generate` picks the tokens, and the executor computes their logits."""
