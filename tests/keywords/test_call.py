"""`call`, with each spelling on each release."""

import copy
import functools
import warnings

import oracle
import pytest
import samples
import tiny
import torch
import transformers
from oracle import assert_close

import compat
from compat import InputError, UnsupportedError, call

IDS = tiny.ids(2, 7)
needs_arguments = pytest.mark.skipif(tiny.released(before="4.4"), reason="these arguments are later")
needs_builders = pytest.mark.skipif(tiny.released(before="4.53"), reason="the mask builders are later")
OLD = {"evaluation_strategy": "steps", "no_cuda": True, "warmup_ratio": 0.5, "group_by_length": True}
NEW = {"eval_strategy": "steps", "use_cpu": True, "warmup_steps": 0.5, "train_sampling_strategy": "group_by_length"}


def arguments(folder, **keywords):
    return call(transformers.TrainingArguments, output_dir=str(folder), **{"report_to": [], **keywords})


@needs_arguments
@pytest.mark.parametrize(("spelling", "keyword"), [(OLD, "tokenizer"), (NEW, "processing_class")])
def test_two_steps_of_a_trainer(tmp_path, spelling, keyword):
    model = tiny.build("gpt2", **dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0))
    reference, rows = copy.deepcopy(model), samples.training_rows()
    tokenizer = samples.gpt2_tokenizer(tmp_path / "tokenizer")
    fixed = {"max_steps": 2, "eval_steps": 1, "per_gpu_train_batch_size": 4, "max_grad_norm": 0.0}
    settings = arguments(tmp_path, **spelling, **fixed, overwrite_output_dir=True, disable_tqdm=True)
    parts = {"train_dataset": rows, "eval_dataset": rows, "data_collator": samples.collate, keyword: tokenizer}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    trainer = call(transformers.Trainer, model=model, args=settings, optimizers=(optimizer, None), **parts)
    trainer.train()

    assert (getattr(trainer, "processing_class", None) or trainer.tokenizer) is tokenizer
    assert "LengthGrouped" in type(trainer._get_train_sampler()).__name__
    assert sum("eval_loss" in entry for entry in trainer.state.log_history) == 2
    # Half of the two steps warm up, so the first has a rate of zero and the second the full rate.
    reference(**samples.collate(rows))[0].backward()
    for trained, weight in zip(model.parameters(), reference.parameters()):
        assert_close(trained.detach(), (weight - 0.1 * weight.grad).detach())


@pytest.mark.skipif(tiny.released(before="4.11"), reason="get_warmup_steps is later")
@pytest.mark.parametrize(
    ("keywords", "steps"),
    [
        ({"warmup_ratio": 0.25}, 25),
        ({"warmup_steps": 0.25}, 25),
        ({"warmup_ratio": 1.0}, 100),
        ({"warmup_steps": 2.0}, 2),
        ({"warmup_steps": 7, "warmup_ratio": 0.25}, 7),
        ({"warmup_steps": 0, "warmup_ratio": 0.25}, 25),
    ],
)
def test_warmup(tmp_path, keywords, steps):
    assert arguments(tmp_path, **keywords).get_warmup_steps(100) == steps


