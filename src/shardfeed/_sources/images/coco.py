"""COCO's JSON: pictures with a box, a class and perhaps a mask for each object."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, Batch, BytesArray, RaggedArray, offsets_of
from ..._base.errors import SourceError, UsageError, listing
from ..._base.stored import load_json
from ..._base.units import GiB, MiB, format_bytes
from ..._media import BadImage, cuts, saving
from ..._media.picture import Size
from ..._schema.specs import Boxes, Mask, Schema, VarLen, spec_for
from ..._storage.files import File
from ..base import SourceContext, fingerprint_of
from ..tables.text import TextFile
from .annotations import leave_out
from .files import texts
from .options import ImageOptions

_LISTS = {"boxes": "float32", "labels": "int64", "area": "float32", "iscrowd": "bool"}
_READ = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"}
_MOST_CROSSINGS = 500_000  # Of a polygon's edges with rows of pixels, held at once.
_MOST_CATEGORY_ID = 1_000_000
_MOST_BYTES = 2 * GiB  # It is held whole, in about five times its size. The largest of LVIS has 1.1 GB.
_MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


def is_coco(file: File) -> bool:
    """Tell COCO's JSON from the two ends of a file, since the lists between them can be long."""
    if not file.name.lower().endswith(".json"):
        return False
    reach = min(file.size, MiB)
    ends = (file.read(0, reach) + file.read(file.size - reach, reach)).replace(b"\0", b"")  # Of UTF-16.
    signs = rb'"(images|annotations)"\s*:\s*\[', rb'"categories"\s*:\s*\[', rb'"(file_name|category_id)"'
    return all(re.search(sign, ends) for sign in (rb"\A[^ -~]{0,3}\s*[{/#]", *signs))


class _CocoPicture(NamedTuple):
    """One entry of `images`, with the annotations that point to it."""

    id: int | str
    about: dict[str, Any]
    objects: list[dict[str, Any]]


class Coco:
    """The pictures of some JSON files, end to end. Labels are the categories' own ids, which may have gaps."""

    def __init__(self, files: list[File], options: ImageOptions, context: SourceContext) -> None:
        if options.labels is not None or options.classes is not None or options.masks is not None:
            problem = f"{files[0].path} holds its own classes and masks."
            raise UsageError(problem, "Leave out labels=, classes= and masks=.")
        self.digest = fingerprint_of(files)
        self._pictures: list[_CocoPicture] = []
        self.paths_by_file: list[list[str]] = []
        categories: dict[int, str] = {}
        for file in files:
            paths, pictures = _read(file, categories)
            self.paths_by_file.append(paths)
            self._pictures += pictures
        annotations = [one for picture in self._pictures for one in picture.objects]
        if context.select is None:
            _account_for_fields(annotations, listing((file.path for file in files), 3), context.left_out)
        self._numbered = all(isinstance(picture.id, int) for picture in self._pictures)
        self.schema: Schema = {"image_id": spec_for("int64" if self._numbered else str)}
        self.schema |= {name: spec_for(dtype, (None,)) for name, dtype in _LISTS.items()} | {"boxes": Boxes()}
        if any(annotation.get("segmentation") for annotation in annotations):
            self.schema["masks"] = VarLen(Mask())
        names = (categories.get(number, f"({number})") for number in range(max(categories, default=-1) + 1))
        self.class_names: Mapping[str, tuple[str, ...]] = {"labels": tuple(names)}

    def keep(self, rows: Sequence[int]) -> None:
        """Leave out all pictures but these rows, as the others belong to other splits."""
        self._pictures = [self._pictures[row] for row in rows]

    def of(self, row: int, own: Size, size: Size) -> Mapping[str, object]:
        """Give one picture's annotations, scaled from its `own` upright size to `size`, or raise `BadImage`."""
        image_id, image, objects = self._pictures[row]
        scale = np.divide(size, own)[::-1]  # For x and for y.
        try:
            height, width = _numbers([_field(image, "height", own[0]), _field(image, "width", own[1])])
            if (height, width) != own:
                found = f"upright it is {own[0]} by {own[1]} pixels"
                raise BadImage(f"{found}, and the JSON says {height:g} by {width:g}")
            # Each box is [[x, y], [width, height]], so a running sum gives its two corners.
            boxes = _numbers([one["bbox"] for one in objects]).reshape(len(objects), 2, 2)
            areas = [_field(one, "area", abs(box[1].prod())) for one, box in zip(objects, boxes, strict=True)]
            record: dict[str, object] = {
                "image_id": image_id,
                # A box that was drawn from its far corner has a negative width and height.
                "boxes": _numbers(np.sort(boxes.cumsum(axis=1), axis=1) * scale).reshape(-1, 4),
                "labels": _numbers([one["category_id"] for one in objects]),
                "area": _numbers(_numbers(areas) * scale.prod()),
                "iscrowd": _numbers([one.get("iscrowd") or 0 for one in objects]),
            }
            if "masks" in self.schema:
                masks = (_mask(one.get("segmentation") or [], own, size) for one in objects)
                record["masks"] = list(map(saving.as_png, masks))
        except _MALFORMED as error:
            raise BadImage(f"one of its annotations is malformed ({type(error).__name__}: {error})") from None
        return record

    def columns(self, records: Sequence[Mapping[str, Any]]) -> Batch:
        """Join what `of` gave for several pictures into a batch."""
        offsets = offsets_of([len(record["labels"]) for record in records])
        ids = [record["image_id"] for record in records]
        columns: Batch = {"image_id": np.array(ids, np.int64) if self._numbered else texts(map(str, ids))}
        for name, dtype in _LISTS.items():
            values = [np.zeros((0, 4) if name == "boxes" else 0), *(record[name] for record in records)]
            columns[name] = RaggedArray(np.concatenate(values).astype(dtype), offsets)
        if "masks" in self.schema:
            masks = BytesArray.from_list(mask for record in records for mask in record["masks"])
            columns["masks"] = RaggedArray(masks, offsets)
        return columns


