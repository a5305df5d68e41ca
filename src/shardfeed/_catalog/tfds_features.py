"""Finds the specs that give what TensorFlow Datasets gives, from either form of its features.json."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import MissingExtraError, UsageError
from .._base.stored import load_json
from .._media import CHANNELS
from .._schema.dtypes import DType, as_dtype, is_string
from .._schema.spec import Scalar, Shape, Spec, changed
from .._schema.specs import Boxes, Fixed, Image, Raw, VarLen
from .._schema.specs.tfds import TfdsFile, TfdsMask, TfdsTensor, lists_spec

# TFDS's classes, by the key that holds their details in the newer form.
_CLASSES = {
    "featuresDict": ("FeaturesDict",),
    "sequence": ("Sequence", "Dataset"),
    "tensor": ("Tensor", "Scalar"),
    "text": ("Text",),
    "classLabel": ("ClassLabel",),
    "boundingBox": ("BBoxFeature",),
    "image": ("Image", "LabeledImage"),
    "video": ("Video",),
    "audio": ("Audio",),
    "translation": ("Translation", "TranslationVariableLanguages"),
}
_KINDS = {name: kind for kind, names in _CLASSES.items() for name in names}
_IMPLIED: dict[str, tuple[str, Shape]] = {
    "text": ("str", ()),
    "classLabel": ("int64", ()),
    "boundingBox": ("float32", (4,)),
}
_MODES = {CHANNELS[mode]: mode for mode in ("L", "RGB", "RGBA")}


class TfdsFeature(NamedTuple):
    """One leaf of features.json, at `path` among its nested dicts."""

    path: tuple[str, ...]
    python_class: str
    spec: Spec | None  # None if we cannot read it.

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def is_custom(self) -> bool:
        """Whether it has a class of the dataset's own, which may decode in any way."""
        return self.python_class not in _KINDS

    @property
    def labels_file(self) -> str | None:
        named = self.python_class in ("ClassLabel", "LabeledImage")
        return "-".join(part.replace("/", ".") for part in self.path) + ".labels.txt" if named else None


def read_features(
    node: dict[str, Any], path: tuple[str, ...] = (), lengths: Shape = ()
) -> Iterator[TfdsFeature]:
    """Yield the leaves under a node of features.json. `lengths` are those of the sequences around the node."""
    python_class, kind, details, is_proto = _opened(node)
    if kind == "featuresDict":
        for key, child in (details.get("features", {}) if is_proto else details).items():
            yield from read_features(child, (*path, key), lengths)
    elif kind == "sequence":
        yield from read_features(details["feature"], path, (*lengths, _size(details.get("length"))))
    elif kind == "translation":
        varies = python_class != "Translation" or details.get("variableLanguagesPerExample")
        keys = ("language", "translation") if varies else details["languages"]
        for key in keys:
            yield from read_features({"text": {}}, (*path, key), (*lengths, None) if varies else lengths)
    else:
        try:
            spec = _spec(kind, details, lengths)
            holds_ids = (
                python_class == "LabeledImage" or details.get("useColormap") or details.get("use_colormap")
            )
            if spec is not None:
                spec = _with_role(spec, kind, bool(holds_ids))
            yield TfdsFeature(path, python_class, spec)
        except (UsageError, MissingExtraError):  # It has a dtype or a shape that no spec takes.
            yield TfdsFeature(path, python_class, None)


def _opened(node: dict[str, Any]) -> tuple[str, str | None, dict[str, Any], bool]:
    """Return a node's class, kind and details, and whether those are a protocol buffer's JSON."""
    python_class = (node.get("type") or node.get("pythonClassName", "")).rpartition(".")[2]
    kind = next((kind for kind in _CLASSES if kind in node), None)
    if kind:
        return python_class or _CLASSES[kind][0], kind, node[kind], True
    details = node.get("content") or node.get("jsonFeature", {}).get("json", {})
    details = load_json(details) if isinstance(details, str) else details
    return python_class, _KINDS.get(python_class), details, "proto_cls" in node


def _size(size: int | str | None) -> int | None:
    return None if size is None or int(size) < 0 else int(size)


def _spec(kind: str | None, details: dict[str, Any], lengths: Shape) -> Spec | None:
    """Return the spec for a leaf inside sequences of these `lengths`, or None if we cannot read it."""
    if kind is None or "use_encoder" in details:
        return None
    sizes = details.get("shape") or ()
    shape = tuple(map(_size, sizes.get("dimensions", ()) if isinstance(sizes, dict) else sizes))
    name, shape = _IMPLIED.get(kind) or (details.get("dtype", "uint8"), shape)
    dtype = as_dtype("bytes" if name == "object" else name)
    if kind == "video":
        lengths = (*lengths, None)
        shape = shape[1:] or (None, None, 3)
    if kind in ("image", "video"):
        return lists_spec(_image(dtype, shape), len(lengths)) if len(shape) == 3 else None
    if details.get("lazyDecode") or details.get("lazy_decode"):
        return lists_spec(TfdsFile(np.dtype(dtype), shape, "sound"), len(lengths))
    encoding: Any = (details.get("encoding") or "none").lower()
    if encoding == "none" and len(lengths) == 1:  # One sequence of plain values is stored as one more axis.
        shape = (*lengths, *shape)
        lengths = ()
    default = _absent_value(dtype) if details.get("optional") and None not in shape and not lengths else None
    if encoding == "none" and None not in shape[1:]:
        item = VarLen(dtype, shape=shape[1:]) if None in shape else Fixed(dtype, shape, default)
        return lists_spec(item, len(lengths))
    if encoding == "bytes" and shape.count(None) < 2:
        return lists_spec(Raw(dtype, shape, default=default), len(lengths))
    known = encoding in ("none", "bytes", "zlib")
    return lists_spec(TfdsTensor(dtype, shape, encoding), len(lengths)) if known else None


def _with_role(spec: Spec, kind: str | None, holds_ids: bool) -> Spec:
    def as_mask(one: Spec) -> Spec:
        return TfdsMask(one.size, upright=False) if isinstance(one, Image) and one.mode == "L" else one

    if kind == "boundingBox":
        return Boxes(spec, order="yxyx", units="fractions")
    return changed(spec, as_mask) if holds_ids else spec


def _image(dtype: DType, shape: Shape) -> Spec:
    if dtype == "uint8" and shape[2] in _MODES:
        return Image(None if None in shape[:2] else shape[:2], _MODES[shape[2]], upright=False, alpha="drop")
    return TfdsFile(np.dtype(dtype), shape, "picture")


def _absent_value(dtype: DType) -> Scalar:
    """Return what TFDS gives for an optional tensor that a record lacks."""
    if is_string(dtype):
        return b""
    if dtype.kind == "b":
        return False
    return int(np.iinfo(dtype).min) if dtype.kind in "iu" else float(np.finfo(dtype).min)
