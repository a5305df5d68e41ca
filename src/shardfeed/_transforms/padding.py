"""`Pad`, which makes one array of lists of different lengths, and what attention needs to know of packed rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, Column, RaggedArray, as_lists, offsets_of
from .._arrays.ragged import padded_rows
from .._base.errors import SchemaError, UsageError, whole_number
from .._media.pending import Draft, Pending, is_built_in
from .._schema.spec import Schema
from .base import OPTIONAL, BatchTransform, Rng, as_values
from .records import PerRecord
from .requests import UNKNOWN, Input, Inputs

if TYPE_CHECKING:
    import numpy.typing as npt


@dataclass(frozen=True)
class Pad(BatchTransform):
    """Fill rows up to `length` (default: the batch's longest) with `value` (default: 0 or "").

        T.Pad("tokens", multiple=8, mask=True)

    A longer row is an error, unless `truncate` is set. The length is rounded up to a `multiple`. `left` puts
    the filling first, and `mask` adds a bool `NAME/mask` that is false on it. After a `Lookup` with an id for
    padding, or after `Bags`, that id is the default `value`.
    """

    length: int | None = None
    _: KW_ONLY
    value: float | str | bytes | None = None
    truncate: bool = False
    left: bool = field(default=False, metadata=OPTIONAL)
    multiple: int = field(default=1, metadata=OPTIONAL)
    mask: bool = field(default=False, metadata=OPTIONAL)

    # For each feature that has one, its id for padding. A copy from `bound_to` has its own.
    _padding_ids: ClassVar[Mapping[str, int]] = {}

    def _check_options(self) -> None:
        value = self.value.item() if isinstance(self.value, np.generic) else self.value
        if not isinstance(value, int | float | str | bytes | None):
            raise UsageError(f"value must be one number or string, not {value!r:.80}.")
        length = None if self.length is None else whole_number("length", self.length, 0)
        self._set(length=length, value=value, multiple=whole_number("multiple", self.multiple, 1))
        self._set(truncate=bool(self.truncate), left=bool(self.left), mask=bool(self.mask))

    def at_width(self, width: int | None) -> Pad:
        """Return a copy that pads to the `width` that a loader with `max_shapes` has chosen, unless it has a length."""
        return self if self.length is not None else self._with(length=width)

    def _with(self, **attributes: object) -> Pad:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **attributes)
        return changed

    def bound_to(self, schema: Schema, recipe: Sequence[Any], place: int) -> Pad:
        """Return a copy that knows the ids for padding that the transforms before step `place` have set aside."""
        ids = {}
        for name in self.features if self.value is None else ():
            if (found := _padding_id(name, recipe[:place])) is None:
                continue
            if not found.is_in_doubt:
                ids[name] = found.value
            elif not self.mask:
                raise UsageError(
                    f"Pad cannot tell what to fill {name!r} with. The id {found.value} was set aside for that, "
                    "but a function that comes between may have changed the ids.",
                    f"If it has not, pass value={found.value}. Otherwise pass another value, or mask=True.",
                )
        return self._with(_padding_ids=ids) if ids or self._padding_ids else self

    def inputs(self, later: Inputs) -> Inputs:
        inputs = dict(later)
        for name in self.features:
            dtype = later.get(name, UNKNOWN).dtype
            inputs[name] = self._input if dtype is None else self._input._replace(dtype=dtype)
            if self.mask:
                inputs.pop(f"{name}/mask", None)
        return inputs

    @property
    def _input(self) -> Input:
        blank = None if self.value is None or isinstance(self.value, int) else as_values([self.value]).dtype
        return Input(
            shape=(None,), is_list=False if self.length == 1 else None, blank_dtype=blank, needs="lists"
        )

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        return {**batch, **{name: columns[0] for name, columns in self._padded(batch, None, None).items()}}

    def pad_batches(
        self, chunk: Mapping[str, Any], bounds: list[int], widths: Sequence[int] | None
    ) -> dict[str, Any]:
        """Pad the rows of several batches at once. Each padded feature becomes a list, with a column for each batch."""
        for name in self.features:
            column = chunk.get(name)
            is_nested = isinstance(column, RaggedArray) and (
                column.shapes is not None or isinstance(column.values, RaggedArray)
            )
            if is_nested or isinstance(column, list):
                raise SchemaError("Its inner axes depend on the batch.")  # So each is padded by itself.
        return {**chunk, **self._padded(chunk, bounds, widths)}

    def _padded(
        self, rows: Mapping[str, Any], bounds: list[int] | None, widths: Sequence[int] | None
    ) -> dict[str, list[Array]]:
        """Return each padded feature and mask as a column for each batch. Without `bounds`, the rows are one batch."""
        result = {}
        for name in self.features:
            with self._reading(rows, name) as given:
                column = self._as_lists(as_values(given, like=self.value))
                sizes = np.array([len(column)]) if bounds is None else np.diff(bounds)
                lengths = self._lengths(column, sizes, widths)
                result[name] = self._batches(column, sizes, lengths, self._padding_ids.get(name, self.value))
            if self.mask:
                if f"{name}/mask" in rows:
                    raise SchemaError(f"Pad's mask would replace {name + '/mask'!r}.", "Rename that first.")
                offsets = offsets_of(column.lengths)
                present = RaggedArray(np.ones(offsets[-1], bool), offsets)
                result[f"{name}/mask"] = self._batches(present, sizes, lengths, False)
        return result

    def _as_lists(self, column: Array | BytesArray | RaggedArray) -> RaggedArray:
        if not isinstance(column, RaggedArray) and len(column.shape) < 2 and len(column):
            raise SchemaError("expected a list for each record, but found one value for each.")
        lists = as_lists(column)
        text = isinstance(lists.dtype, type)
        if self.value is not None and text != isinstance(self.value, str | bytes):
            raise SchemaError(f"cannot pad {'strings' if text else 'numbers'} with {self.value!r}.")
        return lists

    def _lengths(self, column: RaggedArray, sizes: Array, widths: Sequence[int] | None) -> Array:
        """Return the length that each batch is padded to. `sizes` are the batches' counts of rows."""
        if self.length is not None or not len(column):
            length = self.length or 0
            return np.array([length + -length % self.multiple] * len(sizes))
        if widths is not None:
            lengths = np.array(widths)
        else:
            lengths = np.maximum.reduceat(column.lengths, sizes.cumsum() - sizes)
        return np.asarray(lengths + -lengths % self.multiple)

    def _batches(self, column: RaggedArray, sizes: Array, lengths: Array, value: Any) -> list[Array]:
        items = padded_rows(column, lengths.repeat(sizes), value, self.truncate, self.left)
        return _core.cut_padded(np.ascontiguousarray(items), sizes, lengths.astype(np.int64, copy=False))


class _PaddingId(NamedTuple):
    value: int
    is_in_doubt: bool  # A user's function came after it was set aside, and may have changed the ids.


def _padding_id(name: str, earlier: Sequence[Any]) -> _PaddingId | None:
    """Return the id for padding of the last built-in transform that made this feature, if it has one."""
    is_in_doubt = False
    for step in reversed(earlier):
        if not is_built_in(step) or isinstance(step, PerRecord):
            is_in_doubt = True
        elif isinstance(step, Pad) and step.value is None:
            continue
        elif name in getattr(step, "features", ()) or name == getattr(step, "into", None):
            found = step.padding_of(name) if hasattr(step, "padding_of") else None
            return None if found is None else _PaddingId(found, is_in_doubt)
    return None


def cumulative_lengths(segment: npt.ArrayLike) -> Array:
    """Return where each record of a packed batch starts, once that is flattened, and where the last ends.

        T.cumulative_lengths(batch["tokens/segment"])  # [[1, 1, 2, 0]] gives [0, 2, 3, 4].

    A row's padding counts as a record of its own. The type is int32, as variable-length attention wants.
    """
    segment = _segments(segment)
    starts = np.ones(segment.shape, bool)
    starts[:, 1:] = segment[:, 1:] != segment[:, :-1]
    return np.append(np.flatnonzero(starts), segment.size).astype(np.int32)


def attention_mask(segment: npt.ArrayLike, *, causal: bool = True) -> Array:
    """Return a bool array of (batch, query, key) for a packed batch, which is true within a record.

        mask = T.attention_mask(batch["tokens/segment"])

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
