"""Totals and notes below a table."""

import gzip
import re

import pytest
from table_columns import converted

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._sources.tables import csv_source

SHOPS = "shop,staff,sales\n" + "".join(f"shop {n},20,{n}.5\n" for n in range(100))
SALES = [n + 0.5 for n in range(100)]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return converted(sf.Csv(tmp_path / "t.csv", **options), tmp_path)

    return run


@pytest.mark.parametrize("section_bytes", [100, 10**6])
@pytest.mark.parametrize(
    "footer",
    [
        "Total,2000,5000\n",
        "TOTAL:,,5000.0",
        '\nGrand Total,"2,000","$5,000.00"\n\n',
        "Total,2000,50\n",
        "Gesamt,2000,5000\n",
        ",2000,5000\n",
        "Total,2000,5000\n\nSource: a survey\nAll figures are net\n",
        ",,\n* provisional,,\n",
    ],
)
def test_a_footer_is_left_out(read, monkeypatch, footer, section_bytes):
    monkeypatch.setattr(csv_source, "_section_bytes", lambda layout: section_bytes)
    columns = read(SHOPS + footer)
    assert columns["sales"] == SALES and columns["staff"] == [20] * 100


def test_totals_as_a_german_sheet_saves_them(read):
    content = SHOPS.replace(",", ";").replace(".", ",") + "Summe;2.000;5.000,00\n"
    assert read(gzip.compress(content.encode("utf-16")))["sales"] == SALES


def test_the_label_of_the_totals_does_not_make_a_column_text(read):
    assert read("year,n\n2020,1\n2021,2\nTotal,3\n") == {"year": [2020, 2021], "n": [1, 2]}


def test_totals_of_numbers_with_both_signs(read):
    assert read("shop,a,b\nv,5,1\nw,-3,2\nx,4,-3\ny,9,4\nz,1,7\n,16,11\n")["shop"] == list("vwxyz")


def test_rows_below_the_totals_are_left_to_the_user(read):
    content = SHOPS + "Total,2000,5000\nAverage,20,50\n"
    with pytest.raises(sf.SourceError, match=r"line 102 may be a row of totals.*skip_footer=2"):
        read(content)
    assert read(content, skip_footer=2)["sales"] == SALES


def test_each_file_may_end_in_totals(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(SHOPS + "Total,2000,5000\n")
    assert converted(tmp_path / "*.csv", tmp_path)["sales"] == SALES * 2


@pytest.mark.parametrize("row", ["Total,7,1.5", "All shops,,5000", "0,2000,5000"])
def test_one_sign_of_totals_is_left_to_the_user(read, row):
    with pytest.raises(
        sf.SourceError, match=r"line 102 may be a row of totals.*skip_footer=1.*skip_footer=0"
    ):
        read(SHOPS + row)
    assert read(SHOPS + row, skip_footer=1)["sales"] == SALES
    assert len(read(SHOPS + row, skip_footer=0)["sales"]) == 101


@pytest.mark.parametrize(
    "content",
    [
        "item,n,m\na,1,10\nb,2,20\nc,3,30\n",
        "sex,n\n" + ("Total,31\n" + "Other,1\n" * 30) * 2 + "Total,60\n",
        "film,year,n\nAlien,1979,1\nHeat,1995,4\nTotal Recall,1990,6\nUp,2009,2\n",
        SHOPS + "the largest,9000,90000\n",
        SHOPS + "\nnew shop,,\n",
    ],
    ids=["short", "category", "title", "large", "empty"],
)
def test_a_last_row_of_data_stays(read, content):
    assert len(next(iter(read(content).values()))) == len(content.replace("\n\n", "\n").splitlines()) - 1


def test_a_note_that_is_not_set_off_is_mentioned(read):
    with pytest.warns(sf.ShardfeedWarning, match="line 102 looks like a note.*skip_footer=1"):
        read(SHOPS + "Source: a survey,,\n")
    assert read(SHOPS + "Source: a survey,,\n", skip_footer=1)["sales"] == SALES


def saved(path, content):
    if path.suffix == ".csv":
        path.write_text(content)
        return path
    book = pytest.importorskip("openpyxl").Workbook()
    for line in content.splitlines():
        book.active.append([float(cell) if cell[:1].isdigit() else cell for cell in line.split(",")])
    book.save(path)
    return path


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_the_summary_accounts_for_titles_totals_and_notes(tmp_path, capsys, kind):
    path = saved(tmp_path / f"t.{kind}", f"Sales\n{SHOPS}Total,2000,5000\n\nSource: a survey\n")
    said = (
        r" 1, a title: Sales.\n.* 103, a row of totals: Total, 2000, 5000.\n.* 105, a note: Source: a survey"
    )
    assert main(["convert", str(path), str(tmp_path / "a")]) == 0
    assert re.search(said, capsys.readouterr().out)
    assert len(sf.convert(path, tmp_path / "b", progress=True)) == 100
    assert re.search(said, capsys.readouterr().err)


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("label", ["Subtotal,", ",total", "East Total,", "total East,"])
def test_subtotals_stop_a_conversion(tmp_path, kind, label):
    group = f"East,a,1.5\nEast,b,2\n{label},3.5\n"
    path = saved(tmp_path / f"t.{kind}", f"region,shop,sales\n{group * 2}West,c,4\n")
    with pytest.raises(sf.SourceError, match=r" 4 is a subtotal of the 2 rows above.*subtotals='keep'"):
        converted(path, tmp_path)
    assert converted(sf.Csv(path, subtotals="keep"), tmp_path)["sales"] == [1.5, 2, 3.5] * 2 + [4]


def test_totals_above_their_rows_stop_a_conversion(read):
    content = SHOPS.replace("\n", "\nTotal,2000,5000\n", 1)
    with pytest.raises(sf.SourceError, match="line 2 is a subtotal of the 100 rows below"):
        read(content)
    assert read(content, subtotals="keep")["sales"] == [5000, *SALES]
