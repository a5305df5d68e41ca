"""Learn from pictures without their labels, as SimCLR does: two random views of one picture should agree."""

import options
import picture_standins
import torch
from torch import nn

import shardfeed as sf
from shardfeed import transforms as T

IMAGE, LABEL = "image/encoded", "image/class/label"
PARTS = "train", "validation"
SIDE, TEMPERATURE = 96, 0.2

args = options.parse("a folder with train-00000-of-01024 and the rest, and validation-*", rows=1000, epochs=3)
folder = args.data or picture_standins.imagenet(args.work, args.rows)

train, test = (sf.open(f"{folder}/{part}-*", {IMAGE: sf.Image()}).select(IMAGE, LABEL) for part in PARTS)
normalize = T.Normalize(IMAGE, 0.45, 0.225, channels_first=True)
view = [
    T.RandomResizedCrop(IMAGE, SIDE, scale=(0.2, 1), interpolation="bicubic"),
    T.RandomFlip(IMAGE),
    T.RandomApply([T.ColorJitter(IMAGE, 0.4, 0.4, 0.2, 0.1)], p=0.8),
    T.RandomApply([T.Grayscale(IMAGE)], p=0.2),
    T.RandomApply([T.GaussianBlur(IMAGE)], p=0.5),
    normalize,
]
views = T.Views(IMAGE, {"first": view, "second": view})
pairs = train.loader(32, shuffle=True, drop_last=True, transform=views, x="first", y="second").torch()

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 4, stride=4), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 32)),
)


def embed(images):
    return nn.functional.normalize(model(images))


optimizer = torch.optim.Adam(model.parameters(), 0.003)
for epoch in range(args.epochs):
    total = 0
    for first, second in pairs:
        # Each first view should be most like the second view in its own row.
        likeness = embed(first) @ embed(second).T / TEMPERATURE
        loss = nn.functional.cross_entropy(likeness, torch.arange(len(likeness)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"Epoch {epoch + 1}: loss {total / len(pairs):.3f}")


def embedded(ds):
    centre = [T.Resize(IMAGE, SIDE, interpolation="bicubic"), T.CenterCrop(IMAGE, SIDE), normalize]
    batches = ds.loader(32, transform=centre, x=IMAGE, y=LABEL).torch()
    with torch.no_grad():
        return map(torch.cat, zip(*((embed(images), labels) for images, labels in batches), strict=True))


# Only now are labels used: a held-out picture takes that of the nearest among some that were trained on.
known, known_labels = embedded(train[:: max(len(train) // 5000, 1)])
asked, labels = embedded(test)
right = known_labels[(asked @ known.T).argmax(1)] == labels
print(f"Held-out accuracy: {right.float().mean():.1%}")
