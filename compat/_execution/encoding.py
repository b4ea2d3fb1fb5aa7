"""Running an encoder on each length of a padded batch apart."""

from __future__ import annotations

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._kv.past import EncoderInput
from .._kv.tokens import Tokens
from .model_call import call
from .step import Job


def padding_misleads_encoder(job: Job, source: EncoderInput) -> bool:
    """BigBird-Pegasus chooses its kind of attention, and its blocks, by the width with the padding."""
    route = job.route
    return route.changes_itself and route.reuses_encoder and source.states is None and source.tokens.mask is not None


def encoded_by_length(job: Job, source: EncoderInput, new: Tokens) -> EncoderInput:
    """`source` is padded on the right. The decoder gets one of its `new` tokens, since it cannot run without."""
    plain = job._replace(options={}, hidden_states=False, attentions=False, use_cache=False)
    counts = source.tokens.counts()
    states: dict[int, Tensor] = {}
    for group in source.tokens.rows_by_length():
        fields = {name: field[group, : counts[group[0]]] for name, field in source.tokens.fields.items()}
        first = {name: field[group, :1] for name, field in new.fields.items()}
        encoded = call(plain, first, None, EncoderInput(Tokens.of(fields))).encoder_states
        assert encoded is not None
        states.update(zip(group, encoded))
    return source._replace(states=pad_sequence([states[row] for row in sorted(states)], batch_first=True))
