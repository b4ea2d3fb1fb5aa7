"""How a model class must be called and continued. The probes fill these in."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, Mapping, NamedTuple

from .._kv.layouts import Layout
from .._kv.state import TensorAxes
from .._kv.tokens import Padding
from .._kv.trees import Role
from .._model.signatures import overrides, read_signature
from ..changes.keywords import old_spellings, spellings

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

# The names under which a whole model takes its cache. XLNet and RWKV have always had their own.
CACHE_KEYWORDS = (
    *(name for name in spellings("cache") if name not in old_spellings("layer-cache-keyword")),
    "mems",
    "state",
)
LAYER_CACHE_KEYWORDS = (*CACHE_KEYWORDS, *old_spellings("layer-cache-keyword"))


class Stepping(Enum):
    """Ways to continue after a cache, fastest first."""

    TOGETHER = "all new tokens at once"
    STEPS = "one token at a time"
    REPLAY = "one token at a time from the first, each given at its position"
    RECOMPUTE = "recompute"


class InitialCache(Enum):
    """What a model is given in place of a cache on its first call."""

    NOTHING = "nothing"
    PREPARED = "the cache that it prepares for generation"  # hybrid models make none in `forward` to 4.57
    EMPTY = "an empty DynamicCache"  # which keeps every token, even under a sliding window


class Loss(Enum):
    NEXT_TOKEN = "cross-entropy against the next token's label"
    SAME_TOKEN = "cross-entropy against the same token's label"


class ForwardSignature(NamedTuple):
    """What can be read from a model without running it."""

    parameters: frozenset[str]
    is_open: bool  # it takes, and may ignore, any keyword
    seq2seq: bool
    named_outputs: bool  # 3.1+; earlier releases return bare tuples
    pad_id: int
    prefers_tuples: bool = False  # its config asks for them

    @staticmethod
    def of(model_class: type, config: PreTrainedConfig) -> ForwardSignature:
        signature = read_signature(*overrides(model_class, "forward"))
        pad_id = getattr(config, "pad_token_id", None)
        return ForwardSignature(
            signature.keywords,
            signature.is_open,
            # 2.8 and 2.9 leave `is_encoder_decoder` to the checkpoint's config.
            # BLIP-2 takes a decoder's ids only for a language model that has an encoder.
            "decoder_input_ids" in signature.keywords and not vars(config).get("use_decoder_only_language_model"),
            hasattr(config, "return_dict"),
            pad_id if isinstance(pad_id, int) and 0 <= pad_id < getattr(config, "vocab_size", pad_id + 1) else 0,
            not getattr(config, "return_dict", True),
        )

    def spelling(self, keyword: str) -> str | None:
        """The newest spelling of a renamed keyword that `forward` names."""
        for name in spellings(keyword):
            if name in self.parameters:
                return name
        return None


class InputFacts(NamedTuple):
    """What a twin did with a kind of input other than ids and a mask. The defaults are those of plain ids."""

    text_follows: bool = True  # plain text may continue a cache that holds such input
    follows_cache: bool = True  # such input may come after a cache
    padding: Padding = Padding.HOLES  # the hardest mask that may go with it
    generates_alike: bool = True  # the model's own `generate` computes the logits of the uncached forward
    separates_documents: bool = False  # given no mask and no cache, it keeps documents apart by their positions


class Route(NamedTuple):
    """The defaults are the cautious choices, which hold for any model."""

    signature: ForwardSignature
    per_token: bool | None = None  # the output has a row for each token; None if not known
    causal: bool | None = None  # later tokens leave earlier outputs alone; None if not known
    stepping: Stepping = Stepping.RECOMPUTE
    keyword: str | None = None
    layout: Layout | None = None  # None: the cache is opaque
    axes: Mapping[Role, TensorAxes] | None = {}  # the parts of an opaque cache; None if the caller chose its kind
    plain: Route | None = None  # for every token's keys and values, where the model's own cache is opaque
    initial_cache: InitialCache = InitialCache.NOTHING
    min_prefix: int = 1  # the cache of fewer tokens is wrong
    takes_pruned: bool = False  # positions need not match the cache's columns
    masked: bool = True  # a mask is passed even if it hides nothing
    positions: bool = False  # positions must be passed, even without padding
    padding: Padding = Padding.PACKED  # the hardest mask that the model honours
    padded_positions: bool = False  # positions must be passed with a padded batch
    reuses_encoder: bool = False
    pad_id_is_special: bool = False  # a real token with the pad id makes the cache wrong
    gives_attentions: bool = True  # asking for them does not change the output
    loss: Loss | None = None
    has_virtual_tokens: bool = False  # an adapter puts virtual tokens before the real ones
    has_full_layers: bool = False  # each plain layer of its opaque cache holds every token
    window_in_mask: bool = False  # its layers must be kept from cutting the mask down to their sliding window
    changes_itself: bool = False  # a call leaves state on its modules, or replaces them as BigBird's does
    evidence: str = ""  # why the probe chose this stepping

    @property
    def caches(self) -> bool:
        return self.stepping is not Stepping.RECOMPUTE
