"""A tiny language model, from JSON Lines to packed rows. It stops in mid-epoch, and resumes on more ranks.

Each line holds a 'text', whose UTF-8 bytes are its tokens. This one process plays each rank in turn.
"""

import itertools
import json

import options
import standins
import torch

import shardfeed as sf
from shardfeed import transforms as T

LENGTH, WIDTH, GLOBAL_BATCH = 64, 48, 16
args = options.parse("a JSON Lines file (default: stand-in sentences)", epochs=3, rows=3000)
source = args.data or standins.sentences(args.work / "text.jsonl", args.rows)


def tokenize(batch, rng):
    return {"tokens": sf.RaggedArray(batch["text"].data, batch["text"].offsets)}


documents = sf.convert(source, args.work / "tokens", transform=tokenize)
train, test = (part.pack("tokens", LENGTH, split=True) for part in documents.split(0.9, 0.1))
print(f"{len(documents):,} documents make {len(train):,} rows to train on")


def with_mask(batch, rng):
    return {**batch, "visible": T.attention_mask(batch["tokens/segment"])}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = torch.nn.Embedding(256, WIDTH), torch.nn.Embedding(LENGTH, WIDTH)
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.out = torch.nn.Linear(WIDTH, 256)

    def forward(self, batch):
        """The scores and the targets, wherever the next token belongs to the same document."""
        tokens, segment = batch["tokens"].long(), batch["tokens/segment"]
        hidden = self.tokens(tokens) + self.places(batch["tokens/position"])
        scores = self.out(self.layer(hidden, ~batch["visible"]))
        known = (segment[:, 1:] == segment[:, :-1]) & (segment[:, 1:] > 0)
        return scores[:, :-1][known], tokens[:, 1:][known]


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.Adam(model.parameters(), 0.01)


def run(world_size, steps, state=None):
    common = {"global_batch_size": GLOBAL_BATCH, "shuffle": True, "drop_last": True, "transform": with_mask}
    loaders = [train.loader(rank=rank, world_size=world_size, **common) for rank in range(world_size)]
    if state:
        for loader in loaders:
            loader.load_state_dict(state)
    ranks = [itertools.chain.from_iterable(itertools.repeat(loader.torch())) for loader in loaders]
    for _ in range(steps):
        optimizer.zero_grad()
        for batches in ranks:
            (torch.nn.functional.cross_entropy(*model(next(batches))) / world_size).backward()
        optimizer.step()
    return loaders[0].state_dict()


steps = len(train) // GLOBAL_BATCH
saved = json.dumps(run(1, steps // 2))
print(f"Stopped on 1 rank after {steps // 2} of {steps} steps, with a state of {len(saved)} bytes")
ended = run(2, args.epochs * steps - steps // 2, json.loads(saved))
print(f"Resumed on 2 ranks, and finished {ended['epoch']} epochs")

with torch.no_grad():
    results = map(model, test.loader(64, transform=with_mask).torch())
    right = torch.cat([scores.argmax(1) == targets for scores, targets in results])
print(f"Held-out accuracy: {right.float().mean():.1%} of next bytes")
