"""Orders, ranks, resuming and threads."""

import gc
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from framing import example, ids_of, write
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import _core
from shardfeed._dataset.records import Records
from shardfeed._loading.cursor import Pass
from shardfeed._order.order import Layout, Order

WINDOWED = 400_000  # A buffer that cuts the data below into several windows.


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    return sf.convert({"id": np.arange(262_145)}, tmp_path_factory.mktemp("big"), shard_bytes="1MB")


@pytest.fixture(scope="module")
def ds(big):
    return big[:20_011]


def mixing_score(labels, batch_size, classes):
    batches = labels[: len(labels) // batch_size * batch_size].reshape(-1, batch_size)
    counts = np.stack([np.bincount(batch, minlength=classes) for batch in batches])
    return ((counts - batch_size / classes) ** 2).mean() / (batch_size / classes * (1 - 1 / classes))


def worker_threads():
    return [thread for thread in threading.enumerate() if thread.name == "shardfeed"]


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2, 65_537, 262_145])
@pytest.mark.parametrize("buffer_bytes", ["256MiB", WINDOWED, 100_000])
def test_an_epoch_holds_every_record_once(big, size, buffer_bytes):
    def loader(**options):
        return big[:size].loader(1000, shuffle=True, buffer_bytes=buffer_bytes, **options)

    one = loader(threads=1)
    first, second = ids_of(one), ids_of(one)
    assert sorted(first) == sorted(second) == list(range(size))
    assert len(one) == -(-size // 1000)
    assert ids_of(loader(threads=5)) == first
    if size > 2:
        assert len({tuple(order) for order in (first, second, ids_of(loader(seed=1)), range(size))}) == 4
    one.set_epoch(1)
    assert ids_of(one) == second


@given(
    size=st.integers(1, 3000),
    windows=st.integers(1, 40),
    stretches=st.integers(1, 70),
    in_sequence=st.booleans(),
)
def test_any_layout_is_a_permutation(size, windows, stretches, in_sequence):
    windows = min(windows, size)
    order = Order(
        size, Layout(windows, min(stretches, size // windows), in_sequence), seed=size, epoch=windows
    )
    assert sorted(order.rows(np.arange(size))) == list(range(size))


@pytest.mark.parametrize("size", [3, 5, 17])
def test_small_permutations_are_uniform(size):
    draws = np.stack([_core.permute(np.arange(size), size, key) for key in range(20_000)])
    counts = np.bincount(draws[:, 0] * size + draws[:, 1], minlength=size**2)
    counts = counts[np.arange(size**2) % (size + 1) != 0]
    assert ((counts - counts.mean()) ** 2 / counts.mean()).mean() < 1 + 5 * (2 / len(counts)) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("classes", [10, 100, 1000])
@pytest.mark.parametrize("buffer_bytes", ["256MiB", 1_000_000])
def test_sorted_labels_are_mixed_from_start_to_end(big, classes, buffer_bytes):
    assert sum(len(record) + 16 for record in big.records()) > 8 * 1_000_000
    labels = np.array(ids_of(big.loader(256, shuffle=True, buffer_bytes=buffer_bytes))) * classes // len(big)
    for part in (labels, labels[:26_000], labels[-26_000:]):
        assert 0.8 < mixing_score(part, 256, classes) <= 1.2


def test_large_records_get_an_exact_permutation(tmp_path, big):
    large = sf.convert({"id": np.arange(60), "x": np.zeros((60, 40_000), "u1")}, tmp_path)
    assert ids_of(large.loader(7, shuffle=True, buffer_bytes="200kB")) == ids_of(
        big[:60].loader(7, shuffle=True)
    )


def test_outputs_and_transforms(tmp_path):
    ds = sf.convert({"a": np.arange(5), "b": -np.arange(5), "w": np.ones(5)}, tmp_path)
    assert next(iter(ds.loader(2, x="a"))).tolist() == [0, 1]
    x, y, weights = next(iter(ds.loader(2, x=["a", "b"], y="b", sample_weight="w")))
    assert (list(x), y.tolist(), weights.tolist()) == (["a", "b"], [0, -1], [1, 1])
    steps = [lambda batch, rng: {**batch, "c": batch["a"] + 1}, lambda batch, rng: {"c": batch["c"] * 2}]
    assert [c.tolist() for c in ds.loader(2, x="c", transform=steps, drop_last=True)] == [[2, 4], [6, 8]]
    with pytest.raises(sf.SchemaError, match="No feature 'aa'"):
        ds.loader(2, x="aa")
    with pytest.raises(sf.SchemaError, match="No feature 'a' in the transformed batch"):
        list(ds.loader(2, x="a", transform=steps))
    with pytest.raises(sf.SchemaError, match="must return the batch"):
        list(ds.loader(2, transform=lambda batch, rng: None))
    for options in (
        {"y": "a"},
        {"seed": -1},
        {"threads": 0},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"buffer_bytes": "a lot"},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            ds.loader(2, **options)


@pytest.mark.slow
def test_batches_are_never_recycled(big):
    loader = big.loader(4096, shuffle=True, buffer_bytes=WINDOWED)
    held = [(batch["id"], batch["id"].copy()) for batch in loader]
    for batch in loader:
        batch["id"][:] = -1
    assert all((kept == copy).all() for kept, copy in held)
    assert type(held[0][0][0]) is np.int64


def test_an_epoch_without_a_batch_is_refused(ds, monkeypatch):
    with pytest.raises(sf.ShardfeedError, match="has no records"):
        ds[:0].loader(4)
    with pytest.raises(sf.ShardfeedError, match=r"5 records .* no whole batch.*leave drop_last out"):
        ds[:5].loader(6, drop_last=True)
    loader = ds[:5].loader(3, drop_last=True)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(sf.ShardfeedError, match="no whole batch on each of 2 ranks"):
        list(loader)


@settings(max_examples=150)
@given(
    size=st.integers(1, 200),
    world_size=st.integers(1, 9),
    batch_size=st.integers(1, 12),
    drop_last=st.booleans(),
    shuffle=st.booleans(),
)
def test_ranks_share_an_epoch_in_equal_steps(ds, size, world_size, batch_size, drop_last, shuffle):
    options = {"shuffle": shuffle, "world_size": world_size, "drop_last": drop_last}
    steps = size // (world_size * batch_size) if drop_last else -(-size // (world_size * batch_size))
    if not 0 < steps <= size // world_size:
        with pytest.raises(sf.ShardfeedError, match="no whole batch" if drop_last else "equal_steps=False"):
            ds[:size].loader(batch_size, rank=0, **options)
        return
    loaders = [ds[:size].loader(batch_size, rank=rank, **options) for rank in range(world_size)]
    epochs = [list(loader) for loader in loaders]
    assert {len(epoch) for epoch in epochs} == {len(loader) for loader in loaders} == {steps}
    assert all(
        (batch_size if drop_last else 1) <= len(b["id"]) <= batch_size for epoch in epochs for b in epoch
    )
    ids = ids_of(batch for step in zip(*epochs, strict=True) for batch in step)
    assert len(set(ids)) == len(ids) == (steps * world_size * batch_size if drop_last else size)
    if not shuffle:
        assert ids == list(range(len(ids)))


@given(
    size=st.integers(12, 100),
    world_size=st.integers(1, 9),
    batch_size=st.integers(1, 12),
    drop_last=st.booleans(),
    shuffle=st.booleans(),
)
def test_with_unequal_steps_ranks_get_the_batches_of_one(
    ds, size, world_size, batch_size, drop_last, shuffle
):
    options = {"shuffle": shuffle, "drop_last": drop_last, "equal_steps": False}
    alone = list(ds[:size].loader(batch_size, **options))
    served = []
    for rank in range(world_size):
        loader, in_turn = (
            ds[:size].loader(batch_size, rank=rank, world_size=world_size, **options),
            alone[rank::world_size],
        )
        batches = list(loader)
        assert [len(batch["id"]) for batch in batches] == [len(batch["id"]) for batch in in_turn]
        assert (len(loader), loader.epoch) == (len(batches), 1)
        assert shuffle or ids_of(batches) == ids_of(in_turn)
        served += ids_of(batches)
    assert sorted(served) == sorted(ids_of(alone))


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="this system does not count the bytes read")
def test_a_rank_reads_its_share_and_a_resume_one_window(tmp_path):
    ds = sf.convert({"x": np.zeros((100_000, 50), "f4")}, tmp_path)
    total = (tmp_path / "part-00000.tfrecord").stat().st_size
    options = {"shuffle": True, "buffer_bytes": total // 4}
    before = bytes_read()
    list(ds.loader(100, rank=1, world_size=3, **options))
    assert 1 <= (bytes_read() - before) / (total / 3) < 1.3
    loader, resumed = ds.loader(100, **options), ds.loader(100, **options)
    list(itertools.islice(loader, 905))
    resumed.load_state_dict(loader.state_dict())
    before = bytes_read()
    assert len(list(resumed)) == 95
    assert bytes_read() - before < total * 0.2


def test_rank_comes_from_torchruns_variables(ds, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids_of(ds[:6].loader(2)) == [2, 3, 5]
    assert ids_of(ds[:6].loader(2, world_size=1)) == list(range(6))


def noisy(batch, rng):
    return {"id": batch["id"] + rng.random(len(batch["id"]))}


@pytest.mark.slow
@pytest.mark.parametrize("buffer_bytes", ["256MiB", WINDOWED])
@pytest.mark.parametrize("stops", [[0], [7], [20], [21], [22], [5, 0, 9], [21, 21]])
def test_resuming_gives_the_batches_of_an_unbroken_run(ds, buffer_bytes, stops):
    def loader():
        return ds.loader(1000, shuffle=True, seed=3, transform=noisy, buffer_bytes=buffer_bytes)

    def take(source, count):
        return ids_of(itertools.islice(itertools.chain.from_iterable(itertools.repeat(source)), count))

    ids, current = [], loader()
    for count in stops:
        ids += take(current, count)
        state, current = json.dumps(current.state_dict()), loader()
        assert len(state) < 1024
        current.load_state_dict(json.loads(state))
        current.set_epoch(current.epoch)
    assert ids + take(current, 50 - sum(stops)) == take(loader(), 50)


def test_resuming_in_a_new_process_from_a_copy_of_the_data(tmp_path):
    for name in "ab":
        sf.convert({"id": np.arange(500)}, tmp_path / name)
    loader = sf.open(tmp_path / "a").loader(64, shuffle=True)
    batches = iter(loader)
    next(batches)
    script = (
        "import json, sys, shardfeed as sf; loader = sf.open(sys.argv[1]).loader(64, shuffle=True);"
        "loader.load_state_dict(json.loads(sys.argv[2])); print([i for b in loader for i in b['id'].tolist()])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "b", json.dumps(loader.state_dict())]
    )
    assert json.loads(output) == ids_of(batches)


@pytest.mark.slow
@given(
    stints=st.lists(
        st.tuples(st.integers(1, 5), st.integers(50, 400), st.integers(0, 6), st.booleans()),
        min_size=1,
        max_size=3,
    ),
    buffer_bytes=st.sampled_from([2**28, WINDOWED]),
    shuffle=st.booleans(),
)
def test_resuming_with_other_ranks_and_batches_loses_and_repeats_nothing(big, stints, buffer_bytes, shuffle):
    ds, ids, state = big[:40_003], [], None
    for world_size, batch_size, steps, equal_steps in [*stints, (3, 1111, None, True)]:
        states = []
        for rank in range(world_size):
            loader = ds.loader(
                batch_size,
                shuffle=shuffle,
                equal_steps=equal_steps,
                rank=rank,
                world_size=world_size,
                buffer_bytes=buffer_bytes,
            )
            if state:
                loader.load_state_dict(state)
            ids += ids_of(itertools.islice(loader, steps))
            states.append(loader.state_dict())
        state = states[0]
        assert states == [state] * world_size
    assert sorted(ids) == list(range(len(ds)))
    assert state["epoch"] == 1


@pytest.mark.parametrize("buffer_bytes", ["256MiB", WINDOWED])
def test_workers_take_turns_through_the_same_batches(ds, buffer_bytes):
    loader = ds.loader(145, shuffle=True, rank=1, world_size=2, buffer_bytes=buffer_bytes)
    feed = loader._feed
    epochs = feed.cursor.epochs
    turns = [list(feed.read(Pass(epochs, epochs.start), None, worker, 3)) for worker in range(3)]
    assert ids_of(b for turn in itertools.zip_longest(*turns) for b in turn if b is not None) == ids_of(
        loader
    )


def test_a_state_from_elsewhere_is_refused(ds, big, tmp_path):
    state = ds.loader(10, shuffle=True).state_dict()
    lookalike = sf.convert({"id": np.arange(262_145)[::-1]}, tmp_path, shard_bytes="1MB")[: len(ds)]
    for other in (lookalike, big[1 : len(ds) + 1], big):
        with pytest.raises(sf.ShardfeedError, match="other data"):
            other.loader(10, shuffle=True).load_state_dict(state)
    for options in ({}, {"shuffle": True, "seed": 1}):
        with pytest.raises(sf.ShardfeedError, match="saved with shuffle=True and seed=0"):
            ds.loader(10, **options).load_state_dict(state)
    for broken in ({}, None, {**state, "format_version": 99}, {**state, "layout": [0, 0, 0]}):
        with pytest.raises(sf.ShardfeedError, match="state"):
            ds.loader(10, shuffle=True).load_state_dict(broken)


@pytest.mark.slow
def test_leaving_a_loop_stops_the_threads_and_the_next_loop_is_the_next_epoch(ds):
    gc.collect()
    before, calls = worker_threads(), []
    loader = ds.loader(10, shuffle=True, threads=3, transform=lambda batch, rng: calls.append(1) or batch)
    for _ in loader:
        assert len(worker_threads()) > len(before)
        break
    assert (worker_threads(), loader.epoch, loader.stats()["batches"]) == (before, 0, 1)
    assert len(calls) < 100
    second = ds.loader(10, shuffle=True)
    second.set_epoch(1)
    assert ids_of(loader) == ids_of(second)


def test_an_exception_in_a_transform_arrives_at_its_batch(ds):
    def transform(batch, rng):
        if batch["id"][0] == 130:
            raise ZeroDivisionError("mine")
        return batch

    before, seen = worker_threads(), []
    with pytest.raises(ZeroDivisionError, match="mine"):
        for batch in ds.loader(10, transform=transform):
            seen += batch["id"].tolist()
    assert (seen, worker_threads()) == (list(range(130)), before)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["interrupt", "abandon"])
def test_a_process_ends_cleanly_in_the_middle_of_an_epoch(tmp_path, ending):
    sf.convert({"id": np.arange(100_000)}, tmp_path)
    script = (
        "import signal, sys, time, shardfeed as sf\n"
        # A shell starts a background job with SIGINT ignored, and its children inherit that.
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "batches = iter(sf.open(sys.argv[1]).loader(1, transform=lambda b, rng: time.sleep(0.05) or b))\n"
        "next(batches); print(flush=True)\n"
        "if sys.argv[2] == 'interrupt': list(batches)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path, ending], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        if ending == "interrupt":
            run.send_signal(signal.SIGINT)
        errors = run.communicate(timeout=60)[1]
    assert (run.returncode, errors[-18:]) == (
        (0, b"") if ending == "abandon" else (-2, b"KeyboardInterrupt\n")
    )


def test_stats_tell_waiting_from_working(ds):
    starved = ds[:40].loader(10, threads=1, transform=lambda batch, rng: time.sleep(0.02) or batch)
    list(starved)
    stats = starved.stats()
    assert stats["batches"] == 4
    assert 0 < stats["wait_seconds"] <= stats["total_seconds"]
    assert stats["wait_share"] == stats["wait_seconds"] / stats["total_seconds"]


def test_a_loader_pickles_with_its_place(ds):
    loader = ds.loader(500, shuffle=True)
    list(loader)
    assert ids_of(pickle.loads(pickle.dumps(loader))) == ids_of(loader)


def test_set_epoch_after_a_state_from_the_last_batch_repeats_nothing(ds):
    loader, resumed = ds[:40].loader(10, shuffle=True), ds[:40].loader(10, shuffle=True)
    list(loader)
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert list(resumed) == []
    resumed.set_epoch(1)
    assert ids_of(resumed) == ids_of(loader)


def test_a_state_stays_small_through_many_changes(ds):
    state, ids = ds.loader(1).state_dict(), []
    for attempt in range(90):
        loader = ds.loader(3 + attempt % 2)
        loader.load_state_dict(state)
        ids += ids_of(itertools.islice(loader, 1))
        state = loader.state_dict()
    assert (ids, len(json.dumps(state)) < 400) == (list(range(315)), True)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("oddity", [None, "repeated key", "wrong size", "flipped bit"])
def test_large_arrays_read_in_place_are_those_read_the_usual_way(tmp_path, monkeypatch, dtype, oddity):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 255, (30, 40_000)).astype(dtype)

    def record(number, image):
        features = [
            ("id", number),
            ("note", b"x" * int(rng.choice([0, 7, 5000]))),
            ("image", image.tobytes() if dtype == "uint8" else image),
        ]
        return example(dict(features[place] for place in rng.permutation(3)))

    records = [record(number, image) for number, image in enumerate(images)]
    if oddity == "repeated key":
        records[17] = record(17, images[0]) + records[17]
    elif oddity == "wrong size":
        records[17] = record(17, images[17][1:])
    path = write(tmp_path / "a", records)
    ds = sf.open(path, {"image": (sf.Raw if dtype == "uint8" else sf.Fixed)(dtype, (200, 200))})
    if oddity == "flipped bit":
        status, content = path.stat(), bytearray(path.read_bytes())
        content[sum(len(record) + 16 for record in records[:17]) + 20_000] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    loader = sf.concat([ds, ds[:3]]).loader(4, shuffle=True)
    if oddity in ("wrong size", "flipped bit"):
        with pytest.raises(
            sf.SchemaError if oddity == "wrong size" else sf.CorruptRecordError, match="record 17"
        ):
            list(loader)
        return
    if oddity is None:
        monkeypatch.delattr(Records, "fetch")
    batches = list(loader)
    monkeypatch.undo()
    assert sorted(ids_of(batches)) == sorted([*range(30), 0, 1, 2])
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], images[batch["id"]].reshape(-1, 200, 200), strict=True)
        assert (list(batch), batch["note"].tolist()) == (
            list(ds.schema),
            ds.read(batch["id"])["note"].tolist(),
        )


def test_a_resumed_epoch_is_finished_before_the_next_begins(ds):
    unbroken, loader = (ds[:100].loader(10, shuffle=True) for _ in range(2))
    batches = iter(unbroken)
    next(batches)
    state, rest = unbroken.state_dict(), ids_of(batches)
    loader.load_state_dict(state)
    assert ids_of([next(iter(loader))]) + ids_of(itertools.islice(loader, 3)) + ids_of(loader) == rest
    assert ids_of(loader) == ids_of(unbroken)
    loader.load_state_dict(state)
    next(iter(loader))
    loader.set_epoch(0)  # This undoes the peek.
    assert ids_of(loader) == rest


def test_a_pass_that_fails_at_its_first_batch_uses_nothing_up(ds):
    faults = [OSError("the disk is away")]

    def fail_once(batch, rng):
        if faults:
            raise faults.pop()
        return batch

    loader = ds[:10].loader(10, shuffle=True, transform=fail_once)
    with pytest.raises(OSError, match="away"):
        list(loader)
    assert ids_of(loader) == ids_of(ds[:10].loader(10, shuffle=True))


def test_a_rank_that_is_a_step_short_resumes_in_the_epoch_of_rank_0(ds):
    first, second = (ds[:5].loader(2, equal_steps=False, rank=rank, world_size=2) for rank in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert (second.epoch, ids_of(second), second.epoch, ids_of(second)) == (0, [], 1, [2, 3])


def leaves_of(state):
    """By their paths, as a checkpointer that restores into a fresh state sees them."""
    items = state.items() if isinstance(state, dict) else enumerate(state)
    return {
        (key, *path): leaf
        for key, value in items
        for path, leaf in (leaves_of(value) if isinstance(value, list) else {(): value}).items()
    }


@pytest.mark.parametrize("shuffle", [None, True])
def test_a_state_is_whole_numbers_in_the_places_that_a_fresh_one_has(ds, shuffle):
    state = fresh = ds.loader(9, shuffle=shuffle, seed=2**64 - 1).state_dict()
    for world_size in range(2, 10):
        loader = ds.loader(9, shuffle=shuffle, seed=2**64 - 1, rank=0, world_size=world_size)
        loader.load_state_dict(state)
        next(iter(loader))
        state = loader.state_dict()
    assert leaves_of(state).keys() == leaves_of(fresh).keys()
    assert all(type(leaf) is int and 0 <= leaf < 2**63 for leaf in leaves_of(state).values())
    assert len(json.dumps(state)) < 1024
