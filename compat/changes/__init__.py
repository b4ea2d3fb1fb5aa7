"""What upstream changed, and in which release. Imports neither torch nor transformers."""
