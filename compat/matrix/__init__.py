"""From `matrix.yaml` to nox sessions, one for each set of real installs. Never imports torch.

This file alone is valid on Python 3.8, so that an older Python gets a message and not a syntax error.
"""

from .._probes.versions import require_python_for_matrix

require_python_for_matrix()
