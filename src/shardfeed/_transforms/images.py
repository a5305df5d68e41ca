"""Transforms that move pixels, and with them masks and boxes."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from .._arrays import Array, Column
from .._base.draws import row_uniforms
from .._base.errors import SchemaError, UsageError, whole_number
from .._media.boxes import moved_boxes, moved_sides
from .._media.cuts import INTERPOLATIONS, Move
from .._media.pending import Draft, Pending, is_built_in
from .._media.stack import are_channels_first
from .._schema.binding import bound
from .._schema.roles import unclear_picture
from .._schema.specs import Boxes, Mask, Schema, checked_size
from .base import OPTIONAL, BatchTransform, Rng, as_pictures, as_values, feature_names, number_range
from .following import Roles, as_masks, box_groups, flattened, schema_at

# Rows of boxes, with a label or a score, are no wider.
_MOST_BOX_WIDTH = 6
ATTEMPTS = 10  # How often a random part of a picture is drawn, to find one that fits.


@dataclass(frozen=True)
class Geometric(BatchTransform):
    """The base of the transforms that move pixels. A subclass defines `_move`.

    A dataset's `sf.Mask` and `sf.Boxes` features follow their picture, unless `masks` or `boxes` names others.

    `channels_first` says where an array has its channels, if its shape does not.
    """

    _: KW_ONLY
    masks: str | Sequence[str] | None = field(default=None, metadata=OPTIONAL)
    boxes: str | Sequence[str] | None = field(default=None, metadata=OPTIONAL)
    mask_fill: float = field(default=0, metadata=OPTIONAL)
    channels_first: bool | None = field(default=None, metadata=OPTIONAL)

    by_row: ClassVar[bool] = True
    # Whether it cuts at a random place, so that all its pictures must have one size.
    _picks_a_place: ClassVar[bool] = False
    # Whether it sets a size and draws nothing, so that a mask can be given the same size by a transform of its own.
    _sets_a_size: ClassVar[bool] = False
    # Whether it cuts nothing off, so that a mask of another size still lies on its picture.
    _keeps_whole_pictures: ClassVar[bool] = False
    _roles: ClassVar[Roles | None] = None  # A bound copy has its own.

    def __post_init__(self) -> None:
        super().__post_init__()
        masks, boxes = (None if each is None else feature_names(each, 0) for each in (self.masks, self.boxes))
        feature_names((*self.features, *(masks or ()), *(boxes or ())))
        fill = self.mask_fill.item() if isinstance(self.mask_fill, np.generic) else self.mask_fill
        if not isinstance(fill, int | float) or not np.isfinite(fill):
            raise UsageError(f"mask_fill must be a number, not {fill!r:.80}.")
        first = None if self.channels_first is None else bool(self.channels_first)
        self._set(masks=masks, boxes=boxes, mask_fill=fill, channels_first=first)

    def bound_to(self, schema: Schema, recipe: Sequence[Any], place: int) -> Self:
        """Return a copy that knows the roles in a batch of this schema, as step `place` of the recipe gets it."""
        schema = schema_at(schema, recipe, place)
        boxes_were_moved = False
        for earlier in flattened(recipe[:place]):
            if isinstance(earlier, Geometric) and earlier.features == self.features:
                boxes_were_moved = earlier.boxes == self.boxes
            elif not is_built_in(earlier):
                boxes_were_moved = False
        movers = [step for step in flattened(recipe) if isinstance(step, Geometric)]
        alike = [step for step in movers if self._sets_a_size and type(step) is type(self)]
        bound_copy = copy.copy(self)
        vars(bound_copy)["_roles"] = Roles.of(
            schema, movers, {step.features[0] for step in alike}, boxes_were_moved
        )
        return bound_copy

    def in_callers_schema(self) -> Any:
        return bound([self])[0] if self._roles is None else self

    @property
    def takes_pending(self) -> tuple[str, ...]:
        followers = self._roles.followers if self._roles else {}
        masks = [name for name, follower in followers.items() if isinstance(follower, Mask)]
        return (*self.features, *(masks if self.masks is None else self.masks))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        """Return how to move pictures of these `sizes`, which are (pictures, 2): height and width."""
        raise NotImplementedError

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        roles = self._roles or Roles()
        pictures: dict[str, Pending] = {}
        sizes: dict[str, Array] = {}
        for name in self.features:
            with self._reading(batch, name) as column:
                pictures[name] = as_laid_out(column, self.channels_first)
                sizes[name] = pictures[name].row_sizes()
        moves = self._moves(pictures, sizes, rng)
        for name, own in pictures.items():
            with self._reading(batch, name):
                is_mask = own.is_mask or isinstance(roles.followers.get(name), Mask)
                result[name] = own.moved(moves[name], is_mask, self.mask_fill if is_mask else 0)
        if roles.followers or self.masks or self.boxes:
            result |= self._moved_masks(batch, roles, moves, sizes)
            result |= self._moved_boxes(batch, roles, moves, sizes)
        return result

    def _moved_masks(
        self,
        batch: Mapping[str, Column | Pending],
        roles: Roles,
        moves: Mapping[str, Move],
        sizes: Mapping[str, Array],
    ) -> Draft:
        result: Draft = {}
        for name, owner in roles.following(Mask, self, batch).items():
            picture = owner or self.features[0]
            move, mask_sizes = moves[picture], sizes[picture]
            if (own_size := roles.own_sizes.get(name)) and self._keeps_whole_pictures:
                mask_sizes = np.broadcast_to(own_size, mask_sizes.shape)
                move = Move.mirror(mask_sizes, move.mirrored)
            with self._reading(batch, name) as column:
                result[name] = as_masks(column, mask_sizes, picture).moved(move, True, self.mask_fill)
        return result

    def _moved_boxes(
        self,
        batch: Mapping[str, Column | Pending],
        roles: Roles,
        moves: Mapping[str, Move],
        sizes: Mapping[str, Array],
    ) -> Draft:
        result: Draft = {}
        owners = roles.following(Boxes, self, batch)
        for group, name in box_groups(owners, batch).items():
            if owners[name] is None and not _are_alike(sizes):
                raise unclear_picture(name, roles.followers[name], self.features)
            picture = owners[name] or self.features[0]
            first_absent = next((side for side in group if side not in batch), group[0])
            with self._reading(batch, first_absent):
                columns = [as_values(batch[side]) for side in group]
                if len(group) == 1:
                    result[name] = moved_boxes(
                        columns[0], moves[picture], sizes[picture], *roles.box_form(name)
                    )
                else:
                    result.update(
                        zip(group, moved_sides(columns, moves[picture], sizes[picture]), strict=True)
                    )
        return result

    def _moves(
        self, pictures: Mapping[str, Pending], sizes: Mapping[str, Array], rng: Rng
    ) -> dict[str, Move]:
        """Return each feature's move. One random choice serves them all."""
        first = self.features[0]
        alike = _are_alike(sizes)
        moves: dict[str, Move] = {}
        for name, own in sizes.items():
            with self._reading(pictures, name):
                # Where sizes must agree, that is the plainer complaint.
                _expect_no_boxes(pictures[name], own, alike or self._picks_a_place)
                same = name == first or np.array_equal(own, sizes[first])
                if len(own) != len(sizes[first]) or (self._picks_a_place and not same):
                    raise SchemaError(f"its images differ in size or number from those of {first!r}.")
                if name == first:
                    moves[name] = self._move(own, rng)
                elif same:
                    moves[name] = moves[first]
                else:
                    moves[name] = self._move(own, None)._replace(mirrored=moves[first].mirrored)
        return moves


