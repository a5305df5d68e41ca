"""States that release 0.1 saved in mid-epoch, with what each had left to serve. Never change these samples."""

import contextlib
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

SAMPLES = Path(__file__).parents[1] / "samples/2"
ROWS, STEPS_TAKEN = 3000, 5


def convert_records(folder):
    ids = np.arange(ROWS)
    columns = {"id": ids, "label": ids // 700, "site": ids // 25}
    return sf.convert({**columns, "tokens": [np.full(1 + n * n % 37, n + 1) for n in ids]}, folder)


def two(ds):
    return [ds[:900], ds[1000:1130]]


# Release 0.1 gave these very rows, so a state finishes its epoch exactly.
KEPT_VIEWS = {
    "whole": lambda ds: ds,
    "slices": lambda ds: sf.concat([ds[500:100:-3], sf.concat([ds[[5, 3, 9]], ds[:50], ds[50:700]])])[7:],
    "filter": lambda ds: ds.filter(lambda batch: batch["id"] % 3 > 0, "id"),
    "split": lambda ds: ds.split(0.6, 0.3, 0.1, seed=4)[1],
    "stratified": lambda ds: ds.split(0.6, 0.3, 0.1, seed=4, stratify="label")[0],
    "apart": lambda ds: ds.split(0.5, 0.5, by="site")[0],
    "split of a split": lambda ds: ds.split(0.5, 0.5)[1].split(0.8, 0.2, stratify="label")[0],
    "split of a concat": lambda ds: sf.concat([ds[2000:], ds[:900]]).split(0.8, 0.2)[0],
    "split of a join": lambda ds: ds.join({"weight": np.ones(ROWS)}).split(0.8, 0.2)[0],
    "group": lambda ds: ds.groups("label")[1],
    "one of many groups": lambda ds: sf.concat(list(ds.groups("site").values())[:40]),
    "renamed": lambda ds: ds.rename({"label": "y"})[100:],
    "packed": lambda ds: ds.pack("tokens", 64, seed=1),
    "cut": lambda ds: ds.pack("tokens", 16, split=True),
    "concat of packs": lambda ds: sf.concat([part.pack("tokens", 40) for part in two(ds)]),
    "steps": lambda ds: ds[:200].steps("tokens"),
    "steps apart": lambda ds: ds[:200].steps("tokens").split(0.7, 0.3, by="step/record")[0],
    "windows": lambda ds: ds.select("id", "site").windows(4, within="site"),
    "windows apart": lambda ds: (
        ds.select("id", "site").windows(4, within="site").split(0.7, 0.3, by="site")[0]
    ),
    "even mix": lambda ds: sf.mix([ds[:900], ds[1000:1300]]),
    "fixed mix": lambda ds: sf.mix(two(ds), [5, 2], seed=3, redraw=False),
    "fixed mix with sources": lambda ds: sf.mix(two(ds), [5, 2], redraw=False, source="from"),
    "filter of a fixed mix": lambda ds: sf.mix(two(ds), redraw=False).filter(lambda b: b["id"] % 3 > 0, "id"),
    "redrawn": lambda ds: sf.mix(two(ds), length=800, redraw=True),
    "redrawn by fractions": lambda ds: sf.mix(two(ds), [0.7, 0.3], seed=2, redraw=True, source="from"),
    "redrawn packs": lambda ds: sf.mix([part.pack("tokens", 40) for part in two(ds)], [3, 1], redraw=True),
}
# This mix never redrew. The saved epoch is finished with the rows that it began with.
REDRAWN_NOW = {"default mix": lambda ds: sf.mix(two(ds), [5, 2], seed=3)}
# These leaked, or froze a mix.
CORRECTED_VIEWS = {
    "split of steps": lambda ds: ds[:200].steps("tokens").split(0.7, 0.3)[0],
    "split of packs": lambda ds: ds.pack("tokens", 16, split=True).split(0.7, 0.3)[0],
    "split of a mix": lambda ds: sf.mix(two(ds)).split(0.7, 0.3)[0],
    "split of repeated ids": lambda ds: ds[np.arange(2000) % 700].split(0.7, 0.3)[0][10:],
    "pack of a mix": lambda ds: sf.mix(two(ds)).pack("tokens", 40),
    "filter of a mix": lambda ds: sf.mix(two(ds)).filter(lambda batch: batch["id"] % 3 > 0, "id"),
}
SMALL_BUFFER = {"shuffle": True, "seed": 4, "buffer_bytes": "32KiB"}
ORDERS = {
    "exact": {"batch_size": 9, "shuffle": True},
    "blocks": {"batch_size": 9, **SMALL_BUFFER},
    "lanes": {"global_batch_size": 12, "drop_last": True, **SMALL_BUFFER},
    "in order": {"batch_size": 9, "shuffle": False},
}
BUCKETS = {"buckets": {"bucket_by": "tokens", "batch_tokens": 100, **SMALL_BUFFER}}
CASES = [(view, order) for view in KEPT_VIEWS | REDRAWN_NOW for order in ORDERS]
CASES += [(view, "buckets") for view in ("whole", "split", "fixed mix", "even mix")]


def loaders(ds, view, order):
    rows = (KEPT_VIEWS | REDRAWN_NOW | CORRECTED_VIEWS)[view](ds)
    return [rows.loader(**(ORDERS | BUCKETS)[order], rank=rank, world_size=2) for rank in range(2)]


def digest_of_rest(ranks):
    """Of the rows that the ranks serve together, in any order."""
    columns = (batch["id" if "id" in batch else "tokens"] for loader in ranks for batch in loader)
    rows = sorted(row for column in columns for row in column.tolist())
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return convert_records(tmp_path_factory.mktemp("records"))


@pytest.fixture(scope="module")
def saved():
    return json.loads((SAMPLES / "views.json").read_text())


@pytest.mark.parametrize(("view", "order"), CASES)
def test_a_state_serves_what_it_had_left(ds, saved, view, order):
    case, ranks = saved[f"{view}, {order}"], loaders(ds, view, order)
    for loader in ranks:
        changed = pytest.warns(sf.ShardfeedWarning, match="have changed")
        with changed if view in REDRAWN_NOW else contextlib.nullcontext():
            loader.load_state_dict(case["state"])
    # A run may be stopped again before that epoch ends.
    again = loaders(ds, view, order)
    for loader in again:
        loader.load_state_dict(json.loads(json.dumps(ranks[0].state_dict())))
    assert digest_of_rest(ranks) == digest_of_rest(again) == case["rest"]
    assert ranks[0].epoch == 2


@pytest.mark.parametrize("view", CORRECTED_VIEWS)
def test_the_state_of_a_corrected_view_goes_on_at_its_step_and_says_so(ds, saved, view):
    loader, _ = loaders(ds, view, "blocks")
    with pytest.warns(sf.ShardfeedWarning, match="have changed"):
        loader.load_state_dict(saved[f"{view}, blocks"]["state"])
    assert loader.epoch == 1 and len(list(loader)) == len(loader) - STEPS_TAKEN


@pytest.mark.parametrize("view", ["split", "default mix", "redrawn", "fixed mix", "steps apart"])
def test_the_state_of_other_rows_is_still_refused(ds, saved, view):
    with pytest.raises(sf.ShardfeedError, match="other data"):
        loaders(ds, view, "exact")[0].load_state_dict(saved["even mix, exact"]["state"])


def test_a_corrected_view_takes_no_state_of_this_release_but_its_own(ds):
    train, val = ds[:200].steps("tokens").split(0.5, 0.5)
    with pytest.raises(sf.ShardfeedError, match="other data"):
        val.loader(9).load_state_dict(train.loader(9).state_dict())
