"""COCO's JSON: pictures with a box, a class and perhaps a mask for each object."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array, Batch, BytesArray, RaggedArray, offsets_of
from ..._base.errors import SourceError, listing, warn
from ..._base.stored import load_json
from ..._base.units import MiB
from ..._media import BadImage, cuts, saving
from ..._media.picture import Size
from ..._schema.specs import Boxes, Mask, Schema, VarLen, spec_for
from ..._storage.files import File
from ..tables.text import TextFile
from .files import texts

_LISTS = {"boxes": "float32", "labels": "int64", "area": "float32", "iscrowd": "bool"}
_READ = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"}
_MOST_CATEGORY_ID = 1_000_000
_MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


def is_coco(file: File) -> bool:
    """From its two ends, since the lists between them can be long."""
    if not file.name.lower().endswith(".json"):
        return False
    reach = min(file.size, MiB)
    ends = (file.read(0, reach) + file.read(file.size - reach, reach)).replace(b"\0", b"")  # Of UTF-16.
    signs = rb'"(images|annotations)"\s*:\s*\[', rb'"categories"\s*:\s*\[', rb'"(file_name|category_id)"'
    return all(re.search(sign, ends) for sign in (rb"\A[^ -~]{0,3}\s*\{", *signs))


class Coco:
    """Labels are the categories' own ids, which may have gaps."""

    def __init__(self, file: File) -> None:
        self.digest = hashlib.sha256(file.identity.encode(errors="surrogateescape")).digest()
        text = TextFile(file)
        try:
            stored = load_json(b"".join(text.blocks(MiB, text.start)))
            self._images, annotations = stored["images"], stored.get("annotations", [])
            self.paths = [str(image["file_name"]) for image in self._images]
            self._ids = [_id(image["id"]) for image in self._images]
            categories = _categories(stored["categories"])
            self._objects: dict[int | str, list[dict[str, Any]]] = {key: [] for key in self._ids}
            if len(self._objects) < len(self._images):
                raise ValueError("two images have one id")
            for one in annotations:
                if _id(one["image_id"]) not in self._objects or _id(one["category_id"]) not in categories:
                    raise ValueError(
                        f"annotation {one.get('id')} has an image or category that is not listed"
                    )
                self._objects[_id(one["image_id"])].append(one)
        except _MALFORMED as error:
            found = f"{error} is missing" if isinstance(error, KeyError) else error
            raise SourceError(f"{file.path} is not COCO's JSON for objects: {found}.") from None
        if others := sorted({key for annotation in annotations for key in annotation} - _READ):
            warn(f"Left out these fields of the annotations in {file.path}: {listing(others)}.")
        self._numbered = all(isinstance(key, int) for key in self._ids)
        self.schema: Schema = {"image_id": spec_for("int64" if self._numbered else str)}
        self.schema |= {name: spec_for(dtype, (None,)) for name, dtype in _LISTS.items()} | {"boxes": Boxes()}
        if any(annotation.get("segmentation") for annotation in annotations):
            self.schema["masks"] = VarLen(Mask())
        names = (categories.get(number, f"({number})") for number in range(max(categories, default=-1) + 1))
        self.class_names: Mapping[str, tuple[str, ...]] = {"labels": tuple(names)}

    def of(self, row: int, own: Size, size: Size) -> Mapping[str, object]:
        """For a picture that is upright at its `own` size, and is to be read at `size`. Raises `BadImage`."""
        image, objects, scale = self._images[row], self._objects[self._ids[row]], np.divide(size, own)[::-1]
        try:
            height, width = _numbers([image.get("height", own[0]), image.get("width", own[1])])
            if (height, width) != own:
                found = f"upright it is {own[0]} by {own[1]} pixels"
                raise BadImage(f"{found}, and the JSON says {height:g} by {width:g}")
            boxes = _numbers([one["bbox"] for one in objects]).reshape(len(objects), 2, 2)
            areas = [one.get("area", box[1].prod()) for one, box in zip(objects, boxes, strict=True)]
            record = {
                "image_id": self._ids[row],
                "boxes": (boxes.cumsum(axis=1) * scale).reshape(-1, 4),
                "labels": _numbers([one["category_id"] for one in objects]),
                "area": _numbers(areas) * scale.prod(),
                "iscrowd": _numbers([one.get("iscrowd") or 0 for one in objects]),
            }
            if "masks" in self.schema:
                masks = (_mask(one.get("segmentation") or [], own, size) for one in objects)
                record["masks"] = list(map(saving.as_png, masks))
        except _MALFORMED as error:
            raise BadImage(f"one of its annotations is malformed ({type(error).__name__}: {error})") from None
        return record

    def columns(self, records: Sequence[Mapping[str, Any]]) -> Batch:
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


def _id(value: object) -> int | str:
    """7, 7.0 and "7" are one id. Any other, such as "007" or one beyond 64 bits, is text."""
    whole = re.fullmatch(r"(0|-?[1-9][0-9]{0,18})(\.0)?", str(value))
    return int(whole[1]) if whole and abs(int(whole[1])) < 2**63 else str(value)


def _categories(listed: list[dict[str, Any]]) -> dict[int, str]:
    names: dict[int, str] = {}
    for category in listed:
        number, name = _id(category["id"]), str(category["name"])
        if not isinstance(number, int) or not 0 <= number <= _MOST_CATEGORY_ID:
            raise ValueError(f"a category's id is outside 0 to {_MOST_CATEGORY_ID:,}: {number!r:.40}")
        if names.setdefault(number, name) != name:
            raise ValueError(f"the categories {names[number]!r} and {name!r} have one id")
    return names


def _numbers(values: Sequence[object]) -> Array:
    """Some tools write them as text."""
    numbers = np.array(values, np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError("a number is null or not finite")
    return numbers


def _mask(segmentation: Any, own: Size, size: Size) -> Array:
    if not isinstance(segmentation, dict):
        mask = np.zeros(size, bool)
        for polygon in segmentation:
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
    whole = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(own[::-1]).T
    return cuts.nearest(whole[..., None], cuts.stretching(own, size), 0)


def _inside(points: Array, size: Size) -> Array:
    """The pixels whose centres have an odd number of the polygon's edges to their left."""
    (x0, y0), (x1, y1) = points.T, np.roll(points, 1, axis=0).T
    centres = np.arange(size[0])[:, None] + 0.5
    rows, edges = np.nonzero((y0 <= centres) != (y1 <= centres))
    crossings = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    changes = np.zeros((size[0], size[1] + 1), bool)
    np.logical_xor.at(changes, (rows, np.ceil(crossings - 0.5).clip(0, size[1]).astype(np.intp)), True)
    inside: Array = np.logical_xor.accumulate(changes[:, :-1], axis=1)
    return inside


def _unpacked(text: str) -> list[int]:
    """Signed numbers in groups of five bits. From the fourth on, each is the change from two before."""
    runs: list[int] = []
    value = shift = 0
    for group in (ord(letter) - 48 for letter in text):
        value, shift = value | (group & 31) << shift, shift + 5
        if shift > 64:
            raise ValueError("a run is too long")
        if not group & 32:
            runs.append(value - (group >> 4 << shift) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