def _read(file: File, categories: dict[int, str]) -> tuple[list[str], list[_CocoPicture]]:
    """Give each picture's path and annotations. The file's categories are added to those given."""
    if file.size > _MOST_BYTES:
        raise SourceError(
            f"{file.path} has {format_bytes(file.size)}, and the limit for COCO's JSON is {format_bytes(_MOST_BYTES)}.",
            "Cut it into files for fewer pictures, and convert those one by one with append=True (--append).",
        )
    text = TextFile(file)
    try:
        stored = load_json(b"".join(text.blocks(MiB, text.start)))
        paths = [str(image["file_name"]) for image in stored["images"]]
        pictures = {_id(image["id"]): _CocoPicture(_id(image["id"]), image, []) for image in stored["images"]}
        if len(pictures) < len(paths):
            raise ValueError("two images have one id")
        _add_categories(stored["categories"], categories)
        for one in stored.get("annotations") or ():
            if _id(one["image_id"]) not in pictures or _id(one["category_id"]) not in categories:
                raise ValueError(f"annotation {one.get('id')} has an image or category that is not listed")
            pictures[_id(one["image_id"])].objects.append(one)
    except _MALFORMED as error:
        found = f"{error} is missing" if isinstance(error, KeyError) else error
        raise SourceError(f"{file.path} is not COCO's JSON for objects: {found}.", "Mend it.") from None
    return paths, list(pictures.values())


def _account_for_fields(annotations: list[dict[str, Any]], where: str, left_out: list[str]) -> None:
    """Refuse keypoints, since a model is meant to learn those. Other unread fields are only listed as left out.

    Labelling tools add empty fields, and remarks of their own.
    """
    others = sorted({key for one in annotations for key in one.keys() - _READ if one[key]})
    if points := [key for key in others if key == "keypoints" or key.startswith("dp_")]:
        raise SourceError(
            f"{where} holds {listing(points)}, which shardfeed does not read.", leave_out("boxes")
        )
    if others:
        left_out.append(f"these fields of the annotations in {where}: {listing(others)}")


def _field(about: dict[str, Any], key: str, default: object) -> Any:
    return default if about.get(key) is None else about[key]


def _id(value: object) -> int | str:
    """Spell an id one way. 7, 7.0 and "7" are one id. Any other, such as "007" or one beyond 64 bits, is text."""
    whole = re.fullmatch(r"(0|-?[1-9][0-9]{0,18})(\.0)?", str(value))
    return int(whole[1]) if whole and abs(int(whole[1])) < 2**63 else str(value)


