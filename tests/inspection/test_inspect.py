import os

import numpy as np
import pytest
from inspection_cases import HOSTILE, NAMES, encoded, inspected, make_cases, run, write

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._dataset.dataset import records_of
from shardfeed._inspection import sample


@pytest.fixture(scope="module")
def cases(tf, tmp_path_factory):
    return make_cases(tf, tmp_path_factory.mktemp("cases"))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_every_kind_of_data_is_counted_and_printed_safely(cases, name, capsys):
    ds, facts = sf.open(cases[name].path), inspected(capsys, cases[name].path)
    assert facts["records"] == len(ds) and list(facts["features"]) == list(ds.schema)
    assert facts["bytes"] == sum(os.path.getsize(shard["path"]) for shard in facts["shards"])
    text = run(capsys, "inspect", cases[name].path)
    assert f"{len(ds)} records" in text and text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("case", "name", "dtype", "shape", "holds"),
    [
        ("images", "photo", "uint8", [None, 9, 3], "PNG images"),
        ("images", "grey", "uint8", [8, 8, 1], "PNG images"),
        ("folder", "image", "uint8", [None, 8, 3], "PNG images"),
        ("sequences", "frames", "uint8", [None, 8, 8, 3], "PNG images"),
        ("tensors", "matrix", "float64", [2, 3], "serialized tensors"),
        ("tensors", "steps", "int32", [None, 2], "serialized tensors"),
        ("signs", "image/encoded", "uint8", [None, 9, 3], "likely raw arrays"),
        ("signs", "image/filename", "bytes", [], "text"),
        ("shapeless", "digit", "uint8", [28, 28], "likely raw arrays"),
        ("matrices", "double", "float64", [5], None),
    ],
)
@pytest.mark.slow
def test_it_recognises_what_bytes_hold(cases, capsys, case, name, dtype, shape, holds):
    found = inspected(capsys, cases[case].path)["features"][name]
    assert (found["dtype"], found["shape"], found["holds"]) == (dtype, shape, holds)


@pytest.mark.slow
def test_bytes_that_only_resemble_something_stay_bytes(tf, tmp_path, capsys):
    rng, png = np.random.default_rng(0), encoded(np.zeros((8, 8), "uint8"))
    rows = [
        {
            "hash": rng.bytes(16),
            "almost a tensor": b"\x08\x01\x12\xff" + rng.bytes(5),
            "almost images": png if n else b"404 not found",
            "deep": encoded(np.full((8, 8), 999, "uint16")),
            "words": "naïve 名前".encode() * 100,
        }
        for n in range(9)
    ]
    facts = inspected(capsys, write(tf, tmp_path / "data", rows))
    assert {found["spec"] for found in facts["features"].values()} == {"sf.Fixed('bytes')"}
    assert facts["features"]["words"]["holds"] == "text"
    assert any("'almost images' holds images, but 1 " in warning for warning in facts["warnings"])


@pytest.mark.slow
def test_missing_shares_ranges_and_compression(cases, capsys):
    features = inspected(capsys, cases["nulls"].path)["features"]
    assert [found["missing_share"] for found in features.values()] == [2 / 6, 1, 0.5]
    line = next(
        line for line in run(capsys, "inspect", cases["nullable"].path).splitlines() if line[:3] == "int"
    )
    assert "33.3%" in line and "1 to 5" in line
    assert [inspected(capsys, cases[name].path)["compression"] for name in ("dtypes", "nulls")] == [
        "gzip",
        None,
    ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mixed", "'odd' has different types in different records (bytes in 1, int64 in 5)"),
        ("strangers", "The first is record 12 of"),
        ("empty", "There are no records"),
        ("nulls", "No values at all in: never"),
        ("text", "they look like"),
        ("sparse", "likely sparse"),
    ],
)
@pytest.mark.slow
def test_oddities_are_named(cases, capsys, name, words):
    assert words in run(capsys, "inspect", cases[name].path)


SORTED = np.arange(10).repeat(30)


