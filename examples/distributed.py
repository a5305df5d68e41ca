"""Train on several PyTorch workers, each of which streams its own share of a dataset in an object store.

    torchrun --nproc-per-node 2 examples/distributed.py s3://bucket/points --generate 200000

The dataset holds 'features' and a one-hot 'label'. Keys and the endpoint come from the usual AWS_ variables.
"""

import argparse
import os

import standins
import torch
import torch.distributed as dist

import shardfeed as sf

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("url", help="the dataset's folder")
parser.add_argument(
    "--generate", type=int, metavar="ROWS", help="first write stand-in rows to that new folder"
)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--init-method", default="env://", help="how the workers find each other")
args = parser.parse_args()

dist.init_process_group(
    "gloo", args.init_method, rank=int(os.environ["RANK"]), world_size=int(os.environ["WORLD_SIZE"])
)
if args.generate and dist.get_rank() == 0:
    with sf.Writer(args.url) as writer:
        for batch in standins.dense_batches(args.generate):
            writer.write_batch(batch)
dist.barrier()

# A loader finds its rank by itself. All ranks take the same number of steps, and no record is repeated.
train, test = sf.open(args.url).split(0.9, 0.1)
train_batches = train.loader(256, shuffle=True, x="features", y="label").torch()
test_batches = test.loader(256, equal_steps=False, x="features", y="label").torch()

torch.manual_seed(0)
network = torch.nn.Linear(len(train[0]["features"]), len(train[0]["label"]))
model = torch.nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for epoch in range(args.epochs):
    seen = 0
    for x, y in train_batches:
        loss = torch.nn.functional.cross_entropy(model(x.float()), y.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen += len(y)
    print(
        f"Epoch {epoch + 1}, rank {dist.get_rank()}: {seen:,} of {len(train):,} records\n", end="", flush=True
    )

with torch.no_grad():
    right = sum((network(x.float()).argmax(1) == y.argmax(1)).sum() for x, y in test_batches)
dist.all_reduce(right)
if dist.get_rank() == 0:
    print(f"Held-out accuracy: {right / len(test):.1%}")
dist.destroy_process_group()
