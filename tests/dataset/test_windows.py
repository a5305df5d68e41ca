import contextlib
import pickle
import re
import shutil

import numpy as np
import pytest
from episodes import RLDS, assert_rows, episodes, png, write_rlds
from framing import damage, example, write

import shardfeed as sf

pytestmark = pytest.mark.filterwarnings("error::shardfeed.ShardfeedWarning")
SITES = [0] * 9 + [1] * 2 + [2] * 30 + [0] * 4  # A value that comes back starts another run.
SPECS = {"picture": sf.Image((4, 4)), "name": sf.Fixed("str")}


def row(number, site):
    values = {"t": number, "site": site, "name": f"é{site}", "x": np.float32([number, -site])}
    values |= {"level": np.float32(site or np.nan), "tags": list(range(number % 3 + 1))}
    return values | {"picture": np.full((4, 4, 3), number, np.uint8)}


ROWS = [row(number, site) for number, site in enumerate(SITES)]


def payload(one):
    return example(one | {"name": one["name"].encode(), "picture": png(one["picture"])})


@pytest.fixture
def ds(tmp_path):
    return sf.open(write(tmp_path / "a.tfrecord", map(payload, ROWS)), SPECS)


def expected_windows(rows, length, stride=1, runs=None):
    firsts = [first for a, b in runs or [(0, len(rows))] for first in range(a, b - length + 1, stride)]
    return [{name: [one[name] for one in rows[at : at + length]] for name in rows[0]} for at in firsts]


@pytest.mark.parametrize("within", [None, "site", "name", "level"])
@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 1), (3, 5), (45, 1), (46, 1), (2, 10**30)])
def test_windows_are_what_a_loop_gives(ds, length, stride, within):
    expected = expected_windows(ROWS, length, stride, within and [(0, 9), (9, 11), (11, 41), (41, 45)])
    if not expected:
        with pytest.raises(
            sf.SchemaError, match=f"no window of {length}: .* has {30 if within else 45} rows"
        ):
            ds.windows(length, stride=stride, within=within)
        return
    windows = ds.windows(length, stride=stride, within=within).select("t", "name", "x", "tags", "picture")
    assert len(windows) == len(expected)
    ids = np.random.default_rng(0).integers(0, len(expected), 2 * len(expected))
    assert_rows(windows.read(ids), [expected[i] for i in ids])


@pytest.mark.parametrize(("buffer_bytes", "is_held"), [("1MiB", True), ("200KiB", False)])
def test_a_series_that_fits_is_read_once_however_much_its_windows_overlap(tmp_path, buffer_bytes, is_held):
    series = np.arange(5000)
    windows = sf.convert({"t": series}, tmp_path / "series").windows(500)

    def spoil(batch, rng):
        kept = batch["t"].copy()
        batch["t"][:] = -1
        return {"t": kept}

    loader = windows.loader(64, shuffle=True, buffer_bytes=buffer_bytes, transform=spoil)
    first = np.concatenate([batch["t"] for batch in loader])
    assert (first[first[:, 0].argsort()] == np.lib.stride_tricks.sliding_window_view(series, 500)).all()
    shutil.rmtree(tmp_path / "series")
    with contextlib.nullcontext() if is_held else pytest.raises(sf.SourceError):
        second = np.concatenate([batch["t"] for batch in loader])
        assert (second[second[:, 0].argsort()] == first[first[:, 0].argsort()]).all()


def test_shapes_and_specs(ds):
    windows = ds.windows(5)
    assert windows.schema["x"] == sf.Fixed("float32", (5, 2))
    batch = next(iter(windows.loader(3)))
    assert batch["picture"].shape == (3, 5, 4, 4, 3) and batch["name"].shape == batch["t"].shape == (3, 5)
    assert batch["tags"].pad().shape == (3, 5, 3)


