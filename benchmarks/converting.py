"""Converting from each kind of source, beside a plain yardstick that does the same amount of work.

interfaces.py runs these cases.
"""

from __future__ import annotations

import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq

import shardfeed as sf

from .cases import Case, Work

Pair = tuple[Work, Work]  # Our work, and the yardstick's.
Record = dict[str, Any]

WIDE = 1000  # Columns.


CASES: list[Case] = []


def case(name: str, small: int, large: int, **options: Any) -> Callable[[Callable[..., Pair]], Any]:
    """Lists `make(folder, rows, **options)` with both counts of rows."""

    def add(make: Callable[..., Pair]) -> Callable[..., Pair]:
        for size, rows in (("small", small), ("large", large)):
            CASES.append(
                Case(
                    f"converting: {name}", size, functools.partial(_in_new_folder, make, rows=rows, **options)
                )
            )
        return make

    return add


def _in_new_folder(make: Callable[..., Pair], parent: Path, **options: Any) -> Pair:
    shutil.rmtree(folder := parent / "converting", ignore_errors=True)
    folder.mkdir(parents=True)
    return make(folder, **options)


def convert(source: Any, folder: Path, **options: Any) -> sf.Dataset:
    return sf.convert(source, folder / "out", overwrite=True, progress=False, **options)


def plainly(source: Any, folder: Path, **options: Any) -> sf.Dataset:
    """For a yardstick. It has a dataset of its own, so that neither side pays for replacing the other's."""
    return convert(source, folder / "yardstick", **options)


# The data.


