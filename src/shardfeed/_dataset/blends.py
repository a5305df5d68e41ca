"""Rows that are drawn from fixed datasets for each epoch: what `mix` and `sample` make.

A Blend is a list of blocks, one after another, and a block is a list of shares, spread evenly through each other.
A share is one fixed dataset and its rate: the mean count of rows that it gives to an epoch.

    sf.mix([a, b], [3, 1], length=100)    [[a at 75, b at 25]]
    a.sample("weight")                    [[a at len(a), by weight]]
    sf.concat([sf.mix([a, b]), c])        [[a, b], [c at len(c)]]

A Blend is never the base of another view. A filter, a split, `steps` and `pack` are made from its datasets, which
are then blended again, so that no record is frozen out. Whatever names rows by position gets the first epoch's.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, Self

from .. import _core
from .._arrays import Array, as_bytes, offsets_of
from .._base.errors import UsageError
from .._base.keys import SPLIT, derive_key
from .._base.units import KiB
from .._order.redrawing import Permuted, Weighted, fixed_rest, repeats, rows_before, stream
from .._order.selection import NOTHING, Chain, Cycle, Selection, Span, interleaved, within
from .._schema.rows import SHORT_BLOCK_ROWS, Footprint, Rows
from .joining import Joined, MemoryColumns
from .records import digest
from .stacking import selected, together
from .views import Forwarded, Picked, old_names_after, renamed

# A source is gone through in runs of neighbours, so that an epoch reads little but its own share of it.
_RUN_BYTES = 128 * KiB
_FEWEST_RUNS = 64
_FEWEST_LONG_RUNS = 4  # Those of packed rows are each a sample of their whole source.
_LARGEST_DENOMINATOR = 10**9

Arrange = Callable[[Sequence[Selection]], Selection]


class Share(NamedTuple):
    source: Rows
    rate: Fraction
    key: int  # Decides its random draws.
    totals: Array | None = None  # For rows that are drawn by weight: the running sums of the weights.
    number: int = 0  # Its value of the feature that `mix(source=)` adds.

    @property
    def covers(self) -> bool:
        """Whether every epoch has all its rows."""
        return not self.rate or (self.totals is None and self.rate >= len(self.source))

    @property
    def varies(self) -> bool:
        return bool(self.rate) and (self.totals is not None or self.rate % len(self.source) != 0)

    def run_rows(self) -> int:
        size, footprint = len(self.source), self.source.footprint
        run = min(_RUN_BYTES // max(footprint.row_bytes, 1), min(math.floor(self.rate), size) // _FEWEST_RUNS)
        return max(run, min(footprint.block_rows, size // _FEWEST_LONG_RUNS), 1)

    def drawn(self, epoch: int, taken: range) -> list[Selection]:
        """Its rows in an epoch, which are those `taken` of all that it gives: whole repeats, and then the rest."""
        size = len(self.source)
        if self.totals is not None:
            return [Weighted(self.totals, len(taken), self.key, epoch)]
        times = self.rate // size
        rest = range(taken.start - epoch * times * size, taken.stop - (epoch + 1) * times * size)
        return [*repeats(size, times), *stream(size, rest, self.run_rows(), self.key)]

    def in_no_order(self, drawn: Selection) -> Selection:
        return drawn if self.totals is None else within(drawn, Permuted(drawn.size, self.key))


Block = Sequence[Share]


class Blend(Forwarded):
    """`numbers` is the feature that names each row's dataset. With a `fixed_seed`, all epochs have the same rows."""

    def __init__(
        self, blocks: Sequence[Block], numbers: MemoryColumns | None = None, fixed_seed: int | None = None
    ) -> None:
        self.blocks, self._numbers, self._fixed_seed = blocks, numbers, fixed_seed
        self.shares = [share for block in blocks for share in block]
        self._whole, self._selections = together([share.source for share in self.shares])
        self._epoch = 0
        self._old_names: Mapping[str, str] | None = None  # After `rename`.
        self._names: list[str] | None = None  # What `select` has left.
        self.released_forms: Callable[[], Iterable[Rows]] = tuple
        first = self._drawn(interleaved)
        facts = [[(share.rate, share.key, _checksum(share.totals)) for share in block] for block in blocks]
        sources = [selection.signature for selection in self._selections]
        super().__init__("blend", [first], len(first), digest(facts, sources, fixed_seed))
        self.redraws = fixed_seed is None and any(share.varies for share in self.shares)
        self.corrected = any(share.source.corrected for share in self.shares)

    @property
    def is_fixed(self) -> bool:
        """Whether it was asked not to redraw."""
        return self._fixed_seed is not None

    # Drawing an epoch.

    def _pieces(self, share: Share, taken: range) -> list[Selection]:
        if self._fixed_seed is None:
            return share.drawn(self._epoch, taken)
        size, count = len(share.source), len(taken)
        rest = fixed_rest(size, count, derive_key(SPLIT, self._fixed_seed, size, count))
        return [*repeats(size, count // size), *rest]

    def _draws(self, selections: Sequence[Selection]) -> list[list[Selection]]:
        """For each block and share, this epoch's rows. `selections` say where each share's own rows are."""
        remaining, draws = iter(selections), []
        for block in self.blocks:
            rates = [share.rate for share in block]
            taken = map(range, rows_before(rates, self._epoch), rows_before(rates, self._epoch + 1))
            draws.append([self._draw(*pair, next(remaining)) for pair in zip(block, taken, strict=True)])
        return draws

    @functools.cached_property
    def _own_draws(self) -> list[list[Selection]]:
        return self._draws(self._selections)

    def _draw(self, share: Share, taken: range, selection: Selection) -> Selection:
        if not taken:
            return NOTHING
        pieces = self._pieces(share, taken)
        is_each_row_once = len(pieces) == 1 and isinstance(pieces[0], Cycle) and len(taken) == selection.size
        return selection if is_each_row_once else within(selection, Chain(pieces))

    def _arranged(self, draws: Sequence[Sequence[Selection]], arrange: Arrange) -> Selection:
        blocks = []
        for block, selections in zip(self.blocks, draws, strict=True):
            pairs = zip(block, selections, strict=True)
            # Rows that are drawn by weight rise, and any stretch of the listed rows should be a fair sample.
            blocks.append(
                arrange([share.in_no_order(one) if arrange is interleaved else one for share, one in pairs])
            )
        return blocks[0] if len(blocks) == 1 else Chain(blocks)

    def _drawn(self, arrange: Arrange) -> Rows:
        draws = self._own_draws

        def numbers() -> Selection:
            pairs = (
                zip(block, selections, strict=True)
                for block, selections in zip(self.blocks, draws, strict=True)
            )
            return self._arranged(
                [[_constant(share.number, one.size) for share, one in block] for block in pairs], arrange
            )

        return self._finished(selected(self._whole, self._arranged(draws, arrange)), numbers)

    def _finished(self, rows: Rows, numbers: Callable[[], Selection]) -> Rows:
        """With the features that this blend has."""
        if self._numbers is not None:
            rows = Joined([rows, Picked(self._numbers, numbers())])
        if self._old_names is not None:
            rows = renamed(rows.select(self._old_names.values()), self._old_names)
        return rows if self._names is None else rows.select(self._names)

    def for_epoch(self, epoch: int) -> Rows:
        if not self.redraws:
            return self
        blend: Blend = self._at(epoch)
        blend.bases = [blend._drawn(interleaved)]
        return blend

    def _at(self, epoch: int) -> Self:
        blend: Self = self._over(())
        blend._epoch = epoch
        return blend

    def regrouped(self) -> Rows:
        return self._regrouped

    @functools.cached_property
    def _regrouped(self) -> Rows:
        """A loader keeps small data in memory for as long as it gets the very same Rows."""
        return self._drawn(Chain)

    def _over(self, bases: Sequence[Rows]) -> Self:
        blend = super()._over(bases)
        for cached in ("_regrouped", "_own_draws", "each_once"):
            vars(blend).pop(cached, None)
        return blend

    @functools.cached_property
    def footprint(self) -> Footprint:
        prints = [(share.rate, share.source.footprint) for share in self.shares if share.rate]
        row_bytes = math.ceil(sum(rate * one.row_bytes for rate, one in prints) / max(len(self), 1)) or 1
        uneven = self.base.footprint.uneven or any(one.row_bytes > 4 * row_bytes for _, one in prints)
        footprint = self.base.footprint._replace(row_bytes=row_bytes, uneven=uneven, regroups=True)
        block_rows = min((one.block_rows for _, one in prints), default=1)
        if block_rows <= SHORT_BLOCK_ROWS or any(share.totals is not None for share in self.shares):
            return footprint
        # Left interleaved, even a few long blocks hold every source in its proportion.
        return footprint._replace(block_rows=block_rows, regroups=False)

    # As other views see it.

    def select(self, names: Iterable[str]) -> Self:
        blend: Self = super().select(names)
        blend._names = list(blend.schema)
        return blend

    def renamed(self, old_names: Mapping[str, str]) -> Self:
        blend: Self = self._over([renamed(self.base, old_names)])
        earlier = self._old_names or {}
        blend._old_names, blend._names = {new: earlier.get(old, old) for new, old in old_names.items()}, None
        blend.schema, blend.class_names = blend.base.schema, blend.base.class_names
        return blend

    def earlier(self) -> Iterator[Rows]:
        for rows in self.released_forms():
            if self._old_names is not None:
                rows = renamed(rows.select(self._old_names.values()), self._old_names)
            yield rows.select(self.schema)

    def as_listed(self) -> Rows:
        return self.base.as_corrected() if self.redraws or self.corrected else self.base

    def settled(self, what: str) -> Rows:
        if self.redraws and not all(share.covers for share in self.shares):
            raise UsageError(
                f"{what} needs rows that stay the same, but each epoch of {self.name} has other records, so it would "
                "lose all that the first lacks.",
                "Apply it before mixing or sampling. To keep just the first epoch's rows, apply it to ds[:].",
            )
        return self.as_listed()

    @property
    def pool(self) -> Rows:
        return self.each_once if self.redraws else self

    @functools.cached_property
    def each_once(self) -> Rows:
        """Each share's dataset once, one after another."""
        numbers = [_constant(share.number, len(share.source)) for share in self.shares]
        return self._finished(selected(self._whole, Chain(self._selections)), lambda: Chain(numbers))

    @property
    def starts(self) -> list[int]:
        """Where each share's rows start in `each_once`, and where the last ends."""
        starts: list[int] = offsets_of([len(share.source) for share in self.shares]).tolist()
        return starts

    def pool_ids(self, epoch: int, ids: Array) -> Array:
        return self.drawn_ids(epoch, ids) if self.redraws else ids

    def drawn_ids(self, epoch: int, ids: Array) -> Array:
        """Where these rows of that epoch are in `each_once`."""
        blend: Blend = self._at(epoch)
        spans = [Span(range(*ends)) for ends in itertools.pairwise(self.starts)]
        return blend._arranged(blend._draws(spans), interleaved).ids(ids)

    def is_source_feature(self, name: str | None) -> bool:
        """Whether this is the feature that `mix(source=)` added."""
        return (
            self._numbers is not None
            and (self._old_names or {}).get(name or "", name) in self._numbers.schema
        )

    def has_plain_names(self, names: Iterable[str | None]) -> bool:
        """Whether its datasets have these features, under these names."""
        return self._old_names is None and all(name in self._whole.schema for name in names)

    def finished_blocks(self) -> list[list[Share]]:
        """With each source given the features that this blend has, so that it can go into another."""

        def finished(share: Share) -> Share:
            numbers = functools.partial(_constant, share.number, len(share.source))
            return share._replace(source=self._finished(share.source, numbers))

        return [list(map(finished, block)) for block in self.blocks]

    def remade(self, shares: Sequence[Share], has_same_features: bool = True) -> Blend | None:
        """The same blend of other shares, one in place of each. None if they have no rows."""
        remaining = iter(shares)
        blocks = [_whole_rows([(share, next(remaining)) for share in block]) for block in self.blocks]
        if not (blocks := [block for block in blocks if block]):
            return None
        blend = Blend(blocks, self._numbers if has_same_features else None, self._fixed_seed)
        if has_same_features and self._old_names is not None:
            blend = blend.select(self._old_names.values()).renamed(self._old_names)
        if has_same_features and self._names is not None:
            blend = blend.select(self._names)
        return blend.as_corrected()


def _checksum(totals: Array | None) -> int | None:
    return None if totals is None else _core.crc32c(as_bytes(totals))


def _constant(number: int, size: int) -> Selection:
    return within(Span(range(number, number + 1)), Cycle(1, size))


def _whole_rows(pairs: list[tuple[Share, Share]]) -> list[Share]:
    """The new shares of (old, new) pairs, all scaled so that an epoch has a whole count of rows.

    A dataset that every epoch had all of still has that.
    """
    pairs = [(old, new) for old, new in pairs if new.rate and len(new.source)]
    if not pairs:
        return []
    total = sum(new.rate for _, new in pairs)
    least = max((len(new.source) * total / new.rate for old, new in pairs if old.covers), default=1)
    return scaled([new for _, new in pairs], max(round(total), math.ceil(least)))


def scaled(shares: Sequence[Share], length: int) -> list[Share]:
    """In the same proportions, with `length` rows in all."""
    factor = Fraction(length) / sum(share.rate for share in shares)
    # Exact fractions would grow without bound in a loop. Whole numbers stay as they are.
    return [one._replace(rate=(one.rate * factor).limit_denominator(_LARGEST_DENOMINATOR)) for one in shares]


def redrawn(rows: Rows) -> Blend | None:
    """The blend that these rows are, unless it was asked to keep one subset."""
    return rows if isinstance(rows, Blend) and not rows.is_fixed else None


def blocks_of(rows: Rows) -> list[list[Share]]:
    """Any rows as blocks of another blend."""
    if (blend := redrawn(rows)) is not None:
        return blend.finished_blocks()
    return [[Share(rows.as_listed(), Fraction(len(rows)), 0)]]


def rename(rows: Rows, mapping: Mapping[str, str]) -> Rows:
    old_names = old_names_after(rows, mapping)
    return rows.renamed(old_names) if isinstance(rows, Blend) else renamed(rows, old_names)
