"""Train a linear PyTorch model on 199 columns, each a list of strings, hashed as they are parsed."""

import numpy as np
import options
import standins
import torch

import shardfeed as sf

COLUMNS, BUCKETS = [f"C{n}" for n in range(1, 200)], 10_000


def flatten(batch, rng):
    """For every string in the batch: its weight's place, and its row. Each column has buckets of its own."""
    ids = [batch[name].values + at * BUCKETS for at, name in enumerate(COLUMNS)]
    rows = [np.repeat(np.arange(len(batch[name])), batch[name].lengths) for name in COLUMNS]
    return {"ids": np.concatenate(ids), "rows": np.concatenate(rows), "label": batch["label"]}


args = options.parse("Parquet, JSON Lines or TFRecords with label and C1 to C199", rows=30_000, epochs=3)
source = args.data or standins.wide_table(args.work, args.rows)

sf.convert(source, args.work / "shards")
dataset = sf.open(args.work / "shards", dict.fromkeys(COLUMNS, sf.Hashed(BUCKETS)))
train, test = dataset.split(0.9, 0.1)
train_batches = train.loader(1024, shuffle=True, transform=flatten).torch()
test_batches = test.loader(1024, transform=flatten).torch()

weights, bias = torch.zeros(len(COLUMNS) * BUCKETS, requires_grad=True), torch.zeros(1, requires_grad=True)


def logits(batch):
    return bias.expand(len(batch["label"])).index_add(0, batch["rows"], weights.index_select(0, batch["ids"]))


optimizer = torch.optim.Adam([weights, bias], 0.02)
for epoch in range(args.epochs):
    for batch in train_batches:
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits(batch), batch["label"].float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: last loss {loss.item():.3f}")

with torch.no_grad():
    right = sum(int(((logits(batch) > 0) == batch["label"]).sum()) for batch in test_batches)
print(f"Held-out accuracy: {right / len(test):.1%}")
