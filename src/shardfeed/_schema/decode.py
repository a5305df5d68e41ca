"""The stage after parsing: pictures, sound and JSON are decoded, and open shapes are settled."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from .._arrays import Array, Batch, BytesArray, Column, RaggedArray, as_lists, dense_if_uniform
from .codec import AnyCodec, codec_of
from .dtypes import is_string
from .lists import faults_by_row, faults_of
from .spec import Schema

C = TypeVar("C", bound=Column)


def unfinished(schema: Schema) -> Schema:
    """Return the features that `decode` has work for."""
    items = {name: codec_of(spec).item for name, spec in schema.items()}
    return {name: schema[name] for name, item in items.items() if item.is_encoded or item.layout == "open"}


def inflates(schema: Schema) -> bool:
    """Whether some feature is stored compressed, and inflated by parsing."""
    return any(codec_of(spec).item.inflates for spec in schema.values())


def has_media(schema: Schema) -> bool:
    """Whether a row's stored size says little of its size in a batch, as with pictures and compressed tensors."""
    return inflates(schema) or any(codec_of(spec).item.media for spec in schema.values())


def decode(schema: Schema, batch: Batch) -> Batch:
    """Decode the features that are in both the schema and the batch. One that is decoded already is left alone.

    An open shape is dense if these rows are alike, so give it one batch at a time. Raises `FeatureError`.
    """
    finished = dict(batch)
    for name in filter(batch.__contains__, schema):
        with faults_of(name):
            finished[name] = decode_column(codec_of(schema[name]), batch[name])
    return finished


def decode_column(codec: AnyCodec, column: C) -> C | Array | BytesArray | RaggedArray:
    """Decode one column. Its encoded strings may have any shape, or be in lists: each is replaced by what it holds."""
    if isinstance(column, RaggedArray) and (codec.inner or (codec.is_encoded and is_string(column.dtype))):
        with faults_by_row(column.offsets, codec.noun):
            values = decode_column(codec.inner or codec, column.values)
        lists = RaggedArray(values, column.offsets, column.shapes)
        return dense_if_uniform(lists) if codec.inner and codec.layout == "open" else lists
    item = codec.item
    if not (item.is_encoded and isinstance(column, BytesArray)):
        return dense_if_uniform(column) if codec.layout == "open" else column
    if len(column.shape) == 1:
        decoded = item.decode(column)
        return dense_if_uniform(decoded) if item.layout == "open" else decoded
    lists = as_lists(column)
    with faults_by_row(lists.offsets, codec.noun):
        flat = decode_column(item, lists.values)
    if isinstance(flat, np.ndarray):
        return flat.reshape(*column.shape[:2], *flat.shape[1:])
    return RaggedArray(flat, lists.offsets)


def strings_of(column: object) -> tuple[BytesArray, Array]:
    """Return all of a column's strings, flat, and the row that each belongs to."""
    if isinstance(column, RaggedArray):
        strings, owners = strings_of(column.values)
        return strings, np.searchsorted(column.offsets, owners, "right") - 1
    if not isinstance(column, BytesArray):
        return BytesArray.from_list([]), np.zeros(0, np.int64)
    count = len(column.offsets) - 1
    strings_per_row = max(count // max(len(column), 1), 1)
    return column.reshape((count,)), np.arange(count) // strings_per_row


def first_files(column: object) -> dict[int, bytes]:
    """Return each row's first string that is not empty, by row. Rows without one are left out."""
    strings, rows = strings_of(column)
    filled = np.flatnonzero(np.diff(strings.offsets))
    owners, firsts = np.unique(rows[filled], return_index=True)
    return {row: strings[int(at)] for row, at in zip(owners.tolist(), filled[firsts], strict=True)}
