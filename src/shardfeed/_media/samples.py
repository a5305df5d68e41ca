"""What the readers of all sound formats share: their result and their fault."""

from __future__ import annotations

from typing import NamedTuple

from .._arrays import Array

CUT_SHORT = "the sound is cut short"


class BadSound(Exception):
    """Its message is a clause. Whoever knows where the sound is from adds that."""


class Sound(NamedTuple):
    samples: Array  # (frames, channels)
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate
