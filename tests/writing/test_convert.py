"""Arrays, NumPy's files, sparse matrices and datasets as sources."""

import gzip
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from framing import example, folder_bytes, ids_of, numbered, write

import shardfeed as sf
from shardfeed import _cli
from shardfeed._sources import npy
from shardfeed._writing import convert as conversion
from shardfeed._writing import datasets, plan

DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 "
    "float16 float32 float64 complex64 complex128 M8[ns] m8[s]"
)


def everything(ds):
    return ds.read(range(len(ds)))


def random_bits(dtype, shape):
    data = np.random.default_rng(1).integers(
        0, 2 if dtype == "bool" else 256, (*shape, np.dtype(dtype).itemsize), "u1"
    )
    return data.view(dtype).reshape(shape)


def all_kinds():
    shapes = [(), (1,), (2, 3), (0,)]
    return {
        f"{dtype} {shape}": random_bits(dtype, (50, *shape)) for dtype in DTYPES.split() for shape in shapes
    }


def big_endian(array):
    return array.byteswap().view(array.dtype.newbyteorder(">"))


@pytest.mark.slow
@pytest.mark.parametrize("save", [None, np.savez, np.savez_compressed])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, big_endian])
def test_every_dtype_and_shape_comes_back_bit_for_bit(tmp_path, monkeypatch, save, layout):
    monkeypatch.setattr(npy, "_SLAB_BYTES", 500)
    arrays = all_kinds()
    source = {name: layout(array) for name, array in arrays.items()}
    if save:
        save(tmp_path / "a.npz", **source)
    batch = everything(sf.convert(tmp_path / "a.npz" if save else source, tmp_path / "d", shard_bytes="40kB"))
    assert list(batch) == list(arrays)
    for name, array in arrays.items():
        assert (batch[name].dtype, batch[name].shape, batch[name].tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_stock_tensorflow_reads_every_value(tmp_path, tf, compression):
    arrays = {
        name: array for name, array in all_kinds().items() if array.dtype.kind not in "mM" and array.size
    }
    arrays = {name: np.tile(array, (20,) + (1,) * (array.ndim - 1)) for name, array in arrays.items()}
    ds = sf.convert({**arrays, "text": ["é"] * 1000}, tmp_path, compression=compression, shard_bytes="1MB")
    files = sorted(map(str, tmp_path.glob("*.tfrecord*")))
    records = next(iter(tf.data.TFRecordDataset(files, "GZIP" if compression else "").batch(2000)))
    for name, array in arrays.items():
        raw = isinstance(ds.schema[name], sf.Raw)
        kind = tf.string if raw else tf.float32 if array.dtype.kind == "f" else tf.int64
        values = tf.io.parse_example(
            records, {name: tf.io.FixedLenFeature(() if raw else array.shape[1:], kind)}
        )[name]
        assert (
            b"".join(values.numpy()) if raw else values.numpy().astype(array.dtype).tobytes()
        ) == array.tobytes()
    text = tf.io.parse_example(records, {"text": tf.io.FixedLenFeature((), tf.string)})["text"]
    assert set(text.numpy()) == {"é".encode()}
    if compression:
        assert (
            b"".join(gzip.decompress(Path(file).read_bytes()) for file in files).count("é".encode()) >= 1000
        )


def test_text_and_structured_arrays(tmp_path):
    text = {
        "ascii": np.array([["a", ""], ["b\0c", "dd"]]),
        "wide": np.array(["é", "日本"], ">U2"),
        "bytes": np.array([b"a\0b", b""]),
    }
    rows = np.array(
        [(1, (0.5, 1.5), ("x",)), (2, (2.5, 3.5), ("y",))],
        np.dtype([("é日", "i1"), ("v", ">f8", 2), ("in", [("s", "U1")])], align=True),
    )
    with pytest.warns(UserWarning, match="format 3.0"):
        np.savez(tmp_path / "a.npz", rows=rows, **text)
    batch = everything(sf.convert(tmp_path / "a.npz", tmp_path / "a"))
    assert {name: column.tolist() for name, column in batch.items()} == {
        "rows/é日": [1, 2],
        "rows/v": [[0.5, 1.5], [2.5, 3.5]],
        "rows/in/s": ["x", "y"],
        **{name: array.tolist() for name, array in text.items()},
    }
    assert list(sf.convert(rows, tmp_path / "b", select=["v", "in/s"]).schema) == ["v", "in/s"]


def test_array_likes(tmp_path):
    import h5py
    import ml_dtypes
    import pandas as pd
    import zarr

    x = np.arange(12, dtype="f4").reshape(4, 3)
    np.save(tmp_path / "x.npy", x)
    group = zarr.open_group(tmp_path / "z", mode="w")
    group["x"] = x
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["inner/x"], file["text"] = x, list("abcé")
        source = {
            "h5": file,
            "zarr": group,
            "mapped": np.load(tmp_path / "x.npy", mmap_mode="r"),
            "path": tmp_path / "x.npy",
            "list": x.tolist(),
            "brain": x.astype(ml_dtypes.bfloat16),
            "ragged": [[1], [], [2, 3], [4]],
            "series": pd.Series([2**60 + 1, None, 2, 3], [9, 8, 7, 6], "Int64"),
        }
        batch = everything(sf.convert(source, tmp_path / "d"))
    for name in ("h5/inner/x", "zarr/x", "mapped", "path", "list", "brain"):
        assert batch[name].tolist() == x.tolist()
    assert (batch["h5/text"].tolist(), batch["ragged"].tolist()) == (list("abcé"), source["ragged"])
    assert batch["series"].tolist() == [[2**60 + 1], [], [2], [3]]


def test_many_files_as_one_dataset(tmp_path):
    for number in range(11):
        np.savez(tmp_path / f"part{number}.npz", id=np.arange(2) + 2 * number, s=["x" * number] * 2)
        np.save(tmp_path / f"id_{number}.npy", np.arange(2) + 2 * number)
    np.save(tmp_path / "weights.npy", np.ones(22))
    assert ids_of(sf.convert(tmp_path / "*.npz", tmp_path / "a", shard_bytes=200).loader(5)) == list(
        range(22)
    )
    ds = sf.convert(tmp_path / "*.npy", tmp_path / "b")
    assert (list(ds.schema), ids_of(ds.loader(5))) == (["id", "weights"], list(range(22)))
    np.save(tmp_path / "other.npy", np.ones(22))
    with pytest.raises(sf.SourceError, match="parts of one feature or different"):
        sf.convert([tmp_path / "other.npy", tmp_path / "weights.npy"], tmp_path / "c")
    np.savez(tmp_path / "part11.npz", id=np.zeros(2), s=["", ""])
    with pytest.raises(sf.SourceError, match=r"'id' is float64 .* in .*part11.npz, but int64"):
        sf.convert(tmp_path / "*.npz", tmp_path / "c")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (np.array([{}, {}]), "pickled Python objects.*select="),
        (np.zeros(3), "id has 2, extra has 3.*select="),
        (1, "single value"),
    ],
)
def test_arrays_that_cannot_be_rows(tmp_path, extra, message):
    np.savez(tmp_path / "a.npz", id=[5, 6], extra=extra)
    with pytest.raises(sf.SourceError, match=message):
        sf.convert(tmp_path / "a.npz", tmp_path / "d")
    assert not (tmp_path / "d").exists()
    with np.load(tmp_path / "a.npz") as loaded:
        assert list(sf.convert(loaded, tmp_path / "d", select="id")) == [{"id": 5}, {"id": 6}]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damaged_numpy_files_are_refused(tmp_path, save):
    save(tmp_path / "a.npz", x=np.random.default_rng(0).random(5000))
    np.save(tmp_path / "a.npy", np.zeros(9))
    archive, plain = (tmp_path / "a.npz").read_bytes(), (tmp_path / "a.npy").read_bytes()
    flipped = archive[:9000] + bytes([archive[9000] ^ 1]) + archive[9001:]
    for number, content in enumerate([flipped, archive[:9000], plain[:-1], plain * 2, plain[:20]]):
        (path := tmp_path / f"{number}.bin").write_bytes(content)
        with pytest.raises(sf.SourceError, match=f"{number}.bin"):
            sf.convert(path, tmp_path / str(number))
        assert not (tmp_path / str(number) / "shardfeed.json").exists()
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as other:
        other.writestr("cat.jpg", "")
    with pytest.raises(sf.SourceError, match="Unpack it first"):
        sf.convert(tmp_path / "b.npz", tmp_path / "b")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8"])
