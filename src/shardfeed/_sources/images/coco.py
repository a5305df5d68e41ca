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
from ..._schema.specs import Schema, VarLen, spec_for
from ..._schema.specs.mask import Mask
from ..._storage.files import File

_LISTS = {"boxes": "float32", "labels": "int64", "area": "float32", "iscrowd": "bool"}
_READ = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"}
_MOST_CATEGORY_ID = 1_000_000
_MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


def is_coco(file: File) -> bool:
    """From its two ends, since the lists between them can be long."""
    if not file.name.lower().endswith(".json"):
        return False
    reach = min(file.size, MiB)
    start, end = file.read(0, reach), file.read(file.size - reach, reach)
    signs = rb'"(images|annotations)"\s*:\s*\[', rb'"categories"\s*:\s*\[', rb'"(file_name|category_id)"'
    return start.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"{" and all(re.search(s, start + end) for s in signs)


class Coco:
    """Labels are the categories' own ids, which may have gaps."""

    def __init__(self, file: File) -> None:
        self.digest = hashlib.sha256(file.identity.encode(errors="surrogateescape")).digest()
        try:
            stored = load_json(file.read(0, file.size))
            self._images = stored["images"]
            self.paths = [str(image["file_name"]) for image in self._images]
            self._categories = {
                int(category["id"]): str(category["name"]) for category in stored["categories"]
            }
            self._objects: dict[object, list[dict[str, Any]]] = {image["id"]: [] for image in self._images}
            annotations = stored.get("annotations", [])
            if len(self._objects) < len(self._images):
                raise ValueError("two images have one id")
            if not all(0 <= number <= _MOST_CATEGORY_ID for number in self._categories):
                raise ValueError(f"a category's id is outside 0 to {_MOST_CATEGORY_ID:,}")
            for annotation in annotations:
                if (
                    annotation["image_id"] not in self._objects
                    or annotation["category_id"] not in self._categories
                ):
                    raise ValueError(
                        f"annotation {annotation.get('id')} has an image or category that is not listed"
                    )
                self._objects[annotation["image_id"]].append(annotation)
        except _MALFORMED as error:
            found = f"{error} is missing" if isinstance(error, KeyError) else error
            raise SourceError(f"{file.path} is not COCO's JSON for objects: {found}.") from None
        if others := sorted({key for annotation in annotations for key in annotation} - _READ):
            warn(f"Left out these fields of the annotations in {file.path}: {listing(others)}.")
        self._numbered = all(type(image["id"]) is int for image in self._images)
        self.schema: Schema = {"image_id": spec_for("int64" if self._numbered else str)}
        self.schema |= {
            name: spec_for(dtype, (None, 4) if name == "boxes" else (None,)) for name, dtype in _LISTS.items()
        }
        if any(annotation.get("segmentation") for annotation in annotations):
            self.schema["masks"] = VarLen(Mask())
        names = (
            self._categories.get(number, f"({number})")
            for number in range(max(self._categories, default=-1) + 1)
        )
        self.class_names: Mapping[str, tuple[str, ...]] = {"labels": tuple(names)}

    def of(self, row: int, own: Size, size: Size) -> Mapping[str, object]:
        image = self._images[row]
        objects, scale = self._objects[image["id"]], np.divide(size, own)[::-1]
        if (claimed := (image.get("height", own[0]), image.get("width", own[1]))) != own:
            raise BadImage(
                f"upright it is {own[0]} by {own[1]} pixels, and the JSON says {claimed[0]} by {claimed[1]}"
            )
        try:
            boxes = np.array([one["bbox"] for one in objects], np.float64).reshape(len(objects), 2, 2)
            areas = [one.get("area", box[1].prod()) for one, box in zip(objects, boxes, strict=True)]
            record = {
                "image_id": image["id"],
                "boxes": (boxes.cumsum(axis=1) * scale).reshape(-1, 4),
                "labels": np.array([one["category_id"] for one in objects]),
                "area": np.array(areas, np.float64) * scale.prod(),
                "iscrowd": np.array([bool(one.get("iscrowd")) for one in objects]),
            }
            if "masks" in self.schema:
                record["masks"] = [
                    saving.as_png(_mask(one.get("segmentation") or [], own, size)) for one in objects
                ]
        except _MALFORMED as error:
            raise BadImage(f"one of its annotations is malformed ({type(error).__name__}: {error})") from None
        return record

    def columns(self, records: Sequence[Mapping[str, Any]]) -> Batch:
        offsets, ids = (
            offsets_of([len(record["labels"]) for record in records]),
            [r["image_id"] for r in records],
        )
        texts = BytesArray.from_list(map(str, ids))
        columns: Batch = {
            "image_id": np.array(ids, np.int64)
            if self._numbered
            else BytesArray(texts.data, texts.offsets, str)
        }
        for name, dtype in _LISTS.items():
            none = np.zeros((0, 4) if name == "boxes" else 0)
            columns[name] = RaggedArray(
                np.concatenate([none, *(r[name] for r in records)]).astype(dtype), offsets
            )
        if "masks" in self.schema:
            columns["masks"] = RaggedArray(
                BytesArray.from_list(m for r in records for m in r["masks"]), offsets
            )
        return columns


def _mask(segmentation: Any, own: Size, size: Size) -> Array:
    if not isinstance(segmentation, dict):
        mask = np.zeros(size, bool)
        for polygon in segmentation:
            mask |= _inside(np.array(polygon, np.float64).reshape(-1, 2) * np.divide(size, own)[::-1], size)
        return mask[..., None]
    counts = segmentation["counts"]
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if tuple(segmentation["size"]) != own or sum(runs.tolist()) != own[0] * own[1] or (runs < 0).any():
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
