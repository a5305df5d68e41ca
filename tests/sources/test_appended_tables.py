"""A table that is appended takes the types of the dataset."""

from datetime import date

import pandas as pd
import pytest
from table_columns import columns_of

import shardfeed as sf

SAVE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def add(tmp_path):
    def run(columns, form="csv", **options):
        SAVE[form](pd.DataFrame(columns, dtype=object), tmp_path / f"t.{form}")
        return sf.convert(tmp_path / f"t.{form}", tmp_path / "out", append=True, **options)

    return run


@pytest.mark.parametrize("form", SAVE)
def test_whole_numbers_codes_and_empty_columns(add, form):
    first = add({"price": [2.5, 3.25], "code": ["00123", "04000"], "age": [39, None], "n": [1, None]}, form)
    both = add({"price": [2, 7], "code": ["90210", "10001"], "age": [None, None], "n": [3, 4]}, form)
    assert both.schema == first.schema
    assert columns_of(both) == {
        "price": [2.5, 3.25, 2, 7],
        "code": ["00123", "04000", "90210", "10001"],
        "age": [[39], [], [], []],
        "n": [[1], [], [3], [4]],
    }


@pytest.mark.parametrize("form", ["csv", "xlsx", "jsonl"])
def test_casts_and_classes_need_not_be_given_again(add, form):
    columns = {"x": [0.5, 0.1], "n": [1, 2], "pet": ["dog", "cat"]}
    first = add(columns, form, cast={"x": "float32", "n": "int8"}, class_names={"pet": ["cat", "dog"]})
    both = add({name: values[::-1] for name, values in columns.items()}, form)
    assert both.schema == first.schema
    assert columns_of(both) == {name: values + values[::-1] for name, values in columns_of(first).items()}


def test_declared_types_need_not_be_given_again(tmp_path):
    (tmp_path / "t.csv").write_text("day,ok,n\n2024-01-31,yes,12.0\n")
    types = {"day": "datetime64[D]", "ok": "bool", "n": "int16"}
    sf.convert(sf.Csv(tmp_path / "t.csv", types=types), tmp_path / "out")
    (tmp_path / "t.csv").write_text("day,ok,n\n2024-02-01,no,13.0\n")
    both = columns_of(sf.convert(tmp_path / "t.csv", tmp_path / "out", append=True))
    assert both == {"day": [date(2024, 1, 31), date(2024, 2, 1)], "ok": [True, False], "n": [12, 13]}


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize(("old", "new"), [(90210, "00123"), (1, 2.5), (0.5, str(2**53 + 1)), (1, "many")])
def test_a_cell_that_would_change_is_refused(add, tmp_path, form, old, new):
    add({"a": [old, old]}, form)
    with pytest.raises(sf.SourceError, match=rf"(line|row) 4, .*{new}'? does not fit.*in the dataset"):
        add({"a": [old, old, new]}, form)
    assert len(sf.open(tmp_path / "out")) == 2


def test_a_typed_number_that_would_change_is_refused(add):
    add({"a": [0.5]}, "parquet")
    with pytest.raises(sf.SchemaError, match=r"'a'.*float64"):
        add({"a": [2**53 + 1]}, "parquet")
