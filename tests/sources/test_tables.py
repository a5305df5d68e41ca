"""Parquet, Arrow, JSON Lines and DataFrames through `sf.convert`."""

import datetime
import gzip
import itertools
import json
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from shardfeed._sources.base import SourceContext
from shardfeed._sources.tables import columnar, jsonl, open_table_files, table_format
from shardfeed._storage.paths import find_files

DAY, MOMENT = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 12, 30, 0, 5)
TENSORS = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
TABLE = pa.table(
    {
        "small": pa.array([1, -2, 3], pa.int8()),
        "large": pa.array([2**64 - 1, 0, 1], pa.uint64()),
        "gap": [0, 1, None],
        "x": [0.1, None, 2.0],
        "ok": [True, None, False],
        "text": ["é", "", None],
        "blob": pa.array([b"a\0", b"\0\0", b"bc"], pa.binary(2)),
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "day": [DAY] * 3,
        "moment": pa.array([MOMENT] * 3, pa.timestamp("us", "UTC")),
        "wait": [datetime.timedelta(seconds=5)] * 3,
        "price": pa.array([Decimal("0.30")] * 3, pa.decimal128(9, 2)),
        "exact": pa.array([Decimal("12345678901234567.89")] * 3, pa.decimal128(30, 2)),
        "tags": [["a", "b"], [], None],
        "holes": [[1], [], [None, 2]],
        "grid": [[[1, 2], [3]], [], [None, [4]]],
        "pair": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS),
        "user": [{"id": 1, "at": {"x": 1}}, {"id": 2, "at": {"x": 2}}, None],
        "boxes": [[{"w": 1}, {"w": 2}], [], [{"w": 3}]],
        "map": pa.array([[("k", 1)], [], [("l", 2)]], pa.map_(pa.string(), pa.int64())),
        "nothing": pa.nulls(3),
    }
)
COLUMNS = {
    "small": [1, -2, 3],
    "large": [2**64 - 1, 0, 1],
    "gap": [[0], [1], []],
    "x": [[0.1], [], [2.0]],
    "ok": [[True], [], [False]],
    "text": [["é"], [""], []],
    "blob": [b"a\0", b"\0\0", b"bc"],
    "kind": ["a", "b", "a"],
    "day": [DAY] * 3,
    "moment": [MOMENT] * 3,
    "wait": [datetime.timedelta(seconds=5)] * 3,
    "price": [0.3] * 3,
    "exact": ["12345678901234567.89"] * 3,
    "tags": [["a", "b"], [], []],
    "holes": [[1], [], [2]],
    "holes/present": [[True], [], [False, True]],
    "grid": [[1, 2, 3], [], [4]],
    "grid/lengths": [[2, 1], [], [-1, 1]],
    "pair": [[1, 2], [3, 4], [5, 6]],
    "tensor": TENSORS.tolist(),
    "user/id": [[1], [2], []],
    "user/at/x": [[1], [2], []],
    "boxes/w": [[1, 2], [], [3]],
    "map/key": [["k"], [], ["l"]],
    "map/value": [[1], [], [2]],
    "nothing": [[], [], []],
}


@pytest.fixture
def read(tmp_path):
    numbers = itertools.count()

    def run(source, **options):
        dataset = sf.convert(source, tmp_path / f"out{next(numbers)}", **options)
        return {name: column.tolist() for name, column in dataset.read(np.arange(len(dataset))).items()}

    return run


def write_stream(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=2),
    "parquet without statistics": lambda table, path: pq.write_table(table, path, 2, write_statistics=False),
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path, chunksize=2),
    "stream": write_stream,
}


@pytest.mark.parametrize("form", WRITERS)
def test_every_type_in_a_file(tmp_path, read, form):
    WRITERS[form](TABLE, tmp_path / "table")
    assert read(tmp_path / "table") == COLUMNS


@pytest.mark.parametrize(
    "make",
    [
        lambda: TABLE,
        lambda: TABLE.to_batches()[0],
        lambda: pa.concat_tables([TABLE, TABLE]).slice(3),
        lambda: pa.concat_tables([TABLE.slice(0, 1), TABLE.slice(1)]),
        lambda: TABLE.to_reader(max_chunksize=1),
    ],
)
def test_every_type_in_memory(read, make):
    assert read(make()) == COLUMNS


