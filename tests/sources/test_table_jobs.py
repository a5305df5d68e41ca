"""However a table is cut up, or its rows are chosen, its jobs have a useful size and its records the same bytes."""

import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import shardfeed as sf
from shardfeed._sources.base import JOB_BYTES, SourceContext
from shardfeed._sources.tables import huggingface_rows, jsonl
from shardfeed._sources.tables.taking import BatchedTable
from shardfeed._writing import encoder
from shardfeed._writing.digests import digest_of
from shardfeed._writing.recognize import recognize

ROWS = 600
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "score": [None if row == 450 else row / 3 for row in range(ROWS)],
        "text": ["é" * (row % 9) for row in range(ROWS)],
        "lists": [[["a"] * (row % 3), [None] * (row == 301)] for row in range(ROWS)],
        "pair": pa.array([[row, -row] for row in range(ROWS)], pa.list_(pa.int32(), 2)),
        "inner": [{"flag": row % 2 == 0, "a.b": None if row == 599 else b"x"} for row in range(ROWS)],
    }
)


def stored(source, folder, **options):
    ds = sf.convert(source, folder, shard_bytes=30_000, overwrite=True, **options)
    return ds.schema, [path.read_bytes() for path in sorted(folder.glob("*.tfrecord"))]


def job_rows(source, **context):
    found = recognize(source, SourceContext(**context))
    return [len(job()) for job in found.jobs(0, found.rows)]


@pytest.mark.parametrize("select", [None, ("id",), ("inner/a.b", "text")])
def test_small_groups_batches_and_files_share_a_job(tmp_path, select):
    pq.write_table(TABLE, tmp_path / "groups.parquet", row_group_size=7)
    pq.write_table(TABLE, tmp_path / "bare.parquet", row_group_size=70, write_statistics=False)
    pyarrow.feather.write_feather(TABLE, tmp_path / "batches.arrow", chunksize=7)
    (tmp_path / "files").mkdir()
    for start in range(0, ROWS, 50):
        pq.write_table(TABLE.slice(start, 50), tmp_path / f"files/{start:03}.parquet")
    wanted = stored(TABLE, tmp_path / "out", select=select)
    for name in ("groups.parquet", "bare.parquet", "batches.arrow", "files"):
        assert stored(tmp_path / name, tmp_path / "out", select=select) == wanted, name
        assert job_rows(tmp_path / name, select=select) == [ROWS], name


