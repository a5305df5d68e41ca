"""CSV files through `sf.convert`: types, nulls, dialects, headers and messages."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import pickle
import random
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from table_columns import columns_of

import shardfeed as sf
from shardfeed._base.errors import UsageError
from shardfeed._sources.base import SourceContext
from shardfeed._sources.tables import csv_source

CLEAN = "id,name,zip,price,ok\n1,Zoë,00123,1234.5,true\n2,Bob Jr,90210,2.25,false\n3,Cy,10001,-3.75,true\n"
COLUMNS = {
    "id": [1, 2, 3],
    "name": ["Zoë", "Bob Jr", "Cy"],
    "zip": ["00123", "90210", "10001"],
    "price": [1234.5, 2.25, -3.75],
    "ok": [True, False, True],
}


@pytest.fixture
def convert(tmp_path):
    numbers = itertools.count()

    def run(content, file="t.csv", select=None, **options):
        path = tmp_path / file
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = sf.Csv(path, **options) if options else path
        return sf.convert(source, tmp_path / f"out{next(numbers)}", select=select)

    return run


@pytest.fixture
def read(convert):
    return lambda *arguments, **options: columns_of(convert(*arguments, **options))


@pytest.fixture
def small_sections(monkeypatch):
    monkeypatch.setattr(csv_source, "_section_bytes", lambda layout: 200)


def zipped(data):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", data)
    return stream.getvalue()


SAVED_AS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "spaces": CLEAN.replace(",", ", "),
    "aligned": CLEAN.replace(",", "  ,\t ").replace("\n", "  \n "),
    "quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spaces before quotes": '"' + CLEAN.rstrip().replace(",", '", "').replace("\n", '" \n"') + '"',
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n, ,\n"),
    "totals": CLEAN + "Total,,,1233.0,\n",
    "totals and notes": CLEAN + ",Total,,1233,\n,,,,\nSource: our own survey,,,,\nAll prices are net,,,,\n",
    "two files joined": CLEAN.replace("\n3,", "\n\ufeffid,name,zip,price,ok\n3,"),
    "title": "Sales, by customer\nExported 2024-01-31\n\n" + CLEAN,
    "padded title": "Sales,,,,\n,,,,\n" + CLEAN,
    "group names": "Customer,,,Order,\n" + CLEAN,
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "delimiter ends each line": CLEAN.replace("\n", ",\n"),
    "delimiter ends each row": CLEAN.replace("e\n", "e,\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, form):
    assert read(SAVED_AS[form], file="t.csv.zip" if form == "zip" else "t.csv") == COLUMNS


def test_the_format_is_found_by_content(read):
    assert read(gzip.compress(CLEAN.encode()), file="export") == COLUMNS


@pytest.mark.parametrize(
    ("last", "dtype", "value"),
    [
        ("7", "int64", 7),
        ("+7", "int64", 7),
        ("0.1", "float64", 0.1),
        ("1e3", "float64", 1000.0),
        ("-inf", "float64", -np.inf),
        ("9007199254740993", "int64", 2**53 + 1),
        ("18446744073709551615", "uint64", 2**64 - 1),
        ("18446744073709551616", str, "18446744073709551616"),
        ("00123", str, "00123"),
        ("+4915112345678", str, "+4915112345678"),
    ],
)
def test_the_last_row_decides_the_type_of_all(convert, small_sections, last, dtype, value):
    dataset = convert("a,b\n" + "1,x\n" * 500 + f"{last},x\n")
    assert dataset.schema["a"].dtype == dtype
    assert columns_of(dataset)["a"] == ["1" if dtype is str else 1] * 500 + [value]


@pytest.mark.parametrize("cell", ["oops", "0x1F", "1e999"])
def test_a_word_among_numbers_makes_text_and_is_named(read, small_sections, cell):
    with pytest.warns(sf.ShardfeedWarning, match=rf"line 303, column 2 \('b'\): '{cell}'"):
        assert read('a,b\n"x\ny",1\n' + "x,1\n" * 299 + f"x,{cell}\n")["b"] == ["1"] * 300 + [cell]


def test_large_integers_are_not_rounded_to_join_floats(read):
    assert read("a\n0.5\n9007199254740993\n")["a"] == ["0.5", "9007199254740993"]


@pytest.mark.parametrize("decimal", ".,")
def test_floats_keep_every_bit(read, decimal):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=2000) * 10.0 ** rng.integers(-30, 12, 2000)).tolist()
    assert read("a;b\n" + "".join(f"{value!r};1\n" for value in values).replace(".", decimal))["a"] == values


@pytest.mark.slow
def test_a_wide_table_gives_each_column_its_own_type(convert, small_sections):
    rows = [["1"] * 40 + ["0.5"] * 40 for _ in range(30)]
    rows[20][3], rows[21][5], rows[22][7], rows[23][50] = "2.5", "007", "", "NA"
    dataset = convert("\n".join(map(",".join, [[f"c{at}" for at in range(80)], *rows])))
    wanted = {f"c{at}": sf.Fixed("int64") if at < 40 else sf.Raw("float64", ()) for at in range(80)}
    wanted |= {"c3": sf.Raw("float64", ()), "c5": sf.Fixed("str"), "c7": sf.VarLen("int64")}
    assert dict(dataset.schema) == wanted | {"c50": sf.Raw("float64", (None,))}


def test_a_missing_cell_is_not_zero(read):
    content = "n,x,country\n0,0.0,NA\n,NA,\n-999,?,?\n"
    assert read(content) == {"n": [[0], [], [-999]], "x": [[0.0], [], []], "country": [["NA"], [], ["?"]]}
    assert read(content, missing=["?", -999])["n"] == [[0], [], []]
    assert read(content, missing="?")["country"] == [["NA"], [], []]
    assert read('a\n1\n""\n2\n') == {"a": [[1], [], [2]]}
    assert read("a,b\n1,2\n?,?\n", missing="?") == {"a": [[1], []], "b": [[2], []]}


def test_defaults_fill_and_take_the_columns_type(read):
    content = 'n,x,name,none,ok\n1,2,a,,true\n,,,,""\n'
    filled = {"n": [1, -1], "x": [2.0, 0.5], "name": ["a", ""], "none": [3, 3], "ok": [True, False]}
    assert read(content, defaults={"n": "-1", "x": "0.5", "name": "", "none": "3", "ok": "false"}) == filled
    assert read(content, defaults=[[-1], [0.5], [""], [3], [False]]) == filled
    with pytest.raises(sf.SchemaError, match=r"default 'many' does not fit the column 'n'.*--types"):
        read(content, defaults={"n": "many"})


def test_declared_types(convert):
    types = {"a": "str", "b": "uint8", "c": "float32", "d": bool, "e": "datetime64[D]", "f": "datetime64[s]"}
    content = (
        "a,b,c,d,e,f\n1,007,0.1,yes,2024-01-31,2024-01-31T01:00:00+01:00\n2,12.0,3,0,NA,2024-01-31T00:00Z\n"
    )
    batch = convert(content, types=types).read([0, 1])
    assert batch["a"].tolist() == ["1", "2"]
    assert batch["b"].dtype == np.uint8 and batch["b"].tolist() == [7, 12]
    assert batch["c"].tobytes() == np.array([0.1, 3], np.float32).tobytes()
    assert batch["d"].tolist() == [True, False]
    assert batch["e"].lengths.tolist() == [1, 0] and batch["e"].values[0] == np.datetime64("2024-01-31")
    assert (batch["f"] == np.datetime64("2024-01-31T00:00:00")).all()


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("int64", "1", "1.5"),
        ("int8", "1", "128"),
        ("uint16", "1", "-1"),
        ("float32", "1", "1e39"),
        ("float64", "1", "one"),
        ("bool", "1", "2"),
        ("datetime64[D]", "2024-01-31", "31/01/2024"),
    ],
)
def test_a_cell_that_misfits_its_declared_type_is_named(read, small_sections, dtype, good, bad):
    with pytest.raises(sf.SourceError, match=rf"t\.csv, line 203, column 2 \('b'\): '{bad}' does not fit"):
        read("a,b\r\n\r\n" + f"x,{good}\r\n" * 200 + f"x,{bad}\r\nx,{good}\r\n", types={"b": dtype})


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"1,2", r", column 3 \('c'\): the row has 2 cells, not 3"),
        (b"1,2,3,4", ", column 4: the row has 4 cells, not 3"),
        (b'1,2,"open', ": a quotation mark opens here and never closes"),
        (b'1,2,"a" b', ": a quotation mark opens here and closes before.*--quote"),
        (b"1,2,\xe9", ": the byte 0xE9.*--encoding"),
    ],
)
def test_a_bad_row_is_named(read, small_sections, pack, row, message):
    content = "Café\na,b,c\n".encode() + b'1,2,"x\ny"\n' * 150 + row + b"\n" + b"1,2,z\n" * 50
    with pytest.raises(sf.SourceError, match="line 303" + message):
        read(pack(content))


@pytest.mark.parametrize(
    ("content", "options", "point", "comma"),
    [
        ("a;b\n1.234;x\n12.500;y\n", {}, [1.234, 12.5], [1234, 12500]),
        ('a,b\n"1,234",x\n"12,500",y\n', {}, [1234, 12500], [1.234, 12.5]),
        ("a,b\n1.000,x\n12.000,y\n", {"types": {"a": "int32"}}, [1, 12], [1000, 12000]),
    ],
)
def test_an_ambiguous_mark_needs_decimal(read, content, options, point, comma):
    with pytest.raises(sf.SourceError, match=r"column 'a'.*--decimal"):
        read(content, **options)
    assert read(content, decimal=".", **options)["a"] == point
    assert read(content, decimal=",", **options)["a"] == comma


def test_other_columns_settle_an_ambiguous_mark(read):
    assert read("a;b\n1.234;0,5\n")["a"] == [1234]
    assert read("a;b\n1.234;0.5\n")["a"] == [1.234]
    assert read("a,b\n1.234,x\n")["a"] == [1.234]


@pytest.mark.parametrize(
    ("content", "message", "values"),
    [
        ('a,b\n"1,5",1\n"2,7",2\n', "--decimal", ["1,5", "2,7"]),
        ("a,b\n$5,1\n$2.50,2\n", "currency", ["$5", "$2.50"]),
    ],
)
def test_doubtful_content_is_kept_with_a_warning(read, content, message, values):
    with pytest.warns(sf.ShardfeedWarning, match=message):
        assert read(content)["a"] == values


def test_quotes(read):
    assert read('a,n\n" x, ""y"" ",1\n5" nail,2\n"\n,\n",3\n')["a"] == [' x, "y" ', '5" nail', "\n,\n"]
    assert read('a\tn\n"Hi" she said\t1\n', file="t.tsv")["a"] == ['"Hi" she said']
    assert read('a,n\n"open,1\n', quote="none")["a"] == ['"open']
    assert read("a  n\n x   1 \n", delimiter="space") == {"a": ["x"], "n": [1]}


def test_a_file_without_a_header_keeps_its_first_row(read):
    content = "39, State-gov\n50, Private\n"
    with pytest.warns(sf.ShardfeedWarning, match="line 1 looks like data.*--names"):
        assert read(content) == {"column_1": [39, 50], "column_2": ["State-gov", "Private"]}
    assert read(content, header=False)["column_1"] == [39, 50]
    assert read(content, names=["age", "work"])["age"] == [39, 50]
    assert read(content, names="age,work", header=True)["age"] == [50]
    assert read("Age,Work\n" + content, names=["age", "work"])["age"] == [39, 50]
    assert read("a note\n" + content, names=["age", "work"], skip_rows=1)["age"] == [39, 50]
    with pytest.raises(sf.SchemaError, match=r"line 1 has 1 cell.*--skip-rows"):
        read("a note\n" + content, names=["age", "work"])
    with pytest.raises(sf.SourceError, match=r"looks like a header.*--no-header"):
        read("years,job\n" + content, names=["age", "work"])


@pytest.mark.parametrize(
    "content", ["good,pos\nbad,neg\nfine,pos\n", "0,1\n0.5,0.7\n", "unknown,5\n1,2\n3,4\n"]
)
def test_an_unsure_header_must_be_settled(read, content):
    with pytest.raises(sf.SourceError, match=r"line 1 may be a header.*--no-header"):
        read(content)
    assert list(read(content, header=True)) == content.split("\n")[0].split(",")


def test_a_header_over_text_alone(read):
    assert read("text,label\ngood,pos\nbad,neg\n")["label"] == ["pos", "neg"]
    assert read("who,where\nAlice,Paris\nBob,Rome\n")["who"] == ["Alice", "Bob"]
    with pytest.warns(sf.ShardfeedWarning, match="taken for the header"):
        read("Alice,Paris\nBob,Rome\n")


def test_a_sparse_first_row_is_no_title(convert):
    with pytest.warns(sf.ShardfeedWarning, match="line 1 looks like data"):
        assert len(convert("x,1,,\n" + "x,1,y,2\n" * 3)) == 4
    with pytest.raises(sf.SourceError, match="line 1 may be a header"):
        convert("x,,,\n" + "x,1,y,2\n" * 3)


@pytest.mark.slow
def test_rows_longer_than_a_section(read):
    long = "word, " * 900_000
    assert read(f'"{long}",1\nb,2\n', names=["text", "n"]) == {"text": [long, "b"], "n": [1, 2]}


def test_names(read, convert):
    assert list(read(",a,,b\n0,1,2,3\n")) == ["index", "a", "column_3", "b"]
    with pytest.raises(sf.SchemaError, match="two columns are named 'a'"):
        read("a,a\n1,2\n")
    with pytest.raises(sf.SchemaError, match=r"--types.*Did you mean 'price'"):
        read(CLEAN, types={"Price": "float32"})
    assert read(CLEAN, select=["zip"]) == {"zip": COLUMNS["zip"]}
    assert len(convert("a,b\n")) == 0


def test_many_files_make_one_table(tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "part-2.csv").write_text("a,b\n1,x\n")
    (folder / "part-3.csv").write_text("")
    (folder / "part-10.csv.gz").write_bytes(gzip.compress(b"b,a\n,2.5\n"))
    assert columns_of(sf.convert(folder, tmp_path / "out")) == {"a": [1.0, 2.5], "b": [["x"], []]}
    (folder / "part-11.csv").write_text("a,c\n1,x\n")
    with pytest.raises(sf.SchemaError, match=r"part-11\.csv, line 1: expected the first file's header"):
        sf.convert(sf.Csv(folder), tmp_path / "other")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(CLEAN.encode() * 99)[:-12], "cut short"),
        (bytes(99), "not look like text"),
    ],
)
def test_a_file_that_is_no_table(read, content, message):
    with pytest.raises(sf.SourceError, match=message):
        read(content, decimal=".")


@pytest.mark.parametrize(
    "options",
    [{"names": ["a", "a"]}, {"header": 0}, {"decimal": ";"}, {"delimiter": "::"}, {"encoding": "x"},
     {"types": {"a": "complex64"}}, {"types": "int64"}, {"skip_rows": -1}, {"delimiter": '"'},
     {"skip_footer": -1}, {"sheet": 0}, {"formulas": True}],
)  # fmt: skip
def test_bad_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        sf.Csv("t.csv", **options)


@pytest.fixture
def awkward(tmp_path):
    """A file by Python's writer, whose cells are full of what could be taken for structure."""
    rng = random.Random(0)
    parts = ["a", "long enough for wide scans", "é", " ", ",", '"', "\n", "\r\n", "\r", "\0", ",,\n"]
    texts = ["".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(1500)]
    with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows([("n", "text"), *enumerate(texts)])
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((tmp_path / "t.csv").read_bytes()))
    return texts


