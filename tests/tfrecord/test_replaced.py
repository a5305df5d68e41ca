"""A local shard that gives way to another of the same size."""

import gzip
import os
import shutil
import time

import numpy as np
import pytest

import shardfeed as sf
from shardfeed._catalog import doubts
from shardfeed._storage.paths import find_files
from shardfeed._tfrecord import shard

ROWS = 4000


@pytest.fixture
def checks(monkeypatch):
    """The files that are read once more."""
    seen, scan = [], shard.scan_file
    monkeypatch.setattr(shard, "scan_file", lambda file, **how: seen.append(file.name) or scan(file, **how))
    return seen


@pytest.fixture
def versions(tmp_path):
    """Two datasets of one layout, which differ in one record in the middle of each shard."""
    for number in (0, 1):
        labels = (np.arange(ROWS) % 400 == 200) * number
        sf.convert({"y": labels}, tmp_path / f"v{number}", shard_bytes=400 * 32)
        time.sleep(0.02)  # Past the tick of the file system's clock.
    return tmp_path / "v0", tmp_path / "v1"


def labels(dataset):
    return sum(int(batch["y"].sum()) for batch in dataset.loader(64, shuffle=True))


@pytest.mark.slow
@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("put", [shutil.copy, shutil.copy2, os.replace])
@pytest.mark.parametrize("name", ["part-00003.tfrecord", "shardfeed.json"])
def test_half_a_sync_is_noticed(versions, name, put, large, monkeypatch):
    if large:
        monkeypatch.setattr(doubts, "_CHECK_ALL_BYTES", 0)
    old, new = versions
    put(new / name, old / name)
    with pytest.raises(sf.CorruptRecordError, match="not those that the manifest describes"):
        labels(sf.open(old))


def test_untouched_shards_are_not_checked_and_a_copy_only_a_little_and_once(versions, checks, monkeypatch):
    monkeypatch.setattr(doubts, "_CHECK_ALL_BYTES", 0)
    assert labels(sf.open(versions[1])) == 10 and not checks
    copy = shutil.copytree(versions[1], versions[1].with_name("copy"))
    assert labels(sf.open(copy)) == labels(sf.open(copy)) == 10
    assert 1 <= len(checks) == len(set(checks)) <= 4 < len(list(copy.glob("*.tfrecord")))


def copied_with_one_swap(old, new, target, put, manifest_last):
    """No time tells the shard in the middle from the others."""
    target.mkdir()
    for path in sorted(old.iterdir(), reverse=not manifest_last):
        put(new / path.name if path.name.startswith("part-00004.tf") else path, target / path.name)
        time.sleep(0.005)
    return target


@pytest.mark.slow
@pytest.mark.parametrize("manifest_last", [False, True])
@pytest.mark.parametrize("form", ["equal", "varying", "large", "gzip"])
def test_one_swap_among_fresh_copies_is_noticed_within_an_epoch_and_a_true_copy_passes(
    tmp_path, form, manifest_last, checks, monkeypatch
):
    monkeypatch.setattr(doubts, "_CHECK_ALL_BYTES", 0)
    rows = 100 if form == "large" else 20_000
    pad = {
        "varying": [b"x" * (row % 50) for row in range(rows)],
        "large": np.zeros((rows, 70_000), "uint8"),  # Each is read straight into its batch.
    }.get(form, np.zeros(rows, "float32"))
    options = {"shard_bytes": rows * {"varying": 8, "large": 7100}.get(form, 5)}
    for number in (0, 1):
        columns = {"y": (np.arange(rows) % 10 == 5) * number, "pad": pad}
        sf.convert(
            columns, tmp_path / f"v{number}", compression="gzip" if form == "gzip" else None, **options
        )
    old, new = tmp_path / "v0", tmp_path / "v1"

    def epoch(folder):
        return sum(len(b["y"]) for b in sf.open(folder).loader(8, shuffle=True, buffer_bytes="200KiB"))

    assert epoch(copied_with_one_swap(old, old, tmp_path / "true", shutil.copy, manifest_last)) == rows
    assert len(checks) <= 4 < len(list(old.glob("*.tfrecord*"))) - 3
    assert "part-00004.tfrecord" not in checks
    with pytest.raises(sf.CorruptRecordError, match=r"part-00004.*not those that the manifest describes"):
        epoch(copied_with_one_swap(old, new, tmp_path / "mixed", shutil.copy, manifest_last))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_overlapping_reads_in_any_order_tell_a_swap_at_the_last_record(versions, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(doubts, "_CHECK_ALL_BYTES", 0)
    old, new = versions
    true, mixed = (
        copied_with_one_swap(old, source, tmp_path / name, shutil.copy, True)
        for name, source in (("true", old), ("mixed", new))
    )
    rng = np.random.default_rng(seed)
    size = len(sf.open(old / "part-00000.tfrecord"))
    last, starts = int(rng.integers(4 * size, 5 * size)), rng.permutation(range(4 * size - 9, 5 * size, 7))
    reads = [np.arange(start, start + rng.integers(7, 60)) for start in starts]
    for folder in (true, mixed):
        dataset = sf.open(folder)
        for rows in reads:
            dataset.read(rows[rows != last])
    assert sf.open(true)[last]["y"] == 0
    with pytest.raises(sf.CorruptRecordError, match="not those that the manifest describes"):
        sf.open(mixed)[last]


def test_only_a_conversions_own_folder_is_spared_the_tally(versions):
    def doubted(folder):
        return set(doubts.doubts_about(find_files(folder / "*.tfrecord")).values())

    assert not doubted(versions[0])
    assert doubted(shutil.copytree(versions[0], versions[0].with_name("copy")))


def swap(path, content, in_place):
    """With the size and the modification time as they were."""
    before, target = path.stat(), path if in_place else path.with_name("new")
    assert len(content) == before.st_size
    target.write_bytes(content)
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(target, path)


@pytest.mark.slow
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("form", ["ours", "theirs", "gzip without a copy"])
def test_a_swap_during_a_run_is_noticed_and_a_chmod_is_no_swap(
    versions, form, in_place, monkeypatch, recwarn
):
    path, other = (folder / "part-00003.tfrecord" for folder in versions)
    if form != "ours":
        (path.parent / "shardfeed.json").unlink()
    if "gzip" in form:
        monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "0")
        for file in (path, other):
            file.write_bytes(gzip.compress(file.read_bytes(), 0))
    dataset = sf.open(path.parent)
    assert labels(dataset) == 0
    time.sleep(0.02)
    path.chmod(0o600)
    assert labels(dataset) == 0
    time.sleep(0.02)
    swap(path, other.read_bytes(), in_place)
    with pytest.raises(sf.SourceError, match=r"part-00003\.tfrecord has changed"):
        labels(dataset)
