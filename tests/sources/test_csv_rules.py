"""The rules for encodings, titles and headers that docs/reference/tables.md states, and that their advice works."""

# ruff: noqa: RUF001

import itertools
import zipfile

import numpy as np
import pytest
from PIL import Image

import shardfeed as sf


@pytest.fixture
def read(tmp_path):
    numbers = itertools.count()

    def run(content, file="t.csv", **options):
        path = tmp_path / file
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        dataset = sf.convert(sf.Csv(path, **options) if options else path, tmp_path / f"out{next(numbers)}")
        return {name: column.tolist() for name, column in dataset.read(np.arange(len(dataset))).items()}

    return run


def table(words):
    return "name,n\n" + "".join(f"{word},1234.5\n" for word in words)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "crème brûlée|Hélène|à côté"),
        ("cp1252", "Müller|Größe|„Spaß“"),
        ("cp1252", "it’s £5|12 °C"),
        ("cp1252", "from £5|to £12"),
        ("cp1250", "Łódź|Wrocław|Gdańsk"),
        ("cp1254", "Işık Doğan|Ayşe Yılmaz|Çağrı Şahin"),
        ("cp1251", "кошка|собака"),
        ("cp1253", "Αθήνα|Πάτρα"),
        ("cp1255", "שלום|חתול|ירושלים"),
        ("cp874", "สวัสดี|กรุงเทพ"),
        ("gb18030", "北京|上海市|你好世界"),
        ("cp949", "고양이|서울|똠방각하"),
        ("cp950", "台北|高雄市"),
        ("cp932", "東京表示|さくら①"),
    ],
)
def test_a_code_page_is_found_however_late_it_shows_and_is_named(read, encoding, words):
    first, *others = words.split("|")
    words = [*["plain"] * 8000, first, *["plain"] * 8000, *others]
    content = table(words).encode(encoding)
    with pytest.warns(sf.ShardfeedWarning, match=f"read as {encoding}, .*encoding='{encoding}'") as caught:
        assert read(content)["name"] == words
    (warning,) = caught
    assert next(word for word in first.split() if not word.isascii()) in str(warning.message)
    assert read(content, encoding=encoding)["name"] == words


def test_text_that_starts_as_utf8_must_go_on_so(read):
    with pytest.raises(sf.SourceError, match=r"line 8,003: the byte 0xE9 .* not all utf-8"):
        read(table(["café", *["plain"] * 8000]).encode() + "café,1\n".encode("cp1252"))


def test_a_code_page_that_utf8_was_added_to_is_named(read):
    with pytest.warns(sf.ShardfeedWarning, match="is not UTF-8, and is read as"):
        read(table(["café", "thé"]).encode("cp1252") + "José,1\n".encode())


@pytest.mark.parametrize("word", ["é", "Ã©", "😀", "pаypal", "ש"])
def test_utf8_is_never_taken_for_anything_else(read, word):
    for spare in range(3):  # Its first byte ends a block, or nearly.
        words = ["x" * (65536 - len(table([""])) - 1 - spare), word]
        assert read(table(words))["name"] == words


def test_a_byte_order_mark_overrides_the_option(read):
    for encoding in ("utf-8-sig", "utf-16"):
        assert read(table(["é"]).encode(encoding), encoding="cp1252")["name"] == ["é"]


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("options", [{}, {"header": True}, {"skip_rows": 4}])
def test_a_world_bank_download(read, saved_again, options):
    rows = [["Data Source", "World Development Indicators"], [], ["Last Updated Date", "2018-01-25"], []]
    rows += [["Country Name", "Indicator Name", *range(1960, 1966)]]
    rows += [[f"Land {n}", "Population, total", "", "" if n % 3 else 7, *range(n, n + 4)] for n in range(9)]
    rows = [row + [""] * (8 - len(row)) for row in rows] if saved_again else rows
    lines = ("".join(f'"{cell}",' if cell != "" else "," for cell in row) for row in rows)
    columns = read("\ufeff" + "\r\n".join(lines), **options)
    assert list(columns) == ["Country Name", "Indicator Name", *map(str, range(1960, 1966))]
    assert columns["1962"] == list(range(9))


