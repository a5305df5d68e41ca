"""What the readers of all sound formats share: their result and their fault."""

from __future__ import annotations

from typing import NamedTuple

from .._arrays import Array

CUT_SHORT = "the sound is cut short"


class BadSound(Exception):
    """A sound cannot be decoded. The message is a clause, and the caller says where."""


class Sound(NamedTuple):
    """Decoded samples, and how many frames of them make a second."""

    samples: Array  # (frames, channels)
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate
