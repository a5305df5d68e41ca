"""Transforms that change the values of pixels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._arrays import Array, Column
from .._base.draws import row_uniforms
from .._base.errors import SchemaError, UsageError
from .._media.painting import Levels
from .._media.pending import Draft, Pending
from .._media.stack import Stack
from .._schema.dtypes import as_dtype, dtype_name
from .base import BatchTransform, Rng, as_pictures, number_range
from .numbers import moments

# In the order of native/jitter.h: the amount that changes nothing, and the least and the greatest.
_ADJUSTMENTS = {
    "brightness": (1, 0, np.inf),
    "contrast": (1, 0, np.inf),
    "saturation": (1, 0, np.inf),
    "hue": (0, -0.5, 0.5),
}


@dataclass(frozen=True)
class ColorJitter(BatchTransform):
    """Changes each image's brightness, contrast, saturation and hue by random amounts, in a random order.

    The first three are factors within so much of 1, and `hue` is a turn within so much of 0, at most 0.5. Each can
    also be (least, greatest). Several features change alike. Without `rng`, nothing changes.
    """

    brightness: Any = 0
    contrast: Any = 0
    saturation: Any = 0
    hue: Any = 0

    _takes_pictures = True

    def _check_options(self) -> None:
        for name, (neutral, least, greatest) in _ADJUSTMENTS.items():
            given = getattr(self, name)
            if np.ndim(given) == 0:
                spread, _ = number_range(name, [given or 0] * 2, 0, greatest)
                given = max(neutral - spread, least), neutral + spread
            self._set(**{name: number_range(name, given, least, greatest)})

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        result, choices = dict(batch), None
        for name in self.features:
            with self._reading(batch, name) as column:
                result[name] = pictures = as_pictures(column)
                choices = choices or self._choices(len(pictures), rng)
                if choices is None:
                    continue
                if pictures.levels is not None or pictures.source.channels > 4:
                    raise SchemaError(
                        "expected grey or RGB images, not yet normalised.", "Put Normalize last."
                    )
                if len(choices[0]) != len(pictures):
                    raise SchemaError(f"its images differ in number from those of {self.features[0]!r}.")
                floating = pictures.source.dtype.kind not in "iub"
                _expect_values_up_to(pictures, 1 if floating else 255)
                result[name] = pictures.jittered(np.float32 if floating else np.uint8, *choices)
        return result

    def _choices(self, rows: int, rng: Rng) -> tuple[Array, Array] | None:
        """For each row, its adjustments in their order, and their amounts. None if nothing is to change."""
        ranges = np.array([getattr(self, name) for name in _ADJUSTMENTS])
        neutrals = [[neutral] for neutral, _, _ in _ADJUSTMENTS.values()]
        wanted = np.flatnonzero((ranges != neutrals).any(axis=1))
        if rng is None or not len(wanted):
            return None
        shares, turns = np.split(row_uniforms(rng, rows, 8), 2, axis=1)
        order = wanted[turns[:, wanted].argsort(axis=1)]
        amounts = np.take_along_axis(ranges[:, 0] + shares * np.ptp(ranges, axis=1), order, 1)
        return order, amounts.astype(np.float32)


@dataclass(frozen=True)
class Normalize(BatchTransform):
    """Images on a scale from 0 to 1, less `mean` and over `std`, which are numbers or have one for each channel.

    uint8 is divided by 255 and uint16 by 65,535. Floats are on that scale already.
    `channels_first` gives (channels, height, width). `dtype` is float32, float16 or bfloat16.
    """

    mean: Any
    std: Any
    _: KW_ONLY
    channels_first: bool = False
    dtype: Any = "float32"

    _takes_pictures = True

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
        (mean, std), source = np.broadcast_arrays(self.mean, self.std), pictures.source
        if mean.size not in (1, source.channels):
            raise SchemaError(f"it has {mean.size} means, but the images have {source.channels} channels.")
        white = 1 if source.dtype.kind not in "iu" else 65535 if source.dtype == np.uint16 else 255
        if white == 255:
            _expect_values_up_to(pictures, white)
        levels = Levels(mean * white, std * white, np.dtype(as_dtype(self.dtype)), self.channels_first)
        return pictures.leveled(levels)


def _expect_values_up_to(pictures: Pending, white: int) -> None:
    """Plain lists of bytes come as int64, and floats are often left on the scale of bytes."""
    if isinstance(source := pictures.source, Stack) and source.dtype != np.uint8:
        least, greatest = source.values.min(initial=0), source.values.max(initial=0)
        if least < -0.001 or greatest > white + 0.001:
            raise SchemaError(f"expected {source.dtype} from 0 to {white}, but found {least} to {greatest}.")
