"""A Dataset as a notebook shows it: the schema beside the first records. It takes on the notebook's style."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import Array
from .._base.errors import ShardfeedError
from .._base.units import MiB, counted, format_bytes
from .._dataset.records import Records
from .._schema.rows import Rows
from .features import Feature, examine, find_features
from .markup import table, tag
from .sample import Sample, read_encoded
from .text import plain
from .thumbnails import thumbnail
from .values import as_cell

_MOST_RECORDS = 5
_MOST_BYTES = 16 * MiB
_MOST_FEATURES = 30
_CELL_WIDTH = 40


def notebook_view(rows: Rows) -> str:
    """Give the HTML for `Dataset._repr_html_`."""
    size = f"{counted(rows.footprint.shards, 'shard')}, {format_bytes(rows.footprint.stored_bytes)}"
    title = tag("p", tag("b", f"Dataset {rows.name}"), f": {counted(len(rows), 'record')} (from {size})")
    shown = rows.select(list(rows.schema)[:_MOST_FEATURES])
    lines: list[list[object]] = [[name, tag("code", repr(spec))] for name, spec in shown.schema.items()]
    header, notes = ["feature", "spec"], []
    try:
        ids, features = _first_rows(shown)
    except ShardfeedError as error:  # The schema is still worth seeing.
        notes.append(str(error))
    else:
        header += [f"[{position}]" for position in ids]
        for line, feature in zip(lines, features, strict=True):
            classes = rows.class_names.get(feature.name, ())
            line += [_preview(feature, place, classes) for place in range(len(ids))]
            notes += filter(None, [feature.problem])
    if len(rows.schema) > len(lines):
        notes.append(f"And {counted(len(rows.schema) - len(lines), 'more feature')}: see schema.")
    cells = table(header, lines, style="text-align:left;padding:2px 8px")
    # A notebook would typeset a value with two dollar signs as mathematics.
    return tag(
        "div", title, cells, (tag("p", note) for note in notes), class_="tex2jax_ignore mathjax_ignore"
    )


def _first_rows(rows: Rows) -> tuple[Array, list[Feature]]:
    ids = np.arange(min(len(rows), _MOST_RECORDS))
    ids = ids[rows.sizes(ids).cumsum() <= _MOST_BYTES]
    if isinstance(rows, Records):
        sample = Sample(rows, ids)
        return sample.positions, find_features(sample)
    batch = read_encoded(rows, ids)
    return ids, [examine(Feature(name, spec, batch[name])) for name, spec in rows.schema.items()]


def _preview(feature: Feature, row: int, classes: Sequence[str]) -> str:
    if feature.column is None:
        return "?"
    if feature.shows_pictures and (picture := thumbnail(feature, row)):
        return tag("div", picture, style="display:grid;grid-template:64px/64px")
    return plain(as_cell(feature.column[row], classes), _CELL_WIDTH)
