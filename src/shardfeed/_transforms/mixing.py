"""Transforms that hide a part of each picture: under zeros, or under another picture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from .._arrays import Array, Column, RaggedArray
from .._base.draws import row_uniforms, symmetric_beta
from .._base.errors import SchemaError, UsageError, whole_number
from .._media import patches
from .._media.pending import Draft, Pending
from .base import OPTIONAL, BatchTransform, Rng, as_values, expect_kind, feature_names
from .following import RefusesFollowers
from .images import ATTEMPTS, as_laid_out, expect_as_many, number_within, random_parts

_ERASED_SHARES = (0.02, 0.33)  # Of the area.
_ERASED_RATIOS = (1 / 3.3, 1 / 0.3)  # Of width to height.
_GREATEST_ALPHA = 1000


@dataclass(frozen=True)
class RandomErasing(BatchTransform):
    """With the chance `p`, set a random rectangle of each image to 0. It covers 2% to 33% of the area.

        recipe = [T.Normalize("image", 0.45, 0.22), T.RandomErasing("image")]

    After `Normalize`, 0 is the mean colour. Several features are erased alike. Without `rng`, nothing is.
    """

    p: float = 0.25
    _: KW_ONLY
    channels_first: bool | None = field(default=None, metadata=OPTIONAL)

    by_row = _takes_pictures = True

    def _check_options(self) -> None:
        first = None if self.channels_first is None else bool(self.channels_first)
        self._set(p=number_within("p", self.p, 0, 1), channels_first=first)

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        draws = None  # The first feature's serve all the features.
        for name in self.features:
            with self._reading(batch, name) as column:
                result[name] = pictures = as_laid_out(column, self.channels_first)
                if rng is None:
                    continue
                if draws is None:
                    # One draw says whether to erase, and the rest are for `random_parts`.
                    draws = row_uniforms(rng, len(pictures), 3 + 2 * ATTEMPTS)
                expect_as_many(pictures, len(draws), self.features[0])
                result[name] = pictures.erased(self._holes(pictures.for_frames(draws), pictures.frame_sizes))
        return result

    def _holes(self, draws: Array, sizes: Array) -> Array:
        """Return each frame's hole as (top, left, bottom, right). It is all zeros where nothing is erased."""
        holes = np.zeros((len(sizes), 4), np.int64)
        wanted = np.flatnonzero(draws[:, 0] < self.p)
        sizes = sizes[wanted]
        corners, extents, found = random_parts(
            draws[wanted, 1:], sizes, sizes - 1, _ERASED_SHARES, _ERASED_RATIOS
        )
        holes[wanted] = np.hstack([corners, corners + extents]) * found
        return holes