@pytest.mark.parametrize("form", WRITERS)
def test_a_pickled_source_gives_any_range(tmp_path, monkeypatch, form):
    monkeypatch.setattr(columnar, "job_rows", lambda *_: 1)
    for part in range(3):
        WRITERS[form](pa.table({"n": range(5 * part, 5 * part + 5)}), tmp_path / f"in-{part}")
    files = find_files(tmp_path / "in-*")
    source = open_table_files(files, table_format(files[0]), SourceContext())
    for start, stop in [(3, 4), (4, 11), (0, 15), (14, 15), (7, 9)]:
        for one in (source, pickle.loads(pickle.dumps(source))):
            assert [n for job in one.jobs(start, stop) for n in job().columns["n"]] == list(
                range(start, stop)
            )


def test_a_null_list_has_no_key_and_an_empty_one_has(tmp_path):
    records = sf.convert(TABLE.select(["tags"]), tmp_path / "out").records()
    assert [b"tags" in record for record in records] == [True, True, False]


def test_tensors_keep_their_axes_and_nulls(read):
    turned = np.arange(24).reshape(2, 3, 4).transpose(0, 2, 1)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(turned)
    assert read(pa.table({"t": tensors})) == {"t": turned.tolist()}
    assert read(pa.table({"t": tensors.take([None, 1])})) == {"t": [[], [turned[1].tolist()]]}


@pytest.mark.slow
def test_rays_tensors_become_shapes(read):
    tensors = pytest.importorskip("ray.data.extensions")
    varied = [np.arange(2.0 * width).reshape(2, width) for width in (1, 3, 2)]
    columns = {
        "same": tensors.ArrowTensorArray.from_numpy(TENSORS),
        "varied": tensors.ArrowVariableShapedTensorArray.from_numpy(varied),
    }
    wanted = {"same": TENSORS[1:].tolist(), "varied": [array.tolist() for array in varied[1:]]}
    assert read(pa.table(columns).slice(1)) == wanted


def test_an_unsupported_column_can_be_left_out(read):
    table = pa.table({"n": [1], "span": [pa.MonthDayNano([1, 2, 3])], "s": [{"a": 1, "b": 2}]})
    with pytest.raises(sf.SchemaError, match=r"'span' has the type.*--select"):
        read(table)
    assert read(table, select=["n", "s/b"]) == {"n": [1], "s/b": [2]}
    with pytest.raises(sf.SchemaError, match="Did you mean 'span'"):
        read(table, select=["Span"])
    with pytest.raises(sf.SchemaError, match="both be the feature 's/a'"):
        read(pa.table({"s": [{"a": 1}], "s/a": [2]}))


def test_parquet_files_widen_to_one_table(tmp_path, read):
    pq.write_table(pa.table({"a": pa.array([1], pa.int32()), "b": pa.nulls(1)}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [2**40]}), tmp_path / "2.parquet")
    assert read(tmp_path / "*.parquet") == {"a": [1, 2**40], "b": [[], ["x"]]}
    pq.write_table(pa.table({"a": [3]}), tmp_path / "3.parquet")
    with pytest.raises(sf.SchemaError, match=r"3\.parquet.*differ in the columns b"):
        read(tmp_path / "*.parquet")
    assert read(tmp_path / "*.parquet", select=["a"]) == {"a": [1, 2**40, 3]}


