import pickle

import numpy as np
import pytest
from episodes import RLDS, assert_rows, episodes, png, write_rlds
from framing import example, write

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
    windows = ds.windows(length, stride=stride, within=within).select("t", "name", "x", "tags", "picture")
    assert len(windows) == len(expected)
    ids = np.random.default_rng(0).integers(0, len(expected) or 1, 2 * len(expected))
    assert_rows(windows.read(ids), [expected[i] for i in ids])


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


def test_a_random_split_warns(ds):
    windows = ds.windows(3, within="site")
    with pytest.warns(sf.ShardfeedWarning, match=r"leak. Split the rows first"):
        windows.split(0.5, 0.5)
    one, other = (set(part.column("site").ravel().tolist()) for part in windows.split(0.5, 0.5, by="site"))
    assert one and other and not one & other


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
