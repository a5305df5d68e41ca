"""`fit` of many features in one read, exact counts of words, and the way back from `Standardize`."""

import collections
import pickle

import numpy as np
import pytest

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._base.errors import UsageError
from shardfeed._dataset.records import Records
from shardfeed._inspection import passes, vocabulary

RNG = np.random.default_rng(0)
ROWS = 500
COLUMNS = {
    "age": RNG.integers(18, 90, ROWS),
    "time": 2**60 + RNG.integers(0, 10**6, ROWS),
    "income": np.where(RNG.random(ROWS) < 0.2, np.nan, RNG.lognormal(10, 1, ROWS)),
    "vector": RNG.normal([0, 1000], [1, 50], (ROWS, 2)).astype("float32"),
    "gappy": [[n] if n % 3 else [] for n in range(ROWS)],
    "mostly_zero": np.where(RNG.random(ROWS) < 0.9, 0, RNG.integers(1, 9, ROWS)),
    "city": RNG.choice(["Oslo", "Lima", "Kyiv"], ROWS, p=[0.2, 0.7, 0.1]).tolist(),
}
NUMBERS = ["age", "time", "income", "vector", "gappy"]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return sf.convert(COLUMNS, tmp_path_factory.mktemp("table"))


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(passes, "_MOST_BATCH_RECORDS", 64)


def test_each_feature_gets_figures_of_its_own(ds):
    scale = T.Standardize.fit(ds, NUMBERS)
    present = COLUMNS | {"gappy": [n for n in range(ROWS) if n % 3], "time": COLUMNS["time"] - 2**60}
    for name in NUMBERS:
        values, alone = np.asarray(present[name], float), T.Standardize.fit(ds, name)
        assert scale.of(name).std == pytest.approx(np.nanstd(values, axis=0)) == alone.std
        assert name == "time" or scale.of(name).mean == pytest.approx(np.nanmean(values, axis=0))
    assert T.Standardize.fit(ds, "vector", by_column=False).mean == pytest.approx(COLUMNS["vector"].mean())
    lookup = T.Lookup.fit(ds, ["city", "gappy"], top=2)
    assert (lookup.words, lookup.size) == ((("Lima", "Oslo"), (1, 2)), (2, 3))


FITS = {
    "Standardize": lambda ds: T.Standardize.fit(ds, NUMBERS),
    "by quantiles": lambda ds: T.Standardize.fit(ds, ["age", "vector"], quantiles=(0.1, 0.9)),
    "Lookup": lambda ds: T.Lookup.fit(ds, ["city", "age", "gappy"]),
    "Bucketize": lambda ds: T.Bucketize.fit(ds, ["age", "gappy"], 4),
}


@pytest.mark.parametrize("fit", FITS)
def test_many_features_are_one_read_and_one_value(ds, monkeypatch, fit):
    read, real = [], Records.fetch
    monkeypatch.setattr(Records, "fetch", lambda self, ids, *rest: read.extend(ids) or real(self, ids, *rest))
    fitted = FITS[fit](ds)
    assert sorted(read) == list(range(ROWS))
    pickled, batch = pickle.dumps(fitted), ds.read(range(9))
    expected = {name: repr(column.tolist()) for name, column in fitted(batch).items()}
    assert pickle.dumps(fitted) == pickled
    for twin in (pickle.loads(pickled), *T.from_json(T.to_json(fitted))):
        assert twin == fitted and hash(twin) == hash(fitted) and T.to_json(twin) == T.to_json(fitted)
        assert {name: repr(column.tolist()) for name, column in twin(batch).items()} == expected


def test_the_figures_do_not_depend_on_the_cores(ds, monkeypatch):
    results = []
    for cores in (1, 5):
        monkeypatch.setattr(passes, "thread_count", lambda _, cores=cores: cores)
        results.append((ds.describe(), T.Standardize.fit(ds, NUMBERS)))
    assert results[0] == results[1]


