"""Decodes batches of images of any format. The core takes ordinary JPEGs and small PNGs; the rest go one by one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from .. import _core
from .._arrays import Array, BytesArray, RaggedArray, shaped_rows
from .._base.errors import RowError
from .._base.units import GiB
from . import cuts, jpeg, pillow, stored
from .painting import Canvas, Painting, paint
from .picture import CHANNELS, MOST_PIXELS, PLAIN, BadImage, Data, Size, is_transposed, stored_size, turned

# In these two modes, values are neither converted nor scaled.
STORED = "stored"
IDS = "ids"

# Decoding at a smaller scale averages squares, which aliases. With this much shrinking still to do, the result
# stays within a grey level of resizing the whole picture.
_LEAST_STEP_LEFT = 3
# Photographs have far fewer pixels for each byte of their files. A header that claims more may be damaged.
_MOST_TRUSTED_PIXELS_A_BYTE = 32
_MOST_TRUSTED_BATCH_BYTES = GiB
# These are the columns that `_core.jpeg_headers` gives.
_HEIGHT, _WIDTH, _ORIENTATION, _MAY_BE_WHOLE, _SCANS = range(5)


def decode_images(
    strings: BytesArray,
    size: Size | None = None,
    mode: str = PLAIN,
    upright: bool = False,
    drops_alpha: bool = False,
) -> Array | RaggedArray:
    """Decode files to (n, height, width, channels) with a `size`, and otherwise to rows with their own shapes.

    `IDS` has no channel axis. `STORED` always gives rows, whose channels may differ.
    """
    files = EncodedFrames(strings, mode, upright, drops_alpha)
    if mode not in CHANNELS:
        pictures = [files.decoded(frame, size) for frame in range(len(files))]
        shapes = np.array([pixels.shape for pixels in pictures], np.int64).reshape(-1, 3)
        if mode == STORED:
            return shaped_rows(joined(pictures), shapes)
        return joined(pictures).reshape(-1, *size) if size else shaped_rows(joined(pictures), shapes[:, :2])
    if size is not None:
        return files.stretched(size)
    axes = files.whole()
    shapes = np.column_stack([axes[..., cuts.LENGTH].astype(np.int64), np.full(len(axes), CHANNELS[mode])])
    return shaped_rows(files.painted([Painting(axes)])[0], shapes)


def decode_image(
    data: Data, size: Size | None = None, mode: str = PLAIN, upright: bool = False, drops_alpha: bool = False
) -> Array:
    """Decode one file as `decode_images` would, but always with a channel axis. A bad file raises `BadImage`."""
    if mode not in CHANNELS:
        picture = stored.decode_ids(data, upright) if mode == IDS else stored.decode(data, upright)
        pixels = turned(picture.pixels, picture.orientation)
        if size is None or size == pixels.shape[:2]:
            return np.ascontiguousarray(pixels)
        axes = cuts.stretching(pixels.shape[:2], size)
        return cuts.nearest(pixels, axes, 0) if mode == IDS else cuts.blended(pixels, axes)
    if data[:3] == jpeg.START:
        picture = jpeg.decode(data, mode, upright, size=size)
    else:
        picture = pillow.decode(data, mode, upright, size, drops_alpha)
    pixels = picture.pixels
    if size is not None:
        pixels = np.empty((*stored_size(size, picture.orientation), CHANNELS[mode]), np.uint8)
        _core.resize([(picture.pixels, float(picture.height), float(picture.width), pixels)])
    return np.ascontiguousarray(turned(pixels, picture.orientation))


def header(data: Data, upright: bool) -> tuple[Size, int]:
    """Return a file's size as stored, and its EXIF orientation."""
    if data[:3] == jpeg.START:
        return jpeg.header(data, upright)
    return pillow.header(data, upright)


def sizes_of(strings: BytesArray, upright: bool) -> Array:
    """Return the height and width that each file decodes to, from its header. A bad file raises `RowError`."""
    return EncodedFrames(strings, PLAIN, upright).whole()[..., cuts.LENGTH].astype(np.int64)


def joined(frames: Sequence[Array]) -> Array:
    """Return the frames' values end to end, in a type that holds them all."""
    return np.concatenate([frame.reshape(-1) for frame in frames] or [np.empty(0, np.uint8)])


