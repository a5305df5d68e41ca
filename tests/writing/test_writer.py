import numpy as np
import pytest
from framing import folder_bytes, ids_of, numbered, write

import shardfeed as sf
from shardfeed._storage.local import LocalStore


@pytest.mark.slow
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_records_and_batches_give_the_same_bytes(tmp_path, compression):
    rng = np.random.default_rng(0)
    batch = {
        "id": np.arange(6000),
        "x": rng.random((6000, 3), "f4"),
        "d": rng.random(6000),
        "s": [f"é{i}" for i in range(6000)],
    }
    options = {"shard_bytes": 200_000, "compression": compression}
    with sf.Writer(tmp_path / "a", threads=1, **options) as writer:
        writer.write_batch(batch)
    with sf.Writer(tmp_path / "b", threads=3, **options) as writer:
        for row in range(4500):
            writer.write({name: column[row] for name, column in batch.items()})
        writer.write_batch({name: column[4500:] for name, column in batch.items()})
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")
    sizes = [path.stat().st_size for path in (tmp_path / "a").glob("*.tfrecord*")]
    assert len(sizes) == 3
    assert max(sizes) <= 200_000
    assert sf.open(tmp_path / "a/*.tfrecord*").read(range(6000))["d"].tolist() == batch["d"].tolist()


def test_arrays_may_be_reused_between_writes(tmp_path):
    buffer = np.zeros(2, "f4")
    with sf.Writer(tmp_path) as writer:
        for value in range(3):
            buffer[:] = value
            writer.write({"x": buffer})
    assert sf.open(tmp_path).read(range(3))["x"][:, 0].tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64"])
@pytest.mark.parametrize("late", [False, True])
def test_shapes_and_absences_that_show_early_or_late(tmp_path, tf, dtype, late):
    def record(rows, columns):
        grid = np.arange(rows * columns, dtype=dtype).reshape(rows, columns)
        return {"grid": grid, "list": grid.ravel(), "number": grid.sum(dtype=dtype), "words": ["w"] * rows}

    records = [record(2, 3)] * (4100 if late else 1) + [
        record(4, 3),
        record(1, 5),
        record(0, 2),
        {"new": {"a": 1.5}},
    ]
    ds = sf.convert(iter(records), tmp_path)
    batch = ds.read([0, -4, -3, -2, -1])
    for name in ("grid", "list"):
        for row, given in enumerate([records[0], *records[-4:-1]]):
            np.testing.assert_array_equal(batch[name][row], given[name], strict=True)
        assert len(batch[name][4]) == 0
    assert batch["number"].tolist() == [[15], [66], [10], [0], []]
    assert batch["new/a"].tolist() == [[], [], [], [], [1.5]]
    assert batch["words"].lengths.tolist() == [2, 4, 1, 0, 0]
    last_grid = tf.train.Example.FromString(next(ds[-3:].records())).features.feature["grid/shape"]
    assert list(last_grid.int64_list.value) == [1, 5]


def test_python_numbers_keep_their_values(tmp_path):
    records = [
        {"a": 0, "big": 2**64 - 1, "flag": True, "f": np.float32(1)},
        {"a": 0.1, "big": 3, "flag": False, "f": 2},
    ]
    ds = sf.convert(records, tmp_path)
    assert [{name: value.item() for name, value in record.items()} for record in ds] == records
    assert [str(spec.dtype) for spec in ds.schema.values()] == ["float64", "uint64", "bool", "float32"]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (np.float32(1), 0.1, "it is float64, but was float32"),
        (np.int8(1), 300, "it is int64, but was int8"),
        (2**60 + 1, 0.5, "it is float64, but was int64"),
        ("a", b"a", "it is bytes, but was str"),
        (1, [1], r"its shape is \(1,\), but was \(\)"),
        (1, 2**64, "more than 64 bits"),
        ([1.5], [2**60 + 1, 0.5], "exactly"),
        (["a"], ["a", 1], "int objects"),
        ([[1]], [[1], [1, 2]], "rows differ in length"),
        (1, object(), "object"),
        ("a", "\ud800", "not valid Unicode"),
        (np.zeros(2), np.ma.masked_equal([0.0, 1.0], 0), "masked"),
    ],
)
def test_a_bad_record_is_named_and_the_writer_goes_on(tmp_path, first, second, message):
    with sf.Writer(tmp_path) as writer:
        writer.write({"a": first})
        with pytest.raises(sf.SchemaError, match=f"'a' in record 1: .*{message}"):
            writer.write({"b": 1, "a": second})
        writer.write({"a": first})
    ds = sf.open(tmp_path)
    assert (len(ds), list(ds.schema)) == (2, ["a"])


def test_bad_batches(tmp_path):
    with sf.Writer(tmp_path) as writer:
        with pytest.raises(sf.SchemaError, match="different lengths"):
            writer.write_batch({"a": np.arange(3), "b": np.arange(4)})
        with pytest.raises(sf.SchemaError, match="single value"):
            writer.write_batch({"a": 1})
        with pytest.raises(sf.SchemaError, match="a record is a dict"):
            writer.write((1, 2))
    assert (len(sf.open(tmp_path)), list(sf.open(tmp_path))) == (0, [])
    with pytest.raises(sf.ShardfeedError, match="has closed"):
        writer.write({"a": 1})


