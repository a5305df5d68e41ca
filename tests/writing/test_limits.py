"""Skewed sizes, and impossible numbers in what is stored."""

import io
import json
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from framing import folder_bytes

import shardfeed as sf
from shardfeed._base.executor import Executor
from shardfeed._catalog.destination import Destination
from shardfeed._catalog.manifest import _checksum
from shardfeed._sources import base
from shardfeed._writing import convert


def skewed(seed):
    rng = np.random.default_rng(seed)
    sizes = np.where(rng.random(1500) < rng.choice([0.01, 0.1, 0.6]), rng.integers(500, 4000, 1500), 3)
    return [sizes, np.sort(sizes), np.sort(sizes)[::-1], np.roll(np.sort(sizes), 700)][seed % 4]


class Elsewhere(Executor):
    """Threads that take the way of a cluster."""

    local = False


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_shards_stay_near_their_size_on_any_engine(tmp_path, monkeypatch, seed):
    values = [bytes([n % 256]) * size for n, size in enumerate(skewed(seed))]
    source = {"v": values} if seed % 3 else sf.convert({"v": values}, tmp_path / "source")
    options = {"shard_bytes": 20_000, "compression": "gzip" if seed % 5 == 0 else None}
    ds = sf.convert(source, tmp_path / "a", **options)
    *sizes, last = (
        s["data_bytes"] for s in json.loads((tmp_path / "a/shardfeed.json").read_text())["shards"]
    )
    assert all(10_000 <= size <= 30_000 for size in sizes) and 0 < last <= 30_000
    assert ds.read(range(len(ds)))["v"].tolist() == values
    monkeypatch.setattr(convert, "executor_for", lambda _: Elsewhere(2))
    sf.convert(source, tmp_path / "b", **options)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")


def test_an_uneven_shuffle_is_the_same_on_any_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(convert, "_RUN_BYTES", 30_000)
    source = {"v": [bytes([n % 256]) * size for n, size in enumerate(skewed(1)[::3])]}
    sf.convert(source, tmp_path / "a", shuffle=True, shard_bytes=50_000)
    monkeypatch.setattr(convert, "executor_for", lambda _: Elsewhere(2))
    sf.convert(source, tmp_path / "b", shuffle=True, shard_bytes=50_000)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 4])
def test_an_uneven_conversion_resumes_to_the_same_bytes(tmp_path, monkeypatch, seed):
    source = sf.convert({"v": [b"x" * size for size in skewed(seed)[::4]]}, tmp_path / "source")
    sf.convert(source, tmp_path / "whole", shard_bytes=50_000)
    save, runs = Destination.save_receipts, 0

    def stopping(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Destination, "save_receipts", stopping)
    while not (tmp_path / "d/shardfeed.json").exists() and (runs := runs + 1) < 500:
        try:
            sf.convert(source, tmp_path / "d", shard_bytes=50_000)
        except KeyboardInterrupt:
            continue
    assert runs > 2 and folder_bytes(tmp_path / "d") == folder_bytes(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize("compressed", [False, True])
def test_a_skewed_sparse_file_is_read_in_small_jobs(tmp_path, monkeypatch, compressed):
    monkeypatch.setattr(base, "JOB_BYTES", 50_000)
    lengths = np.array([0] * 20_000 + [2000] * 200)
    columns, offsets = np.tile(np.arange(2000), 200), np.append(0, lengths.cumsum())
    matrix = scipy.sparse.csr_matrix((np.ones(len(columns), "f4"), columns, offsets))
    scipy.sparse.save_npz(tmp_path / "m.npz", matrix, compressed)
    tracemalloc.start()
    try:
        ds = sf.convert(tmp_path / "m.npz", tmp_path / "d", threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * len(columns) // 2
    assert (ds.read(range(len(ds)))["m"].to_scipy() != matrix).nnz == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("records", n) for n in (50, -5, 2**60, 2**70, 100.0, None)),
        *(("frame_bytes", n) for n in (-1, 7)),
        ("data_bytes", 2**50),
        ("data_crc32c", 2**40),
        ("ending", "zz"),
        ("name", 5),
    ],
)
def test_impossible_numbers_in_a_manifest(tmp_path, key, value):
    sf.convert({"id": np.arange(100)}, tmp_path)
    content = json.loads((path := tmp_path / "shardfeed.json").read_text())
    del content["crc32c"]
    content["shards"][0][key] = value
    content["records"] = content["shards"][0]["records"]
    for text in (json.dumps(content | {"crc32c": _checksum(content)}), "[" * 200_000):
        path.write_text(text)
        with pytest.raises(sf.SourceError, match="damaged or was edited"):
            sf.open(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_no_flipped_bit_in_an_npz_changes_the_data(tmp_path, save):
    arrays = {"a": np.arange(3), "b": np.arange(3.0)}
    save(stream := io.BytesIO(), **arrays)
    good, refused = stream.getvalue(), 0
    for at in range(len(good) - 130, len(good)):  # The directory, which no checksum covers.
        (tmp_path / "a.npz").write_bytes(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
        try:
            batch = sf.convert(tmp_path / "a.npz", tmp_path / str(at), threads=1).read(range(3))
        except sf.ShardfeedError:
            refused += 1
            continue
        assert {name: column.tolist() for name, column in batch.items()} == {"a": [0, 1, 2], "b": [0, 1, 2]}
    assert refused > 40


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_a_damaged_sparse_npz_is_refused(tmp_path, layout):
    matrix = scipy.sparse.random(50, 9, 0.5, layout, random_state=0)
    scipy.sparse.save_npz(path := tmp_path / "m.npz", matrix, compressed=False)
    with np.load(path) as loaded:
        members, good = dict(loaded), path.read_bytes()
    at = good.index(matrix.data.tobytes())
    path.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
    np.savez(tmp_path / "lacking.npz", **{name: members[name] for name in ("format", "shape", "data")})
    np.savez(tmp_path / "shapeless.npz", **members | {"shape": 3})
    for name in ("m.npz", "lacking.npz", "shapeless.npz"):
        with pytest.raises(sf.SourceError, match=f"Cannot read .*{name}"):
            sf.convert(tmp_path / name, tmp_path / name[:-4])


@pytest.mark.parametrize(
    "shape", [b"(-3,)", b"(3, 0, 99999999999999999999)", b"(3,", b"'ab'", b"(9999999999,)"]
)
def test_an_impossible_shape_in_an_npy_header(tmp_path, shape):
    header = b"{'descr': '<i8', 'fortran_order': False, 'shape': %b}" % shape
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header)
    with pytest.raises(sf.SourceError, match=r"Cannot read .*a\.npy"):
        sf.convert(tmp_path / "a.npy", tmp_path / "d")