@pytest.mark.parametrize(
    ("layout", "compressed"), [("csr", True), ("csr", False), ("coo", True), ("csc", None)]
)
def test_sparse_matrices(tmp_path, tf, dtype, layout, compressed):
    matrix = (scipy.sparse.random(200, 40, 0.05, random_state=0) * 100).astype(dtype).asformat(layout)
    if compressed is not None:
        scipy.sparse.save_npz(tmp_path / "m.npz", matrix, compressed)
    ds = sf.convert(
        {"m": matrix} if compressed is None else tmp_path / "m.npz", tmp_path / "d", shard_bytes=3000
    )
    np.testing.assert_array_equal(everything(ds)["m"].to_dense(), matrix.toarray(), strict=True)
    if dtype == "float32":
        theirs = tf.io.parse_example(
            list(ds.records()), {"m": tf.io.SparseFeature("m/indices", "m/values", tf.float32, 40)}
        )
        np.testing.assert_array_equal(tf.sparse.to_dense(theirs["m"]), matrix.toarray())
    again = sf.convert(iter(ds[:5]), tmp_path / "e")
    assert everything(again)["m"].tolist() == everything(ds[:5])["m"].tolist()


def test_cast_rounds_floats_and_nothing_else(tmp_path):
    source = {"x": np.array([0.1, 2.0, 1e300]), "n": np.array([1, 2, 300])}
    ds = sf.convert(
        {name: array[:2] for name, array in source.items()},
        tmp_path / "a",
        cast={"x": "float32", "n": "uint8"},
    )
    assert ds.schema == {"x": sf.Fixed("float32"), "n": sf.Fixed("uint8")}
    assert ds[0] == {"x": np.float32(0.1), "n": 1}
    for cast, message in [
        ({"x": "float32"}, "Row 2 .*'x'"),
        ({"n": "int8"}, "Row 2 .*300"),
        ({"x": "int64"}, "Row 0 .*0.1"),
    ]:
        with pytest.raises(sf.SchemaError, match=message):
            sf.convert(source, tmp_path / "b", cast=cast)


