"""JSON arrays, plain text, lazy tables, partitions, and rows of uneven size."""

import datetime
import gzip
import itertools
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from shardfeed._sources.base import JOB_BYTES, SourceContext
from shardfeed._sources.tables import jsonl, memory
from shardfeed._writing.recognize import recognize


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def run(source, content=None, **options):
        if content is not None:
            (tmp_path / source).write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = sf.convert(source, f"out{next(numbers)}", **options)
        return {name: column.tolist() for name, column in dataset.read(np.arange(len(dataset))).items()}

    return run


@pytest.mark.slow
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_a_json_array(read, monkeypatch, indent, encode):
    monkeypatch.setattr(jsonl, "_SECTION_BYTES", 64)
    rows = [{"n": 2**60 + n, "text": 'é ],\n"{' * n, "u": {"v": [0.1] * n}} for n in range(30)]
    text = f" \r\n{json.dumps(rows, indent=indent, ensure_ascii=False)}\n"
    wanted = {key: [row[key] for row in rows] for key in ("n", "text")} | {
        "u/v": [[0.1] * n for n in range(30)]
    }
    assert read("rows.json", encode(text)) == read("export", encode(text)) == wanted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": 2}', "item 2: .*cut short"),
        ('[{"a": 1} {"a": 2}]', "item 1: .*comma"),
        ('[{"a": 1}, {"a": tru}]', "item 2: this is not JSON"),
        ('[{"a": 1}, 2]', "item 2: expected an object"),
        ('[{"a": 1}]\n[{"a": 2}]', "goes on after the end"),
        ("[ ]", "is empty"),
        ('[{"a": 1}, {"a":' + "[" * 200_000 + "]" * 200_000 + "}]", "item 2: it is nested more than 64"),
        (
            '{"a": 1}\n{"a":' + '["]\\"",' * 200_000 + "1" + "]" * 200_000 + "}",
            "line 2: it is nested more than 64",
        ),
        ('{"a":' * 65 + "1" + "}" * 65, "line 1: it is nested more than 64"),
        ('{\n "a": 1,\n "b": tru\n}', "line 3, column 7: this is not JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_is_named(read, content, message):
    with pytest.raises(sf.SourceError, match=message):
        read("t.json", content)


def test_json_lines_that_never_close_are_not_called_deep(read):
    with pytest.raises(sf.SourceError, match="line 1, column 8: this is not JSON"):
        read("t.jsonl", '{"a": [\n' * 99)


def test_json_may_be_as_deep_as_the_limit(read):
    assert read("t.jsonl", '{"a":' * 64 + '"' + "[" * 99 + '"' + "}" * 64) == {"/".join("a" * 64): ["[" * 99]}


@pytest.mark.parametrize(
    "lines",
    [
        ["First line", "", '  "Second" line é ', "7"],
        ["Well, it rained.", "So, we left.", "Then, we slept!"],
        ["1", "2"],
        ["\tThe oak stood by the road", "\tThe elm stood by the gate", "\tThe ash fell"],
        ["Roses are red,", "violets are blue,", "sugar is sweet,"],
        ["the sun rose, the birds sang", "the day wore on, the men slept", "night came, and all was still"],
        ["Well, it rained.", "So,we left.", "Then, we slept!", "Later, we ate."],
        ['"Yes," she said.', '"No," he said, and left.', '"Oh," she said, and stayed.', "Well, so it went."],
        ["A line that ends in a stray control character\x01", "and one more"],
    ],
)
def test_plain_text_by_lines(read, lines):
    assert read("a.txt", "\n".join(lines)) == {"text": lines}
    assert read("a.txt.gz", gzip.compress(("\r\n".join(lines) + "\r\n").encode("utf-8-sig"))) == {
        "text": lines
    }


def test_a_delimited_text_file_is_a_table_unless_named_otherwise(read):
    assert read("a.txt", "name, n\nAnn Lee, 1\nBo, 2\n") == {"name": ["Ann Lee", "Bo"], "n": [1, 2]}
    assert read("a.text", "a,b\n1,2\n") == {"text": ["a,b", "1,2"]}


TABLE = pa.table({"n": range(3000), "s": ["a", None, "é"] * 1000, "l": [[1], [], [2, 3]] * 1000})


@pytest.mark.slow
def test_a_lazy_frame(read):
    polars = pytest.importorskip("polars")
    pq.write_table(TABLE, "t.parquet")
    frame = polars.scan_parquet("t.parquet").filter(polars.col("n") >= 7)
    assert read(frame.with_columns(polars.col("s").cast(polars.Categorical))) == read(TABLE.slice(7))


@pytest.mark.slow
def test_an_arrow_dataset(read):
    pq.write_to_dataset(TABLE.append_column("day", [[1] * 1500 + [2] * 1500]), "in", partition_cols=["day"])
    dataset = pyarrow.dataset.dataset("in", partitioning="hive")
    assert read(dataset) == read(dataset.scanner()) == read(TABLE) | {"day": [1] * 1500 + [2] * 1500}
    wider = dataset.replace_schema(dataset.schema.append(pa.field("new", pa.int8())))
    assert read(wider, select=["new"]) == {"new": [[]] * 3000}
    late = dataset.filter(pyarrow.dataset.field("n") >= 2990)
    assert read(late, select=["n"]) == {"n": list(range(2990, 3000))}
    source = pickle.loads(pickle.dumps(recognize(dataset, SourceContext())))
    assert [n for job in source.jobs(1499, 1501) for n in job().columns["n"]] == [1499, 1500]


@pytest.mark.parametrize("form", ["parquet", "feather"])
def test_a_filtered_dataset_gives_the_rows_of_its_scanner(read, form):
    table, field = TABLE.append_column("day", [[1] * 1500 + [2] * 1500]), pyarrow.dataset.field
    options = {"partitioning": ["day"], "partitioning_flavor": "hive", "use_threads": False}
    pyarrow.dataset.write_dataset(table, "in", format=form, max_rows_per_group=400, **options)
    dataset = pyarrow.dataset.dataset("in", format=form, partitioning="hive")
    for condition in (
        field("day") == 2,
        field("s").is_null() & (field("n") > 900),
        field(0) < 5,
        field("n") < 0,
    ):
        rows = dataset.filter(condition)
        assert read(rows, select=["l"]) == {"l": table.filter(condition)["l"].to_pylist()}
    twice = dataset.filter(field("n") > 1497).filter(field("n") < 1501)
    assert read(twice, select=["n", "day"]) == {"n": [1498, 1499, 1500], "day": [1, 1, 2]}


@pytest.mark.slow
def test_a_filtered_dataset_is_not_held_whole(tmp_path):
    rows = pa.table({"n": range(1000), "b": [b"%10000d" % n for n in range(1000)]})
    pq.write_table(
        pa.concat_tables([rows] * 12), tmp_path / "t.parquet", use_dictionary=False, write_batch_size=64
    )
    dataset = pyarrow.dataset.dataset(tmp_path / "t.parquet").filter(pyarrow.dataset.field("n") > 0)
    before, source = pa.total_allocated_bytes(), recognize(dataset, SourceContext())
    held = [pa.total_allocated_bytes() - before for _ in source.jobs(0, source.rows)]
    assert source.rows == 12 * 999 and max(held) < 40_000_000  # Its one row group has 120 MB.


SAVE = {
    "parquet": lambda path: pq.write_table(pa.table({"text": ["a"]}), path),
    "feather": lambda path: pyarrow.feather.write_feather(pa.table({"text": ["a"]}), path),
    "csv": lambda path: path.write_text("text\na\n"),
    "jsonl": lambda path: path.write_text('{"text": "a"}\n'),
    "txt": lambda path: path.write_text("a\n"),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVE)
def test_partitions_are_columns_in_every_format(tmp_path, read, form):
    def save(folder):
        (tmp_path / "lr=3" / folder).mkdir(parents=True)
        SAVE[form](tmp_path / "lr=3" / folder / f"p.{form}")

    save("day=1")
    assert read("lr=3") == read(f"lr=3/day=*/*.{form}") == {"text": ["a"], "day": [1]}
    assert read(f"lr=3/day=1/p.{form}") == read("lr=3", select=["text"]) == {"text": ["a"]}
    save("day=__HIVE_DEFAULT_PARTITION__")
    assert (
        read("lr=3", select=["day"])
        == read(["lr=3/day=1", "lr=3/day=__*"], select=["day"])
        == {"day": [[1], []]}
    )


@pytest.mark.parametrize(("year", "unit"), [(2024, "ns"), (9999, "us"), (1, "us")])
def test_sparks_timestamps_do_not_wrap(tmp_path, year, unit):
    times = [datetime.datetime(2000, 1, 1), datetime.datetime(year, 12, 31, 1, 2, 3, 4)]
    for at, time in enumerate(times):
        table = pa.table({"s": [{"t": [time], "note": "x"}]})
        pq.write_table(
            table, tmp_path / f"{at}.parquet", use_deprecated_int96_timestamps=True, store_schema=False
        )
    values = sf.convert(tmp_path / "*.parquet", tmp_path / "out").read([0, 1])["s/t"].values
    assert values.dtype == f"datetime64[{unit}]" and values.astype("datetime64[us]").tolist() == times


@pytest.mark.slow
@pytest.mark.parametrize("form", ["table", "dictionary", "parquet", "nested parquet", "feather"])
def test_jobs_stay_small_among_uneven_rows(tmp_path, form):
    column = pa.array([b"small"] * 50_000 + [b"x" * 500_000] * 60)
    table = pa.table({"b": column.dictionary_encode() if form == "dictionary" else column})
    if form == "nested parquet":
        table = pa.table({"b": pa.ListArray.from_arrays(range(len(column) + 1), column)})
    if form.endswith(("parquet", "feather")):
        (pq.write_table if "parquet" in form else pyarrow.feather.write_feather)(table, tmp_path / "t")
        table = tmp_path / "t"
    source = recognize(table, SourceContext())
    columns = (job().columns["b"] for job in source.jobs(0, source.rows))
    sizes = [sum(map(len, (one.values if "nested" in form else one).tolist())) for one in columns]
    assert sum(sizes) == 250_000 + 60 * 500_000 and max(sizes) <= 2 * JOB_BYTES


@pytest.mark.slow
def test_jobs_stay_small_among_sparse_keys(tmp_path):
    rows = [{"k0": n} for n in range(6000)] + [{f"k{n % 300}": n} for n in range(6000)]
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n\n" for row in rows))
    source = recognize(tmp_path / "t.jsonl", SourceContext())
    columns = [job().columns["k1"] for job in source.jobs(0, source.rows)]
    assert max(map(len, columns)) * 300 <= 1_000_000
    assert np.concatenate([column.values for column in columns]).tolist() == list(range(1, 6000, 300))


@pytest.mark.slow
def test_json_with_too_many_keys(read):
    with pytest.raises(sf.SchemaError, match="over 10,000 different keys"):
        read("t.jsonl", json.dumps({"u": dict.fromkeys(map(str, range(10_001)), 1), "n": 1}))
    assert read("t.jsonl", select=["n"]) == {"n": [1]}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("t.text", "a"), ("t.json", '[{"a": "')])
