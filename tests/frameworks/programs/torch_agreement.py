"""Ranks that differ, and ranks that only seem to, in the process group that torch_trainers.py has."""

import itertools

import torch
import torch.distributed as dist

import shardfeed as sf


def outcomes(ds, rank):
    """For each case, this rank's error or None. The ranks run one after the other, so the second knows all."""

    def in_turn(program):
        error = None
        for turn in range(2):
            try:
                if turn == rank:
                    program()
            except sf.ShardfeedError as refusal:
                error = str(refusal)
            dist.barrier()
        return error

    def shuffled(data=ds, size=2, **options):
        return data.loader(size, shuffle=True, **options)

    def after(look, wrap=lambda loader: loader, mend=False):
        loader = shuffled()
        if rank == 0:
            look(loader)
        for epoch in range(2):
            if mend:
                loader.set_epoch(epoch)
            list(wrap(loader))

    def with_workers(loader):
        return torch.utils.data.DataLoader(loader.torch(), batch_size=None, num_workers=1)

    def in_step():
        """Rank 0 has been through epoch 0 as well, so only their collectives show that they are apart."""
        loader, errors = shuffled(), [None, None]
        if rank == 0:
            list(loader)
        batches = iter(loader)
        for _ in range(4):
            try:
                next(batches, None)
                error = None
            except sf.ShardfeedError as refusal:
                error = str(refusal)
            dist.all_gather_object(errors, error)
            if any(errors):
                return errors[0] or errors[1]

    return {
        "seed": in_turn(lambda: list(shuffled(seed=rank))),
        "data": in_turn(lambda: list(shuffled(ds[rank:]))),
        "batch size": in_turn(lambda: list(shuffled(size=2 + rank))),
        "peek": in_turn(lambda: after(lambda loader: next(iter(loader)))),
        "longer peek": in_turn(lambda: after(lambda loader: list(itertools.islice(loader, 3)))),
        "peek, workers": in_turn(lambda: after(lambda loader: next(iter(loader)), with_workers)),
        "lone state": in_turn(lambda: after(lambda loader: loader.set_epoch(0, step=1))),
        "lone epoch": in_step(),
        "fine": [
            in_turn(lambda: after(lambda loader: None)),
            in_turn(lambda: after(list, mend=True)),
            in_turn(lambda: after(lambda loader: next(iter(loader)), mend=True)),
            in_turn(lambda: after(lambda _: list(shuffled(seed=5)))),
            in_turn(lambda: list(shuffled(ds[rank:], seed=rank, world_size=1))),
            in_turn(lambda: list(ds.loader(2, seed=rank))),
        ],
    }