def test_existing_records_keep_their_bytes(tmp_path):
    records = [record + b"\x20\x01" for record in numbered(300)]
    path = write(tmp_path / "a.tfrecord", records)
    copy = sf.convert(path, tmp_path / "b", compression="gzip", shard_bytes=2000)
    assert list(copy.records()) == records
    part = copy.split(0.5, 0.5)[1]
    assert list(sf.convert(part, tmp_path / "c").records()) == list(part.records())
    assert list(sf.convert(path, tmp_path / "d", select=["id"]).records()) == [
        example({"id": i}) for i in range(300)
    ]
    text = sf.convert(write(tmp_path / "text", [b"hello", b"world"]), tmp_path / "e")
    assert (list(text.records()), "plain text" in repr(text)) == ([b"hello", b"world"], True)


@pytest.mark.parametrize("bounded", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_shuffle_on_disk(tmp_path, monkeypatch, bounded):
    if bounded:
        monkeypatch.setattr(conversion, "_RUN_BYTES", 100_000)
        monkeypatch.setattr(plan, "_MOST_PERMUTED_BYTES", 70_000)
        monkeypatch.setattr(datasets, "_BUFFER_BYTES", 400_000)
    source, options = {"id": np.arange(50_000)}, {"shuffle": True, "shard_bytes": 300_000}
    ids = np.array(ids_of(sf.convert(source, tmp_path / "a", threads=1, **options).loader(999)))
    assert sorted(ids) == list(range(50_000))
    assert abs(np.corrcoef(ids, np.arange(50_000))[0, 1]) < 0.02
    assert 0.8 < (ids.reshape(-1, 250) < 25_000).sum(axis=1).var() / (250 / 4) < 1.2
    sf.convert(source, tmp_path / "b", threads=4, **options)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")
    assert ids_of(sf.convert(source, tmp_path / "c", seed=1, **options).loader(999)) != ids.tolist()
    streamed = ids_of(sf.convert(({"id": i} for i in range(500)), tmp_path / "d", **options).loader(99))
    assert sorted(streamed) == list(range(500)) != streamed


def command(source, dest, *options):
    return [sys.executable, "-m", "shardfeed", "convert", source, dest, "--shard-bytes", "100kB", *options]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("save", "options"),
    [
        (np.savez, []),
        (np.savez_compressed, ["--compression", "gzip"]),
        (np.savez, ["--shuffle"]),
        (np.savez, ["--overwrite"]),
    ],
)
def test_conversions_killed_at_random_moments_end_with_the_same_bytes(tmp_path, save, options):
    save(
        tmp_path / "a.npz",
        id=np.arange(150_000),
        x=np.random.default_rng(0).integers(0, 9, (150_000, 80), "u1"),
    )

    def finish(dest):
        assert _cli.main(list(map(str, command(tmp_path / "a.npz", dest, *options)[3:]))) == 0

    finish(tmp_path / "whole")
    dest, chance, interrupted = tmp_path / "broken", random.Random(0), 0
    if "--overwrite" in options:
        sf.convert({"id": np.arange(9)}, dest)

    def receipts():
        return len(list(dest.glob(".shardfeed-unfinished/done-*")))

    finished = {}
    for attempt in range(4):
        goal = receipts() + chance.randrange(1, 25)
        with subprocess.Popen(
            command(tmp_path / "a.npz", dest, *options), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None and receipts() < goal:
                time.sleep(0.001)
            time.sleep(chance.random() / 500)
            run.send_signal(signal.SIGINT if attempt == 1 else signal.SIGKILL)
        if not (dest / ".shardfeed-unfinished/plan.json").exists():
            break
        interrupted += 1
        if "--overwrite" in options:
            assert len(sf.open(dest)) in (9, 150_000)
        elif not (dest / "shardfeed.json").exists():
            with pytest.raises(sf.SourceError, match="unfinished"):
                sf.open(dest)
            finished = finished or {
                path: path.stat().st_mtime_ns for path in sorted(dest.glob("*.tfrecord*"))[:1]
            }
    else:
        finish(dest)
    assert interrupted
    assert folder_bytes(dest) == folder_bytes(tmp_path / "whole")
    assert all(path.stat().st_mtime_ns == modified for path, modified in finished.items())


@pytest.mark.slow
def test_a_full_disk_and_then_a_changed_source(tmp_path):
    def save(first):
        np.savez(tmp_path / "a.npz", s=np.array([first] * 20_000 + ["x" * 60] * 2000))

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    save("a")
    source, dest = tmp_path / "a.npz", tmp_path / "d"
    run = subprocess.run(command(source, dest), preexec_fn=limit, capture_output=True, text=True)
    assert (run.returncode, "Make room" in run.stderr, "Traceback" in run.stderr) == (1, True, False)
    with pytest.raises(sf.SourceError, match="options have changed"):
        sf.convert(source, dest, shard_bytes="50kB")
    os.truncate(dest / "part-00001.tfrecord", 5)
    assert set(everything(sf.convert(source, dest, shard_bytes="100kB"))["s"].tolist()) == {"a", "x" * 60}
    subprocess.run(command(source, tmp_path / "e"), preexec_fn=limit, capture_output=True)
    save("b")
    with pytest.raises(sf.SourceError, match="source or the options have changed"):
        sf.convert(source, tmp_path / "e", shard_bytes="100kB")
    assert sf.convert(source, tmp_path / "e", shard_bytes="100kB", overwrite=True)[0] == {"s": "b"}


def test_a_source_on_disk_pickles_for_a_cluster(tmp_path):
    from shardfeed._sources.base import SourceContext
    from shardfeed._writing.recognize import recognize

    np.savez_compressed(tmp_path / "a.npz", id=np.arange(100))
    source = recognize(tmp_path / "a.npz", SourceContext())
    list(source.jobs(0, 10))
    (job,) = pickle.loads(pickle.dumps(source)).jobs(97, 100)
    assert job().columns["id"].tolist() == [97, 98, 99]


def test_notes_in_a_folder_are_passed_over_but_data_with_such_names_is_not(tmp_path):
    np.save(tmp_path / "images.npy", np.zeros((2, 3)))
    np.save(tmp_path / "license_plates.npy", np.arange(2))
    (tmp_path / "LICENSE.txt").write_text("All rights reserved.")
    assert list(sf.convert(tmp_path, tmp_path / "d").schema) == ["images", "license_plates"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"features": [1.0] * 4, "targets": [1.0] * 3}, "Say which"),
        ({"x_0": [1.0], "x_1": [1.0], "y_1": [1], "y_2": [1]}, "number differs"),
    ],
)
def test_npy_files_are_never_paired_or_joined_by_guess(tmp_path, files, message):
    for name, values in files.items():
        np.save(tmp_path / name, values)
    with pytest.raises(sf.SourceError, match=message):
        sf.convert(tmp_path / "*.npy", tmp_path / "d")


