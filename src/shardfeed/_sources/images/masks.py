"""A mask for each picture, from a file of its own."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._arrays import Batch, BytesArray
from ..._base.errors import SourceError, UsageError, listing
from ..._base.units import counted
from ..._media import IDS, BadImage, decode_image, saving
from ..._media.picture import Size
from ..._schema.specs import Mask, Schema
from ..._storage.files import join
from ..._storage.listing import Listing, list_path
from ..._storage.paths import store_for
from ..base import SourceContext
from .files import ImageFiles
from .names import is_image

# A mask's name commonly adds one of these to its picture's.
_ENDINGS = ("_mask", "-mask", ".mask", "_segmentation", "_seg", "_label", "_gt")


def without_masks(found: Listing, masks_folder: str) -> Listing:
    """Leave the masks out of a listing of pictures. Their folder may lie inside the pictures' one, or be the same."""
    if masks_folder.rstrip("/") != found.store.absolute(found.root or ".").rstrip("/"):
        return found.outside(masks_folder)
    stems = {os.path.splitext(name)[0] for name in found.names}
    mask_stems = {stem + ending for stem in stems for ending in _ENDINGS}
    return found.only(name for name in found.names if os.path.splitext(name)[0] not in mask_stems)


class MaskFiles:
    """The mask of each picture.

    `given` has a path for each, or is a folder in which masks have their pictures' names.
    """

    def __init__(
        self,
        given: str | list[str],
        pictures: ImageFiles,
        root: str | None,
        size: Size | None,
        context: SourceContext,
    ) -> None:
        options = context.storage_options
        store, folder = store_for(given if isinstance(given, str) else root or ".", options)
        self._files = ImageFiles(store, folder, options)
        if isinstance(given, str):
            if (found := list_path(store, folder)).kind != "folder":
                raise SourceError(f"masks= (--masks) names {folder}, which is no folder.")
            self._pair(found, pictures, context.left_out)
        elif len(given) != len(pictures):
            problem = f"There are {len(pictures):,} pictures, but {len(given):,} masks."
            raise UsageError(problem, "They must pair up.")
        else:
            for name in given:
                self._files.add(*self._files.lookup(name))
        self.schema: Schema = {"mask": Mask(size)}
        self.class_names: Mapping[str, tuple[str, ...]] = {}
        self.digest = self._files.digest

    def _pair(self, found: Listing, pictures: ImageFiles, left_out: list[str]) -> None:
        # The masks may lie among the pictures, and no picture is its own mask.
        own = {os.path.normpath(pictures.path(row)) for row in range(len(pictures))}
        masks = [name for name in found.names if is_image(found, name)]
        masks = [name for name in masks if os.path.normpath(join(self._files.root, name)) not in own]
        by_stem: dict[str, list[str]] = {}
        for name in masks:
            by_stem.setdefault(os.path.splitext(name)[0], []).append(name)
        unused, masks_at_hand = dict.fromkeys(masks), set(masks)
        for row in range(len(pictures)):
            stem = os.path.splitext(pictures.name(row))[0]
            stems = [start + ending for start in (stem, os.path.basename(stem)) for ending in ("", *_ENDINGS)]
            names = next(filter(None, map(by_stem.get, stems)), [stem + ".png"])
            if len(names) > 1:
                problem = f"{listing(names)} could each be the mask of {pictures.name(row)}."
                raise SourceError(problem, "Keep one.")
            self._files.add(names[0], found.find(names[0]) if names[0] in masks_at_hand else None)
            unused.pop(names[0], None)
        if len(unused) == len(masks):
            raise SourceError(
                f"No mask has the name of a picture, such as {pictures.name(0)}. The masks are: {listing(masks, 3)}.",
                "Pass a list of (picture, mask) paths.",
            )
        if unused:  # One folder often holds the masks of all splits.
            left_out.append(
                f"{counted(len(unused), 'mask')} that no picture is named like: {listing(unused, 5)}"
            )

    def of(self, row: int, own: Size, size: Size) -> Mapping[str, object]:
        """Give one picture's mask, scaled from its `own` upright size to `size`, or raise `BadImage`."""
        try:
            data = self._files.read(row)
            if (found := saving.size_of(data, upright=True)) != own:
                raise BadImage(
                    f"it is {found[0]} by {found[1]} pixels, and the picture is {own[0]} by {own[1]}"
                )
            ids = decode_image(data, size, IDS, upright=True)
            if ids.min() < 0 or ids.max() > np.iinfo(np.uint16).max:
                raise BadImage("its ids are outside 0 to 65,535")
            return {"mask": saving.as_png(ids if ids.dtype == np.uint8 else ids.astype(np.uint16))}
        except BadImage as error:
            raise BadImage(f"its mask {self._files.path(row)}: {error}") from None

    def columns(self, records: Sequence[Mapping[str, Any]]) -> Batch:
        """Join what `of` gave for several pictures into a batch."""
        return {"mask": BytesArray.from_list(record["mask"] for record in records)}
