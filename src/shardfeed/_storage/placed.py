"""Where the rows of an array lie in files, for arrays whose rows are all of one size and follow each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, Column
from .files import File


class Extent(NamedTuple):
    """A run of `rows` rows that starts at the byte `offset` of a file."""

    file: File
    offset: int
    rows: int
    crc: int | None = None  # The CRC of all the array's bytes, if the file states one.


class PlacedArray(NamedTuple):
    """One array, end to end through its extents. `dtype` and the `shape` of a row are as they are stored."""

    extents: Sequence[Extent]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    # What makes each of its features from some of its rows. A structured array has several.
    features: Mapping[str, Callable[[Array], Column]]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)
