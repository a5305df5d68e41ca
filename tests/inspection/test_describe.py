import json
import statistics
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
from inspection_cases import encoded

import shardfeed as sf
from shardfeed._inspection import counts, passes


@pytest.fixture(params=["one batch", "many batches"])
def described(request, tmp_path, monkeypatch):
    if request.param == "many batches":
        monkeypatch.setattr(passes, "_MOST_BATCH_RECORDS", 7)

    def run(source, **options):
        result = sf.convert(source, tmp_path / "data", overwrite=True).describe(**options)
        assert json.loads(json.dumps(result, allow_nan=False)) == result
        return result

    return run


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int16", "int64", "bool"])
def test_agrees_with_numpy(described, dtype):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 90, (100, 4, 3)).astype(dtype)
    facts, wide = described({"x": values}, top=None)["x"], values.astype(float)
    assert (facts["count"], facts["missing"], facts["min"], facts["max"]) == (1200, 0, wide.min(), wide.max())
    assert [facts["mean"], facts["std"]] == pytest.approx([wide.mean(), wide.std()], rel=1e-12)
    assert facts["mean_by_column"] == pytest.approx(wide.mean(axis=(0, 1)), rel=1e-12)
    assert facts["std_by_column"] == pytest.approx(wide.std(axis=(0, 1)), rel=1e-12)
    expected = sorted(Counter(values.ravel().tolist()).items(), key=lambda pair: (-pair[1], pair[0]))
    assert facts["top"] == [list(pair) for pair in expected]
    assert (facts["distinct"], facts["exact"]) == (len(expected), True)


@pytest.mark.parametrize(
    "values",
    [
        np.arange(50) + 2**62,
        np.array([2**63 - 1, -(2**63), 5] * 9),
        np.arange(50, dtype="uint64") + np.uint64(2**64 - 50),
        np.arange(50) + 1e12,
        np.array([1.7e308, -1.7e308, 1e308] * 9),
        np.arange(50) * 1e-300,
        np.full(50, 0.1),
        np.full(50, 0.1, "float32"),
    ],
)
def test_extreme_and_constant_values(described, values):
    facts, exact = described({"x": values})["x"], values.tolist()
    assert (facts["min"], facts["max"]) == (min(exact), max(exact))
    assert facts["std"] == pytest.approx(statistics.pstdev(exact), rel=1e-5, abs=0)
    assert facts["mean"] == pytest.approx(statistics.mean(exact), rel=1e-12, abs=facts["std"] * 1e-12)
    assert facts["mean_by_column"] is None


def test_nan_and_infinity_are_counted_apart(described):
    values = np.array([[1, np.nan, np.nan], [3, np.inf, np.nan], [5, 7, np.nan]] * 5)
    facts = described({"x": values})["x"]
    assert [facts[key] for key in ("count", "nan", "inf", "min", "max", "distinct")] == [45, 20, 5, 1, 7, 4]
    assert facts["mean"] == pytest.approx(4)
    assert facts["mean_by_column"] == pytest.approx([3, 7, None])


def test_strings_lists_and_missing_values(described):
    rows = [
        {"tags": ["b", "a", "b"][: i % 4], "blob": b"\xff\0", "n": i if i % 2 else None} for i in range(20)
    ]
    facts = described(rows)
    assert facts["tags"]["top"] == [["b", 20], ["a", 10]]
    assert [facts["tags"][key] for key in ("missing", "min_length", "max_length", "mean")] == [5, 0, 3, None]
    assert facts["blob"]["top"][0][0].encode(errors="surrogateescape") == b"\xff\0"
    assert [facts["n"][key] for key in ("count", "missing", "mean")] == pytest.approx([10, 10, 10])


def test_sparse_rows_count_their_stored_values(described):
    facts = described({"x": scipy.sparse.csr_matrix(np.array([[0, 2.0], [0, 0], [4, 6]]))})["x"]
    assert [facts[key] for key in ("count", "missing", "min", "mean")] == [3, 1, 2, 4]


