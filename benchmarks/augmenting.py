"""CPU time of three recipes on 500x375 JPEGs, beside Pillow, simplejpeg with OpenCV, torchvision and DALI.

shardfeed and DALI read TFRecords. The others get the files' bytes from memory, and run on one thread, so they pay
nothing for reading, shuffling or worker processes. Every contender gives uint8 batches, one for each view.
The peers' environment imports this too, so each contender imports its own library.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .harness import PEERS_PYTHON, Contender, Unavailable, in_turn, print_header, print_row
from .recipes import BATCH, RATIO, SCALE, SIDE, photograph_files
from .workloads import files_of

JITTER, SIGMA = (0.4, 0.4, 0.2, 0.1), (0.1, 2.0)
JITTER_CHANCE, GREY_CHANCE, BLUR_CHANCE = 0.8, 0.2, 0.5
OPERATIONS, MAGNITUDE = 2, 9
_ROUND_SECONDS, _ROUNDS = 0.6, 3

Run = Callable[[], int]


class Crop(NamedTuple):
    side: int
    scale: tuple[float, float]


CROPS = {
    "plain": [Crop(SIDE, SCALE)],
    "randaugment": [Crop(SIDE, SCALE)],
    "views": [Crop(SIDE, (0.4, 1.0))] * 2 + [Crop(96, (0.05, 0.4))] * 8,
}
TITLES = {
    "plain": "bilinear crop to 224, and flip",
    "randaugment": "bicubic crop to 224, flip and RandAugment",
    "views": "two bicubic views of 224 and eight of 96, with flip, jitter, grey and blur",
}


def _contender(work: str, batches: Iterator[Any]) -> Run:
    """Each of `batches` has an array for each view."""
    for view, crop in zip(next(batches), CROPS[work], strict=True):
        pixels = view.as_array() if hasattr(view, "as_array") else np.asarray(view)
        assert pixels.dtype == np.uint8 and sorted(pixels.shape) == [3, BATCH, crop.side, crop.side]
        assert pixels.std() > 20

    def run() -> int:
        end, records = time.perf_counter() + _ROUND_SECONDS, 0
        while time.perf_counter() < end:
            records += len(next(batches)[0])
        return records

    return run


def ours(work: str) -> Run:
    """A round is a whole pass, so that all that is read ahead is also counted."""
    import shardfeed as sf
    from shardfeed import transforms as T

    def recipe(crop: Crop) -> list[Any]:
        interpolation = "bilinear" if work == "plain" else "bicubic"
        steps = [
            T.RandomResizedCrop("image", *crop, RATIO, interpolation=interpolation),
            T.RandomFlip("image"),
        ]
        if work == "randaugment":
            steps.append(T.RandAugment("image", OPERATIONS, MAGNITUDE))
        if work == "views":
            steps.append(T.RandomApply([T.ColorJitter("image", *JITTER)], JITTER_CHANCE))
            steps.append(T.RandomApply([T.Grayscale("image")], GREY_CHANCE))
            steps.append(T.RandomApply([T.GaussianBlur("image", SIGMA)], BLUR_CHANCE))
        return steps

    views = {f"view{number}": recipe(crop) for number, crop in enumerate(CROPS[work])}
    ds = sf.open(files_of("jpeg"), {"image": sf.Image()})[: BATCH * (8 if work == "views" else 32)]
    loader = ds.loader(BATCH, shuffle=True, transform=T.Views("image", views), x=list(views))
    _contender(work, (list(batch.values()) for batch in loader))
    return lambda: sum(len(batch["view0"]) for batch in loader)


def _by_hand(work: str, views_of: Callable[[bytes], list[Any]], channels_first: bool = False) -> Run:
    """Each view is copied straight into a batch that is used again, which is the quickest way."""
    files = [path.read_bytes() for path in photograph_files()]
    shapes = [(3, side, side) if channels_first else (side, side, 3) for side, _ in CROPS[work]]
    arrays = [np.empty((BATCH, *shape), np.uint8) for shape in shapes]

    def batch() -> list[Any]:
        for row, file in enumerate(random.sample(files, BATCH)):
            for array, view in zip(arrays, views_of(file), strict=True):
                array[row] = view
        return arrays

    random.seed(0)
    return _contender(work, (batch() for _ in itertools.count()))


def _random_box(height: int, width: int, scale: tuple[float, float]) -> tuple[int, int, int, int]:
    """Its left, top, right and bottom."""
    for _ in range(10):
        area, ratio = height * width * random.uniform(*scale), math.exp(random.uniform(*map(math.log, RATIO)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def opencv(work: str) -> Run:
    """With simplejpeg's exact decoding, and OpenCV's quickest bilinear resize, which does not antialias."""
    import cv2
    import simplejpeg

    cv2.setNumThreads(1)

    def views_of(file: bytes) -> list[Any]:
        pixels = simplejpeg.decode_jpeg(file)
        left, top, right, bottom = _random_box(*pixels.shape[:2], SCALE)
        view = cv2.resize(pixels[top:bottom, left:right], (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)
        return [cv2.flip(view, 1) if random.random() < 0.5 else view]

    return _by_hand(work, views_of)


def pillow(work: str) -> Run:
    from PIL import Image, ImageEnhance, ImageFilter, ImageOps

    def warped(image: Any, *matrix: float) -> Any:
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    def hue_turned(image: Any, turn: float) -> Any:
        hue, saturation, value = image.convert("HSV").split()
        hue = hue.point([(level + int(255 * turn)) % 256 for level in range(256)])
        return Image.merge("HSV", (hue, saturation, value)).convert("RGB")

    enhancers = [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color, ImageEnhance.Sharpness]
    operations = [
        lambda image, _: image,
        lambda image, strength: warped(image, 1, 0.3 * strength, 0, 0, 1, 0),
        lambda image, strength: warped(image, 1, 0, 0, 0.3 * strength, 1, 0),
        lambda image, strength: warped(image, 1, 0, int(0.453 * SIDE * strength), 0, 1, 0),
        lambda image, strength: warped(image, 1, 0, 0, 0, 1, int(0.453 * SIDE * strength)),
        lambda image, strength: image.rotate(30 * strength),
        *(lambda image, strength, kind=kind: kind(image).enhance(1 + 0.9 * strength) for kind in enhancers),
        lambda image, strength: ImageOps.posterize(image, round(8 - 4 * abs(strength))),
        lambda image, strength: ImageOps.solarize(image, 255 * (1 - abs(strength))),
        lambda image, _: ImageOps.autocontrast(image),
        lambda image, _: ImageOps.equalize(image),
    ]
    adjustments = [lambda image, by, kind=kind: kind(image).enhance(1 + by) for kind in enhancers[:3]]

    def view_of(image: Any, crop: Crop) -> Any:
        kernel = Image.Resampling.BILINEAR if work == "plain" else Image.Resampling.BICUBIC
        image = image.resize(
            (crop.side, crop.side), kernel, _random_box(image.height, image.width, crop.scale)
        )
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        for operation in random.choices(operations, k=OPERATIONS if work == "randaugment" else 0):
            image = operation(image, random.choice([-1, 1]) * MAGNITUDE / 30)
        if work == "views" and random.random() < JITTER_CHANCE:
            for adjust, most in random.sample(list(zip([*adjustments, hue_turned], JITTER, strict=True)), 4):
                image = adjust(image, random.uniform(-most, most))
        if work == "views" and random.random() < GREY_CHANCE:
            image = image.convert("L").convert("RGB")
        if work == "views" and random.random() < BLUR_CHANCE:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(*SIGMA)))
        return np.asarray(image)

    def views_of(file: bytes) -> list[Any]:
        image = Image.open(io.BytesIO(file))
        return [view_of(image, crop) for crop in CROPS[work]]

    return _by_hand(work, views_of)


def torchvision(work: str) -> Run:
    """With tensors, which its guide gives as the quick way. Its blur has the width that ours has at most."""
    import torch
    from torchvision.io import decode_jpeg
    from torchvision.transforms import InterpolationMode, v2

    torch.set_num_threads(1)

    def recipe(crop: Crop) -> Any:
        kernel = InterpolationMode.BILINEAR if work == "plain" else InterpolationMode.BICUBIC
        steps = [v2.RandomResizedCrop(*crop, RATIO, kernel), v2.RandomHorizontalFlip()]
        if work == "randaugment":
            steps.append(v2.RandAugment(OPERATIONS, MAGNITUDE))
        if work == "views":
            steps.append(v2.RandomApply([v2.ColorJitter(*JITTER)], JITTER_CHANCE))
            steps.append(v2.RandomGrayscale(GREY_CHANCE))
            steps.append(v2.RandomApply([v2.GaussianBlur(13, SIGMA)], BLUR_CHANCE))
        return v2.Compose(steps)

    recipes = list(map(recipe, CROPS[work]))

    def views_of(file: bytes) -> list[Any]:
        image = decode_jpeg(torch.frombuffer(bytearray(file), dtype=torch.uint8))
        return [recipe(image).numpy() for recipe in recipes]

    return _by_hand(work, views_of, channels_first=True)


def dali(work: str) -> Run:
    """On the CPU. It reads nothing ahead, so that all its work falls inside the rounds."""
    from nvidia.dali import fn, pipeline_def, tfrecord, types
    from nvidia.dali.auto_aug import rand_augment

    files, features = files_of("jpeg"), {"image": tfrecord.FixedLenFeature((), tfrecord.string, "")}
    kernel = types.INTERP_LINEAR if work == "plain" else types.INTERP_CUBIC

    def view_of(image: Any, crop: Crop) -> Any:
        image = fn.random_resized_crop(
            image, size=crop.side, random_area=crop.scale, random_aspect_ratio=RATIO, interp_type=kernel
        )
        image = fn.flip(image, horizontal=fn.random.coin_flip())
        if fn.random.coin_flip(probability=JITTER_CHANCE):
            brightness, contrast, saturation = [
                fn.random.uniform(range=(1 - by, 1 + by)) for by in JITTER[:3]
            ]
            hue = fn.random.uniform(range=(-360 * JITTER[3], 360 * JITTER[3]))
            image = fn.color_twist(
                image, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
            )
        if fn.random.coin_flip(probability=GREY_CHANCE):
            image = fn.saturation(image, saturation=0)
        if fn.random.coin_flip(probability=BLUR_CHANCE):
            image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=SIGMA))
        return image

    options = {"exec_async": False, "exec_pipelined": False, "prefetch_queue_depth": 1}

    @pipeline_def(
        batch_size=BATCH, num_threads=os.cpu_count(), device_id=None, enable_conditionals=True, **options
    )
    def pipeline() -> Any:
        indexes = [file + ".idx" for file in files]
        batch = fn.readers.tfrecord(path=files, index_path=indexes, features=features, random_shuffle=True)
        if work == "views":
            image = fn.decoders.image(batch["image"], output_type=types.RGB)
            return tuple([view_of(image, crop) for crop in CROPS[work]])
        image = fn.decoders.image_random_crop(
            batch["image"], output_type=types.RGB, random_area=SCALE, random_aspect_ratio=RATIO
        )
        # A negative size mirrors within the resize, which is quicker than fn.flip after it.
        width = SIDE * (1.0 - 2.0 * fn.random.coin_flip())
        image = fn.resize(image, resize_x=width, resize_y=SIDE, interp_type=kernel)
        if work == "randaugment":
            image = rand_augment.rand_augment(image, OPERATIONS, MAGNITUDE, interp_type=types.INTERP_NN)
        return image

    running = pipeline()
    return _contender(work, (running.run() for _ in itertools.count()))


def section(work: str) -> dict[str, float]:
    photograph_files()
    contenders = {
        "shardfeed": Contender("augmenting.ours", work=work),
        "Pillow": Contender("augmenting.pillow", work=work),
    }
    if work == "plain":
        contenders["simplejpeg and OpenCV"] = Contender("augmenting.opencv", work=work)
    for name in ("torchvision", "DALI"):
        try:
            contenders[name] = Contender(f"augmenting.{name.lower()}", PEERS_PYTHON, work=work)
        except (Unavailable, FileNotFoundError) as error:
            print(f"{name} is left out: {str(error).strip().splitlines()[-1]}")
    seconds = {
        name: statistics.median(one["cpu"] / one["records"] for one in rounds)
        for name, rounds in in_turn(contenders, _ROUNDS).items()
    }
    print_header(TITLES[work], ["Contender", "CPU ms/picture", "Times shardfeed's"])
    for name, each in seconds.items():
        print_row([name, f"{each * 1e3:.2f}", f"{each / seconds['shardfeed']:.2f}"])
    return {name: 1 / each for name, each in seconds.items()}
