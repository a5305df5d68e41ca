"""Finding the pictures in records, declared or not, and those that cannot be decoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import FeatureError, RowError
from .._base.threads import run_in_order
from .._base.units import MiB
from .._media.pillow import format_of
from .._schema.budget import row_runs
from .._schema.codec import codec_of
from .._schema.decode import strings_of
from .._schema.rows import ROW_FAULTS, Rows
from .._schema.specs import Image, Schema

_SAMPLE_ROWS = 16
_JOB_BYTES = 2 * MiB
# At this size a JPEG is still read to its end, but its pixels cost little.
_CHECKED_SIZE = (8, 8)


def media_in(schema: Schema, sample: Batch) -> Schema:
    """Return the spec of one string, for each feature that is declared as media or has a picture in a parsed sample."""
    found: Schema = {}
    for name, spec in schema.items():
        item = codec_of(spec).item
        if item.media:
            found[name] = item.spec
        elif item.dtype is bytes and name in sample and any(map(format_of, strings_of(sample[name])[0])):
            found[name] = Image(mode="stored")
    return found


def undecodable(rows: Rows, threads: int, advance: Callable[[int], None]) -> tuple[list[str], Iterator[str]]:
    """Return the features that hold pictures or sound, and a line about each string of theirs that is at fault."""
    items = {name: codec_of(spec).item for name, spec in rows.schema.items()}
    rows = rows.select(name for name, item in items.items() if item.media or item.dtype is bytes)
    media: Schema = {}
    for row in np.unique(np.linspace(0, len(rows) - 1, min(_SAMPLE_ROWS, len(rows)), dtype=np.int64)):
        media |= media_in(rows.schema, _parsed(rows, row[None])[0])
    rows = rows.select(media)

    def check(ids: Array) -> list[str]:
        parsed, lines = _parsed(rows, ids)
        if lines and len(ids) > 1:
            return [line for one in ids[:, None] for line in check(one)]
        for name, column in parsed.items():
            codec = codec_of(codec_of(media[name]).resized(_CHECKED_SIZE))
            strings, owners = strings_of(column)
            start = 0
            while start < len(strings):
                try:
                    codec.decode(strings[start : start + _SAMPLE_ROWS])
                    start += _SAMPLE_ROWS
                except RowError as error:
                    fault = FeatureError(name, int(owners[start + error.row]), error.problem)
                    lines.append(rows.explain(fault, ids).problem)
                    start += error.row + 1
        advance(len(ids))
        return lines

    spans = row_runs(rows, _JOB_BYTES) if media else ()
    jobs = (functools.partial(check, np.arange(span.start, span.stop)) for span in spans)
    return list(media), (line for lines in run_in_order(jobs, threads) for line in lines)


def _parsed(rows: Rows, ids: Array) -> tuple[Batch, list[str]]:
    try:
        return rows.parse(rows.fetch(ids)), []
    except ROW_FAULTS as fault:
        return {}, [rows.explain(fault, ids).problem]
