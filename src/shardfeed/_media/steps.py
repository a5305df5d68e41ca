"""Steps that retouch a picture after it is cut. Each is an operation and an amount. See native/retouch.h."""

from __future__ import annotations

import enum

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import Array


class Operation(enum.IntEnum):
    """What a step does. The comments say what its amount is."""

    NOTHING = 0
    BRIGHTNESS = 1  # The amounts of these three are factors, of which 1 changes nothing.
    CONTRAST = 2
    SATURATION = 3
    HUE = 4  # A share of the circle.
    SOLARIZE = 5  # The least level that is inverted, on the scale to 255.
    BLUR = 6  # The Gaussian's deviation, in pixels.
    # The others take only bytes.
    POSTERIZE = 7  # The bits that are kept.
    AUTO_CONTRAST = 8
    EQUALIZE = 9
    SHARPNESS = 10  # A factor.
    # The others move pixels.
    SHEAR_X = 11  # A slope, about the top left corner.
    SHEAR_Y = 12
    TRANSLATE_X = 13  # Pixels.
    TRANSLATE_Y = 14
    ROTATE = 15  # Degrees, anticlockwise.


def steps_of(operations: ArrayLike, amounts: Array) -> Array:
    """Return steps as the core takes them, as float32 of (pictures, steps, 2). `amounts` is (pictures, steps)."""
    steps = np.empty((*amounts.shape, 2), np.float32)
    steps[..., 0], steps[..., 1] = operations, amounts
    return steps


def moves_pixels(steps: Array) -> bool:
    return bool((steps[..., 0] >= Operation.SHEAR_X).any())
