"""Derives 64-bit random keys from seeds."""

from __future__ import annotations

from .. import _core

# Each use of a seed has a number of its own, so that a split and a shuffle with one seed are unrelated.
SPLIT, SHUFFLE, TRANSFORM, RUNS, ROW_DRAWS, LANES, PACK, BUCKETS, REDRAW = range(9)


def derive_key(*numbers: int) -> int:
    """Hash whole numbers of any size into one key.

    Adding them would not do: seed 1 in epoch 0 must differ from seed 0 in epoch 1.
    """
    key = 0
    for number in numbers:
        while number >> 64:
            key = _core.mix(key ^ _core.mix(number % 2**64))
            number >>= 64
        key = _core.mix(_core.mix(key) ^ number)
    return key