@pytest.mark.parametrize("years", ["2019,2020", "2020,2010", "1990,1995", "1/22/20,1/23/20"])
def test_years_are_headings_unless_years_stand_below(read, years):
    assert list(read(f"Land,{years}\nA,1.5,2\nB,3,4\n")) == ["Land", *years.split(",")]
    with pytest.warns(sf.ShardfeedWarning, match="line 1 looks like data"):
        assert read("A,1990,1995\nB,2001,2003\nC,1984,1999\n")["column_1"] == ["A", "B", "C"]


@pytest.mark.parametrize("options", [{}, {"header": True}])
def test_a_header_with_a_gap_is_no_title(read, options):
    columns = read("name,city,\nAnn,Lyon,call back\n" + "Bob,Rome,\nCy,Oslo,\n", **options)
    assert columns["name"] == ["Ann", "Bob", "Cy"] and columns["column_3"][0] == ["call back"]
    assert read("text,,\nhello there,x,y\nbye now,,\nsee you,,\n", **options)["text"][0] == "hello there"
    assert read("name,,city\nAnn,x,Lyon\nBob,y,Rome\n", **options)["name"] == ["Ann", "Bob"]
    assert read("Title,,,\n,a,,b\n0,1,,3\n1,1,2,3\n2,1,2,3\n", **options)["b"] == [3, 3, 3]


@pytest.mark.parametrize("title", ["Report\n", "Report,,\n", "Source,Survey,\nDate,2024-01-31,\n,,\n"])
def test_a_title_above_a_table_that_is_mostly_empty(read, title):
    assert read(title + "n,Notes,More\n559,,\n310,,\n7,a,\n")["n"] == [559, 310, 7]


def test_a_doubtful_title_is_mentioned(read):
    with pytest.warns(sf.ShardfeedWarning, match="line 6 is taken for the header"):
        read("a,b\n1,2\n1,5\n1,7\n\nc,d,e\n3,4,9\n3,4,9\n")
    with pytest.warns(sf.ShardfeedWarning, match="line 2 is taken for the header.*--skip-rows"):
        assert list(read("time,,speed\ns,x,kmh\n1,2,3\n4,5,6\n")) == ["s", "x", "kmh"]
    with pytest.warns(sf.ShardfeedWarning, match="line 1 is taken for the header.*--skip-rows"):
        read("Sales,,\n7,2,3\n4,5,6\n")
    assert read("Sales,,\n7,2,3\n4,5,6\n", skip_rows=1, header=False)["column_1"] == [7, 4]
    with pytest.raises(sf.SourceError, match="line 2 may be a header"):
        read("Title\n0,1,2\n.5,.6,.7\n")
    assert read("Title\n0,1,2\n.5,.6,.7\n", header=True) == {"0": [0.5], "1": [0.6], "2": [0.7]}


def test_a_header_below_a_title_of_its_own_width_is_mentioned(read):
    content = "Source,Survey\nBy,Ann\n\nname,city\nBob,Rome\nCy,Oslo\n"
    with pytest.warns(sf.ShardfeedWarning, match="line 1 is taken for the header.*--skip-rows"):
        read(content)
    assert read(content, skip_rows=3) == {"name": ["Bob", "Cy"], "city": ["Rome", "Oslo"]}


def test_row_names_as_r_writes_them(read):
    content = '"s1"\t"s2"\n"g0"\t0.5\t1\n"g1"\t1.5\t2\n'
    assert read(content, "t.tsv") == {"index": ["g0", "g1"], "s1": [0.5, 1.5], "s2": [1, 2]}
    assert read(content, names=["gene", "a", "b"], header=True)["gene"] == ["g0", "g1"]
    assert read(content, names=["gene", "a", "b"], header=False, skip_rows=1)["a"] == [0.5, 1.5]


def test_delimiters_that_fit_equally(read):
    assert read("1,red;blue\n2,red;green\n", names=["id", "tags"])["tags"] == ["red;blue", "red;green"]
    assert read("1,5;2,5\n3,5;4,5\n", names=["a", "b"])["a"] == [1.5, 3.5]
    with pytest.warns(sf.ShardfeedWarning, match="fits as well.*--delimiter"):
        read("a,b;c\nd,e;f\n", names=["x", "y"])
    with pytest.warns(sf.ShardfeedWarning, match="delimiter='space'"):
        read("x y\n1 1.5\n2 2.5\n", header=True)
    assert read("x y \n1 1.5 \n2 2.5 \n", delimiter="space") == {"x": [1, 2], "y": [1.5, 2.5]}