@dataclass(frozen=True)
class RandomFlip(Geometric):
    """Mirror each image left to right, or with `vertical` top to bottom, with the chance `p`.

        T.RandomFlip("image")

    Several features flip together. Without `rng`, nothing is flipped.
    """

    p: float = field(default=0.5, metadata=OPTIONAL)
    _: KW_ONLY
    vertical: bool = False

    _keeps_whole_pictures = True

    def _check_options(self) -> None:
        self._set(p=number_within("p", self.p, 0, 1), vertical=bool(self.vertical))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        mirrored = np.zeros(sizes.shape, bool)
        if rng is not None:
            chances = row_uniforms(rng, len(sizes), 1)[:, 0]
            mirrored[:, 0 if self.vertical else 1] = chances < self.p
        return Move.mirror(sizes, mirrored)


@dataclass(frozen=True)
class RandomCrop(Geometric):
    """Cut `size`, or (height, width), from a random place in each image, after `padding` it with zeros.

        T.RandomCrop("image", 32, padding=4)

    Several features are cut at one place. Without `rng`, that is the centre.
    """

    size: int | tuple[int, int]
    _: KW_ONLY
    padding: int = 0

    _picks_a_place = True

    def _check_options(self) -> None:
        self._set(size=checked_size(self.size), padding=whole_number("padding", self.padding, 0))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        slack = sizes - (np.array(self.size) - 2 * self.padding)
        if slack.min(initial=0) < 0:
            found = tuple(sizes[(slack < 0).any(axis=1).argmax()].tolist())
            advice = "Resize it, or add padding."
            raise SchemaError(f"cannot cut {self.size} from an image of {found}.", advice)
        corners = slack // 2
        if rng is not None:
            corners = (row_uniforms(rng, len(sizes), 2) * (slack + 1)).astype(np.int64)
        return Move(corners - self.padding, np.array(self.size), pads=rng is not None and self.padding > 0)


