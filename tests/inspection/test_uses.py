"""Episodes, masks, boxes and lists: what is said and drawn of them, and the programs printed for them."""

import base64
import io
import re
import wave

import numpy as np
import pytest
from framing import example, write
from inspection_cases import encoded, inspected, run
from PIL import Image

import shardfeed as sf

SIDES = {"xmin": 0.5, "xmax": 0.875, "ymin": 0.25, "ymax": 0.75}


@pytest.fixture
def look(tmp_path, capsys):
    """Write some rows. Gives inspect's JSON, the report, and what the printed program leaves behind."""

    def make(rows):
        path = tmp_path / "data"
        if isinstance(rows[0], bytes):
            write(path, rows)
        else:
            sf.convert(rows, path)
        run(capsys, "report", path, "-o", tmp_path / "report.html")
        exec(run(capsys, "inspect", path, "--code", "shardfeed"), names := {})
        return inspected(capsys, path), (tmp_path / "report.html").read_text(), names

    return make


def drawn(page):
    found = re.findall(r'base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in found]


def photo(n, value=9):
    return encoded(np.full((40 + n, 80, 3), value, "uint8"))


def ids(n):
    mask = np.zeros((40 + n, 80), "uint8")
    mask[10:30, 40:70] = 3
    return mask


def palette(mask):
    picture = Image.fromarray(mask).convert("P")
    picture.putpalette(bytes(range(255, 0, -1)) * 3)
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_episode_is_a_strip_and_is_read_by_steps(look):
    rows = [
        {"steps/image": [photo(0, t) for t in range(n)], "steps/action": np.ones((n, 7))} for n in (15, 3)
    ]
    facts, page, names = look(rows)
    assert facts["episodes"] == {"along": "steps", "mean_steps": 9} and "episode of 3 to 15 steps" in page
    assert [frame[0, 0, 0] for frame in drawn(page)] == [*range(0, 15, 2), 0, 1, 2]
    assert names["batch"]["steps/image"].shape == (18, 40, 80, 3)


def test_feature_lists_are_episodes_if_they_agree(look):
    facts, _, names = look([example({"id": n}, {"a": [1] * n, "b": [0.5] * n}) for n in (2, 3)])
    assert facts["episodes"]["along"] == ["a", "b"] and names["batch"]["id"].tolist() == [2, 2, 3, 3, 3]
    assert look([example({"id": n}, {"a": [1] * n, "b": [0.5]}) for n in (2, 3)])[0]["episodes"] is None


@pytest.mark.parametrize(("name", "store"), [("segmentation", encoded), ("y", palette)])
def test_masks_keep_their_ids_and_lie_over_their_pictures(look, name, store):
    facts, page, names = look([example({"image": photo(n), name: store(ids(n))}) for n in range(3)])
    assert [facts["features"][name][key] for key in ("spec", "shape")] == ["sf.Mask()", [None, 80]]
    assert np.array_equal(names["ds"][1][name], ids(1)) and names["batch"][name].shape == (3, 224, 224)
    under, over = drawn(page)[3:5]
    assert (under == 9).all() and np.array_equal(over[..., 3] > 0, ids(0) > 0)


def test_grey_pictures_are_no_masks(look):
    noise = encoded(np.random.default_rng(0).integers(0, 256, (40, 80), dtype="uint8"))
    facts = look([example({"image": photo(0), "infrared": noise, "masked": noise})])[0]
    assert not any("Mask" in found["spec"] for found in facts["features"].values())


@pytest.mark.parametrize(
    "boxes",
    [
        {"boxes": np.array([40.0, 10, 70, 30]), "labels": 3},
        {"objects/bbox": np.array([10 / 40, 40 / 80, 30 / 40, 70 / 80]), "objects/label": 3},
        {f"image/object/bbox/{k}": v for k, v in SIDES.items()},
        {"bbox": np.array([40, 10, 30, 20])},
    ],
    ids=["pixels", "tfds", "four lists", "coco"],
)
def test_boxes_are_drawn_in_each_form(look, boxes):
    _, page, names = look([example({"image": photo(n)} | boxes) for n in range(2)])
    assert re.search(r'<rect class="box"[^>]*', page)[0].startswith(
        '<rect class="box" x="50" y="12.5" width="37.5" height="25"'
    )
    assert "recipe" not in names if "bbox" in boxes else names["batch"]["image"].shape == (2, 224, 224, 3)


def test_padding_is_priced_and_tokens_are_packed(look):
    facts, page, names = look(
        [example({"ids": np.arange(n), "types": np.ones(n, int)}) for n in [20, 100] * 32]
    )
    assert (
        facts["features"]["ids"]["padding_share"] == pytest.approx(0.4) and "40% of a shuffled batch" in page
    )
    assert names["batch"]["types"].shape[1] == 128 and names["packed"].column("types").sum() == 120 * 32


def test_labelled_lists_are_bucketed_and_even_ones_left_alone(look):
    rows = [example({"ids": np.arange(n), "label": n % 3}) for n in [20, 100] * 32]
    batch = look(rows)[2]["batch"]
    assert (
        batch["ids"].shape in ((32, 20), (32, 100)) and batch["ids/mask"].all() and len(batch["label"]) == 32
    )
    facts, page, names = look([example({"ids": np.arange(50)})] * 4)
    assert (
        facts["features"]["ids"]["padding_share"] is None and "Lengths" not in page and "packed" not in names
    )


def test_pairs_of_lists_are_not_packed_as_one_would_be_left_out(look):
    rows = [example({"source": np.arange(n), "reply": np.arange(n + 3)}) for n in [20, 100] * 32]
    batch = look(rows)[2]["batch"]
    assert batch["source/mask"].all() and batch["source"].shape[1] + 3 == batch["reply"].shape[1]


def test_lists_of_one_length_share_a_chart(look):
    page = look([example({"ids": np.arange(n), "types": np.ones(n, int)}) for n in (20, 100)])[1]
    assert page.count("would be padding") == 1 and "ids, types" in page


def test_a_class_has_one_colour_on_every_picture(look):
    rows = [
        {"image": photo(0), "boxes": np.float32([[1, 2, 30, 20]] * len(labels)), "labels": np.array(labels)}
        for labels in ([5, 7], [7], [9, 7, 5])
    ]
    page = look(rows)[1]
    outlines = set(re.findall(r'stroke="(#\w+)"></rect><text class="box"[^>]*>(\d)<', page))
    legend = re.findall(r'<span>(\d)</span><span><i style="[^"]*background:(#\w+)"', page)
    assert outlines == {(colour, name) for name, colour in legend} and len(outlines) == 3
    assert "1 to 3 boxes a record" in page


def test_arrays_of_masks_follow_arrays_of_pixels(look):
    rows = [
        {"image": np.full((40 + n, 80, 3), 9, "uint8"), "masks": np.stack([ids(n)] * (1 + n))}
        for n in range(3)
    ]
    _, page, names = look(rows)
    assert names["batch"]["image"].shape == (3, 224, 224, 3) and names["batch"]["masks"][2].shape == (
        3,
        224,
        224,
    )
    assert np.array_equal(drawn(page)[4][..., 3] > 0, ids(0) > 0)


@pytest.mark.parametrize("other", [{"depth": photo(5)}, {"mask": encoded(ids(0)[:, :60])}])
def test_no_recipe_moves_a_picture_away_from_what_belongs_to_it(look, other):
    assert "recipe" not in look([example({"image": photo(n)} | other) for n in range(2)])[2]


def test_sound_is_recognised(look):
    pytest.importorskip("soundfile")
    with wave.open(stream := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.full(9, 2**14, "<i2").tobytes())
    facts, _, names = look([example({"clip": stream.getvalue()})])
    assert (
        facts["features"]["clip"]["holds"] == "WAV audio" and names["ds"][0]["clip"].tolist() == [[0.5]] * 9
    )