class EncodedFrames:
    """Frames that are still their files' bytes. For a bad file, methods raise `fault(frame, problem, advice)`."""

    def __init__(
        self,
        strings: BytesArray,
        mode: str,
        upright: bool,
        drops_alpha: bool = False,
        fault: Callable[[int, str, str], RowError] = RowError,
    ) -> None:
        self._data = np.ascontiguousarray(strings.data)
        self._offsets = np.ascontiguousarray(strings.offsets)
        self.mode = mode
        self._upright = upright
        self._drops_alpha = drops_alpha
        self._fault = fault
        self.channels = CHANNELS.get(mode, 1)
        self.dtype = np.dtype(np.uint8)  # Masks may turn out wider.

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @contextlib.contextmanager
    def _file(self, frame: int) -> Iterator[Data]:
        try:
            yield self._data[self._offsets[frame] : self._offsets[frame + 1]].data
        except BadImage as error:
            advice = "To get the bytes undecoded, read it as sf.Fixed('bytes')."
            raise self._fault(frame, f"{error}.", advice) from None

    @functools.cached_property
    def _headers(self) -> tuple[Array, Array, Array]:
        """The sizes as stored, the orientations, and which frames are JPEGs.

        A frame that is left to Pillow counts as a single pixel, until `whole` reads its header.
        """
        fields = _core.jpeg_headers(self._data, self._offsets).reshape(-1, 5)
        pixels = fields[:, _HEIGHT] * fields[:, _WIDTH]
        is_jpeg = (fields[:, _MAY_BE_WHOLE] == 1) & (pixels > 0) & (pixels <= MOST_PIXELS)
        sizes = np.where(
            is_jpeg[:, None], fields[:, _HEIGHT : _WIDTH + 1], np.maximum(self._small_pngs[0], 1)
        )
        orientations = np.where(is_jpeg & self._upright, fields[:, _ORIENTATION], 1)
        return sizes, orientations, is_jpeg

    @functools.cached_property
    def _small_pngs(self) -> tuple[Array, Array]:
        """The sizes of the PNGs that the core decodes, and which frames those are."""
        sizes = _core.small_png_sizes(self._data, self._offsets).reshape(-1, 2)
        return sizes, sizes[:, 0] > 0

    def decoded(self, frame: int, size: Size | None = None) -> Array:
        with self._file(frame) as data:
            return decode_image(data, size, self.mode, self._upright, self._drops_alpha)

    def frames(self) -> Iterator[Array]:
        """Yield each decoded frame, without the mirroring of its orientation, which the axes from `whole` hold."""
        for frame, (down, across) in enumerate(cuts.REVERSALS[self._headers[1]]):
            yield self.decoded(frame)[:: -1 if down else 1, :: -1 if across else 1]

    def stretched(self, size: Size) -> Array:
        """Decode all frames to one size, as (frames, height, width, channels)."""
        sizes, orientations, is_jpeg = self._headers
        axes = cuts.whole(sizes, orientations)
        axes[..., cuts.STEP] = axes[..., cuts.LENGTH] / size
        axes[..., cuts.LENGTH] = size
        canvas = Canvas(Painting(axes), self.channels)
        batch = canvas.bytes.reshape(len(self), *size, self.channels)
        shrinks = np.where(is_jpeg, jpeg.shrinks(sizes, axes[..., cuts.STEP].min(axis=1)), 1)
        for frame in self._paint_in_the_core([canvas], shrinks):
            batch[frame] = self.decoded(frame, size)
        return batch

    def whole(self) -> Array:
        """Return the axes (see cuts.py) that give all of each frame. Only the headers are read."""
        sizes, orientations, is_jpeg = self._headers
        for frame in np.flatnonzero(~(is_jpeg | self._small_pngs[1])).tolist():
            with self._file(frame) as data:
                sizes[frame], orientations[frame] = header(data, self._upright)
        return cuts.whole(sizes, orientations)

    def painted(self, paintings: Sequence[Painting]) -> list[Array]:
        """Return the bytes of a batch for each painting, whose axes came from `whole`. Each file is decoded once."""
        sizes, orientations, is_jpeg = self._headers
        shrinks = np.ones(len(self), np.int64)
        if all(painting.interpolation != "nearest" for painting in paintings):
            steps = [painting.axes[:, axis, cuts.STEP] for painting in paintings for axis in (0, 1)]
            shrinks = np.where(is_jpeg, jpeg.shrinks(sizes, np.min(steps, axis=0) / _LEAST_STEP_LEFT), 1)
        for painting in paintings:
            self._check_oversized_files(painting.axes)
        canvases = [Canvas(painting, self.channels) for painting in paintings]
        for frame in self._paint_in_the_core(canvases, shrinks):
            with self._file(frame) as data:
                if is_jpeg[frame]:
                    picture = jpeg.decode(data, self.mode, self._upright, shrink=int(shrinks[frame]))
                else:
                    picture = pillow.decode(data, self.mode, self._upright, None, self._drops_alpha)
                if picture.pixels.shape[:2] != tuple(-(-sizes[frame] // shrinks[frame])):
                    raise BadImage("its headers disagree about its size")
            pixels = np.ascontiguousarray(picture.pixels).reshape(-1)
            size = np.array(picture.pixels.shape[:2])
            transposed = is_transposed(orientations[frame])
            alone = slice(frame, frame + 1)
            paint(canvases, pixels, 0, len(pixels), size, transposed, shrinks[frame], alone)
        return [canvas.bytes for canvas in canvases]

    def _check_oversized_files(self, axes: Array) -> None:
        """Before memory is taken for a very large batch, decode alone each file that claims too many pixels."""
        pixels = axes[:, 0, cuts.LENGTH] * axes[:, 1, cuts.LENGTH]
        if pixels.sum() * self.channels > _MOST_TRUSTED_BATCH_BYTES:
            for frame in np.flatnonzero(pixels > _MOST_TRUSTED_PIXELS_A_BYTE * np.diff(self._offsets)):
                self.decoded(int(frame), (1, 1))

    def _paint_in_the_core(self, canvases: Sequence[Canvas], shrinks: Array) -> list[int]:
        """Paint the frames that the core can decode, and return the numbers of the others."""
        _, orientations, is_jpeg = self._headers
        starts = self._offsets[:-1]
        # The others count as empty.
        stops = np.where(is_jpeg | self._small_pngs[1], self._offsets[1:], starts)
        return paint(canvases, self._data, starts, stops, None, is_transposed(orientations), shrinks)
