"""Holding back the decoding of pictures until it is known which part of them is wanted."""

from __future__ import annotations

from .._arrays import Column
from .._media import CHANNELS, IDS
from .._media.pending import Pending
from .codec import codec_of
from .spec import Spec
from .specs.image import Image
from .specs.mask import Mask


def pending(name: str, spec: Spec, column: Column) -> Pending | None:
    """A parsed column, if it holds pictures that their spec leaves at their own size. Raises `FeatureError`."""
    item = codec_of(spec).item.spec
    if isinstance(item, Image) and item.size is None and item.mode in CHANNELS:
        return Pending.encoded(name, column, item.mode, item.upright)
    return Pending.encoded(name, column, IDS, False) if isinstance(item, Mask) and item.size is None else None
