"""Reading pieces of records: how little is read, that all of it is checked, and the life of the index."""

import gzip
import os
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from episodes import RLDS, assert_rows, episodes, expected_steps, places, rlds_payload, write_rlds
from framing import frame
from servers import Proxy, WebServer, s3_server

import shardfeed as sf

pytestmark = pytest.mark.filterwarnings("error::shardfeed.ShardfeedWarning")
ALONG = list(RLDS)
WINDOWS = {"steps/action": range(16)}
SAMPLE = Path(__file__).parents[1] / "samples/pieces-1"


def indexes(folder):
    return {path: path.stat().st_mtime_ns for path in sorted(folder.rglob("*.pieces"))}


def change(path, at, bits=1):
    """As a failing disk would: the file's size and time stay."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[at] ^= bits
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="Only Linux counts the bytes read.")
def test_only_what_is_used_is_read_and_the_index_is_small(tmp_path, cache_folder):
    ds = sf.open(write_rlds(tmp_path, episodes([50] * 6, 20_000)), RLDS)
    steps, ids = ds.steps("steps", WINDOWS), np.arange(0, 300, 17)
    steps.read(ids)
    for names, used in (
        (["steps/blob", "steps/action"], 20_000 + 16 * 12),
        (["steps/image"], 660),
        (["step/record"], 0),
    ):
        narrow, before = steps.select(names), bytes_read()
        narrow.read(ids)
        assert used * len(ids) <= bytes_read() - before <= 1.1 * used * len(ids) + 300
    before = bytes_read()
    ds.steps("steps", {"steps/image": [-1, 0]}, stride=2)
    assert bytes_read() - before < 50_000
    assert sum(path.stat().st_size for path in indexes(cache_folder)) < 0.005 * 300 * 20_000


def test_damage_in_a_served_piece_is_reported_and_other_steps_still_read(tmp_path):
    data = episodes()
    steps = sf.open(write_rlds(tmp_path, data), RLDS).steps("steps")
    expected, path = expected_steps(data, ALONG), tmp_path / "part-1.tfrecord"
    row = next(n for n, row in enumerate(expected) if (row["step/record"], row["step/index"]) == (4, 9))
    change(path, path.read_bytes().index(data[4]["steps/blob"][9]) + 77)
    assert_rows(steps.read([row - 1, row + 1]), [expected[row - 1], expected[row + 1]])
    with pytest.raises(sf.CorruptRecordError, match=r"part-1.tfrecord") as caught:
        list(steps.loader(16, shuffle=True))
    assert (caught.value.record, caught.value.offset) == (1, len(frame(rlds_payload(data[3]))))


def test_the_scan_checks_whole_records(tmp_path):
    ds = sf.convert(sf.open(write_rlds(tmp_path / "a", episodes()), RLDS), tmp_path / "b")
    change(next((tmp_path / "b").glob("*.tfrecord")), 40_000)
    with pytest.raises(sf.CorruptRecordError):
        ds.steps("steps")


def test_skipped_damage_leaves_the_other_episodes(tmp_path):
    data = episodes()
    change(write_rlds(tmp_path, data, 1) / "part-0.tfrecord", 100_000)
    with pytest.warns(sf.ShardfeedWarning):
        ds = sf.open(tmp_path, RLDS, on_damage="skip")
    assert_rows(ds.steps("steps").read(slice(None)), expected_steps(data[:3] + data[4:], ALONG))


@pytest.mark.slow
def test_no_damage_to_an_index_changes_what_is_read(tmp_path, cache_folder):
    warnings.filterwarnings("ignore", ".*an index of steps, is damaged")
    data = episodes([9, 5], 3000)
    ds, expected = sf.open(write_rlds(tmp_path, data, 1), RLDS), expected_steps(data, ALONG, WINDOWS)
    ds.steps("steps")
    (path,) = indexes(cache_folder)
    good = path.read_bytes()
    flips = [good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :] for at in range(0, len(good), 29)]
    for bad in [
        b"",
        good[:-1],
        good[16:],
        good + good,
        bytes(64) + good[64:],
        good[16:32] + good[16:],
        *flips,
    ]:
        path.write_bytes(bad)
        assert_rows(ds.steps("steps", WINDOWS).read(slice(None)), expected)
        assert path.read_bytes() in (good, good + good)


@pytest.mark.slow
def test_an_index_that_is_damaged_or_goes_in_use_is_built_again(tmp_path, cache_folder):
    data = episodes()
    for path in write_rlds(tmp_path, data).iterdir():
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    steps, expected = sf.open(tmp_path, RLDS).steps("steps"), expected_steps(data, ALONG)
    change(next(iter(indexes(cache_folder))), 12)
    with pytest.warns(sf.ShardfeedWarning, match="is damaged, so it is being built again"):
        assert_rows(steps.read(slice(None)), expected)
    for again in (steps, pickle.loads(pickle.dumps(steps))):
        shutil.rmtree(cache_folder)
        assert_rows(again.read(slice(None)), expected)


def test_a_shard_that_changes_is_refused_and_then_indexed_afresh(tmp_path):
    steps = sf.open(write_rlds(tmp_path, episodes()), RLDS).steps("steps")
    write_rlds(tmp_path, data := episodes(seed=1))
    with pytest.raises(sf.SourceError, match="has changed"):
        steps.read([0])
    assert_rows(sf.open(tmp_path, RLDS).steps("steps").read(slice(None)), expected_steps(data, ALONG))


def test_index_dir_shares_the_index_with_a_copy_elsewhere(tmp_path, cache_folder):
    folder, shared = write_rlds(tmp_path / "a", episodes()), tmp_path / "indexes"
    sf.open(folder, RLDS, index_dir=shared)[:2].steps("steps")
    assert len(indexes(shared)) == 1  # Only the shard in use.
    sf.open(folder, RLDS, index_dir=shared).steps("steps")
    built, smaller = indexes(shared), RLDS | {"steps/image": sf.VarLen(sf.Image(4))}
    steps = sf.open(shutil.copytree(folder, tmp_path / "b"), smaller, index_dir=shared).steps("steps")
    assert steps.read([9])["steps/image"].shape == (1, 4, 4, 3)
    assert indexes(shared) == built and len(built) == 2 and not indexes(cache_folder)


def test_a_stored_index_still_reads(tmp_path):
    shutil.copytree(SAMPLE, tmp_path / "sample")
    folder = tmp_path / "sample"
    before = indexes(folder)
    steps = sf.open(folder / "part-0.tfrecord", RLDS, index_dir=folder).steps("steps")
    assert_rows(steps.read(slice(None)), expected_steps(episodes([12], 800), ALONG))
    assert indexes(folder) == before and len(before) == 1


@pytest.mark.slow
def test_over_a_network_steps_come_in_short_runs(tmp_path):
    warnings.filterwarnings("ignore", ".*read in large blocks")
    data = episodes([250] * 8, 2000)
    with WebServer(write_rlds(tmp_path, data)) as server:
        ds = sf.open([f"{server.url}/part-{number}.tfrecord" for number in range(2)], RLDS)
        steps = ds.steps("steps", WINDOWS).select("step/*", "steps/blob", "steps/action")
        server.requests.clear()
        batches = list(steps.loader(32, shuffle=True, rank=0, world_size=2))
        assert server.bytes_sent() < 1.05 * 1000 * 2000 and len(server.requests) < 1000 / 4
    expected = expected_steps(data, ALONG, WINDOWS)
    for batch in batches:
        assert_rows(batch, [expected[250 * record + step] for record, step in places([batch])])
    assert len(set(places(batches))) == 1000


@pytest.mark.slow
def test_an_object_store_shares_the_index(tmp_path, cache_folder):
    data = episodes()
    with s3_server() as s3, Proxy(s3.url) as proxy:
        bucket = s3.new_bucket()
        for path in write_rlds(tmp_path, data).iterdir():
            s3.put(f"{bucket}/data/{path.name}", path.read_bytes())

        def opened():
            return sf.open(
                f"{bucket}/data", RLDS, index_dir=f"{bucket}/indexes", storage_options=s3.options(proxy.url)
            )

        assert_rows(opened().steps("steps").read(slice(None)), expected_steps(data, ALONG))
        shared = {
            name: one for name, one in s3.contents(f"{bucket}/indexes").items() if name.endswith(".pieces")
        }
        shutil.rmtree(cache_folder)
        ds = opened()
        proxy.requests.clear()
        assert len(ds.steps("steps")) == 93 and len(shared) == 2 and not proxy.bytes_sent("/data/")
        assert {path.name: path.read_bytes() for path in indexes(cache_folder)} == shared
