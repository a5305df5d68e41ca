"""Checking, resizing and storing image files as the rows of a conversion."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._arrays import Array, Batch, BytesArray, offsets_of, shaped_rows
from ..._base.errors import SourceError
from ..._base.progress import Progress
from ..._base.threads import raise_if_stopped, run_in_order
from ..._base.units import counted
from ..._media import CHANNELS, PLAIN, STORED, BadImage, contents, decode_image, saving
from ..._media.contents import Depth
from ..._media.pillow import count_pixels, format_of
from ..._schema.spec import changed
from ..._schema.specs import Boxes, Image, Mask, Raw, Spec, spec_for
from ..._storage.listing import Listing
from ..base import JOB_BYTES, Source, SourceContext, SourceRows, fingerprint_of, job_spans
from .coco import Coco
from .find import find_images
from .masks import MaskFiles
from .options import ImageOptions

# Tiny files cost time rather than bytes, and a short job keeps all threads busy and the progress moving.
_LEAST_ROW_BYTES = JOB_BYTES // 128
_RECORD_OVERHEAD = 100
# These are the typical sizes of photographs, as a share of their pixels.
_PACKED_SHARE = {"raw": 1.0, "png": 0.6, "jpeg": 0.2, "auto": 0.2}

_CLASSLESS = "it is in no class's folder (for no classes, pass labels=False or --no-labels)"
_checking = threading.Lock()


class ImageSource(Source):
    """Image files as rows. Every file is decoded on its way in, so that none fails later, in training."""

    checks_files = True
    naming_feature = "path"

    def __init__(self, options: ImageOptions, context: SourceContext, listed: Listing | None = None) -> None:
        found = find_images(options, context, listed)
        self.name, self._files, self._labels, classes = found.name, found.files, found.labels, found.classes
        self._classless, self._columns = found.classless, found.columns
        self.rows = len(self._files)
        self._context = context
        self._kept_depth = self._first_depth() if options.mode is None and options.store != "jpeg" else None
        mode = STORED if self._kept_depth else options.mode
        self._spec = Image(options.size, mode, upright=True)
        self._mode = mode or PLAIN
        self._keep_aspect = options.keep_aspect
        unchanged = options.size is None or (mode == STORED and not options.keep_aspect)
        self._store = "original" if options.store == "auto" and unchanged else options.store
        self._quality = options.quality
        self._skip = options.on_error == "skip"
        self._passed = np.zeros(self.rows, bool)
        self._failure: str | None = None

        size = None if options.keep_aspect else options.size
        channels = CHANNELS.get(self._mode, 3)
        deep = self._store == "raw" and mode == STORED
        self._dtype = self._first_dtype() if deep else np.dtype("uint8")
        self._shape = (*size, channels) if size and mode != STORED else None
        self.schema = {"image": Image(size, mode, upright=self._store == "original")}
        if self._store == "raw":
            ragged = Raw(self._dtype, shape_from="image/shape")
            self.schema["image"] = spec_for(self._dtype, self._shape) if self._shape else ragged
        self._annotations: Coco | MaskFiles | None = found.coco
        if options.masks is not None:
            self._annotations = MaskFiles(options.masks, self._files, options.root, size, context)
        elif found.masks:
            self._annotations = MaskFiles(list(found.masks), self._files, self._files.root, size, context)
        if self._labels is not None:
            self.schema["label"] = spec_for(np.dtype("int64"))
        self.schema["path"] = spec_for(str)
        self.class_names = {} if classes is None else {"label": classes}
        labels = None if self._labels is None else hashlib.sha256(self._labels.tobytes()).digest()
        settings = self._spec, self._store, self._quality, self._skip
        more_facts: list[object] = ["keep_aspect"] if options.keep_aspect else []
        if self._annotations is not None:
            self.schema |= {
                name: self._placed_on_image(spec) for name, spec in self._annotations.schema.items()
            }
            self.class_names = {**self.class_names, **self._annotations.class_names}
            more_facts.append(self._annotations.digest)
        if self._columns is not None:
            self.schema |= self._columns.schema
            more_facts.append(self._columns.digest)
        self.fingerprint = fingerprint_of([], self._files.digest, labels, classes, settings, *more_facts)
        self._estimate_sizes(options, channels)

    def _estimate_sizes(self, options: ImageOptions, channels: int) -> None:
        """Work out the mean size of a record, which plans the shards, and each row's load, which cuts the jobs."""
        sizes = self._files.sizes()
        if self._store == "original":
            stored = sizes
        else:
            pixels = np.full(self.rows, math.prod(options.size)) if options.size else self._count_pixels()
            stored = (pixels * channels * _PACKED_SHARE[self._store]).astype(np.int64)
        self._record_bytes = float(stored.mean()) + _RECORD_OVERHEAD
        # For each row, this has the bytes that the rows before it take, as files or as output.
        self._load = offsets_of(np.maximum(np.maximum(sizes, stored), _LEAST_ROW_BYTES))

    def _placed_on_image(self, spec: Spec) -> Spec:
        """Tie masks and boxes to their image, at the size that it is read at.

        Raw pixels do not show that they are a picture, so masks and boxes name them.
        """

        def placed(one: Spec) -> Spec:
            if not isinstance(one, Mask | Boxes):
                return one
            if self._store == "raw":
                return replace(one, of="image")
            if isinstance(one, Boxes) and not self._keep_aspect:
                return replace(one, drawn_at=self._spec.size)
            return one

        return changed(spec, placed)

    def record_bytes(self) -> float:
        return self._record_bytes

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        return (functools.partial(self._convert, rows) for rows in self._job_rows(start, stop))

    def _job_rows(self, start: int, stop: int) -> Iterator[range]:
        load = self._load
        return itertools.starmap(
            range, job_spans(start, stop, int(load[-1]) // self.rows, lambda a, b: load[b] - load[a])
        )

    def _count_pixels(self) -> Array:
        """Read each file's count of pixels from its header. Its size does not tell how much memory those take."""

        def count(row: int) -> int:
            try:
                with self._files.file(row).open() as stream:
                    return count_pixels(stream)
            except (BadImage, SourceError):
                return 0  # Converting it will say why.

        found = np.zeros(self.rows, np.int64)
        jobs = (functools.partial(count, row) for row in range(self.rows))
        with Progress("Measuring", self.rows, "images", self._context.progress) as progress:
            for row, pixels in enumerate(run_in_order(jobs, self._context.threads)):
                found[row] = pixels
                progress.advance(1)
        return found

    def _each(self, rows: range, work: Callable[[bytes], Any]) -> tuple[dict[int, Any], list[str]]:
        """Give, by row, what `work` makes of each readable file and its annotations, and a line about each other
        file.
        """
        results, faults = {}, []
        for row, data in zip(rows, self._files.read_all(rows), strict=True):
            try:
                if isinstance(data, BadImage):
                    raise data
                if row in self._classless:
                    raise BadImage(_CLASSLESS)
                results[row] = work(data), self._annotated(row, data)
            except BadImage as error:
                faults.append(f"{self._files.path(row)}: {error}")
        return results, faults

    def _convert(self, rows: range) -> SourceRows:
        if self._failure is not None:
            raise SourceError(self._failure)
        stored, faults = self._each(rows, self._stored)
        self._passed[list(stored)] = True
        if faults and not self._skip:
            raise self._all_faults(faults)
        columns: Batch = {"image": self._column([image for image, _ in stored.values()])}
        if self._annotations is not None:
            columns |= self._annotations.columns([annotations for _, annotations in stored.values()])
        if self._labels is not None:
            columns["label"] = self._labels[list(stored)]
        columns["path"] = self._files.texts(stored)
        described = SourceRows() if self._columns is None else self._columns.take(list(stored))
        return SourceRows(columns | described.columns, described.present, faults)

    def _first_depth(self) -> Depth | None:
        """Give the depth of the first image that can be read, if it has more bits or bands than RGB shows."""
        for row in range(self.rows):
            with contextlib.suppress(BadImage):
                return contents.depth_to_keep(self._files.read(row))
        return None

    def _first_dtype(self) -> np.dtype[Any]:
        for row in range(self.rows):
            with contextlib.suppress(BadImage):
                dtype: np.dtype[Any] = decode_image(self._files.read(row), mode=STORED).dtype
                return dtype
        return np.dtype("uint8")

    def _size_for(self, data: bytes) -> tuple[int, int] | None:
        if self._spec.size and self._keep_aspect:
            return saving.covering(saving.size_of(data, upright=True), self._spec.size)
        return self._spec.size

    def _annotated(self, row: int, data: bytes) -> Mapping[str, object]:
        if self._annotations is None:
            return {}
        own = saving.size_of(data, upright=True)
        return self._annotations.of(row, own, self._size_for(data) or own)

    def _checked(self, data: bytes) -> bytes:
        """Decode a file to check it, and give it back.

        At the smallest scale a JPEG is still read to its end, but cheaply.
        """
        self._decoded(data, (1, 1))
        return data

    def _decoded(self, data: bytes, size: tuple[int, int] | None) -> Array:
        if self._kept_depth:
            contents.expect_depth(data, self._kept_depth)
        return decode_image(data, size, self._mode, upright=True)

    def _stored(self, data: bytes) -> bytes | Array:
        if self._store == "original":
            return self._checked(data)
        pixels = self._decoded(data, self._size_for(data))
        if self._store == "raw":
            if not np.can_cast(pixels.dtype, self._dtype):
                wanted = f"with store='raw' must fit the first image's {self._dtype}"
                raise BadImage(f"it holds {pixels.dtype}, and {wanted}")
            return pixels
        lossy = self._store == "jpeg"
        if self._store == "auto":
            lossy = format_of(data) == "JPEG" and self._mode in (PLAIN, "RGB", "L")
        return saving.as_jpeg(pixels, self._quality) if lossy else saving.as_png(pixels)

    def _column(self, images: list[Any]) -> Any:
        if self._store != "raw":
            return BytesArray.from_list(images)
        flat = np.concatenate([np.empty(0, self._dtype), *(image.reshape(-1) for image in images)])
        if self._shape is not None:
            return flat.reshape(len(images), *self._shape)
        return shaped_rows(flat, np.array([image.shape for image in images], np.int64).reshape(-1, 3))

    def _all_faults(self, known: list[str]) -> SourceError:
        """Check every image that has not been converted, so that one run finds all that need mending."""

        def check(rows: range) -> tuple[int, list[str]]:
            return len(rows), [] if self._passed[rows].all() else self._each(rows, self._checked)[1]

        with _checking:
            if self._failure is None:
                faults: list[str] = []
                jobs = (functools.partial(check, rows) for rows in self._job_rows(0, self.rows))
                with Progress("Checking the rest", self.rows, "images", self._context.progress) as progress:
                    for count, found in run_in_order(jobs, self._context.threads):
                        faults += found
                        progress.advance(count)
                        raise_if_stopped()
                listed = set(faults)
                faults += [fault for fault in known if fault not in listed]
                self._failure = (
                    f"{counted(len(faults), 'image')} of the {self.rows:,} in {self.name} cannot be used:\n"
                    + "".join(f"  {fault}\n" for fault in faults)
                    + "Mend or remove them, or leave them out with on_error='skip' (--on-error skip)."
                )
            return SourceError(self._failure)
