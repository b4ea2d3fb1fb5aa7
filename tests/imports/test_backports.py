"""Each backport against values worked out by hand, and beside upstream's original on the releases that have it."""

import copy

import pytest
import tiny
import torch
import transformers
from torch import nn

import compat
from compat._imports.backports import backport


def implementations(name, first=None):
    """The backport, and upstream's original if this release has it in its last form, which came in `first`."""
    found = getattr(compat.transformers, name)
    has_original = tiny.released(first) and not found.__module__.startswith(backport.__module__)
    return [backport(name), *[found] * has_original]


def both(name, first=None):
    """For a test that only compares the two. tests/boundaries.yaml has the last release with each original."""
    found = implementations(name, first)
    if len(found) < 2:
        pytest.skip(f"this release has no original of {name} in its last form")
    return found


def noise(*shape):
    return tiny.ids(1, torch.Size(shape).numel(), seed=len(shape)).float().sin().view(shape) * 3


@pytest.mark.parametrize("settings", [{}, {"weight_decay": 0.3, "lr": 0.1}, {"correct_bias": False, "eps": 0.1}])
def test_adamw(settings):
    results = []
    for optimizer_class in both("AdamW", "3.0"):
        weight = nn.Parameter(noise(5))
        optimizer = optimizer_class([weight, nn.Parameter(noise(1))], **settings)
        for step in range(4):
            weight.grad = (weight.detach() + step).cos() * 1e-5
            optimizer.step()
        results.append((weight.tolist(), optimizer.defaults, sorted(optimizer.state[weight])))
    assert results[0] == results[1]


def test_adamw_by_hand():
    weight = nn.Parameter(torch.tensor([2.0], dtype=torch.float64))
    weight.grad = torch.tensor([1e-5], dtype=torch.float64)
    backport("AdamW")([weight], lr=0.1, weight_decay=0.5).step()
    step = 0.1 * 0.001**0.5 / 0.1 * (0.1 * 1e-5) / (0.001**0.5 * 1e-5 + 1e-6)
    assert float(weight) == pytest.approx((2 - step) * (1 - 0.1 * 0.5), abs=1e-12)


@pytest.mark.parametrize(
    "settings", [{}, {"top_k": 3}, {"top_p": 0.6}, {"top_k": 9, "top_p": 0.0, "min_tokens_to_keep": 2}]
)
def test_top_k_top_p_filtering(settings):
    ours, theirs = (function(noise(3, 20), **settings) for function in both("top_k_top_p_filtering", "4.30"))
    assert torch.equal(ours, theirs)


@pytest.mark.skipif(tiny.released(before="4.30"), reason="the rules that it applies take their last form in 4.30")
def test_top_k_top_p_filtering_by_hand():
    probabilities = torch.tensor([[0.1, 0.5, 0.3, 0.1]])
    assert backport("top_k_top_p_filtering")(probabilities.log(), top_p=0.7).isfinite().tolist() == [[0, 1, 1, 0]]


@pytest.mark.skipif(tiny.released(before="4.15"), reason="generate takes no processors yet")
def test_logits_warper():
    for base in implementations("LogitsWarper"):
        with pytest.raises(NotImplementedError):
            base()(None, None)

        class OnlySeven(base):
            def __call__(self, input_ids, scores):
                return scores + 1e9 * (torch.arange(tiny.VOCABULARY) == 7)

        rules = transformers.LogitsProcessorList([OnlySeven()])
        assert tiny.build("gpt2").generate(tiny.ids(1, 2), max_length=4, logits_processor=rules)[0, 2:].tolist() == [
            7,
            7,
        ]


@pytest.mark.parametrize(
    ("heads", "pruned", "features"),
    [([1], set(), [0, 1, 4, 5, 6, 7]), ([0, 2, 4], {2}, [2, 3, 4, 5]), ([], {0, 1}, list(range(8)))],
)
def test_find_pruneable_heads_and_indices(heads, pruned, features):
    for function in implementations("find_pruneable_heads_and_indices", "3.0"):
        going, kept = function(heads, 4, 2, pruned)
        assert (going, kept.tolist()) == (set(heads) - pruned, features)