def test_columns_need_a_last_axis_that_all_records_share(described):
    rows = [
        {"x": np.full((2 + i % 3, 1 + i % 2, 2), [i, 1.0]), "y": np.full((2, 1 + i // 7), i)}
        for i in range(14)
    ]
    facts = described(rows)
    pixels = np.concatenate([row["x"].reshape(-1, 2) for row in rows])
    assert facts["x"]["mean_by_column"] == pytest.approx(pixels.mean(axis=0))
    assert facts["y"]["mean_by_column"] is None
    assert facts["y"]["std"] == pytest.approx(np.concatenate([row["y"].ravel() for row in rows]).std())


@pytest.mark.parametrize("kind", [int, str])
def test_too_many_values_are_flagged_and_the_commonest_survive(described, monkeypatch, kind):
    monkeypatch.setattr(counts, "MOST_DISTINCT", 10)
    assert described({"x": np.arange(10).astype(kind)})["x"]["exact"]
    facts = described({"x": np.array([*np.arange(70).repeat(2), *[99] * 30]).astype(kind)}, top=None)["x"]
    assert (facts["exact"], facts["distinct"], len(facts["top"])) == (False, 10, 10)
    assert facts["top"][0] == [kind(99), 30]


def test_long_strings_are_counted_but_not_listed(described):
    facts = described([{"x": "a" * 2000}, {"x": "a" * 2000}, {"x": "b"}], top=1)["x"]
    assert [facts[key] for key in ("distinct", "top", "exact", "max_bytes")] == [2, [["b", 1]], False, 2000]


def test_it_covers_the_selection_whatever_the_rank(tmp_path, monkeypatch):
    ds = sf.convert({"x": np.arange(10)}, tmp_path / "data")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ds[2:].describe()["x"]["count"] == 8
    assert [ds[:0].describe()["x"][key] for key in ("count", "mean", "min", "top")] == [0, None, None, []]
    with pytest.raises(ValueError, match="top must be"):
        ds.describe(top=-1)


def test_it_prints_as_a_table_without_control_codes(described):
    header, line = repr(described([{"a\x1b[2J": "x\ny"}])).splitlines()
    assert header.startswith("feature") and line.startswith(r"a\x1b[2J") and line.endswith(r"x\ny (1)")


def test_quantiles_are_numpys(described):
    values = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 1e307]
    values[::7, 0], values[:, 1] = np.inf, np.nan
    facts, finite = described({"x": values, "s": ["a"] * 200}, quantiles=[0, 0.25, 1]), np.isfinite(values)
    for level in 0.0, 0.25, 1.0:
        assert facts["x"]["quantiles"][str(level)] == pytest.approx(np.quantile(values[finite], level))
        first, last = (np.quantile(values[finite[:, n], n], level) for n in (0, 2))
        assert facts["x"]["quantiles_by_column"][str(level)] == pytest.approx([first, None, last])
    assert facts["s"]["quantiles"] is None and list(described({"x": [1]})["x"]["quantiles"]) == [
        "0.01",
        "0.5",
        "0.99",
    ]
    for wrong in [50], 0.5, ["0.5"]:
        with pytest.raises(ValueError, match="quantiles must be"):
            described({"x": values}, quantiles=wrong)


@pytest.mark.slow
def test_quantiles_of_much_sorted_data_are_near_in_rank(tmp_path):
    ramp = np.linspace(0, 1, 1_500_000, dtype="float32")
    rows = [{"x": np.c_[part, -part]} for part in np.split(ramp, np.arange(1, 1500) ** 2 // 2)]
    ds = sf.convert(rows, tmp_path / "data")
    found = ds.describe()["x"]["quantiles_by_column"]
    assert found == ds.describe()["x"]["quantiles_by_column"]
    for level, error in (0.01, 0.002), (0.5, 0.007), (0.99, 0.002):
        assert found[str(level)] == pytest.approx([level, level - 1], abs=error)


def test_quantiles_go_on_when_the_last_axis_changes(described):
    rows = [{"y": np.full((2, 1 + i // 7), i)} for i in range(14)]
    facts = described(rows)["y"]
    assert (facts["quantiles"]["0.5"], facts["quantiles_by_column"]) == (8, None)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4_000_000,), (1_000_000, 4)])
def test_a_huge_record_is_described_a_block_at_a_time(tmp_path, shape):
    values = np.random.default_rng(0).random((1, *shape), "float32")
    ds = sf.convert({"x": values}, tmp_path / "data")
    tracemalloc.start()
    facts = ds.describe()["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert facts["mean"] == pytest.approx(values.mean(dtype=float)) and peak < 3 * values.nbytes
    assert (facts["mean_by_column"] is None) == (len(shape) == 1)


def test_lists_of_pictures_are_described_by_their_pixels(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 3), dtype="uint8")
    rows = [{"frames": list(map(encoded, part))} for part in np.split(frames, [0, 21])]
    sf.convert(rows, tmp_path / "data")
    facts = sf.open(tmp_path / "data", {"frames": sf.VarLen(sf.Image())}).describe()["frames"]
    assert [facts[key] for key in ("count", "missing", "max_length")] == [frames.size, 1, 21 * 192]
    assert facts["mean_by_column"] == pytest.approx(frames.mean(axis=(0, 1, 2)))
    rows[2]["frames"][5] = b"broken"
    sf.convert(rows, tmp_path / "data", overwrite=True)
    with pytest.raises(sf.SchemaError, match=r"'frames' in .*record 2: "):
        sf.open(tmp_path / "data", {"frames": sf.VarLen(sf.Image())}).describe()


def test_large_pictures_in_small_files_are_decoded_one_at_a_time(tmp_path, monkeypatch):
    from shardfeed import _media

    small, large = (encoded(np.zeros((side, side), "uint8")) for side in (8, 1500))
    sf.convert([{"x": small}] * 8 + [{"x": large}] * 3, tmp_path / "data")
    calls, decode = [], _media.decode_images
    monkeypatch.setattr(_media, "decode_images", lambda s, *more: calls.append(len(s)) or decode(s, *more))
    ds = sf.open(tmp_path / "data", {"x": sf.Mask()})
    calls.clear()
    assert ds.describe()["x"]["count"] == 8 * 64 + 3 * 1500**2 and sorted(calls) == [1, 1, 1, 8]


def test_views_are_described_and_shown_in_a_notebook(tmp_path):
    picture = encoded(np.full((8, 8), 7, "uint8"))
    sf.convert([{"ids": np.arange(1, 2 + n % 4), "image": picture} for n in range(8)], tmp_path / "data")
    ds = sf.open(tmp_path / "data", {"image": sf.Image(mode="L")})
    packed, joined = ds.pack("ids", 5), ds.rename({"image": "x"}).join({"weight": np.arange(8.0)})
    assert dict(packed.describe()["ids"]["top"]) == {1: 8, 2: 6, 3: 4, 4: 2}
    assert [joined.describe()[name]["mean"] for name in ("x", "weight")] == [7, 3.5]
    assert "ids/segment" in packed._repr_html_() and joined._repr_html_().count("<image") == 5
