"""Features that the parser joins into one array as it reads them, so that none of them becomes a column."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._arrays import Array, Batch, RaggedArray
from .codec import Request, codec_of
from .dtypes import BYTES, INT64, integer_limits, is_string, key_bytes
from .spec import Spec, known_sizes
from .specs import Fixed, Hashed, Raw, VarLen

_ANY_LENGTH = -1


class JoinMember(NamedTuple):
    """How the core reads one feature of a join, and what it checks."""

    request: Request
    length: int  # The length that every row must have, or `_ANY_LENGTH`.
    least: int = 0  # Integers must lie from `least` to `most`.
    most: int = 0


class MatrixJoin(NamedTuple):
    """Joins dense features into the one float32 matrix that `Stack` would make."""

    into: str
    features: tuple[str, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.into,)

    def member(self, place: int, spec: Spec) -> JoinMember | None:
        """Return how the core reads the feature at this place, or None if it cannot join one of this spec."""
        codec = codec_of(spec)
        dtype = codec.dtype
        length = math.prod(known_sizes(codec.shape or ()))
        if type(spec) not in (Fixed, Raw) or is_string(dtype) or codec.layout != "dense":
            return None
        if codec.default is not None or codec.shape_keys or not 0 < length < 2**31:
            return None
        request = Request(key_bytes(self.features[place]), codec.kind)
        if codec.kind == INT64:
            return None if dtype == np.uint64 else JoinMember(request, length, *integer_limits(dtype))
        readable = np.float64 if codec.kind == BYTES else np.float32
        return JoinMember(request, length) if dtype == readable else None

    def columns(self, made: Array, rows: int, members: list[JoinMember]) -> Batch:
        return {self.into: made.reshape(rows, sum(member.length for member in members))}


class BagsJoin(NamedTuple):
    """Joins features into the one column of ids that `Bags` would make.

    The features in `hashes` hold strings, which become ids on the way.
    """

    into: str
    features: tuple[str, ...]
    sizes: tuple[int, ...]
    hashes: Mapping[str, Hashed]

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.into, f"{self.into}/lengths"

    def member(self, place: int, spec: Spec) -> JoinMember | None:
        """Return how the core reads the feature at this place, or None if it cannot join one of this spec."""
        name = self.features[place]
        most = self.sizes[place] - 1
        codec = codec_of(spec)
        if type(spec) is Hashed and name not in self.hashes:
            return JoinMember(codec.requests(name, {})[0], _ANY_LENGTH, 0, most)
        if type(spec) not in (Fixed, VarLen) or codec.form != "values" or codec.shape_keys:
            return None
        shape, dtype = codec.shape or (), codec.dtype
        if codec.default is not None or len(shape) > 1 or shape == (0,):
            return None
        length = _ANY_LENGTH if shape == (None,) else math.prod(known_sizes(shape))
        request = codec.requests(name, {})[0]
        hashed = self.hashes.get(name)
        if is_string(dtype) and hashed is not None:
            as_tensorflow = hashed.method == "tensorflow"
            request = request._replace(buckets=hashed.buckets, as_tensorflow=as_tensorflow, only_strings=True)
            return JoinMember(request, length, 0, most)
        if is_string(dtype) or codec.kind != INT64 or name in self.hashes:
            return None
        return JoinMember(request, length, 0, most) if most <= integer_limits(dtype)[1] else None

    def columns(self, made: tuple[Array, Array, Array], rows: int, members: object = None) -> Batch:
        ids, offsets, lengths = made
        lengths = lengths.view(np.int32).reshape(rows, len(self.features))
        return dict(zip(self.outputs, (RaggedArray(ids, offsets), lengths), strict=True))


Join = MatrixJoin | BagsJoin