def test_columns_of_table_libraries_keep_their_types_and_nulls(tmp_path):
    import pandas as pd
    import pyarrow as pa

    source = {
        "arrow": pa.chunked_array([[2**60 + 1], [None]]),
        "small": pd.Series([None, 3], dtype="Int8"),
        "words": pd.Series(["a", None], dtype="string"),
        "frame": pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]}),
    }
    batch = everything(sf.convert(source, tmp_path / "a"))
    assert [column.tolist() for column in batch.values()] == [
        [[2**60 + 1], []],
        [[], [3]],
        [["a"], []],
        [[1, 3], [2, 4]],
    ]
    assert batch["small"].dtype == "int8"
    with pytest.raises(sf.SchemaError, match="not all numbers of one type"):
        sf.convert({"x": pd.DataFrame({"a": [1], "b": [0.5]})}, tmp_path / "b")


@pytest.mark.parametrize(
    ("values", "dtype"), [(np.array([2**24 + 1]), "float32"), (np.array([25], "M8[h]"), "M8[D]")]
)
def test_cast_never_rounds_integers_or_times(tmp_path, values, dtype):
    with pytest.raises(sf.SchemaError, match="does not fit"):
        sf.convert({"a": values}, tmp_path, cast={"a": dtype})


def test_a_used_up_generator_does_not_replace_a_dataset(tmp_path):
    records = ({"id": i} for i in range(3))
    sf.convert(records, tmp_path)
    with pytest.raises(sf.SourceError, match="no records"):
        sf.convert(records, tmp_path, overwrite=True)
    assert len(sf.open(tmp_path)) == 3


def test_raw_bytes_of_ours_are_not_read_as_other_numbers(tmp_path):
    sf.convert({"image": np.ones((2, 4))}, tmp_path)
    for spec in (
        sf.Raw("float32"),
        sf.Raw("int64", (4,)),
        sf.Fixed("float32", (4,)),
        sf.Raw("float32", (4,)),
    ):
        with pytest.raises(sf.SchemaError, match="float64"):
            sf.open(tmp_path, {"image": spec})
    assert sf.open(tmp_path, {"image": sf.Fixed("float64", (2, 2))})[0]["image"].shape == (2, 2)


def test_an_npy_file_from_python_2(tmp_path):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (2L, 1L), }\n"
    (tmp_path / "a.npy").write_bytes(b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header + b"\x07\x08")
    assert everything(sf.convert(tmp_path / "a.npy", tmp_path / "d"))["a"].tolist() == [[7], [8]]