@dataclass(frozen=True)
class MixUp(RefusesFollowers, BatchTransform):
    """Mix the images of rows 0 and 1 of a batch, those of 2 and 3, and so on, and make the labels soft.

        recipe = [T.RandomResizedCrop("image", 224), T.MixUp("image", "label", 1000, smoothing=0.1)]

    Half the pairs are blended (mixup), and half swap a rectangle (cutmix). The shares come from Beta distributions
    with the parameters `alpha` and `cutmix`, and 0 turns either off. `label` becomes float32 of (rows, classes), with
    the share `smoothing` spread over all classes. Without `rng`, the labels get that form and nothing is mixed.
    """

    label: str
    classes: int
    _: KW_ONLY
    alpha: float = 0.8
    cutmix: float = 1.0
    smoothing: float = 0.0
    channels_first: bool | None = field(default=None, metadata=OPTIONAL)

    # A row's result depends on its neighbour too, so a loader joins only batches of even size.
    by_row = pairs_rows = _takes_pictures = True

    def _check_options(self) -> None:
        if not isinstance(self.label, str):
            raise UsageError(f"label must be a feature's name, not {self.label!r:.80}.")
        feature_names((*self.features, self.label))
        self._set(
            classes=whole_number("classes", self.classes, 1),
            alpha=number_within("alpha", self.alpha, 0, _GREATEST_ALPHA),
            cutmix=number_within("cutmix", self.cutmix, 0, _GREATEST_ALPHA),
            smoothing=number_within("smoothing", self.smoothing, 0, 1),
            channels_first=None if self.channels_first is None else bool(self.channels_first),
        )

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        self._expect_no_followers(batch, self.features, "mixing")
        with self._reading(batch, self.label) as column:
            labels = self._soft(as_values(column))
        pictures = {}
        for name in self.features:
            with self._reading(batch, name) as column:
                pictures[name] = as_laid_out(column, self.channels_first)
                expect_as_many(pictures[name], len(labels), self.label)
        if rng is None or not (self.alpha or self.cutmix) or not len(labels):
            return {**batch, **pictures, self.label: labels}
        size = self._common_size(pictures)
        # A pair takes the draws of its first row.
        shares, boxes = self._choices(row_uniforms(rng, len(labels), 5)[:-1:2], size)
        swapped = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / size.prod()
        patches.blend_pairs(labels, shares - swapped)
        mixed = {name: _mixed(own, size, shares, boxes) for name, own in pictures.items()}
        return {**batch, **mixed, self.label: labels}

    def _soft(self, labels: Any) -> Array:
        """Return the labels as a new float32 array of (rows, classes), smoothed."""
        expected = f"an integer or {self.classes:,} probabilities in each row"
        if isinstance(labels, RaggedArray):
            raise SchemaError(f"expected {expected}, but found lists of varying length.")
        expect_kind(labels, "iubf", expected, " Lookup turns strings into integers.")
        if labels.dtype.kind != "f" and labels.shape[1:] in ((), (1,)):
            for extreme in (int(labels.min()), int(labels.max())) if len(labels) else ():
                if not 0 <= extreme < self.classes:
                    raise SchemaError(
                        f"expected classes from 0 to {self.classes - 1:,}, but found {extreme}."
                    )
            soft = np.zeros((len(labels), self.classes), np.float32)
            soft[np.arange(len(labels)), labels.reshape(-1).astype(np.intp)] = 1
        elif labels.shape[1:] == (self.classes,) or not len(labels):
            soft = labels.reshape(-1, self.classes).astype(np.float32, order="C")
        else:
            raise SchemaError(f"expected {expected}, but found {labels.dtype} of the shape {labels.shape}.")
        if self.smoothing:
            soft *= 1 - self.smoothing
            soft += self.smoothing / self.classes
        return soft

    def _common_size(self, pictures: Mapping[str, Pending]) -> Array:
        size = pictures[self.features[0]].frame_sizes[:1].reshape(-1)
        for name, own in pictures.items():
            with self._reading(pictures, name):
                counts = own.counts
                if not counts.all() or (counts != counts[0]).any() or (own.frame_sizes != size).any():
                    raise SchemaError(
                        "its images differ in size, or its clips in length, so they cannot be mixed.",
                        "Put MixUp after a crop or Resize to one size.",
                    )
                if not size.all():
                    raise SchemaError("its images have no pixels.")
        return size

    def _choices(self, draws: Array, size: Array) -> tuple[Array, Array]:
        """Return, for each pair, the share that a blend keeps and the box that is swapped. One of them does nothing.

        `draws` is (pairs, 5): one to choose cutmix, two for the Beta distribution, and two for the box's centre.
        """
        if not self.cutmix:
            cut_chance = 0.0
        elif not self.alpha:
            cut_chance = 1.0
        else:
            cut_chance = 0.5
        cuts = draws[:, 0] < cut_chance
        shares = symmetric_beta(np.where(cuts, self.cutmix, self.alpha), draws[:, 1], draws[:, 2])
        centres = (draws[:, 3:] * size).astype(np.int64)
        halves = (np.sqrt(1 - shares)[:, None] * cuts[:, None] * size / 2).astype(np.int64)
        boxes = np.hstack([np.maximum(centres - halves, 0), np.minimum(centres + halves, size)])
        return np.where(cuts, 1, shares), boxes


def _mixed(pictures: Pending, size: Array, shares: Array, boxes: Array) -> Column:
    rows = pictures.values().reshape(len(pictures), -1)
    patches.blend_pairs(rows, shares)
    patches.swap_between_pairs(rows, size, pictures.source.channels, pictures.has_planar_values, boxes)
    return pictures.column_of(rows.reshape(-1))
