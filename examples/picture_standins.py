"""Stand-ins for the examples that use the image recipes."""

import shutil

import numpy as np
from standins import announce, made_once, stripes

import shardfeed as sf


def imagenet(folder, rows):
    """The classic layout: files with no extension and no manifest."""
    import simplejpeg

    rng = announce(f"{rows:,} tinted JPEGs in 4 classes, in place of ImageNet")

    def record(label):
        shape = (*rng.integers(240, 400, 2), 3)
        tint = np.array([(1, 0.4, 0.4), (0.4, 1, 0.4), (0.4, 0.4, 1), (1, 1, 0.4)][label])
        pixels = (255 * tint * stripes(label, 4, shape, rng)).astype(np.uint8)
        return {"image/encoded": simplejpeg.encode_jpeg(pixels), "image/class/label": label + 1}

    for split, count in [("train", rows), ("validation", rows // 4)]:
        sf.convert((record(row * 4 // count) for row in range(count)), folder / "shards")
        shards = sorted((folder / "shards").glob("*.tfrecord"))
        for number, shard in enumerate(shards):
            shard.replace(folder / f"{split}-{number:05d}-of-{len(shards):05d}")
        shutil.rmtree(folder / "shards")
    return folder


@made_once
def shapes(folder, rows):
    from PIL import Image, ImageDraw

    rng = announce(f"{rows:,} pictures of a red box and a blue disc, with their masks")
    for name in ("images", "masks"):
        (folder / name).mkdir(exist_ok=True)
    for row in range(rows):
        mask = Image.new("P", tuple(rng.integers(80, 120, 2).tolist()))
        mask.putpalette([110, 110, 110, 190, 70, 70, 70, 70, 190])
        for label, draw in enumerate([ImageDraw.Draw(mask).rectangle, ImageDraw.Draw(mask).ellipse], 1):
            left, top = rng.integers(0, 50, 2).tolist()
            draw((left, top, left + 45, top + 45), fill=label)
        pixels = np.asarray(mask.convert("RGB"))
        Image.fromarray(pixels + rng.integers(0, 60, pixels.shape, np.uint8)).save(
            folder / f"images/{row}.jpg"
        )
        mask.save(folder / f"masks/{row}.png")
    return folder
