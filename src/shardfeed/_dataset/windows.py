"""`Dataset.windows`: a row for each run of neighbouring rows."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable

import numpy as np

from .._arrays import Array, Batch, expand_ranges, offsets_of
from .._base.errors import SchemaError, whole_number
from .._base.units import counted
from .._order.order import Ranges
from .._schema.budget import widening_bytes
from .._schema.rows import Footprint, Ingredients, Rows, Sliceable
from .fetched import Parsed
from .series import series_starts
from .steps.columns import overlapping_footprint, stacked, window_spec
from .views import View


class Windows(View):
    """A row for each run of neighbouring rows of its base.

    Row `starts[s] + k` is the `length` rows of `base` from `firsts[s] + k * stride`, all in series `s`.
    """

    def __init__(self, base: Rows, length: int, stride: int, within: str | None) -> None:
        self._length = length = whole_number("length", length, 1)
        self._stride = stride = min(whole_number("stride", stride, 1), len(base) + 1)
        schema = {name: window_spec(name, spec, length) for name, spec in base.schema.items()}
        self._firsts, has_gaps = series_starts(base, within, length)
        sizes = np.diff(self._firsts, append=len(base))
        if sizes.max() < length:
            longest = "it has" if len(sizes) == 1 else "its longest series has"
            problem = (
                f"{base.name} has no window of {length:,}: {longest} {counted(int(sizes.max()), 'row')}."
            )
            raise SchemaError(problem, "Use a shorter window.")
        self._starts = offsets_of(((sizes - length) // stride + 1).clip(0))
        series = hashlib.sha256(self._firsts.data).hexdigest()
        super().__init__("windows", [base], int(self._starts[-1]), series, length, stride)
        self.name = f"the windows of {base.name}"
        self.schema = schema
        self.corrected |= has_gaps

    @functools.cached_property
    def footprint(self) -> Footprint:
        base = self.base.footprint
        member_bytes = base.row_bytes + base.parsed_row_bytes
        # The mean tells nothing of some uneven rows, and a slice of a long series has too many to ask each.
        shared_bytes = 0 if base.uneven else (member_bytes + widening_bytes(self.base)) * len(self.base)
        return overlapping_footprint(
            base, member_bytes * self._length, shared_bytes, direct=base.block_rows == 1, uneven=base.uneven
        )

    def _series(self, ids: Array) -> Array:
        return self._starts.searchsorted(ids, "right") - 1

    def _first_rows(self, ids: Array) -> Array:
        series = self._series(ids)
        rows: Array = self._firsts[series] + (ids - self._starts[series]) * self._stride
        return rows

    def places(self, ids: Array) -> Array:
        places: Array = ids + self._series(ids)
        return places

    def made_of(self, ids: Array) -> Iterable[Ingredients]:
        """Return the rows that these windows hold.

        Of those that one shares with the window before, only the first is given.
        """
        firsts = self._first_rows(ids)
        length = self._length
        steps = np.diff(firsts, prepend=firsts[:1] - length)
        fresh = np.where((steps > 0) & (steps < length), steps, length - 1)
        rows = np.arange(len(ids))
        members = np.append(firsts, expand_ranges(firsts + length - fresh, fresh))
        return [Ingredients(self.base, members, np.append(rows, rows.repeat(fresh)))]

    def _members(self, ids: Array) -> tuple[Array, Array]:
        """Return the base's rows that these windows hold, each once, and where among those each window starts."""
        firsts = self._first_rows(ids)
        members = Ranges.covering(firsts, firsts + self._length)
        return members.between(0, members.size), members.index_of(firsts)

    def sizes(self, ids: Array) -> Array:
        members, starts = self._members(ids)
        before = offsets_of(self.base.sizes(members) + self.base.footprint.parsed_row_bytes)
        sizes: Array = before[starts + self._length] - before[starts]
        return sizes

    def fetch(self, ids: Array, density: float = 1.0) -> Parsed:
        """Parse each member once.

        A window's place is that of its first member, so windows that overlap share their rows.
        """
        members, starts = self._members(ids)
        return Parsed.at(self.base.parsed(members), starts)

    def parse(self, fetched: Sliceable) -> Batch:
        assert isinstance(fetched, Parsed)
        return {name: stacked(column, self._length) for name, column in fetched.batch(self._length).items()}
