"""What features mean to each other: which picture a mask or boxes lie on, and which list marks padding.

Masks and boxes are called followers, since they follow their picture through every change of size or place.
A role is part of a spec. So it is stored in the manifest, and lasts through each view that keeps the spec.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from .._base.errors import SchemaError, listing, no_such_feature
from .codec import codec_of
from .spec import Schema, Spec, changed, features_line, nested_specs
from .specs import Boxes, Image, Mask
from .specs.boxes import ResizedBoxes
from .specs.marked import MaskArray, PaddingMark
from .specs.media import is_upright

Follower = Mask | Boxes
Size = tuple[int, int] | None

_TYPES_OF_MARKS = {"mask": "bool", "segment": "int32"}


def follower_in(spec: Spec) -> Follower | None:
    """Return the mask or boxes that a spec is, or holds a list of."""
    return next((one for one in nested_specs(spec) if isinstance(one, Follower)), None)


def followers_in(schema: Schema) -> dict[str, Follower]:
    found = {name: follower_in(spec) for name, spec in schema.items()}
    return {name: follower for name, follower in found.items() if follower is not None}


def pictures_in(schema: Schema) -> list[str]:
    return [name for name, spec in schema.items() if codec_of(spec).item.media == "picture"]


def unclear_picture(
    name: str, follower: Follower, pictures: Collection[str], otherwise: str = ""
) -> SchemaError:
    """Return the error for a follower that could belong to several pictures."""
    said = replace(follower, of=next(iter(pictures)))
    return SchemaError(
        f"{name!r} must follow its picture, and that could be any of {listing(pictures)}.",
        f"Name it with of=, as in {said!r} in features=.{otherwise}",
    )


def expect_known_pictures(given: Schema, known: Collection[str], where: str) -> None:
    """Refuse an `of` that names no feature. Its mask or boxes would silently stay behind."""
    for follower in followers_in(given).values():
        if follower.of is not None and follower.of not in known:
            raise no_such_feature(follower.of, known, where)


def following_sizes(schema: Schema, given: Schema | None = None) -> Schema:
    """Return the schema with the `given` specs in it, and with each follower at the size of its picture.

    A mask keeps a size that was asked for it alone.
    """
    given = given or {}
    result = as_drawn(schema | given)
    for name, follower in followers_in(result).items():
        candidates = [follower.of] if follower.of else pictures_in(result)
        pictures = [one for one in candidates if one in result and _image_in(result[one])]
        if not pictures:
            continue
        sizes = {picture_size(result[picture]) for picture in pictures}
        if isinstance(follower, Boxes):
            if follower.units != "fractions" and sizes != {follower.drawn_at}:
                result[name] = _resized_boxes(name, result, pictures)
            continue
        sizes_before = {picture_size(schema.get(picture)) for picture in pictures}
        if isinstance(follower, MaskArray) and sizes == sizes_before:
            continue
        has_own_size = follower.size is not None and (name in given or follower.size not in sizes_before)
        if has_own_size:
            continue
        if len(sizes) == 1:
            result[name] = codec_of(result[name]).resized(sizes.pop())
        elif sizes != sizes_before:
            raise unclear_picture(name, follower, pictures, " Or give it a size of its own.")
    return result


def as_drawn(schema: Schema) -> Schema:
    """Return the schema with boxes as they are stored, wherever `following_sizes` can find their picture again."""
    return {
        name: spec.boxes if isinstance(spec, ResizedBoxes) and spec.picture in schema else spec
        for name, spec in schema.items()
    }


def _image_in(spec: Spec | None) -> Image | None:
    return next((one for one in nested_specs(spec) if isinstance(one, Image)), None) if spec else None


def picture_size(picture: Spec | None) -> Size:
    return getattr(_image_in(picture), "size", None)


def _resized_boxes(name: str, schema: Schema, pictures: list[str]) -> ResizedBoxes:
    boxes, picture = schema[name], schema[pictures[0]]
    if len(pictures) > 1:
        raise unclear_picture(name, follower_in(boxes) or Boxes(), pictures)
    if not isinstance(boxes, Boxes) or not isinstance(picture, Image):
        raise SchemaError(
            f"{name!r} cannot follow {pictures[0]!r} to its size, since a record holds a list of those.",
            f"Pass {features_line(pictures[0], codec_of(picture).resized(None))}, and resize with T.Resize.",
        )
    return ResizedBoxes(boxes, pictures[0], picture.size, is_upright(picture))


def padding_marks(schema: Schema) -> dict[str, str]:
    """Map each padded feature to its mark: a list that is false or 0 wherever its first axis is padding.

    `steps` and `Pad` make a `NAME/mask`, and `pack` a `NAME/segment`.
    """
    marks = {}
    for mark, spec in schema.items():
        name, _, ending = mark.rpartition("/")
        if isinstance(spec, PaddingMark):
            marks[spec.of] = mark
        elif ending in _TYPES_OF_MARKS and name in schema:
            codec, shape = codec_of(spec), codec_of(schema[name]).shape
            is_list = codec.dtype == _TYPES_OF_MARKS[ending] and len(codec.shape or ()) == 1
            if is_list and (shape is None or shape[:1] == codec.shape):
                marks.setdefault(name, mark)
    return {name: mark for name, mark in marks.items() if name in schema}


def renamed_schema(schema: Schema, new_names: Mapping[str, str]) -> Schema:
    """Rename the features, so that their roles go on referring to each other under the new names."""

    def pointed_anew(spec: Spec) -> Spec:
        if isinstance(spec, Follower | PaddingMark) and spec.of is not None:
            return replace(spec, of=new_names.get(spec.of, spec.of))
        return spec

    result = {new_names[name]: changed(spec, pointed_anew) for name, spec in schema.items()}
    marks_left = padding_marks(result)
    for name, mark in padding_marks(schema).items():
        if marks_left.get(new_names[name]) != new_names[mark]:
            result[new_names[mark]] = PaddingMark(schema[mark], of=new_names[name])
    return result
