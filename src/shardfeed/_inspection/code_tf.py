"""A program that reads a dataset with TensorFlow alone. Names and paths enter it only by way of `repr`."""

from __future__ import annotations

import glob
import itertools
import math
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._schema.codec import codec_of
from .._schema.dtypes import BYTES, FLOAT, INT64, TENSORFLOW_TYPES, DType, dtype_name, is_string
from .._schema.specs import (
    IMAGE_CHANNELS,
    Fixed,
    Image,
    Raw,
    Sequence,
    Shape,
    Sparse,
    Spec,
    Tensor,
    VarLen,
    shape_keys,
    stored_keys,
)
from .._storage.local import LocalFile
from .._tfrecord.shard import Shard
from .code_shardfeed import remark, without_query
from .features import Feature
from .findings import Findings
from .pixels import is_upright
from .text import shared_start

_STORED = {BYTES: "tf.string", FLOAT: "tf.float32", INT64: "tf.int64"}
_DECODED_FORMATS = {"JPEG", "PNG", "GIF", "BMP"}
_MOST_LISTED_FILES = 8
_HELPERS = {
    "shaped": '''def shaped(values, shape, otherwise):
    """A record with no shape of its own gets the other."""
    shape = tf.cond(tf.size(shape) > 0, lambda: shape, lambda: tf.constant(otherwise, tf.int64))
    return tf.reshape(values, shape)''',
    "sparse": """def sparse(indices, values, size):
    return tf.sparse.reorder(tf.SparseTensor(indices[:, None], values, [size]))""",
    "ragged_map": '''def ragged_map(decode, strings, dtype, rank):
    """tf.map_fn, for results that differ in shape."""
    def row(string):
        array = tf.ensure_shape(decode(string), [None] * rank)
        return array if rank == 1 else tf.RaggedTensor.from_tensor(array, ragged_rank=rank - 1)

    signature = tf.RaggedTensorSpec([None] * rank, dtype, rank - 1)
    return tf.map_fn(row, strings, fn_output_signature=signature)''',
}


def tensorflow_code(findings: Findings) -> str:
    reader = _Reader(findings)
    opening = _opening([shard for shard in findings.shards if shard.records])
    imports = ["import glob", ""] if opening[0].startswith("files = sorted") else []
    lines = [*imports, "import tensorflow as tf", ""]
    lines += [f"# Left out, as TensorFlow cannot read it: {name!r}" for name in reader.left_out]
    if not reader.outputs or len(findings.sample.strangers):
        lines += ["# Not all records have features to read, so these are their bytes.", *opening]
        return "\n".join([*lines, "for payload in dataset.take(1):", "    print(payload.numpy()[:100])"])
    lines += _table("features", reader.features)
    if reader.lists:
        lines += _table("feature_lists", reader.lists)
        parse = "record, lists = tf.io.parse_single_sequence_example(payload, features, feature_lists)"
    else:
        parse = "record = tf.io.parse_single_example(payload, features)"
    for name in sorted(reader.helpers):
        lines += ["", "", _HELPERS[name]]
    lines += ["", "", "def parse(payload):", f"    {parse}"]
    lines += [f"    {line}" for line in reader.result()]
    lines += [
        "",
        "",
        *opening,
        "dataset = dataset.map(parse, num_parallel_calls=tf.data.AUTOTUNE)",
        "",
        "for record in dataset.take(1):  # To train, add shuffle(), and batch() or ragged_batch().",
        "    for name, value in record.items():",
        "        print(repr(name), value.dtype.name, value.shape)",
    ]
    return "\n".join(lines)


def _table(variable: str, entries: dict[str, str]) -> list[str]:
    return [f"{variable} = {{", *(f"    {key!r}: {code}," for key, code in entries.items()), "}"]


def _opening(shards: list[Shard]) -> list[str]:
    """Lines that leave the payloads in `dataset`."""
    lines: list[str] = []
    for compression, group in itertools.groupby(shards, lambda shard: shard.compression):
        option = f", compression_type={compression.upper()!r}" if compression else ""
        source = f"tf.data.TFRecordDataset(files{option})"
        source = f"dataset.concatenate({source})" if lines else source
        lines += [*_file_lines(list(group)), f"dataset = {source}"]
    if any(shard.damage for shard in shards):
        lines.append("# TensorFlow stops at damaged records. `shardfeed repair` writes a copy without them.")
    return lines or ["dataset = tf.data.TFRecordDataset(tf.constant([], tf.string))"]


