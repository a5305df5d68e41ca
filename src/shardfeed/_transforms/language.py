"""Packed rows as the inputs of a language model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from .._arrays import Array, Column
from .._base.errors import SchemaError, UsageError
from .._media.pending import Draft, Pending
from .base import OPTIONAL, BuiltInTransform, Rng, as_values
from .padding import attention_mask

_NO_LOSS = -100  # PyTorch's losses skip this label.


@dataclass(frozen=True)
class CausalLM(BuiltInTransform):
    """Turn packed rows into exactly what `model(**batch)` takes in Transformers. No document sees another.

        ds.pack("tokens", 2048).loader(8, transform=T.CausalLM("tokens"))

    It gives `input_ids`, `position_ids`, `labels`, and an `attention_mask` of (batch, 1, query, key). The labels are
    the tokens, or the feature `labels`, with -100 on padding and on each document's first token.
    `flat` gives the batch as one row with no mask, which is the form for flash attention.
    """

    feature: str
    _: KW_ONLY
    labels: str | None = None
    flat: bool = field(default=False, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        if not isinstance(self.feature, str) or not isinstance(self.labels, str | None):
            raise UsageError(
                f"CausalLM takes the names of features, not {self.feature!r:.80} and {self.labels!r:.80}."
            )
        object.__setattr__(self, "flat", bool(self.flat))

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        tokens = self._rows(batch, self.feature)
        segment = self._rows(batch, f"{self.feature}/segment", tokens.shape)
        labels = self._rows(batch, self.labels or self.feature, tokens.shape)
        # For one row of two documents and some padding:
        #   segment     1 1 1 2 2 0
        #   starts      T . . T . T
        #   positions   0 1 2 0 1 0
        starts = np.ones(tokens.shape, bool)
        starts[:, 1:] = segment[:, 1:] != segment[:, :-1]
        places = np.arange(tokens.shape[1])
        positions = places - np.maximum.accumulate(np.where(starts, places, 0), axis=1)
        is_padding = segment == 0
        inputs: dict[str, Array] = {
            # The padding may be a number that no embedding has, such as -100.
            "input_ids": np.where(is_padding, 0, tokens),
            "position_ids": np.where(is_padding, 0, positions),
            # The model predicts a document's first token from the end of the one before, so that must not count.
            "labels": np.where(starts | is_padding, _NO_LOSS, labels),
        }
        if self.flat:
            # With a cache, attention other than flash would not find the documents by their positions.
            return {
                **{name: rows.reshape(1, -1) for name, rows in inputs.items()},
                "use_cache": np.zeros(1, bool),
            }
        # A mask that is added to the scores suits both eager attention and SDPA. A bool one suits only SDPA.
        added = np.where(attention_mask(segment)[:, None], np.float32(0), np.finfo(np.float32).min)
        return {**inputs, "attention_mask": added}

    def _rows(
        self, batch: Mapping[str, Column | Pending], name: str, shape: tuple[int, ...] | None = None
    ) -> Array:
        """Return a packed feature as int64 of (rows, length)."""
        packing = f"Load ds.pack({[self.feature, self.labels] if self.labels else self.feature!r}, length)."
        if name not in batch and name.endswith("/segment"):
            raise SchemaError(f"CausalLM takes packed rows, and the batch has no {name!r}.", packing)
        with self._reading(batch, name) as given:
            rows = as_values(given)
            is_packed = isinstance(rows, np.ndarray) and rows.ndim == 2 and shape in (None, rows.shape)
            if not (is_packed and isinstance(rows, np.ndarray) and rows.dtype.kind in "iu"):
                raise SchemaError(f"expected packed rows of integers, but found {rows!r:.60}.", packing)
            return rows.astype(np.int64, copy=False)
