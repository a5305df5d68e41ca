"""Checking, resizing and storing image files as the rows of a conversion."""

from __future__ import annotations

import functools
import hashlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import simplejpeg

from ..._arrays import Array, Batch, BytesArray, shaped_rows
from ..._base.errors import SourceError
from ..._base.progress import Progress
from ..._base.threads import raise_if_stopped, run_in_order
from ..._base.units import counted
from ..._media import BadImage, decode_image
from ..._media.pillow import count_pixels, format_of
from ..._schema.specs import IMAGE_CHANNELS, Image, Raw, spec_for
from ..base import JOB_BYTES, Source, SourceContext, SourceRows, fingerprint_of
from ..declared import as_png
from .find import find_images
from .options import ImageFolder

# Tiny files cost time rather than bytes, and a short job keeps all threads busy and the progress moving.
_LEAST_ROW_BYTES = JOB_BYTES // 128
_RECORD_OVERHEAD = 100
_LONGEST_JPEG_SIDE = 65_500
# Typical sizes of photographs, as a share of their pixels.
_PACKED_SHARE = {"raw": 1.0, "png": 0.6, "jpeg": 0.2, "auto": 0.2}

_checking = threading.Lock()


class ImageSource(Source):
    def __init__(self, options: ImageFolder, context: SourceContext) -> None:
        self.name, self._files, self._labels, classes, self._classless = find_images(options, context)
        self.rows = len(self._files)
        self._context = context
        self._spec = Image(options.size, options.mode, upright=True)
        self._store = "original" if options.store == "auto" and options.size is None else options.store
        self._quality = options.quality
        self._skip = options.on_error == "skip"
        self._passed = np.zeros(self.rows, bool)
        self._failure: str | None = None

        channels = IMAGE_CHANNELS[options.mode]
        self.schema = {"image": Image(options.size, options.mode, upright=self._store == "original")}
        if self._store == "raw":
            ragged = Raw("uint8", shape_from="image/shape")
            self.schema["image"] = (
                spec_for(np.dtype("uint8"), (*options.size, channels)) if options.size else ragged
            )
        if self._labels is not None:
            self.schema["label"] = spec_for(np.dtype("int64"))
        self.schema["path"] = spec_for(str)
        self.class_names = {} if classes is None else {"label": classes}
        labels = None if self._labels is None else hashlib.sha256(self._labels.tobytes()).digest()
        settings = self._spec, self._store, self._quality, self._skip
        self.fingerprint = fingerprint_of([], self._files.digest, labels, classes, settings)

        sizes = self._files.sizes()
        if self._store == "original":
            stored = sizes
        else:
            pixels = np.full(self.rows, math.prod(options.size)) if options.size else self._count_pixels()
            stored = (pixels * channels * _PACKED_SHARE[self._store]).astype(np.int64)
        self._record_bytes = float(stored.mean()) + _RECORD_OVERHEAD
        # The bytes that the rows up to each one take, as files or as output.
        self._load = np.cumsum(np.maximum(np.maximum(sizes, stored), _LEAST_ROW_BYTES))

    def record_bytes(self) -> float:
        return self._record_bytes

    def jobs(self, start: int, stop: int) -> Iterator[Callable[[], SourceRows]]:
        return (functools.partial(self._convert, rows) for rows in self._stretches(start, stop))

    def _stretches(self, start: int, stop: int) -> Iterator[range]:
        while start < stop:
            before = self._load[start - 1] if start else 0
            end = int(np.searchsorted(self._load, before + JOB_BYTES, "right"))
            end = min(max(end, start + 1), stop)
            yield range(start, end)
            start = end

    def _count_pixels(self) -> Array:
        """A file's size does not tell how much memory its pixels take, but its header does."""

        def count(row: int) -> int:
            try:
                with self._files.file(row).open() as stream:
                    return count_pixels(stream)
            except (BadImage, SourceError):
                return 0  # Converting it will say why.

        def counts(start: int) -> list[int]:
            return [count(row) for row in range(start, min(start + 64, self.rows))]

        found: list[int] = []
        jobs = (functools.partial(counts, start) for start in range(0, self.rows, 64))
        with Progress("Measuring", self.rows, "images", self._context.progress) as progress:
            for part in run_in_order(jobs, self._context.threads):
                found += part
                progress.advance(len(part))
        return np.array(found, np.int64)

    def _each(self, rows: range, work: Callable[[bytes], Any]) -> tuple[dict[int, Any], list[str]]:
        """What `work` makes of each readable file, by row, and a line about each of the others."""
        results, faults = {}, []
        for row, data in zip(rows, self._files.read_all(rows), strict=True):
            try:
                if isinstance(data, BadImage):
                    raise data
                if row in self._classless:
                    raise BadImage(
                        "it is in no class's folder (for no classes, pass labels=False or --no-labels)"
                    )
                results[row] = work(data)
            except BadImage as error:
                faults.append(f"{self._files.display(self._files.name(row))}: {error}")
        return results, faults

    def _convert(self, rows: range) -> SourceRows:
        if self._failure is not None:
            raise SourceError(self._failure)
        stored, faults = self._each(rows, self._stored)
        self._passed[list(stored)] = True
        if faults and not self._skip:
            raise self._all_faults(faults)
        columns: Batch = {"image": self._column(list(stored.values()))}
        if self._labels is not None:
            columns["label"] = self._labels[list(stored)]
        columns["path"] = self._files.texts(stored)
        return SourceRows(columns, skipped=faults)

    def _checked(self, data: bytes) -> bytes:
        """At the smallest scale, a JPEG is still read to its end, but its pixels cost little."""
        decode_image(data, (1, 1), "RGB" if self._spec.mode == "RGBA" else self._spec.mode)
        return data

    def _stored(self, data: bytes) -> bytes | Array:
        if self._store == "original":
            return self._checked(data)
        pixels = decode_image(data, self._spec.size, self._spec.mode, upright=True)
        if self._store == "raw":
            return pixels
        lossy = self._store == "jpeg"
        if self._store == "auto":
            lossy = format_of(data) == "JPEG" and self._spec.mode != "RGBA"
        return _as_jpeg(pixels, self._quality) if lossy else as_png(pixels)

    def _column(self, images: list[Any]) -> Any:
        if self._store != "raw":
            return BytesArray.from_list(images)
        flat = np.concatenate([np.empty(0, np.uint8), *(image.reshape(-1) for image in images)])
        if self._spec.size is not None:
            return flat.reshape(len(images), *self._spec.size, IMAGE_CHANNELS[self._spec.mode])
        return shaped_rows(flat, np.array([image.shape for image in images], np.int64).reshape(-1, 3))

    def _all_faults(self, known: list[str]) -> SourceError:
        """Check every image that has not been converted, so that one run finds all that need mending."""

        def check(rows: range) -> tuple[int, list[str]]:
            return len(rows), [] if self._passed[rows].all() else self._each(rows, self._checked)[1]

        with _checking:
            if self._failure is None:
                faults: list[str] = []
                jobs = (functools.partial(check, rows) for rows in self._stretches(0, self.rows))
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


def _as_jpeg(pixels: Array, quality: int) -> bytes:
    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise BadImage("it is too long for a JPEG, so it needs store='png' (--store png)")
    if pixels.shape[2] == 1:
        return bytes(simplejpeg.encode_jpeg(pixels, quality, "GRAY", "Gray"))
    # At high quality, halving the colour's resolution would be the largest loss by far.
    return bytes(simplejpeg.encode_jpeg(pixels, quality, "RGB", "444" if quality >= 90 else "420"))
