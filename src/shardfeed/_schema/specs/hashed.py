"""`Hashed`: strings or integers as bucket ids."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np

from ... import _core
from ..._arrays import Array, BytesArray, Column, RaggedArray
from ..._arrays.words import word_parts
from ..._base.errors import UsageError, whole_number
from ..codec import Codec, Request
from ..dtypes import BYTES, key_bytes
from ..lists import Lists
from ..spec import Schema, Spec


class Hashed(Spec):
    """Strings as bucket ids: the XXH64 of the bytes, with seed 0, modulo `buckets`.

        ds = sf.open("clicks/", features={"site": sf.Hashed(100_000)})

    `method="tensorflow"` gives those of `tf.strings.to_hash_bucket_fast`. An integer counts as its digits.
    """

    buckets: int
    _: KW_ONLY
    method: str | None = None

    def __init__(self, buckets: int, *, method: str | None = None) -> None:
        if whole_number("buckets", buckets, 1) >= 2**63:
            raise UsageError(f"buckets must fit an int64, and {buckets} does not.")
        if method not in (None, "xxh64", "tensorflow"):
            raise UsageError(f"method must be 'xxh64' or 'tensorflow', not {method!r}.")
        self._set(buckets=int(buckets), method=None if method == "xxh64" else method)


def buckets_of(values: Array | BytesArray, spec: Hashed) -> Array:
    """Return the buckets that the parser would give these strings or integers."""
    options = spec.buckets, spec.method == "tensorflow"
    if isinstance(values, BytesArray):
        return _core.bucket_strings(*word_parts(values), *options).reshape(values.shape)
    flat = np.ascontiguousarray(values.ravel(), np.int64)
    return _core.bucket_integers(flat, values.dtype.kind == "u", *options).reshape(values.shape)


class HashedCodec(Codec[Hashed], of=Hashed):
    """Has the parser hash each value as it reads it."""

    form = "items"
    stored_shape = None
    dtype = np.dtype("int64")
    shape = (None,)
    layout = "ragged"

    def requests(self, name: str, known: Schema) -> list[Request]:
        as_tensorflow = self.spec.method == "tensorflow"
        return [
            Request(
                key_bytes(name),
                BYTES,
                buckets=self.spec.buckets,
                as_tensorflow=as_tensorflow,
                absent_is_empty=True,
            )
        ]

    def build(self, lists: Lists, *others: Lists) -> Column:
        return RaggedArray(lists.values, lists.offsets())
