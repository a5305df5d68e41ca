"""Classify texts of very different lengths, in batches of like length that waste little on padding.

Each line holds a 'text', whose UTF-8 bytes are its tokens, and an integer 'label'.
"""

import options
import standins
import torch

import shardfeed as sf
from shardfeed import transforms as T

BATCH_TOKENS = 4096
args = options.parse("a JSON Lines file (default: stand-in sentences)", epochs=3, rows=6000)
source = args.data or standins.sentences(args.work / "text.jsonl", args.rows)


def tokenize(batch, rng):
    return {"tokens": sf.RaggedArray(batch["text"].data, batch["text"].offsets), "label": batch["label"]}


ds = sf.convert(source, args.work / "tokens", transform=tokenize)
ds = ds.filter(
    lambda batch: (batch["tokens"].lengths > 0) & (batch["tokens"].lengths <= BATCH_TOKENS), "tokens"
)
train, test = ds.split(0.9, 0.1, stratify="label")
common = {"bucket_by": "tokens", "batch_tokens": BATCH_TOKENS, "transform": T.Pad("tokens", mask=True)}

torch.manual_seed(0)
embed, convolve = torch.nn.Embedding(256, 16), torch.nn.Conv1d(16, 32, 5, padding=2)
classify = torch.nn.Linear(32, int(ds.column("label").max()) + 1)
optimizer = torch.optim.Adam(torch.nn.ModuleList([embed, convolve, classify]).parameters(), 0.01)


def scores(batch):
    mask = batch["tokens/mask"][:, None]
    hidden = convolve(embed(batch["tokens"].long()).transpose(1, 2) * mask).relu() * mask
    return classify(hidden.sum(2) / mask.sum(2))


batches = train.loader(shuffle=True, **common).torch()
for epoch in range(args.epochs):
    used = total = 0
    for batch in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(batch), batch["label"].long()).backward()
        optimizer.step()
        used, total = used + batch["tokens/mask"].sum(), total + batch["tokens"].numel()
    print(f"Epoch {epoch + 1}: {len(batches)} batches, {1 - used / total:.1%} padding")

with torch.no_grad():
    right = sum((scores(batch).argmax(1) == batch["label"]).sum() for batch in test.loader(**common).torch())
print(f"Held-out accuracy: {right / len(test):.1%}")
