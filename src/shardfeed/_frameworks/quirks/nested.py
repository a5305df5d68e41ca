"""Making PyTorch's nested tensors quickly.

The public function goes through the dispatcher so that gradients can flow to the values, which takes longer than
reading a small batch does. Data needs no gradients, so its class is called directly.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import version_of

_OLDEST_KNOWN, _NEWEST_KNOWN = (2, 5), (2, 13)


def jagged(values: Any, offsets: Any, shortest: int, longest: int) -> Any:
    """Return a nested tensor that knows its extreme lengths, so that a GPU never has to stop to work them out."""
    if not _is_known():
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=shortest, max_seqlen=longest
        )
    from torch.nested._internal.nested_tensor import NestedTensor

    # PyTorch keeps each number as the length of an empty tensor.
    lengths = {"min_seqlen": torch.empty(shortest, 0), "max_seqlen": torch.empty(longest, 0)}
    return NestedTensor(values, offsets, _metadata_cache=lengths)


@functools.cache
def _is_known() -> bool:
    return _OLDEST_KNOWN <= version_of("torch") <= _NEWEST_KNOWN