@dataclass(frozen=True)
class CenterCrop(Geometric):
    """Cut `size`, or (height, width), from the middle of each image.

        recipe = [T.Resize("image", 256), T.CenterCrop("image", 224)]

    A smaller image is padded with zeros.
    """

    size: int | tuple[int, int]

    # One picture that needs padding gives all of them a second pass, which may round otherwise.
    by_row = False
    _sets_a_size = True

    def _check_options(self) -> None:
        self._set(size=checked_size(self.size))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        slack = sizes - self.size
        corners = np.where(slack < 0, -(-slack // 2), np.rint(slack / 2).astype(np.int64))
        return Move(corners, np.array(self.size))


@dataclass(frozen=True)
class Resize(Geometric):
    """Stretch each image to (height, width). One number is the shorter side, and keeps the aspect.

        T.Resize("image", (224, 224), interpolation="bicubic")

    `interpolation` is "bilinear", "bicubic" or "nearest". Masks always take the nearest pixel.
    """

    size: int | tuple[int, int]
    _: KW_ONLY
    interpolation: str = field(default="bilinear", metadata=OPTIONAL)

    _sets_a_size = _keeps_whole_pictures = True

    def _check_options(self) -> None:
        _expect_interpolation(self.interpolation)
        self._set(size=checked_size(self.size) if np.ndim(self.size) else whole_number("size", self.size, 1))

    def _move(self, sizes: Array, rng: Rng) -> Move:
        shorter = sizes.min(axis=1, keepdims=True).clip(1)
        size = np.array(self.size) if isinstance(self.size, tuple) else sizes * self.size // shorter
        return Move.stretch(sizes, size, self.interpolation)


@dataclass(frozen=True)
class RandomResizedCrop(Geometric):
    """Cut a random part of each image, and stretch it to `size`, or (height, width).

        T.RandomResizedCrop("image", 224, scale=(0.3, 1.0))

    `scale` bounds the part's share of the area, and `ratio` its width over its height. If ten tries give no part
    that fits, or without `rng`, it is the largest central part within `ratio`. `interpolation` is as in `Resize`.
    """

    size: int | tuple[int, int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    _: KW_ONLY
    interpolation: str = field(default="bilinear", metadata=OPTIONAL)

    _picks_a_place = True

    def _check_options(self) -> None:
        _expect_interpolation(self.interpolation)
        scale, ratio = number_range("scale", self.scale, 0), number_range("ratio", self.ratio, 1e-9)
        self._set(size=checked_size(self.size), scale=scale, ratio=ratio)

    def _move(self, sizes: Array, rng: Rng) -> Move:
        heights, widths = sizes.T
        central = np.minimum(sizes, np.column_stack([widths / self.ratio[0], heights * self.ratio[1]]))
        extents = np.rint(central).astype(np.int64).clip(1)
        corners = (sizes - extents) // 2
        if rng is not None:
            draws = row_uniforms(rng, len(sizes), 2 + 2 * ATTEMPTS)
            random_corners, random_extents, found = random_parts(draws, sizes, sizes, self.scale, self.ratio)
            corners = np.where(found, random_corners, corners)
            extents = np.where(found, random_extents, extents)
        return Move(corners, extents, np.array(self.size), interpolation=self.interpolation)


def random_parts(
    draws: Array, sizes: Array, largest: Array, scale: tuple[float, float], ratio: tuple[float, float]
) -> tuple[Array, Array, Array]:
    """Pick a random rectangle in each picture: the first of `ATTEMPTS` tries that is within `largest`.

    `sizes` and `largest` are (pictures, 2). `draws` is (pictures, 2 + 2 * ATTEMPTS): two for the place, then a share of
    the area for each try, and then a shape for each. The results are the corners and the extents, each (pictures, 2),
    and (pictures, 1) of whether any try fitted.
    """
    places, shares, shapes = draws[:, :2], draws[:, 2 : 2 + ATTEMPTS], draws[:, 2 + ATTEMPTS :]
    areas = sizes[:, :1] * sizes[:, 1:] * (scale[0] + shares * (scale[1] - scale[0]))
    ratios = ratio[0] * np.exp(shapes * math.log(ratio[1] / ratio[0]))
    heights, widths = np.rint(np.sqrt(areas / ratios)), np.rint(np.sqrt(areas * ratios))
    fits = (heights > 0) & (heights <= largest[:, :1]) & (widths > 0) & (widths <= largest[:, 1:])
    first = np.arange(len(sizes)), fits.argmax(axis=1)
    found = fits[first][:, None]
    extents = np.where(found, np.column_stack([heights[first], widths[first]]), 0).astype(np.int64)
    return (places * (sizes - extents + 1)).astype(np.int64), extents, found


def as_laid_out(column: Column | Pending, channels_first: bool | None) -> Pending:
    """Return a column as pictures, and raise if its shape does not tell which axes are the height and the width."""
    if not isinstance(column, Pending):
        column = as_values(column)
        if channels_first is None and are_channels_first(column) is None:
            raise SchemaError(
                f"the shape {np.shape(column[0])} of its first row could have its channels at either end.",
                "Pass channels_first=True or False.",
            )
    return as_pictures(column, channels_first)


def expect_as_many(pictures: Pending, rows: int, other: str) -> None:
    if len(pictures) != rows:
        raise SchemaError(f"its images differ in number from the rows of {other!r}.")


def number_within(name: str, given: object, least: float, greatest: float) -> float:
    """Return an option that is one number within these limits, checked."""
    value = given.item() if isinstance(given, np.generic) else given
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= greatest:
        raise UsageError(f"{name} must be a number from {least:g} to {greatest:g}, not {given!r:.80}.")
    return float(value)


def _expect_interpolation(given: object) -> None:
    if not isinstance(given, str) or given not in INTERPOLATIONS:
        raise UsageError(f"interpolation must be 'bilinear', 'bicubic' or 'nearest', not {given!r:.80}.")


def _expect_no_boxes(pictures: Pending, sizes: Array, alike: bool) -> None:
    """Raise if the "pictures" look like boxes or points, which have the axes of a narrow image.

    Any two of three signs give them away: they are narrow, only their heights vary, or the features differ in size.
    """
    if pictures.source.dtype == np.uint8 or pictures.is_mask:
        return
    narrow = bool(len(sizes) and not pictures.nesting.has_channels and (sizes[:, 1] <= _MOST_BOX_WIDTH).all())
    listed = pictures.nesting.only_heights_vary
    if narrow + listed + (not alike) >= 2:
        raise SchemaError(
            f"expected images, but rows of {sizes[0, 1]} columns look like boxes or points.",
            "Name boxes in boxes=. For points, use PerRecord.",
        )


def _are_alike(sizes: Mapping[str, Array]) -> bool:
    first, *others = sizes.values()
    return all(np.array_equal(own, first) for own in others)