@pytest.mark.slow
def test_changes_are_found_across_the_pieces_of_a_scan(tmp_path):
    sites = np.arange(600_000) // 99_991
    ds = sf.convert({"site": sites, "t": np.arange(len(sites))}, tmp_path / "a")
    for _ in range(2):  # The second time from the cache.
        windows = ds.windows(50, stride=99_941, within="site")
        assert windows.column("t")[:, 0].tolist() == [99_991 * (n // 2) + 99_941 * (n % 2) for n in range(13)]


def test_epochs_ranks_and_states(ds):
    windows = pickle.loads(pickle.dumps(ds.select("t", "site").windows(4, within="site")))

    def firsts(batches):
        return [first for batch in batches for first in batch["t"][:, 0].tolist()]

    loader = windows.loader(4, shuffle=True, buffer_bytes=1024)
    head = firsts(batch for _, batch in zip(range(3), loader, strict=False))
    again = windows.loader(4, shuffle=True, buffer_bytes=1024)
    again.load_state_dict(state := loader.state_dict())
    order = head + firsts(again)
    assert order != sorted(order) == [*range(6), *range(11, 38), 41]
    shares = [firsts(windows.loader(4, shuffle=True, rank=rank, world_size=2)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == sorted(order)
    with pytest.raises((sf.ShardfeedError, ValueError), match=r"(?i)dataset|records|rows"):
        ds.windows(12).loader(4, shuffle=True).load_state_dict(state)


def test_windows_of_other_views(ds, tmp_path):
    view = ds.select("t", "x").rename({"x": "y"}).join({"z": np.arange(45) * 2})[::-2]
    rows = [{"t": one["t"], "y": one["x"], "z": 2 * one["t"]} for one in ROWS[::-2]]
    assert_rows(view.windows(3).read(slice(None)), expected_windows(rows, 3))
    steps = sf.open(write_rlds(tmp_path / "e", episodes()), RLDS).steps("steps", {"steps/image": [0, 1]})
    clips = steps.windows(5, within="step/record").read([0, 3])
    assert clips["step/index"].tolist() == [[0, 1, 2, 3, 4]] * 2 and clips["step/record"][:, 0].tolist() == [
        0,
        3,
    ]
    assert clips["steps/image"].shape == (2, 5, 2, 12, 16, 3)


@pytest.fixture
def table(tmp_path):
    """Ten sensors, with a hundred readings each."""
    return sf.convert({"sensor": np.arange(1000) // 100, "t": np.arange(1000)}, tmp_path / "table")


def times(windows):
    """All that they hold, once each window is known to be consecutive."""
    column = windows.column("t")
    assert (np.diff(column) == 1).all()
    return set(column.ravel().tolist())


@pytest.mark.parametrize("options", [{}, {"by": "sensor"}])
def test_a_split_keeps_each_series_on_one_side(table, options):
    train, val = table.windows(24, within="sensor").split(0.8, 0.2, **options)
    assert (len(times(train)), len(times(val)), len(times(train) | times(val))) == (800, 200, 1000)


def test_windows_that_do_not_overlap_are_split_singly(table):
    train, val = table.windows(10, stride=10).split(0.8, 0.2)
    assert (len(train), len(val)) == (80, 20) and not times(train) & times(val)


def test_one_series_must_be_split_by_time(table):
    windows, shifted = table.windows(24), [table[n:].windows(10, stride=10) for n in (0, 5)]
    for view in (windows, windows[5:], sf.concat(shifted), table[table.column("t") != 990].windows(4)):
        with pytest.raises(sf.ShardfeedError, match=r"by time first, as ds\[:n\] and ds\[n:\]"):
            view.split(0.5, 0.5)
    assert not times(table[:800].windows(24)) & times(table[800:].windows(24))


def test_a_gap_ends_a_series(table, tmp_path):
    filtered = table.filter(lambda batch: batch["t"] % 50 > 0, "t")
    assert len(filtered.windows(10)) == 20 * 40 and len(times(filtered.windows(10))) == 980
    assert len(times(sf.concat([table[500:], table[:500]]).windows(10))) == 1000
    assert len(sf.concat([table[:500], table[500:]]).windows(10)) == 991
    other = sf.convert({"sensor": np.zeros(50, int), "t": np.arange(5000, 5050)}, tmp_path / "other")
    assert len(times(sf.concat([table, other]).windows(10))) == 1050
    train, _ = table.split(0.5, 0.5, by="sensor")
    assert len(times(train.windows(10))) == 500


def test_a_skipped_record_is_a_gap_and_an_append_is_none(tmp_path):
    sf.convert({"t": np.arange(1000, 1100)}, tmp_path)
    assert len(sf.convert({"t": np.arange(1100, 1200)}, tmp_path, append=True).windows(10)) == 191
    damage(tmp_path / "part-00000.tfrecord", 50, of=100)
    with pytest.warns(sf.ShardfeedWarning, match="Skipped"):
        windows = sf.open(tmp_path, on_damage="skip").windows(10)
    assert len(windows) == 41 + 140 and len(times(windows)) == 199


def test_no_window_crosses_the_end_of_an_episode(tmp_path):
    episodes = sf.convert({"steps/t": [np.arange(n) + 100 * n for n in (5, 6, 7)]}, tmp_path / "episodes")
    steps = episodes.steps("steps").rename({"steps/t": "t"})
    for rows in (steps, steps.select("t"), sf.convert(steps, tmp_path / "steps")):
        assert len(rows.windows(3)) == 3 + 4 + 5 and len(times(rows.windows(3))) == 18


def test_rows_that_are_no_neighbours_are_refused(table, tmp_path):
    refusals = [
        (table.split(0.8, 0.2)[0], "as a random split or a filter does"),
        (table[np.random.default_rng(0).permutation(1000)], "skips or reorders"),
        (sf.convert(table, tmp_path / "shuffled", shuffle=True), "without shuffle=True"),
        (sf.convert(tmp_path / "shuffled", tmp_path / "copy"), "without shuffle=True"),
        (sf.mix([table[:500], table[500:]]), "on each dataset first"),
    ]
    for rows, message in refusals:
        with pytest.raises(sf.ShardfeedError, match=message):
            rows.windows(24)
    shuffled = sf.open(tmp_path / "shuffled")
    in_order = sf.convert(shuffled[np.argsort(shuffled.column("t"))], tmp_path / "sorted")
    assert len(times(in_order.windows(24))) == 1000


@pytest.mark.parametrize("as_text", [False, True])
def test_the_advice_for_sensors_that_take_turns_works(tmp_path, as_text):
    sensors = np.random.default_rng(0).integers(3, size=600)
    ds = sf.convert({"sensor": sensors.astype(str) if as_text else sensors, "t": np.arange(600)}, tmp_path)
    with pytest.raises(sf.SchemaError, match="take turns") as caught:
        ds.windows(24, within="sensor")
    together = eval(re.search(r"ds\[.*\]", caught.value.advice)[0], {"ds": ds, "np": np})
    series = [np.flatnonzero(sensors == number) for number in range(3)]
    expected = np.concatenate([np.lib.stride_tricks.sliding_window_view(one, 24) for one in series])
    assert np.array_equal(together.windows(24, within="sensor").column("t"), expected)


def test_faults_name_the_row(tmp_path):
    payloads = [*map(payload, ROWS[:5]), example({"picture": b"no picture"}), *map(payload, ROWS[:3])]
    ds = sf.open(write(tmp_path / "a.tfrecord", payloads), SPECS | {"t": sf.Fixed("int64")})
    for name in ("t", "picture"):
        with pytest.raises(sf.SchemaError, match=rf"'{name}' in .*a.tfrecord, record 5: "):
            ds.select(name).windows(3).read([0, 4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": 0}, "length must be"),
        ({"stride": 1.5}, "stride must be"),
        ({"within": "sight"}, "No feature 'sight'"),
    ],
)
def test_wrong_arguments(ds, options, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        ds.windows(**{"length": 2} | options)
