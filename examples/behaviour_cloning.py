"""Clone a robot's behaviour in PyTorch from two RLDS datasets, mixed, with no TensorFlow and no copy.

The policy sees the last two frames of a camera, and predicts the next four actions.
"""

import options
import standins
import torch

import shardfeed as sf
from shardfeed import transforms as T

args = options.parse(
    "an RLDS folder, as TFDS prepares it",
    rows=100,
    epochs=4,
    other=(None, "a second RLDS folder, with actions of the same size (default: the first again)"),
    camera=("image", "the first's camera, under steps/observation"),
    other_camera=("image", "the second's camera"),
)
folders = [args.data, args.other or args.data] if args.data else standins.robots(args.work, args.rows)

# The data. Episodes are split before they become steps, so that none is on both sides.
train, test = [], []
for folder, camera in zip(folders, [args.camera, args.other_camera], strict=True):
    names = {f"steps/observation/{camera}": "image", "steps/action": "action"}
    episodes = sf.open(folder, {f"steps/observation/{camera}": sf.VarLen(sf.Image(32))}, split="train")
    for parts, part in zip((train, test), episodes.select(*names).rename(names).split(0.8, 0.2), strict=True):
        parts.append(part.steps(["image", "action"], {"image": [-1, 0], "action": range(4)}))
scale = T.Standardize.fit(sf.concat(train), "action", by_column=True, quantiles=(0.01, 0.99), clip=1)
recipe = [scale, T.Normalize("image", 0.5, 0.5, channels_first=True)]
train_batches = sf.mix(train, [0.6, 0.4]).loader(64, shuffle=True, transform=recipe).torch()
test_batches = sf.concat(test).loader(64, transform=recipe).torch()

torch.manual_seed(0)
size = len(scale.mean)
model = torch.nn.Sequential(
    torch.nn.Flatten(1, 2),
    torch.nn.Conv2d(6, 16, 4, 4),
    torch.nn.ReLU(),
    torch.nn.Flatten(),
    torch.nn.Linear(16 * 8 * 8, 4 * size),
    torch.nn.Unflatten(1, (4, size)),
)
optimizer = torch.optim.Adam(model.parameters(), 0.003)
for epoch in range(args.epochs):
    for batch in train_batches:
        # The mask leaves out the actions that lie beyond the end of an episode.
        loss = (model(batch["image"]) - batch["action"])[batch["action/mask"]].square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: last loss {loss.item():.3f}")

with torch.no_grad():
    close = [((model(b["image"]) - b["action"]).abs() < 0.2)[b["action/mask"]] for b in test_batches]
print(f"Held-out accuracy: {torch.cat(close).float().mean():.1%} of actions within a tenth of their range")
