"""`Window`: what a view makes of neighbouring steps or rows, where no other spec says it."""

from __future__ import annotations

from dataclasses import dataclass

from ..codec import AnyCodec, Codec, codec_of
from ..spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Window(Spec):
    """`length` values of `spec`, on an axis after the batch's. It describes a column, and reads no record."""

    spec: Spec
    length: int


class WindowCodec(Codec[Window], of=Window, exported=False):
    inner: AnyCodec
    stored_shape, noun = None, "place"

    def __init__(self, spec: Window) -> None:
        self.spec, self.inner = spec, codec_of(spec.spec)
        self.kind, self.dtype, self.layout = self.inner.kind, self.inner.dtype, self.inner.layout
        self.shape = None if self.inner.shape is None else (spec.length, *self.inner.shape)
