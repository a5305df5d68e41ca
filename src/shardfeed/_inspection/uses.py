"""What the records seem to be for: episodes to step through, or lists to pad or pack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, RaggedArray
from .features import Feature

BATCH_SIZE = 32
_FEWEST_TOKENS = 16
_WASTEFUL = 0.2


class Episodes(NamedTuple):
    along: str | list[str]  # As `Dataset.steps` takes it.
    names: list[str]
    steps: Array  # Of each record.


def first_axis(feature: Feature) -> Array | None:
    """Each record's length, if the feature is a list."""
    column = feature.column
    if isinstance(column, RaggedArray):
        return column.lengths
    if column is None or feature.codec.layout == "sparse" or len(column.shape) < 2:
        return None
    return np.full(len(column), column.shape[1])


def padding_share(feature: Feature) -> float | None:
    """How much of a shuffled batch would be padding, if the feature is a list that varies in length."""
    lengths = first_axis(feature)
    is_picture = feature.is_mask or (len(feature.shape) > 2 and feature.codec.inner is None)
    if lengths is None or is_picture or lengths.max(initial=0) < 2 or not np.ptp(lengths):
        return None
    size = min(BATCH_SIZE, len(lengths))
    batches = np.random.default_rng(0).permutation(lengths)[: len(lengths) // size * size].reshape(-1, size)
    return float(1 - batches.mean() / max(batches.max(axis=1).mean(), 1 / len(lengths)))


def find_episodes(features: Sequence[Feature]) -> Episodes | None:
    """RLDS's `steps`, or else a SequenceExample's feature lists, if they agree in length."""
    steps = [feature for feature in features if feature.name.startswith("steps/")]
    members = steps or [f for f in features if f.codec.inner and f.codec.noun == "step"]
    lengths = [found for found in map(first_axis, members) if found is not None]
    if not members or len(lengths) < len(members) or np.ptp(lengths, axis=0).any() or not lengths[0].any():
        return None
    names = [feature.name for feature in members]
    return Episodes("steps" if steps else names, names, lengths[0])


def find_tokens(features: Sequence[Feature], others: Sequence[str]) -> list[Feature]:
    """Long lists of integers that are wasteful to pad, with those of the same lengths. None are `others`."""
    lists = [f for f in features if f.shape == (None,) and "int" in f.dtype and f.name not in others]
    for feature in sorted(lists, key=lambda feature: -feature.stats["count"]):
        if feature.lengths.mean() >= _FEWEST_TOKENS and (padding_share(feature) or 0) >= _WASTEFUL:
            return [other for other in lists if np.array_equal(other.lengths, feature.lengths)]
    return []
