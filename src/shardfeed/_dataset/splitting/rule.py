"""What a split was asked for, and the rounding that all its ways share."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from ..._base.errors import UsageError, whole_number
from ..._base.keys import SPLIT, derive_key
from ..._order.redrawing import GOLDEN_STEP
from ..._order.selection import Selection

# Selections of which each picks from the one before. They stay apart, as a saved state's fingerprint has them so.
Stages: TypeAlias = tuple[Selection, ...]


@dataclass(frozen=True)
class Rule:
    """The arguments of a split, checked.

    Part `p` gets the fraction of the rows from `cuts[p]` to `cuts[p + 1]`.
    """

    cuts: tuple[Fraction, ...]
    seed: int
    stratify: str | None
    by: str | None

    @functools.cached_property
    def fractions(self) -> list[Fraction]:
        return [high - low for low, high in itertools.pairwise(self.cuts)]

    @property
    def reads_values(self) -> bool:
        return self.stratify is not None or self.by is not None

    def key(self, *numbers: int) -> int:
        return derive_key(SPLIT, self.seed, *numbers)

    def bounds(self, count: int, phase: float = 0.5) -> list[int]:
        """Return where each part starts among `count` rows, and where the last ends.

        Each bound is `floor(cut * count + phase)` in exact arithmetic, so the default rounds to the nearest. Cuts of 0,
        3/4 and 1 among 10 rows give [0, 8, 10], and with a phase of 0.25 they give [0, 7, 10].
        """
        top, bottom = phase.as_integer_ratio()
        return [
            (cut.numerator * count * bottom + top * cut.denominator) // (cut.denominator * bottom)
            for cut in self.cuts
        ]

    def is_too_few(self, count: int) -> bool:
        """Return whether rounding to the nearest could leave a part without any of `count` things."""
        return any(0 < fraction * count < 1 for fraction in self.fractions)

    def phase(self, turn: int, *salt: int) -> float:
        """Return a phase for `bounds`, from 0 up to 1. Over successive turns, its roundings favour no part.

        Rounding to the nearest would give all of many small appends, or of many small classes, to the largest part.
        """
        return (self.key(*salt) / 2**64 + turn * GOLDEN_STEP) % 1


def rule_of(fractions: Sequence[float | Fraction], seed: int, stratify: str | None, by: str | None) -> Rule:
    numbers = all(
        isinstance(fraction, int | float | Fraction | np.number) and fraction >= 0 for fraction in fractions
    )
    if not fractions or not numbers or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
        raise UsageError(
            f"The fractions of a split must add up to 1, as in split(0.9, 0.1), not {fractions}."
        )
    for option, name in (("stratify", stratify), ("by", by)):
        if name is not None and not isinstance(name, str):
            raise UsageError(
                f"{option} names a feature, so it cannot be {name!r:.60}.",
                "For an array, add it first with ds.join({'name': array}).",
            )
    if by is not None and by == stratify:
        raise UsageError(
            f"by keeps each value of {by!r} in one part, and stratify shares each out.", "Pass one of them."
        )
    exact = [Fraction(float(fraction)).limit_denominator(10**9) for fraction in fractions]
    total = sum(exact)
    cuts = tuple(cut / total for cut in itertools.accumulate(exact, initial=Fraction(0)))
    return Rule(cuts, whole_number("seed", seed, 0), stratify, by)
