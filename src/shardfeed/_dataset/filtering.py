"""`Dataset.filter`: the rows for which a user's function is true."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, Batch
from .._base.errors import SchemaError, UsageError, check_function
from .._order.selection import mask_of
from .._schema.rows import Rows
from .remaking import candidates, kept
from .scans import batches


def filter_rows(rows: Rows, keep: Callable[[Batch], Any], names: Sequence[str]) -> Rows:
    if not callable(keep):
        problem = f"filter takes a function of a batch, not {keep!r:.60}."
        raise UsageError(problem, "For a mask that you have, write ds[mask].")
    check_function("filter", keep, "batch")
    judged = candidates(rows)
    if (result := kept(rows, mask_of(_verdicts(judged, keep, names)))) is None:
        raise SchemaError(
            f"The filter is true for none of the {len(judged):,} rows of {rows.name}, so no row is left.",
            "Compare it with the values that ds.describe() shows. Text that is stored as bytes equals only bytes.",
        )
    return result


def _verdicts(rows: Rows, keep: Callable[[Batch], Any], names: Sequence[str]) -> Iterator[Array]:
    """Yield, batch by batch, what the user's function says of each row."""
    start = 0
    for batch in batches(rows.select(names) if names else rows, "Filtering"):
        count = len(next(iter(batch.values())))
        try:
            given = keep(batch)
        except KeyError as error:
            if (name := next(iter(error.args), None)) in batch or name not in rows.schema:
                raise
            advice = f"Name it too: ds.filter(fn, {', '.join(map(repr, [*names, name]))})."
            raise UsageError(f"The filter uses {name!r}, which was not read.", advice) from None
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape != (count,):
            raise SchemaError(
                f"The filter gave {mask.dtype} of shape {mask.shape} for rows {start:,} to {start + count - 1:,} "
                f"of {rows.name}, and should give bool of shape ({count},).",
                "It gets a whole batch: return one truth for each row, as batch['score'] > 0.5 does.",
            )
        yield mask
        start += count
