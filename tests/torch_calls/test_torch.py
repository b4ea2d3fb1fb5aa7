"""`compat.torch`."""

import fractions
import io
import pickle

import numpy
import pytest
import safetensors.numpy
import torch
from packaging.version import Version
from samples import CreatesFileWhenUnpickled

from compat import InputError, UnsupportedError
from compat import torch as shim

RELEASE = Version(Version(torch.__version__).base_version)
needs_autocast = pytest.mark.skipif(Version("1.10") > RELEASE, reason="there is no autocast on the CPU yet")


@pytest.mark.parametrize(
    ("dtype", "dividends", "divisors"),
    [
        (torch.int64, [-7, -6, -1, 0, 5, 2**62 + 1, -(2**62) - 1], [2, -2, 3, -7]),
        (torch.int32, [-7, 7], [2, -2]),
        (torch.float64, [-7.5, -6.0, 0.0, 1.0, 5.25], [2.0, -2.0, 0.1]),
    ],
)
def test_floor_divide_is_pythons(dtype, dividends, divisors):
    left, right = torch.tensor(dividends, dtype=dtype), torch.tensor(divisors, dtype=dtype)
    result = shim.floor_divide(left[:, None], right)
    assert result.dtype == dtype
    assert result.tolist() == [[a // b for b in divisors] for a in dividends]
    assert shim.floor_divide(left, divisors[1]).tolist() == [a // divisors[1] for a in dividends]


def test_floor_divide_of_mixed_types_and_by_zero():
    assert shim.floor_divide(torch.tensor([-3]), 2.0).tolist() == [-2.0]
    assert shim.floor_divide(-3, torch.tensor([2])).tolist() == [-2]
    assert shim.floor_divide(torch.tensor([-1.0]), 0).tolist() == [-float("inf")]
    with pytest.raises(RuntimeError, match="ZeroDivision"):
        shim.floor_divide(torch.tensor([1]), 0)


def test_inference_mode():
    weight = torch.ones(1, requires_grad=True)
    with shim.inference_mode():
        assert not (weight * 2).requires_grad
        with shim.inference_mode(False):
            assert (weight * 2).requires_grad
    for decorate in (shim.inference_mode, shim.inference_mode()):
        assert not decorate(lambda: weight * 2)().requires_grad
    assert torch.is_grad_enabled()


def test_default_device():
    with shim.default_device("cpu"):
        assert shim.default_device() == torch.device("cpu")
    if Version("2") <= RELEASE:
        with shim.default_device("meta"):
            assert torch.ones(1).device == shim.default_device() == torch.device("meta")
    else:
        with pytest.raises(UnsupportedError, match="default device"):
            shim.default_device("cuda")


@pytest.mark.parametrize(("dtype", "first"), [(None, "1.10"), (torch.bfloat16, "1.10"), (torch.float16, "2.2")])
def test_autocast_casts_or_refuses(dtype, first):
    square = torch.ones(2, 2)
    if Version(first) > RELEASE:
        with pytest.raises(UnsupportedError, match="autocast"):
            shim.autocast("cpu", dtype)
        return
    with shim.autocast("cpu", dtype):
        assert square.mm(square).dtype == (dtype or torch.bfloat16)
        with shim.autocast("cpu", enabled=False):
            assert square.mm(square).dtype == torch.float32


@pytest.mark.filterwarnings("ignore:.*Disabling")
def test_autocast_that_would_stay_in_full_precision_is_refused():
    for device_type, dtype in [("cpu", torch.float64), *[("cuda", None)] * (not torch.cuda.is_available())]:
        with pytest.raises(UnsupportedError, match="autocast"):
            shim.autocast(device_type, dtype)


@pytest.mark.parametrize("device_type", ["cpu", "cuda", "mps"])
def test_autocast_can_always_be_switched_off(device_type):
    assert shim.autocast(device_type, enabled=False)(lambda: torch.ones(1))().dtype == torch.float32


def seen_by_function(device_type, cast_inputs, dtype):
    seen = []

    class Square(torch.autograd.Function):
        @staticmethod
        @shim.custom_fwd(device_type=device_type, cast_inputs=cast_inputs)
        def forward(context, matrix):
            seen.extend([matrix.dtype, matrix.float().mm(matrix.float()).dtype])
            return matrix * 2

        @staticmethod
        @shim.custom_bwd(device_type=device_type)
        def backward(context, gradient):
            seen.append(gradient.float().mm(gradient.float()).dtype)
            return gradient * 2

    matrix = torch.ones(2, 2, dtype=dtype, requires_grad=True)
    with shim.autocast("cpu", enabled=dtype == torch.bfloat16):
        result = Square.apply(matrix)
    result.sum().backward()
    assert matrix.grad.tolist() == [[2, 2], [2, 2]]
    return seen


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_custom_functions_without_autocast(device_type):
    assert seen_by_function(device_type, torch.float64, torch.float32) == [torch.float32] * 3


@needs_autocast
def test_custom_functions_under_autocast():
    assert seen_by_function("cpu", None, torch.bfloat16) == [torch.bfloat16] * 3
    assert seen_by_function("cpu", torch.float32, torch.bfloat16) == [torch.float32] * 3


def test_load_runs_no_code_unless_trusted(tmp_path):
    torch.save({"weight": CreatesFileWhenUnpickled(tmp_path / "ran")}, str(tmp_path / "bad.pt"))
    with pytest.raises(pickle.UnpicklingError if Version("2.10") <= RELEASE else InputError):
        shim.load(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()
    buffer = io.BytesIO()
    torch.save([torch.ones(2), fractions.Fraction(1, 3)], buffer)
    for consent in ({"weights_only": False}, {"allow_pickle": True}):
        buffer.seek(0)
        assert shim.load(buffer, "cpu", **consent)[1] == fractions.Fraction(1, 3)


def test_load_reads_plain_tensors_or_says_why_not(tmp_path):
    torch.save({"weight": torch.ones(2)}, str(tmp_path / "plain.pt"))
    if Version("2.10") <= RELEASE:
        assert shim.load(tmp_path / "plain.pt", mmap=True)["weight"].tolist() == [1, 1]
    else:
        with pytest.raises(UnsupportedError, match="allow_pickle=True"):
            shim.load(tmp_path / "plain.pt")
    safetensors.numpy.save_file({"weight": numpy.arange(3.0)}, str(tmp_path / "plain.safetensors"))
    assert shim.load(tmp_path / "plain.safetensors")["weight"].tolist() == [0, 1, 2]