def scalars(rows: int, columns: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {f"c{number}": rng.random(rows, "float32") for number in range(columns)}


def dense(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "floats": rng.random((rows, 32), "float32"),
        "ints": rng.integers(0, 1000, (rows, 16)),
        "label": rng.integers(0, 10, rows),
    }


def texts_and_lists(rows: int) -> pa.Table:
    rng = np.random.default_rng(0)
    offsets = np.append(0, rng.integers(1, 80, rows).cumsum()).astype("int32")
    tokens = pa.ListArray.from_arrays(offsets, rng.integers(0, 50_000, offsets[-1]))
    return pa.table({"text": [f"row {row} " * (1 + row % 20) for row in range(rows)], "tokens": tokens})


def pixels(rows: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 16, (rows, 32, 32, 3), "uint8")


def records_of(kind: str, rows: int) -> list[Record]:
    rng = np.random.default_rng(0)
    if kind == "arrays":
        columns = dense(rows)
        return [{name: column[row] for name, column in columns.items()} for row in range(rows)]
    if kind == "scalars":
        return [{"id": row, "score": row / 7, "even": row % 2 == 0, "rank": row % 9} for row in range(rows)]
    if kind == "strings":
        return [{"text": f"row {row} " * (1 + row % 20), "key": b"%d" % row} for row in range(rows)]
    if kind == "lists":
        return [{"floats": row.tolist(), "ints": [1, 2, 300]} for row in rng.random((rows, 16))]
    if kind == "ragged":
        return [{"tokens": list(range(length))} for length in rng.integers(1, 60, rows)]
    if kind == "nested":
        return [{"id": row, "user": {"age": row % 90, "name": f"u{row}"}} for row in range(rows)]
    assert kind == "absent"
    return [
        {"id": row, "age": row % 90 if row % 3 else None} | ({"note": "x"} if row % 5 else {})
        for row in range(rows)
    ]


# Hugging Face datasets, against taking the same rows from their Arrow table and converting that.


def _chosen_rows(dataset: Any, how: str) -> Any:
    if how == "filter":
        return dataset.filter(lambda row: row % 3 > 0, input_columns="row", keep_in_memory=True)
    if how == "select":
        return dataset.select(range(0, len(dataset), 2), keep_in_memory=True)
    if how == "split":
        return dataset.train_test_split(0.2, seed=0, keep_in_memory=True)["train"]
    return dataset.shuffle(seed=0, keep_in_memory=True)


def _against_take(dataset: Any, folder: Path, how: str) -> Pair:
    chosen = _chosen_rows(dataset, how)
    table, rows = dataset.data.table, np.asarray(chosen.with_format("arrow")["row"])
    return lambda: convert(chosen, folder), lambda: plainly(table.take(rows), folder)


@case("Hugging Face, shuffled", 10_000, 200_000, how="shuffle")
@case("Hugging Face, filtered", 10_000, 100_000, how="filter")
@case("Hugging Face, selected", 10_000, 200_000, how="select")
@case("Hugging Face, split", 10_000, 200_000, how="split")
def hugging_face(folder: Path, rows: int, how: str) -> Pair:
    import datasets

    datasets.disable_progress_bars()
    return _against_take(
        datasets.Dataset(pa.table(scalars(rows, 15) | {"row": np.arange(rows)})), folder, how
    )


@case("Hugging Face on disk, text and lists, shuffled", 5_000, 100_000)
def hugging_face_on_disk(folder: Path, rows: int) -> Pair:
    import datasets

    datasets.disable_progress_bars()
    table = texts_and_lists(rows).append_column("row", pa.array(np.arange(rows)))
    datasets.Dataset(table).save_to_disk(str(folder / "saved"))
    return _against_take(datasets.load_from_disk(str(folder / "saved")), folder, "shuffle")


@case("Hugging Face pictures, shuffled", 500, 5_000)
def hugging_face_pictures(folder: Path, rows: int) -> Pair:
    import datasets
    import simplejpeg

    files = [{"bytes": simplejpeg.encode_jpeg(picture), "path": None} for picture in pixels(rows)]
    features = datasets.Features(image=datasets.Image(), row=datasets.Value("int64"))
    dataset = datasets.Dataset.from_dict({"image": files, "row": range(rows)}, features)
    return _against_take(dataset, folder, "shuffle")


# Tables, against pyarrow reading the same source and writing it as Parquet.


def _against_pyarrow(source: Any, read: Callable[[Any], pa.Table], folder: Path) -> Pair:
    return lambda: convert(source, folder), lambda: pq.write_table(read(source), folder / "copy.parquet")


@case("Parquet, 1,000 columns", 300, 5_000, columns=WIDE, group_rows=None)
@case("Parquet, 1,000 columns in row groups of 100", 300, 2_000, columns=WIDE, group_rows=100)
@case("Parquet, row groups of 100", 5_000, 50_000, columns=15, group_rows=100)
def parquet(folder: Path, rows: int, columns: int, group_rows: int | None) -> Pair:
    pq.write_table(pa.table(scalars(rows, columns)), folder / "table.parquet", row_group_size=group_rows)
    return _against_pyarrow(folder / "table.parquet", pq.read_table, folder)


@case("Parquet, files of 100 rows", 2_000, 20_000)
def parquet_files(folder: Path, rows: int) -> Pair:
    table = pa.table(scalars(rows, 15))
    (folder / "parts").mkdir()
    for start in range(0, rows, 100):
        pq.write_table(table.slice(start, 100), folder / "parts" / f"part-{start:06}.parquet")
    return _against_pyarrow(folder / "parts", pq.read_table, folder)


@case("Arrow file, 1,000 columns", 300, 5_000, columns=WIDE, batch_rows=None)
@case("Arrow file, batches of 100", 5_000, 100_000, columns=15, batch_rows=100)
def arrow_file(folder: Path, rows: int, columns: int, batch_rows: int | None) -> Pair:
    pyarrow.feather.write_feather(
        pa.table(scalars(rows, columns)), folder / "table.arrow", chunksize=batch_rows
    )
    return _against_pyarrow(folder / "table.arrow", pyarrow.feather.read_table, folder)


@case("CSV, 1,000 columns", 300, 3_000)
def wide_csv(folder: Path, rows: int) -> Pair:
    columns = {name: values.astype("float64").round(3) for name, values in scalars(rows, WIDE).items()}
    pyarrow.csv.write_csv(pa.table(columns), folder / "table.csv")
    return _against_pyarrow(folder / "table.csv", pyarrow.csv.read_csv, folder)


@case("JSON Lines, 1,000 columns", 200, 1_500)
def wide_json_lines(folder: Path, rows: int) -> Pair:
    names, values = list(scalars(0, WIDE)), np.random.default_rng(0).random((rows, WIDE)).round(3)
    lines = (json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in values.tolist())
    (folder / "table.jsonl").write_text("".join(lines))
    return _against_pyarrow(folder / "table.jsonl", pyarrow.json.read_json, folder)


@case("DataFrame, 1,000 columns", 300, 5_000)
def wide_frame(folder: Path, rows: int) -> Pair:
    import pandas as pd

    return _against_pyarrow(pd.DataFrame(scalars(rows, WIDE)), pa.Table.from_pandas, folder)


@case("mapping, 1,000 columns", 300, 5_000)
def wide_mapping(folder: Path, rows: int) -> Pair:
    return _against_pyarrow(scalars(rows, WIDE), pa.table, folder)


# Chunked arrays, against reading them whole and converting that.

CHUNKS = {
    "large chunks": lambda rows: (rows // 2, 32, 32, 3),
    "chunks of 16 rows": lambda rows: (16, 32, 32, 3),
    "chunks across all rows": lambda rows: (rows, 8, 8, 3),
}


def chunked_array(folder: Path, rows: int, library: str, chunks: str, as_path: bool) -> Pair:
    import h5py
    import zarr

    shape = CHUNKS[chunks](rows)
    if library == "zarr":
        path = folder / "pixels.zarr"
        array = zarr.create_array(str(path), data=pixels(rows), chunks=shape)
    else:
        with h5py.File(path := folder / "pixels.h5", "w") as file:
            file.create_dataset("pixels", data=pixels(rows), chunks=shape, compression="lzf")
        array = h5py.File(path)["pixels"]
    source = path if as_path else {"pixels": array}
    return lambda: convert(source, folder), lambda: plainly({"pixels": array[:]}, folder)


for _library in ("zarr", "HDF5"):
    for _chunks in CHUNKS:
        case(f"{_library}, {_chunks}", 1_000, 12_000, library=_library, chunks=_chunks, as_path=False)(
            chunked_array
        )
    case(
        f"{_library} by path, large chunks",
        1_000,
        12_000,
        library=_library,
        chunks="large chunks",
        as_path=True,
    )(chunked_array)


# Records one at a time, against making columns of them with NumPy or Arrow and converting those.


def _as_columns(records: list[Record]) -> Any:
    if any(isinstance(value, np.ndarray) for value in records[0].values()):
        return {name: np.array([record[name] for record in records]) for name in records[0]}
    return pa.RecordBatch.from_struct_array(pa.array(records))


def written(folder: Path, rows: int, kind: str) -> Pair:
    records = records_of(kind, rows)

    def ours() -> None:
        with sf.Writer(folder / "out", overwrite=True) as writer:
            for record in records:
                writer.write(record)

    return ours, lambda: plainly(_as_columns(records), folder)


for _kind in ("arrays", "scalars", "strings", "lists", "ragged", "absent", "nested"):
    case(f"Writer.write, {_kind}", 2_000, 40_000, kind=_kind)(written)


@case("Writer.write, with cast and class_names", 2_000, 40_000)
def written_as_declared(folder: Path, rows: int) -> Pair:
    records = [{"score": row / 7, "label": ("no", "yes")[row % 2]} for row in range(rows)]
    options: Any = {"cast": {"score": "float32"}, "class_names": {"label": ["no", "yes"]}}

    def ours() -> None:
        with sf.Writer(folder / "out", overwrite=True, **options) as writer:
            for record in records:
                writer.write(record)

    return ours, lambda: plainly(_as_columns(records), folder, **options)


@case("write_batch of 32 rows", 2_000, 100_000)
def small_batches(folder: Path, rows: int) -> Pair:
    columns = dense(rows)
    batches = [
        {name: one[start : start + 32] for name, one in columns.items()} for start in range(0, rows, 32)
    ]

    def write(all_batches: list[Record], name: str) -> None:
        with sf.Writer(folder / name, overwrite=True) as writer:
            for batch in all_batches:
                writer.write_batch(batch)

    def joined() -> Record:
        return {name: np.concatenate([batch[name] for batch in batches]) for name in columns}

    return lambda: write(batches, "out"), lambda: write([joined()], "yardstick")


@case("generator of dicts", 2_000, 40_000)
def generator(folder: Path, rows: int) -> Pair:
    records = records_of("arrays", rows)
    return lambda: convert((one for one in records), folder), lambda: plainly(_as_columns(records), folder)


@case("list of dicts", 2_000, 40_000)
def list_of_dicts(folder: Path, rows: int) -> Pair:
    records = records_of("arrays", rows)
    return lambda: convert(records, folder), lambda: plainly(_as_columns(records), folder)


@case("mapping of lists", 2_000, 40_000)
def mapping_of_lists(folder: Path, rows: int) -> Pair:
    lists = texts_and_lists(rows).to_pydict()
    return lambda: convert(lists, folder), lambda: plainly(pa.table(lists), folder)


class _Pairs:
    """A dataset with a length and indexing, as PyTorch has them."""

    def __init__(self, rows: int) -> None:
        self._columns = dense(rows)

    def __len__(self) -> int:
        return len(self._columns["label"])

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        return self._columns["floats"][row], self._columns["label"][row]


@case("indexable dataset of tuples", 2_000, 40_000)
def indexable(folder: Path, rows: int) -> Pair:
    pairs = _Pairs(rows)

    def stacked() -> Record:
        x, y = zip(*(pairs[row] for row in range(rows)), strict=True)
        return {"x": np.array(x), "y": np.array(y)}

    return lambda: convert(pairs, folder), lambda: plainly(stacked(), folder)


# Options of `convert`, against doing the same to whole arrays with NumPy and converting those.


@case("convert a view", 5_000, 200_000)
def view(folder: Path, rows: int) -> Pair:
    train, _ = convert(dense(rows), folder / "all").split(0.8, 0.2)
    return lambda: convert(train, folder), lambda: plainly(train.read(np.arange(len(train))), folder)


@case("convert with a transform", 5_000, 200_000)
def with_transform(folder: Path, rows: int) -> Pair:
    columns = dense(rows)

    def doubled(batch: Record, rng: object = None) -> Record:
        return batch | {"floats": batch["floats"] * 2}

    return lambda: convert(columns, folder, transform=doubled), lambda: plainly(doubled(columns), folder)


@case("convert with shuffle", 5_000, 200_000)
def with_shuffle(folder: Path, rows: int) -> Pair:
    columns = dense(rows)

    def permuted() -> Record:
        order = np.random.default_rng(0).permutation(rows)
        return {name: column[order] for name, column in columns.items()}

    return lambda: convert(columns, folder, shuffle=True), lambda: plainly(permuted(), folder)
