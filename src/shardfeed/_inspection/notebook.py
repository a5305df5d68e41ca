"""A Dataset as a notebook shows it: the schema beside the first records. It takes on the notebook's style."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import BytesArray
from .._base.errors import ShardfeedError
from .._base.units import MiB, counted, format_bytes
from .._dataset.records import Records
from .features import Feature, find_features
from .markup import table, tag
from .sample import Sample
from .tally import flat_values
from .text import class_name, number, value_text
from .thumbnails import shows_pictures, thumbnail

_MOST_RECORDS = 5
_MOST_BYTES = 16 * MiB
_MOST_FEATURES = 30
_MOST_VALUES = 3


def notebook_view(records: Records) -> str:
    size = f"{counted(len(records.shards.shards), 'shard')}, {format_bytes(records.shards.data_bytes)}"
    title = tag(
        "p", tag("b", f"Dataset {records.name}"), f": {counted(len(records), 'record')} (from {size})"
    )
    if records.opaque:
        return _view(title, tag("p", f"Not Examples: {records.opaque}. See records()."))
    shown = records.select(list(records.schema)[:_MOST_FEATURES])
    count = min(len(records), _MOST_RECORDS, _MOST_BYTES // max(records.record_bytes, 1))
    rows: list[list[Any]] = [[name, tag("code", repr(spec))] for name, spec in shown.schema.items()]
    header, notes = ["feature", "spec"], []
    try:
        sample = Sample(shown, np.arange(count))
    except ShardfeedError as error:  # The schema is still worth seeing.
        notes.append(str(error))
    else:
        header += [f"[{position}]" for position in sample.positions]
        for row, feature in zip(rows, find_features(sample), strict=True):
            classes = records.class_names.get(feature.name, ())
            row += [_preview(feature, place, classes) for place in range(len(sample))]
            notes += filter(None, [feature.problem])
    if len(records.schema) > len(rows):
        notes.append(f"And {counted(len(records.schema) - len(rows), 'more feature')}: see schema.")
    cells = table(header, rows, style="text-align:left;padding:2px 8px")
    return _view(title, cells, (tag("p", note) for note in notes))


def _view(*parts: Any) -> str:
    # A notebook would typeset a value with two dollar signs as mathematics.
    return tag("div", parts, class_="tex2jax_ignore mathjax_ignore")


def _preview(feature: Feature, row: int, classes: Sequence[str]) -> Any:
    if feature.column is None:
        return "?"
    if shows_pictures(feature) and (picture := thumbnail(feature, row)):
        return tag("div", picture, style="display:grid;grid-template:64px/64px")
    values = flat_values(feature.column[row : row + 1])[0]
    if isinstance(values, BytesArray) and feature.holds != "text":
        return format_bytes(len(values.data)) if len(values) else ""
    texts = [_value(value, classes) for value in values[:_MOST_VALUES].tolist()]
    return ", ".join(texts) + (f", ... ({len(values):,} values)" if len(values) > _MOST_VALUES else "")


def _value(value: Any, classes: Sequence[str]) -> str:
    if (name := class_name(value, classes)) is not None:
        return f"{value} {value_text(name)}"
    if isinstance(value, int | float):
        return number(value)
    return value_text(value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value))
