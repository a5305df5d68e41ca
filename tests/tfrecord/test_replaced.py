"""A local shard that gives way to another of the same size."""

import gzip
import os
import shutil
import time

import numpy as np
import pytest

import shardfeed as sf
from shardfeed._catalog import doubts
from shardfeed._tfrecord import replaced

ROWS = 4000


@pytest.fixture
def checks(monkeypatch):
    """The files that are read once more."""
    seen, crc = [], replaced._frames_crc
    monkeypatch.setattr(
        replaced, "_frames_crc", lambda file, *rest: seen.append(file.name) or crc(file, *rest)
    )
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
