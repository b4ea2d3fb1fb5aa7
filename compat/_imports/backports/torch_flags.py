"""Constants of `pytorch_utils`, which upstream drops as its oldest torch rises."""

from ..._probes.versions import is_at_least

is_torch_greater_or_equal_than_1_10 = is_at_least("torch", "1.10")
is_torch_greater_or_equal_than_1_11 = is_at_least("torch", "1.11")
is_torch_greater_or_equal_than_1_12 = is_at_least("torch", "1.12")
is_torch_greater_or_equal_than_1_13 = is_at_least("torch", "1.13")
is_torch_greater_or_equal_than_2_0 = is_at_least("torch", "2.0")
is_torch_less_than_1_11 = not is_torch_greater_or_equal_than_1_11
