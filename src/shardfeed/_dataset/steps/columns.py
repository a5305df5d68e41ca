"""Columns and specs whose first axis is time: taking that axis away, and adding it."""

from __future__ import annotations

import functools
import io
from collections.abc import Mapping

import numpy as np

from ..._arrays import Array, Batch, BytesArray, Column, RaggedArray, SparseArray, first_true, offsets_of
from ..._arrays.joining import join_columns
from ..._arrays.ragged import as_lists, row_shape, shaped_rows
from ..._base.errors import FeatureError, RowError, SchemaError
from ..._base.units import counted
from ..._schema.codec import AnyCodec, Codec, codec_of
from ..._schema.lists import faults_of
from ..._schema.rows import Footprint
from ..._schema.spec import Spec, known_sizes
from ..._schema.specs import Tensor, spec_for

_OTHER_NAMES = "If it does not vary by step, give `along` as a list of the names that do."


class Window(Spec):
    """`length` values of `spec`, on an axis after the batch's. It describes a column, and reads no record."""

    spec: Spec
    length: int

    def __init__(self, spec: Spec, length: int) -> None:
        self._set(spec=spec, length=length)


class WindowCodec(Codec[Window], of=Window, exported=False):
    """The codec of a `Window`, which only describes shapes."""

    inner: AnyCodec
    stored_shape = None
    noun = "place"

    def __init__(self, spec: Window) -> None:
        self.spec = spec
        self.inner = codec_of(spec.spec)
        self.kind, self.dtype, self.layout = self.inner.kind, self.inner.dtype, self.inner.layout
        self.shape = None if self.inner.shape is None else (spec.length, *self.inner.shape)


def overlapping_footprint(
    base: Footprint, row_bytes: int, shared_bytes: int, direct: bool, uneven: bool
) -> Footprint:
    """Return the footprint of rows that overlap their neighbours, as steps and windows do.

    Such neighbours are much alike, so they get an exact shuffle, unless each read is paid for.
    """
    return base._replace(
        row_bytes=row_bytes,
        shared_bytes=shared_bytes,
        parsed_row_bytes=0,
        uneven=uneven,
        regroups=False,
        one_by_one=direct and not base.cost.metered,
        shuffled_on_disk=False,
    )


def step_spec(name: str, spec: Spec) -> Spec:
    """Return the spec of one step of a feature."""
    codec = codec_of(spec)
    if codec.inner is not None:
        return codec.with_role(codec.inner.spec)
    if codec.shape == () or codec.media or codec.layout == "sparse":
        raise SchemaError(f"{name!r} is {spec!r}, which has no axis of steps.", _OTHER_NAMES)
    if codec.shape is None or None in codec.shape[2:]:
        return codec.with_role(Tensor(codec.dtype, codec.shape and codec.shape[1:]))
    return codec.with_role(spec_for(codec.dtype, codec.shape[1:]))


def window_spec(name: str, spec: Spec, length: int) -> Spec:
    codec = codec_of(spec)
    if codec.layout == "sparse":
        raise SchemaError(f"{name!r} is sparse, so it cannot have a window.", "Leave it out with select().")
    if codec.layout == "dense" and not codec.item.is_encoded:
        return codec.with_role(spec_for(codec.dtype, (length, *known_sizes(codec.shape or ()))))
    return Window(spec, length)


