"""`Dataset.steps`: checking its arguments, and choosing how each feature is reached."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ..._arrays import Array, offsets_of
from ..._base.errors import (
    FeatureError,
    SchemaError,
    UsageError,
    listing,
    no_such_feature,
    warn,
    whole_number,
)
from ..._base.units import KiB, MiB, format_bytes
from ..._schema.codec import codec_of
from ..._schema.parse import Parser
from ..._schema.rows import Rows
from ..._schema.spec import Schema
from ..._schema.specs import Fixed
from ..joining import Joined
from ..mixing import Mix
from ..records import Records
from ..views import Picked, Renamed, expect_fixed
from .columns import agreed_steps, step_spec, window_spec
from .episodes import CutEpisodes, WholeEpisodes
from .view import INDEX, MASK, RECORD, SMALL_RECORD_BYTES, Source, Steps

_EDGES = "repeat", "zero", "drop"
_MOST_OFFSETS = 65536
_LONGEST_RECORD = 2**31  # In steps, since a record holds at most so many bytes.
# Reading this much for each step is worth a warning, unless the loader can hold all the data.
_SLOW_BYTES, _SMALL_DATA_BYTES = 256 * KiB, 256 * MiB


def steps_of(
    rows: Rows,
    along: str | Iterable[str],
    windows: Mapping[str, Iterable[int]] | None,
    edges: str,
    stride: int,
) -> Steps:
    expect_fixed(rows, "steps")
    if edges not in _EDGES:
        raise UsageError(f"edges must be 'repeat', 'zero' or 'drop', not {edges!r}.")
    stride = min(whole_number("stride", stride, 1), _LONGEST_RECORD)
    specs = {name: step_spec(name, rows.schema[name]) for name in _names_along(rows, along)}
    if not isinstance(windows, Mapping | None):
        raise UsageError(
            f"windows maps a feature to its offsets, as in {{'action': range(16)}}, not {windows!r}."
        )
    offsets = {name: _offsets(rows, specs, name, given) for name, given in (windows or {}).items()}
    schema = _schema(rows, specs, offsets, edges)
    sources = _sources(rows, specs)
    counts = {
        next(ours for ours in names if ours in specs): episodes.count()
        for episodes, names in sources
        if episodes.along
    }
    try:
        lengths = agreed_steps(counts)
    except FeatureError as fault:
        raise SchemaError(
            f"{fault.name!r} in row {fault.row} of {rows.name}: {fault.problem}", fault.advice
        ) from None
    reach = np.concatenate([[0], *offsets.values()]) if edges == "drop" else np.zeros(1, np.int64)
    first = -(int(reach.min()) // stride) * stride
    starts = offsets_of((-((first + reach.max() - lengths) // stride)).clip(0))
    name = f"the steps of {rows.name}"
    return Steps(
        name, schema, rows.class_names, rows, sources, offsets, edges, lengths, starts, first, stride
    )


def _names_along(rows: Rows, along: str | Iterable[str]) -> list[str]:
    """A prefix ends at a `/`, unless it ends in punctuation itself: "steps" leaves out "steps_taken"."""
    if isinstance(along, str):
        prefix = along + "/" if along[-1:].isalnum() else along.removesuffix("*")
        if names := [name for name in rows.schema if name == along or name.startswith(prefix)]:
            return names
        raise SchemaError(
            f"No feature of {rows.name} is {along!r} or starts with {prefix!r}. It has: {listing(rows.schema)}."
        )
    names = list(along) if isinstance(along, Iterable) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"along is a prefix, such as 'steps', or a list of names, not {along!r}.")
    for name in names:
        if name not in rows.schema:
            raise no_such_feature(name, rows.schema, rows.name)
    return names


def _offsets(rows: Rows, specs: Schema, name: str, given: Iterable[int]) -> Array:
    if name not in rows.schema:
        raise no_such_feature(str(name), rows.schema, rows.name)
    if name not in specs:
        raise UsageError(f"{name!r} cannot have a window, as it does not vary by step.", "Add it to `along`.")
    try:
        offsets = list(map(operator.index, itertools.islice(given, _MOST_OFFSETS + 1)))
    except TypeError:
        offsets = []
    if not 0 < len(offsets) <= _MOST_OFFSETS or max(map(abs, offsets)) > _LONGEST_RECORD:
        raise UsageError(
            f"The window of {name!r} must be 1 to {_MOST_OFFSETS:,} offsets in steps, such as [-1, 0] or "
            f"range(16), not {given!r:.80}."
        )
    return np.array(offsets, np.int64)


def _schema(rows: Rows, specs: Schema, windows: Mapping[str, Array], edges: str) -> Schema:
    schema = rows.schema | specs
    added: Schema = {}
    for name, offsets in windows.items():
        if edges == "zero" and codec_of(specs[name]).item.media == "sound":
            raise UsageError(
                f"{name!r} is encoded sound, so it cannot be padded with zeros.",
                f"Pass edges='repeat', and multiply by {name + MASK!r}.",
            )
        schema[name] = window_spec(name, specs[name], len(offsets))
        added[name + MASK] = Fixed(bool, (len(offsets),))
    added |= {RECORD: Fixed("int64"), INDEX: Fixed("int64")}
    if taken := [name for name in added if name in schema]:
        raise SchemaError(
            f"steps() adds {listing(taken)}, which {rows.name} has already.", "Rename that first."
        )
    return schema | added


def _stored_parts(rows: Rows) -> Iterator[tuple[Records, dict[str, str]]]:
    """Stored records that are the same rows, each with the names that its features have here and there."""
    if isinstance(rows, Records):
        yield rows, {name: name for name in rows.schema}
    elif isinstance(rows, Joined):
        for side in rows.sides:
            yield from _stored_parts(side)
    elif isinstance(rows, Mix):
        yield from _stored_parts(rows.base)
    elif isinstance(rows, Picked):
        yield from ((records.pick(rows.selection), names) for records, names in _stored_parts(rows.base))
    elif isinstance(rows, Renamed):
        for records, names in _stored_parts(rows.base):
            yield records, {new: names[old] for new, old in rows.old_names.items() if old in names}


def _sources(rows: Rows, specs: Schema) -> tuple[Source, ...]:
    """Features that large Examples hold are read in pieces, whatever views lie between. The rest come whole."""
    sources, others = [], list(rows.schema)
    for records, names in _stored_parts(rows):
        along = {theirs: specs[ours] for ours, theirs in names.items() if ours in specs}
        if (
            along
            and len(rows)
            and records.record_bytes > SMALL_RECORD_BYTES
            and type(records.parser) is Parser
        ):
            sources.append(Source(CutEpisodes(records, along), names))
            others = [name for name in others if name not in names]
    if others:
        rest = rows.select(others) if sources else rows
        along = {name: specs[name] for name in others if name in specs}
        sources.append(Source(WholeEpisodes(rest, along), {name: name for name in others}))
    whole_bytes = sum(source.episodes.whole_bytes(by_step=True) for source in sources)
    if whole_bytes > _SLOW_BYTES and whole_bytes * len(rows) > _SMALL_DATA_BYTES:
        warn(
            f"Some features of {rows.name} cannot be read a step at a time, so shuffled steps will be slow: each "
            f"short run of them reads {format_bytes(int(whole_bytes))}. Give each tensor a shape in sf.open, "
            "call steps() before mixing, or select() fewer features."
        )
    return tuple(sources)
