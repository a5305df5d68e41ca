"""Pictures for tests."""

import functools
import io

import numpy as np
from PIL import Image as Pillow


def saved(image, kind="JPEG", **options):
    stream = io.BytesIO()
    (Pillow.fromarray(image) if isinstance(image, np.ndarray) else image).save(stream, kind, **options)
    return stream.getvalue()


def opened(data):
    return Pillow.open(io.BytesIO(data))


@functools.cache
def photograph(number=0):
    """427 by 640, and full of detail."""
    from sklearn.datasets import load_sample_images

    return Pillow.fromarray(load_sample_images().images[number])


def turned(orientation):
    exif = Pillow.Exif()
    exif[0x0112] = orientation
    return exif


def as_seen(image, mode):
    """In this mode, over a white page unless that has alpha."""
    image = image.convert("RGBA")
    if mode != "RGBA":
        image = Pillow.alpha_composite(Pillow.new("RGBA", image.size, "white"), image)
    return image.convert(mode)
