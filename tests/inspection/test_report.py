"""The report and the notebook view, as parsed HTML and as Chromium draws them."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from inspection_cases import HOSTILE, NAMES, encoded, make_cases, run, write
from PIL import Image, ImageColor

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._inspection.charts import COLOURS

pytestmark = pytest.mark.slow
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
needs_browser = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data + "\n"

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def assert_inert(self):
        assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in self.tags}
        assert self.text.replace("\n", "").isprintable() and not re.search(r"url\(|@import", self.text)
        for _, attributes in self.tags:
            assert not any(key.startswith("on") or key == "src" for key in attributes)
            assert attributes.get("href", "data:").startswith("data:")
            assert not {"nan", "inf", "-inf"} & set(attributes.values())


@pytest.fixture(scope="module")
def cases(tf, tmp_path_factory):
    return make_cases(tf, tmp_path_factory.mktemp("cases"))


@pytest.fixture
def report(tmp_path, capsys):
    def make(path):
        run(capsys, "report", path, "-o", tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text("utf-8"))

    return make


def browse(folder, *options):
    command = [
        BROWSER,
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={folder / 'profile'}",
    ]
    command += ["--disable-background-networking", "--disable-component-update"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", *options]
    done = subprocess.run(
        [*command, (folder / "report.html").as_uri()], capture_output=True, check=True, timeout=120
    )
    assert b"CONSOLE" not in done.stderr
    return done.stdout.decode()


@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_data_gives_inert_pages(cases, report, name):
    ds = sf.open(cases[name].path)
    for page in report(cases[name].path), Page(ds._repr_html_()):
        page.assert_inert()
        assert all(feature in page.text for feature in list(ds.schema)[:30] if feature.isprintable())


@pytest.mark.parametrize(
    ("name", "pictures"), [("images", 22 + 12), ("signs", 6 + 4), ("shapeless", 6 + 4), ("tensors", 0)]
)
def test_pictures_are_shown_however_they_are_stored(cases, report, name, pictures):
    assert len(report(cases[name].path).all("image")) == pictures


def test_histograms_count_every_value(tmp_path, report):
    extremes = {
        "wide": np.array([-(2**63), 0, 0, 2**63 - 1]),
        "huge": np.array([-1.7e308, np.nan, 1.7e308, 0]),
    }
    sf.convert({"small": np.array([-1, 1, 1, 1], "int8"), **extremes}, tmp_path / "data")
    page = report(tmp_path / "data")
    page.assert_inert()
    assert "from -1: 25%\nfrom 0: 0%\nfrom 1: 75%" in page.text and "from 0: 50%" in page.text
    assert page.text.count(": 33.3%") == 3


def test_many_classes_and_many_shards(tmp_path, report):
    ds = sf.convert({"label": np.arange(3000) // 30}, tmp_path / "data", shard_bytes=4096)
    page = report(tmp_path / "data")
    assert "the commonest 20 of 100 classes" in page.text and page.all("circle")
    assert sum(map(int, re.findall(r"tfrecord: (\d+) records?", page.text))) == len(ds)


def test_records_are_shown_whole_and_no_label_is_cut(tmp_path, report):
    label = "a golden retriever that lies on a very long sofa in the afternoon"
    text = "First line, " + "and more " * 100 + "to its end.\nAuf\u200clage:\u00a0<b>bold</b>"
    columns = {"text": [text] * 50, "label": [label, "cat"] * 25, "tokens": np.tile(np.arange(40), (50, 1))}
    sf.convert(columns, tmp_path / "data")
    page = report(tmp_path / "data")
    lines = page.text.splitlines()
    assert [lines.count(line) for line in text.splitlines()] == [4, 4] and not page.all("script")
    assert lines.count(str(list(range(40)))) == 4 and "..." not in page.text
    assert label in page.text.partition("Class balance")[2]


def test_it_will_not_overwrite_data(tmp_path, capsys):
    sf.convert({"x": np.arange(3)}, tmp_path / "data")
    assert main(["report", str(tmp_path / "data"), "-o", str(tmp_path / "data" / "part-00000.tfrecord")]) == 2
    assert main(["report", str(tmp_path / "data"), "-o", str(tmp_path / "data")]) == 1
    assert sf.open(tmp_path / "data")[2] == {"x": 2}


@needs_browser
def test_chromium_draws_the_boxes_where_they_belong(tf, tmp_path, report):
    pixels = np.full((40, 80, 3), (255, 0, 255), "uint8")
    pixels[10:30, 40:70] = (0, 255, 0)
    edges = {"xmin": 40 / 80, "xmax": 70 / 80, "ymin": 10 / 40, "ymax": 30 / 40}
    row = {"image/encoded": encoded(pixels), "image/object/class/label": 3}
    row |= {f"image/object/bbox/{edge}": value for edge, value in edges.items()}
    page = report(write(tf, tmp_path / "data", [row]))
    for heading in "Schema", "Class balance", "Label against position", "Histograms", "Shard sizes":
        assert heading in page.text
    browse(tmp_path, f"--screenshot={tmp_path / 'shot.png'}", "--window-size=1200,1400")
    shot = np.asarray(Image.open(tmp_path / "shot.png").convert("RGB"))

    def extent(colour, part):
        ys, xs = (part == colour).all(axis=2).nonzero()
        return [xs.min(), xs.max(), ys.min(), ys.max()]

    lines = (shot == (255, 0, 255)).all(axis=2).any(axis=1).nonzero()[0]
    shot = shot[
        : lines[np.diff(lines).argmax()] + 1
    ]  # The record's card has the picture again, further down.
    left, right, top, bottom = extent((255, 0, 255), shot)
    picture = shot[top:bottom, left:right]  # The charts have the class's colour too.
    outline = extent(ImageColor.getrgb(COLOURS[0]), picture)
    assert outline == pytest.approx(extent((0, 255, 0), picture), abs=3) and right - left > 150


@needs_browser
def test_chromium_shows_hostile_names_as_text(cases, tmp_path, report):
    report(cases["hostile"].path)
    page = Page(browse(tmp_path, "--dump-dom"))
    page.assert_inert()
    assert HOSTILE[0] in page.text and HOSTILE[1] in page.text and "shardfeed report" in page.text


def test_the_notebook_view_shows_the_first_records_of_the_selection(cases):
    page = Page(sf.open(cases["folder"].path)[2:4].select("image", "label")._repr_html_())
    assert len(page.all("image")) == 2 and "0 (a)\n1 (b)" in page.text and "path" not in page.text.split()
    assert "170 more features" in sf.open(cases["wide"].path)._repr_html_()


def test_the_notebook_view_keeps_to_the_specs_given(cases):
    ds = sf.open(cases["signs"].path, {"image/filename": sf.Hashed(1)})
    assert "Hashed(1)\n[0]\n[0]" in Page(ds._repr_html_()).text


def test_the_notebook_view_survives_lost_files(tmp_path):
    ds = sf.convert({"x": np.arange(3)}, tmp_path / "data")
    (tmp_path / "data" / "part-00000.tfrecord").unlink()
    text = Page(ds._repr_html_()).text
    assert "Fixed('int64')" in text and "part-00000.tfrecord" in text
