"""`sf.Json` gives back what went in, from every kind of source."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._cli import main

CALL = {"role": "assistant", "content": None, "tool_calls": [{"arguments": {"n": 2**70, "x": [1, "é", 0.1]}}]}
VALUES = [[{"role": "user", "content": "hi"}, CALL], {"a": {}}, [], None, "text", "null", 3, True, [[1], [2]]]
WHOLE = {"v": sf.Json()}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_lines(values):
    with open("in.jsonl", "w") as file:
        file.writelines(json.dumps({"id": n, "v": value}) + "\n" for n, value in enumerate(values))
    return "in.jsonl"


def as_csv(values):
    pd.DataFrame({"id": range(len(values)), "v": list(map(json.dumps, values))}).to_csv("in.csv", index=False)
    return "in.csv"


FORMS = {
    "lines": as_lines,
    "records": lambda values: [{"id": n, "v": value} for n, value in enumerate(values)],
    "columns": lambda values: {"v": values},
    "frame": lambda values: pd.DataFrame({"v": pd.Series(values, dtype=object)}),
    "text in a table": lambda values: pa.table({"v": list(map(json.dumps, values))}),
    "csv": as_csv,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_values_come_back_whole(form):
    ds = sf.convert(form(VALUES), "out", features=WHOLE)
    assert ds.schema["v"] == sf.Json() and repr([row["v"] for row in sf.open("out")]) == repr(VALUES)
    assert [value for batch in ds.loader(4) for value in batch["v"]] == ds.column("v").tolist() == VALUES


@given(st.lists(json_values, min_size=1, max_size=4))
def test_any_value(values):
    for form in ("lines", "records"):
        ds = sf.convert(FORMS[form](values), "out", features=WHOLE, overwrite=True)
        assert repr(ds.column("v").tolist()) == repr(values)


def test_structs_of_a_table_and_keys_that_are_absent_or_nested():
    rows = [[{"role": "user", "content": None}], None]
    assert sf.convert(pa.table({"v": rows}), "a", features=WHOLE).column("v").tolist() == rows
    with open("in.jsonl", "w") as file:
        file.write('{"o": {"v": {"k": [1, {}]}, "n": 1}}\n{"o": {"n": 2}}\n')
    ds = sf.convert("in.jsonl", "b", features={"o/v": sf.Json(), "never": sf.Json()})
    assert [(row["o/v"], row["o/n"], row["never"]) for row in ds] == [
        ({"k": [1, {}]}, 1, None),
        (None, 2, None),
    ]


def test_views_and_copies_keep_it():
    ds = sf.convert({"v": VALUES, "steps/n": [[1, 2]] * len(VALUES)}, "out", features=WHOLE)
    assert sf.convert(ds.rename({"v": "w"}), "renamed").column("w").tolist() == VALUES
    assert sf.convert(ds, "shuffled", shuffle=True).schema["v"] == sf.Json()
    assert ds.select("v").windows(2)[1]["v"].tolist() == VALUES[1:3]
    assert ds.steps("steps").column("v").tolist() == [value for value in VALUES for _ in range(2)]
    assert ds.describe()["v"]["count"] == len(VALUES)


def test_a_transform_gets_objects_and_may_return_them():
    ds = sf.convert({"v": VALUES}, "out", features=WHOLE)
    wrap = lambda batch, rng: {"v": [{"inner": value} for value in batch["v"]]}  # noqa: E731
    assert sf.convert(ds, "wrapped", transform=wrap, features=WHOLE).column("v")[0] == {"inner": VALUES[0]}
    assert T.Decode("v", sf.Json())({"v": ['{"a": null}']})["v"].tolist() == [{"a": None}]


def test_the_advice_for_mixed_values_works(capsys):
    path = as_lines([[{"content": "hi"}], [{"content": [{"type": "text"}]}]])
    with pytest.raises(sf.SchemaError, match=r"features=\{'v': sf.Json\(\)\}"):
        sf.convert(path, "out")
    assert main(["convert", path, "out", "--feature", "v=Json()"]) == main(["inspect", "out"]) == 0
    assert sf.open("out")[1]["v"] == [{"content": [{"type": "text"}]}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([{"v": {1: "a"}}], "the key 1"),
        ([{"v": {b"a"}}], "holds a set"),
        ({"v": [np.datetime64("2020")]}, "holds a date"),
        ([{"v": json.loads("[" * 65 + "]" * 65)}], "more than 64 deep"),
        (pa.table({"v": ["plain words"]}), "is not JSON"),
    ],
)
def test_what_would_not_come_back_is_refused(source, message):
    with pytest.raises(sf.SchemaError, match=message):
        sf.convert(source, "out", features=WHOLE)


def test_a_conversions_transform_gets_it_whole_and_need_not_give_it_back():
    count = T.PerRecord(lambda record, rng: {"keys": len(record["v"])})
    for form in ("lines", "records"):
        ds = sf.convert(FORMS[form]([CALL]), "out", features=WHOLE, transform=count, overwrite=True)
        assert list(ds) == [{"keys": 3}]
