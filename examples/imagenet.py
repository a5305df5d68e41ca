"""Train a PyTorch CNN with a current ImageNet recipe, straight from the classic TFRecords."""

import options
import picture_standins
import torch
from torch import nn

import shardfeed as sf
from shardfeed import transforms as T

IMAGE, LABEL = "image/encoded", "image/class/label"
PARTS = "train", "validation"
CLASSES = 1001  # These labels run from 1 to 1000.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

args = options.parse("a folder with train-00000-of-01024 and the rest, and validation-*", rows=1000, epochs=3)
folder = args.data or picture_standins.imagenet(args.work, args.rows)

train, test = (sf.open(f"{folder}/{part}-*", {IMAGE: sf.Image()}).select(IMAGE, LABEL) for part in PARTS)
normalize = T.Normalize(IMAGE, MEAN, STD, channels_first=True)
crop = [T.RandomResizedCrop(IMAGE, 224, interpolation="bicubic"), T.RandomFlip(IMAGE)]
mix = T.MixUp(IMAGE, LABEL, CLASSES, smoothing=0.1)
augment = [*crop, T.RandAugment(IMAGE), normalize, T.RandomErasing(IMAGE), mix]
centre = [T.Resize(IMAGE, 256, interpolation="bicubic"), T.CenterCrop(IMAGE, 224), normalize]
train_batches = train.loader(32, shuffle=True, transform=augment, x=IMAGE, y=LABEL).torch()
test_batches = test.loader(32, transform=centre, x=IMAGE, y=LABEL).torch()

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(3, 16, 8, stride=8), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
    *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES)),
)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for epoch in range(args.epochs):
    for images, labels in train_batches:
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")

with torch.no_grad():
    right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in test_batches)
print(f"Held-out accuracy: {right / len(test):.1%}")
