"""Arrays that are stored in chunks are read by those, in bounded memory."""

import pickle
from collections import Counter

import h5py
import numpy as np
import pytest
import zarr

import shardfeed as sf
from shardfeed._sources import arrays, base
from shardfeed._sources.chunks import ChunkReader


class Chunked:
    """An array that notes what is read from it."""

    def __init__(self, values, chunk_rows):
        self._values, self.shape, self.dtype = values, values.shape, values.dtype
        self.chunks, self.reads = (chunk_rows, *values.shape[1:]), []

    def __getitem__(self, rows):
        self.reads.append(range(len(self._values))[rows])
        return self._values[rows].copy()

    def unpackings(self):
        return Counter(chunk for read in self.reads for chunk in {row // self.chunks[0] for row in read})


def shard_bytes(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*.tfrecord"))]


@pytest.fixture
def small_jobs(monkeypatch):
    monkeypatch.setattr(base, "JOB_BYTES", 2000)


@pytest.mark.parametrize("chunk_rows", [2, 7, 300, 1000, 5000])
def test_each_chunk_is_unpacked_once(tmp_path, small_jobs, chunk_rows):
    values = np.random.default_rng(0).random((1000, 8), "float32")
    array = Chunked(values, chunk_rows)
    sf.convert({"x": array}, tmp_path / "chunked", shard_bytes=20_000)
    sf.convert({"x": values}, tmp_path / "whole", shard_bytes=20_000)
    assert shard_bytes(tmp_path / "chunked") == shard_bytes(tmp_path / "whole")
    assert set(array.unpackings().values()) == {1}


def test_chunks_too_large_to_hold_are_read_in_parts_that_fit_together(tmp_path, small_jobs, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_CHUNK_BYTES", 300 * 2 * 32)
    values = np.random.default_rng(0).random((1000, 8), "float32")
    x, y = Chunked(values, 1000), Chunked(-values, 500)
    batch = sf.convert({"x": x, "y": y}, tmp_path).read(range(1000))
    assert np.array_equal(batch["x"], values) and np.array_equal(batch["y"], -values)
    assert list(map(len, x.reads)) == list(map(len, y.reads)) == [250] * 4


def test_reads_in_any_order_give_the_rows_of_the_array():
    rng = np.random.default_rng(0)
    values = np.ma.masked_equal(np.arange(100) % 30, 7)
    for _ in range(100):
        reader, stop = ChunkReader(Chunked(values, int(rng.integers(1, 130)))), 0
        reader.hold_at_most(int(rng.integers(0, 130)))
        for _ in range(20):
            start = stop % 100 if rng.random() < 0.7 else int(rng.integers(100))
            stop = min(start + int(rng.integers(1, 30)), 100)
            assert reader.read(start, stop).tolist() == values[start:stop].tolist()
        assert pickle.loads(pickle.dumps(reader)).read(3, 50).tolist() == values[3:50].tolist()


def test_real_chunks_of_numbers_fields_and_text(tmp_path, small_jobs):
    grid, words = np.arange(3000, dtype=">i2").reshape(500, 6), [f"é{n}" for n in range(500)]
    fields = np.array([(n, n / 2) for n in range(500)], [("n", ">i4"), ("half", "f8")])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("grid", data=grid, chunks=(170, 2), compression="gzip")
        file.create_dataset("row", data=fields, chunks=(33,))
        file.create_dataset("words", data=words, chunks=(400,))
    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("grid", data=grid, chunks=(170, 2))
    group.create_array("words", shape=(500,), dtype=str, chunks=(130,))[:] = words
    for name in ("a.h5", "a.zarr"):
        batch = sf.convert(tmp_path / name, tmp_path / f"{name}-out").read(range(500))
        assert batch["grid"].tolist() == grid.tolist() and batch["words"].tolist() == words
    assert sf.open(tmp_path / "a.h5-out").column("row/half").tolist() == fields["half"].tolist()
