"""Transforms that change the values of pixels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from .. import _core
from .._arrays import Array, Column
from .._base.draws import row_uniforms
from .._base.errors import SchemaError, UsageError
from .._media.painting import Levels
from .._media.pending import Draft, Pending
from .._media.stack import DecodedFrames
from .._media.steps import Operation, steps_of
from .._schema.dtypes import as_dtype, dtype_name
from .base import BatchTransform, Rng, as_pictures, number_range
from .images import expect_as_many, number_within
from .numbers import moments

if TYPE_CHECKING:
    import numpy.typing as npt

# The amount that changes nothing, and the least and the greatest.
_ADJUSTMENTS = {
    "brightness": (1, 0, np.inf),
    "contrast": (1, 0, np.inf),
    "saturation": (1, 0, np.inf),
    "hue": (0, -0.5, 0.5),
}


@dataclass(frozen=True)
class PixelTransform(BatchTransform):
    """The base of the transforms that change pixel values.

    Each gives every picture a list of steps, which the core runs in the same pass that crops the picture.
    """

    by_row = _takes_pictures = True
    _takes_floats: ClassVar[bool] = True

    @property
    def _draws_per_row(self) -> int:
        """Return how many random numbers it needs for each row. If it needs any, it does nothing without `rng`."""
        return 0

    def _steps(self, draws: Array, sizes: Array) -> Array:
        """Return each frame's steps. `draws` is (frames, draws), and `sizes` is (frames, 2)."""
        raise NotImplementedError

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result = dict(batch)
        count = self._draws_per_row
        draws = None  # The first feature's serve all the features.
        for name in self.features:
            with self._reading(batch, name) as column:
                result[name] = pictures = as_pictures(column)
                if draws is None:
                    if count == 0:
                        draws = np.empty((len(pictures), 0))
                    elif rng is None:
                        continue
                    else:
                        draws = row_uniforms(rng, len(pictures), count)
                expect_as_many(pictures, len(draws), self.features[0])
                steps = self._steps(pictures.for_frames(draws), pictures.frame_sizes)
                if steps.shape[1]:
                    result[name] = pictures.retouched(steps, self._working_type(pictures))
        return result

    def _working_type(self, pictures: Pending) -> type[np.generic]:
        """Return the type that the core works in for these pictures, or raise if it cannot take them."""
        if pictures.levels is not None or pictures.source.channels > 4:
            raise SchemaError("expected grey or RGB images, not yet normalised.", "Put Normalize last.")
        floating = pictures.source.dtype.kind not in "iub"
        if floating and not self._takes_floats:
            raise SchemaError(
                f"expected images of bytes, but found {pictures.source.dtype}.",
                "Give it uint8, and put Normalize after it.",
            )
        _expect_values_up_to(pictures, 1 if floating else 255)
        return np.float32 if floating else np.uint8


@dataclass(frozen=True)
class ColorJitter(PixelTransform):
    """Change each image's brightness, contrast, saturation and hue by random amounts, in a random order.

        T.ColorJitter("image", brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)

    The first three are factors within so much of 1, and `hue` is a turn within so much of 0, at most 0.5. Each can
    also be (least, greatest). Several features change alike. Without `rng`, nothing changes.
    """

    brightness: float | tuple[float, float] = 0
    contrast: float | tuple[float, float] = 0
    saturation: float | tuple[float, float] = 0
    hue: float | tuple[float, float] = 0

    def _check_options(self) -> None:
        for name, (neutral, least, greatest) in _ADJUSTMENTS.items():
            given = getattr(self, name)
            if np.ndim(given) == 0:
                spread, _ = number_range(name, [given or 0] * 2, 0, greatest)
                given = max(neutral - spread, least), neutral + spread
            self._set(**{name: number_range(name, given, least, greatest)})

    @property
    def _draws_per_row(self) -> int:
        return 2 * len(_ADJUSTMENTS)

    def _steps(self, draws: Array, sizes: Array) -> Array:
        least, greatest = np.array([getattr(self, name) for name in _ADJUSTMENTS]).T
        neutrals = [neutral for neutral, _, _ in _ADJUSTMENTS.values()]
        wanted = np.flatnonzero((least != neutrals) | (greatest != neutrals))
        shares, turns = draws[:, : len(_ADJUSTMENTS)], draws[:, len(_ADJUSTMENTS) :]
        order = wanted[turns[:, wanted].argsort(axis=1)]
        amounts = np.take_along_axis(least + shares * (greatest - least), order, 1)
        return steps_of(order + Operation.BRIGHTNESS, amounts)  # The operations have the same order.


