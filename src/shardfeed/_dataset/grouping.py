"""`Dataset.groups`: a dataset for each value of a feature."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import Array, offsets_of
from .._order.selection import Listed, Selection, abridged, mask_of, mask_signature, pieces_of
from .._schema.rows import Rows
from .labels import class_codes, gathered
from .remaking import candidates, kept

# A mask for each class takes a bit for every row. With more classes, lists of rows are smaller.
_MOST_MASKS = 32
# A state of release 0.1 knows a group by the hash of its mask. So many masks take no longer to hash than to scan.
_MOST_HASHED_MASKS = 256


def groups(rows: Rows, name: str) -> dict[Any, Rows]:
    judged = candidates(rows)
    classes: dict[Any, int] = {}
    codes = gathered(class_codes([judged], name, classes), len(judged))
    selections = dict(zip(classes, _members(codes, len(classes)), strict=True))
    rising = sorted(classes, key=lambda value: (value is None, value))
    parts = {value: kept(rows, selections[value]) for value in rising}
    return {value: part for value, part in parts.items() if part is not None}


def _members(codes: Array, count: int) -> Iterator[Selection]:
    """Yield the rows of each of `count` classes. `codes` has each row's class."""
    if count <= _MOST_MASKS:
        yield from (mask_of([codes == code]) for code in range(count))
        return
    # This is a counting sort in bounded memory. Class `c` gets `members[starts[c]:starts[c + 1]]`.
    sizes = np.zeros(count, np.int64)
    for piece in pieces_of(len(codes)):
        sizes += np.bincount(codes[piece], minlength=count)
    starts = offsets_of(sizes)
    members = np.empty(len(codes), np.min_scalar_type(len(codes)))
    ends = starts[:-1].copy()  # How far each class has been filled.
    for piece in pieces_of(len(codes)):
        order = codes[piece].argsort(kind="stable")
        ordered = codes[piece][order]
        turns = np.arange(len(piece)) - ordered.searchsorted(ordered)
        members[ends[ordered] + turns] = piece[order]
        ends += np.bincount(ordered, minlength=count)
    for code in range(count):
        own = members[starts[code] : starts[code + 1]]
        if count <= _MOST_HASHED_MASKS:
            bits = np.zeros(-(-len(codes) // 8), np.uint8)
            np.bitwise_or.at(bits, own >> 3, np.left_shift(1, own & 7).astype(np.uint8))
            yield Listed(own, mask_signature(bits))
        else:
            yield Listed(own, abridged(Listed(own).signature))
