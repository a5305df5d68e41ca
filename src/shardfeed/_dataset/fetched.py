"""Fetched rows of the kinds that views hold, where stored records have the core's frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from .._arrays import Array, Batch, offsets_of
from .._arrays.joining import gather_rows
from .._schema.rows import Fetched, joined

Part = TypeVar("Part")


def groups_of(numbers: Array) -> Iterator[tuple[int, Array]]:
    """Each number that occurs, and its places."""
    order = numbers.argsort(kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(places):
            yield int(numbers[places[0]]), places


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


class Parsed(_Spread[Batch]):
    """Rows that are columns already."""

    @classmethod
    def of(cls, batch: Batch, rows: int) -> Self:
        return cls({0: batch}, np.zeros(rows, np.int32), np.arange(rows))

    @classmethod
    def join(cls, pieces: Sequence[Self], /) -> Self:
        firsts = offsets_of([len(piece.parts) for piece in pieces]).tolist()
        numbers = [piece.numbers + first for piece, first in zip(pieces, firsts, strict=False)]
        parts = dict(enumerate(part for piece in pieces for part in piece.parts.values()))
        return cls(parts, np.concatenate(numbers), np.concatenate([piece.places for piece in pieces]))

    def batch(self) -> Batch:
        """A copy, which a transform may change."""
        placed = dict(groups_of(self.numbers)) or {0: self.places}
        taken = [self.places[rows] for rows in placed.values()]
        return {
            name: gather_rows([self.parts[number][name] for number in placed], taken, list(placed.values()))
            for name in self.parts[0]
        }


class Sourced(_Spread[Fetched]):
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
class Abreast:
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