@dataclass(frozen=True)
class Grayscale(PixelTransform):
    """Set each pixel's colours to its grey. The channels stay, so that grey rows can stand beside others.

        T.RandomApply([T.Grayscale("image")], p=0.2)

    It draws nothing, so by itself it changes every row.
    """

    def _steps(self, draws: Array, sizes: Array) -> Array:
        return steps_of(Operation.SATURATION, np.zeros((len(sizes), 1)))


@dataclass(frozen=True)
class Solarize(PixelTransform):
    """Invert the values from `threshold` up. That is on the scale to 255, also for floats from 0 to 1.

        T.RandomApply([T.Solarize("image")], p=0.2)

    It draws nothing, so by itself it changes every row.
    """

    threshold: float = 128

    def _check_options(self) -> None:
        self._set(threshold=number_within("threshold", self.threshold, 0, 256))

    def _steps(self, draws: Array, sizes: Array) -> Array:
        return steps_of(Operation.SOLARIZE, np.full((len(sizes), 1), self.threshold))


@dataclass(frozen=True)
class GaussianBlur(PixelTransform):
    """Blur each image. `sigma` is the deviation in pixels, or the range that it is drawn from.

        T.RandomApply([T.GaussianBlur("image", (0.1, 2))], p=0.5)

    Several features are blurred alike. Without `rng`, a range blurs nothing.
    """

    sigma: float | tuple[float, float] = (0.1, 2)

    def _check_options(self) -> None:
        given = [self.sigma] * 2 if np.ndim(self.sigma) == 0 else self.sigma
        self._set(sigma=number_range("sigma", given, 0, _core.WIDEST_SIGMA))

    @property
    def _draws_per_row(self) -> int:
        return int(np.ptp(self.sigma) > 0)

    def _steps(self, draws: Array, sizes: Array) -> Array:
        shares = draws if draws.shape[1] else np.zeros((len(sizes), 1))
        return steps_of(Operation.BLUR, np.min(self.sigma) + shares * np.ptp(self.sigma))


@dataclass(frozen=True)
class Normalize(BatchTransform):
    """Scale images to the range from 0 to 1, subtract `mean`, and divide by `std`.

        T.Normalize("image", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))

    `mean` and `std` are numbers, or have one for each channel.

    uint8 is divided by 255 and uint16 by 65,535. Floats are on that scale already.
    `channels_first` gives (channels, height, width). `dtype` is float32, float16 or bfloat16.
    """

    mean: npt.ArrayLike
    std: npt.ArrayLike
    _: KW_ONLY
    channels_first: bool = False
    dtype: npt.DTypeLike = "float32"

    by_row = _takes_pictures = True

    def _check_options(self) -> None:
        mean, std = moments(self.mean, self.std)
        if (most := np.max(mean)) > 1:
            raise UsageError(
                f"mean is on the scale from 0 to 1, and has {most}.", "Divide it and std by 255."
            )
        if (dtype := dtype_name(as_dtype(self.dtype))) not in ("float32", "float16", "bfloat16"):
            raise UsageError(f"dtype must be float32, float16 or bfloat16, not {dtype}.")
        self._set(mean=mean, std=std, channels_first=bool(self.channels_first), dtype=dtype)

    def _column(self, column: object) -> Pending:
        pictures = as_pictures(column)
        if pictures.levels is not None:
            pictures = as_pictures(pictures.finished())
        mean, std = np.array(self.mean), np.array(self.std)
        source = pictures.source
        if (count := np.broadcast(mean, std).size) not in (1, source.channels):
            raise SchemaError(f"it has {count} means, but the images have {source.channels} channels.")
        if source.dtype.kind not in "iu":
            white = 1
        elif source.dtype == np.uint16:
            white = 65535
        else:
            white = 255
        if white == 255:
            _expect_values_up_to(pictures, white)
        levels = Levels(mean * white, std * white, np.dtype(as_dtype(self.dtype)), self.channels_first)
        return pictures.leveled(levels)


def _expect_values_up_to(pictures: Pending, white: int) -> None:
    """Raise if decoded pictures have values outside the range from 0 to `white`.

    Plain lists of bytes come as int64, and floats are often left on the scale of bytes.
    """
    if isinstance(source := pictures.source, DecodedFrames) and source.dtype != np.uint8:
        least, greatest = source.values.min(initial=0), source.values.max(initial=0)
        if least < -0.001 or greatest > white + 0.001:
            raise SchemaError(f"expected {source.dtype} from 0 to {white}, but found {least} to {greatest}.")