@pytest.mark.slow
def test_threads_sections_and_compression_never_show(tmp_path, awkward, monkeypatch):
    outputs = []
    for file, threads, size in [("t.csv", 1, 10**6), ("t.csv", 4, 300), ("t.csv.gz", 3, 700)]:
        monkeypatch.setattr(csv_source, "_section_bytes", lambda layout, size=size: size)
        dest = tmp_path / f"out{threads}"
        dataset = sf.convert(tmp_path / file, dest, threads=threads, shard_bytes=20_000)
        assert columns_of(dataset) == {"n": list(range(1500)), "text": awkward}
        outputs.append([path.read_bytes() for path in sorted(dest.glob("*.tfrecord"))])
    assert len(outputs[0]) > 1 and outputs[0] == outputs[1] == outputs[2]


@pytest.mark.slow
@pytest.mark.parametrize("file", ["t.csv", "t.csv.gz"])
def test_a_pickled_source_gives_any_range(tmp_path, awkward, small_sections, file):
    source = sf.Csv(tmp_path / file).to_source(SourceContext(threads=2))
    for start, stop in [(700, 701), (701, 703), (703, 900), (0, 3), (1490, 1500), (5, 5)]:
        for one in (source, pickle.loads(pickle.dumps(source))):
            texts = [text for job in one.jobs(start, stop) for text in job().columns["text"].tolist()]
            assert texts == awkward[start:stop]
