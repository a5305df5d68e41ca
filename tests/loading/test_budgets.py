"""What a loader holds and reads is bounded by its rows' real sizes, and a state's numbers are checked."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from framing import ids_of
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed._arrays import column_bytes
from shardfeed._dataset.dataset import rows_of
from shardfeed._tfrecord.shardset import ShardSet

MiB = 2**20


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """Sorted by size: 9,000 rows of 8 bytes, then 300 of 50,000."""
    values = [b"x" * 8] * 9_000 + [b"x" * 50_000] * 300
    return sf.convert({"id": np.arange(len(values)), "b": values}, tmp_path_factory.mktemp("skewed"))


VIEWS = {
    "whole": lambda ds: ds,
    "large": lambda ds: ds[9_000:],
    "mix": lambda ds: sf.mix([ds[:500], ds[9_000:]]),
    "renamed": lambda ds: sf.concat([ds[:8_000].rename({}), ds[8_000:].rename({})]),
}


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(list(VIEWS)), st.booleans(), st.sampled_from(["batch_size", "global_batch_size"]))
def test_skewed_rows_are_served_in_the_same_order_in_smaller_reads(skewed, view, shuffle, unit):
    def loader():
        return VIEWS[view](skewed).loader(shuffle=shuffle, buffer_bytes=2 * MiB, threads=1, **{unit: 4})

    held, fetch = [], ShardSet.fetch

    def noted(self, *arguments):
        frames = fetch(self, *arguments)
        held.append(int(frames.offsets()[-1]))
        return frames

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ShardSet, "fetch", noted)
        served = ids_of(loader())
    assert max(held) <= 1.3 * MiB
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shardfeed._loading.fetching._MOST_WINDOW_SHARE", np.inf)
        assert served == ids_of(loader())
    assert sorted(served) == sorted(VIEWS[view](skewed).column("id").tolist())


def bytes_read(work):
    if not (counts := Path("/proc/self/io")).exists():
        pytest.skip("needs Linux's count of the bytes that a process reads")
    before = int(counts.read_text().split()[1])
    work()
    return int(counts.read_text().split()[1]) - before


@pytest.mark.slow
@pytest.mark.parametrize("redraw", [False, True])
def test_a_mix_of_many_reads_little_more_than_it_serves(tmp_path, redraw):
    sf.convert({"id": np.arange(2000) + 2**14}, tmp_path)
    mixed = sf.mix([sf.open(tmp_path) for _ in range(60)], redraw=redraw)
    loader = mixed.loader(256, shuffle=True, buffer_bytes="1MiB")
    stored = 60 * next(tmp_path.glob("*.tfrecord")).stat().st_size
    assert bytes_read(lambda: list(loader)) <= 1.5 * stored


@pytest.mark.slow
@given(
    st.integers(200, 400),
    st.lists(st.tuples(st.integers(1, 6), st.integers(2, 5), st.booleans(), st.integers(1, 2)), max_size=3),
)
def test_what_is_left_after_resizes(skewed, size, stints):
    ds, left = skewed.select("id")[:size], set(range(size))
    state = ds.loader(1).state_dict()
    for world_size, batch_size, drop_last, steps in stints:
        for rank in range(world_size):
            loader = ds.loader(batch_size, drop_last=drop_last, rank=rank, world_size=world_size, threads=1)
            loader.load_state_dict(state)
            left -= set(ids_of(itertools.islice(loader, steps)))
        state, rest = loader.state_dict(), ds.loader(size)
        rest.load_state_dict(state)
        assert ids_of(rest) == sorted(left)


def test_a_state_from_a_larger_buffer_keeps_its_order_within_this_one(tmp_path, monkeypatch):
    ds = sf.convert({"id": np.arange(40_000) + 2**14, "x": np.zeros((40_000, 50), "f4")}, tmp_path)
    before, after = (ds.loader(50, shuffle=True, buffer_bytes=size, threads=1) for size in (8 * MiB, MiB))
    next(batches := iter(before))
    after.load_state_dict(before.state_dict())
    wanted, fetched, fetch = ids_of(batches), [], ShardSet.fetch
    monkeypatch.setattr(
        ShardSet, "fetch", lambda self, ids, *rest: fetched.append(len(ids)) or fetch(self, ids, *rest)
    )
    assert ids_of(after) == wanted
    assert max(fetched) * 200 < MiB


@pytest.mark.timeout(20)
@pytest.mark.parametrize(
    "sizes", [{"batch_size": 10}, {"global_batch_size": 10}, {"batch_tokens": 99, "bucket_by": "x"}]
)
@pytest.mark.parametrize(
    "change",
    [
        {"stints": [[10**9, 1, 1, 1]]},
        {"stints": [[1, 10, 0, 10**30]]},
        {"stints": [[1, 99, 0, 99]]},
        {"stints": [[1, 10, 0, 1.5]]},
        {"stints": [[2, 1, 0, 1]] * 1001},
        {"epoch": float("inf")},
        {"epoch": -1},
        {"format_version": 0},
        {"layout": [10**12, 1, 0]},
        {"layout": None},
    ],
    ids=lambda change: json.dumps(change)[:40],
)
def test_impossible_states_are_refused(tmp_path, sizes, change):
    loader = sf.convert({"x": np.ones((100, 9))}, tmp_path).loader(shuffle=True, **sizes)
    with pytest.raises(sf.ShardfeedError, match="not a loader's state"):
        loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(("stretches", "steps"), [(4600, 1), (2, 4651)])
def test_more_stretches_or_steps_than_global_batches_have_are_refused(skewed, stretches, steps):
    loader = skewed.loader(global_batch_size=2, shuffle=True, drop_last=True)
    change = {"layout": [1, stretches, 0], "stints": [[1, 2, 1, steps]]}
    with pytest.raises(sf.ShardfeedError, match="not a loader's state"):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_chunk_of_small_integers_is_sized_for_what_they_are_parsed_to(tmp_path):
    lengths = np.random.default_rng(0).integers(50, 150, 20_000)
    tokens = sf.RaggedArray(np.ones(lengths.sum(), np.int64), np.cumsum([0, *lengths]))
    loader = sf.convert({"tokens": tokens}, tmp_path / "d").loader(32, buffer_bytes="8MiB", threads=1)
    values = (batch["tokens"].values for batch in loader)
    # A batch is a view of its chunk, which gets a quarter of this buffer and may take twice that.
    assert MiB < max(one.base.nbytes for one in values if isinstance(one.base, np.ndarray)) <= 4 * MiB


TINY, HUGE = bytes(20), bytes(50_000)


def episodes(folder, *frames, **others):
    """Many usual episodes, and a last one with these frames."""
    usual = {"steps/frame": [TINY] * len(frames), **dict.fromkeys(others, TINY)}
    return sf.convert([usual] * 60 + [{"steps/frame": list(frames), **others}], folder)


UNEVEN_VIEWS = {
    "windows": lambda at: sf.convert({"frame": [TINY] * 40_000 + [HUGE] * 100}, at).windows(8),
    "steps in pieces": lambda at: episodes(at, *[TINY] * 900, *[HUGE] * 100).steps(
        "steps", {"steps/frame": range(8)}
    ),
    "steps of small records": lambda at: sf.convert(
        [{"steps/frame": [TINY] * 9}] * 3000 + [{"steps/frame": [HUGE] * 100}], at
    ).steps("steps", {"steps/frame": range(8)}),
    "a large constant": lambda at: episodes(at, *[TINY] * 1000, note=HUGE * 8).steps("steps"),
}


@pytest.mark.parametrize("view", UNEVEN_VIEWS)
@pytest.mark.parametrize("use", ["in order", "shuffled", "converted", "described"])
def test_steps_and_windows_go_by_the_rows_in_hand(tmp_path, monkeypatch, view, use):
    """Each large row takes 0.4 MB, so a run that went by the mean would hold 40 MB."""
    ds, held = UNEVEN_VIEWS[view](tmp_path / "ds")[-100:], []
    kind = type(rows_of(ds).base)
    fetch, parse = kind.fetch, kind.parse

    def noted(batch):
        held.append(sum(map(column_bytes, batch.values())))
        return batch

    def noted_fetch(self, *arguments):
        fetched = fetch(self, *arguments)
        for part in fetched.parts.values():  # Rows share what they overlap in until they are parsed.
            noted(getattr(part, "columns", part))
        return fetched

    monkeypatch.setattr(kind, "fetch", noted_fetch)
    monkeypatch.setattr(kind, "parse", lambda self, fetched: noted(parse(self, fetched)))
    if use == "converted":
        assert len(sf.convert(ds, tmp_path / "copy", compression="gzip")) == 100
    elif use == "described":
        assert ds.describe()
    else:
        assert len(list(ds.loader(2, shuffle=use == "shuffled", buffer_bytes=4 * MiB, threads=1))) == 50
    assert 0.4e6 <= max(held) <= (2.1 if use in ("in order", "shuffled") else 17) * MiB