@needs_arguments
def test_no_spelling_is_a_deprecated_one(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        assert arguments(tmp_path, **OLD).eval_steps == arguments(tmp_path, **NEW).eval_steps == 500


@needs_arguments
def test_an_effect_that_cannot_be_kept_is_an_error(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'learning_rate'"):
        arguments(tmp_path, learnig_rate=1)
    with pytest.raises(InputError, match="one keyword"):
        arguments(tmp_path, evaluation_strategy="no", eval_strategy="steps")
    lost = [
        ("5.0", None, {"save_safetensors": False}),
        ("5.15", None, {"logging_dir": "logs", "report_to": "tensorboard"}),
        (None, "5.2", {"train_sampling_strategy": "sequential"}),
        (None, "4.28", {"save_safetensors": True}),
    ]
    for first, before, keywords in lost:
        if tiny.released(first, before):
            with pytest.raises(UnsupportedError, match=next(iter(keywords))):
                arguments(tmp_path, **keywords)
    assert arguments(tmp_path, logging_dir="logs", adafactor=False).output_dir == str(tmp_path)


@pytest.mark.skipif(tiny.released(before="4.39"), reason="accelerator_config does not take them yet")
def test_flags_that_became_values(tmp_path):
    found = arguments(tmp_path, adafactor=True, split_batches=True)
    assert (found.optim, found.accelerator_config.split_batches) == ("adafactor", True)


@pytest.mark.parametrize("dtype", ["dtype", "torch_dtype"])
@pytest.mark.parametrize("token", ["token", "use_auth_token"])
@pytest.mark.parametrize("owner", ["GPT2LMHeadModel", "AutoModel"])
def test_from_pretrained(tmp_path, dtype, token, owner):
    tiny.build("gpt2").save_pretrained(str(tmp_path))
    load = functools.partial(call, getattr(transformers, owner).from_pretrained, str(tmp_path))
    for keywords, first in (({dtype: torch.float64}, "4.9"), ({token: "unused"}, "4.1")):
        if owner == "AutoModel" and dtype in keywords and tiny.released("4.9", "4.10"):
            continue  # its auto classes fail on any dtype
        if tiny.released(first):
            assert next(load(**keywords).parameters()).dtype == keywords.get(dtype, torch.float32)
        else:
            with pytest.raises(UnsupportedError, match=next(iter(keywords))):
                load(**keywords)


@pytest.mark.parametrize("keyword", ["past", "past_key_values", "cache"])
@pytest.mark.parametrize("through", ["module", "forward", "subclass", "partial"])
def test_a_models_cache(keyword, through):
    class Subclass(transformers.GPT2LMHeadModel):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    model = tiny.build("gpt2", Subclass if through == "subclass" else None)
    function = {"forward": model.forward, "partial": functools.partial(model)}.get(through, model)
    logits = call(function, IDS[:, 6:], **{keyword: model(IDS[:, :6])[1]})[0]
    assert_close(logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.skipif(tiny.released(before="4.35"), reason="generate cannot resume from a cache yet")
@pytest.mark.parametrize("keyword", ["past_key_values", "cache"])
def test_generate(keyword):
    model = tiny.build("gpt2")
    cache, counter = model(IDS[:1, :6])[1], oracle.TokenCounter(model)
    tokens = call(model.generate, IDS[:1], max_new_tokens=1, **{keyword: cache})
    assert counter.columns == 1
    assert tokens[0, 7:].tolist() == oracle.greedy(model, IDS[0].tolist(), 1)


@pytest.mark.parametrize("keyword", ["logits_to_keep", "num_logits_to_keep"])
def test_logits_to_keep_is_kept_or_refused(keyword):
    model = tiny.build("gpt2")
    if tiny.released("4.53"):
        assert call(model, IDS, **{keyword: 2})[0].shape[1] == 2
    else:
        with pytest.raises(UnsupportedError, match="logits_to_keep"):
            call(model, IDS, **{keyword: 2})
    assert call(model, IDS, **{keyword: 0})[0].shape[1] == 7


@pytest.mark.skipif(tiny.released(before="5"), reason="head_mask still works")
def test_a_swallowed_keyword_is_refused():
    with pytest.raises(UnsupportedError, match=r"head_mask.*from 5\.0"):
        call(tiny.build("bert"), IDS, head_mask=torch.zeros(3, 4))


@needs_builders
@pytest.mark.parametrize("embeds", ["input_embeds", "inputs_embeds"])
@pytest.mark.parametrize("keyword", ["past_key_values", "cache"])
@pytest.mark.parametrize(
    "extra", [{}, {"cache_position": torch.arange(2, 5), "position_ids": torch.arange(2, 5)[None]}]
)
def test_mask_builders(embeds, keyword, extra):
    from compat.transformers import create_causal_mask, create_sliding_window_causal_mask

    config, cache = tiny.build("mistral", attn_implementation="eager").config, transformers.DynamicCache()
    cache.update(torch.ones(1, 2, 2, 6), torch.ones(1, 2, 2, 6), 0)
    keywords = {"config": config, embeds: torch.zeros(1, 3, 24), keyword: cache, "attention_mask": torch.ones(1, 5)}
    for create, last_row in ((create_causal_mask, "11111"), (create_sliding_window_causal_mask, "01111")):
        assert torch.equal(call(create, **keywords, **extra)[0, 0].eq(0).long(), tiny.mask("11100", "11110", last_row))


@pytest.mark.skipif(tiny.released(before="5.4"), reason="cache_position still has its effect")
def test_a_cache_position_that_would_be_ignored():
    with pytest.raises(UnsupportedError, match="cache_position"):
        call(tiny.build("llama"), IDS, cache_position=torch.arange(3, 10))


@pytest.mark.skipif(not tiny.released("4.36", "4.52"), reason="only here do the two kinds of cache coexist")
def test_a_cache_object_for_a_layer_that_takes_tuples():
    with pytest.raises(UnsupportedError, match="as tuples"):
        call(tiny.build("gpt2").transformer.h[0], torch.zeros(1, 2, 24), cache=transformers.DynamicCache())


def test_the_callers_own_functions():
    assert call(lambda past_key_value=None, function=None: (past_key_value, function), cache=1, function=2) == (1, 2)
    assert call(lambda **kwargs: kwargs, tokenizer=1, head_mask=2) == {"tokenizer": 1, "head_mask": 2}
    assert call(dict, cache=1) == {"cache": 1}
    with pytest.raises(InputError, match="a function or a class"):
        compat.call("forward")


@pytest.mark.skipif(tiny.released(before="4.36"), reason="caches are not objects yet")
@pytest.mark.parametrize("way", ["subclass", "method", "closure"])
@pytest.mark.parametrize("spelling", ["cache", "past_key_values"])
def test_the_outermost_function_gets_the_spelling_that_it_names(way, spelling):
    def forward(self, input_ids, past_key_values=None, **kwargs):
        return past_key_values

    model, cache = tiny.build("llama"), transformers.DynamicCache()
    if way == "subclass":
        model.__class__ = type("Own", (type(model),), {"forward": forward})
    elif way == "method":
        model.forward = forward.__get__(model)
    else:
        model.forward = lambda input_ids, past_key_values=None, **kwargs: forward(model, input_ids, past_key_values)
    assert call(model, tiny.ids(1, 6), **{spelling: cache}) is cache
