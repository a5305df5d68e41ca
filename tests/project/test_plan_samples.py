"""States of version 2, cached plans, and the orders that they stand for. Never change these samples."""

import hashlib
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

SAMPLES = Path(__file__).parents[1] / "samples"
LOADERS = {
    "lanes": lambda ds, **rest: ds.loader(global_batch_size=12, drop_last=True, **rest),
    "buckets": lambda ds, **rest: ds.loader(bucket_by="tokens", batch_tokens=100, **rest),
    "packed": lambda ds, **rest: ds.pack("tokens", 64, seed=1).loader(4, **rest),
    "cut": lambda ds, **rest: ds.pack("tokens", 16, split=True).loader(4, **rest),
    "redrawn": lambda ds, **rest: sf.mix([ds[:900], ds[900:930]], length=400, redraw=True).loader(9, **rest),
    "apart": lambda ds, **rest: ds.split(0.5, 0.5, by="tokens")[0].loader(9, **rest),
}


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    tokens = [np.full(1 + n * n % 37, n % 500) for n in range(1000)]
    return sf.convert({"tokens": tokens}, tmp_path_factory.mktemp("text"))


def drawn(batch, rng):
    return {"tokens": batch["tokens"].tolist(), "draw": [int(rng.bit_generator.random_raw())]}


def loader(ds, name, rank, world_size):
    options = {"shuffle": True, "seed": 4, "buffer_bytes": "64KiB", "transform": drawn}
    return LOADERS[name](ds, rank=rank, world_size=world_size, **options)


def rest_of(ds, name, state):
    resumed = loader(ds, name, 1, 2)
    resumed.load_state_dict(state)
    return hashlib.sha256(json.dumps(list(itertools.chain(resumed, resumed))).encode()).hexdigest()[:16]


@pytest.mark.slow
@pytest.mark.parametrize("name", LOADERS)
def test_states_give_their_orders(ds, name):
    case = json.loads((SAMPLES / "2/states.json").read_text())[name]
    assert rest_of(ds, name, case["state"]) == case["rest"]


def test_a_cached_plan(ds, cache_folder, monkeypatch):
    shutil.copytree(SAMPLES / "1/plans", cache_folder / "indexes")
    monkeypatch.delattr("shardfeed._dataset.packing._planned")
    packed = sf.open(SAMPLES / "1/plain").pack("tokens", 5)
    assert len(packed) == 12 and (packed.column("tokens/segment") > 0).all()
