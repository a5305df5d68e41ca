"""What views return from `fetch`. Stored records return the core's frames instead.

Each kind can be sliced, taken from and joined without copying the rows' bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from .._arrays import Array, Batch, offsets_of
from .._arrays.joining import gather_rows
from .._schema.rows import Fetched, joined

Part = TypeVar("Part")


def groups_of(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Yield each number that occurs, with the places where it does. For [7, 3, 7] that is (3, [1]) and (7, [0, 2])."""
    if len(numbers) and numbers.min() >= 0:
        highest = int(numbers.max())
        if highest < 2**16:  # NumPy sorts integers of up to 16 bits by counting, which is many times quicker.
            numbers = numbers.astype(np.min_scalar_type(highest))
    order = numbers.argsort(kind="stable")
    rising = numbers[order]
    bounds = [0, *(np.flatnonzero(rising[1:] != rising[:-1]) + 1).tolist(), len(order)]
    for start, stop in itertools.pairwise(bounds if len(order) else []):
        yield int(rising[start]), order[start:stop]


@dataclass(frozen=True)
class _Spread(Generic[Part]):
    """Row `i` is row `places[i]` of `parts[numbers[i]]`, so picking rows copies none of their bytes."""

    parts: dict[int, Part]
    numbers: Array
    places: Array

    def __len__(self) -> int:
        return len(self.places)

    def slice(self, start: int, stop: int, /) -> Self:
        return type(self)(self.parts, self.numbers[start:stop], self.places[start:stop])

    def take(self, rows: Array, /) -> Self:
        return type(self)(self.parts, self.numbers[rows], self.places[rows])

    def by_part(self) -> dict[int, Array]:
        """Return which rows each part has. Without any rows, there is still one part."""
        if len(self.parts) == 1 or not len(self):
            return {next(iter(self.parts)): np.arange(len(self))}
        return dict(groups_of(self.numbers))


class InParts(_Spread[Part]):
    """Rows whose parts each came from one fetch, and stay apart when fetches are joined."""

    @classmethod
    def at(cls, part: Part, places: Array) -> Self:
        return cls({0: part}, np.zeros(len(places), np.int32), places)

    @classmethod
    def join(cls, pieces: Sequence[Self], /) -> Self:
        firsts = offsets_of([len(piece.parts) for piece in pieces]).tolist()
        numbers = [piece.numbers + first for piece, first in zip(pieces, firsts, strict=False)]
        parts = dict(enumerate(part for piece in pieces for part in piece.parts.values()))
        return cls(parts, np.concatenate(numbers), np.concatenate([piece.places for piece in pieces]))


class Parsed(InParts[Batch]):
    """Rows that are columns already."""

    @classmethod
    def of(cls, batch: Batch, rows: int) -> Self:
        return cls.at(batch, np.arange(rows))

    def batch(self, run: int = 1) -> Batch:
        """Return a copy, which a transform may change. Each row stands for a `run` of consecutive ones."""
        placed = self.by_part()
        taken, places = [self.places[rows] for rows in placed.values()], list(placed.values())
        return {
            name: gather_rows([self.parts[number][name] for number in placed], taken, places, run)
            for name in self.parts[0]
        }


class FromSources(_Spread[Fetched]):
    """Rows from several datasets, each of which parses its own."""

    @classmethod
    def join(cls, pieces: Sequence[Self], /) -> Self:
        sizes = np.zeros(1 + max(number for piece in pieces for number in piece.parts), np.int64)
        parts: dict[int, list[Fetched]] = {}
        places = []
        for piece in pieces:
            places.append(piece.places + sizes[piece.numbers])
            for number, part in piece.parts.items():
                parts.setdefault(number, []).append(part)
                sizes[number] += len(part)
        whole = {number: joined(same) for number, same in parts.items()}
        return cls(whole, np.concatenate([piece.numbers for piece in pieces]), np.concatenate(places))


@dataclass(frozen=True)
class SideBySide:
    """The same rows of several datasets."""

    sides: tuple[Fetched, ...]

    def __len__(self) -> int:
        return len(self.sides[0])

    def slice(self, start: int, stop: int, /) -> Self:
        return type(self)(tuple(side.slice(start, stop) for side in self.sides))

    def take(self, rows: Array, /) -> Self:
        return type(self)(tuple(side.take(rows) for side in self.sides))

    @classmethod
    def join(cls, pieces: Sequence[Self], /) -> Self:
        return cls(tuple(map(joined, zip(*(piece.sides for piece in pieces), strict=True))))


def merged(batches: Sequence[Batch], places: Sequence[Array], names: Iterable[str]) -> Batch:
    """Return one batch, whose rows `places[i]` are those of `batches[i]`."""
    if len(batches) == 1:
        return {name: batches[0][name] for name in names}
    taken = [np.arange(len(rows)) for rows in places]
    return {name: gather_rows([batch[name] for batch in batches], taken, places) for name in names}
