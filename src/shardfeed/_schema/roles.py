"""What features mean to each other: which picture a mask or boxes lie on, and which list marks padding.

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
    return next((one for one in nested_specs(spec) if isinstance(one, Follower)), None)


def followers_in(schema: Schema) -> dict[str, Follower]:
    found = {name: follower_in(spec) for name, spec in schema.items()}
    return {name: follower for name, follower in found.items() if follower is not None}


def pictures_in(schema: Schema) -> list[str]:
    return [name for name, spec in schema.items() if codec_of(spec).item.media == "picture"]


def unclear_picture(
    name: str, follower: Follower, pictures: Collection[str], otherwise: str = ""
) -> SchemaError:
    said = replace(follower, of=next(iter(pictures)))
    return SchemaError(
        f"{name!r} must follow its picture, and that could be any of {listing(pictures)}.",
        f"Name it with of=, as in {said!r} in features=.{otherwise}",
    )


def expect_known_pictures(given: Schema, known: Collection[str], where: str) -> None:
    """A misspelt `of` would leave its feature behind without a word."""
    for follower in followers_in(given).values():
        if follower.of is not None and follower.of not in known:
            raise no_such_feature(follower.of, known, where)


def following_sizes(schema: Schema, given: Schema | None = None) -> Schema:
    """The schema with `given` specs in it, and with masks and boxes at the size that their pictures are read at."""
    given = given or {}
    result = as_drawn(schema | given)
    for name, follower in followers_in(result).items():
        pictures = [follower.of] if follower.of else pictures_in(result)
        if not (pictures := [one for one in pictures if one in result and _image_in(result[one])]):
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
        if len(sizes) == 1 and not has_own_size:
            result[name] = codec_of(result[name]).resized(sizes.pop())
        elif not has_own_size and sizes != sizes_before:
            raise unclear_picture(name, follower, pictures, " Or give it a size of its own.")
    return result


def as_drawn(schema: Schema) -> Schema:
    """With boxes as they are stored, wherever `following_sizes` can find their picture again."""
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
    """For each padded feature, the one that is false or 0 at the places on its first axis that are padding.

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
    """Features go on referring to each other under their new names."""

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
