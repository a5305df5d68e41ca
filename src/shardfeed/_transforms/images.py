"""Transforms that move pixels, and with them masks and boxes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from .._arrays import Array, Column, RaggedArray
from .._base.draws import row_uniforms
from .._base.errors import SchemaError, UsageError, whole_number
from .._media.cuts import Move
from .._media.pending import Draft, Pending
from .._schema.specs import checked_size
from .base import OPTIONAL, BatchTransform, Rng, as_pictures, as_values, feature_names, number_range
from .boxes import box_groups, moved_boxes

# Rows of boxes, with a label or a score, are no wider.
_MOST_BOX_WIDTH = 6
_ATTEMPTS = 10


@dataclass(frozen=True)
class Geometric(BatchTransform):
    """`masks` and `boxes` name the features that follow the first picture."""

    _: KW_ONLY
    masks: Any = field(default=(), metadata=OPTIONAL)
    boxes: Any = field(default=(), metadata=OPTIONAL)
    mask_fill: float = field(default=0, metadata=OPTIONAL)

    _picks_a_place: ClassVar[bool] = False  # At random, so that all its pictures must have one size.

    def __post_init__(self) -> None:
        super().__post_init__()
        masks, boxes = (feature_names(() if each is None else each, 0) for each in (self.masks, self.boxes))
        feature_names((*self.features, *masks, *boxes))
        fill = self.mask_fill.item() if isinstance(self.mask_fill, np.generic) else self.mask_fill
        if not isinstance(fill, int | float) or not np.isfinite(fill):
            raise UsageError(f"mask_fill must be a number, not {fill!r:.80}.")
        self._set(masks=masks, boxes=boxes, mask_fill=fill)

    @property
    def takes_pending(self) -> tuple[str, ...]:
        return (*self.features, *self.masks)

    def _move(self, sizes: Array, rng: Rng) -> Move:
        """For pictures of these heights and widths."""
        raise NotImplementedError

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result, pictures, all_sizes = dict(batch), {}, {}
        for name in self.features:
            with self._reading(batch, name) as column:
                pictures[name] = as_pictures(column)
                all_sizes[name] = pictures[name].row_sizes()
        first, sizes = self.features[0], all_sizes[self.features[0]]
        alike = all(np.array_equal(own, sizes) for own in all_sizes.values())
        for name, own in all_sizes.items():
            with self._reading(batch, name):
                # Where sizes must agree, that is the plainer complaint.
                _expect_no_boxes(pictures[name], own, alike or self._picks_a_place)
                if len(own) != len(sizes) or (self._picks_a_place and not np.array_equal(own, sizes)):
                    raise SchemaError(f"its images differ in size or number from those of {first!r}.")
                if name == first:
                    move = self._move(sizes, rng)
                same = np.array_equal(own, sizes)
                own_move = move if same else self._move(own, None)._replace(mirrored=move.mirrored)
                result[name] = pictures[name].moved(own_move, fill=self.mask_fill * pictures[name].is_mask)
        for name in self.masks:
            with self._reading(batch, name) as column:
                result[name] = _as_masks(column, sizes, first).moved(move, True, self.mask_fill)
        for group in box_groups(self.boxes, batch):
            with self._reading(batch, next((name for name in group if name not in batch), group[0])):
                columns = [as_values(batch[name]) for name in group]
                result.update(zip(group, moved_boxes(columns, move, sizes), strict=True))
        return result


@dataclass(frozen=True)
class RandomFlip(Geometric):
    """Mirrors each image left to right, or with `vertical` top to bottom, with a chance of a half.

    Several features flip together. Without `rng`, nothing is flipped.
    """

    _: KW_ONLY
    vertical: bool = False

    def _check_options(self) -> None:
        self._set(vertical=bool(self.vertical))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        mirrored = np.zeros(sizes.shape, bool)
        if rng is not None:
            chances = row_uniforms(rng, len(sizes), 1)[:, 0]
            mirrored[:, 0 if self.vertical else 1] = chances < 0.5
        return Move(np.zeros_like(sizes), sizes, None, mirrored)


@dataclass(frozen=True)
class RandomCrop(Geometric):
    """Cuts `size`, or (height, width), from a random place in each image, after `padding` it with zeros.

    Several features are cut at one place. Without `rng`, that is the centre.
    """

    size: Any
    _: KW_ONLY
    padding: int = 0

    _picks_a_place = True

    def _check_options(self) -> None:
        self._set(size=checked_size(self.size), padding=whole_number("padding", self.padding, 0))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        slack = sizes + 2 * self.padding - self.size
        if (short := (slack < 0).any(axis=1)).any():
            found = tuple(sizes[short.argmax()].tolist())
            advice = "Resize it, or add padding."
            raise SchemaError(f"cannot cut {self.size} from an image of {found}.", advice)
        corners = slack // 2
        if rng is not None:
            corners = (row_uniforms(rng, len(sizes), 2) * (slack + 1)).astype(np.int64)
        return Move(corners - self.padding, np.array(self.size))


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """Cuts `size`, or (height, width), from the middle of each image. A smaller one is padded with zeros."""

    size: Any

    def _check_options(self) -> None:
        self._set(size=checked_size(self.size))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        slack = sizes - self.size
        corners = np.where(slack < 0, -(-slack // 2), np.rint(slack / 2).astype(np.int64))
        return Move(corners, np.array(self.size))


@dataclass(frozen=True)
class Resize(Geometric):
    """Stretches each image to (height, width). One number is the shorter side, and keeps the aspect."""

    size: Any

    def _check_options(self) -> None:
        self._set(size=checked_size(self.size) if np.ndim(self.size) else whole_number("size", self.size, 1))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        shorter = sizes.min(axis=1, keepdims=True).clip(1)
        size = np.array(self.size) if isinstance(self.size, tuple) else sizes * self.size // shorter
        return Move(np.zeros_like(sizes), sizes, size)


@dataclass(frozen=True)
class RandomResizedCrop(Geometric):
    """Cuts a random part of each image, and stretches it to `size`, or (height, width).

    `scale` bounds the part's share of the area, and `ratio` its width over its height. If ten tries give no part
    that fits, or without `rng`, it is the largest central part within `ratio`.
    """

    size: Any
    scale: Any = (0.08, 1.0)
    ratio: Any = (3 / 4, 4 / 3)

    _picks_a_place = True

    def _check_options(self) -> None:
        scale, ratio = number_range("scale", self.scale, 0), number_range("ratio", self.ratio, 1e-9)
        self._set(size=checked_size(self.size), scale=scale, ratio=ratio)

    def _move(self, sizes: Array, rng: Rng) -> Move:
        heights, widths = sizes.T
        central = np.minimum(sizes, np.column_stack([widths / self.ratio[0], heights * self.ratio[1]]))
        extents = np.rint(central).astype(np.int64).clip(1)
        if rng is None:
            return Move((sizes - extents) // 2, extents, np.array(self.size))
        draws = row_uniforms(rng, len(sizes), 2 + 2 * _ATTEMPTS)
        places, shares, shapes = np.split(draws, [2, 2 + _ATTEMPTS], 1)
        areas = (heights * widths)[:, None] * np.interp(shares, (0, 1), self.scale)
        ratios = np.exp(np.interp(shapes, (0, 1), np.log(self.ratio)))
        tries = np.rint(np.sqrt(np.dstack([areas / ratios, areas * ratios]))).astype(np.int64)
        fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        extents = np.where(found, tries[np.arange(len(sizes)), fits.argmax(axis=1)], extents)
        slack = sizes - extents
        corners = np.where(found, (places * (slack + 1)).astype(np.int64), slack // 2)
        return Move(corners, extents, np.array(self.size))


def _expect_no_boxes(pictures: Pending, sizes: Array, alike: bool) -> None:
    """Boxes and points have the axes of a narrow image. Any two of three signs give them away."""
    narrow = bool(len(sizes) and not pictures.nesting.has_channels and (sizes[:, 1] <= _MOST_BOX_WIDTH).all())
    listed = pictures.nesting.only_heights_vary
    numbers = pictures.source.dtype != np.uint8 and not pictures.is_mask
    if numbers and narrow + listed + (not alike) >= 2:
        raise SchemaError(
            f"expected images, but rows of {sizes[0, 1]} columns look like boxes or points.",
            "Name boxes in boxes=. For points, use PerRecord.",
        )


def _as_masks(column: Column | Pending, sizes: Array, picture: str) -> Pending:
    """One mask with channels and a list of masks have as many axes. The pictures' sizes tell them apart."""
    if isinstance(column, Pending) and column.fits(sizes):
        return column
    column = as_values(column)
    last_is_short = isinstance(column, np.ndarray) and column.shape[-1] <= 4
    for has_channels in (last_is_short, not last_is_short):
        try:
            masks = Pending.decoded(column, has_channels)
        except SchemaError:
            continue
        if masks.fits(sizes):
            return masks
    found = f"the shape {column.shape}" if not isinstance(column, RaggedArray) else repr(column)
    raise SchemaError(
        f"expected a mask, or a list of them, of the size of each image in {picture!r}, but found {found}.",
        "Read encoded masks as sf.Mask(), with the size that the images are read at.",
    )
