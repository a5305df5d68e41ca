"""A program that reads a dataset with TensorFlow alone. Names and paths enter it only by way of `repr`."""

from __future__ import annotations

import glob
import itertools
import math
import os

import numpy as np

from .._schema.codec import AnyCodec, codec_of
from .._schema.dtypes import BYTES, KIND_DTYPES, is_string, tensorflow_type
from .._schema.spec import Spec, known_sizes
from .._schema.specs import Fixed, Raw, Sparse, VarLen, stored_keys
from .._schema.specs.boxes import ResizedBoxes
from .._schema.specs.media import Mask, is_upright
from .._storage.local import LocalFile
from .._tfrecord.shard import Shard
from .code_shardfeed import SIZE_REMARK, remark, without_query
from .features import Feature
from .findings import Findings
from .text import shared_start

_DECODED_FORMATS = {"JPEG", "PNG", "GIF", "BMP"}
_ONLY_IN_COLOUR = {"GIF", "BMP"}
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
    """Write a program that parses the records with `tf.data`, and prints the first."""
    reader = _ParsingCode(findings)
    opening = _opening([shard for shard in findings.shards if shard.records])
    imports = ["import glob", ""] if opening[0].startswith("files = sorted") else []
    lines = [*imports, "import tensorflow as tf", ""]
    lines += [f"# Left out, as TensorFlow alone cannot read it: {name!r}" for name in reader.left_out]
    if not reader.outputs or len(findings.sample.non_examples):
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
    """Give lines that leave the payloads in `dataset`."""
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
    """Give lines that list the shards in `files`: as a pattern, if there are many and one matches just these."""
    paths = [s.file.absolute if isinstance(s.file, LocalFile) else without_query(s.file.path) for s in shards]
    if len(paths) > _MOST_LISTED_FILES and all(map(_is_utf8, paths)):
        start, end = shared_start(paths), shared_start([path[::-1] for path in paths])[::-1]
        pattern = f"{glob.escape(start)}*{glob.escape(end)}"
        if sorted(glob.glob(pattern)) == paths:
            return [f"files = sorted(glob.glob({pattern!r}))"]
    return ["files = [", *(f"    {path if _is_utf8(path) else os.fsencode(path)!r}," for path in paths), "]"]