@pytest.mark.parametrize("dim", [None, 0, 1])
@pytest.mark.parametrize("kind", ["Linear", "Conv1D"])
def test_prune_layer(kind, dim):
    layer = nn.Linear(4, 5) if kind == "Linear" else compat.transformers.Conv1D(5, 4)
    layer.bias.data = noise(5)
    before, index = copy.deepcopy(layer), torch.tensor([3, 0])
    results, inputs = [function(layer, index, dim) for function in implementations("prune_layer")], noise(2, 4)
    for pruned in results:
        if dim in (None, int(kind == "Conv1D")):
            assert torch.allclose(pruned(inputs), layer(inputs)[:, index], atol=1e-6)
        else:  # the inputs that were pruned count as zero
            assert torch.allclose(pruned(inputs[:, index]), layer(inputs * torch.tensor([1.0, 0, 0, 1])), atol=1e-6)
        assert (repr(pruned), type(pruned)) == (repr(results[0]), type(layer))
    assert torch.equal(layer.weight, before.weight)


@pytest.mark.skipif(tiny.released("4.35", "4.36"), reason="upstream's own are broken here")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_masks(dtype):
    mask = tiny.mask("011", "110")
    for length in (None, 2):
        assert torch.equal(*(expand(mask, dtype, length) for expand in both("_expand_mask", "4.28")))
    for past in (0, 2):
        assert torch.equal(*(make((2, 3), dtype, "cpu", past) for make in both("_make_causal_mask", "4.28")))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_masks_by_hand(dtype):
    if dtype == torch.float16 and not hasattr(torch, "autocast"):
        pytest.skip("this torch has no half-precision masked_fill on the CPU")
    low, mask = torch.finfo(dtype).min, tiny.mask("011", "110")
    assert backport("_expand_mask")(mask, dtype, 1).tolist() == [[[[low, 0, 0]]], [[[0, 0, low]]]]
    assert backport("_make_causal_mask")((1, 2), dtype, "cpu", 1).tolist() == [[[[0, 0, low], [0, 0, 0]]]]


@pytest.mark.parametrize(
    ("name", "first", "arguments", "expected"),
    [
        ("is_torch_fx_available", "4.28", (), True),
        ("is_torch_sdpa_available", "4.36", (), True),
        ("is_torch_compile_available", "4.36", (), True),
        ("is_torchdynamo_available", "4.36", (), True),
        ("is_torch_bf16_cpu_available", "4.36", (), True),
        ("is_safetensors_available", "4.30", (), True),
        ("is_tf_available", None, (), False),
        ("is_flax_available", None, (), False),
        ("is_flash_attn_greater_or_equal_2_10", None, (), False),
        ("is_remote_url", None, ("https://example.invalid/a",), True),
        ("is_remote_url", None, ("folder/a",), False),
        ("dtype_byte_size", None, (torch.float16,), 2),
        ("dtype_byte_size", None, (torch.bool,), 1 / 8),
        ("torch_int_div", "4.23", (torch.tensor([-3, 3]), 2), [-2, 1]),  # upstream truncates on torch 1.7
        ("isin_mps_friendly", None, (torch.tensor([1, 2, 3]), torch.tensor([3, 1])), [True, False, True]),
        ("get_device_map", None, (5, ["a", "b"]), {"a": [0, 1, 2], "b": [3, 4]}),
        ("assert_device_map", None, ({0: [1], 1: [0]}, 2), None),
        ("get_parameter_device", None, (nn.Linear(1, 1),), torch.device("cpu")),
        ("get_parameter_dtype", None, (nn.Linear(1, 1).half(),), torch.float16),
    ],
)
def test_small_helpers(name, first, arguments, expected):
    if not tiny.released(first):
        pytest.skip(f"the answer is for transformers {first} and later, with its torch")
    for function in implementations(name):
        result = function(*arguments)
        assert (result.tolist() if isinstance(result, torch.Tensor) else result) == expected


def test_a_wrong_device_map_and_the_torch_flags():
    for check in implementations("assert_device_map"):
        with pytest.raises((ValueError, AssertionError), match=r"(?i)block|layers"):
            check({0: [0, 0]}, 2)
    assert backport("is_torch_greater_or_equal_than_1_12") == hasattr(torch.backends, "mps")
