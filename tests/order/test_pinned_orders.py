"""Orders, splits and random draws are promised for good. `samples/1/orders.json` holds those of format 1."""

import gzip
import hashlib
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from framing import example, frame, ids_of, numbered, write
from servers import WebServer

import shardfeed as sf
from shardfeed import transforms as T

PINNED = json.loads((Path(__file__).parents[1] / "samples/1/orders.json").read_text())
DATA = ("even", "uneven", "large", "gzip", "foreign", "foreign-gzip")


def digest(values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("pinned")
    ids = np.arange(40_000)
    even = {"id": ids + 2**14, "label": ids // 3100, "x": np.zeros((len(ids), 24), "float32")}
    uneven = {"id": ids, "text": ["x" * (i * 7 % 190) for i in range(len(ids))]}
    sf.convert(even, root / "even", shard_bytes="2MiB")
    sf.convert(uneven, root / "uneven", shard_bytes="2MiB")
    sf.convert(uneven, root / "gzip", shard_bytes="2MiB", compression="gzip")
    write(root / "large/a.tfrecord", [example({"id": i, "pad": bytes(40_000)}) for i in range(200)])
    write(root / "foreign/a.tfrecord", numbered(40_000))
    (root / "foreign-gzip").mkdir()
    (root / "foreign-gzip/a.gz").write_bytes(gzip.compress(b"".join(map(frame, numbered(40_000)))))
    return root


@pytest.fixture(scope="module")
def server(root):
    with WebServer(root) as server:
        yield server


@pytest.fixture
def even(root):
    return sf.open(root / "even")


@pytest.fixture(autouse=True)
def coarse_blocks_are_expected():
    warnings.filterwarnings("ignore", ".*(large blocks|scattered|from their start)", sf.ShardfeedWarning)


@pytest.mark.slow
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("store", ["local", "remote", "cached"])
def test_layouts(root, server, store, data):
    cache = {"cache_bytes": "64MiB"} if store == "cached" else {}
    ds = sf.open(root / data if store == "local" else f"{server.url}/{data}", **cache)
    layouts = [
        part.loader(32, shuffle=True, buffer_bytes=size, rank=0, world_size=ranks).state_dict()["layout"]
        for part in (ds, ds.split(0.7, 0.3)[0])
        for size in ("64KiB", "1MiB", "3MiB", "256MiB")
        for ranks in (1, 2, 7)
    ]
    assert digest(layouts) == PINNED[f"layouts of {store} {data}"]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("store", ["local", "remote"])
def test_block_orders(root, server, store, ranks):
    ds = sf.open(root / "uneven" if store == "local" else f"{server.url}/uneven").select("id")
    orders = []
    for rank in range(ranks):
        loader = ds.loader(48, shuffle=True, seed=5, buffer_bytes="2MiB", rank=rank, world_size=ranks)
        assert loader.state_dict()["layout"][0] > 1
        orders += [[batch["id"].tolist() for batch in loader] for _ in range(2)]
    assert digest(orders) == PINNED[f"{store} blocks on {ranks}"]


def test_a_resize_in_mid_epoch(even):
    def loader(size, rank, ranks):
        return even.loader(size, shuffle=True, seed=1, buffer_bytes="1MiB", rank=rank, world_size=ranks)

    before = loader(50, 0, 3)
    for _ in zip(range(70), before, strict=False):
        pass
    orders = []
    for rank in range(2):
        after = loader(64, rank, 2)
        after.load_state_dict(before.state_dict())
        orders.append(ids_of(after))
    assert digest([before.state_dict(), orders]) == PINNED["resize"]


VIEWS = {
    "mix": lambda ds: [sf.mix([ds[:900], ds[1000:1130], ds[2000:2007]], [5, 2, 1], seed=3)],
    "short mix": lambda ds: [sf.mix([ds[:900], ds[1000:1130]], length=500, seed=1)],
    "mix of groups": lambda ds: [sf.mix(ds[:7000].groups("label"))],
    "concat": lambda ds: [sf.concat([ds[500:100:-3], sf.concat([ds[[5, 3, 9]], ds[:50]])])],
    "split": lambda ds: ds.split(0.6, 0.3, 0.1, seed=4),
    "stratified": lambda ds: ds.split(0.6, 0.3, 0.1, seed=4, stratify="label"),
    "split of a split": lambda ds: ds.split(0.5, 0.5)[1].split(0.8, 0.2, stratify="label"),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_and_their_states(even, name):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*redraw", sf.ShardfeedWarning)
        parts = VIEWS[name](even)
    loaders = [part.loader(100, shuffle=shuffle, seed=2) for part in parts for shuffle in (False, True)]
    assert digest([[loader.state_dict(), ids_of(loader)] for loader in loaders]) == PINNED[name]


def test_a_shuffled_conversion(even, tmp_path):
    assert digest(ids_of(sf.convert(even, tmp_path, shuffle=True).loader(999))) == PINNED["converted"]


def noise(batch, rng):
    return {**batch, "noise": rng.integers(1 << 30, size=len(batch["id"]))}


@pytest.mark.parametrize("spec", ["array", "png"])
def test_the_draws_of_random_transforms(tmp_path, spec):
    pixels = (np.arange(60 * 9 * 8 * 3).reshape(60, 9, 8, 3) * 7 % 251).astype("uint8")
    images, features = pixels, None
    if spec == "png":
        import io

        from PIL import Image

        files = [io.BytesIO() for _ in pixels]
        for file, picture in zip(files, pixels, strict=True):
            Image.fromarray(picture).save(file, "png")
        images, features = [file.getvalue() for file in files], {"image": sf.Image()}
    sf.convert({"id": np.arange(60), "image": images, "mask": pixels[..., 0]}, tmp_path)
    steps = [
        T.RandomFlip(["image", "mask"]),
        T.RandomCrop(["image", "mask"], (6, 5), padding=2),
        noise,
        T.RandomFlip("image", vertical=True),
    ]
    ds, found = sf.open(tmp_path, features), []
    for rank in range(2):
        loader = ds.loader(7, shuffle=True, seed=9, transform=steps, rank=rank, world_size=2)
        found += [[b[name].tolist() for name in sorted(b)] for _ in range(2) for b in loader]
    assert digest(found) == PINNED["draws"]