@pytest.mark.parametrize(
    ("source", "order"),
    [
        ({"label": SORTED}, "sorted"),
        ({"label": SORTED[::-1].astype("float64")}, "sorted"),
        ({"label": np.array(list("qwertyuiop"))[SORTED]}, "sorted"),
        ({"y": np.eye(10, dtype="int64")[SORTED]}, "sorted"),
        ({"label": np.tile(SORTED, 3)}, "grouped"),
        ({"target": np.linspace(0, 1, 99)}, "sorted"),
        ({"species": SORTED}, "sorted"),
        ({"label": np.random.default_rng(0).permutation(SORTED)}, None),
        ({"label": np.arange(300) % 10}, None),
        ({"label": np.array([0] * 299 + [1])}, None),
        ({"label": np.array([0, 0, 1])}, None),
    ],
)
def test_it_warns_of_sorted_labels_and_only_of_those(tmp_path, capsys, source, order):
    sf.convert(source, tmp_path / "data")
    assert [label["order"] for label in inspected(capsys, tmp_path / "data")["labels"].values()] == [order]
    assert ("sorted by" in run(capsys, "inspect", tmp_path / "data")) == (order is not None)


@pytest.mark.slow
def test_class_balance(cases, tmp_path, capsys):
    classes = inspected(capsys, cases["folder"].path)["labels"]["label"]["classes"]
    assert classes == [{"value": 0, "name": "a", "count": 3}, {"value": 1, "name": "b", "count": 3}]
    sf.convert({"kind": np.r_[np.arange(30), [7] * 70], "x": np.ones((100, 2, 2))}, tmp_path / "data")
    text = " ".join(run(capsys, "inspect", tmp_path / "data", "--label", "kind").split())
    assert "7 71 71%" in text and "10 rarer 10 10%" in text and "'kind' is unbalanced" in text
    assert main(["inspect", str(tmp_path / "data"), "--label", "kinds"]) == 1
    assert "Did you mean 'kind'?" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path / "data"), "--label", "x"]) == 2


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_large_data_is_sampled_from_end_to_end(tmp_path, capsys, monkeypatch, compression):
    monkeypatch.setattr(sample, "_MOST_RECORDS", 1000)
    ids = np.arange(50_000)
    sf.convert({"label": ids // 5000, "class": ids % 10}, tmp_path / "data", compression=compression)
    facts = inspected(capsys, tmp_path / "data")
    assert (facts["records"], facts["sample_records"], facts["sampled"]) == (50_000, 1000, True)
    for name, order in ("label", "sorted"), ("class", None):
        counts = [found["count"] for found in facts["labels"][name]["classes"]]
        assert len(counts) == 10 and min(counts) > 70 and facts["labels"][name]["order"] == order
    assert "a sample of 1,000 records" in run(capsys, "inspect", tmp_path / "data")
    assert not inspected(capsys, tmp_path / "data", "--sample", 50_000)["sampled"]


@pytest.mark.parametrize("count", [1, 2, 4095, 4097, 8191, 9999])
def test_a_sample_never_repeats_a_record(tmp_path, count):
    positions = sample.spread_positions(
        records_of(sf.convert({"x": np.arange(10_000)}, tmp_path / "d")), count
    )
    assert (
        len(positions) == count
        and (np.diff(positions) > 0).all()
        and 0 <= positions[0] <= positions[-1] < 10_000
    )


def test_damage_is_an_error_or_a_warning(tmp_path, capsys):
    sf.convert({"x": np.arange(100)}, tmp_path / "data")
    shard = tmp_path / "data" / "part-00000.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert main(["inspect", str(tmp_path / "data")]) == 1
    assert "record 99" in capsys.readouterr().err
    facts = inspected(capsys, tmp_path / "data", "--on-damage", "skip")
    assert facts["records"] == 99 and "1 damaged record" in facts["warnings"][0]


@pytest.mark.slow
def test_json_keeps_names_and_has_no_nan(cases, tmp_path, capsys):
    assert set(HOSTILE) < set(inspected(capsys, cases["hostile"].path)["features"])
    sf.convert({"label": np.array([np.nan, np.inf, 1.0])}, tmp_path / "data")
    facts = inspected(capsys, tmp_path / "data")
    assert facts["features"]["label"]["max"] == 1 and "NaN or infinite values in: label." in facts["warnings"]


def test_a_sample_of_skewed_records_keeps_to_its_bytes(tmp_path, monkeypatch):
    rows = [{"x": bytes(100_000 if 2000 <= n < 2050 else 5)} for n in range(4000)]
    records = records_of(sf.convert(rows, tmp_path / "data"))
    for budget in range(120_000, 400_000, 7000):
        monkeypatch.setattr(sample, "_LOCAL_BYTES", budget)
        assert len(records.fetch(sample.spread_positions(records)).packed()) <= 1.3 * budget + 100_000
