"""What upstream changed, and in which release."""
