"""Leaving a loader's first transforms to the parser, where all that they do is to join features."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from .._media.pending import is_built_in
from .._schema.joins import BagsJoin, Join
from .._schema.parse import BatchParser
from .._schema.rows import Rows
from .._schema.specs import Hashed
from .options import Options


class _DoneByParser:
    """It keeps the place of a transform, by which the later ones draw."""

    built_in = by_row = True
    takes_pending = ()

    def draft(self, batch: Any, rng: object) -> Any:
        return batch


def joining_parser(rows: Rows, options: Options) -> tuple[BatchParser, Options] | None:
    """A parser that does the work of the first transforms, and the options with the work that is left."""
    parser = getattr(rows, "parser", None)
    if not isinstance(parser, BatchParser):
        return None
    for count, joins in reversed(_leading_joins(options.transforms)):
        if (joining := parser.joining(joins)) is not None:
            left: tuple[Any, ...] = (*[_DoneByParser()] * count, *options.transforms[count:])
            return joining, dataclasses.replace(options, transforms=left)
    return None


def _leading_joins(transforms: Sequence[Any]) -> list[tuple[int, list[Join]]]:
    """Each count of first transforms that are only `Stack`, `Bags`, and `Hash` for those bags, with its joins."""
    found: list[tuple[int, list[Join]]] = []
    joins: list[Join] = []
    hashes: dict[str, Hashed] = {}  # Of the features that no join has taken yet.
    for count, transform in enumerate(transforms, 1):
        if not is_built_in(transform):
            break
        step: Any = transform
        if hasattr(step, "as_spec") and hashes.keys().isdisjoint(step.features):
            hashes |= dict.fromkeys(step.features, step.as_spec)
            continue
        if not hasattr(step, "as_join"):
            break
        own = {name: hashes.pop(name) for name in step.features if name in hashes}
        joins.append(step.as_join(own))
        if own and not isinstance(joins[-1], BagsJoin):
            break
        if not hashes:
            found.append((count, list(joins)))
    return found
