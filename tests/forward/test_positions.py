"""Positions that the caller gives, and settings that act only past a length."""

import copy

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close

import compat

IDS = tiny.ids(2, 10)
PACKED = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5, 6, 0, 1, 2]])


def by_document(model):
    rows = [
        [oracle.logits(model, part[None])[0] for part in row.split(sizes)] for row, sizes in zip(IDS, ([4, 6], [7, 3]))
    ]
    return torch.stack([torch.cat(row) for row in rows])


@pytest.mark.parametrize("family", tiny.present("gpt2", "llama", "mistral"))
@pytest.mark.parametrize("use_cache", [True, False])
def test_packed_documents_do_not_attend_to_one_another(family, use_cache):
    model = tiny.build(family)
    expected = by_document(model)
    assert_close(step(model, IDS, position_ids=PACKED, use_cache=use_cache).logits, expected)
    cache = step(model, IDS[:, :8], position_ids=PACKED[:, :8]).cache
    assert_close(step(model, IDS[:, 8:], cache, position_ids=PACKED[:, 8:]).logits, expected[:, 8:])


def test_with_a_mask_the_positions_mark_no_documents():
    model, mask = tiny.build("gpt2"), torch.ones_like(IDS)
    expected = oracle.plain(model, IDS, position_ids=PACKED, attention_mask=mask)[0]
    assert_close(step(model, IDS, mask=mask, position_ids=PACKED).logits, expected)


@pytest.mark.skipif(tiny.released(before="4.43"), reason="this release has no long RoPE")
def test_long_rope_follows_the_positions_and_not_the_width():
    rope = {"rope_type": "longrope", "factor": 2.0, "short_factor": [1.0] * 3, "long_factor": [3.0] * 3}
    model = tiny.build("llama", original_max_position_embeddings=20, rope_scaling=rope)
    positions = torch.arange(13, 23).expand(2, -1)
    expected = oracle.plain(copy.deepcopy(model), IDS, position_ids=positions)[0]
    cache = step(model, IDS[:, :5], position_ids=positions[:, :5]).cache
    assert_close(step(model, IDS[:, 5:], cache, position_ids=positions[:, 5:]).logits, expected[:, 5:])


SIZES = {"vocab_size": 61, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


@pytest.mark.skipif(tiny.released(before="4.52"), reason="this release has no working Llama 4")
@torch.no_grad()
def test_padding_does_not_count_toward_the_temperature_of_llama_4():
    own = {"intermediate_size_mlp": 16, "num_key_value_heads": 1, "head_dim": 8, "num_local_experts": 2}
    config = transformers.Llama4TextConfig(num_hidden_layers=4, floor_scale=24, attn_scale=1.0, **SIZES, **own)
    model = tiny.with_known_weights(transformers.Llama4ForCausalLM._from_config(config))
    ids, mask = tiny.ids(1, 60), (torch.arange(60) >= 40).long()[None]
    assert_close(step(model, ids, mask=mask).logits[:, 40:], model(ids[:, 40:], use_cache=False).logits)


@pytest.mark.skipif(tiny.released(before="4.6"), reason="this release has no BigBird")
@torch.no_grad()
def test_padding_does_not_make_the_attention_of_big_bird_sparse():
    config = transformers.BigBirdConfig(num_hidden_layers=2, block_size=4, num_random_blocks=2, sep_token_id=3, **SIZES)
    model = tiny.with_known_weights(transformers.BigBirdForMaskedLM(config))
    ids, mask = tiny.ids(2, 64), (torch.arange(64) < torch.tensor([[64], [20]])).long()
    logits = compat.forward(model, ids, attention_mask=mask).logits
    assert_close(logits[1:, :20], copy.deepcopy(model)(ids[1:, :20]).logits)
    assert_close(logits[:1], copy.deepcopy(model)(ids[:1]).logits)


@pytest.mark.skipif(tiny.released(before="4.6"), reason="this release has no BigBird-Pegasus")
@torch.no_grad()
def test_nor_that_of_the_encoder_of_big_bird_pegasus():
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BigBirdPegasusConfig(vocab_size=61, d_model=16, block_size=4, num_random_blocks=2, **sizes)
    model = tiny.with_known_weights(transformers.BigBirdPegasusForConditionalGeneration(config))
    ids, lengths, target = tiny.ids(3, 64), (64, 20, 48), tiny.prompts(3, 5)
    mask = (torch.arange(64) < torch.tensor(lengths)[:, None]).long()
    first = compat.forward(model, ids, attention_mask=mask, decoder_input_ids=target[:, :3])
    logits = compat.forward(model, None, decoder_input_ids=target[:, 3:], cache=first.cache).logits
    tokens = compat.generate(model, ids, attention_mask=mask, max_new_tokens=3, eos_token_id=None).new_tokens
    for row, length in enumerate(lengths):
        source = ids[row, None, :length]
        alone = copy.deepcopy(model)(source, decoder_input_ids=target[row, None], use_cache=False).logits
        assert_close(logits[row, None], alone[:, 3:])
        assert torch.equal(tokens[row], copy.deepcopy(model).generate(source, min_length=4, max_length=4)[0, 1:])
