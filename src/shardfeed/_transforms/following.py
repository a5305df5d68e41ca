"""Masks and boxes that follow their pictures through crops and flips.

A follower is a feature of masks or boxes, and its owner is the picture that it lies on.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from .._arrays import Array, Column, RaggedArray
from .._base.errors import SchemaError, UsageError, listing
from .._media.pending import Pending, is_built_in
from .._schema.binding import bound
from .._schema.roles import Follower, followers_in, picture_size, pictures_in, unclear_picture
from .._schema.specs import Boxes, Mask, Schema
from .base import BuiltInTransform, as_values
from .records import Decode

_SIDES = ("xmin", "ymin", "xmax", "ymax")


class Mover(Protocol):
    """A transform that moves pixels. None for `masks` or `boxes` leaves those to their roles."""

    @property
    def features(self) -> Sequence[str]: ...
    @property
    def masks(self) -> Sequence[str] | None: ...
    @property
    def boxes(self) -> Sequence[str] | None: ...


@dataclass(frozen=True)
class Roles:
    """What one transform of a recipe knows about the batches that it will get."""

    followers: Mapping[str, Follower] = field(default_factory=dict)
    pictures: tuple[str, ...] = ()  # Those of the schema, and the arrays that the recipe moves.
    # The picture of each follower, where that was said.
    owners: Mapping[str, str] = field(default_factory=dict)
    left_to_others: Collection[str] = ()  # Masks that the recipe gives a size of their own.
    # Masks whose spec has a size that is no picture's.
    own_sizes: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    boxes_were_moved: bool = False  # Then they were seen to be pixels, however small a crop has left them.

    @classmethod
    def of(
        cls, schema: Schema, movers: Sequence[Mover], left_to_others: Collection[str], boxes_were_moved: bool
    ) -> Roles:
        """Work out the roles from a schema and from the `movers` of a recipe."""
        followers = followers_in(schema)
        moved = [name for mover in movers for name in mover.features]
        pictures = tuple(
            name for name in dict.fromkeys([*pictures_in(schema), *moved]) if name not in followers
        )
        owners = {name: follower.of for name, follower in followers.items() if follower.of}
        for mover in movers:
            named = [*mover.features[1:], *(mover.masks or ()), *(mover.boxes or ())]
            if mover.features[0] in pictures:
                owners = dict.fromkeys(named, mover.features[0]) | owners
        picture_sizes = {picture_size(schema[name]) for name in pictures_in(schema)}
        own_sizes = {
            name: mask.size
            for name, mask in followers.items()
            if isinstance(mask, Mask) and mask.size and picture_sizes and mask.size not in picture_sizes
        }
        return cls(followers, pictures, owners, left_to_others, own_sizes, boxes_were_moved)

    def following(self, kind: type[Follower], mover: Mover, batch: Collection[str]) -> dict[str, str | None]:
        """Return the masks or the boxes that follow this mover, each with its picture.

        The picture is None where it could be any of those that are moved.
        """
        named = mover.masks if kind is Mask else mover.boxes
        if named is not None:
            owners = {name: self.owners.get(name) for name in named}
            return {
                name: owner if owner in mover.features else mover.features[0]
                for name, owner in owners.items()
            }
        moved = [name for name in mover.features if name not in self.followers]
        taken = {*mover.features, *(mover.masks or ()), *(mover.boxes or ()), *self.left_to_others}
        found: dict[str, str | None] = {}
        for name, follower in self.followers.items():
            if not (moved and isinstance(follower, kind) and name in batch and name not in taken):
                continue
            if name in self.owners:
                if self.owners[name] in moved:
                    found[name] = self.owners[name]
                continue
            others = [picture for picture in self.pictures if picture in batch and picture not in moved]
            if others:
                option = "masks" if kind is Mask else "boxes"
                otherwise = (
                    f" Or tell {type(mover).__name__}: {option}={name!r} to move it, or {option}=() not to."
                )
                raise unclear_picture(name, follower, [*moved, *others], otherwise)
            found[name] = moved[0] if len(moved) == 1 else None
        return found

    def box_form(self, name: str) -> tuple[str | None, str | None]:
        """Return the order and the units of a feature's boxes."""
        boxes = self.followers.get(name)
        order, units = (boxes.order, boxes.units) if isinstance(boxes, Boxes) else (None, None)
        return order, units or ("pixels" if self.boxes_were_moved else None)


class RefusesFollowers(BuiltInTransform):
    """A transform that masks and boxes cannot follow. It stops rather than leave them behind."""

    _followers: ClassVar[Mapping[str, Follower] | None] = None  # A bound copy has its own.

    def bound_to(self, schema: Schema, recipe: Sequence[Any], place: int) -> Self:
        """Return a copy that knows the masks and boxes of the schema, and those that the recipe names."""
        followers = followers_in(schema_at(schema, recipe, place))
        for step in flattened(filter(is_built_in, recipe)):
            for kind, option in ((Mask, "masks"), (Boxes, "boxes")):
                for name in getattr(step, option, None) or ():
                    followers.setdefault(name, kind(of=step.features[0]))
        bound_copy = copy.copy(self)
        vars(bound_copy)["_followers"] = followers
        return bound_copy

    def in_callers_schema(self) -> Any:
        return bound([self])[0] if self._followers is None else self

    def _expect_no_followers(self, batch: Collection[str], pictures: Sequence[str], change: str) -> None:
        for name, follower in (self._followers or {}).items():
            # The four lists of the Object Detection API go by their prefix.
            is_there = name in batch or f"{name.removesuffix('/')}/{_SIDES[0]}" in batch
            if is_there and (name in pictures or follower.of in (None, *pictures)):
                raise SchemaError(
                    f"{type(self).__name__} of {listing(pictures)}: {name!r} cannot follow {change}.",
                    "Leave it out with select(), or if it lies on another picture, name that with of= in its spec.",
                )


def flattened(recipe: Iterable[Any]) -> Iterator[Any]:
    """Return the steps of a recipe, with those inside a `RandomApply` in its place."""
    for step in recipe:
        yield from flattened(step.inner_steps) if hasattr(step, "inner_steps") else [step]


def schema_at(schema: Schema, recipe: Sequence[Any], place: int) -> Schema:
    """Return the schema with the features that the steps before this place decode."""
    for earlier in flattened(recipe[:place]):
        if isinstance(earlier, Decode):
            schema = schema | dict.fromkeys(earlier.features, earlier.spec)
    return schema


def box_groups(names: Collection[str], known: Collection[str]) -> dict[tuple[str, ...], str]:
    """Group the features that hold boxes.

    A group is one feature of corners, or the Object Detection API's four lists, which their prefix can name.

    Each group comes with one of the `names` that stood for it.
    """
    groups: dict[tuple[str, ...], str] = {}
    for name in names:
        prefix = name[:-4] if name.endswith(_SIDES) else name.removesuffix("/") + "/"
        sides = tuple(prefix + side for side in _SIDES)
        if name in sides and not set(sides) <= set(names):
            raise UsageError(f"boxes has {name!r}, so it needs all of {listing(sides)}.")
        is_four_lists = name in sides or (name not in known and sides[0] in known)
        groups[sides if is_four_lists else (name,)] = name
    return groups


def as_masks(column: Column | Pending, sizes: Array, picture: str) -> Pending:
    """Return a column as the masks of pictures of these `sizes`.

    One mask with channels and a list of masks have as many axes. The pictures' sizes tell them apart.
    """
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
        "Read encoded masks as sf.Mask(), with no size of their own. If it is not to follow, pass masks=().",
    )
