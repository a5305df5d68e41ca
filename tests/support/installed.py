"""What tests/install.sh asks of an installed package, in a folder that holds the converted table `data`."""

import importlib.util
from pathlib import Path

from PIL import Image

import shardfeed as sf
from shardfeed import _core

package = Path(sf.__file__).parent
assert "site-packages" in package.parts
assert all((package / name).exists() for name in ("py.typed", "_core.pyi", "_inspection/report.css"))
assert not any(map(importlib.util.find_spec, ("tensorflow", "keras", "torch", "jax", "google")))

(batch,) = sf.open("data").loader(8, shuffle=True)
assert sorted(zip(batch["age"].tolist(), batch["name"].tolist(), strict=True)) == [(39, "Ada"), (50, "Bo")]

assert _core.LIBJPEG and _core.ZLIB, "a fast path for pictures is missing"
for name in ("black", "white"):
    Path("photos", name).mkdir(parents=True)
    Image.new("RGB", (500, 375), name).save(f"photos/{name}/0.jpg")
crop = sf.transforms.RandomResizedCrop("image", 224)
((images, labels),) = sf.convert("photos", "pictures").loader(
    2, shuffle=True, transform=crop, x="image", y="label"
)
assert images.shape == (2, 224, 224, 3) and (images == 255 * labels[:, None, None, None]).all()
