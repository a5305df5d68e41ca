"""Rows that are drawn from fixed datasets for each epoch: what `mix` and `sample` make.

A Blend is a list of sections, one after another, and a section is a list of components, spread evenly through each
other. A component is one fixed dataset and its rate: the mean count of rows that it gives to an epoch.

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
from .views import UNEVEN_FACTOR, Forwarded, Picked, old_names_after, renamed

# A source is gone through in runs of neighbours, so that an epoch reads little but its own share of it.
_RUN_BYTES = 128 * KiB
_FEWEST_RUNS = 64
_FEWEST_LONG_RUNS = 4  # Those of packed rows are each a sample of their whole source.
LARGEST_DENOMINATOR = 10**9

Arrange = Callable[[Sequence[Selection]], Selection]


class Component(NamedTuple):
    """One dataset of a blend, and the mean count of rows that it gives to an epoch."""

    source: Rows
    rate: Fraction
    key: int  # Decides its random draws.
    totals: Array | None = None  # For rows that are drawn by weight: the running sums of the weights.
    number: int = 0  # Its value of the feature that `mix(source=)` adds.

    @property
    def covers(self) -> bool:
        """Return whether every epoch has all its rows."""
        return not self.rate or (self.totals is None and self.rate >= len(self.source))

    @property
    def varies(self) -> bool:
        """Return whether its rows differ from one epoch to the next."""
        return bool(self.rate) and (self.totals is not None or self.rate % len(self.source) != 0)

    def run_rows(self) -> int:
        """Return how many neighbouring rows are drawn together."""
        size = len(self.source)
        footprint = self.source.footprint
        run = min(_RUN_BYTES // max(footprint.row_bytes, 1), min(math.floor(self.rate), size) // _FEWEST_RUNS)
        return max(run, min(footprint.block_rows, size // _FEWEST_LONG_RUNS), 1)

    def drawn(self, epoch: int, taken: range) -> list[Selection]:
        """Return its rows in an epoch: whole repeats, and then the rest.

        `taken` says which those are in the endless stream of all the rows that it gives.
        """
        size = len(self.source)
        if self.totals is not None:
            return [Weighted(self.totals, len(taken), self.key, epoch)]
        times = self.rate // size
        rest = range(taken.start - epoch * times * size, taken.stop - (epoch + 1) * times * size)
        return [*repeats(size, times), *stream(size, rest, self.run_rows(), self.key)]

    def in_no_order(self, drawn: Selection) -> Selection:
        """Return the drawn rows shuffled, if they were drawn by weight and so rise."""
        return drawn if self.totals is None else within(drawn, Permuted(drawn.size, self.key))


Section = Sequence[Component]


class Blend(Forwarded):
    """The rows of a mix or a sample. It reads as its first epoch, and `for_epoch` gives the others.

    `numbers` is the feature that names each row's dataset. With a `fixed_seed`, all epochs have the same rows.
    """

    def __init__(
        self, sections: Sequence[Section], numbers: MemoryColumns | None = None, fixed_seed: int | None = None
    ) -> None:
        self.sections = sections
        self._numbers = numbers
        self._fixed_seed = fixed_seed
        self.components = [component for section in sections for component in section]
        self._whole, self._selections = together([component.source for component in self.components])
        self._epoch = 0
        self._old_names: Mapping[str, str] | None = None  # After `rename`.
        self._names: list[str] | None = None  # What `select` has left.
        # What release 0.1 made of the same call, for the states that it saved. By default there is nothing.
        self.released_forms: Callable[[], Iterable[Rows]] = tuple
        first = self._drawn(interleaved)
        facts = [
            [(component.rate, component.key, _checksum(component.totals)) for component in section]
            for section in sections
        ]
        sources = [selection.signature for selection in self._selections]
        super().__init__("blend", [first], len(first), digest(facts, sources, fixed_seed))
        self.redraws = fixed_seed is None and any(component.varies for component in self.components)
        self.corrected = any(component.source.corrected for component in self.components)

    @property
    def is_fixed(self) -> bool:
        """Return whether it was asked not to redraw."""
        return self._fixed_seed is not None

    # Drawing an epoch.

    def _pieces(self, component: Component, taken: range) -> list[Selection]:
        if self._fixed_seed is None:
            return component.drawn(self._epoch, taken)
        size, count = len(component.source), len(taken)
        rest = fixed_rest(size, count, derive_key(SPLIT, self._fixed_seed, size, count))
        return [*repeats(size, count // size), *rest]

    def _draws(self, selections: Sequence[Selection]) -> list[list[Selection]]:
        """Return this epoch's rows for each section and component. `selections` say where each one's own rows are."""
        remaining = iter(selections)
        draws = []
        for section in self.sections:
            rates = [component.rate for component in section]
            taken = map(range, rows_before(rates, self._epoch), rows_before(rates, self._epoch + 1))
            draws.append([self._draw(*pair, next(remaining)) for pair in zip(section, taken, strict=True)])
        return draws

    @functools.cached_property
    def _own_draws(self) -> list[list[Selection]]:
        return self._draws(self._selections)

    def _draw(self, component: Component, taken: range, selection: Selection) -> Selection:
        if not taken:
            return NOTHING
        pieces = self._pieces(component, taken)
        is_each_row_once = len(pieces) == 1 and isinstance(pieces[0], Cycle) and len(taken) == selection.size
        return selection if is_each_row_once else within(selection, Chain(pieces))

    def _arranged(self, draws: Sequence[Sequence[Selection]], arrange: Arrange) -> Selection:
        """Return the draws as one selection: each section's are joined by `arrange`, and the sections are chained."""
        sections = []
        for section, selections in zip(self.sections, draws, strict=True):
            if arrange is interleaved:
                # Rows that are drawn by weight rise, and any stretch of the listed rows should be a fair sample.
                selections = list(map(Component.in_no_order, section, selections))
            sections.append(arrange(selections))
        return sections[0] if len(sections) == 1 else Chain(sections)

    def _drawn(self, arrange: Arrange) -> Rows:
        """Return this epoch's rows, with each section's components joined by `arrange`."""
        draws = self._own_draws

        def numbers() -> Selection:
            pairs = (
                zip(section, selections, strict=True)
                for section, selections in zip(self.sections, draws, strict=True)
            )
            return self._arranged(
                [[_constant(component.number, one.size) for component, one in section] for section in pairs],
                arrange,
            )

        return self._finished(selected(self._whole, self._arranged(draws, arrange)), numbers)

    def _finished(self, rows: Rows, numbers: Callable[[], Selection]) -> Rows:
        """Return the rows with the features that this blend has, after `source=`, `rename` and `select`."""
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
        """Cache the regrouped rows, since a loader keeps small data in memory only while it gets the very same Rows."""
        return self._drawn(Chain)

    def _over(self, bases: Sequence[Rows]) -> Self:
        blend = super()._over(bases)
        for cached in ("_regrouped", "_own_draws", "each_once"):
            vars(blend).pop(cached, None)
        return blend

    @functools.cached_property
    def footprint(self) -> Footprint:
        parts = [
            (component.rate, component.source.footprint) for component in self.components if component.rate
        ]
        row_bytes = math.ceil(sum(rate * one.row_bytes for rate, one in parts) / max(len(self), 1)) or 1
        has_large_part = any(one.row_bytes > UNEVEN_FACTOR * row_bytes for _, one in parts)
        uneven = self.base.footprint.uneven or has_large_part
        footprint = self.base.footprint._replace(row_bytes=row_bytes, uneven=uneven, regroups=True)
        block_rows = min((one.block_rows for _, one in parts), default=1)
        has_weights = any(component.totals is not None for component in self.components)
        if block_rows <= SHORT_BLOCK_ROWS or has_weights:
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
        blend._old_names = {new: earlier.get(old, old) for new, old in old_names.items()}
        blend._names = None
        blend.schema = blend.base.schema
        blend.class_names = blend.base.class_names
        return blend

    def earlier(self) -> Iterator[Rows]:
        for rows in self.released_forms():
            if self._old_names is not None:
                rows = renamed(rows.select(self._old_names.values()), self._old_names)
            yield rows.select(self.schema)

    def as_listed(self) -> Rows:
        return self.base.as_corrected() if self.redraws or self.corrected else self.base

    def settled(self, what: str) -> Rows:
        if self.redraws and not all(component.covers for component in self.components):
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
        """Return each component's dataset once, one after another."""
        numbers = [_constant(component.number, len(component.source)) for component in self.components]
        return self._finished(selected(self._whole, Chain(self._selections)), lambda: Chain(numbers))

    @property
    def starts(self) -> list[int]:
        """Return where each component's rows start in `each_once`, and where the last ends."""
        starts: list[int] = offsets_of([len(component.source) for component in self.components]).tolist()
        return starts

    def pool_ids(self, epoch: int, ids: Array) -> Array:
        return self.drawn_ids(epoch, ids) if self.redraws else ids

    def drawn_ids(self, epoch: int, ids: Array) -> Array:
        """Return where these rows of that epoch are in `each_once`."""
        blend: Blend = self._at(epoch)
        spans = [Span(range(*ends)) for ends in itertools.pairwise(self.starts)]
        return blend._arranged(blend._draws(spans), interleaved).ids(ids)

    def is_source_feature(self, name: str | None) -> bool:
        """Return whether this is the feature that `mix(source=)` added."""
        if self._numbers is None:
            return False
        old_names = self._old_names or {}
        return old_names.get(name or "", name) in self._numbers.schema

    def has_plain_names(self, names: Iterable[str | None]) -> bool:
        """Return whether its datasets have these features, under these names."""
        return self._old_names is None and all(name in self._whole.schema for name in names)

    def finished_sections(self) -> list[list[Component]]:
        """Return the sections with this blend's features given to each dataset, for use in another blend."""

        def finished(component: Component) -> Component:
            numbers = functools.partial(_constant, component.number, len(component.source))
            return component._replace(source=self._finished(component.source, numbers))

        return [list(map(finished, section)) for section in self.sections]

    def remade(self, components: Sequence[Component], has_same_features: bool = True) -> Blend | None:
        """Return the same blend of other components, one in place of each, or None if they have no rows."""
        remaining = iter(components)
        sections = [
            _whole_rows([(component, next(remaining)) for component in section]) for section in self.sections
        ]
        sections = [section for section in sections if section]
        if not sections:
            return None
        blend = Blend(sections, self._numbers if has_same_features else None, self._fixed_seed)
        if has_same_features and self._old_names is not None:
            blend = blend.select(self._old_names.values()).renamed(self._old_names)
        if has_same_features and self._names is not None:
            blend = blend.select(self._names)
        return blend.as_corrected()


