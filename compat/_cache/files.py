"""Cache files: safetensors, with a description in the metadata. docs/cache-files.md gives the format."""

from __future__ import annotations

import json
import os
import secrets
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import torch
from torch import Tensor

from .._kv.media import Media
from .._kv.past import EncoderInput, Past
from .._kv.state import AttentionState, OpaqueState, State, TensorAxes
from .._kv.storage import from_bfloat16_bits
from .._kv.tokens import Tokens, if_padded
from .._model.fingerprint import SAMPLES, ModelFingerprint
from .._probes.installation import hub_package
from .._probes.versions import versions
from ..errors import InputError, NotFoundError, UnsupportedError
from .importing import as_layer, common_shape
from .metadata import CacheMetadata
from .serialization import Unserializable, as_dtype, deserialize, serialize

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT, VERSION = "compat.KVCache", 1
_PARTS = ("keys", "values", "cross_keys", "cross_values")
_STORABLE = (
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.uint8,
    torch.bool,
)


def save(path: str | os.PathLike[str], past: Past, metadata: CacheMetadata, model_id: str | None) -> None:
    safetensors = hub_package("safetensors")
    from safetensors.numpy import save_file

    tensors = _named("tokens", past.tokens.fields, mask=past.tokens.full_mask(past.device))
    description: dict[str, object] = {
        "model_id": model_id,
        "transformers": str(versions.transformers),
        "architecture": metadata.architecture,
        "dtype": metadata.dtype and str(metadata.dtype),
        "rope_regime": metadata.rope_regime,
        "mask_assumed": metadata.mask_assumed,
        "fingerprint": metadata.fingerprint,
        "weights": _describe_weights(metadata.model, tensors),
        "media": past.media and past.media[1:],
        "state": _describe_state(past, tensors),
    }
    if past.pending is not None:
        tensors.update(_named("pending", past.pending.fields))
    if past.media is not None:
        tensors.update(_named("media", past.media.inputs))
    if past.source is not None:
        source = past.source
        tensors.update(_named("source", source.tokens.fields, mask=source.tokens.full_mask(past.device)))
        tensors.update(_named("signal", source.signal), **({} if source.states is None else {"encoded": source.states}))
    arrays = {name: _as_array(tensor) for name, tensor in tensors.items()}
    description["bfloat16"] = sorted(name for name, tensor in tensors.items() if tensor.dtype == torch.bfloat16)
    text = json.dumps(description)
    header = {"format": FORMAT, "version": str(VERSION), "cache": text, "crc32": _checksum(text, arrays)}

    target = Path(os.path.realpath(os.path.expanduser(path)))
    if not target.parent.is_dir() or target.is_dir():
        raise NotFoundError(f"Cannot save to {path}: it must name a file in a folder that exists.")
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode  # what the umask allows; safetensors makes a file that only its owner can read
        save_file(arrays, str(partial), header)
        partial.chmod(mode)
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot save to {path}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], model_id: str | None) -> tuple[Past, CacheMetadata]:
    safetensors, file = hub_package("safetensors"), os.path.expanduser(path)
    if not os.path.isfile(file):
        raise NotFoundError(f"{path} is not a file.")
    try:
        # safetensors checks the header against the size of the file before it reads a tensor.
        with safetensors.safe_open(file, framework="np") as opened:
            header = opened.metadata() or {}
            if header.get("format") != FORMAT:
                raise InputError(f"{path} is a safetensors file, but not a cache that compat saved.")
            if header.get("version") != str(VERSION):
                raise UnsupportedError(
                    f"{path} has format version {header.get('version')}, and this compat reads {VERSION}. Upgrade it."
                )
            arrays = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 - it is no dict
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short, or is not a cache file: {error}") from error
    if header.get("crc32") != _checksum(header.get("cache", ""), arrays):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    try:
        description = json.loads(header["cache"])
        tensors = {name: _as_tensor(array, name in description["bfloat16"]) for name, array in arrays.items()}
        past, metadata, saved_id = (
            _read_past(description, tensors),
            _read_metadata(description, tensors),
            description["model_id"],
        )
    except (KeyError, TypeError, ValueError, IndexError, ImportError, RecursionError) as error:
        raise InputError(f"{path} is damaged: its description does not fit its tensors ({error!r}).") from error
    if model_id is not None and model_id != saved_id:
        raise InputError(f"{path} was saved for the model {saved_id!r}, not {model_id!r}.")
    if past.state is None and past.tokens.width and not past.tokens.fields:
        raise UnsupportedError(
            f"{path} holds state of transformers {description['transformers']}'s own, and no tokens to compute it "
            f"again from. This is {versions}."
        )
    return past, metadata


