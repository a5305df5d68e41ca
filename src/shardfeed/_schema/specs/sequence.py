"""`Sequence`: a feature list."""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence as Several
from dataclasses import dataclass

from ..._arrays import Column
from ..._base.errors import UsageError
from ..codec import AnyCodec, Codec, Misfit, Request, codec_of
from ..dtypes import (
    DType,
)
from ..lists import Lists
from ..spec import Spec
from .varlen import VarLen, lists_of


@dataclass(frozen=True, eq=False, repr=False)
class Sequence(Spec):
    """A feature list of a SequenceExample, whose every step is read by `spec`."""

    spec: Spec

    def __post_init__(self) -> None:
        step = self.spec
        if not isinstance(step, Spec) or isinstance(step, Sequence) or len(codec_of(step).keys("")) > 1:
            raise UsageError(f"A Sequence's steps need a spec that reads one feature, not {step!r}.")


class SequenceCodec(Codec[Sequence], of=Sequence):
    inner: AnyCodec
    stored_shape, layout = None, "ragged"

    def __init__(self, spec: Sequence) -> None:
        self.spec, self.inner = spec, codec_of(spec.spec)
        self.kind, self.dtype = self.inner.kind, self.inner.dtype
        self.shape = None if self.inner.shape is None else (None, *self.inner.shape)

    def requests(self, name: str, known: Mapping[str, Spec]) -> list[Request]:
        return [request._replace(is_list=True) for request in self.inner.requests(name, known)]

    def build(self, lists: Lists, others: Several[Lists]) -> Column:
        assert lists.step_offsets is not None
        try:
            return lists_of(self.inner, lists, lists.step_offsets, self.noun)
        except Misfit as error:
            error.better = Sequence(error.better)
            raise

    def retyped(self, key: str, dtype: DType) -> Spec:
        return Sequence(VarLen(dtype))
