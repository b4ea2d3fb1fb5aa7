"""Backports of small helpers that upstream removed. Each is used only where the release lacks the name."""

from __future__ import annotations

from importlib import import_module

_BY_MODULE = {
    "adamw": "AdamW",
    "checks": "is_flash_attn_greater_or_equal_2_10 is_flax_available is_remote_url is_safetensors_available "
    "is_tf_available is_torch_bf16_cpu_available is_torch_compile_available is_torch_fx_available "
    "is_torch_sdpa_available is_torchdynamo_available send_example_telemetry",
    "masks": "_expand_mask _make_causal_mask",
    "placement": "assert_device_map get_device_map get_parameter_device get_parameter_dtype",
    "pruning": "find_pruneable_heads_and_indices prune_conv1d_layer prune_layer",
    "sampling": "LogitsWarper top_k_top_p_filtering",
    "tensors": "dtype_byte_size isin_mps_friendly torch_int_div",
    "torch_flags": "is_torch_greater_or_equal_than_1_10 is_torch_greater_or_equal_than_1_11 "
    "is_torch_greater_or_equal_than_1_12 is_torch_greater_or_equal_than_1_13 is_torch_greater_or_equal_than_2_0 "
    "is_torch_less_than_1_11",
}
BACKPORTS = {name: module for module, names in _BY_MODULE.items() for name in names.split()}


def backport(name: str) -> object:
    return getattr(import_module(f".{BACKPORTS[name]}", __name__), name)