def test_a_title_does_not_choose_the_delimiter(read):
    assert read("Prices, in euros\nitem;n;price\n" + "tea;2;1,5\n" * 9)["price"] == [1.5] * 9


def test_stray_quotes_do_not_swallow_rows(read):
    content = 'id\ttext\n1\t"It starts\n2\tplain\n3\tand ends"\n'
    with pytest.raises(sf.SourceError, match=r"line 2: .*3 lines.*--quote"):
        read(content, "t.tsv")
    assert read(content, quote="none")["id"] == [1, 2, 3]
    assert read(content, quote='"')["id"] == [1]


def test_numbers_never_turn_to_text_without_a_word(read):
    assert read("year,n\nNull,0\n1900,1\nN/a,2\n")["year"] == [[], [1900], []]
    assert read("x,n\n#DIV/0!,0\n0.5,1\n")["x"] == [[], [0.5]]
    dashes = "x,n\n" + "-,1\n-,1\n0.5,1\n" * 3
    with pytest.warns(sf.ShardfeedWarning, match="'-' is unlike.*--missing"):
        read(dashes)
    assert read(dashes, missing="-")["x"][:3] == [[], [], [0.5]]
    spaced = "x;n\n1 000,50;1\n12 345,25;2\n"
    with pytest.warns(sf.ShardfeedWarning, match="spaces between thousands"):
        read(spaced)
    assert read(spaced, types={"x": "float64"})["x"] == [1000.5, 12345.25]
    assert read("y,id\n1,12345e03\n0,12345000\n")["id"] == ["12345e03", "12345000"]


@pytest.mark.parametrize(
    "cells",
    [
        ["113803", "A/5 21171", "17599", "PC 17599", "373450"],
        ["12", "12a", "7", "9", "3b"],
        ["Paris", "1984", "Rome"],
    ],
)
def test_text_with_some_numbers_is_plain_text(read, cells):
    assert read("answer,n\n" + "".join(f"{cell},1\n" for cell in cells * 9))["answer"] == cells * 9


def test_a_few_slips_among_many_numbers_are_mentioned(read):
    with pytest.warns(sf.ShardfeedWarning, match="line 102.*'4o' is unlike"):
        read("a,n\n" + "1,1\n" * 100 + "4o,1\nn.a.,1\n")


SENTENCES = [f"Is this question {n}?,It is answer {n}." for n in range(40)]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Question,Answer", SENTENCES),
        ("sentence1,sentence2", SENTENCES),
        ("Source Text,Target Text", SENTENCES),
        ("frage_de,antwort_de", SENTENCES),
        ("v1,v2", SENTENCES),
        ("instruction,response", SENTENCES),
        ("tier,art", ["Rex,Hund", "Tom,Katze", "Max,Hund", "Leo,Katze"]),
        ("question,answer", ["cat,chat", "dog,chien", "cow,vache"]),
        ("City,Country", ["Lyon,France", "Rome,Italy"]),
        ("First Name,Last Name", ["Ann,Lee", "Bob,Ray"]),
        ("Photo,Breed", ["a.jpg,Pug", "b.jpg,Husky"]),
        ("city,country", ["Lyon,France", "Rome,Italy"]),
        ("Name,City", ["Ann,Lyon", "Bob,Rome"]),
    ],
)
def test_a_header_over_text_is_known_by_its_words_or_its_form(read, header, rows):
    columns = read("\n".join([header, *rows]))
    assert ",".join(columns) == header and list(map(",".join, zip(*columns.values(), strict=True))) == rows