def test_a_row_that_never_ends(read, name, start):
    with pytest.raises(sf.SourceError, match="runs on past 64 MiB"):
        read(f"{name}.gz", gzip.compress(start.encode()) + gzip.compress(b"x" * 2**20) * 66)


def test_damaged_hugging_face_metadata_is_refused(tmp_path):
    table = pa.table({"label": [1, 0]}, metadata={"huggingface": "{cut"})
    with pytest.raises(sf.SourceError, match=r"metadata that cannot be read.*replace_schema_metadata"):
        sf.convert(table, tmp_path / "a")
    assert sf.convert(table.replace_schema_metadata(), tmp_path / "b").column("label").tolist() == [1, 0]


def test_a_scanner_that_reads_too_far_ahead_is_stopped(tmp_path, monkeypatch):
    pyarrow.feather.write_feather(
        pa.table({"id": np.arange(1_000_000)}), tmp_path / "a.arrow", chunksize=10**6
    )
    monkeypatch.setattr(memory, "MOST_HELD_BYTES", 1_000_000)
    with pytest.raises(sf.SourceError, match=r"read more than .* ahead. Pass the paths"):
        sf.convert(pyarrow.dataset.dataset(tmp_path / "a.arrow", format="arrow"), tmp_path / "out")
    assert len(sf.convert(tmp_path / "a.arrow", tmp_path / "out")) == 1_000_000
