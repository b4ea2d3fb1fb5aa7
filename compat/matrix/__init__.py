"""From `matrix.yaml` to nox sessions, one for each set of real installs. Never imports torch."""
