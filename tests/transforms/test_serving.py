"""`T.apply` gives the types and values that a loader gave, for a request in any form and of any lengths."""

import json

import numpy as np
import pyarrow as pa
import pytest

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._base.errors import UsageError

RECORDS = [
    {
        "age": 20,
        "score": 0.7,
        "gain": 5,
        "city": "Oslo",
        "job": "cook",
        "tags": ["a", "b"],
        "vector": [0.1, 2.0],
        "times": [0.1],
    },
    {
        "age": 30,
        "score": None,
        "gain": None,
        "city": None,
        "job": "vet",
        "tags": [],
        "vector": [0.3, 1.0],
        "times": [],
    },
    {
        "age": 45,
        "score": 0.1,
        "gain": 0,
        "city": "Lima",
        "job": "vet",
        "tags": ["b"],
        "vector": [0.2, 7.0],
        "times": [0.3, 0.7],
    },
    {
        "age": 50,
        "score": 0.9,
        "gain": 9,
        "city": "Oslo",
        "job": "vet",
        "tags": ["c", "a"],
        "vector": [0.9, 0.0],
        "times": [0.2],
    },
]
FLOATS = {"score": sf.VarLen("float32"), "vector": sf.Fixed("float32", 2), "times": sf.VarLen("float32")}
WORDS = ["city", "job", "tags"]
NUMBERS = ["age", "score", "gain", "vector"]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return sf.convert(RECORDS, tmp_path_factory.mktemp("table"), features=FLOATS)


def fitted(ds):
    return [T.Standardize.fit(ds, NUMBERS), T.Lookup.fit(ds, WORDS), T.Bucketize.fit(ds, "times", 3)]


def joined(ds):
    lookup = T.Lookup.fit(ds, WORDS)
    return [
        T.Fill(["score", "gain"], 0),
        T.Log1p("gain"),
        T.Standardize.fit(ds, ["age", "score", "vector", "times"]),
        T.Pad("times", 2),
        T.Stack([*NUMBERS, "times"], "x"),
        lookup,
        T.Bags(WORDS, "ids", lookup.size),
    ]


def one_hot(ds):
    lookup = T.Lookup.fit(ds, ["city", "job"], on_unknown="extra")
    return [
        T.Fill("city", "?"),
        lookup,
        T.OneHot(lookup.features, lookup.size),
        T.Hash("tags", 100),
        T.Log1p("times"),
        T.Standardize.fit(ds, [*NUMBERS, "times"]),
    ]


FORMS = {
    "dicts": lambda ds, ids: [RECORDS[n] for n in ids],
    "absent keys": lambda ds, ids: [
        {k: v for k, v in RECORDS[n].items() if v not in (None, [])} for n in ids
    ],
    "own rows": lambda ds, ids: [ds[n] for n in ids],
    "columns": lambda ds, ids: {name: [RECORDS[n][name] for n in ids] for name in RECORDS[0]},
    "columns of own rows": lambda ds, ids: {name: [ds[n][name] for n in ids] for name in RECORDS[0]},
    "lists of a batch": lambda ds, ids: {name: column.tolist() for name, column in ds.read(ids).items()},
    "arrow": lambda ds, ids: pa.Table.from_pylist([RECORDS[n] for n in ids]),
    "pandas": lambda ds, ids: pytest.importorskip("pandas").DataFrame(RECORDS).iloc[ids],
    "pandas' dicts": lambda ds, ids: FORMS["pandas"](ds, ids).to_dict("records"),
    "nullable pandas": lambda ds, ids: FORMS["pandas"](ds, ids).convert_dtypes(),
    "polars": lambda ds, ids: pytest.importorskip("polars").DataFrame(RECORDS)[ids],
}


def typed(batch):
    return {name: (type(column), column.dtype, column.tolist()) for name, column in batch.items()}


def in_training(ds, ids, steps):
    return typed(next(iter(ds[ids].loader(len(ids), transform=steps))))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("recipe", [fitted, joined, one_hot])
def test_stored_steps_give_what_the_loader_gave(ds, recipe, form):
    served = T.from_json(T.to_json(steps := recipe(ds)))
    for ids in ([0], [1], [2], [0, 3], [1, 1], [0, 1, 2, 3]):
        assert typed(T.apply(served, FORMS[form](ds, ids))) == in_training(ds, ids, steps), ids


@pytest.mark.parametrize("form", FORMS)
def test_a_schema_tells_what_no_fit_has_seen(ds, form):
    steps = [T.Log1p(["gain", "times"]), T.Fill("score", 0), T.Bucketize("vector", [0.3])]
    for ids in ([0], [1], [0, 3], [0, 1, 2, 3]):
        assert typed(T.apply(steps, FORMS[form](ds, ids), schema=ds.schema)) == in_training(ds, ids, steps), (
            ids
        )


