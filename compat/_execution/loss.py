"""The loss of a request that upstream did not see whole."""

from __future__ import annotations

from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from .._kv.tokens import Tokens
from .route import Loss
from .step import IGNORED_LABEL


def token_loss(kind: Loss, logits: Tensor, labels: Tensor, tokens: Tokens) -> Tensor:
    """Mean cross-entropy over the real tokens. Padding is neither scored nor scored from."""
    device = logits.device
    targets = labels.to(device).masked_fill(tokens.full_mask(device) == 0, IGNORED_LABEL)
    if kind is Loss.NEXT_TOKEN:
        order = tokens.real_first(device)
        following = pad(targets.gather(1, order)[:, 1:], (0, 1), value=IGNORED_LABEL)
        targets = targets.scatter(1, order, following)
    return cross_entropy(logits.float().flatten(0, 1), targets.flatten(), ignore_index=IGNORED_LABEL)
