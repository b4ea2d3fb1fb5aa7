"""Images, video and audio among a decoder's tokens."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Callable, Mapping, NamedTuple

import torch
from torch import Tensor

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_INPUT = re.compile(
    r"pixel|image|video|audio|feature|aspect_ratio|_grid|patches|spatial_shapes|^input_values|^cross_attention_mask"
    r"|^qformer|^target_sizes$|^(width|height|padding_mask)$|sample_lengths$"
)
# These say for each token which image it may see, or is a part of.
_PER_TOKEN = frozenset({"cross_attention_mask", "image_attention_mask", "image_embeds_position_mask"})
_PLACEHOLDER = re.compile(r"(image|video|audio)_token_(id|index)$")


def is_media(name: str, value: object) -> bool:
    return name != "input_ids" and isinstance(value, Tensor) and _INPUT.search(name) is not None


def per_token_names(inputs: Mapping[str, Tensor]) -> list[str]:
    """Phi-4 has a mask of the same name for the patches of its images, with one more axis."""
    return [name for name in _PER_TOKEN & inputs.keys() if inputs[name].dim() < 4 or name.startswith("cross")]


def placeholders(config: PreTrainedConfig) -> list[int]:
    """The ids that mark where media go."""
    return [value for name, value in vars(config).items() if _PLACEHOLDER.search(name) and isinstance(value, int)]


class Media(NamedTuple):
    inputs: Mapping[str, Tensor]
    start: int  # the first column of their placeholder tokens
    stop: int
    by_row: bool  # each input has one entry for each row

    @staticmethod
    def of(inputs: Mapping[str, Tensor], ids: Tensor | None, marks: list[int], offset: int, width: int) -> Media:
        """`ids` are the `width` tokens that came with `inputs`, from column `offset` on."""
        if ids is not None and marks and not per_token_names(inputs):
            marked = (ids[..., None] == ids.new_tensor(marks)).any(2)
            columns = marked.any(0).long().nonzero()[:, 0].tolist()
            if columns:
                by_row = bool(marked.any(1).all()) and all(len(item) == len(ids) for item in inputs.values())
                return Media(inputs, offset + columns[0], offset + columns[-1] + 1, by_row)
        return Media(inputs, offset, offset + width, by_row=False)

    def inputs_for(self, width: int) -> dict[str, Tensor]:
        """For a sequence of this width: earlier tokens see no image, and later ones what the last token saw."""
        inputs = dict(self.inputs)
        for name in per_token_names(inputs):
            mask = inputs[name]
            before = mask.new_zeros(len(mask), self.stop - mask.shape[1], *mask.shape[2:])
            inputs[name] = torch.cat([before, mask, *[mask[:, -1:]] * (width - self.stop)], 1)
        return inputs

    def then(self, later: Media, batch: int) -> Media | None:
        """Both as one call would take them. In a batch they would have to be interleaved by row, which is not known."""
        first, second = self.inputs, later.inputs
        if batch > 1 or first.keys() != second.keys() or per_token_names(first):
            return None
        if any(first[name].shape[1:] != second[name].shape[1:] for name in first):
            return None
        return Media({name: torch.cat([first[name], second[name]]) for name in first}, self.start, later.stop, False)

    def map(self, change: Callable[[Tensor], Tensor]) -> Media:
        return self._replace(inputs={name: change(item) for name, item in self.inputs.items()})

    def rest_of(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
        """What `inputs` hold after these media, or None if they do not start with them."""
        if inputs.keys() != self.inputs.keys():
            return None
        for name, own in self.inputs.items():
            if own.dtype != inputs[name].dtype or not torch.equal(own, inputs[name][: len(own)].to(own.device)):
                return None
        return {
            name: item[len(self.inputs[name]) :] for name, item in inputs.items() if len(item) > len(self.inputs[name])
        }
