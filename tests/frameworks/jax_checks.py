"""`Loader.jax()`. test_jax.py runs this file with four CPU devices."""

import threading

import jax
import numpy as np
import pytest
import scipy.sparse

import shardfeed as sf

RECORDS = 36
IDS = np.arange(RECORDS)
MATRIX = scipy.sparse.csr_matrix(np.random.default_rng(0).integers(0, 8, (RECORDS, 6)) // 5, dtype="float32")
BY_ROWS = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.sharding.PartitionSpec("data"))


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    columns = {
        "id": IDS,
        "halves": IDS / 2,
        "thirds": IDS / 3,
        "wide": np.where(IDS == 30, 2**40 + 5, IDS),
        "name": np.array([f"n{i}" for i in IDS]),
        "matrix": MATRIX,
    }
    return sf.convert(columns, tmp_path_factory.mktemp("data") / "ds")


def shuffled(ds):
    return ds.loader(8, shuffle=True, x="id")


def epoch(batches):
    return [batch.tolist() for batch in batches]


def test_each_loop_is_the_next_epoch_on_the_device(ds):
    plain, device = shuffled(ds), jax.devices()[2]
    batches = shuffled(ds).jax(device)
    assert len(batches) == 5
    assert epoch(batches) + epoch(batches) == epoch(plain) + epoch(plain)
    assert all(batch.devices() == {device} for batch in batches)
    x, y = next(iter(ds.loader(8, x=["id", "name"], y="halves").jax()))
    assert isinstance(x["id"], jax.Array) and y.tolist() == (IDS[:8] / 2).tolist()
    assert x["name"].tolist()[:2] == ["n0", "n1"]


def test_a_sharding_splits_the_rows(ds):
    batches = list(ds.loader(8, x="id").jax(BY_ROWS))
    assert [shard.data.tolist() for shard in batches[0].addressable_shards] == [
        [0, 1],
        [2, 3],
        [4, 5],
        [6, 7],
    ]
    assert np.concatenate(batches).tolist() == IDS.tolist()
    with pytest.raises(sf.ShardfeedError, match=r"batch of 3 records.*4 devices.*drop_last=True"):
        ds[:-1].loader(8, x="id").jax(BY_ROWS)
    replicated = jax.NamedSharding(BY_ROWS.mesh, jax.sharding.PartitionSpec())
    assert len(list(ds[:-1].loader(8, x="id").jax(replicated))) == 5
    with pytest.raises(sf.ShardfeedError, match="Device or"):
        shuffled(ds).jax("cpu")


@pytest.mark.parametrize("target", [None, BY_ROWS])
def test_sparse_columns(ds, target):
    (batch,) = ds.loader(RECORDS, x="matrix").jax(target)
    weights = np.arange(6, dtype="float32")
    assert jax.jit(lambda matrix: matrix @ weights)(batch).tolist() == (MATRIX @ weights).tolist()


@pytest.mark.parametrize("taken", [1, 4, 5])
def test_batches_are_placed_early_but_counted_when_handed_out(ds, taken, monkeypatch):
    placed, put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda *arguments: placed.append(1) or put(*arguments))
    loader, resumed, plain = shuffled(ds), shuffled(ds), shuffled(ds)
    batches = iter(loader.jax())
    before = [next(batches).tolist() for _ in range(taken)]
    assert len(placed) == min(taken + 2, 5)
    resumed.load_state_dict(loader.state_dict())
    assert (before + epoch(resumed.jax()) + epoch(resumed.jax()))[:10] == epoch(plain) + epoch(plain)
    del batches
    assert not [thread for thread in threading.enumerate() if thread.name == "shardfeed"]


def test_narrowing_is_never_silent(ds):
    loader, got = ds.loader(8, x="wide"), []
    with pytest.raises(sf.SchemaError, match=r"'wide' holds 1099511627781.*JAX_ENABLE_X64"):
        got.extend(loader.jax())
    assert len(got) == 3  # The error comes at its own batch, not when that is prefetched.
    assert np.concatenate(list(ds.loader(8, x="thirds").jax())).tolist() == (IDS / 3).astype("f4").tolist()
    times = ds.loader(8, x="time", transform=lambda batch, _: {"time": 1.7e9 + batch["id"]})
    with pytest.raises(sf.SchemaError, match=r"'time' holds 1700000001.0.*subtract an offset"):
        list(times.jax())
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        ((wide, thirds),) = ds.loader(RECORDS, x="wide", y="thirds").jax()
        assert (wide.tolist()[30], thirds.tolist()) == (2**40 + 5, (IDS / 3).tolist())


def test_lists_and_dicts_from_a_transform_reach_the_device(ds):
    def targets(batch, rng):
        return {"targets": [{"boxes": np.ones((i + 1, 4), "float32"), "name": "cat"} for i in batch["id"]]}

    device = jax.devices()[1]
    _, second = next(iter(ds.loader(2, transform=targets, x="targets").jax(device)))
    assert (second["boxes"].shape, second["boxes"].devices(), second["name"]) == ((2, 4), {device}, "cat")


def test_orbax_restores_a_state_into_that_of_a_fresh_loader(ds, tmp_path):
    import orbax.checkpoint as ocp

    loader, resumed = shuffled(ds), shuffled(ds)
    loader.set_epoch(3)
    batches = iter(loader.jax())
    next(batches)
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=ocp.args.StandardSave({"loader": loader.state_dict()}))
        manager.wait_until_finished()
        restored = manager.restore(1, args=ocp.args.StandardRestore({"loader": resumed.state_dict()}))
    resumed.load_state_dict(restored["loader"])
    assert resumed.epoch == 3
    assert epoch(resumed.jax()) == epoch(batches)
