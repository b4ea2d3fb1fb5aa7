"""Questions about the installation."""

from __future__ import annotations

from importlib.util import find_spec
from urllib.parse import urlparse

import transformers


def _torch_has(name: str) -> bool:
    if not transformers.is_torch_available():
        return False
    import torch

    return hasattr(torch, name) or hasattr(torch.nn.functional, name) or find_spec(f"torch.{name}") is not None


def is_torch_fx_available() -> bool:
    return _torch_has("fx")


def is_torch_sdpa_available() -> bool:
    """Releases that lack this name either always use SDPA, or, before 4.36, never do."""
    return hasattr(transformers, "DynamicCache") and _torch_has("scaled_dot_product_attention")


def is_torch_compile_available() -> bool:
    return _torch_has("compile")


def is_torchdynamo_available() -> bool:
    return _torch_has("_dynamo")


def is_torch_bf16_cpu_available() -> bool:
    return _torch_has("autocast")


def is_safetensors_available() -> bool:
    return find_spec("safetensors") is not None


def is_tf_available() -> bool:
    """Whether transformers can use it, which no release without this name can."""
    return False


is_flax_available = is_tf_available


def is_flash_attn_greater_or_equal_2_10() -> bool:
    """Despite its name, this asks for 2.1.0."""
    from ..._probes.versions import is_at_least

    return is_at_least("flash_attn", "2.1")


def is_remote_url(url_or_filename: str) -> bool:
    return urlparse(url_or_filename).scheme in ("http", "https")


def send_example_telemetry(example_name: str, *example_args: object, framework: str = "pytorch") -> None:
    """Training scripts call this first. Nothing is sent."""
