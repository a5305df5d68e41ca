"""Train a PyTorch network to label each pixel, from a folder of pictures and a folder of masks."""

import options
import picture_standins
import torch
from torch import nn

import shardfeed as sf
from shardfeed import transforms as T

IGNORED = 255

args = options.parse(
    "a folder with images/ and masks/", rows=400, epochs=4, classes=(3, "how many ids the masks have")
)
folder = args.data or picture_standins.shapes(args.work, args.rows)

source = sf.ImageFolder(f"{folder}/images", masks=f"{folder}/masks")
train, test = sf.convert(source, args.work / "shards").split(0.8, 0.2)
normalize = T.Normalize("image", 0.5, 0.25, channels_first=True)
augment = [T.RandomResizedCrop("image", 64, (0.4, 1)), T.RandomFlip("image"), normalize]
centre = [T.Resize("image", 64), T.CenterCrop("image", (64, 96), mask_fill=IGNORED), normalize]
train_batches = train.loader(16, shuffle=True, transform=augment, x="image", y="mask").torch()
test_batches = test.loader(16, transform=centre, x="image", y="mask").torch()

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.ReLU(), nn.Conv2d(12, args.classes, 3, padding=1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for epoch in range(args.epochs):
    for images, masks in train_batches:
        loss = nn.functional.cross_entropy(model(images), masks.long(), ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")

with torch.no_grad():
    right = torch.cat(
        [(model(images).argmax(1) == masks)[masks != IGNORED] for images, masks in test_batches]
    )
print(f"Held-out accuracy: {right.float().mean():.1%} of the pixels")
