"""`global_batch_size`: the same steps on any world size and any store, each rank reading only its own."""

import json

import numpy as np
import pytest
from framing import ids_of
from hypothesis import given
from hypothesis import strategies as st
from servers import WebServer

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._order.lanes import LaneOrder
from shardfeed._order.order import Layout

SIZE = 30_012


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, ids = tmp_path_factory.mktemp("lanes"), np.arange(SIZE)
    text = ["x" * (i * 7 % 300) for i in range(SIZE)]
    sf.convert({"id": ids, "label": ids * 50 // SIZE, "text": text}, folder / "data", shard_bytes="2MiB")
    return folder


@pytest.fixture(scope="module")
def ds(folder):
    return sf.open(folder / "data").select("id", "label")


def loaders(ds, ranks, size=24, **options):
    options = {"shuffle": True, "seed": 3, "buffer_bytes": "1MiB", **options}
    return [
        ds.loader(global_batch_size=size, rank=rank, world_size=ranks, **options) for rank in range(ranks)
    ]


def steps_of(loaders, name="id"):
    return [np.concatenate([batch[name] for batch in step]).tolist() for step in zip(*loaders, strict=True)]


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 4), st.integers(1, 5), st.integers(0, 300))
def test_every_lane_layout_is_one_permutation_on_all_world_sizes(each, ranks, bands, windows, extra):
    lanes = each * ranks
    size, layout = lanes * bands * windows + extra, Layout(windows, lanes * bands)
    whole = LaneOrder(size, layout, lanes, extra, 1, 0, 1).rows(np.arange(size))
    assert sorted(whole.tolist()) == list(range(size))
    for rank in range(ranks):
        positions = np.arange(size // lanes * lanes).reshape(-1, ranks, each)[:, rank].ravel()
        order = LaneOrder(size, layout, lanes, extra, 1, rank, ranks)
        assert order.rows(positions).tolist() == whole[positions].tolist()


@given(
    st.sampled_from([1, 2, 3, 4, 6]), st.sampled_from([1, 2, 3, 4, 12]), st.integers(1, 5), st.integers(0, 99)
)
def test_wide_lanes_are_one_permutation_on_all_world_sizes(lanes, ranks, windows, extra):
    size, layout = 12 * windows + extra, Layout(windows, lanes)
    whole = LaneOrder(size, layout, 12, extra, 1, 0, 1).rows(np.arange(size))
    assert sorted(whole.tolist()) == list(range(size))
    for rank in range(ranks):
        positions = np.arange(size // 12 * 12).reshape(-1, ranks, 12 // ranks)[:, rank].ravel()
        order = LaneOrder(size, layout, 12, extra, 1, rank, ranks)
        assert order.rows(positions).tolist() == whole[positions].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (SIZE, {}),
        (SIZE, {"shuffle": False}),
        (SIZE, {"buffer_bytes": "256MiB"}),
        (1020, {}),
        (5000, {"drop_last": True}),
    ],
)
def test_steps_are_the_same_on_any_world_size(ds, rows, options):
    (alone,) = loaders(ds[:rows], 1, **options)
    epochs = [steps_of([alone]), steps_of([alone])]
    served = [row for step in epochs[0] for row in step]
    assert len(set(served)) == len(served) == (rows // 24 * 24 if "drop_last" in options else rows)
    assert len(epochs[0]) == len(alone) and {len(step) for step in epochs[0][:-1]} == {24}
    assert (epochs[0] != epochs[1]) == options.get("shuffle", True)
    for ranks in (2, 3):
        together = loaders(ds[:rows], ranks, **options)
        assert [steps_of(together), steps_of(together)] == epochs


def test_a_resize_changes_no_step(ds):
    expected, state, served = steps_of(loaders(ds, 1)), None, []
    for ranks, count in ((2, 130), (4, 1), (1, 700), (3, None)):
        group = loaders(ds, ranks, threads=1)
        for loader in group if state else ():
            loader.load_state_dict(state)
        served += steps_of(
            [[batch for _, batch in zip(range(count or 9999), one, strict=False)] for one in group]
        )
        (text,) = {json.dumps(loader.state_dict()) for loader in group}
        state = json.loads(text)
    assert served == expected
    assert state == loaders(ds, 1)[0].state_dict() | {"epoch": 1}


@pytest.mark.slow
def test_a_store_changes_no_step_and_each_rank_fetches_its_share(ds, folder):
    expected = steps_of(loaders(ds, 1, buffer_bytes="2MiB"))
    with WebServer(folder) as server:
        remote, fetched, ranks = sf.open(f"{server.url}/data").select("id"), [], []
        for loader in loaders(remote, 4, buffer_bytes="2MiB"):
            before = server.bytes_sent("tfrecord")
            ranks.append(list(loader))
            fetched.append(server.bytes_sent("tfrecord") - before)
    assert steps_of(ranks) == expected
    assert max(fetched) <= 1.2 * sum(path.stat().st_size for path in folder.glob("data/*tfrecord*")) / 4


@pytest.mark.parametrize("size", [32, 256])
def test_sorted_data_is_well_mixed(ds, size):
    steps = steps_of(loaders(ds, 1, size, drop_last=True), "label")
    for part in (steps[: len(steps) // 4], steps[-len(steps) // 4 :]):
        counts = np.array([np.bincount(step, minlength=50) for step in part])
        assert ((counts - size / 50) ** 2).mean() / (size / 50 * 49 / 50) < 1.2


def noisy(record, rng):
    return {**record, "image": record["image"] + 1, "noise": rng.normal()}


@pytest.mark.slow
def test_random_transforms_belong_to_the_row(tmp_path):
    pixels = np.arange(96 * 5 * 5).reshape(96, 5, 5).astype("float32")
    ds = sf.convert({"id": np.arange(96), "image": pixels}, tmp_path)
    steps = [T.PerRecord(noisy), T.RandomFlip("image"), T.RandomCrop("image", 3)]
    found = [
        [steps_of(loaders(ds, ranks, transform=steps), name) for name in ("id", "image", "noise")]
        for ranks in (1, 2, 24)
    ]
    assert found[0] == found[1] == found[2]
    ids, images, noise = (np.concatenate(values) for values in found[0])
    assert len(set(noise)) == 96
    assert all(
        set(image.ravel() - 1) <= set(pixels[row].ravel()) for row, image in zip(ids, images, strict=True)
    )
    assert (
        len({tuple((image - pixels[row, 0, 0]).ravel()) for row, image in zip(ids, images, strict=True)}) > 9
    )


def test_a_function_gets_each_batch_once_with_draws_for_its_step_and_rank(ds):
    sizes = []

    def mix_up(batch, rng):
        sizes.append(len(batch["id"]))
        return {"id": batch["id"], "partner": rng.permutation(batch["id"]), "share": rng.random(1)}

    served = [batch for loader in loaders(ds[:96], 2, transform=mix_up) for batch in loader]
    assert sizes == [12] * 8
    for batch in served:
        assert sorted(batch["partner"]) == sorted(batch["id"]) and (batch["partner"] != batch["id"]).any()
    assert len({batch["share"][0] for batch in served}) == 8
    resumed = loaders(ds[:96], 2, transform=mix_up)[1]
    resumed.set_epoch(0, step=3)
    assert [batch["share"][0] for batch in resumed] == [served[-1]["share"][0]]


def test_a_mix_is_served_whole(ds):
    mixed = sf.mix([ds[:20_000], ds[20_000:20_100]], [3, 1], length=30_000)
    assert sorted(ids_of(loaders(mixed, 1)[0])) == sorted(mixed.column("id").tolist())


def test_bad_uses(ds):
    with pytest.raises(ValueError, match="multiple of 5"):
        loaders(ds, 5)
    with pytest.raises(ValueError, match=r"1 row, .* 2 ranks .*drop_last"):
        loaders(ds[:25], 2)
    for sizes in ({}, {"batch_size": 2, "global_batch_size": 2}):
        with pytest.raises(ValueError, match="Pass one of"):
            ds.loader(**sizes)
    (loader,) = loaders(ds, 1)
    fresh = loader.state_dict()
    next(iter(loader))
    for other in (loaders(ds, 1, 48)[0], ds.loader(24, shuffle=True, seed=3)):
        other.load_state_dict(fresh)
        with pytest.raises(ValueError, match="mid-epoch with global_batch_size=24"):
            other.load_state_dict(loader.state_dict())
