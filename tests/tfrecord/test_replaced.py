"""A shard that gives way to another of the same size, which its witnesses expose."""

import gzip
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest
from servers import WebServer

import shardfeed as sf
from shardfeed._tfrecord import indexing
from shardfeed._tfrecord.witnesses import MOST_WITNESSES, WitnessChooser

ROWS = 1200
OTHER = r"part-00001.*not those that the manifest describes"
FORMS = {
    "equal": {},
    "varying": {"pad": [b"x" * (row % 50) for row in range(ROWS)]},
    "large": {"pad": np.zeros((ROWS // 20, 70_000), "uint8")},  # Each is read straight into its batch.
}


def two_versions(folder, form="equal", changed=ROWS // 2, **options):
    """Datasets of about three shards each, which differ in the label of one row."""
    rows = len(FORMS[form].get("pad", range(ROWS)))
    shard_bytes = rows * {"equal": 32, "varying": 72, "large": 70_100}[form] // 3
    for name, label in (("old", 0), ("new", 1)):
        labels = (np.arange(rows) == changed * rows // ROWS) * label
        sf.convert({"y": labels, **FORMS[form]}, folder / name, shard_bytes=shard_bytes, **options)
    return folder / "old", folder / "new"


def with_one_swap(folder, form="equal"):
    old, new = two_versions(folder, form)
    shutil.copy(new / "part-00001.tfrecord", old)
    return old


def labels(dataset, **ranks):
    return sum(int(batch["y"].sum()) for batch in dataset.loader(8, shuffle=True, **ranks))


@pytest.mark.parametrize("form", FORMS)
def test_one_other_record_stops_the_rank_that_reads_it(tmp_path, form):
    folder, errors = with_one_swap(tmp_path, form), []
    for rank in range(3):
        try:
            assert labels(sf.open(folder), rank=rank, world_size=3, buffer_bytes="20KiB") == 0
        except sf.CorruptRecordError as error:
            errors.append(error)
    assert errors and all(error.path.endswith("part-00001.tfrecord") for error in errors)


@pytest.mark.parametrize("cache_bytes", [None, "1MiB"])
@pytest.mark.parametrize("store", ["local", "memory", "web"])
def test_a_single_read_names_the_record_on_every_store(tmp_path, store, cache_bytes):
    folder = with_one_swap(tmp_path)
    fsspec.filesystem("memory").put(str(folder), f"/{tmp_path.name}", recursive=True)
    with WebServer(folder) as web:
        url = {"local": folder, "memory": f"memory://{tmp_path.name}", "web": web.url}[store]
        dataset = sf.open(url, cache_bytes=cache_bytes)
        assert dataset[ROWS // 2 - 1]["y"] == 0
        with pytest.raises(sf.CorruptRecordError, match=OTHER) as error:
            dataset[ROWS // 2]
    assert error.value.record == ROWS // 2 - len(sf.open(folder / "part-00000.tfrecord"))


@pytest.mark.slow
def test_a_worker_notices(tmp_path):
    dataset = sf.open(with_one_swap(tmp_path))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool, pytest.raises(sf.CorruptRecordError, match=OTHER):
        pool.submit(dataset.read, [ROWS // 2]).result()


@pytest.mark.parametrize("name", ["part-00001.index", "part-00001.*", "shardfeed.json", "no index"])
def test_an_index_from_elsewhere_or_none_vouches_for_nothing(tmp_path, name):
    old, new = two_versions(tmp_path)
    if name == "no index":
        (old / "part-00001.index").unlink()
    for path in new.glob(name.replace("no index", "part-00001.tfrecord")):
        shutil.copy(path, old)
    if name == "part-00001.index":
        assert labels(sf.open(old)) == 0
    else:
        with pytest.raises(sf.CorruptRecordError, match=OTHER):
            labels(sf.open(old))


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_wholly_other_shard_serves_no_record(tmp_path, compression):
    """In plain shards, so many records that the one asked for is no witness."""
    rows = 3 * MOST_WITNESSES if compression is None else 1
    for name, value in (("old", 1), ("new", 2)):
        sf.convert({"y": np.full(rows, value)}, tmp_path / name, compression=compression)
    [shard] = (tmp_path / "new").glob("*.tfrecord*")
    assert shard.stat().st_size == (tmp_path / "old" / shard.name).stat().st_size
    shutil.copy(shard, tmp_path / "old")
    with WebServer(tmp_path / "old") as web, pytest.raises(sf.CorruptRecordError, match="not those"):
        sf.open(web.url)[min(1, rows - 1)]


@pytest.mark.parametrize("period", [2, 3, 10, 64])
def test_a_class_that_comes_at_a_fixed_step_cannot_hide_between_witnesses(tmp_path, period):
    for name, label in (("old", 0), ("new", 1)):
        sf.convert({"y": (np.arange(16 * MOST_WITNESSES + 1) % period == 1) * label}, tmp_path / name)
    shutil.copy(tmp_path / "new/part-00000.tfrecord", tmp_path / "old")
    assert (tmp_path / "old/part-00000.index").stat().st_size < 8 * MOST_WITNESSES + 512
    with pytest.raises(sf.CorruptRecordError, match="not those"):
        sf.open(tmp_path / "old").read(range(4000))


@pytest.mark.parametrize("count", [1, MOST_WITNESSES, MOST_WITNESSES + 1, 100_000])
def test_witnesses_are_evenly_spread_however_the_frames_arrive(count):
    data, chosen = np.arange(count, dtype="<u4").view(np.uint8), []
    for run in (count, 999):
        chooser = WitnessChooser()
        for first in range(0, count, run):
            chooser.add(first, data[4 * first :], 4 * np.arange(1, min(run, count - first) + 1))
        chosen.append(chooser.finish())
    records, crcs = chosen[0]
    assert np.array_equal(chosen[0], chosen[1]) and np.array_equal(records, crcs) and records[-1] == count - 1
    assert min(count, MOST_WITNESSES // 2) <= len(records) <= MOST_WITNESSES + 1
    assert np.diff(records, prepend=0).max() <= 3 * count / len(records)


def test_a_true_copy_is_never_scanned(tmp_path, monkeypatch):
    copy = shutil.copytree(two_versions(tmp_path)[1], tmp_path / "copy")
    monkeypatch.delattr(indexing, "scan_file")
    assert labels(sf.open(copy)) == 1


def test_a_damaged_crc_is_damage_and_no_swap(tmp_path):
    sf.convert({"y": np.zeros(9, int)}, tmp_path)
    content = bytearray((path := tmp_path / "part-00000.tfrecord").read_bytes())
    content[len(content) // 9 - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(sf.CorruptRecordError, match=r"record 0 .* its data fails its checksum"):
        sf.open(tmp_path)[0]


def test_skipping_leaves_the_other_shard_out(tmp_path):
    folder = with_one_swap(tmp_path)
    with pytest.warns(sf.ShardfeedWarning, match=OTHER):
        dataset = sf.open(folder, on_damage="skip")
    assert ROWS // 2 < len(dataset) < ROWS and labels(dataset) == 0


def test_the_ending_is_the_witness_of_a_dataset_of_the_first_release(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples/1/plain", tmp_path / "copy")
    path = sorted(folder.glob("*.tfrecord"))[0]
    dataset, content = sf.open(folder), bytearray(path.read_bytes())
    last = len(sf.open(path)) - 1
    start = list(sf.open(path).records())[last]
    assert dataset[last]["id"] == last
    payload = start.replace("é".encode(), b"ee")
    content[-len(payload) - 4 :] = payload + sf._core.masked_crc(payload).to_bytes(4, "little")
    swap(path, content, in_place=True)
    with pytest.raises(sf.ShardfeedError, match=r"has changed|not those"):
        dataset[last]
    with pytest.raises(sf.CorruptRecordError, match="not those"):
        sf.open(folder)[0]


def swap(path, content, in_place):
    """With the size and the modification time as they were."""
    before, target = path.stat(), path if in_place else path.with_name("new")
    assert len(content) == before.st_size
    target.write_bytes(content)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(target, path)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("form", ["ours", "theirs", "gzip without a copy"])
def test_a_swap_during_a_run_is_noticed_and_a_chmod_is_no_swap(
    tmp_path, form, in_place, monkeypatch, recwarn
):
    path, other = (folder / "part-00001.tfrecord" for folder in two_versions(tmp_path))
    if form != "ours":
        (path.parent / "shardfeed.json").unlink()
    if "gzip" in form:
        monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "0")
        for file in (path, other):
            file.write_bytes(gzip.compress(file.read_bytes(), 0))
    dataset = sf.open(path.parent)
    assert labels(dataset) == 0
    opened = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == opened:  # Until the file system's clock has ticked.
        path.chmod(0o600)
    assert labels(dataset) == 0
    swap(path, other.read_bytes(), in_place)
    with pytest.raises(sf.SourceError, match=r"part-00001\.tfrecord has changed"):
        labels(dataset)
