"""Train a linear PyTorch model on 199 columns, each a list of strings, hashed as they are parsed."""

import options
import standins
import torch

import shardfeed as sf
from shardfeed import transforms as T

COLUMNS, BUCKETS = [f"C{n}" for n in range(1, 200)], 10_000

args = options.parse("Parquet, JSON Lines or TFRecords with label and C1 to C199", rows=30_000, epochs=3)
source = args.data or standins.wide_table(args.work, args.rows)

train, test = sf.convert(source, args.work / "shards").split(0.9, 0.1)

# Each column gets buckets of its own. As the first transforms, these two are done by the parser.
bags = T.Bags(COLUMNS, "ids", BUCKETS)
steps = [T.Hash(COLUMNS, BUCKETS), bags]
train_batches = train.loader(1024, shuffle=True, transform=steps).torch()
test_batches = test.loader(1024, transform=steps).torch()

weights = torch.nn.EmbeddingBag.from_pretrained(torch.zeros(bags.total, 1), freeze=False, mode="sum")
bias = torch.zeros(1, requires_grad=True)


def logits(batch):
    return weights(batch["ids"].values(), batch["ids"].offsets()[:-1])[:, 0] + bias


optimizer = torch.optim.Adam([weights.weight, bias], 0.02)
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
