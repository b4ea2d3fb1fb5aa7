"""transformers under one prefix: each name is upstream's own object, wherever this release keeps it.

`from compat.transformers import Conv1D` works, and so does any release's path to it, such as
`from compat.transformers.modeling_utils import Conv1D`.
"""

from .._imports.mirror import mirror_transformers as _mirror_transformers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    def __getattr__(name: str) -> Any: ...


_mirror_transformers(__name__)