def _add_categories(listed: list[dict[str, Any]], names: dict[int, str]) -> None:
    for category in listed:
        number = _id(category["id"])
        name = f"({number})" if category["name"] is None else str(category["name"])
        if not isinstance(number, int) or not 0 <= number <= _MOST_CATEGORY_ID:
            raise ValueError(f"a category's id is outside 0 to {_MOST_CATEGORY_ID:,}: {number!r:.40}")
        if names.setdefault(number, name) != name:
            raise ValueError(f"the categories {names[number]!r} and {name!r} have one id")


def _numbers(values: Sequence[object] | Array) -> Array:
    """Give finite numbers as an array, also where a tool has written them as text."""
    numbers = np.array(values, np.float64)
    if not (np.abs(numbers) <= np.finfo(np.float32).max).all():
        raise ValueError("a number is null or not finite as a float32")
    return numbers


def _mask(segmentation: Any, own: Size, size: Size) -> Array:
    """Draw one object's polygons or run lengths, as booleans of the shape (height, width, 1)."""
    if not isinstance(segmentation, dict):
        mask = np.zeros(size, bool)
        for polygon in _polygons(segmentation):
            mask |= _inside(_numbers(polygon).reshape(-1, 2) * np.divide(size, own)[::-1], size)
        return mask[..., None]
    counts = segmentation["counts"]
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if (
        tuple(_numbers(segmentation["size"])) != own
        or sum(runs.tolist()) != own[0] * own[1]
        or (runs < 0).any()
    ):
        raise ValueError("its runs do not cover the picture")
    # The runs go down the columns, and start with the background.
    whole = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(own[::-1]).T
    return cuts.nearest(whole[..., None], cuts.stretching(own, size), 0)


def _polygons(segmentation: list[Any]) -> list[Any]:
    """Give a list of polygons, as COCO has it. Some tools write just one, as numbers or as [x, y] points."""
    if all(not isinstance(item, list) for item in segmentation):
        return [segmentation]
    is_points = all(len(item) == 2 and not isinstance(item[0], list) for item in segmentation)
    return [segmentation] if is_points else segmentation


def _inside(points: Array, size: Size) -> Array:
    """Fill a polygon of (points, 2): the pixels whose centres have an odd number of its edges to their left.

    Each place where an edge crosses a row's centre line flips the rest of that row. For crossings at x=1.2 and x=3.7:

        changes   0 1 0 0 1 0
        inside    0 1 1 1 0 0
    """
    (x0, y0), (x1, y1) = points.T, np.roll(points, 1, axis=0).T
    # Each edge crosses the centres of the rows from its first to just before its end.
    first, end = np.ceil(np.sort([y0, y1], axis=0) - 0.5).clip(0, size[0]).astype(np.intp)
    starts = offsets_of(end - first)
    changes = np.zeros((size[0], size[1] + 1), bool)
    for start in range(0, starts[-1], _MOST_CROSSINGS):
        crossings = np.arange(start, min(start + _MOST_CROSSINGS, starts[-1]))
        edges = np.searchsorted(starts, crossings, side="right") - 1
        rows = first[edges] + crossings - starts[edges]
        x = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
        np.logical_xor.at(changes, (rows, np.ceil(x - 0.5).clip(0, size[1]).astype(np.intp)), True)
    inside: Array = np.logical_xor.accumulate(changes[:, :-1], axis=1)
    return inside


def _unpacked(text: str) -> list[int]:
    """Decode COCO's compressed run lengths.

    Each letter, less 48, holds five bits of a signed number, the lowest first. Its bit 32 says that more follow,
    and bit 16 of the last is the sign. From the fourth number on, each is the change from the run two before.
    """
    runs: list[int] = []
    value = shift = 0
    for group in (ord(letter) - 48 for letter in text):
        value |= (group & 31) << shift
        shift += 5
        if shift > 64:
            raise ValueError("a run is too long")
        if not group & 32:
            value -= group >> 4 << shift  # This extends the sign.
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value = shift = 0
    return runs
