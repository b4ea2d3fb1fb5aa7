"""The tiny models of compat.testing, and the tokens and masks that the tests give them."""

import numpy
import torch
import transformers
from packaging.version import Version

from compat.testing import tiny_families, tiny_model
from compat.testing import with_known_weights as with_known_weights
from compat.testing.families import END as END
from compat.testing.families import PAD as PAD
from compat.testing.families import POSITIONS as POSITIONS
from compat.testing.families import START, VOCABULARY

RELEASE = Version(Version(transformers.__version__).base_version)


def present(*families):
    """Those of the families that this release has."""
    return [family for family in families if family in tiny_families()]


DECODERS = present("gpt2", "llama", "opt", "bloom")
SEQ2SEQ = present("bart", "t5")
CAUSAL = DECODERS + SEQ2SEQ
EVERY_FAMILY = [family for family in tiny_families() if "bert" not in family]
# T5 has no cache on 2.8.
CACHING = [family for family in CAUSAL if family != "t5" or Version("2.9") <= RELEASE]


def released(first=None, before=None):
    return (first is None or Version(first) <= RELEASE) and (before is None or Version(before) > RELEASE)


def build(family, model_class=None, **settings):
    """Llama shares its keys between heads where the release can, which makes more to get wrong."""
    grouped = {"num_key_value_heads": 2} if family == "llama" and released("4.31") else {}
    return tiny_model(family, model_class, **{**grouped, **settings})


def build_for_upstream(family, model_class=None):
    """One whose own default cache works: 4.56 sizes that of BART's decoder by the depth of its encoder."""
    return build(family, model_class, **({"encoder_layers": 3} if family == "bart" else {}))


def ids(rows, width, seed=0):
    return torch.from_numpy(numpy.random.RandomState(seed).randint(4, VOCABULARY, (rows, width))).long()


def prompts(rows, width, seed=0):
    """Ids that begin with the token that an encoder-decoder starts with."""
    return torch.cat([torch.full((rows, 1), START, dtype=torch.long), ids(rows, width - 1, seed)], 1)


def mask(*rows):
    """mask("110", "011")"""
    return torch.tensor([[int(flag) for flag in row] for row in rows])