def all_steps(column: Column, step: AnyCodec) -> tuple[Column, Array]:
    """Return a row for each step of each record, and the offsets that say which are whose."""
    if isinstance(column, SparseArray) or (len(column) and not row_shape(column)):
        raise RowError(0, "it has no axis of steps.", _OTHER_NAMES)
    column = as_lists(column)
    if column.shapes is None or column.shapes.shape[1] == 1:
        return column.values, column.offsets
    assert not isinstance(column.values, RaggedArray)
    offsets = offsets_of(column.lengths)
    shapes = column.shapes[:, 1:].repeat(column.lengths, axis=0)
    if step.shape is None or None in step.shape[1:]:
        return shaped_rows(column.values, shapes), offsets
    sizes = known_sizes(step.shape)
    wrong = (column.shapes[:, column.shapes.shape[1] - len(sizes) :] != sizes).any(axis=1)
    if (row := first_true(wrong & (column.lengths > 0))) is not None:
        found = tuple(column.shapes[row, 1:].tolist())
        raise RowError(row, f"its steps have the shape {found}, not {step.shape}.")
    if step.layout == "dense":
        return column.values.reshape((len(shapes), *sizes)), offsets
    values = column.values.reshape((int(shapes[:, 0].sum()), *sizes))
    return RaggedArray(values, offsets_of(shapes[:, 0])), offsets


def count_steps(batch: Batch, along: Mapping[str, Spec]) -> Array:
    """Return the steps of each record, on which the features must agree. `along` has the spec of a step of each."""
    counts = {}
    for name, spec in along.items():
        with faults_of(name):
            counts[name] = np.diff(all_steps(batch[name], codec_of(spec))[1])
    return agreed_steps(counts)


def agreed_steps(counts: Mapping[str, Array]) -> Array:
    """Return each record's count of steps, and raise if the features differ in it."""
    first, expected = next(iter(counts.items()))
    for name, found in counts.items():
        if (row := first_true(found != expected)) is not None:
            problem = f"it has {counted(int(found[row]), 'step')}, but {first!r} has {expected[row]:,}."
            advice = "If a step holds several values, give sf.open its shape: sf.VarLen(dtype, shape=...)."
            raise FeatureError(name, row, problem, f"{advice} {_OTHER_NAMES}")
    return expected


def stacked(column: Column, length: int) -> Column:
    """Return the column with each `length` rows made into one."""
    if isinstance(column, np.ndarray | BytesArray):
        return column.reshape((len(column) // length, length, *column.shape[1:]))
    assert isinstance(column, RaggedArray)
    return RaggedArray(column, np.arange(0, len(column) + 1, length))


def zeroed(column: Column, outside: Array, item: AnyCodec) -> Array | BytesArray | RaggedArray:
    """Return these rows as zeros, empty strings or black pictures, each in the shape that it had."""
    if isinstance(column, np.ndarray):
        column[outside] = 0
        return column
    if isinstance(column, RaggedArray):
        values = zeroed(column.values, outside.repeat(np.diff(column.offsets)), item)
        return RaggedArray(values, column.offsets, column.shapes)
    assert isinstance(column, BytesArray)
    flat = column.reshape((-1,))
    outside = outside.repeat(np.prod(column.shape[1:], dtype=int))
    blanks = [b"null" if item.is_json else b""] * int(outside.sum())
    if item.media and item.layout == "dense":
        blanks = [_black_picture(known_sizes(item.shape or ()))] * len(blanks)
    elif item.media:
        try:
            blanks = [_black_picture(one.shape, one.dtype == np.uint16) for one in item.decode(flat[outside])]
        except RowError:
            return column  # The next stage fails on the same picture, and knows where it came from.
    filling = BytesArray.from_list(blanks)
    both = join_columns([flat, BytesArray(filling.data, filling.offsets, flat.dtype)])
    picks = np.where(outside, len(flat) + outside.cumsum() - 1, np.arange(len(flat)))
    filled: BytesArray = both[picks]
    return filled.reshape(column.shape)


@functools.lru_cache(maxsize=64)
def _black_picture(shape: tuple[int, ...], deep: bool = False) -> bytes:
    """Return a black PNG.

    It is encoded like the frames beside it, so that whatever decodes or stores those takes it too.
    """
    from PIL import Image

    height, width, channels, *_ = *shape, 1
    modes = "I;16" if deep else "L", "LA", "RGB", "RGBA"
    mode = modes[channels - 1]
    stream = io.BytesIO()
    Image.new(mode, (width, height)).save(stream, "PNG")
    return stream.getvalue()