def _checksum(totals: Array | None) -> int | None:
    return None if totals is None else _core.crc32c(as_bytes(totals))


def _constant(number: int, size: int) -> Selection:
    """Return a selection that is `number`, `size` times."""
    return within(Span(range(number, number + 1)), Cycle(1, size))


def _whole_rows(pairs: list[tuple[Component, Component]]) -> list[Component]:
    """Return the new components of (old, new) pairs, all scaled so that an epoch has a whole count of rows.

    A dataset that every epoch had all of still has that.
    """
    pairs = [(old, new) for old, new in pairs if new.rate and len(new.source)]
    if not pairs:
        return []
    total = sum(new.rate for _, new in pairs)
    least = max((len(new.source) * total / new.rate for old, new in pairs if old.covers), default=1)
    return scaled([new for _, new in pairs], max(round(total), math.ceil(least)))


def scaled(components: Sequence[Component], length: int) -> list[Component]:
    """Return the components in the same proportions, with `length` rows in all."""
    factor = Fraction(length) / sum(component.rate for component in components)
    # Exact fractions would grow without bound in a loop. Whole numbers stay as they are.
    return [
        one._replace(rate=(one.rate * factor).limit_denominator(LARGEST_DENOMINATOR)) for one in components
    ]


def redrawn(rows: Rows) -> Blend | None:
    """Return the blend that these rows are, unless it was asked to keep one subset."""
    return rows if isinstance(rows, Blend) and not rows.is_fixed else None


def sections_of(rows: Rows) -> list[list[Component]]:
    """Return any rows as sections of another blend."""
    if (blend := redrawn(rows)) is not None:
        return blend.finished_sections()
    return [[Component(rows.as_listed(), Fraction(len(rows)), 0)]]


def rename(rows: Rows, mapping: Mapping[str, str]) -> Rows:
    old_names = old_names_after(rows, mapping)
    return rows.renamed(old_names) if isinstance(rows, Blend) else renamed(rows, old_names)
