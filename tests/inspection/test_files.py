"""Sizes of pictures, and durations and rates of sounds, in `inspect` and `report`."""

import io
import json

import numpy as np
import pytest
from pictures import saved

import shardfeed as sf
from shardfeed._cli import main

soundfile = pytest.importorskip("soundfile")


def sound(seconds, rate, kind):
    soundfile.write(stream := io.BytesIO(), np.zeros((int(seconds * rate), 2)), rate, format=kind)
    return stream.getvalue()


@pytest.fixture
def data(tmp_path):
    sounds = [sound(0.5, 16000, "WAV"), sound(2, 16000, "MP3"), sound(3.5, 44100, "FLAC")]
    pictures = [saved(np.zeros((height, 40, 3), np.uint8)) for height in (20, 30, 70)]
    sf.convert({"sound": sounds, "picture": pictures}, tmp_path / "data")
    return str(tmp_path / "data")


def test_inspect_and_report_say_them(data, tmp_path, capsys):
    assert main(["inspect", data]) == main(["report", data, "-o", str(tmp_path / "page.html")]) == 0
    page = (tmp_path / "page.html").read_text()
    for text in (capsys.readouterr().out, page):
        assert "FLAC/MP3/WAV audio; 0.5 to 3.5 s at 16,000 or 44,100 Hz, 2 channels" in text
        assert "20 to 70 high, 40 wide" in text and "values a record" not in text
    assert "duration in seconds" in page and "height in pixels" in page


def test_json_has_the_figures_and_a_spec_that_reads_all(data, capsys):
    assert main(["inspect", data, "--json"]) == 0
    sounds, pictures = json.loads(capsys.readouterr().out)["features"].values()
    assert (sounds["min_seconds"], sounds["mean_seconds"], sounds["max_seconds"]) == (0.5, 2, 3.5)
    assert sounds["rates"] == [16000, 44100] and sounds["spec"] == "sf.Audio(44100)"
    assert (pictures["min_height"], pictures["max_height"], pictures["mean_width"]) == (20, 70, 40)
