"""Small batches cross into tf.data in bundles, because one call from it costs as much as ten such batches.

A bundle is some batches of the same shapes, stacked on a new first axis. tf.data takes it apart again.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator

import numpy as np

from ..._arrays import Array
from ..._base.units import KiB

# Bundling copies a batch twice. Large batches gain little from the call that it saves, so they go singly.
LARGEST_BUNDLED_BYTES = 128 * KiB
_MOST_BATCHES = 32
# A slow loop gains nothing from bundles, and would wait for batches that it does not need yet.
_LONGEST_ROUND_SECONDS = 0.008


def bundled(batches: Iterable[list[Array]]) -> Iterator[list[Array]]:
    """Yield the batches in order, in bundles that grow while the loop keeps coming back quickly."""
    size, round_began = 1, time.perf_counter()
    held: list[list[Array]] = []
    try:
        for batch in batches:
            if held and [part.shape for part in batch] != [part.shape for part in held[0]]:
                yield _emptied(held)
            held.append(batch)
            if len(held) == size:
                yield _emptied(held)
                now = time.perf_counter()
                was_quick = now - round_began < _LONGEST_ROUND_SECONDS
                size = min(2 * size, _MOST_BATCHES) if was_quick else max(size // 2, 1)
                round_began = now
    except Exception:
        if held:  # The batches before a bad one still reach the loop.
            yield _emptied(held)
        raise
    if held:
        yield _emptied(held)


def _emptied(held: list[list[Array]]) -> list[Array]:
    """Take all the batches out of the list, as one bundle."""
    bundle = [np.array(parts) for parts in zip(*held, strict=True)]
    held.clear()
    return bundle
