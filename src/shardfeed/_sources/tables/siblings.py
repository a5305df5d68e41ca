"""One set of column types for the splits of a folder, so that a model that fits one fits the others."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ..._arrays import BytesArray, RaggedArray
from ..._base.errors import ShardfeedError, ShardfeedWarning
from ..._schema.cast import cast_column
from ..._schema.codec import codec_of
from ..._schema.dtypes import DType, is_string
from ..._schema.specs import Schema, Spec, nullable_spec, spec_for
from ..._storage.files import File
from ..._storage.splits import split_words
from ..base import Source, SourceContext, SourceRows
from ..values import text_column

# This opens some files as one table, and reads the named columns as text if the format leaves that open.
OpenTable = Callable[[list[File], SourceContext, Collection[str]], Source]


def open_with_siblings(
    open_table: OpenTable, files: list[File], siblings: Mapping[str, list[File]], context: SourceContext
) -> Source:
    """Give the table in `files`, with the types that it would have if its siblings' rows were in it."""
    source = open_table(files, context, ())
    others = []
    for split, theirs in siblings.items():
        other = _opened_sibling(open_table, theirs, context)
        # A table beside the splits, such as a sample submission, may use a column's name for something else.
        if other is not None and (split_words(split) or other.schema.keys() == source.schema.keys()):
            others.append(other)
    return widened(source, others, lambda texts: open_table(files, context, texts))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Silence errors and warnings while another split is read. Its faults are told when it is converted itself."""
    with warnings.catch_warnings(), contextlib.suppress(ShardfeedError):
        warnings.simplefilter("ignore", ShardfeedWarning)
        yield


def _opened_sibling(open_table: OpenTable, files: list[File], context: SourceContext) -> Source | None:
    for select in dict.fromkeys([context.select, None]):  # A test set may lack a selected column.
        with quietly():
            return open_table(files, dataclasses.replace(context, select=select, left_out=[]), ())
    return None


def widened(
    source: Source, others: Collection[Source], as_text: Callable[[Collection[str]], Source]
) -> Source:
    """Give the source with types that also hold the `others`.

    `as_text` opens it again with some columns as text, since the digits of a number may not be those that were
    written.
    """
    differing = {
        name
        for name, spec in source.schema.items()
        if _is_plain(spec) and any(other.schema.get(name, spec) != spec for other in others)
    }
    if not differing:
        return source
    # A column without any value, such as the labels of a test set, says nothing of its type.
    filled = [(table.schema, _filled(table, differing)) for table in (source, *others)]
    wider = {}
    for name in differing:
        specs = [schema[name] for schema, names in filled if name in names]
        if (spec := _common_spec(source.schema[name], specs)) != source.schema[name]:
            wider[name] = spec
    texts = [
        name for name, spec in wider.items() if _dtype(spec) is str and _dtype(source.schema[name]) is not str
    ]
    if texts:
        with quietly():  # It has given its warnings once.
            source = as_text(texts)
    return _Widened(source, wider) if wider else source


def _dtype(spec: Spec) -> DType:
    dtype: DType = codec_of(spec).dtype
    return dtype


def _is_plain(spec: Spec) -> bool:
    """Say whether it holds a number, a truth value or text for each row, or a list of those."""
    codec = codec_of(spec)
    is_simple = codec.plain and (
        codec.dtype is str or (not is_string(codec.dtype) and codec.dtype.kind in "iufb")
    )
    return bool(is_simple and codec.shape in ((), (None,)))


def _filled(table: Source, names: set[str]) -> set[str]:
    """Give those of the columns that have a value. The first rows usually show it."""
    present = {name for name in names & table.schema.keys() if _is_plain(table.schema[name])}
    empty = {name for name in present if codec_of(table.schema[name]).shape}
    with quietly():
        for job in table.jobs(0, table.rows) if empty else ():
            columns: Mapping[str, Any] = job().columns
            empty = {name for name in empty if not len(columns[name].values)}
            if not empty:
                break
    return present - empty


def _common_spec(own: Spec, specs: list[Spec]) -> Spec:
    """Give the spec that holds a column in all splits. Numbers widen, and any other mix of types becomes text."""
    dtypes: list[Any] = list(dict.fromkeys(map(_dtype, specs)))
    if not dtypes:
        return own
    kinds = {np.dtype(one).kind for one in dtypes}
    dtype = dtypes[0]
    if len(dtypes) > 1:
        dtype = np.result_type(*dtypes) if kinds <= set("iuf") else str
    if np.dtype(dtype).kind == "f" and "f" not in kinds:  # No integer type holds them all.
        return own
    if not any(codec_of(spec).shape for spec in [own, *specs]):
        return spec_for(dtype)
    is_list = codec_of(own).shape and own != nullable_spec(_dtype(own))
    return spec_for(dtype, (None,)) if is_list else nullable_spec(dtype)


class _Widened(Source):
    """Another source, with some of its columns cast to `wider` specs."""

    def __init__(self, source: Source, wider: Schema) -> None:
        self._source, self._wider = source, wider
        self.name, self.rows, self.schema = source.name, source.rows, source.schema | wider
        self.class_names, self.fingerprint = source.class_names, source.fingerprint
        self.seekable = source.seekable

    def record_bytes(self) -> float | None:
        return self._source.record_bytes()

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        return (functools.partial(self._read, job) for job in self._source.jobs(start, stop))

    def _read(self, job: Callable[[], SourceRows]) -> SourceRows:
        rows = job()
        wider = {name: _as_spec(rows.columns[name], spec) for name, spec in self._wider.items()}
        return dataclasses.replace(rows, columns=rows.columns | wider)


def _as_spec(column: Any, spec: Spec) -> Any:
    if not codec_of(spec).shape:
        return _as_type(column, _dtype(spec))
    if isinstance(column, RaggedArray):
        return RaggedArray(_as_type(column.values, _dtype(spec)), column.offsets)
    return RaggedArray(_as_type(column, _dtype(spec)), np.arange(len(column) + 1))


def _as_type(values: Any, dtype: DType) -> Any:
    if dtype is str and not isinstance(values, BytesArray):
        # A key of mixed JSON values is stored in this same way.
        return text_column(list(map(json.dumps, values.tolist())), str)
    return cast_column(values, dtype) if len(values) or dtype is str else np.zeros(0, dtype)
