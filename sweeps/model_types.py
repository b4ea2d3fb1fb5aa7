"""Tries compat on every causal and encoder-decoder model type of the installed release.

Each model is cut from its default config, but to other sizes and weights than the probe's twin. Give type names as
arguments to try only those; the results are then not recorded.
"""

import inspect
import json
import logging
import multiprocessing
import resource
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto

import compat
from compat._probes import shrink
from compat._probes.sandbox import sandbox

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import tiny

RESULTS = Path(__file__).with_name("results")
TYPES = {
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
IDS, SOURCE = tiny.ids(2, 15) + 20, tiny.ids(2, 6, seed=1) + 20
MASK = tiny.mask("111111111111111", "011111100111111")
# Default configs that do not describe a working model.
SETTINGS = json.loads(Path(__file__).with_name("model_settings.json").read_text())


def build(name):
    model_class = getattr(transformers, TYPES[name])
    config = model_class.config_class(**SETTINGS.get(name, {}))
    if name not in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        config.is_decoder = True
    small, _ = shrink.shrink(
        config, shrink.Sizes(layers=16 if name == "zamba" else 3, heads=4, window=6, positions=64, vocabulary=160)
    )
    vars(shrink.settings.text_config(small))["_experts_implementation_internal"] = "eager"
    with sandbox(model_class) as budget:
        budget.left = 300_000_000
        model = model_class._from_config(small).float().eval()
    for label, weight in model.named_parameters():
        if label.endswith("A_log"):
            weight.fill_(-2.0)
        elif weight.dim() > 1 and weight.requires_grad:
            weight.normal_(std=0.8 * weight.shape[-1] ** -0.5)
    return model


class Subject:
    def __init__(self, model):
        self.model, self.columns = model, 0
        self.name = (
            "decoder_input_ids" if "decoder_input_ids" in inspect.signature(model.forward).parameters else "input_ids"
        )
        model.register_forward_pre_hook(self.count, with_kwargs=True)

    def count(self, module, args, keywords):
        self.columns += keywords[self.name].shape[1]

    def inputs(self, ids, rows, mask=None):
        inputs = {"input_ids": SOURCE[rows], self.name: ids}
        return {**inputs, self.name.replace("input_ids", "attention_mask"): mask}

    def plain(self, ids, rows, mask=None):
        inputs = {name: item for name, item in self.inputs(ids, rows, mask).items() if item is not None}
        return self.model(**inputs, use_cache=False).logits

    def step(self, ids, rows, cache=None, mask=None):
        return compat.forward(self.model, self.inputs(ids, rows, mask), cache=cache)


def compare(what, actual, expected):
    error = float((actual - expected).abs().max() / expected.abs().max())
    assert error <= 1e-4, f"{what} off by {error:.2g}"


def check(subject):
    """Whether the cache was reused."""
    both, first = [0, 1], subject.step(IDS[:, :8], [0, 1])
    compare("the prefix", first.logits, subject.plain(IDS[:, :8], both))
    if first.cache is None:
        return False
    before = subject.columns
    several = subject.step(IDS[:, 8:14], both, first.cache)
    one = subject.step(IDS[:, 14:], both, several.cache)
    is_reused = subject.columns - before == 7 or "from the first" in compat.probe(subject.model).route
    compare("several tokens", several.logits, subject.plain(IDS[:, :14], both)[:, 8:])
    whole = subject.plain(IDS, both)
    compare("one token", one.logits, whole[:, 14:])
    forked = torch.cat([IDS[[1, 1], :8], IDS[:, 8:]], 1)
    fork = subject.step(IDS[:, 8:14], [1, 1], first.cache.select(1).repeat(2))
    compare("a second use", fork.logits, subject.plain(forked[:, :14], [1, 1])[:, 8:])
    after_fork = subject.step(IDS[:, 14:], [1, 1], fork.cache)
    compare("the cache of a fork", after_fork.logits, subject.plain(forked, [1, 1])[:, 14:])
    compare("a rollback", subject.step(IDS[:, 3:], both, one.cache.keep(3)).logits, whole[:, 3:])
    padded = subject.step(IDS[:, 9:], both, subject.step(IDS[:, :9], both, mask=MASK[:, :9]).cache)
    compare("padding", padded.logits[1], subject.plain(IDS[1][MASK[1] == 1][None], [1])[0, -6:])
    return is_reused


def try_type(name, dtype=torch.float32):
    resource.setrlimit(resource.RLIMIT_DATA, (10 * 2**30,) * 2)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    outcome = "not built"
    try:
        subject = Subject(build(name).to(dtype))
        outcome = "uncached forward fails"
        expected = subject.plain(IDS, [0, 1])
        compare("one row alone is", subject.plain(IDS[1:], [1]), expected[1:])
        compare("with a mask of ones it is", subject.plain(IDS, [0, 1], torch.ones_like(IDS)), expected)
        outcome = "crashed"
        is_reused, found = check(subject), compat.probe(subject.model)
        return ("cache", found.route) if is_reused else ("recompute", found.evidence["route"])
    except Exception as error:  # noqa: BLE001 - the stage that it reached says whose fault it is
        if outcome == "crashed" and isinstance(error, (compat.CompatError, AssertionError)):
            outcome = "refused" if isinstance(error, compat.CompatError) else "wrong"
        if outcome == "wrong" and dtype == torch.float32:  # random weights can amplify rounding; a fault would stay
            return try_type(name, torch.float64)
        return outcome, f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def main():
    warnings.simplefilter("ignore")
    logging.disable()
    compat.forward(tiny.build("gpt2"), IDS % 60)  # imports, once for all the forks
    names, results = sys.argv[1:] or sorted(TYPES), {}
    for number, name in enumerate(names, 1):
        with multiprocessing.get_context("fork").Pool(1) as pool:  # a model may exhaust its process
            try:
                results[name] = pool.apply_async(try_type, [name]).get(timeout=60)
            except multiprocessing.TimeoutError:
                results[name] = ("crashed", "no result in a minute")
        print(f"[{number}/{len(names)}] {name}: {': '.join(results[name])}", flush=True)
    counts = Counter(outcome for outcome, _ in results.values())
    print(dict(counts))
    if not sys.argv[1:]:
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"types-{compat.versions.transformers}.json").write_text(json.dumps(results))
    return bool(counts["wrong"] + counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
