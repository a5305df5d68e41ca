"""Ranks are settled when an epoch starts, and an epoch starts with its first batch."""

import pickle
import sys
import types

import numpy as np
import pytest

import shardfeed as sf


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return sf.convert({"id": np.arange(40)}, tmp_path_factory.mktemp("data") / "ds")


@pytest.fixture
def join_group(monkeypatch):
    """A stand-in for torch.distributed. tests/frameworks/test_trainers.py has real groups."""

    def join(rank, world_size):
        group = types.SimpleNamespace(
            is_available=lambda: True,
            is_initialized=lambda: world_size is not None,
            get_rank=lambda: rank,
            get_world_size=lambda: world_size,
        )
        monkeypatch.setitem(sys.modules, "torch.distributed", group)

    return join


def shuffled(ds, **options):
    return ds.loader(4, shuffle=True, x="id", **options)


def epoch(batches):
    return [batch.tolist() for batch in batches]


def test_a_group_that_is_made_later_beats_the_variables_and_is_remembered(ds, join_group, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    loader, named, wanted = shuffled(ds), shuffled(ds, world_size=1), shuffled(ds, rank=1, world_size=2)
    assert len(loader) == 10
    join_group(1, 2)
    copy = pickle.dumps(loader)
    assert (len(loader), len(named)) == (5, 10)
    first = epoch(wanted)
    assert epoch(loader) == first
    join_group(None, None)
    assert epoch(loader) == epoch(wanted)
    assert epoch(pickle.loads(copy)) == first


def test_a_state_loaded_before_the_group_keeps_its_place(ds, join_group):
    unbroken, loader = shuffled(ds, rank=1, world_size=2), shuffled(ds)
    unbroken.set_epoch(3)
    batches = iter(unbroken)
    next(batches)
    loader.load_state_dict(unbroken.state_dict())
    join_group(1, 2)
    loader.set_epoch(3)
    assert epoch(loader) == epoch(batches)


def test_a_place_that_later_ranks_cannot_share_is_refused_every_time(ds, join_group):
    loader = shuffled(ds)
    loader.set_epoch(0, step=9)
    join_group(0, 5)
    for _ in range(2):
        with pytest.raises(sf.ShardfeedError, match="4 records cannot be shared"):
            epoch(loader)


def test_an_iterator_that_is_never_read_uses_nothing_up(ds):
    unbroken, loader = shuffled(ds), shuffled(ds)
    batches = iter(unbroken)
    next(batches)
    loader.load_state_dict(unbroken.state_dict())
    for rest in (batches, unbroken):
        iter(loader)
        assert epoch(loader) == epoch(rest)


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("HOROVOD_RANK", "HOROVOD_SIZE"),
        ("LOCAL_RANK", "WORLD_SIZE"),
    ],
)
def test_ranks_that_nothing_confirms_are_refused(ds, join_group, monkeypatch, rank, size):
    monkeypatch.setenv(rank, "0")
    monkeypatch.setenv(size, "1")
    assert len(epoch(shuffled(ds))) == 10
    monkeypatch.setenv(size, "2")
    loader = shuffled(ds)
    monkeypatch.delitem(sys.modules, "lightning", raising=False)
    with pytest.raises(sf.ShardfeedError, match=f"{size}=2 says.*{rank}.*world_size=2.*world_size=1"):
        epoch(loader)
    assert len(epoch(shuffled(ds, rank=0, world_size=2))) == 5
    assert len(epoch(shuffled(ds, world_size=1))) == 10
    join_group(0, 2)
    assert len(epoch(loader)) == 5


def test_a_group_must_be_one_and_comes_alone(ds):
    with pytest.raises(sf.ShardfeedError, match=r"ProcessGroup.*mesh\['dp'\]"):
        shuffled(ds, group="dp")
    with pytest.raises(sf.ShardfeedError, match="not both"):
        shuffled(ds, group="dp", world_size=1)


def test_an_epoch_can_start_at_a_step(ds, join_group):
    unbroken, loader = shuffled(ds, rank=1, world_size=2), shuffled(ds)
    join_group(1, 2)
    unbroken.set_epoch(3)
    loader.set_epoch(3, step=2)
    assert epoch(loader) + epoch(loader) == epoch(unbroken)[2:] + epoch(unbroken)
    with pytest.raises(sf.ShardfeedError, match="no step 6: an epoch has 5"):
        loader.set_epoch(0, step=6)