def _describe_state(past: Past, tensors: dict[str, Tensor]) -> dict[str, object] | None:
    plain = past.state and past.state.plain(past.computed)
    if plain is not None:
        for number, layer in enumerate(plain.layers):
            tensors.update(_named(f"layers.{number}", dict(zip(_PARTS, layer.tensors))))
        return {"layers": len(plain.layers), "pruned": plain.pruned, "edited_to": plain.edited_to}
    if isinstance(past.state, OpaqueState) and all(tensor.dtype in _STORABLE for tensor in past.state.tensors()):
        own, axes = dict(tensors), past.state.axes
        try:
            record = serialize(past.state.native, own)
        except Unserializable:
            pass  # the tokens are saved in any case, and they are enough
        else:
            tensors.update(own)
            return {"native": record, "traits": None if axes is None else list(axes.items()), "edit": past.state[2:]}
    if past.tokens.width and not past.tokens.fields:
        raise UnsupportedError("This cache's state cannot be stored, and it does not know its tokens.")
    return None


def _read_state(description: Mapping[str, Any], tensors: Mapping[str, Tensor], batch: int, length: int) -> State | None:
    saved = description["state"]
    if saved is None or ("native" in saved and description["transformers"] != str(versions.transformers)):
        return None
    if "native" in saved:
        axes = (
            None
            if saved["traits"] is None
            else {tuple(role): TensorAxes(*role_axes) for role, role_axes in saved["traits"]}
        )
        return OpaqueState(deserialize(saved["native"], tensors), axes, *map(int, saved.get("edit", ())))
    if saved["layers"] > len(tensors):
        raise ValueError("there are too few tensors")
    parts = (_under(f"layers.{number}", tensors) for number in range(saved["layers"]))
    layers = [as_layer([part[name] for name in _PARTS if name in part], number) for number, part in enumerate(parts)]
    if common_shape(layers[:1] if saved["edited_to"] else layers) != (batch, length - saved["pruned"]):
        raise ValueError("the layers do not match the mask")
    return AttentionState(layers, saved["pruned"], saved["edited_to"])


def _read_past(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Past:
    tokens, waiting = _read_tokens("tokens", tensors), _under("pending", tensors)
    pending = None
    if waiting:
        pending = Tokens.of(waiting)
        pending = pending._replace(mask=tokens.columns(tokens.width - pending.width, tokens.width).mask)
    state = _read_state(description, tensors, tokens.batch, tokens.width - (pending.width if pending else 0))
    source = None
    if "source.mask" in tensors:
        source = EncoderInput(_read_tokens("source", tensors), tensors.get("encoded"), _under("signal", tensors))
    media = description["media"] and Media(_under("media", tensors), *description["media"])
    return Past(tokens, state, source, pending if state else None, media)


def _read_tokens(group: str, tensors: Mapping[str, Tensor]) -> Tokens:
    fields = _under(group, tensors)
    mask = fields.pop("mask")
    if mask.dim() != 2 or any(field.shape[:2] != mask.shape for field in fields.values()):
        raise ValueError(f"the {group} do not match their mask")
    return Tokens(fields, if_padded(mask), *mask.shape)


def _describe_weights(model: ModelFingerprint | None, tensors: dict[str, Tensor]) -> dict[str, object] | None:
    if model is None:
        return None
    tensors["weights.samples"] = model.table()
    return {"release": model.release, "settings": model.settings, "names": model.names, "dtypes": model.dtypes}


def _read_metadata(description: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> CacheMetadata:
    weights, model = description.get("weights"), None
    if weights is not None:
        samples = tensors["weights.samples"]
        if samples.shape != (len(weights["names"]), SAMPLES):
            raise ValueError("the samples do not match their names")
        settings, names = dict(weights["settings"]), tuple(weights["names"])
        model = ModelFingerprint(weights["release"], settings, names, (samples.flatten(),), weights["dtypes"])
    architecture, dtype = description["architecture"], description["dtype"]
    return CacheMetadata(
        architecture and tuple(architecture),
        dtype and as_dtype(dtype),
        description["rope_regime"],
        description["mask_assumed"],
        tuple(map(float, description["fingerprint"])),
        model,
    )


def _named(group: str, tensors: Mapping[str, Tensor], **more: Tensor) -> dict[str, Tensor]:
    return {f"{group}.{name}": tensor for name, tensor in {**tensors, **more}.items()}


def _under(group: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(group) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(group + ".")}


def _as_array(tensor: Tensor) -> NDArray[Any]:
    """safetensors' torch interface needs torch 1.10, and NumPy has no bfloat16, so that is stored as its bits."""
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return (tensor.float().contiguous().numpy().view("<i4") >> 16).astype("<i2")
    return tensor.numpy().copy(order="C") if not tensor.is_contiguous() else tensor.numpy()


def _as_tensor(array: NDArray[Any], is_bfloat16: bool) -> Tensor:
    if is_bfloat16:
        return from_bfloat16_bits(array)
    return torch.from_numpy(array)


def _checksum(text: str, arrays: Mapping[str, Any]) -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].reshape(-1), zlib.crc32(f"{name}{list(arrays[name].shape)}".encode(), value))
    return f"{value:08x}"
