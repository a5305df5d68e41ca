"""The parser decodes the lists of many records as one, so these tests vary a list's neighbours."""

import numpy as np
import pytest
from framing import entry, example, feature, field, write

import shardfeed as sf


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_lists_of_every_size_side_by_side(tmp_path, seed):
    rng = np.random.default_rng(seed)
    most, longest, bits = [3, 12, 70][seed % 3], [5, 40, 200][seed // 4], [7, 14, 28, 29, 56, 64][seed % 6]

    def record():
        counts = rng.integers(0, most + 1, 4)
        numbers = rng.integers(0, 2**bits, counts[0], np.uint64) >> rng.integers(
            0, bits, counts[0], np.uint64
        )
        made = {
            "i": numbers.view(np.int64),
            "f": rng.random(counts[1], np.float32),
            "b": [rng.bytes(rng.integers(longest)) for _ in range(counts[2])] or None,
            "s": [("é" * rng.integers(4) + "x" * rng.integers(longest)).encode() for _ in range(counts[3])]
            or None,
        }
        return {name: values for name, values in made.items() if rng.random() < 0.9}

    records = [record() for _ in range(200)]
    specs = {"i": sf.VarLen("int64"), "f": sf.VarLen("float32"), "b": sf.VarLen(bytes), "s": sf.VarLen(str)}
    batch = sf.open(write(tmp_path / "a", map(example, records)), specs).read(slice(None))
    for name in specs:
        expected = [[] if one.get(name) is None else list(one[name]) for one in records]
        expected = [[text.decode() for text in row] for row in expected] if name == "s" else expected
        assert batch[name].tolist() == expected


@pytest.mark.parametrize(
    ("good", "bad", "spec"),
    [
        ([1, 2], field(3, field(1, b"\x01" + b"\x80" * 10 + b"\x01")), sf.VarLen("int64")),
        ([1, 2], field(3, field(1, b"\x01\x80")), sf.VarLen("int64")),
        ([1.0], field(2, field(1, b"12345")), sf.VarLen("float32")),
        ([b"a"], field(1, b"\n\x04a"), sf.VarLen(bytes)),  # It would end just where the next record's does.
        ([b"a"], field(1, b"\n\x04a"), sf.Hashed(5)),
        ([b"a"], field(1, field(1, b"\xc3") + field(1, b"\xa9")), sf.VarLen(str)),
    ],
)
def test_a_bad_list_is_blamed_on_its_own_record(tmp_path, good, bad, spec):
    payloads = [example({"x": good})] * 150
    payloads[77] = field(1, entry("x", bad))
    with pytest.raises(sf.SchemaError, match="record 77:"):
        sf.open(write(tmp_path / "a", payloads), {"x": spec}).read(slice(None))


@pytest.mark.parametrize("size", [0, 1, 2, 8, 13, 29, 30, 32, 33])
def test_strings_of_one_size_in_lists_of_any_length(tmp_path, size):
    rng = np.random.default_rng(size)
    most = [*[2] * 130, *[61 // (size + 2)] * 130, *[70 // (size + 2)] * 130]
    rows = [
        [rng.bytes(size) for _ in range(rng.integers(1 if n < 200 else 0, most[n] + 1))] for n in range(390)
    ]
    lists = [field(1, b"".join(field(1, text) for text in row)) for row in rows]
    payloads = [
        field(1, entry("x", one if row or n % 2 else b""))
        for n, (row, one) in enumerate(zip(rows, lists, strict=True))
    ]
    column = sf.open(write(tmp_path / "a", payloads), {"x": sf.VarLen(bytes)}).read(slice(None))["x"]
    assert column.tolist() == rows


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [bytes, str])
def test_any_change_to_a_list_of_even_strings_reads_as_protobuf_reads_it(tf, dtype):
    from google.protobuf.message import DecodeError

    good = feature([b"ab", b"cd", b"ef"])
    changes = [
        good[:at] + bytes([byte]) + good[at + 1 :]
        for at in range(len(good))
        for byte in (0, 1, 3, 6, 10, 18, 195)
    ]
    for changed in [*changes, good[:-1], good + b"\n", feature([b"a\xc3", b"\xa9b"])]:
        payloads = [field(1, entry("x", changed if row == 70 else good)) for row in range(80)]
        try:
            parsed = tf.train.Feature.FromString(changed)
            expected = [text.decode() if dtype is str else text for text in parsed.bytes_list.value]
            readable = parsed.WhichOneof("kind") in ("bytes_list", None)
        except (DecodeError, UnicodeDecodeError):
            readable = False
        if readable:
            assert sf.parse(payloads, {"x": sf.VarLen(dtype)})["x"][70].tolist() == expected
        else:
            with pytest.raises(sf.SchemaError, match="70"):
                sf.parse(payloads, {"x": sf.VarLen(dtype)})


@pytest.mark.parametrize("dtype", ["int64", "float32", "bytes"])
def test_a_sparse_feature_and_its_lists_are_whole_over_many_tiles(tmp_path, dtype):
    rng = np.random.default_rng(0)
    # The lists grow, so that the first tile's forecast falls short.
    indices = [rng.integers(0, 2**27, rng.integers(1, 3 + row // 4)) for row in range(500)]
    values = [
        [b"%08x" % n for n in row] if dtype == "bytes" else (row % 999).astype(dtype) for row in indices
    ]
    path = write(tmp_path / "a", [example({"i": i, "v": v}) for i, v in zip(indices, values, strict=True)])
    batch = sf.open(path, {"x": sf.Sparse("i", "v", dtype, 2**27)}).read(slice(None))
    assert batch["i"].tolist() == [list(row) for row in indices]
    assert batch["v"].tolist() == [list(row) for row in values]
    assert batch["x"].tolist() == [list(zip(i, v, strict=True)) for i, v in zip(indices, values, strict=True)]


def test_changing_a_sparse_feature_leaves_its_lists_alone(tmp_path):
    path = write(
        tmp_path / "a", [example({"i": [1, 5], "v": [7, 8]}), example({}), example({"i": 2, "v": 9})]
    )
    sparse = sf.Sparse("i", "v", "int64", 6)
    batch = sf.open(path, {"x": sparse, "twin": sparse}).read(slice(None))
    assert batch["x"].tolist() == batch["twin"].tolist() == [[(1, 7), (5, 8)], [], [(2, 9)]]
    assert (batch["i"].tolist(), batch["v"].tolist()) == ([[1, 5], [], [2]], [[7, 8], [], [9]])
    for part in (batch["x"].indices, batch["x"].values, batch["x"].offsets):
        part[:] = 0
    assert batch["twin"].tolist() == [[(1, 7), (5, 8)], [], [(2, 9)]]
    assert (batch["i"].tolist(), batch["v"].tolist()) == ([[1, 5], [], [2]], [[7, 8], [], [9]])


@pytest.mark.slow
def test_records_that_stop_being_alike_lose_nothing(tmp_path):
    """Each change comes after several tiles, and in the last key, when the other columns are already filled."""
    usual = {
        "i": [1, 300],
        "f": [0.5],
        "d": None,
        "a long key that takes three words": [b"ab", b"cd"],
        "z": [b"x"],
    }
    specs = {name: sf.VarLen(bytes) for name in usual} | {"i": sf.VarLen("int64"), "f": sf.VarLen("float32")}
    specs["d"] = sf.Fixed("int64", default=9)
    changes = [
        usual,
        dict(reversed(usual.items())),
        usual | {"z": [b"longer", b""]},
        usual | {"z": [b"x" * 20_000]},
        usual | {"z": None},
        usual | {"extra": [1]},
        {name: usual[name] for name in list(usual)[:-1]},
        {name.replace("that", "THAT"): values for name, values in usual.items()},
    ]
    for number, changed in enumerate(changes):
        records = [usual] * 150 + [changed] + [usual] * 70
        batch = sf.open(write(tmp_path / f"{number}/a", map(example, records)), specs).read(slice(None))
        assert batch.pop("d").tolist() == [9] * 221
        for name, column in batch.items():
            assert column.tolist() == [record.get(name) or [] for record in records]


def test_a_key_that_every_record_repeats_counts_once(tmp_path):
    payload = field(1, b"".join(entry("x", field(1, field(1, text))) for text in (b"first", b"last")))
    assert sf.open(write(tmp_path / "a", [payload] * 3)).read(slice(None))["x"].tolist() == [b"last"] * 3


def test_each_column_has_offsets_of_its_own_to_change(tmp_path):
    payloads = [example({"a": [b"12"] * n, "b": [b"34"] * 2 * n}) for n in (1, 2)]
    ds = sf.open(write(tmp_path / "a", payloads))
    for batch in (ds.read(slice(None)), *ds.loader(2), sf.parse(payloads)):
        assert batch["a"].values.offsets.tolist() == [0, 2, 4, 6]
        batch["a"].values.offsets[:] = 0
        assert batch["b"].tolist() == [[b"34"] * 2, [b"34"] * 4]


@pytest.mark.parametrize(
    ("spec", "largest"),
    [(sf.Sparse("i", "i", "int64", size), size - 1) for size in (100, 128, 1000, 2**28, 2**40)]
    + [(sf.VarLen(dtype), np.iinfo(dtype).max) for dtype in ("int8", "uint8", "int16", "uint16", "int32")],
    ids=repr,
)
def test_one_integer_out_of_range_is_found_in_any_tile(tmp_path, spec, largest):
    name = "s" if isinstance(spec, sf.Sparse) else "i"

    def read(row, value):
        lists = [[1, 2, value if number == row else 3] for number in range(200)]
        path = write(tmp_path / f"{row}_{value}/a", [example({"i": values}) for values in lists])
        return sf.open(path, {name: spec}).read(slice(None))[name].values.tolist()

    for row in (1, 63, 64, 199):
        assert read(row, largest)[3 * row + 2] == largest
        for value in (largest + 1, -(2**62)):
            with pytest.raises(sf.ShardfeedError, match=f"record {row}: the (index|value) {value} "):
                read(row, value)
