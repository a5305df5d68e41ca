"""Tables that were saved as one JSON object."""

import json

import pandas as pd
import pytest
from table_columns import converted

import shardfeed as sf

COLUMNS = {"seconds": [0.5, 1.5, 2.5], "text": ["é", "b", "c"]}
ROWS = pd.DataFrame(COLUMNS).to_dict("records")
IDS = ["clip_a", "clip_b", "clip_c"]


@pytest.fixture
def read(tmp_path):
    def run(*documents, encoding="utf-8", **options):
        paths = [tmp_path / f"t{number}.json" for number in range(len(documents))]
        for path, document in zip(paths, documents, strict=True):
            text = document if isinstance(document, str) else json.dumps(document, indent=2)
            path.write_text(text, encoding, newline="\r\n")
        return converted(paths, tmp_path, **options)

    return run


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_what_pandas_saves(read, orient, indent):
    assert read(pd.DataFrame(COLUMNS).to_json(orient=orient, indent=indent)) == COLUMNS
    assert read(pd.DataFrame(COLUMNS, IDS).to_json(orient=orient, indent=indent)) == {"key": IDS} | COLUMNS


def test_a_table_with_its_schema(read):
    assert read(pd.DataFrame(COLUMNS).to_json(orient="table", index=False)) == COLUMNS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_columns_as_lists(read, encoding):
    assert read(COLUMNS, encoding=encoding) == COLUMNS


def test_rows_by_id_may_lack_fields_and_fill_several_files(read):
    assert read({"a": {"x": 1, "key": 5}, "b": {"x": 2}}) == {
        "_key": ["a", "b"],
        "x": [1, 2],
        "key": [[5], []],
    }
    assert read({"a": {"x": 1}, "b": None, "c": {"x": 2}}) == {"key": ["a", "b", "c"], "x": [[1], [], [2]]}
    assert read({"x": {"0": 1, "1": 2}, "y": {"0": "a"}}) == {"x": [1, 2], "y": [["a"], []]}
    rows = dict(zip(IDS, ROWS, strict=True))
    assert read(rows, {f"more_{key}": row for key, row in rows.items()})["text"] == COLUMNS["text"] * 2


def test_a_mapping_gives_keys_and_values(read):
    assert read({"a.jpg": "cat", "b.jpg": "dog"}) == {"key": ["a.jpg", "b.jpg"], "value": ["cat", "dog"]}
    assert read({"7": [1, 2], "9": [3, 4]}) == {"key": ["7", "9"], "value": [[1, 2], [3, 4]]}


def test_rows_under_a_key_keep_what_stands_beside_them(read):
    assert read({"version": 1, "rows": ROWS}) == COLUMNS | {"version": [1, 1, 1]}
    assert read({"v": 1, "clips": dict(zip(IDS, ROWS, strict=True))}) == {"key": IDS, **COLUMNS, "v": [1] * 3}
    assert read({"data": COLUMNS}) == COLUMNS
    assert read('{"rows": [\n{"n": 1},\n{"n": 2}\n]}') == {"n": [1, 2]}


@pytest.mark.parametrize(
    "beside", [{"test": ROWS}, {"labels": [0, 1, 0]}, {"text": "x"}, {"about": "x" * 2000}]
)
def test_more_than_one_table_is_refused(read, tmp_path, beside):
    with pytest.raises(sf.SourceError, match=r"not one table.*\.jsonl"):
        read({"train": ROWS} | beside)
    (tmp_path / "t.jsonl").write_text(json.dumps({"train": ROWS} | beside))
    assert converted(tmp_path / "t.jsonl", tmp_path)["train/text"] == [COLUMNS["text"]]


def test_a_grid_of_one_kind_is_read_along_its_longer_side(read):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [4, 5, 6]}, IDS)
    for orient, taken in (("columns", "column"), ("index", "row")):
        with pytest.warns(sf.ShardfeedWarning, match=f"taken for a {taken}") as caught:
            assert read(frame.to_json(orient=orient)) == {"key": IDS, "x": [1, 2, 3], "y": [4, 5, 6]}
        assert len(caught) == 1


def test_files_that_share_their_keys_are_records(read):
    assert read(*ROWS) == COLUMNS
    assert read(ROWS[0]) == {"seconds": [0.5], "text": ["é"]}
    assert read(COLUMNS, COLUMNS) == {name: [values] * 2 for name, values in COLUMNS.items()}
    assert read(*[pd.DataFrame(COLUMNS).to_json()] * 2)["text"] == COLUMNS["text"] * 2
    with pytest.warns(sf.ShardfeedWarning, match="each becomes one record"):
        assert read({"rows": ROWS}, {"rows": ROWS})["rows/text"] == [COLUMNS["text"]] * 2


def test_a_key_that_is_kept_whole_makes_the_object_a_record(read):
    assert read({"rows": ROWS}, features={"rows": sf.Json()}) == {"rows": [ROWS]}
