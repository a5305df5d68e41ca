"""Writes small JPEGs and PNGs of every layout into a folder, for test.cpp and the fuzzer to mutate."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)
exif = Image.Exif()
exif[0x0112] = 6
for number, (mode, options) in enumerate(
    [
        ("RGB", {"quality": 90}),
        ("RGB", {"quality": 100, "subsampling": 0, "optimize": True}),
        ("RGB", {"quality": 30, "subsampling": 1, "restart_marker_blocks": 2}),
        ("RGB", {"progressive": True, "exif": exif}),
        ("L", {"optimize": True, "restart_marker_rows": 1}),
        ("L", {"progressive": True}),
    ]
):
    pixels = rng.integers(0, 256, (9, 11, 3), np.uint8)
    picture = Image.fromarray(pixels).resize((53 - number, 35 + number)).convert(mode)
    picture.save(folder / f"{number}.jpg", **options)
    # Uncompressed, a changed byte is a changed pixel or filter, and not only a broken stream.
    picture.resize((19 + number, 11)).save(folder / f"{number}.png", compress_level=number % 3, dpi=(72, 72))
