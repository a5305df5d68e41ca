"""Lists of different lengths as one array, and what attention needs to know of packed rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from .._arrays import Array, Column, RaggedArray, as_lists
from .._base.errors import SchemaError, UsageError, whole_number
from .._media.pending import Draft, Pending
from .base import OPTIONAL, BatchTransform, Rng, as_values


@dataclass(frozen=True)
class Pad(BatchTransform):
    """Rows filled up to `length` (default: the batch's longest) with `value` (default: 0 or "").

    A longer row is an error, unless `truncate` is set. The length is rounded up to a `multiple`. `left` puts
    the filling first, and `mask` adds a bool `NAME/mask` that is false on it.
    """

    length: int | None = None
    _: KW_ONLY
    value: Any = None
    truncate: bool = False
    left: bool = field(default=False, metadata=OPTIONAL)
    multiple: int = field(default=1, metadata=OPTIONAL)
    mask: bool = field(default=False, metadata=OPTIONAL)

    def _check_options(self) -> None:
        value = self.value.item() if isinstance(self.value, np.generic) else self.value
        if not isinstance(value, int | float | str | bytes | None):
            raise UsageError(f"value must be one number or string, not {value!r:.80}.")
        length = None if self.length is None else whole_number("length", self.length, 0)
        self._set(length=length, value=value, multiple=whole_number("multiple", self.multiple, 1))
        self._set(truncate=bool(self.truncate), left=bool(self.left), mask=bool(self.mask))

    def at_width(self, width: int | None) -> Pad:
        """For a loader with `max_shapes`, which decides the length unless the user has."""
        return self if self.length is not None else dataclasses.replace(self, length=width)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        for name in self.features:
            with self._reading(batch, name) as given:
                column = as_values(given)
                if not isinstance(column, RaggedArray) and len(column.shape) < 2 and len(column):
                    raise SchemaError("expected a list for each record, but found one value for each.")
                result[name] = padded = self._padded(lists := as_lists(column))
            if self.mask:
                if f"{name}/mask" in batch:
                    raise SchemaError(f"Pad's mask would replace {name + '/mask'!r}.", "Rename that first.")
                places = np.arange(padded.shape[1])
                result[f"{name}/mask"] = (places[::-1] if self.left else places) < lists.lengths[:, None]
        return result

    def _padded(self, column: RaggedArray) -> Array:
        text = isinstance(column.dtype, type)
        if self.value is not None and text != isinstance(self.value, str | bytes) and len(column.values):
            raise SchemaError(f"cannot pad {'strings' if text else 'numbers'} with {self.value!r}.")
        if not isinstance(self.value, int | None) and not len(column.values) and column.dtype == np.int64:
            column = RaggedArray(as_values([self.value])[:0], column.offsets)  # Empty lists have no type.
        length = int(column.lengths.max(initial=0)) if self.length is None else self.length
        length += -length % self.multiple
        padded = column.pad(length, self.value, truncate=self.truncate)
        if not self.left or not length:
            return padded
        turned = (np.arange(length) + column.lengths.clip(max=length)[:, None]) % length
        return np.asarray(padded[np.arange(len(padded))[:, None], turned])


def cumulative_lengths(segment: Any) -> Array:
    """For a batch's `NAME/segment`: where each record starts in the flattened batch, and where the last ends.

    A row's padding counts as a record of its own. The type is int32, as variable-length attention wants.
    """
    segment = _segments(segment)
    starts = np.ones(segment.shape, bool)
    starts[:, 1:] = segment[:, 1:] != segment[:, :-1]
    return np.append(np.flatnonzero(starts), segment.size).astype(np.int32)


def attention_mask(segment: Any, *, causal: bool = True) -> Array:
    """For a batch's `NAME/segment`: bool (batch, query, key), true within a record.

    Padding sees only other padding, so that no query is left with nothing to attend to.
    """
    segment = _segments(segment)
    mask: Array = segment[:, :, None] == segment[:, None, :]
    return mask & np.tri(segment.shape[1], dtype=bool) if causal else mask


def _segments(given: Any) -> Array:
    segment = np.asarray(given)
    if segment.ndim != 2 or segment.dtype.kind not in "iu":
        raise UsageError(
            f"Expected integers of shape (batch, length), and found {segment.dtype} of shape {segment.shape}.",
            "Pass a packed batch's 'NAME/segment'.",
        )
    return segment
