"""Excel workbooks, as openpyxl, XlsxWriter and pandas write them."""

import datetime
import pickle
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from table_columns import columns_of, converted

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._sources.base import SourceContext
from shardfeed._sources.tables import sheet_table

openpyxl = pytest.importorskip("openpyxl")
xlsxwriter = pytest.importorskip("xlsxwriter")

DAY, MOMENT = datetime.datetime(2024, 1, 31), datetime.datetime(2024, 2, 1, 12, 30, 5)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    monkeypatch.setattr(sheet_table, "_BLOCK_ROWS", 16)
    monkeypatch.chdir(tmp_path)


def save(rows=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in (sheets or {"Sheet": rows}).items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for line in lines:
            sheet.append(line)
    book.save("t.xlsx")
    return "t.xlsx"


def read(rows=None, select=None, **options):
    return converted(sf.Csv("t.xlsx" if rows is None else save(rows), **options), ".", select=select)


def test_cells_keep_their_types():
    columns = {
        "name": ['Zoë; "Z"\nB', "Bob"],
        "zip": ["10001", "90210"],
        "count": [1, 2**53],
        "price": [2, 1.234],
        "ok": [True, False],
        "day": [DAY, DAY],
        "moment": [DAY, MOMENT],
        "clock": [datetime.time(0, 1), datetime.timedelta(hours=30)],
    }
    dataset = sf.convert(
        save([["Sales, 2024"], [], list(columns), *zip(*columns.values(), strict=True)]), "out"
    )
    clock = [datetime.timedelta(minutes=1), datetime.timedelta(hours=30)]
    assert columns_of(dataset) == columns | {"day": [DAY.date()] * 2, "clock": clock}
    assert (dataset.schema["count"].dtype, dataset.schema["price"].dtype) == ("int64", "float64")


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_what_pandas_saves_comes_back(engine):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"n": random.integers(-9, 9, 99), "x": random.normal(size=99).round(9)})
    frame["text"] = random.choice(["a\tb", "007", "1,5", "é"], 99)
    frame.to_excel("t.xlsx", engine=engine, startrow=2)
    assert read() == {"index": list(range(99))} | frame.to_dict("list")


def test_text_among_other_cells_is_read_as_csv_is():
    rows = [
        ["n", "x", "day", "ok"],
        [1, 1, DAY, True],
        ["2", "0.5", "N/A", "false"],
        ["NA", "#DIV/0!", DAY, True],
    ]
    days = [[DAY.date()], [], [DAY.date()]]
    assert read(rows) == {"n": [[1], [2], []], "x": [[1], [0.5], []], "day": days, "ok": [True, False, True]}
    assert read([["zip", "n"], [90210, 1], ["00123", 2]])["zip"] == ["90210", "00123"]
    for value, text in ((2.5, "2.5"), (DAY, "2024-01-31")):
        with pytest.warns(sf.ShardfeedWarning, match=r"row 4, column 'x': '-' is unlike.*--missing"):
            assert read([["x"], [value], [value], ["-"]])["x"] == [text, text, "-"]
        assert read(missing="-")["x"][2] == []


def test_decimal_is_for_text_alone():
    rows = [["typed", "measured", "both"], ["1,5", 1.234, 1.234], ["2,25", 2.345, "1.234,5"]]
    assert read(rows, decimal=",") == {
        "typed": [1.5, 2.25],
        "measured": [1.234, 2.345],
        "both": [1.234, 1234.5],
    }


def test_types_defaults_and_missing():
    rows = [["a", "b", "c", "d", "e"], [1, "007", DAY, -999, None], [2.5, 8, MOMENT, 1, None]]
    types = {"a": "float32", "b": "uint8", "c": "str"}
    assert read(rows, types=types, missing=-999, defaults={"d": 0, "e": 5}) == {
        "a": [1, 2.5],
        "b": [7, 8],
        "c": ["2024-01-31", "2024-02-01 12:30:05"],
        "d": [0, 1],
        "e": [5, 5],
    }
    for name, dtype, row in [
        ("a", "int64", 3),
        ("c", "datetime64[D]", 3),
        ("d", "uint8", 2),
        ("c", "int64", 2),
    ]:
        with pytest.raises(sf.SourceError, match=rf"'Sheet', row {row}, column '{name}': .* does not fit"):
            read(types={name: dtype})