def _file_lines(shards: list[Shard]) -> list[str]:
    paths = [s.file.absolute if isinstance(s.file, LocalFile) else without_query(s.file.path) for s in shards]
    if len(paths) > _MOST_LISTED_FILES and all(map(_is_utf8, paths)):
        start, end = shared_start(paths), shared_start([path[::-1] for path in paths])[::-1]
        pattern = f"{glob.escape(start)}*{glob.escape(end)}"
        if sorted(glob.glob(pattern)) == paths:
            return [f"files = sorted(glob.glob({pattern!r}))"]
    return ["files = [", *(f"    {path if _is_utf8(path) else os.fsencode(path)!r}," for path in paths), "]"]


def _is_utf8(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


class _Reader:
    """What to parse, and for each feature the expression that makes its value."""

    def __init__(self, findings: Findings) -> None:
        self.features: dict[str, str] = {}
        self.lists: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        self.helpers: set[str] = set()
        self.left_out: list[str] = []
        self._specs = {feature.name: feature.spec for feature in findings.features}
        for feature in findings.features:
            if feature.column is None or not all(map(_is_utf8, stored_keys(feature.name, feature.spec))):
                self.left_out.append(feature.name)
            else:
                self.outputs[feature.name] = f"{self._feature(feature)},{_remark(feature)}"
        for name, spec in findings.sparse.items() if findings.sample.complete else ():
            if spec.index_key in self.outputs:
                self.outputs[name] = (
                    f"{self._sparse(spec)},  # Set the true size: this is the least that fits."
                )

    def result(self) -> list[str]:
        changed = {name: code for name, code in self.outputs.items() if code != f"record[{name!r}],"}
        if not changed:
            return ["return record"]
        lines = ["decoded = {", *(f"    {name!r}: {code}" for name, code in changed.items()), "}"]
        if spent := [key for key in self.features if key not in self.outputs]:
            lines += [f"for key in {spent!r}:", "    del record[key]"]
        return [*lines, "return {**record, **decoded}"]

    def _feature(self, feature: Feature) -> str:
        name, spec = feature.name, feature.spec
        if isinstance(spec, Sparse):
            return self._sparse(spec)
        if isinstance(spec, Sequence):
            step, stored = spec.spec, _STORED[codec_of(spec).kind]
            if isinstance(step, Fixed | Image | Raw | Tensor):
                shape = list(step.shape) if isinstance(step, Fixed) else []
                self.lists[name] = f"tf.io.FixedLenSequenceFeature({shape}, {stored}, allow_missing=True)"
            else:
                self.lists[name] = f"tf.io.RaggedFeature({stored})"
            if isinstance(step, Image | Raw | Tensor):
                return self._each(feature, f"lists[{name!r}]")
            return _cast(f"lists[{name!r}]", step)
        value = self._parsed(name, spec)
        if isinstance(spec, VarLen) and isinstance(spec.dtype, Spec):
            return self._each(feature, value)
        if isinstance(spec, Image | Tensor) or (isinstance(spec, Raw) and not spec.shape_from):
            return _item(feature, value)
        if isinstance(spec, Raw):
            return self._shaped(_decode_raw(value, spec.dtype), spec, spec.shape or (None,))
        if isinstance(spec, VarLen):
            return self._shaped(_cast(value, spec), spec, (None, *spec.shape))
        return _cast(value, spec)

    def _parsed(self, key: str, spec: Spec) -> str:
        stored = _STORED[codec_of(spec).kind]
        if isinstance(spec, Fixed | Raw | Image | Tensor):
            shape = list(spec.shape) if isinstance(spec, Fixed) else []
            code = f"tf.io.FixedLenFeature({shape}, {stored}{_default(spec)})"
        else:
            code = f"tf.io.RaggedFeature({stored})"
        self.features.setdefault(key, code)
        return f"record[{key!r}]"

    def _numbers(self, key: str, otherwise: Spec) -> str:
        """A key that another feature needs, whether or not it is a feature itself."""
        spec = self._specs.get(key, otherwise)
        value = self._parsed(key, spec)
        return _decode_raw(value, spec.dtype) if isinstance(spec, Raw) else _cast(value, spec)

    def _shaped(self, values: str, spec: Spec, shape: Shape) -> str:
        if not (keys := shape_keys(spec)):
            return values if shape == (None,) else f"tf.reshape({values}, {_sizes(shape)})"
        parts = [self._numbers(key, VarLen("int64")) for key in keys]
        if all(self._specs.get(key) == Fixed("int64") for key in keys):
            return f"tf.reshape({values}, [{', '.join(parts)}])"
        if len(keys) == 1 and isinstance(self._specs.get(keys[0]), Fixed | Raw):
            return f"tf.reshape({values}, {parts[0]})"
        if len(keys) > 1 or keys[0] in self._specs:
            parts = [f"tf.reshape(tf.cast({part}, tf.int64), [-1])" for part in parts]
        self.helpers.add("shaped")
        stored = parts[0] if len(keys) == 1 else f"tf.concat([{', '.join(parts)}], 0)"
        return f"shaped({values}, {stored}, {_sizes(shape)})"

    def _sparse(self, spec: Sparse) -> str:
        self.helpers.add("sparse")
        values = self._numbers(spec.value_key, Raw(spec.dtype, (None,)) if spec.raw else VarLen(spec.dtype))
        return f"sparse({self._numbers(spec.index_key, VarLen('int64'))}, {values}, {spec.size})"

    def _each(self, feature: Feature, strings: str) -> str:
        item, shape = _item(feature, "s"), feature.shape[1:]
        if item == "s":
            return strings
        dtype = _tf_type(getattr(codec_of(feature.spec).item.spec, "dtype", np.dtype("uint8")))
        if None not in shape:
            signature = f"tf.TensorSpec({list(shape)}, {dtype})"
            return f"tf.map_fn(lambda s: {item}, {strings}, fn_output_signature={signature})"
        self.helpers.add("ragged_map")
        return f"ragged_map(lambda s: {item}, {strings}, {dtype}, {len(shape)})"


def _stays_encoded(feature: Feature) -> bool:
    return feature.images is not None and not set(feature.images.formats) <= _DECODED_FORMATS


def _remark(feature: Feature) -> str:
    if _stays_encoded(feature):
        return "  # Still encoded, as TensorFlow has no decoder for some of these images."
    if is_upright(feature.spec):
        return "  # TensorFlow ignores EXIF rotation, which shardfeed applies here." + remark(feature)
    return remark(feature)


def _item(feature: Feature, string: str) -> str:
    """Code that decodes one string of a feature."""
    spec = codec_of(feature.spec).item.spec
    if isinstance(spec, Image):
        if _stays_encoded(feature):
            return string
        image = f"tf.io.decode_image({string}, channels={IMAGE_CHANNELS[spec.mode]}, expand_animations=False)"
        if spec.mode == "L" and feature.images and {"BMP", "GIF"} & set(feature.images.formats):
            image = f"tf.image.rgb_to_grayscale(tf.io.decode_image({string}, 3, expand_animations=False))"
        if spec.size is None:
            return image
        if feature.images is None or feature.images.shape[:2] == spec.size:
            return f"tf.ensure_shape({image}, {[*spec.size, IMAGE_CHANNELS[spec.mode]]})"
        return f"tf.cast(tf.round(tf.image.resize({image}, {list(spec.size)}, antialias=True)), tf.uint8)"
    if isinstance(spec, Tensor):
        shape = feature.shape if spec is feature.spec else feature.shape[1:]
        tensor = f"tf.io.parse_tensor({string}, {_tf_type(spec.dtype)})"
        return f"tf.ensure_shape({tensor}, {list(shape)})" if feature.stats["count"] else tensor
    assert isinstance(spec, Raw)
    values = _decode_raw(string, spec.dtype)
    if spec.shape in (None, (None,)) or (_tf_type(spec.dtype) == "tf.uint8" and spec.dtype.itemsize > 1):
        return values
    return f"tf.reshape({values}, {_sizes(spec.shape)})"


def _tf_type(dtype: DType) -> str:
    """Times are their integers, and what TensorFlow has no type for stays bytes."""
    if is_string(dtype):
        return "tf.string"
    name = "int64" if dtype.kind in "mM" else dtype_name(dtype)
    return f"tf.{name}" if name in TENSORFLOW_TYPES.values() else "tf.uint8"


def _decode_raw(string: str, dtype: DType) -> str:
    wanted = _tf_type(dtype)
    if wanted in ("tf.uint32", "tf.uint64"):  # decode_raw lacks these.
        return f"tf.bitcast(tf.io.decode_raw({string}, {wanted.replace('uint', 'int')}), {wanted})"
    return f"tf.io.decode_raw({string}, {wanted})"


def _cast(values: str, spec: Spec) -> str:
    kind = codec_of(spec).kind
    wanted = "tf.string" if kind == BYTES else _tf_type(spec.dtype)  # type: ignore[attr-defined]
    return values if wanted == _STORED[kind] else f"tf.cast({values}, {wanted})"


def _sizes(shape: Iterable[int | None]) -> list[int]:
    return [-1 if size is None else size for size in shape]


def _default(spec: Spec) -> str:
    default: Any = getattr(spec, "default", None)
    if default is None:
        return ', default_value=b""' if isinstance(spec, Raw) and None in (spec.shape or ()) else ""
    assert isinstance(spec, Fixed | Raw)
    values = (
        default
        if isinstance(default, list)
        else [default] * math.prod(size or 0 for size in spec.shape or ())
    )
    if isinstance(spec, Raw):
        return f", default_value={np.array(values, spec.dtype).tobytes()!r}"
    codes = [
        f"float('{v}')" if isinstance(v, float) else repr(int(v) if v is True or v is False else v)
        for v in values
    ]
    return f", default_value=[{', '.join(codes)}]"
