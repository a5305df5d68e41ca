"""What the indexes tell of records' sizes, and that small records are read without their large neighbours."""

import numpy as np
import pytest
from servers import WebServer

import shardfeed as sf
from shardfeed._dataset.dataset import records_of

LENGTHS = np.where(np.random.default_rng(0).random(3000) < 0.01, 200_000, np.arange(3000) % 30)


def skewed(folder, compression=None):
    with sf.Writer(folder, shard_bytes="1MiB", compression=compression) as writer:
        writer.write_batch({"id": np.arange(3000), "pad": [b"\xff" + bytes(length) for length in LENGTHS]})
    return sf.open(folder)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_sizes_find_the_large_records_in_any_order(tmp_path, compression):
    dataset = skewed(tmp_path / "d", compression)
    rows, ids = records_of(dataset), np.arange(3000)
    sizes, true = rows.sizes(ids), np.diff(rows.fetch(ids).offsets())
    assert np.array_equal(sizes > 100_000, LENGTHS > 100_000)
    assert true.sum() <= sizes.sum() <= true.sum() + 3000
    assert rows.footprint.uneven and rows.shards.most_bytes == sizes.max()
    some = np.random.default_rng(1).integers(0, 3000, 500)
    assert np.array_equal(rows.sizes(some), sizes[some]) and len(rows.sizes(some[:0])) == 0
    for chosen in (some, np.sort(some), np.flatnonzero(LENGTHS < 100), ids):
        batch = dataset.read(chosen)
        assert np.array_equal(batch["id"], chosen)
        assert [len(pad) - 1 for pad in batch["pad"]] == LENGTHS[chosen].tolist()


def test_even_data_says_so(tmp_path):
    equal = records_of(sf.convert({"x": np.zeros((500, 8), "f4")}, tmp_path / "a"))
    assert set(equal.sizes(np.arange(500))) == {equal.shards.data_bytes // 500}
    assert not equal.footprint.uneven
    assert not records_of(sf.convert({"id": np.arange(50_000)}, tmp_path / "b")).footprint.uneven


def test_small_records_are_fetched_without_the_large_one_after_them(tmp_path):
    skewed(tmp_path / "d")
    before_large = np.flatnonzero((LENGTHS[1:] > 100) & (LENGTHS[:-1] < 100))
    with WebServer(tmp_path) as web:
        assert np.array_equal(sf.open(f"{web.url}/d").read(before_large)["id"], before_large)
        assert web.bytes_sent(r"\.tfrecord") < 9000 * len(before_large)
