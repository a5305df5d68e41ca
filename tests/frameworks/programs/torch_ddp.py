"""One model trained with DistributedDataParallel, in the process group that torch_trainers.py has."""

import os

import torch
import torch.distributed as dist

import shardfeed as sf


def train_and_resume(rank):
    ds = sf.open(os.path.abspath("line"))
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    def train(batches, after_step=lambda step: None):
        seen = []
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch["x"])[:, 0], batch["y"]).backward()
            optimizer.step()
            seen.append(batch["id"].tolist())
            after_step(len(seen))
        return seen

    loader, states = ds.loader(8, shuffle=True), {}
    epochs = [train(loader.torch()) for _ in range(5)]
    epochs.append(train(loader.torch(), lambda step: states.setdefault(step, loader.state_dict())))
    shared = [states[2] if rank == 0 else None]
    dist.broadcast_object_list(shared)
    resumed = ds.loader(8, shuffle=True)
    resumed.load_state_dict(shared[0])
    rest = train(resumed.torch())
    workers = torch.utils.data.DataLoader(resumed.torch(), batch_size=None, num_workers=2)
    epochs += [train(workers), train(workers)]
    return {"epochs": epochs, "state": states[2], "resumed": rest, "weights": model.module.weight[0].tolist()}
