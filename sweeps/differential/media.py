"""An image or a sound in the form that a model takes, found by trying the forms that its signature suggests."""

from __future__ import annotations

import inspect
import re
import sys
from typing import NamedTuple

import torch
from models import SETTINGS, WIDTH, parts

MARKS = {
    "image": ("image_token_id", "image_token_index", "img_context_token_id", "image_patch_id"),
    "audio": ("audio_token_id", "audio_token_index", "sound_token_id"),
}


class Media(NamedTuple):
    inputs: dict
    ids: list  # what stands for it in the text
    mark: int | None = None

    def as_source(self, model, ids):
        return {**self.inputs, "input_ids": ids} if self.ids else self.inputs

    def beside(self, model, ids):
        """The inputs, and those that say for each token which image it may see."""
        marked = (ids == (self.mark or -1)).long()
        per_token = {
            "image_embeds_position_mask": marked,
            "image_attention_mask": torch.ones(*ids.shape, 1).long(),
            "cross_attention_mask": marked.cummax(1)[0][..., None, None].repeat(1, 1, 1, 4),
        }
        takes = inspect.signature(model.forward).parameters
        return {**self.inputs, **{name: item for name, item in per_token.items() if name in takes}}

    def token_types(self, model, ids):
        names = inspect.signature(model.forward).parameters.keys() & {"token_type_ids", "mm_token_type_ids"}
        # PaliGemma's types mark the suffix, and its processor gives zeros at inference.
        is_suffix = model.config.model_type == "paligemma"
        return {name: (ids == self.mark).long() * (not is_suffix) for name in names if self.mark is not None}


def setting(config, *names, default=None):
    found = (getattr(part, name, None) for name in names for part in parts(config))
    return next((value for value in found if value is not None), default)


def first(size):
    return size[0] if isinstance(size, (list, tuple)) else size


def images(config, takes):
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    vision = vision if hasattr(vision, "to_dict") else config
    patch = first(setting(vision, "patch_size", "spatial_patch_size", default=14))
    side = first(setting(vision, "image_size", default=4 * patch))
    frames, sizes = setting(vision, "temporal_patch_size", default=1), torch.tensor([[side, side]])
    if "flattened_patches" in takes:
        places = torch.cartesian_prod(torch.arange(1.0, 4), torch.arange(1.0, 4))
        size = setting(config, "patch_embed_hidden_size")
        yield {"flattened_patches": torch.cat([places, torch.rand(9, size)], 1)[None]}
    for name in takes & {"image_grid_thw", "image_grid_hw"}:
        grid = {name: torch.tensor([[1, 4, 4][-len(name.rpartition("_")[2]) :]])}
        grid.update({"image_merge_sizes": torch.tensor([2])} if "image_merge_sizes" in takes else {})
        for shape in ([3 * frames * patch**2], [3 * patch**2], [3, patch, patch], [frames, patch, patch, 3]):
            yield {"pixel_values": torch.randn(16, *shape), **grid}
    if "spatial_shapes" in takes:
        shapes = {"spatial_shapes": torch.tensor([[4, 4]]), "pixel_attention_mask": torch.ones(1, 16).long()}
        yield {"pixel_values": torch.randn(1, 16, 3 * patch**2), **shapes}
    if "image_position_ids" in takes:
        places = torch.cartesian_prod(torch.arange(6), torch.arange(6))[None]
        for size in (patch, setting(config, "model_patch_size", default=patch)):
            yield {"pixel_values": torch.rand(1, 36, 3 * size**2), "image_position_ids": places}
    if "aspect_ratio_ids" in takes:
        tiles = {"aspect_ratio_ids": torch.tensor([[6]]), "aspect_ratio_mask": torch.ones(1, 1, 4).long()}
        yield {"pixel_values": torch.randn(1, 1, 4, 3, side, side), **tiles}
    if "image_patches" in takes:
        yield {"image_patches": torch.randn(1, 4, 3 * patch**2)}
    for name in takes & {"pixel_values", "pixel_values_images", "image_pixel_values"}:
        for leading in ([1], [1, 1], [1, 2]):
            pixels = {name: torch.randn(*leading, 3, side, side)}
            pixels.update({"qformer_input_ids": torch.tensor([[30, 40]])} if "qformer_input_ids" in takes else {})
            yield pixels
            if "image_sizes" in takes:
                yield {**pixels, "image_sizes": sizes}


def sounds(config, takes):
    bins = setting(config, "num_mel_bins", "input_dim", "feature_projection_input_dim", "input_feat_per_channel")
    bins, window = bins or 80, 2 * setting(config, "max_source_positions", default=32)
    masks = takes & {"feature_attention_mask", "input_features_mask"}
    if "input_features" in takes:
        for frames in (100, window):
            for shape in ([bins, frames], [frames, bins], [frames, WIDTH]):
                features = {"input_features": torch.randn(1, *shape)}
                yield features
                yield from ({**features, name: torch.ones(1, frames).long()} for name in masks)
    if "input_values" in takes:
        yield from ({"input_values": torch.randn(*shape)} for shape in ([1, 3200], [1, 1, 3200]))


def described_inputs(config, kind):
    """Those that settings.yaml gives."""
    entries = SETTINGS.get(config.model_type, {}).get(kind, {})
    inputs = {
        name: torch.tensor(entry["value"]) if "value" in entry else torch.randn(*entry)
        for name, entry in entries.items()
    }
    return [inputs] if inputs else []


def changed(item):
    """The first two numbers stay, since Pix2Struct keeps a patch's place there."""
    return torch.cat([item[..., :2], -item[..., 2:]], -1) if item.is_floating_point() else item


def find_media(model, run):
    """`run` gives the logits for a `Media`. None if no form is accepted and changes them."""
    config, takes = model.config, set(inspect.signature(model.forward).parameters)
    for kind, forms in (("image", images), ("audio", sounds)):
        mark = setting(config, *MARKS[kind])
        start = setting(config, "vision_start_token_id", "image_start_token_id") if kind == "image" else None
        end = setting(config, "vision_end_token_id", "image_end_token_id") if kind == "image" else None
        for inputs in described_inputs(config, kind) or forms(config, takes):
            counts = [0] if mark is None else [4, 16]
            for count in counts:  # an error's numbers are added, since it may say how many placeholders are needed
                ids = [token for token in (start, *[mark] * count, end) if token is not None] if count else []
                media = Media(inputs, ids, mark)
                try:
                    logits = run(media)
                except Exception as error:  # noqa: BLE001 - each model rejects a wrong form in its own way
                    if "-v" in sys.argv:
                        shapes = [list(item.shape) for item in inputs.values()]
                        print(f"{config.model_type}: {shapes} with {count} marks: {error!r:.170}", file=sys.stderr)
                    numbers = [int(number) for number in re.findall(r"\d+", str(error))]
                    named = {*numbers, *(number // WIDTH for number in numbers if not number % WIDTH)}
                    is_about_count = mark is not None and re.search(
                        "token|placeholder|shape mismatch|size of tensor", str(error)
                    )
                    if is_about_count and len(counts) < 6:
                        counts += sorted(number for number in named - {*counts} if 0 < number <= 800)
                    continue
                other = {name: changed(item) for name, item in inputs.items()}
                if not torch.allclose(logits, run(media._replace(inputs=other)), atol=1e-3):
                    return media
    return None
