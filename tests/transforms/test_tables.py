"""Fill, Log1p, Bucketize, Stack and Bags against NumPy and PyTorch, and with or without the parser's help."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._base.errors import UsageError

ROWS = 300


def one(transform, column):
    return transform({"x": column})["x"]


def typed(batch):
    return [(name, type(column), column.dtype, column.tolist()) for name, column in batch.items()]


@pytest.mark.parametrize(
    ("column", "value", "expected", "dtype"),
    [
        ([[1], [], [3]], -1, [1, -1, 3], "int64"),
        ([1, None], 0.5, [1, 0.5], "float64"),
        ([[1], [2]], 0.5, [1, 2], "float64"),
        ([None, None], 0.5, [0.5, 0.5], "float64"),
        (np.float32([[np.nan, 1], [2, np.nan]]), 7, [[7, 1], [2, 7]], "float32"),
        (sf.RaggedArray(np.float32([np.nan, 2]), np.array([0, 1, 1, 2])), 0, [0, 0, 2], "float32"),
        (sf.RaggedArray(np.uint8([200]), np.array([0, 0, 1])), -1, [-1, 200], "int64"),
        (sf.RaggedArray(np.array([True]), np.array([0, 0, 1])), False, [False, True], "bool"),
        ([None, "é", "", None], "?", ["?", "é", "", "?"], str),
        ([[], []], "?", ["?", "?"], str),
        ([[b"\xff"], []], b"", [b"\xff", b""], bytes),
    ],
)
def test_fill(column, value, expected, dtype):
    filled = one(T.Fill("x", value), column)
    assert (filled.tolist(), filled.dtype) == (expected, dtype)


def test_fill_takes_a_value_for_each_feature():
    filled = T.Fill(["a", "b"], [0, "-"])({"a": [None], "b": [None]})
    assert (filled["a"].tolist(), filled["b"].tolist()) == ([0], ["-"])


def test_log1p_is_numpys_whatever_the_type():
    values = np.float32([0, 1e-10, -0.5, 3e38, np.nan])
    for column in (values, values.tolist()):
        np.testing.assert_array_equal(one(T.Log1p("x"), column), np.log1p(values.astype(float)).astype("f4"))
    assert one(T.Log1p("x"), np.uint8([255]))[0] == np.float32(np.log(256))
    assert one(T.Log1p("x"), [[0], []]).tolist() == [[0], []]


@given(
    st.lists(st.integers(-5, 5), min_size=1, unique=True).map(sorted),
    st.lists(st.floats(-6, 6) | st.integers(-6, 6)),
)
def test_bucketize_is_digitize(edges, values):
    assert one(T.Bucketize("x", edges), values).tolist() == np.digitize(values, edges).tolist()


def test_a_float32_is_at_the_edge_that_it_was_written_as():
    assert (
        one(T.Bucketize("x", [0.7]), np.float32([0.7])).tolist()
        == one(T.Bucketize("x", [0.7]), [0.7]).tolist()
        == [1]
    )


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rng = np.random.default_rng(0)
    records = [
        {
            "single": np.float32(rng.normal()),
            "double": rng.normal(),
            "whole": int(rng.integers(-(2**40), 2**40)),
            "small": np.int32(n % 7),
            "flag": bool(n % 2),
            "grid": rng.random((2, 2), "float32"),
            "doubles": rng.random(3),
            "half": np.float16(n),
            "ids": rng.integers(0, 9, n % 11),
            "pair": rng.integers(0, 5, 2),
            "city": ["Oslo", "Zürich", ""][n % 3],
            "tags": ["t" * int(size) for size in rng.integers(0, 20 if n < 200 else 150, n % 6)],
            "rare": None if n % 50 else "seen",
        }
        for n in range(ROWS)
    ]
    return sf.convert(records, tmp_path_factory.mktemp("table"))


NUMBERS = ["whole", "single", "grid", "double", "small", "flag", "doubles"]
WORDS = ["tags", "city", "rare"]
# The steps, and whether the parser does their work.
RECIPES = {
    "stack": ([T.Stack(NUMBERS, "x")], True),
    "under an input's name": ([T.Stack(["single", "small"], "single")], True),
    "a type that the core lacks": ([T.Stack(["single", "half"], "x")], False),
    "bags": ([T.Bags(["ids", "pair", "small"], "x", [9, 5, 7])], True),
    "hashed": ([T.Hash(WORDS, 50), T.Bags([*WORDS, "ids"], "x", 60), T.Pad("x")], True),
    "both": (
        [
            T.Hash(WORDS, 50, method="tensorflow"),
            T.Stack(NUMBERS, "x"),
            T.Bags(WORDS, "b", 50),
            T.Standardize("x", 1),
        ],
        True,
    ),
    "a hash that stays": ([T.Hash(WORDS, 50), T.Bags(WORDS[:2], "x", 50)], False),
    "hashed twice": ([T.Hash("city", 50), T.Hash("city", 9), T.Bags("city", "x", 9)], False),
    "hashed integers": ([T.Hash("ids", 5), T.Bags("ids", "x", 9)], False),
    "hashes stacked": ([T.Hash("small", 5), T.Stack("small", "x")], False),
    "after another step": ([T.Log1p("small"), T.Stack(NUMBERS, "x")], False),
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("batch_size", [7, 256])
def test_the_parser_gives_what_the_transforms_give(ds, monkeypatch, recipe, batch_size):
    steps, by_parser = RECIPES[recipe]
    expected = [typed(T.apply(steps, batch)) for batch in ds.loader(batch_size, shuffle=True)]
    calls = []
    for kind in (T.Stack, T.Bags):
        monkeypatch.setattr(kind, "draft", lambda *given, real=kind.draft: calls.append(1) or real(*given))
    assert list(map(typed, ds.loader(batch_size, shuffle=True, transform=steps))) == expected
    assert bool(calls) != by_parser


def test_views_and_arrays_in_place_give_the_same(ds, tmp_path):
    batch, stack = ds.read(range(ROWS)), T.Stack(["single", "small"], "x")
    np.savez(tmp_path / "arrays.npz", single=batch["single"], small=batch["small"])
    swapped = ds.rename({"single": "double", "double": "single"}).rename(
        {"double": "single", "single": "double"}
    )
    for view in (sf.open(tmp_path / "arrays.npz"), swapped, sf.concat([ds[:100], ds[100:]])):
        (found,) = view.loader(ROWS, transform=stack, x="x")
        assert np.array_equal(found, stack(batch)["x"])


def test_stack_is_column_stack(ds):
    batch = ds.read(range(ROWS))
    stacked = T.Stack(NUMBERS, "x")(batch)
    expected = np.column_stack([batch[name].reshape(ROWS, -1).astype("float32") for name in NUMBERS])
    assert stacked["x"].dtype == np.float32 and np.array_equal(stacked["x"], expected)
    assert list(stacked) == [name for name in batch if name not in NUMBERS] + ["x"]


@given(st.data(), st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 5))
def test_bags_are_shifted_ids(data, sizes, rows):
    lists = (
        st.lists(st.lists(st.integers(0, size - 1), max_size=7), min_size=rows, max_size=rows)
        for size in sizes
    )
    columns = {f"c{n}": data.draw(strategy) for n, strategy in enumerate(lists)}
    found = T.Bags(list(columns), "x", sizes)(columns)
    by_row = list(zip(*columns.values(), strict=True))
    assert found["x"].tolist() == [
        [sum(sizes[:n]) + id for n, ids in enumerate(row) for id in ids] for row in by_row
    ]
    assert found["x/lengths"].tolist() == [list(map(len, row)) for row in by_row]


def test_bags_of_a_hashed_spec_are_those_of_hash(ds, tmp_path):
    sf.convert(ds.select(*WORDS), tmp_path)
    hashed, bags = sf.open(tmp_path, dict.fromkeys(WORDS, sf.Hashed(50))), T.Bags(WORDS, "x", 50)
    (found,), (expected,) = (
        hashed.loader(ROWS, transform=bags),
        sf.open(tmp_path).loader(ROWS, transform=[T.Hash(WORDS, 50), bags]),
    )
    assert typed(found) == typed(expected)


@pytest.mark.slow
def test_bags_feed_one_embedding_bag(ds):
    torch = pytest.importorskip("torch")
    bags = T.Bags(["ids", "pair"], "x", [9, 5])
    table = torch.nn.EmbeddingBag(bags.total, 3, mode="sum")
    (batch,) = ds.select("ids", "pair").loader(ROWS, transform=bags).torch()
    lengths = batch["x/lengths"].flatten()
    pooled = table(batch["x"].values(), lengths.cumsum(0) - lengths).reshape(ROWS, 2, 3)
    expected = [[table.weight[row["ids"]].sum(0), table.weight[row["pair"] + 9].sum(0)] for row in ds]
    assert torch.allclose(pooled, torch.stack([torch.stack(row) for row in expected]), atol=1e-5)


@pytest.mark.parametrize(
    ("bad", "spec", "steps", "message"),
    [
        (
            [5],
            sf.VarLen("int64"),
            [T.Bags("a", "x", 5)],
            "Bags of 'a': expected ids from 0 to 4, but found 5",
        ),
        ([-1], sf.VarLen("int64"), [T.Bags("a", "x", 5)], "found -1"),
        ([1, 1], sf.Fixed("int64"), [T.Bags("a", "x", 5)], "record 250: 2 values"),
        ([], sf.Fixed("int64"), [T.Stack("a", "x")], "record 250"),
        ([2**40], sf.Fixed("int32"), [T.Stack("a", "x")], "record 250: the value .* does not fit int32"),
    ],
)
def test_a_fault_in_a_join_comes_at_its_own_batch_and_in_words(tmp_path, bad, spec, steps, message):
    sf.convert({"a": [[1]] * 250 + [bad] + [[1]] * 49}, tmp_path, features={"a": sf.VarLen("int64")})
    served = 0
    with pytest.raises(sf.SchemaError, match=message):
        for _ in sf.open(tmp_path, {"a": spec}).loader(10, transform=steps):
            served += 1
    assert served == 25


def test_a_join_checks_crcs_and_text_and_range(tmp_path):
    sf.convert({"a": [b"\xff" * 200, b"b"], "b": [1e300, 0.0]}, tmp_path)
    steps = [T.Hash("a", 5), T.Bags("a", "x", 5)]
    with pytest.raises(sf.SchemaError, match="not UTF-8"):
        list(sf.open(tmp_path, {"a": sf.Fixed(str)}).loader(2, transform=steps))
    with pytest.raises(sf.SchemaError, match="too large for float32"):
        list(sf.open(tmp_path).loader(2, transform=T.Stack("b", "x")))
    (shard,) = tmp_path.glob("*.tfrecord")
    shard.write_bytes(shard.read_bytes().replace(b"\xff" * 200, b"\xfe" * 200))
    with pytest.raises(sf.CorruptRecordError):
        list(sf.open(tmp_path).loader(2, transform=steps))


def test_padding_is_no_word_and_no_id_of_a_bag(tmp_path):
    ds = sf.convert({"tags": [["red"], ["red", "blue"], []], "n": [0, 1, 0]}, tmp_path)
    lookup, bags = T.Lookup.fit(ds, "tags", on_unknown="extra"), T.Bags("n", "x", 2)
    steps = T.from_json(T.to_json([lookup, bags, T.Pad(["tags", "x"], 2)]))
    for batch in (next(iter(ds.loader(3, transform=steps))), T.apply(steps, list(ds))):
        assert batch["tags"].tolist() == [[0, 3], [0, 1], [3, 3]] and lookup.size == 4
        assert batch["x"].tolist() == [[0, 2], [1, 2], [0, 2]] and bags.total == 2
    (batch,) = ds.loader(3, bucket_by="tags", max_shapes=3, transform=[lookup, T.Pad("tags")])
    assert sorted(batch["tags"][:, 1].tolist()) == [1, 3, 3]
    assert T.apply([lookup, T.Pad("tags", 1, value=-1)], [{}])["tags"].tolist() == [[-1]]


@pytest.mark.parametrize("between", [lambda batch, rng: batch, T.PerRecord(lambda record, rng: record)])
def test_padding_does_not_guess_its_id_after_a_users_function(tmp_path, between):
    ds = sf.convert({"tags": [["red"], ["red", "blue"]]}, tmp_path)
    lookup = T.Lookup.fit(ds, "tags")
    with pytest.raises(sf.ShardfeedError, match=r"cannot tell what to fill 'tags' with.*pass value=2"):
        ds.loader(2, transform=[lookup, between, T.Pad("tags")])
    (batch,) = ds.loader(2, transform=[lookup, between, T.Pad("tags", value=2)])
    assert batch["tags"].tolist() == [[0, 2], [0, 1]]
    (batch,) = ds.loader(2, transform=[lookup, between, T.Pad("tags", mask=True)])
    assert batch["tags/mask"].tolist() == [[True, False], [True, True]]


def test_a_function_with_other_parameters_is_refused_where_it_is_given(tmp_path):
    ds = sf.convert({"x": [1, 2]}, tmp_path / "data")
    for expected, found, call in [
        ("batch, rng", "batch", lambda: ds.loader(2, transform=lambda batch: batch)),
        ("batch, rng", "batch", lambda: sf.convert(ds, tmp_path / "copy", transform=lambda batch: batch)),
        ("record, rng", "record", lambda: T.PerRecord(lambda record: record)),
        ("batch", "batch, rng", lambda: ds.map(lambda batch, rng: batch)),
        ("batch", "batch, rng", lambda: ds.filter(lambda batch, rng: batch["x"] > 1)),
    ]:
        with pytest.raises(sf.ShardfeedError, match=rf"of \({expected}\), but <lambda> takes \({found}\)"):
            call()
    assert len(ds.filter(lambda batch, least=1: batch["x"] > least)) == 1


def test_lists_that_were_all_of_one_length_are_padded_with_no_word_either(tmp_path):
    lookup = T.Lookup.fit(sf.convert({"x": np.array([["a", "b"]])}, tmp_path), "x")
    assert T.apply([lookup, T.Pad("x", 3), T.Pad("x", 4)], [{"x": ["a"]}])["x"].tolist() == [[0, 2, 2, 2]]


def test_the_type_of_a_padded_column_is_not_decided_by_empty_rows(tmp_path):
    ds = sf.convert({"x": [[], [1]]}, tmp_path)
    with pytest.raises(sf.SchemaError, match="Cannot pad int64"):
        next(iter(ds.loader(1, transform=T.Pad("x", 1, value=0.5))))


@pytest.mark.parametrize(
    ("transform", "batch", "message"),
    [
        (T.Fill("x", 0), {"x": [[1], [1, 2]]}, "row 1 has 2 values.*use Pad"),
        (T.Fill("x", 0), {"x": ["a"]}, "cannot fill strings with 0"),
        (T.Log1p("x"), {"x": [0, float("nan"), -1]}, "above -1, but found -1"),
        (T.Log1p("x"), {"x": ["1"]}, "expected numbers"),
        (T.Bucketize("x", [1]), {"x": [float("nan")]}, "Put a Fill"),
        (T.Stack("x", "y"), {"x": [1, None]}, "row 1 has 0 values.*Fill"),
        (T.Stack("x", "y"), {"x": [[]]}, "no values"),
        (T.Stack("x", "y"), {"x": ["a"]}, "found strings"),
        (T.Stack(["x", "z"], "y"), {"x": [1], "z": [1, 2]}, "'z': it has 2 rows"),
        (T.Stack("x", "y"), {"x": [1], "y": [1]}, "would replace 'y'"),
        (T.Bags("x", "y", 3), {"x": [1], "y/lengths": [1]}, "would replace 'y/lengths'"),
        (T.Bags("x", "y", 3), {"x": [0.5]}, "expected integers"),
        (T.Bags("x", "y", 3), {"x": [[[1]], [[1], [1, 2]]]}, "lists of lists"),
    ],
)
def test_bad_data(transform, batch, message):
    with pytest.raises(sf.SchemaError, match=message):
        transform(batch)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Fill("x", None), "a number or a string"),
        (lambda: T.Fill(["x", "y"], [1]), "1 values, but there are 2 features"),
        (lambda: T.Bucketize("x", [1, 1]), "rising"),
        (lambda: T.Bucketize("x", 3), "rising"),
        (lambda: T.Stack("x", ["y"]), "into"),
        (lambda: T.Bags("x", "y", 0), "size"),
        (lambda: T.Bags(["x", "y"], "z", 2**62), "int64"),
        (lambda: T.Standardize(["x", "y"], [1], per_feature=True), "a list of 2 entries"),
        (lambda: T.Standardize("x", {"x": 1}, per_feature=True), "a list of 1"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(UsageError, match=message):
        make()