def test_edges_are_quantiles_and_a_common_least_value_gets_its_own_bucket(ds):
    buckets = T.Bucketize.fit(ds, ["income", "mostly_zero"], 4)
    assert buckets.edges[0] == pytest.approx(np.nanquantile(COLUMNS["income"], [0.25, 0.5, 0.75]))
    assert buckets.size == (4, 2)
    assert buckets.of("mostly_zero")({"mostly_zero": [0, 1]})["mostly_zero"].tolist() == [0, 1]


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("top", [None, 1, 300])
def test_counts_are_exact_however_little_room_there_is(tmp_path, monkeypatch, kind, top):
    values = list(map(kind, (np.random.default_rng(0).zipf(1.1, 3000) % 2500 - 9).tolist()))
    counts = collections.Counter(values)
    monkeypatch.setattr(vocabulary, "MOST_COUNTING_BYTES", 1000)
    monkeypatch.setattr(passes, "_MOST_BATCH_RECORDS", 1000)
    depths, real = set(), vocabulary.ExactCounts.spill
    monkeypatch.setattr(vocabulary.ExactCounts, "spill", lambda self: depths.add(self._depth) or real(self))
    lookup = T.Lookup.fit(sf.convert({"a": values, "b": values[::-1]}, tmp_path), ["a", "b"], top=top)
    expected = tuple(sorted(counts, key=lambda word: (-counts[word], word))[:top])
    assert lookup.words == (expected, expected) and depths >= {0, 1}


def test_long_words_and_bytes_count_too(tmp_path):
    ds = sf.convert({"x": [b"\xff", b"a" * 5000, b"a" * 5000, b""]}, tmp_path)
    assert T.Lookup.fit(ds, "x").words == ("a" * 5000, "", b"\xff")


def test_no_room_for_the_temporary_file(ds, monkeypatch, tmp_path):
    monkeypatch.setattr(vocabulary, "MOST_COUNTING_BYTES", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(sf.SourceError, match="Set TMPDIR"):
        T.Lookup.fit(ds, "age")


def test_inverse_undoes_it(ds):
    scale, batch = T.Standardize.fit(ds, ["age", "vector", "gappy"]), ds.read(range(9))
    restored = scale.inverse(scale(batch))
    np.testing.assert_allclose(restored["vector"], batch["vector"], atol=1e-4)
    np.testing.assert_allclose(restored["gappy"].pad(), batch["gappy"].pad(), atol=1e-4)
    assert (
        scale.inverse({"age": [0]})["age"]
        == pytest.approx(scale.of("age").inverse(0))
        == COLUMNS["age"].mean()
    )
    dense = T.Standardize.fit(ds, ["age", "vector"])
    stack = T.Stack(dense.features, "x")
    np.testing.assert_allclose(dense.inverse(stack(dense(batch))["x"]), stack(batch)["x"], atol=1e-4)
    with pytest.raises(sf.SchemaError, match="3 means"):
        dense.inverse(np.zeros((4, 1)))
    with pytest.raises(sf.SchemaError, match="No feature 'age'"):
        dense.inverse({"other": [0]})


@pytest.mark.parametrize(
    ("fit", "error", "message"),
    [
        (lambda ds: T.Lookup.fit(ds, ["city", "income"]), sf.SchemaError, "'income' holds float64"),
        (lambda ds: T.Lookup.fit(ds[:1], "gappy"), sf.SchemaError, "has none"),
        (lambda ds: T.Lookup.fit(ds, "city", top=0), UsageError, "top"),
        (lambda ds: T.Standardize.fit(ds, ["age", "city"]), sf.SchemaError, "'city' does not hold"),
        (lambda ds: T.Standardize.fit(ds[:0], "age"), sf.SchemaError, "finite numbers"),
        (lambda ds: T.Standardize.fit(ds, ["age", "agee"]), sf.SchemaError, "No feature 'agee'"),
        (lambda ds: T.Standardize.fit(COLUMNS, "age"), UsageError, "takes a Dataset"),
        (lambda ds: T.Bucketize.fit(ds, "city", 4), sf.SchemaError, "finite numbers"),
        (lambda ds: T.Bucketize.fit(ds, "age", 1), UsageError, "count"),
        (lambda ds: T.Bucketize.fit(ds, "age", 10**9), UsageError, "at most 10,000"),
    ],
)
def test_what_cannot_be_fitted(ds, fit, error, message):
    with pytest.raises(error, match=message):
        fit(ds)