def test_partition_folders_are_columns(tmp_path, read):
    table = pa.table({"year": [2023, 2024], "city": ["São Paulo", "a/b"], "n": [1, 2]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["year", "city"])
    assert read(tmp_path / "in") == table.to_pydict()


def test_a_cut_parquet_file(tmp_path, read):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    (tmp_path / "t.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-20])
    with pytest.raises(sf.SourceError, match=r"t\.parquet, which may be damaged"):
        read(tmp_path / "t.parquet")


def test_pandas(read):
    frame = pd.DataFrame({"n": pd.array([1, None], "Int64"), 7: [0.5, 1.5], "c": pd.Categorical(["a", None])})
    frame["image"] = list(TENSORS[:2])
    columns = {"n": [[1], []], "7": [0.5, 1.5], "c": [["a"], []], "image": TENSORS[:2].tolist()}
    assert read(frame) == read(frame.set_axis([5, 2])) == columns
    assert read(frame.set_axis(["p", "q"])) == {"index": ["p", "q"], **columns}
    assert read(frame.rename_axis("id")) == {"id": [0, 1], **columns}
    assert read(frame.set_index(["n", "c"])) == read(frame.set_index(7, drop=False)) == columns
    frame["mixed"] = [1, "a"]
    with pytest.raises(sf.SchemaError, match="'mixed' of the DataFrame"):
        read(frame)
    assert read(frame, select=["7"]) == {"7": [0.5, 1.5]}


@pytest.mark.slow
def test_polars(read):
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(
        {"s": ["a", None], "l": [["x"], []], "c": polars.Series(["p", "q"], dtype=polars.Categorical)}
    )
    assert read(frame) == {"s": [["a"], []], "l": [["x"], []], "c": ["p", "q"]}


@pytest.fixture
def lines(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "_SECTION_BYTES", 100)

    def write(*rows):
        text = "".join((row if isinstance(row, str) else json.dumps(row)) + "\n" for row in rows)
        (tmp_path / "t.jsonl").write_text(text)
        return tmp_path / "t.jsonl"

    return write


@pytest.mark.parametrize(
    ("first", "last", "wanted"),
    [
        (1, 0.1, [1.0, 0.1]),
        (1, 2**53 + 1, [1, 2**53 + 1]),
        (1, 2**64 - 1, [1, 2**64 - 1]),
        (-1, 2**64 - 1, ["-1", str(2**64 - 1)]),
        (1, 10**30, ["1", str(10**30)]),
        (0.5, 2**53 + 1, ["0.5", str(2**53 + 1)]),
        (0.5, float("inf"), [0.5, float("inf")]),
        ("2024-01-31", "2024-01-31 00:00:00", ["2024-01-31", "2024-01-31 00:00:00"]),
        (0, None, [[0], []]),
        (None, True, [[], [True]]),
        ([], [1.5], [[], [1.5]]),
    ],
)
def test_a_json_type_holds_for_the_whole_file(read, lines, first, last, wanted):
    values = read(lines(*[{"a": first}] * 53, {"a": last}))["a"]
    assert repr(values) == repr([wanted[0]] * 53 + [wanted[1]])


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_nested_json(tmp_path, read, encode):
    text = '{"u": {"id": 1}, "b": [{"w": 1}, {}]}\r\n\r\n  \r\n{"b": [], "u": {"id": 2, "name": "é"}}\r\n{}'
    (tmp_path / "rows").write_bytes(encode(text))
    assert read(tmp_path / "rows") == {
        "u/id": [[1], [2], []],
        "u/name": [[], ["é"], []],
        "b/w": [[1], [], []],
        "b/w/present": [[True, False], [], []],
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('{"a": 1,}', "column 9: this is not JSON"),
        ('{"a": 1} {"a": 2}', "this is not JSON"),
        ("[1]", "expected an object"),
        ("null", "expected an object"),
        ('{"a": 1, "a": 2}', "'a' comes twice"),
        ('{"b": "\\ud800"}', "surrogate"),
        ('{"a": [1]}', "found a list, where earlier there is a number.*--select"),
    ],
)
def test_a_bad_json_line_is_named(read, lines, row, message):
    with pytest.raises(sf.ShardfeedError, match=rf"t\.jsonl, line 42\b.*{message}"):
        read(lines(*[{"a": 1}] * 40, "", row, {"a": 1}))


def test_json_of_mixed_kinds(read, lines):
    with pytest.warns(sf.ShardfeedWarning, match="line 2, column 'a': found text"):
        assert read(lines({"a": 1}, {"a": "n/a"})) == {"a": ["1", "n/a"]}
    assert read(lines({"a": "Paris"}, {"a": 1984}, {"a": "Rome"})) == {"a": ["Paris", "1984", "Rome"]}
    assert read(lines({"a": 1, "b": 1}, {"a": 2, "b": [1]}), select=["a"]) == {"a": [1, 2]}


@pytest.mark.parametrize(
    "content", [b"", b"Some words,\nand more of them\nto end.\n", bytes(range(256)), b"\x1f\x8b\x08"]
)
def test_other_files_are_not_tables(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert table_format(find_files(tmp_path / "file")[0]) is None


@pytest.mark.slow
def test_recognising_tables_imports_nothing_heavy():
    code = (
        "import sys; from shardfeed._sources.tables import Csv, is_table;"
        "Csv('t.csv'); assert not is_table({});"
        "assert not {'pyarrow', 'pandas', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
