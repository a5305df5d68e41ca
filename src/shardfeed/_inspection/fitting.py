"""What transforms are fitted from. Each reads a dataset once, for any number of features."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Batch, BytesArray
from .._base.errors import SchemaError, UsageError
from .._dataset.dataset import Dataset, rows_of
from .._schema.codec import codec_of
from .._schema.dtypes import dtype_name, is_string
from .._schema.roles import padding_marks
from .._schema.rows import Rows
from .._schema.spec import Schema
from . import vocabulary
from .describe import tallies
from .passes import summaries
from .tally import flat_values, without_padding
from .vocabulary import CountedWords, ExactCounts, Spool

__all__ = ["Dataset", "commonest_words", "number_facts"]


def _only(dataset: Dataset, names: Sequence[str]) -> Rows:
    """These features, and those that mark their padding."""
    if not isinstance(dataset, Dataset):
        raise UsageError(f"fit takes a Dataset, not a {type(dataset).__name__}.", "Get one from sf.open.")
    rows = rows_of(dataset)
    marks = padding_marks(rows.schema)
    return rows.select([*names, *(marks[name] for name in names if name in marks)])


def number_facts(
    dataset: Dataset, names: Sequence[str], levels: Sequence[float]
) -> tuple[Schema, dict[str, dict[str, Any]]]:
    """The specs that were read, and what `describe` gives for each feature, less the counts of its values."""
    rows = _only(dataset, names)
    found = tallies(rows, names, levels, "Fitting", counts_values=False)
    return rows.schema, {name: tally.result(0) for name, tally in found.items()}


class Words(NamedTuple):
    words: list[Any]  # The commonest first.
    longest_row: int


def commonest_words(
    dataset: Dataset, names: Sequence[str], top: int | None
) -> tuple[Schema, dict[str, Words]]:
    """The specs that were read, and each feature's `top` commonest words, or all."""
    rows = _only(dataset, names)
    marks, longest = padding_marks(rows.schema), dict.fromkeys(names, 0)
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
    """Otherwise it holds strings."""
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
