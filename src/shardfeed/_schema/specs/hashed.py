"""`Hashed`: strings as bucket ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._arrays import Column, RaggedArray
from ..._base.errors import UsageError, whole_number
from ..codec import Codec, Request
from ..dtypes import (
    BYTES,
    key_bytes,
)
from ..lists import Lists
from ..spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Hashed(Spec):
    """Strings as bucket ids: the XXH64 of the bytes, with seed 0, modulo `buckets`."""

    buckets: int

    def __post_init__(self) -> None:
        self._set(buckets=whole_number("buckets", self.buckets, 1))
        if self.buckets >= 2**63:
            raise UsageError(f"buckets must fit an int64, and {self.buckets} does not.")


class HashedCodec(Codec[Hashed], of=Hashed):
    stored_shape, dtype, shape, layout = None, np.dtype("int64"), (None,), "ragged"

    def requests(self, name: str, known: Mapping[str, Spec]) -> list[Request]:
        return [Request(key_bytes(name), BYTES, buckets=self.spec.buckets)]

    def build(self, lists: Lists, others: Sequence[Lists]) -> Column:
        return RaggedArray(lists.values, lists.offsets())
