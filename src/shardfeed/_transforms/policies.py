"""RandAugment and TrivialAugment, which pick operations at random from one list, as torchvision defines them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, Column
from .._base.errors import UsageError, whole_number
from .._media.pending import Draft, Pending
from .._media.steps import Operation, steps_of
from .base import Rng
from .colours import PixelTransform
from .following import RefusesFollowers

_MAGNITUDES = 31
_MOST_OPS = 100
_CHOICES = np.array([one for one in Operation if one not in (Operation.HUE, Operation.BLUR)])
_FACTORS = [Operation.BRIGHTNESS, Operation.CONTRAST, Operation.SATURATION, Operation.SHARPNESS]


@functools.cache
def _amounts(shear: float, shift: float, degrees: float, factor: float, lost_bits: int) -> Array:
    """Return a table of each operation's amount, of (operations, 2 signs, magnitudes).

    The arguments are what the greatest magnitude does.
    """
    strengths = np.linspace(0, 1, _MAGNITUDES)
    signed = np.array([-strengths, strengths])
    amounts = np.zeros((len(Operation), 2, _MAGNITUDES))
    amounts[[Operation.SHEAR_X, Operation.SHEAR_Y]] = signed * shear
    amounts[[Operation.TRANSLATE_X, Operation.TRANSLATE_Y]] = signed * shift
    amounts[Operation.ROTATE] = signed * degrees
    amounts[_FACTORS] = 1 + signed * factor
    amounts[Operation.POSTERIZE] = np.rint(8 - strengths * lost_bits)
    amounts[Operation.SOLARIZE] = 255 * (1 - strengths)
    return amounts


@dataclass(frozen=True)
class _Policy(RefusesFollowers, PixelTransform):
    """The base of the transforms that pick their operations at random."""

    _takes_floats = False

    def draft(self, batch: Mapping[str, Column | Pending], rng: Rng) -> Draft:
        self._expect_no_followers(batch, self.features, "shears, shifts and turns")
        return super().draft(batch, rng)

    def _chosen(self, draws: Array, amounts: Array, magnitudes: Array | int, shift_unit: Array) -> Array:
        """Return each frame's steps, looked up in the table of `amounts`.

        `draws` is (frames, steps, 2), for an operation and a sign. `shift_unit` is (frames, 2), in pixels.
        """
        operations = _CHOICES[(draws[..., 0] * len(_CHOICES)).astype(np.intp)]
        chosen = amounts[operations, (draws[..., 1] * 2).astype(np.intp), magnitudes]
        for axis, shift in enumerate((Operation.TRANSLATE_Y, Operation.TRANSLATE_X)):
            chosen = np.where(operations == shift, np.trunc(chosen * shift_unit[:, axis, None]), chosen)
        return steps_of(operations, chosen)


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Give each image `num_ops` random operations out of 14, each at this `magnitude` from 0 to 30.

        recipe = [T.RandomResizedCrop("image", 224), T.RandAugment("image", 2, 9)]

    It takes bytes. Several features change alike. Without `rng`, nothing changes.
    """

    num_ops: int = 2
    magnitude: int = 9

    def _check_options(self) -> None:
        count = whole_number("num_ops", self.num_ops, 0)
        magnitude = whole_number("magnitude", self.magnitude, 0)
        if count > _MOST_OPS:
            raise UsageError(f"num_ops must be at most {_MOST_OPS}, not {count:,}.")
        if magnitude >= _MAGNITUDES:
            raise UsageError(f"magnitude must be from 0 to {_MAGNITUDES - 1}, not {magnitude:,}.")
        self._set(num_ops=count, magnitude=magnitude)

    @property
    def _draws_per_row(self) -> int:
        return 2 * self.num_ops

    def _steps(self, draws: Array, sizes: Array) -> Array:
        amounts = _amounts(shear=0.3, shift=150 / 331, degrees=30, factor=0.9, lost_bits=4)
        return self._chosen(draws.reshape(len(draws), self.num_ops, 2), amounts, self.magnitude, sizes)


@dataclass(frozen=True)
class TrivialAugment(_Policy):
    """Give each image one of RandAugment's operations at a random strength: torchvision's `TrivialAugmentWide`.

        recipe = [T.RandomFlip("image"), T.TrivialAugment("image")]

    It takes bytes. Several features change alike. Without `rng`, nothing changes.
    """

    @property
    def _draws_per_row(self) -> int:
        return 3

    def _steps(self, draws: Array, sizes: Array) -> Array:
        amounts = _amounts(shear=0.99, shift=32, degrees=135, factor=0.99, lost_bits=6)
        magnitudes = (draws[:, 2:] * _MAGNITUDES).astype(np.intp)
        return self._chosen(draws[:, None, :2], amounts, magnitudes, np.ones_like(sizes))