def test_an_interrupted_write_never_looks_finished(tmp_path):
    with pytest.raises(KeyboardInterrupt), sf.Writer(tmp_path / "d", shard_bytes=1000) as writer:
        writer.write_batch({"id": np.arange(100)})
        raise KeyboardInterrupt
    for paths in (tmp_path / "d", tmp_path / "d/*.tfrecord", tmp_path / "d/part-00000.tfrecord", tmp_path):
        with pytest.raises(sf.SourceError, match="unfinished"):
            sf.open(paths)
    assert len(sf.convert({"id": np.arange(3)}, tmp_path / "d")) == 3
    assert list(folder_bytes(tmp_path / "d")) == ["part-00000.index", "part-00000.tfrecord", "shardfeed.json"]


def test_an_old_dataset_survives_until_the_new_one_is_complete(tmp_path):
    sf.convert({"id": np.arange(300)}, tmp_path, shard_bytes=1000)
    (tmp_path / "notes.txt").write_text("mine")
    before = folder_bytes(tmp_path)
    with pytest.raises(sf.SourceError, match="overwrite=True"):
        sf.Writer(tmp_path)
    with pytest.raises(ZeroDivisionError), sf.Writer(tmp_path, overwrite=True, shard_bytes=1000) as writer:
        writer.write_batch({"id": -np.arange(100)})
        assert ids_of(sf.open(tmp_path).loader(50)) == list(range(300))
        with pytest.raises(sf.SourceError, match="Another conversion"):
            sf.convert({"id": np.arange(3)}, tmp_path, overwrite=True)
        raise ZeroDivisionError
    assert folder_bytes(tmp_path) == before
    assert ids_of(sf.convert(sf.open(tmp_path)[:2], tmp_path, overwrite=True).loader(5)) == [0, 1]
    assert list(folder_bytes(tmp_path)) == [
        "notes.txt",
        "part-00000.index",
        "part-00000.tfrecord",
        "shardfeed.json",
    ]


def test_a_swap_that_was_cut_short_is_finished_by_opening(tmp_path, monkeypatch):
    sf.convert({"id": np.arange(100)}, tmp_path, shard_bytes=1000)
    moves, move = [], LocalStore.move

    def failing(store, source, target):
        moves.append(source)
        if len(moves) == 2:
            raise KeyboardInterrupt
        move(store, source, target)

    monkeypatch.setattr(LocalStore, "move", failing)
    with pytest.raises(KeyboardInterrupt):
        sf.convert({"id": np.arange(50, 120)}, tmp_path, shard_bytes=1000, overwrite=True)
    assert ids_of(sf.open(tmp_path).loader(9)) == list(range(50, 120))


def test_other_peoples_files_are_never_replaced(tmp_path):
    content = write(tmp_path / "part-00000.tfrecord", numbered(2)).read_bytes()
    for dest, message in (
        (tmp_path, "not part of a shardfeed dataset"),
        (tmp_path / "part-00000.tfrecord", "is a file"),
    ):
        with pytest.raises(sf.SourceError, match=message):
            sf.convert({"id": np.arange(3)}, dest, overwrite=True)
    assert folder_bytes(tmp_path) == {"part-00000.tfrecord": content}


def test_batches_without_values_have_no_type(tmp_path):
    with sf.Writer(tmp_path) as writer:
        for values in ([], [None], [0.5], [1, None], [None]):
            writer.write_batch({"a": values})
    assert sf.open(tmp_path).read(range(5))["a"].tolist() == [[], [0.5], [1.0], [], []]


def test_hand_made_ragged_arrays_and_lists_of_arrays_are_checked(tmp_path):
    with sf.Writer(tmp_path) as writer:
        for bad in ([np.array([2**63 + 1], "u8"), np.array([1])], [np.ma.array([1, 2], mask=[0, 1])]):
            with pytest.raises(sf.SchemaError, match=r"different types|masked"):
                writer.write({"a": bad})
        with pytest.raises(sf.SchemaError, match="offsets must rise"):
            writer.write_batch({"a": sf.RaggedArray(np.arange(2), np.array([0, 3]))})
        writer.write_batch({"a": sf.RaggedArray(np.array([1.5, 2], ">f8"), np.array([0, 2]))})
    assert sf.open(tmp_path)[0]["a"].tolist() == [1.5, 2]


def test_datasets_of_varying_shapes_combine(tmp_path):
    parts = [
        sf.convert([{"a": np.ones(s)} for s in shapes], tmp_path / str(n))
        for n, shapes in enumerate([[(1, 2), (3, 4)], [(5, 6), (7, 8)]])
    ]
    assert [record["a"].shape for record in sf.concat(parts)] == [(1, 2), (3, 4), (5, 6), (7, 8)]


def test_a_list_of_dicts_is_never_stored_as_nothing(tmp_path):
    batch = {"id": [1, 2], "meta": [{"a": 1}, {"a": 2}]}
    with pytest.raises(sf.SchemaError, match=r"'meta'.*dict objects"):
        sf.convert(batch, tmp_path)
    with sf.Writer(tmp_path) as writer, pytest.raises(sf.SchemaError, match=r"'meta'.*dict objects"):
        writer.write_batch(batch)


def test_a_sparse_row_with_an_index_outside_it_is_refused(tmp_path):
    with sf.Writer(tmp_path) as writer, pytest.raises(sf.SchemaError, match="index from 0 to 3"):
        writer.write({"a": sf.SparseArray(np.array([4]), np.ones(1), np.array([0, 1]), 4)})


def test_a_cast_of_a_feature_that_no_record_had_is_named_and_loses_nothing(tmp_path):
    with (
        pytest.warns(sf.ShardfeedWarning, match="cast had no effect.*'lable'"),
        sf.Writer(tmp_path, cast={"lable": "int8"}) as writer,
    ):
        writer.write({"label": 1})
    assert len(sf.open(tmp_path)) == 1
