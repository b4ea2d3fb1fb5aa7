"""Reading checkpoints that any release has saved."""