def test_several_sheets_need_a_choice():
    rows = [["id", "amount"], [1, 1.5], [2, 3]]
    save(Jan=rows, Empty=[], Feb=[["February"], [], *(row[::-1] for row in rows)], Hidden=[["a"], [1]])
    with pytest.raises(sf.SourceError, match=r"2 sheets: 'Jan', 'Feb'.*--sheet.*'all'"):
        read()
    assert read(sheet="all") == read(sheet=["Feb", "Jan"]) == {"id": [1, 2] * 2, "amount": [1.5, 3] * 2}
    assert read(sheet="Hidden") == {"a": [1]}
    with pytest.raises(sf.SourceError, match=r"no sheet 'Mar'.*Jan, Empty"):
        read(sheet="Mar")
    with pytest.raises(sf.SchemaError, match="sheet 'Hidden', row 1: expected"):
        read(sheet=["Jan", "Hidden"])
    assert main(["convert", "t.xlsx", "cli", "--sheet", "Jan", "--sheet", "Feb", "--skip-footer", "1"]) == 0
    assert columns_of(sf.open("cli"))["id"] == [1, 1]


def test_formulas_without_results_stop_it():
    rows = [["n", "twice"], [1, "=A2*2"], [2, "=A3*2"]]
    with pytest.raises(sf.SourceError, match=r"row 2, column 'twice': .*no result.*--select.*--formulas"):
        read(rows)
    assert read(select=["n"]) == {"n": [1, 2]}
    assert read(formulas="saved") == {"n": [1, 2], "twice": [[], []]}


def save_formulas(results):
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["n", "twice"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row - 1)
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, *result)


def rewrite(pattern, replacement):
    with zipfile.ZipFile("t.xlsx") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(re.search(pattern, data) for data in members.values())
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, data in members.items():
            archive.writestr(name, re.sub(pattern, replacement, data))


def test_zeros_in_place_of_results_stop_it_too():
    save_formulas([(), ()])
    with pytest.raises(sf.SourceError, match="0 for a result"):
        read()
    rewrite(rb' fullCalcOnLoad="1"', b"")  # As a spreadsheet saves it, having calculated.
    assert read()["twice"] == [0, 0]
    save_formulas([(0,), (2,), (4,)])
    assert read()["twice"] == [0, 2, 4]
    rewrite(rb'<c r="B4">(<f>.*?</f>)<v>4</v>', rb'<c r="B4" t="str">\1<v></v>')
    assert read()["twice"] == [[0], [2], []]


def test_an_escaped_line_break():
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["text", "one\r\ntwo", "a_x0041_b"])
    assert read() == {"text": ["one\r\ntwo", "a_x0041_b"]}


def test_remarks_blank_rows_and_totals():
    rows = [["id", "value"], *([n, 2 * n, *["check"] * (n == 150)] for n in range(200))]
    columns = read([*rows[:50], [], rows[0], *rows[50:], ["Total", 39_800], [], ["Source: a survey"]])
    assert columns["id"] == list(range(200)) and columns["column_3"][149:151] == [[], ["check"]]
    texts = [*["It was short."] * 8, "thanks", *["It was long."] * 8]
    assert read([["text"], *([text] for text in texts[:8]), [], *([text] for text in texts[8:])]) == {
        "text": texts
    }


def test_a_far_cell_makes_one_column_and_one_row():
    book = openpyxl.Workbook()
    for cell, value in {"A1": "id", "XFD1": "note", "A2": 1, "XFD2": "x", "A1048576": 2}.items():
        book.active[cell] = value
    book.save("t.xlsx")
    assert read() == {"id": [1, 2], "note": [["x"], []]}


def test_a_sheet_that_understates_its_size():
    whole = read([["a", "b", "c"], [1, 2, 3], [4, 5, 6]])
    rewrite(rb'ref="A1:C3"', b'ref="A1:B2"')
    assert read() == whole == {"a": [1, 4], "b": [2, 5], "c": [3, 6]}


def test_a_pickled_source_gives_any_range():
    source = sf.Csv(save([["n"], *([n] for n in range(99))])).to_source(SourceContext())
    jobs = pickle.loads(pickle.dumps(source)).jobs(10, 90)
    assert [n for job in jobs for n in job().columns["n"]] == list(range(10, 90))


def test_a_table_of_labels(tmp_path):
    Image.new("RGB", (2, 2)).save("a.jpg")
    dataset = sf.convert(sf.ImageFolder(save([["file", "label"], [], ["a.jpg", "cat"]])), "out")
    assert (dataset[0]["path"], dataset.class_names["label"]) == ("a.jpg", ["cat"])


def test_what_is_no_workbook(tmp_path):
    with pytest.raises(sf.SourceError, match="is empty"):
        read([])
    (tmp_path / "t.csv").write_text("a\n1\n")
    with pytest.raises(sf.SourceError, match="cannot make one table"):
        converted(sf.Csv(["t.csv", "t.xlsx"]), ".")
    (tmp_path / "t.xlsx").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(sf.SourceError, match="as an Excel workbook"):
        read()
