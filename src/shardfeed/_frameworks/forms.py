"""The type and shape of each column, which TensorFlow must be told before the first batch."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays import Array, Batch, BytesArray, RaggedArray, SparseArray, expand_ranges, offsets_of
from .._base.errors import SchemaError
from .._loading.epochs import Epochs
from .._loading.feed import sample
from .._loading.options import Options, Transform
from .._schema.codec import codec_of
from .._schema.specs import Shape
from .columns import is_text, named_columns

_TRANSFORMED_SAMPLES = 3
_LONE_RECORDS = 8
_PROBED_LENGTHS = (1, 2, 300)


class TensorForm(NamedTuple):
    """The kind, type and shape of a tensor.

    `levels` counts a ragged column's lists of offsets. A None in `shape` varies.
    """

    kind: Literal["dense", "ragged", "sparse"]
    dtype: np.dtype[Any]
    shape: Shape
    levels: int = 0

    def __str__(self) -> str:
        return f"{self.kind} {'text' if self.dtype.hasobject else self.dtype} of shape {self.shape}"

    def admits(self, other: TensorForm) -> bool:
        """Return whether a column of the `other` form fits this one.

        A ragged form takes a dense column too, as rows may happen to be alike.
        """
        return (
            self.dtype == other.dtype
            and (self.kind == other.kind or (self.kind, other.kind) == ("ragged", "dense"))
            and other.levels <= self.levels
            and len(self.shape) == len(other.shape)
            and all(mine in (None, theirs) for mine, theirs in zip(self.shape, other.shape, strict=True))
        )


def form_of(name: str, column: Any) -> TensorForm:
    if not isinstance(column, np.ndarray | BytesArray | RaggedArray | SparseArray):
        raise SchemaError(
            f"{name!r} is a {type(column).__name__}, which cannot become a tensor.",
            "Return NumPy arrays from the transform.",
        )
    dtype: Any = np.dtype(object) if is_text(column) else column.dtype
    if isinstance(column, SparseArray):
        return TensorForm("sparse", dtype, column.shape)
    if not isinstance(column, RaggedArray):
        return TensorForm("dense", dtype, column.shape)
    if column.shapes is not None:
        rank = column.shapes.shape[1]
        return TensorForm("ragged", dtype, (len(column), *[None] * rank), rank)
    inner = form_of(name, column.values)
    return TensorForm("ragged", dtype, (len(column), None, *inner.shape[1:]), inner.levels + 1)


def changed(name: str, before: TensorForm, now: TensorForm) -> SchemaError:
    """Return the error for a feature whose form differs between batches."""
    return SchemaError(
        f"{name!r} is {now} in one batch, but {before} in others, and TensorFlow needs one type for all.",
        "Give its spec a shape or size, or make the transform return the same dtype and shape every time.",
    )


def _merge(name: str, one: TensorForm, other: TensorForm) -> TensorForm:
    """Return the narrowest form that admits both, or raise."""
    wider = max(one, other, key=lambda form: form.levels)
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=False))
    merged = wider._replace(shape=shape)
    if not (merged.admits(one) and merged.admits(other)):
        raise changed(name, one, other)
    return merged


def survey(epochs: Epochs, parts: int = 1) -> tuple[Any, list[TensorForm]]:
    """Return one batch, and for each of its columns the form that a few batches from all over the data share.

    The batches are those that a step makes when it is cut into `parts`.
    """
    records = epochs.served
    options = epochs.options
    transformed = bool(options.transforms)
    size = min(epochs.batch_size // parts or 1, len(records))
    cost = records.footprint.cost
    varies = any(codec_of(spec).layout != "dense" for spec in records.schema.values())
    count = _TRANSFORMED_SAMPLES if varies or transformed else 1
    cheap = varies and not ((cost.metered and not cost.cache_bytes) or epochs.start.layout.in_sequence)
    reach = len(records) if cheap else min(count * size, len(records))
    rows = np.linspace(0, max(reach - 1, 0), count * size).astype(np.int64)
    batches = [sample(records, options, rows[number::count], number) for number in range(count)]
    forms = _forms(options, batches[0])
    for batch in batches[1:]:
        others = _forms(options, batch)
        expect_same_names([name for name, _ in forms], [name for name, _ in others])
        forms = {key: _merge(key[0], form, others[key]) for key, form in forms.items()}
    for altered, row in _probes(epochs, rows, varies):
        with contextlib.suppress(Exception):  # A transform need not cope with a batch that it will never get.
            lone = _forms(options, sample(records, altered, row))
            for key, form in forms.items():
                resized = lone[key]._replace(shape=form.shape[:1] + lone[key].shape[1:])
                forms[key] = _merge(key[0], form, resized)
    whole = epochs.whole_batches and size * parts == epochs.batch_size
    return batches[0], [
        form if whole or not form.shape else form._replace(shape=(None, *form.shape[1:]))
        for form in forms.values()
    ]


def _probes(epochs: Epochs, rows: Array, varies: bool) -> list[tuple[Options, Array]]:
    """Return further batches to try the transforms on, each as its options and its one row.

    Whole batches may all be padded to one length by chance, and so may the records that were sampled.

    So the transforms also get single records, and one whose lists and text are cut or stretched.
    """
    options = epochs.options
    if not options.transforms or not len(rows):
        return []
    lone = rows[:: max(len(rows) // _LONE_RECORDS, 1)] if varies else rows[:0]
    probes = [(options, row) for row in lone[:, None]]
    codecs = [codec_of(spec) for spec in epochs.served.schema.values()]
    if any(codec.layout == "ragged" or codec.dtype is str for codec in codecs):
        for length in _PROBED_LENGTHS:
            first: Transform = functools.partial(_of_length, length)
            transforms = first, *options.transforms
            altered = Options(1, options.buffer_bytes, transforms=transforms, outputs=options.outputs)
            probes.append((altered, rows[:1]))
    return probes


def _of_length(length: int, batch: Batch, rng: object) -> Batch:
    """Return a batch of one record with its lists and text cut or repeated to `length` items or words."""
    altered = dict(batch)
    for name, column in batch.items():
        if isinstance(column, RaggedArray) and column.shapes is None and column.lengths[0]:
            items = np.resize(expand_ranges(column.offsets[:1], column.lengths), length)
            altered[name] = RaggedArray(column.values[items], offsets_of([length]))
        elif isinstance(column, BytesArray) and isinstance(text := column[0], str):
            altered[name] = BytesArray.from_list([" ".join(np.resize(text.split() or [""], length))])
    return altered


def _forms(options: Options, batch: Any) -> dict[tuple[str, int], TensorForm]:
    """Return each column's form by name and place, since x and y may share a name."""
    return {
        (name, i): form_of(name, column)
        for i, (name, column) in enumerate(named_columns(options.outputs, batch))
    }


def expect_same_names(first: list[str], second: list[str]) -> None:
    if first != second:
        raise SchemaError(
            f"The transform returned {second} for one batch and {first} for another.",
            "Return the same features, in the same order, every time.",
        )
