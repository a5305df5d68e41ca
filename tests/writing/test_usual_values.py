"""The short cuts for records and batches that are like those before them change no byte and no refusal."""

import random
import sys
from collections import OrderedDict

import numpy as np
import pytest

import shardfeed as sf
from shardfeed._sources import builder, kinds
from shardfeed._sources.usual import Usual
from shardfeed._writing import records

# Each list holds values that may well share a feature.
FAMILIES = [
    [0, 1, 2, -1, np.int64(1), np.array(2), None],
    [1, 300, -2, 2**24 + 1, 2**53 + 1, 2**63 - 1, 2**63, 2**64, 2.0, True],
    [0.5, 0.1, 3, 1e300, float("nan"), float("inf"), np.float64(0.1), 2**53 + 1],
    [np.float32(0.1), 0.5, 0.1, 7, 2**24 + 1, np.float64(0.5), np.float16(1)],
    [np.uint8(1), 255, 256, -1, np.int8(1), np.int32(1)],
    [True, False, np.bool_(True), 1, [True, False]],
    ["a", "b", "", "é€😀", "\ud800", b"a", np.str_("a"), 1, 2, None],
    [b"", b"\0\xff", bytearray(b"x"), "a"],
    [[1, 2], (0, 1), [2], [], [1, 2.5], [1, True], [1, 2**63], np.array([1, 2]), np.zeros(0, "int64"), [1, None]],
    [[0.5, 1], [0.1, 0.2], np.array([0.1, 1e300]), np.array([0.1, 0.2]), np.ones(2, "float32"), [1, 2]],
    [np.ones(2, "float32"), np.arange(4, dtype="f4")[::2], np.ones(2, ">f4"), [0.5, 2], [0.1, 2], np.ones(3, "f4")],
    [[[1, 2], [3, 4]], [[1, 2]], [[1], [2]], [[1, 2], [3]], [[]], np.tri(2, dtype="i8").T, np.ones((2, 0), "i8")],
    [["a", "é"], ("b",), ["a", b"b"], ["\ud800"], [["a"]], np.array(["a", "b"]), [], None],
    [np.datetime64(1, "s"), np.datetime64(1, "ms"), 1],
    [{"inner": 1}, {"inner": 2, "other": "a"}, {}, {1: 2}, {"inner": None}, 1],
]  # fmt: skip
OPTIONS = [
    *[{}] * 6,
    *({"cast": {"a": dtype}} for dtype in ("float32", "float64", "float16", "int32", "uint8", "bool", "bytes")),
    {"class_names": {"a": ["a", "b"]}},
    {"class_names": {"a": ["a", "b"]}, "cast": {"a": "uint8"}},
    *(
        {"features": {"a": spec}}
        for spec in (
            sf.Fixed("int64"), sf.Fixed("float32", 2), sf.Fixed("int64", default=1), sf.Fixed("str"), sf.Json(),
            sf.VarLen("int64"), sf.VarLen("int64", shape=2), sf.VarLen("str"), sf.Raw("float64", (None,)),
            sf.VarLen("int64", shape=2, shape_from="a/shape"),
        )
    ),
]  # fmt: skip


def random_records(rng):
    families = {name: rng.choice(FAMILIES) for name in ("a", "b")[: rng.randint(1, 2)]}
    usual = {name: rng.choice(family[:5]) for name, family in families.items()}
    for _ in range(40):
        record = {
            name: usual[name] if rng.random() < 0.6 else rng.choice(family)
            for name, family in families.items()
            if rng.random() < 0.98
        }
        yield OrderedDict(record) if rng.random() < 0.1 else record


def random_batches(rng):
    columns = [
        lambda rows: np.arange(rows) % 3,
        lambda rows: np.full(rows, 0.1),
        lambda rows: np.ones((rows, 2), "float32"),
        lambda rows: np.ones((rows, rng.randint(1, 3)), "int64"),
        lambda rows: np.ones((rows, rng.randint(1, 2), rng.randint(1, 2)), "int64"),
        lambda rows: [[1] * rng.randint(0, 3) for _ in range(rows)],
        lambda rows: [rng.choice(["a", "b"]) for _ in range(rows)],
        lambda rows: [["a"] * rng.randint(1, 2) for _ in range(rows)],
        lambda rows: [rng.choice([1, None]) for _ in range(rows)],
        lambda rows: np.full(rows, None),
        lambda rows: sf.SparseArray(np.arange(rows) % 2, np.ones(rows), np.arange(rows + 1), 2),
        lambda rows: sf.RaggedArray(np.ones((rows, 2), "int64"), np.arange(rows + 1)),
    ]
    usual = {name: rng.choice(columns) for name in "ab"}
    for _ in range(15):
        rows = rng.randint(0, 4)
        yield {
            name: (make if rng.random() < 0.9 else rng.choice(columns))(rows + (rng.random() < 0.03))
            for name, make in usual.items()
            if rng.random() < 0.95
        }


