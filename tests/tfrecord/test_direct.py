"""Reading past the page cache gives the same records, and the same errors."""

import multiprocessing
import os
import shutil
import subprocess

import numpy as np
import pytest

import shardfeed as sf

ROWS = 30_000
X = np.random.default_rng(0).random((ROWS, 50), np.float32)

pytestmark = pytest.mark.skipif(
    not hasattr(os, "posix_fadvise"), reason="It drops files from the page cache."
)


def evict(folder):
    for path in folder.glob("*.tfrecord"):
        with open(path, "rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    sf.convert({"id": np.arange(ROWS), "x": X}, tmp_path, shard_bytes="3MB")
    evict(tmp_path)
    monkeypatch.setenv("SHARDFEED_DIRECT", "1")
    return tmp_path


def epoch(folder, **options):
    batches = list(sf.open(folder).loader(500, **options))
    ids = np.concatenate([batch["id"] for batch in batches])
    assert np.array_equal(np.concatenate([batch["x"] for batch in batches]), X[ids])
    return ids.tolist()


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "buffer_bytes": "2MiB"}])
@pytest.mark.slow
def test_the_order_and_the_values_are_the_same(folder, options, monkeypatch):
    direct = epoch(folder, **options)
    monkeypatch.setenv("SHARDFEED_DIRECT", "0")
    assert epoch(folder, **options) == direct and sorted(direct) == list(range(ROWS))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
@pytest.mark.slow
def test_long_and_short_reads_mix_also_after_a_fork(folder):
    rows, dataset = np.r_[3, 1000:4000, 4500, 4500, 9000:ROWS], sf.open(folder)
    assert np.array_equal(dataset.read(rows)["x"], X[rows])
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply(dataset.read, (rows,))["x"], X[rows])


def test_the_page_cache_is_left_alone(folder):
    kind = subprocess.run(["stat", "-fc", "%T", folder], capture_output=True, text=True).stdout.strip()
    if not shutil.which("fincore") or kind not in ("ext2/ext3", "xfs"):
        pytest.skip("It needs util-linux's fincore, and ext4 or XFS.")
    sf.open(folder).read(range(ROWS))
    held = subprocess.check_output(["fincore", "-bno", "RES", *folder.glob("*.tfrecord")]).split()
    assert sum(map(int, held)) < X.nbytes / 10


def test_damage_and_a_cut_file_are_still_told(folder):
    dataset, shard = sf.open(folder), folder / "part-00001.tfrecord"
    dataset.read(range(ROWS))
    content = bytearray(shard.read_bytes())
    shard.write_bytes(content[:100_000])
    with pytest.raises(sf.SourceError, match="has changed"):
        dataset.read(range(ROWS))
    content[1_000_000] ^= 1
    shard.write_bytes(content)
    dataset = sf.open(folder)
    dataset.read([ROWS // 2])
    evict(folder)
    with pytest.raises(sf.CorruptRecordError) as caught:
        dataset.read(range(ROWS))
    assert 0 <= 1_000_000 - caught.value.offset < 300