def test_files_that_share_a_job_keep_their_own_folders_and_fields(tmp_path):
    for year, row in {2023: {"a": {"x": 1}, "n": 1}, 2024: {"a": {"x": 2, "y": 3}, "n": 0.5}}.items():
        (tmp_path / f"in/year={year}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist([row]), tmp_path / f"in/year={year}/rows.parquet")
    batch = sf.convert(tmp_path / "in", tmp_path / "out").read([0, 1])
    columns = {name: column.tolist() for name, column in batch.items()}
    assert columns == {"a/x": [1, 2], "a/y": [[], [3]], "n": [1, 0.5], "year": [2023, 2024]}


@pytest.mark.parametrize("on_disk", [False, True])
def test_chosen_rows_of_a_hugging_face_dataset(tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(huggingface_rows, "JOB_BYTES", 3000)
    monkeypatch.setattr(huggingface_rows, "_MOST_TAKEN_BYTES", 10_000)
    monkeypatch.setattr(huggingface_rows, "_ROWS_MEASURED_AT_ONCE", 250)
    dataset = datasets.Dataset(pa.Table.from_batches(TABLE.to_batches(37)))
    if on_disk:
        dataset.save_to_disk(str(tmp_path / "saved"), num_shards=3)
        dataset = datasets.load_from_disk(str(tmp_path / "saved"))
    for chosen in (
        dataset,
        dataset.shuffle(seed=0),
        dataset.filter(lambda row: row["id"] not in (301, 450)),  # No nulls are left in two columns.
        dataset.select(range(100, 320)),
        dataset.select([5, 5, 599, 0]),
        dataset.train_test_split(0.3, seed=0)["test"].shuffle(seed=1),
        dataset.filter(lambda row: False),
    ):
        table = TABLE.take(pa.array(list(chosen["id"]), pa.int64()))
        assert stored(chosen, tmp_path / "ours") == stored(table, tmp_path / "plain")


def test_chosen_rows_are_taken_by_their_real_sizes(monkeypatch):
    taken, take = [], BatchedTable.take
    monkeypatch.setattr(BatchedTable, "take", lambda *given: taken.append(len(given[1])) or take(*given))
    monkeypatch.setattr(huggingface_rows, "_MOST_TAKEN_BYTES", 2 * JOB_BYTES)
    table = pa.table({"a": [{"b": [b"x" * JOB_BYTES * (row == 7)]} for row in range(1000)]})
    assert sum(job_rows(datasets.Dataset(table).select([7] * 6))) == 6
    assert taken == [1] * 6


def test_rows_of_a_type_that_arrow_may_not_take():
    table = pa.Table.from_batches(pa.table({"a": pa.array(list("abcde"), pa.string_view())}).to_batches(2))
    taken = BatchedTable(table).take(np.array([4, 0, 1, 4]), [0, 1, 4])
    assert [rows["a"].to_pylist() for rows in taken] == [["e"], ["a", "b", "e"]]


def test_sections_of_wide_json_lines_are_joined(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "_SECTION_BYTES", 3000)
    monkeypatch.setattr(jsonl, "_WIDE_SECTION_BYTES", 30_000)
    rows = [{f"c{column}": row * column for column in range(120)} for row in range(100)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert min(job_rows(tmp_path / "a.jsonl")[:-1]) > 15
    assert sf.convert(tmp_path / "a.jsonl", tmp_path / "out").column("c7").tolist() == list(range(0, 700, 7))


def test_records_are_sampled_only_where_that_could_change_the_shards(tmp_path, monkeypatch):
    # The first record is the smallest, so by that one alone there would be a single shard.
    columns = {"n": np.arange(1000)[:, None].repeat(20, 1) * -(2**50), "x": np.ones(1000, "float32")}

    def shards(name, size):
        sf.convert(columns, tmp_path / name, shard_bytes=size)
        return [path.stat().st_size for path in sorted((tmp_path / name).glob("*.tfrecord"))]

    sizes = 100_000, 240_000, 270_000, 300_000
    quick = [shards(f"quick{size}", size) for size in sizes]
    monkeypatch.setattr(encoder.Encoder, "_most_growth", lambda _: np.inf)
    assert quick == [shards(f"sampled{size}", size) for size in sizes]
    assert list(map(len, quick)) == [3, 2, 1, 1]


def test_hashes_of_tables_and_of_lists_of_records_tell_every_change():
    def records(**last):
        usual = {"x": np.ones((2, 2)), "n": np.int32(1), "pair": (1, "a")}
        return [dict(usual) for _ in range(99)] + [usual | last]

    def values():
        yield from (
            TABLE,
            TABLE.slice(1),
            TABLE.slice(0, ROWS - 1),
            TABLE.replace_schema_metadata({"a": "b"}),
        )
        yield from (TABLE.rename_columns(list("abcdef")), pa.table({"a": [0, None]}), pa.table({"a": [0, 0]}))
        yield from (pa.table({"a": pa.array([word]).dictionary_encode()}) for word in "ab")
        yield from (records(), records(y=1), records(n=np.int32(2)), records(n=np.int64(1)), records(n=1))
        yield from (records(pair=pair) for pair in ((1, "b"), (1,), [1, "a"]))
        yield from (records(x=x) for x in (np.ones((4, 1)), np.ones(4), np.eye(2), np.ones((2, 2), "f4")))
        yield from ([np.ones((2, 2))] * 64, [np.ones(2)] * 128)

    digests = list(map(digest_of, values()))
    assert len(set(digests)) == len(digests) and digests == list(map(digest_of, values()))
