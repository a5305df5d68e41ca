"""What a DataLoader does with the batches. Without the count, a state goes back and warns."""

from __future__ import annotations

import gc

import torch

from ..._loading.ledger import Ledger, Pass
from . import frames_in, has_version, owner_of


def batches_got(ledger: Ledger, latest: Pass) -> int | None:
    """Only the DataLoader's iterator knows, and nothing hands that to a dataset, so it is looked for."""
    if not has_version("torch", (2,), (3,)):
        return None
    base = getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", None)
    kinds = [] if base is None else base.__subclasses__()
    kinds += [stateful for kind in kinds for stateful in kind.__subclasses__()]
    seed, _, workers = latest.key
    wanted = {"_base_seed": seed, "_num_workers": workers, "_auto_collation": False}
    counts = [
        getattr(found, "_num_yielded", None)
        for found in gc.get_referrers(*kinds)
        if type(found) in kinds
        and getattr(getattr(getattr(found, "_dataset", None), "_cursor", None), "ledger", None) is ledger
        and all(getattr(found, name, None) == value for name, value in wanted.items())
        and getattr(found, "_in_order", True)
        and not getattr(found, "_shutdown", False)
    ]
    return counts[0] if len(counts) == 1 else None


def stacks_batches() -> bool:
    """Whether the DataLoader that is starting would take each batch for one record."""
    fetcher = owner_of(frames_in("torch.utils.data._utils.fetch"), "__init__")
    stacks = getattr(fetcher, "collate_fn", None) is torch.utils.data.default_collate
    return stacks and has_version("torch", (2,), (3,)) and not any(frames_in("accelerate"))