@pytest.mark.parametrize(
    ("first", "rows"),
    [
        ("Where is the city,It is in the north", SENTENCES),
        ("Your name,My answer", SENTENCES),
        ("Kansas City,Big Country", [f"Town {n},Land {n}" for n in range(40)]),
        ("hello,greeting", SENTENCES),
        ("Hello,Bonjour", SENTENCES),
        ("What is your name,question", ["I am here.,statement", "Go away!,order"]),
        ("hello,greeting", [f"what is the time in town {n},{['ask', 'tell'][n % 2]}" for n in range(40)]),
        ("cat,animal", ["rose,plant", "oak,plant", "tin,metal", "iron,metal"]),
    ],
)
def test_a_first_row_of_text_like_the_rest_is_not_lost_in_silence(read, first, rows):
    content = "\n".join([first, *rows])
    with pytest.warns(sf.ShardfeedWarning, match="could be data.*--no-header"):
        read(content)
    assert len(read(content, header=False)["column_1"]) == len(rows) + 1


def test_a_missing_mark_in_the_first_row_does_not_make_it_a_header(read):
    with pytest.raises(sf.SourceError, match="line 1 may be a header"):
        read("Ann,unknown\nBob,5\nCy,unknown\nDi,7\nEd,8\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_joined_files_bring_no_second_header(read, encoding, quote):
    part = f"{quote}who{quote},{quote}n{quote}\r\n" + "Ann Lee,1\r\n" * 150
    assert read(part.encode(encoding) * 3) == {"who": ["Ann Lee"] * 450, "n": [1] * 450}
    with pytest.raises(sf.SourceError, match=r"line 303, .*'x' does not fit"):
        read(part.encode(encoding) * 2 + b"Bob,x", types={"n": "int8"})


def test_what_only_resembles_a_second_header_is_data(read):
    assert read('who,n\n"a\nwho,n\nb",1\n') == {"who": ["a\nwho,n\nb"], "n": [1]}
    assert read("word\nthe\nword\n", header=True) == {"word": ["the", "word"]}


def test_a_git_lfs_pointer_is_no_table(read):
    with pytest.raises(sf.SourceError, match="git lfs pull"):
        read("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", header=True)


def test_a_zip_goes_by_its_members_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.writestr("a.csv", "x\n1\n2\n")
    assert sf.convert(tmp_path / "archive.zip", tmp_path / "out").read([0, 1])["x"].tolist() == [1, 2]


@pytest.fixture
def labels(tmp_path):
    for name in ("a.jpg", "b.jpg", "0.png", "1.png"):
        Image.new("RGB", (2, 2)).save(tmp_path / name)

    def run(content, **options):
        (tmp_path / "l.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        ds = sf.convert(sf.ImageFolder(tmp_path / "l.csv", **options), tmp_path / "out", overwrite=True)
        names = ds.class_names.get("label", range(99))
        return [(row["path"], names[row["label"]]) for row in ds]

    return run


def test_label_tables_of_ids(labels):
    assert labels("id,breed\na,pug\nb,lab\n") == [("a.jpg", "pug"), ("b.jpg", "lab")]
    assert labels("label,image_id\n1,0\n0,1\n") == [("0.png", 1), ("1.png", 0)]
    with pytest.raises(sf.SourceError, match=r"without an extension.*--root"):
        labels("id,breed\nc,pug\n")
    with pytest.warns(sf.ShardfeedWarning, match="up to c, pug name no file, and are taken for its header"):
        assert labels("c,pug\na,lab\n") == [("a.jpg", "lab")]


def test_a_coordinate_is_no_label(labels):
    content = "file,x,y,breed\na.jpg,10,20,pug\n"
    with pytest.raises(sf.SourceError, match="--labels"):
        labels(content)
    assert labels(content, labels="breed") == [("a.jpg", "pug")]
    assert labels("x,y,size\na.jpg,1,20\n") == [("a.jpg", 1)]


@pytest.mark.parametrize("odd", ["Cat", "cat.", "#N/A", "NaN"])
def test_slips_in_labels_are_mentioned(labels, odd):
    content = f"file,label\na.jpg,cat\nb.jpg,{odd}\n"
    with pytest.warns(sf.ShardfeedWarning, match="--classes"):
        labels(content)
    assert labels(content, classes=["cat", odd])[1] == ("b.jpg", odd)


def test_a_label_table_in_another_script(labels):
    content = "file,label\na.jpg,кошка\nb.jpg,собака\n"
    with pytest.warns(sf.ShardfeedWarning, match=r"'кошка'\. Save it as UTF-8\.$"):
        assert labels(content.encode("cp1251"))[0] == ("a.jpg", "кошка")
    assert labels(content)[0] == ("a.jpg", "кошка")