@pytest.mark.parametrize("row", range(len(RECORDS)))
def test_one_record_is_a_batch_of_one(ds, row):
    for record in (RECORDS[row], ds[row]):
        assert typed(T.apply(joined(ds), record)) == in_training(ds, [row], joined(ds))
    for name, fit in {"tags": T.Lookup.fit, "city": T.Lookup.fit, "vector": T.Standardize.fit}.items():
        alone = ds.select(name)
        assert typed(T.apply(fit(ds, name), alone[row])) == in_training(alone, [row], fit(ds, name))


def test_a_column_that_lacks_no_value_is_not_taken_for_one_record(ds):
    assert T.apply(T.Lookup.fit(ds, "city"), {"city": ["Oslo", "Lima"]})["city"].tolist() == [[0], [1]]


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_nor_is_a_batch_of_arrays(ds, rows):
    batch = {"age": np.arange(rows), "gain": np.arange(rows)}
    for schema in (None, ds.schema):
        found = T.apply(T.Standardize.fit(ds, ["age", "gain"]), batch, schema=schema)
        assert found["age"].shape == found["gain"].shape == (rows,)


def test_defaults_and_hashed_specs(tmp_path):
    sf.convert([{"n": 1, "word": "a"}, {"n": None, "word": None}], tmp_path)
    ds = sf.open(tmp_path, {"n": sf.Fixed("int64", default=7), "word": sf.Hashed(100)})
    steps = [T.Standardize.fit(ds, "n"), T.Bags("word", "ids", 100)]
    for request in ([{"n": 1, "word": "a"}, {}], list(ds)):
        assert typed(T.apply(steps, request, schema=ds.schema)) == in_training(ds, [0, 1], steps)
    with pytest.raises(sf.SchemaError, match="values to hash or their buckets"):
        T.apply(steps, [{"word": 5}], schema=ds.schema)


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_stack_and_pad_tell_the_shapes_of_features_that_nobody_fitted(tmp_path, form):
    records = [
        {"pair": ["a", "b"], "point": [1, 2], "tags": ["a"] * n, "city": "Oslo" if n else None}
        for n in range(3)
    ]
    ds = sf.convert(records, tmp_path)
    steps = [
        T.Hash(["pair", "tags", "city"], 5),
        T.OneHot("pair", 5),
        T.Stack(["pair", "point"], "x"),
        T.Pad("city", 2),
    ]
    for ids in ([0], [1], [1, 2]):
        assert typed(T.apply(steps, form([records[n] for n in ids]))) == in_training(ds, ids, steps)


def test_a_column_of_single_values_is_not_padded_as_one_record():
    assert T.apply(T.Pad("x", 3), {"x": [1, 2]})["x"].tolist() == [[1, 2, 0]]
    with pytest.raises(sf.SchemaError, match="a list for each record"):
        T.apply(T.Pad("x", 3), {"x": [1, 2], "label": [0, 1]})


def test_equal_transforms_that_saw_other_types_keep_their_own(ds):
    fitted = T.Standardize.fit(ds, "gain")
    plain = T.Standardize("gain", fitted.mean, fitted.std)
    found = [type(T.apply(step, [{"gain": 1}])["gain"]) for step in (fitted, plain, fitted)]
    assert fitted == plain and found == [sf.RaggedArray, np.ndarray, sf.RaggedArray]


def test_no_records(ds):
    assert T.apply(joined(ds), [])["x"].shape == (0, 7)


def test_values_are_never_cut_to_fit_a_type(ds):
    scale = T.Standardize.fit(ds, "age")
    assert scale.inverse(T.apply(scale, [{"age": 39.5}]))["age"] == pytest.approx(39.5)


def test_other_keys_may_hold_anything(ds):
    assert T.apply(T.Log1p("x"), [{"x": 0, "from": {"app": 1}}])["from"] == [{"app": 1}]
    assert T.apply([], [{"day": np.datetime64("2020-01-01")}])["day"].dtype == "datetime64[D]"


def test_a_value_that_training_always_had(ds):
    scale = T.Standardize.fit(ds, "age")
    with pytest.raises(sf.SchemaError, match=r"'age' in the request: record 1 has no value.*Fill"):
        T.apply(scale, [{"age": 1}, {"aeg": 1}])
    for steps in ([T.Fill("age", scale.mean), scale], [scale, T.Fill("age", 0)]):
        assert T.apply(steps, [{}])["age"].tolist() == [0]


@pytest.mark.parametrize("request_", ["text", [1, 2], np.zeros(3), None])
def test_what_is_no_request(request_):
    with pytest.raises(UsageError, match="dict"):
        T.apply(T.Log1p("x"), request_)


def test_the_format_is_1_only_where_the_first_release_reads_it(ds):
    def format_of(step):
        return json.loads(T.to_json(step))["format"]

    assert {format_of(step) for step in (T.Standardize("x", 0), T.Lookup("x", [1]), T.OneHot("x", 2))} == {1}
    assert {format_of(step) for step in (*fitted(ds), T.OneHot("x", [2]), T.Log1p("x"))} == {2}
    with pytest.raises(sf.SourceError, match="'format' must be a whole number"):
        T.from_json('{"format": "1", "transforms": []}')
