"""Random changes to each image of a batch."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays import Array, RaggedArray, dense_if_uniform
from .._arrays.plain import as_column
from .._base.errors import SchemaError, UsageError, whole_number
from .base import BatchTransform


@dataclass(frozen=True)
class RandomFlip(BatchTransform):
    """Mirrors each image left to right, or with `vertical` top to bottom, with a chance of a half.

    Several features, such as an image and its mask, flip together. Without `rng`, nothing is flipped.
    """

    _: KW_ONLY
    vertical: bool = False

    def _check_options(self) -> None:
        self._set(vertical=bool(self.vertical))

    def _column(self, column: Any, rng: np.random.Generator | None, shared: dict[str, Any]) -> Any:
        images, _ = _images(column)
        if rng is None:
            return images
        if "chosen" not in shared:
            shared["chosen"] = rng.random(len(images)) < 0.5
        chosen, axis = shared["chosen"], 0 if self.vertical else 1
        if len(chosen) != len(images):
            raise SchemaError(f"it has {len(images):,} images, but {self.features[0]!r} has {len(chosen):,}.")
        if isinstance(images, RaggedArray):
            flipped: Any = RaggedArray(np.array(images.values), images.offsets, images.shapes)
            for row in np.flatnonzero(chosen):
                flipped[row][...] = np.flip(images[row], axis)
        else:
            flipped = images.copy()
            flipped[chosen] = np.flip(images[chosen], axis + 1)
        return flipped


@dataclass(frozen=True)
class RandomCrop(BatchTransform):
    """Cuts `size`, or (height, width), from a random place in each image, after `padding` it with zeros.

    Several features, such as an image and its mask, are cut at one place. Without `rng`, that is the centre.
    """

    size: Any
    _: KW_ONLY
    padding: int = 0

    def _check_options(self) -> None:
        size = (self.size, self.size) if np.ndim(self.size) == 0 else tuple(self.size)
        if len(size) != 2:
            raise UsageError(f"size must be (height, width), not {self.size!r}.")
        self._set(size=tuple(whole_number("size", side, 1) for side in size))
        self._set(padding=whole_number("padding", self.padding, 0))

    def _column(self, column: Any, rng: np.random.Generator | None, shared: dict[str, Any]) -> Any:
        images, sizes = _images(column)
        slack = sizes + 2 * self.padding - self.size
        if (short := (slack < 0).any(axis=1)).any():
            found = tuple(sizes[short.argmax()].tolist())
            raise SchemaError(f"cannot cut {self.size} from an image of {found}. Resize it, or add padding.")
        if not np.array_equal(shared.setdefault("sizes", sizes), sizes):
            raise SchemaError(f"its images differ in size or number from those of {self.features[0]!r}.")
        if "corners" not in shared:
            shared["corners"] = slack // 2 if rng is None else rng.integers(slack + 1)
        corners = shared["corners"]
        if not isinstance(images, RaggedArray):
            return self._cut(images, corners)
        cuts = [
            self._cut(image[None], corner[None])[0] for image, corner in zip(images, corners, strict=True)
        ]
        return as_column(cuts) if cuts else np.zeros((0, *self.size), images.dtype)

    def _cut(self, images: Array, corners: Array) -> Array:
        if not len(images):
            return np.zeros((0, *self.size, *images.shape[3:]), images.dtype)
        if self.padding:
            images = np.pad(images, [(self.padding * (axis in (1, 2)),) * 2 for axis in range(images.ndim)])
        windows = np.lib.stride_tricks.sliding_window_view(images, (1, *self.size, *images.shape[3:]))
        cuts: Array = windows[np.arange(len(images)), corners[:, 0], corners[:, 1]]
        return cuts.reshape(len(images), *self.size, *images.shape[3:])


def _images(column: Any) -> tuple[Any, Array]:
    """A column of images, and each one's height and width."""
    images = dense_if_uniform(column)
    if isinstance(images, RaggedArray) and isinstance(images.values, np.ndarray):
        if images.shapes is not None and images.shapes.shape[1] in (2, 3):
            return images, images.shapes[:, :2]
        if images.shapes is None and images.values.ndim in (2, 3):
            return images, np.column_stack([images.lengths, np.full(len(images), images.values.shape[1])])
    if isinstance(images, np.ndarray) and images.ndim in (3, 4):
        return images, np.tile(images.shape[1:3], (len(images), 1))
    found = f"the shape {images.shape}" if isinstance(images, np.ndarray) else repr(images)
    raise SchemaError(f"expected images as (batch, height, width[, channels]), but found {found}.")