def outcome(folder, seed):
    """What each call raised, and the files."""
    rng, refusals = random.Random(seed), []
    options = rng.choice(OPTIONS)
    calls = [("write", record) for record in random_records(rng)] if seed % 4 else []
    calls += [("write_batch", batch) for batch in random_batches(rng)] if seed % 4 < 2 else []
    for part in (calls, calls[::-1])[: 1 + (seed % 5 == 0)]:
        writer = sf.Writer(folder, append=True, threads=1, **options)
        for method, *given in [*part, ("close",)]:
            try:
                refusals.append(getattr(writer, method)(*given))
            except sf.ShardfeedError as error:
                refusals.append(str(error).replace(str(folder), ""))
    return refusals, {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.filterwarnings("ignore:.*had no effect", "ignore:.*holds them twice")
def test_short_cuts_change_no_byte_and_no_refusal(tmp_path, monkeypatch):
    seeds = range(160)
    quick = [outcome(tmp_path / f"quick{seed}", seed) for seed in seeds]
    monkeypatch.setattr(kinds.Kind, "usual", lambda _: Usual())
    monkeypatch.setattr(builder, "_layout_of", lambda _: None)
    monkeypatch.setattr(records, "_SMALL_BATCH_BYTES", -1)
    for seed in seeds:
        assert outcome(tmp_path / f"careful{seed}", seed) == quick[seed], seed


def test_records_like_the_first_are_kept_by_the_core(tmp_path, monkeypatch):
    looked_at, record_value = [], builder.record_value
    monkeypatch.setattr(builder, "record_value", lambda given: looked_at.append(1) or record_value(given))
    record = {"n": 1, "x": 0.1, "label": "no", "tags": ["é"], "in": {"grid": [[1, 2]]}, "array": np.ones(3)}
    with sf.Writer(tmp_path, cast={"x": "float32"}, class_names={"label": ["no"]}) as writer:
        for _ in range(5000):
            writer.write(record)
    assert len(looked_at) == len(record)


def test_what_the_caller_changes_afterwards_is_not_stored(tmp_path):
    array, numbers, words = np.zeros((2, 2), "float32"), [0, 0], ["a", "a"]
    with sf.Writer(tmp_path) as writer:
        for n in range(6):
            array[:], numbers[:], words[:] = n, [n, n], [str(n)] * 2
            if n < 3:
                writer.write({"array": array[0], "numbers": numbers, "words": words})
            else:
                writer.write_batch({"array": array[:1], "numbers": [numbers], "words": [words]})
    batch = sf.open(tmp_path).read(range(6))
    assert batch["array"].tolist() == batch["numbers"].tolist() == [[n, n] for n in range(6)]
    assert batch["words"].tolist() == [[str(n)] * 2 for n in range(6)]


def test_an_empty_list_is_a_value_of_json_also_once_it_has_been_absent(tmp_path):
    with sf.Writer(tmp_path, features={"a": sf.Json()}) as writer:
        for value in (None, [1], []):
            writer.write({"a": value})
    assert list(sf.open(tmp_path).column("a")) == [None, [1], []]


def test_uneven_lists_of_labels_are_refused(tmp_path):
    with sf.Writer(tmp_path, class_names={"a": ["no", "yes"]}) as writer:
        writer.write({"a": [[0, 1], [1, 0]]})
        with pytest.raises(sf.SchemaError, match="rows differ in length"):
            writer.write({"a": [[0, 1], [1]]})


def test_one_feature_given_flat_and_nested_is_refused_in_any_record(tmp_path):
    with sf.Writer(tmp_path) as writer:
        writer.write({"a/b": 1})
        with pytest.raises(sf.SourceError, match="both be called 'a/b'"):
            writer.write({"a/b": 2, "a": {"b": 3}})
        writer.write({"a": {"b": 4}})
    assert sf.open(tmp_path).column("a/b").tolist() == [1, 4]


def test_no_value_is_held_once_it_is_written_or_refused(tmp_path):
    text, array = "".join(["some", "text"]), np.ones(2)
    before = sys.getrefcount(text), sys.getrefcount(array), sys.getrefcount(array.dtype)
    with sf.Writer(tmp_path) as writer:
        for _ in range(100):
            writer.write({"text": text, "texts": [text, text], "array": array, "last": 1})
            with pytest.raises(sf.SchemaError):
                writer.write({"text": text, "texts": [text, 1], "array": array, "last": 1})
    assert (sys.getrefcount(text), sys.getrefcount(array)) == before[:2]
    assert abs(sys.getrefcount(array.dtype) - before[2]) < 50
