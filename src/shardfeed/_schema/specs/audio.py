"""`Audio`: encoded sound."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._arrays import BytesArray, Column, RaggedArray
from ..._base.errors import whole_number
from ..codec import Codec
from ..lists import Lists
from ..spec import Spec
from .varlen import expect_length


@dataclass(frozen=True, eq=False, repr=False)
class Audio(Spec):
    """A WAV, FLAC, Ogg or MP3 file, as float32 (frames, channels) from -1 to 1. A batch is ragged.

    `rate` resamples it. `channels=1` takes the mean of the channels, and a larger number repeats a lone one.
    """

    rate: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        self._set(**{name: whole_number(name, v, 1) for name, v in vars(self).items() if v is not None})


class AudioCodec(Codec[Audio], of=Audio):
    is_item, media, dtype, layout = True, "sound", np.dtype("float32"), "ragged"

    def __init__(self, spec: Audio) -> None:
        self.spec, self.shape = spec, (None, spec.channels)

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        expect_length(self, lists)
        return lists.typed(bytes)

    def decode(self, strings: BytesArray) -> RaggedArray:
        from ..._media.sound import decode_sounds

        return decode_sounds(strings, self.spec.rate, self.spec.channels)
