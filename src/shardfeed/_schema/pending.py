"""Holding back the decoding of pictures until it is known which part of them is wanted."""

from .._arrays import Column
from .._media.pending import Pending
from .codec import codec_of
from .spec import Spec


def pending(name: str, spec: Spec, column: Column) -> Pending | None:
    return codec_of(spec).item.pending(name, column)
