"""The experiments behind the features of transformers. Those on caches use a tiny GPT-2."""

from __future__ import annotations

from functools import lru_cache
from typing import Mapping

import torch
import transformers

from .._execution.route import Stepping
from .._kv.state import write_state
from ..errors import UnsupportedError
from .features import Fact
from .installation import is_installed
from .isolation import isolated
from .profile import Profile
from .route_search import Findings
from .trials import PREFIX, WIDTH, ProbeHarness, ProbeMismatch, attempt
from .twin import twin_of


@lru_cache(maxsize=None)
def _gpt2() -> Findings:
    findings = Profile(transformers.GPT2LMHeadModel, transformers.GPT2Config()).findings
    if findings.route.keyword is None:
        raise UnsupportedError(f"GPT-2's cache does not work here: {findings.evidence['route']}.")
    return findings


def cache_keyword() -> Fact:
    return Fact(_gpt2().route.keyword, _gpt2().evidence["cache_keyword"])


def cache_layout() -> Fact:
    return Fact(getattr(_gpt2().route.layout, "name", "opaque"), _gpt2().evidence["cache_layout"])


def forward_mutates_cache() -> Fact:
    return Fact(_gpt2().cache.mutates_cache, _gpt2().evidence["forward_mutates_cache"])


def multi_token_continuation() -> Fact:
    return Fact(_gpt2().route.stepping is Stepping.TOGETHER, _gpt2().evidence["route"])


def generate_accepts_cache_position() -> Fact:
    route = _gpt2().route
    model_class = transformers.GPT2LMHeadModel

    def trial() -> float:
        with twin_of(model_class, _gpt2().twin_config) as twin:
            harness = ProbeHarness(twin, route)
            state = harness.feed(route, harness.start(), harness.ids[:, :PREFIX]).past.state
            assert state is not None
            output = twin.generate(
                harness.ids[:, PREFIX:],
                attention_mask=torch.ones_like(harness.ids),
                cache_position=torch.arange(PREFIX, WIDTH),
                max_length=WIDTH - PREFIX + 1,
                do_sample=False,
                pad_token_id=0,
                output_scores=True,
                return_dict_in_generate=True,
                **{route.keyword or "": write_state(state, route.layout)},
            )
            if not hasattr(output, "scores"):
                raise ProbeMismatch("ignored the arguments that it did not know")
            return harness.check(output.scores[0], harness.expected[:, -1])

    passed, outcome = isolated(lambda: attempt(trial))
    return Fact(passed, f"given a cache, a tail and its cache_position, generate {outcome}")


def chat_template_returns_dict() -> Fact:
    if not hasattr(transformers.PreTrainedTokenizer, "apply_chat_template"):
        return Fact(False, "tokenizers have no apply_chat_template")
    if not is_installed("jinja2"):  # torch brings it only from 2.0
        return Fact(False, "apply_chat_template needs jinja2, which is not installed")

    def apply() -> object:
        import tokenizers

        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"hello": 0}, unk_token="hello"))
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
        return tokenizer.apply_chat_template([{"role": "user", "content": "hello"}], chat_template="hello")

    result = isolated(apply)
    return Fact(isinstance(result, Mapping), f"apply_chat_template returned a {type(result).__name__}")


def attention_returns_cache() -> Fact:
    llama = getattr(transformers, "LlamaModel", None)
    if llama is None:
        return Fact(False, "this release has no Llama")
    findings = Profile(llama, llama.config_class()).findings

    def count() -> int:
        counts = []
        with twin_of(llama, findings.twin_config) as twin:
            twin.layers[0].self_attn.register_forward_hook(lambda _, args, output: counts.append(len(output)))
            twin(torch.zeros(1, 2, dtype=torch.long))
        return counts[0]

    found = isolated(count)
    return Fact(found == 3, f"Llama's attention returned {found} values")
