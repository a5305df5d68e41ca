"""Transforms that call something else: a decoder, or the user's function for each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, Column, RaggedArray, as_lists, row_shapes
from .._arrays.plain import as_column
from .._base.draws import row_keys
from .._base.errors import SchemaError, UsageError, check_function, listing
from .._media.pending import Draft, Pending, finished
from .._schema.codec import AnyCodec, codec_of
from .._schema.decode import decode_column
from .._schema.lists import Lists, faults_by_row, faults_of
from .._schema.specs import Spec, spec_from_json
from .base import BatchTransform, BuiltInTransform, Rng, as_values


@dataclass(frozen=True)
class Decode(BatchTransform):
    """Decode each string as `spec` reads it.

        T.Decode("image", sf.Image())

    `spec` is an `sf.Image`, `sf.Mask`, `sf.Raw` or any other spec for one string.
    """

    spec: Spec

    def _check_options(self) -> None:
        spec = spec_from_json(self.spec) if isinstance(self.spec, dict) else self.spec
        if not isinstance(spec, Spec) or not codec_of(spec).item.is_item:
            raise UsageError(f"spec must read one string by itself, as sf.Image() does, not {spec!r:.80}.")
        self._set(spec=codec_of(spec).item.spec)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        codec = codec_of(self.spec)
        for name in self.features:
            with self._reading(batch, name) as given:
                column = _as_strings(as_values(given))
                held = codec.pending(name, column)
                with faults_of(name):
                    result[name] = _decoded(codec, column) if held is None else held
        return result


def _as_strings(column: Array | BytesArray | RaggedArray) -> BytesArray | RaggedArray:
    if isinstance(column, RaggedArray):
        return RaggedArray(_as_strings(column.values), column.offsets, column.shapes)
    if isinstance(column, BytesArray):
        return column
    if column.size:
        raise SchemaError(f"expected bytes, but found {column.dtype}.", "Read it as sf.Fixed('bytes').")
    return BytesArray.from_list([]).reshape(column.shape)  # Empty lists have no type.


def _decoded(codec: AnyCodec, column: Any) -> Any:
    if codec.is_encoded:
        return decode_column(codec, column)
    if isinstance(column, BytesArray) and len(column.shape) == 1:
        data = column.data[column.offsets[0] : column.offsets[-1]].copy()
        return decode_column(codec, codec.build(Lists.of_strings(data, column.offsets - column.offsets[0])))
    lists = as_lists(column)
    with faults_by_row(lists.offsets, "item"):
        items = _decoded(codec, lists.values)
    if isinstance(column, BytesArray) and isinstance(items, np.ndarray):
        return items.reshape(*column.shape[:2], *items.shape[1:])
    return RaggedArray(items, lists.offsets)


@dataclass(frozen=True)
class PerRecord(BuiltInTransform):
    """Call `fn(record, rng)` for each row, and make a batch of the dicts that it returns.

        T.PerRecord(lambda record, rng: {**record, "x": record["x"] + rng.normal()})

    Each row has a generator of its own. Arrays are copies, which `fn` may change.
    """

    fn: Callable[[dict[str, Any], Rng], Mapping[str, Any]]

    def __post_init__(self) -> None:
        check_function("PerRecord", self.fn, "record", "rng")

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        columns = {
            name: as_column(column) if isinstance(column, list | tuple) else column
            for name, column in finished(batch).items()
        }
        count = len(next(iter(columns.values()), ()))
        if any(len(column) != count for column in columns.values()):
            raise SchemaError(f"PerRecord needs as many rows of each feature, and got {listing(columns)}.")
        keys = [None] * count if rng is None else row_keys(rng, count).tolist()
        given = [{name: _copied(column[row]) for name, column in columns.items()} for row in range(count)]
        made = [
            self.fn(dict(record), None if key is None else np.random.default_rng(key))
            for record, key in zip(given, keys, strict=True)
        ]
        for record in made:
            if not isinstance(record, Mapping) or record.keys() != made[0].keys():
                raise SchemaError(
                    f"PerRecord's function must return dicts of the same keys, not {record!r:.80}."
                )
        result: Draft = {}
        for name in made[0] if made else columns:
            values = [record[name] for record in made]
            with self._reading({name: values}, name):
                kept = name in columns and all(
                    value is record[name] for value, record in zip(values, given, strict=True)
                )
                untouched = kept and not any(isinstance(value, np.ndarray) for value in values)
                result[name] = columns[name] if untouched else _stacked(values, columns.get(name))
        return result


def _copied(value: object) -> object:
    return value.copy() if isinstance(value, np.ndarray) else value


def _plain(value: Any) -> Any:
    """Return a row's value as `as_column` takes it. A Pillow image or a tensor becomes an array."""
    if isinstance(value, RaggedArray):
        return list(map(_plain, value))
    is_array = hasattr(value, "__array_interface__") or hasattr(value, "__array__")
    return np.asarray(value)[()] if is_array else value


def _stacked(values: Sequence[Any], before: Column | None) -> Column:
    """Return the rows as a column. It is dense if they are alike, unless they had these shapes in a ragged column."""
    column = as_column(list(map(_plain, values)))
    if not isinstance(column, np.ndarray) or not isinstance(before, RaggedArray):
        return column
    if not isinstance(before.values, np.ndarray):
        return column
    if not np.array_equal(row_shapes(before), row_shapes(column)):
        return column
    offsets = before.offsets - before.offsets[0]
    return RaggedArray(column.reshape(offsets[-1], *before.values.shape[1:]), offsets, before.shapes)
