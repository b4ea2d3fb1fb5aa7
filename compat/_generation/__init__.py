"""`generate` and `stream`: the release's own `generate` picks the tokens, and `forward` computes their logits."""
