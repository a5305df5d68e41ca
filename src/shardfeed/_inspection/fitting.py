"""The figures that transforms are fitted from. Each function reads a dataset once, for any number of features."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Batch, BytesArray
from .._base.errors import SchemaError, UsageError
from .._dataset.dataset import Dataset, rows_of
from .._schema.codec import codec_of
from .._schema.dtypes import DType, dtype_name, is_string
from .._schema.roles import padding_marks
from .._schema.rows import Rows
from .._schema.spec import Schema
from . import vocabulary
from .describe import Tallies
from .moments import Moments
from .passes import summaries
from .tally import Tally, flat_values, without_padding
from .vocabulary import CountedWords, ExactCounts, Spool

__all__ = ["Dataset", "commonest_words", "number_facts"]

_GROUPED_TYPES = tuple(map(np.dtype, ("float32", "float64", "int32", "int64")))


def _only(dataset: Dataset, names: Sequence[str]) -> Rows:
    """Select these features, and those that mark their padding."""
    if not isinstance(dataset, Dataset):
        raise UsageError(f"fit takes a Dataset, not a {type(dataset).__name__}.", "Get one from sf.open.")
    rows = rows_of(dataset)
    marks = padding_marks(rows.schema)
    return rows.select([*names, *(marks[name] for name in names if name in marks)])


def number_facts(
    dataset: Dataset, names: Sequence[str], levels: Sequence[float]
) -> tuple[Schema, dict[str, dict[str, Any]]]:
    """Give the specs that were read, and what `describe` gives for each feature, less the counts of its values.

    Without `levels`, a feature of one number has only the figures that `_scalar_facts` gives.
    """
    rows = _only(dataset, names)
    # Tallying one column of one batch has a fixed cost, so scalars of one type go together, as a matrix.
    groups: dict[DType, list[str]] = {}
    for name in () if levels else names:
        codec = codec_of(rows.schema[name])
        if codec.shape == () and codec.layout == "dense" and codec.dtype in _GROUPED_TYPES:
            groups.setdefault(codec.dtype, []).append(name)
    grouped = set(itertools.chain.from_iterable(groups.values()))
    tallies = Tallies(rows, [name for name in names if name not in grouped], levels, counts_values=False)

    def summarise(ids: Array, batch: Batch) -> tuple[dict[str, Tally], list[Moments]]:
        return tallies.of_batch(ids, batch), [_moments_of(batch, group) for group in groups.values()]

    totals: list[Moments] = []
    for found, moments in summaries(rows, "Fitting", summarise):
        tallies.merge(found)
        for total, more in zip(totals, moments, strict=False):
            total.merge(more)
        totals = totals or moments
    facts = tallies.results(0) | dict.fromkeys(grouped, _scalar_facts(None, None))
    for group, total in zip(groups.values(), totals, strict=False):
        facts |= zip(group, map(_scalar_facts, total.means(), total.stds()), strict=True)
    return rows.schema, {name: facts[name] for name in names}


def _moments_of(batch: Batch, names: list[str]) -> Moments:
    matrix = np.array([batch[name] for name in names]).T
    moments = Moments(matrix[0])
    moments.add(matrix, all_finite=matrix.dtype.kind != "f" or bool(np.isfinite(matrix).all()))
    return moments


def _scalar_facts(mean: float | None, std: float | None) -> dict[str, Any]:
    return {"mean": mean, "std": std, "max_length": 1}


class Words(NamedTuple):
    """What fitting a `Lookup` needs to know of one feature."""

    words: list[Any]  # The commonest first.
    longest_row: int


def commonest_words(
    dataset: Dataset, names: Sequence[str], top: int | None
) -> tuple[Schema, dict[str, Words]]:
    """Give the specs that were read, and each feature's `top` commonest words, or all."""
    rows = _only(dataset, names)
    marks = padding_marks(rows.schema)
    longest = dict.fromkeys(names, 0)
    are_integers = {name: _holds_integers(name, rows.schema) for name in names}

    def count(ids: Array, batch: Batch) -> dict[str, tuple[CountedWords, int]]:
        counted = {}
        for name in names:
            values, lengths, _ = flat_values(without_padding(batch[name], batch.get(marks.get(name, ""))))
            if not isinstance(values, BytesArray) and values.dtype == np.uint64 and (values >= 2**63).any():
                raise SchemaError(
                    f"Lookup's words are int64, and {name!r} holds {values.max()}.", "Use Hash."
                )
            counted[name] = CountedWords.of(values), int(lengths.max(initial=0))
        return counted

    with Spool() as spool:
        counts = {name: ExactCounts(spool) for name in names}
        for summary in summaries(rows, "Fitting", count):
            for name, (counted, length) in summary.items():
                counts[name].add(counted)
                longest[name] = max(longest[name], length)
            while sum(one.memory for one in counts.values()) > vocabulary.MOST_COUNTING_BYTES:
                max(counts.values(), key=lambda one: one.memory).spill()
        found = {name: vocabulary.commonest(counts[name], top, are_integers[name]) for name in names}
    for name, words in found.items():
        if not words:
            raise SchemaError(f"Lookup needs strings or integers, and {name!r} has none in these rows.")
    return rows.schema, {name: Words(list(map(_text_if_utf8, found[name])), longest[name]) for name in names}


def _holds_integers(name: str, schema: Schema) -> bool:
    """Say whether a feature holds integers rather than strings, and refuse one that holds neither."""
    codec = codec_of(schema[name]).item
    if codec.is_encoded or not (is_string(codec.dtype) or codec.dtype.kind in "iub"):
        found = "is encoded" if codec.is_encoded else f"holds {dtype_name(codec.dtype)}"
        raise SchemaError(f"Lookup needs strings or integers, and {name!r} {found}.")
    return not is_string(codec.dtype)


def _text_if_utf8(word: Any) -> Any:
    if isinstance(word, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return word.decode()
    return word
