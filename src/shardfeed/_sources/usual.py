"""Which values of a feature teach nothing new. The core keeps those without the checks that others get."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._schema.dtypes import DType, is_string


class Usual(NamedTuple):
    """The values of one feature that the core may keep without asking Python.

    It may leave out values that are fine, which are then only slower. It must cover none that is not fine.
    """

    may_be_absent: bool = False  # Or None, or an empty list.
    dtype: DType | None = None  # None if no value is usual.
    shape: tuple[int, ...] = ()  # With -1 where any size will do.
    is_cast: bool = False  # Floats may be rounded, and arrays of another type are converted.
    # Python's integers between these are held exactly, and are labels if it has `classes`.
    lowest: int = 0
    highest: int = -1
    classes: Mapping[str, int] | None = None

    @classmethod
    def of(cls, dtype: DType | None, shape: tuple[int, ...], may_be_absent: bool) -> Usual:
        if dtype is None or not (is_string(dtype) or dtype.kind in "iufbc"):
            return cls(may_be_absent)
        return cls(may_be_absent, dtype, shape, False, *_exact_integers(dtype))

    def as_label(self, classes: Mapping[str, int]) -> Usual:
        """Narrow these values to those of a label. A class's name becomes an int64, and -1 stands for no class."""
        is_integer = isinstance(self.dtype, np.dtype) and self.dtype.kind in "iu"
        if not is_integer or not (self.is_cast or self.dtype == np.int64):
            return Usual(self.may_be_absent)
        lowest, highest = max(self.lowest, -1), min(self.highest, len(classes) - 1)
        return self._replace(lowest=lowest, highest=highest, classes=classes)


@functools.lru_cache(64)
def _exact_integers(dtype: Any) -> tuple[int, int]:
    """Give the lowest and highest integers that a type holds exactly. For other types, the range is empty."""
    if is_string(dtype) or dtype.kind not in "iuf":
        return 0, -1
    if dtype.kind == "f":
        highest = 2 ** min(np.finfo(dtype).nmant + 1, 53)
        return -highest, highest
    return int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**63 - 1)