def _is_utf8(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text


class _ParsingCode:
    """What to parse, and for each feature the expression that makes its value."""

    def __init__(self, findings: Findings) -> None:
        self.features: dict[str, str] = {}
        self.lists: dict[str, str] = {}
        self.outputs: dict[str, str] = {}
        self.helpers: set[str] = set()
        self.left_out: list[str] = []
        self._specs = {feature.name: feature.spec for feature in findings.features}
        for feature in findings.features:
            keys = stored_keys(feature.name, feature.spec)
            needs_tfds = feature.name not in keys and feature.codec.layout != "sparse"
            is_foreign = needs_tfds or findings.records.opaque or not all(map(_is_utf8, keys))
            if feature.column is None or is_foreign:
                self.left_out.append(feature.name)
            else:
                self.outputs[feature.name] = f"{self._feature(feature)},{_remark(feature)}"
        for name, spec in findings.sparse.items():
            if findings.sample.complete and spec.index_key in self.outputs:
                self.outputs[name] = f"{self._sparse(spec)},{SIZE_REMARK}"

    def result(self) -> list[str]:
        """Give the lines that end `parse`, by decoding what needs it."""
        changed = {name: code for name, code in self.outputs.items() if code != f"record[{name!r}],"}
        if not changed:
            return ["return record"]
        lines = ["decoded = {", *(f"    {name!r}: {code}" for name, code in changed.items()), "}"]
        if spent := [key for key in self.features if key not in self.outputs]:
            lines += [f"for key in {spent!r}:", "    del record[key]"]
        return [*lines, "return {**record, **decoded}"]

    def _feature(self, feature: Feature) -> str:
        name, codec = feature.name, feature.codec
        if codec.layout == "sparse":
            return self._sparse(codec.spec)
        if codec.inner and codec.form == "steps":
            self.lists[name] = _parsing(codec.inner, "FixedLenSequenceFeature", ", allow_missing=True")
            return self._each(feature, f"lists[{name!r}]")
        stored = self._parsed(name, codec)
        if codec.inner:
            return self._each(feature, stored)
        if codec.is_item:
            return _item(feature, stored)
        values = codec.tensorflow_code(stored, None)
        return self._shaped(values, codec) if codec.shape_keys or codec.stored_shape is None else values

    def _parsed(self, key: str, codec: AnyCodec) -> str:
        self.features.setdefault(key, _parsing(codec, "FixedLenFeature", _default(codec)))
        return f"record[{key!r}]"

    def _numbers(self, key: str, otherwise: Spec) -> str:
        """Give the code for a key that another feature needs, whether or not it is a feature itself."""
        codec = codec_of(self._specs.get(key, otherwise))
        return codec.tensorflow_code(self._parsed(key, codec), None)

    def _shaped(self, values: str, codec: AnyCodec) -> str:
        """Give the code that reshapes flat values, to their spec's shape or to the one that each record holds."""
        sizes = [-1 if size is None else size for size in codec.shape or (None,)]
        if not (keys := codec.shape_keys):
            return values if sizes == [-1] else f"tf.reshape({values}, {sizes})"
        expressions = [self._numbers(key, VarLen("int64")) for key in keys]
        if all(self._specs.get(key) == Fixed("int64") for key in keys):
            return f"tf.reshape({values}, [{', '.join(expressions)}])"
        if len(keys) == 1 and codec_of(self._specs.get(keys[0], VarLen("int64"))).stored_shape is not None:
            return f"tf.reshape({values}, {expressions[0]})"
        if len(keys) > 1 or keys[0] in self._specs:
            expressions = [f"tf.reshape(tf.cast({expression}, tf.int64), [-1])" for expression in expressions]
        self.helpers.add("shaped")
        stored = expressions[0] if len(keys) == 1 else f"tf.concat([{', '.join(expressions)}], 0)"
        return f"shaped({values}, {stored}, {sizes})"

    def _sparse(self, spec: Sparse) -> str:
        self.helpers.add("sparse")
        values = self._numbers(spec.value_key, Raw(spec.dtype, (None,)) if spec.raw else VarLen(spec.dtype))
        return f"sparse({self._numbers(spec.index_key, VarLen('int64'))}, {values}, {spec.size})"

    def _each(self, feature: Feature, stored: str) -> str:
        """Give the code that decodes each item of a list."""
        item = _item(feature, "s")
        shape = feature.shape[1:]
        if item == "s" or feature.codec.kind != BYTES:
            return _item(feature, stored)
        dtype = tensorflow_type(feature.codec.dtype)
        if None not in shape:
            signature = f"tf.TensorSpec({list(shape)}, {dtype})"
            return f"tf.map_fn(lambda s: {item}, {stored}, fn_output_signature={signature})"
        self.helpers.add("ragged_map")
        return f"ragged_map(lambda s: {item}, {stored}, {dtype}, {len(shape)})"


def _parsing(codec: AnyCodec, fixed: str, options: str) -> str:
    stored = tensorflow_type(KIND_DTYPES[codec.kind])
    if codec.stored_shape is None:
        return f"tf.io.RaggedFeature({stored})"
    return f"tf.io.{fixed}({list(codec.stored_shape)}, {stored}{options})"


def _stays_encoded(feature: Feature) -> bool:
    if feature.images and feature.codec.item.media == "mask":  # TensorFlow gives colours for a palette's ids.
        return feature.images.bands != {"L"}
    return feature.images is not None and not set(feature.images.formats) <= _DECODED_FORMATS


def _remark(feature: Feature) -> str:
    if _stays_encoded(feature):
        return "  # Still encoded, as TensorFlow has no decoder for some of these images."
    item = feature.codec.item.spec
    remarks = []
    if isinstance(item, ResizedBoxes) or (isinstance(item, Mask) and item.size):
        remarks.append("This is at its stored size. shardfeed resizes it with its picture.")
    if feature.images and is_upright(item):
        remarks.append("TensorFlow ignores EXIF rotation, which shardfeed applies here.")
    return "".join(f"  # {one}" for one in remarks) + remark(feature)


def _item(feature: Feature, stored: str) -> str:
    """Give code for one item or step of a feature that is a list, and otherwise for all of it."""
    if _stays_encoded(feature):
        return stored
    if feature.images and feature.codec.item.media == "mask":
        has_channel = len(feature.codec.item.shape or ()) > 2
        return f"tf.io.decode_image({stored}, 1, expand_animations=False){'' if has_channel else '[..., 0]'}"
    seen = feature.shape[1:] if feature.codec.inner else feature.shape
    code = feature.codec.item.tensorflow_code(stored, seen if feature.stats["count"] else None)
    if feature.images and _ONLY_IN_COLOUR & set(feature.images.formats):
        colour = f"tf.io.decode_image({stored}, 3, expand_animations=False)"
        return code.replace(colour.replace(", 3,", ", channels=1,"), f"tf.image.rgb_to_grayscale({colour})")
    return code


def _default(codec: AnyCodec) -> str:
    if (default := codec.default) is None:
        return ', default_value=b""' if codec.layout == "ragged" else ""
    values = default if isinstance(default, list) else [default] * math.prod(known_sizes(codec.shape or ()))
    if codec.kind == BYTES and not is_string(codec.dtype):
        return f", default_value={np.array(values, codec.dtype).tobytes()!r}"
    return f", default_value=[{', '.join(map(_literal, values))}]"


def _literal(value: object) -> str:
    if isinstance(value, float):
        return f"float('{value}')"  # NaN and infinity have no literal.
    return repr(int(value) if isinstance(value, bool) else value)
