"""What a TensorFlow Datasets folder says about its shards."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._base.errors import SourceError, UsageError
from .._schema.specs import IMAGE_CHANNELS, Fixed, Image, Raw, Schema, Spec, VarLen
from .._storage.files import Store, join

_MODES = {channels: mode for mode, channels in IMAGE_CHANNELS.items()}
_IMPLIED_DTYPES = {"text": "str", "classLabel": "int64", "boundingBox": "float32"}


@dataclass(frozen=True)
class TfdsInfo:
    shard_lengths: dict[str, list[int]]  # By split.
    schema: Schema  # Only the features that a spec can express. The others keep their inferred specs.
    class_names: dict[str, tuple[str, ...]]

    def split_of(self, file_name: str) -> str | None:
        stem = file_name.partition(".tfrecord")[0]
        known = [split for split in self.shard_lengths if stem.endswith(f"-{split}") or stem == split]
        return max(known, key=len, default=None)


def read_tfds(store: Store, folder: str) -> TfdsInfo | None:
    """None if the folder is not TFDS's. Hugging Face uses the same file name."""
    path = join(folder, "dataset_info.json")
    if (text := store.read_whole(path)) is None:
        return None
    try:
        info = json.loads(text)
        if not isinstance(info.get("splits"), list):
            return None
        if (file_format := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise SourceError(
                f"{store.display(folder)} is a TFDS dataset in the {file_format} format. "
                "Prepare it again with file_format='tfrecord'."
            )
        splits = {split["name"]: list(map(int, split.get("shardLengths", ()))) for split in info["splits"]}
        path = join(folder, "features.json")
        leaves = list(_leaves(json.loads(store.read_whole(path) or b"{}"), "", ()))
        schema = {name: spec for name, node, lengths in leaves if (spec := _spec(node, lengths)) is not None}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SourceError(f"Cannot understand {store.display(path)} ({error!r}). Fetch it again.") from None
    class_names = {}
    for name in (name for name, node, _ in leaves if "classLabel" in node):
        if labels := store.read_whole(join(folder, name.replace("/", "-") + ".labels.txt")):
            class_names[name] = tuple(filter(None, labels.decode("utf-8-sig", "replace").splitlines()))
    return TfdsInfo(splits, schema, class_names)


def _leaves(node: dict[str, Any], name: str, lengths: tuple[int, ...]) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf with its flattened name and the lengths of the sequences around it (-1 if they vary)."""
    if "featuresDict" in node:
        for key, child in node["featuresDict"].get("features", {}).items():
            yield from _leaves(child, f"{name}/{key}" if name else key, lengths)
    elif "sequence" in node:
        sequence = node["sequence"]
        yield from _leaves(sequence["feature"], name, (*lengths, int(sequence.get("length", -1))))
    else:
        yield name, node, lengths


def _spec(node: dict[str, Any], lengths: tuple[int, ...]) -> Spec | None:
    kind = next((key for key in ("tensor", "image", "audio", *_IMPLIED_DTYPES) if key in node), None)
    if kind is None or len(lengths) > 1:
        return None
    details = node[kind]
    shape = tuple(int(size) for size in details.get("shape", {}).get("dimensions", ()))
    dtype = _IMPLIED_DTYPES.get(kind) or details.get("dtype")
    encoding = details.get("encoding", "none")
    try:
        if kind == "image":
            if dtype != "uint8" or len(shape) != 3 or shape[2] not in _MODES:
                return None
            item: Spec = Image(None if -1 in shape[:2] else shape[:2], _MODES[shape[2]])
        elif encoding == "bytes":
            item = Raw(dtype, shape)
        elif encoding == "none" and not details.get("fileFormat"):
            shape = (*lengths, *((4,) if kind == "boundingBox" else shape))
            return VarLen(dtype, shape=shape[1:]) if shape[:1] == (-1,) else Fixed(dtype, shape)
        else:
            return None
    except UsageError:
        return None  # For instance, several unknown dimensions.
    return VarLen(item) if lengths else item
