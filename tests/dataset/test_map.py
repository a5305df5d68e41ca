"""`Dataset.map`."""

import pickle

import numpy as np
import pytest

import shardfeed as sf
from shardfeed import transforms as T

IDS = np.arange(1000)


@pytest.fixture
def ds(tmp_path):
    columns = {"id": IDS, "x": IDS.astype("float32")[:, None] * [1, 2], "label": IDS % 2}
    columns |= {"text": [" ".join(["w"] * (1 + n % 7 * (n % 50 == 3))) for n in IDS]}
    return sf.convert(columns, tmp_path / "ds", class_names={"label": ["even", "odd"]})


def doubled(batch):
    return {"twice": batch["id"] * 2}


def served(loader, name):
    return np.concatenate([batch[name] for batch in loader])


def test_features_are_added_or_replaced_and_the_rest_stay(ds):
    mapped = ds.map(lambda batch: {"x": batch["x"].sum(axis=1), "square": batch["id"] ** 2})
    assert list(mapped.schema) == ["id", "x", "label", "text", "square"]
    assert mapped.class_names == ds.class_names and len(mapped) == len(ds)
    batch = next(iter(mapped.loader(1000, shuffle=True)))
    assert (batch["x"] == 3 * batch["id"]).all() and (batch["square"] == batch["id"] ** 2).all()
    assert mapped[7]["square"] == 49 and mapped[7]["text"] == "w"


def test_it_is_lazy_and_sees_only_the_named_features(ds):
    calls = []
    mapped = ds.map(lambda batch: calls.append((list(batch), len(batch["id"]))) or doubled(batch), "id")
    assert calls == [(["id"], 8)]
    assert len(mapped.select("label").column("label")) == 1000 and len(calls) == 1
    assert (served(mapped.select("twice").loader(64), "twice") == 2 * IDS).all()
    with pytest.raises(sf.ShardfeedError, match=r"ds.map\(fn, 'x', 'id'\)"):
        ds.map(doubled, "x")


def test_a_state_resumes_and_a_split_has_the_same_members(ds):
    first, second = (ds.map(doubled).loader(32, shuffle=True) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert (served(second, "twice") == served(batches, "twice")).all()
    for options in ({}, {"stratify": "label"}, {"by": "text"}):
        held, mapped = (one.split(0.9, 0.1, **options)[1] for one in (ds, ds.map(doubled)))
        assert (mapped.column("twice") == 2 * held.column("id")).all()


def test_nothing_that_comes_from_it_is_cached(ds, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "cache"))
    lengths = [3]
    mapped = ds.map(lambda batch: {"tokens": [[1] * lengths[0] for _ in batch["id"]]}, "id")
    assert len(mapped.pack("tokens", 6)) == 500
    lengths[0] = 2
    assert len(mapped.pack("tokens", 6)) == 334
    assert not list(tmp_path.rglob("*.plan"))


def test_lists_are_ragged_even_where_the_first_rows_are_alike(ds, tmp_path):
    def tokenize(batch):
        return {"tokens": [list(map(len, text.split())) for text in batch["text"]]}

    mapped = ds.map(tokenize, "text").select("tokens")
    wanted = [[1] * (1 + n % 7 * (n % 50 == 3)) for n in IDS]
    assert mapped.schema == {"tokens": sf.VarLen("int64")}
    assert [row for batch in mapped.loader(2) for row in batch["tokens"].tolist()] == wanted
    assert sf.convert(mapped, tmp_path / "tokens").column("tokens").tolist() == wanted


@pytest.mark.parametrize(
    "make",
    [
        lambda n: ["a"] * (n % 3),
        lambda n: [0.5] * (n % 3),
        lambda n: np.full((n % 3, 1 + n % 2), n, "int16"),
        lambda n: np.full((n % 3, 4), n, "float32"),
        lambda n: np.full((2, 1 + (n == 4), 3), n, "uint8"),
        lambda n: {"n": int(n), "none": None},
        lambda n: [{"role": "user"}] * (n % 3),
        lambda n: f"{n}",
    ],
)
def test_each_kind_of_result_reads_back_alone_and_in_batches(ds, tmp_path, make):
    mapped = ds.map(lambda batch: {"made": [make(n) for n in batch["id"]]}, "id")[:9]
    for rows in (mapped, sf.convert(mapped, tmp_path / "copy")):
        for n in range(9):
            for found in (rows[n]["made"], rows.read(range(9))["made"][n]):
                found = found.tolist() if isinstance(found, sf.BytesArray) else found
                np.testing.assert_equal(found, make(n))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: {"y": batch["id"][1:]}, "7 rows as 'y', for 8 rows.*ds.filter"),
        (lambda batch: {"y": 1.5}, "gave 1.5 as 'y'"),
        (lambda batch: batch["id"], "must return a dict"),
        (lambda batch: None, "must return a dict"),
        (lambda batch: {"y": [object()] * len(batch["id"])}, "gave 'y'.*found object"),
    ],
)
def test_a_wrong_result_stops_at_once(ds, function, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        ds.map(function)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (lambda ids: {"y": ids / 2}, r"float64 with rows of shape \(\) for some rows, and was int64"),
        (lambda ids: {"y": np.stack([ids, ids], 1)}, r"shape \(2,\) for some rows"),
        (lambda ids: {"y": ids[:1]}, "1 rows as 'y'"),
        (lambda ids: {"z": ids}, "Return the same features"),
    ],
)
def test_a_result_that_changes_later_stops_there(ds, later, message):
    mapped = ds.map(lambda batch: later(batch["id"]) if 500 in batch["id"] else {"y": batch["id"]})
    with pytest.raises(sf.ShardfeedError, match=message):
        list(mapped.loader(10))


def test_a_change_in_place_shows_only_in_what_is_returned(ds):
    def centred(batch):
        batch["x"] -= 1
        return {"centred": batch["x"]}

    batch = ds.map(centred).read([5])
    assert batch["x"].tolist() == [[5, 10]] and batch["centred"].tolist() == [[4, 9]]


def test_class_names_go_with_a_label_that_is_replaced(ds):
    assert ds.map(lambda batch: batch | doubled(batch)).class_names == ds.class_names
    assert ds.map(lambda batch: {"label": 1 - batch["label"]}).class_names == {}


@pytest.fixture
def scenes(tmp_path):
    mask = np.zeros((8, 12), "uint8")
    mask[2:6, :4] = 1
    record = {"image": np.dstack([mask * 255] * 3), "mask": mask, "boxes": [[0.0, 2, 4, 6]]}
    features = {"image": sf.Image(), "mask": sf.Mask(), "boxes": sf.Boxes()}
    return sf.convert([record] * 20, tmp_path / "scenes", features=features)


def test_pictures_are_decoded_for_it_and_keep_their_files_if_it_hands_them_back(scenes):
    mapped = scenes.map(lambda batch: batch | {"brightest": batch["image"].max(axis=(1, 2, 3))})
    assert mapped.schema["image"] == sf.Image() and mapped[0]["brightest"] == 255


def test_masks_and_boxes_that_are_replaced_still_follow_their_picture(scenes, tmp_path):
    def changed(batch):
        return {"mask": batch["mask"].astype("int64") * 7, "boxes": [row + 0 for row in batch["boxes"]]}

    mapped = scenes.map(changed, "mask", "boxes")
    for rows in (mapped, sf.convert(mapped, tmp_path / "copy")):
        batch = next(iter(rows.loader(20, transform=T.RandomFlip("image"))))
        flipped = batch["image"][:, 2, 0, 0] == 0
        assert 0 < flipped.sum() < 20
        assert ((batch["mask"] == 7) == (batch["image"][..., 0] == 255)).all()
        assert [row[0][0] for row in batch["boxes"].tolist()] == (8 * flipped).tolist()
    with pytest.raises(sf.ShardfeedError, match=r"T\.Resize"):
        sf.open(tmp_path / "copy", features={"image": sf.Image(4)})


@pytest.mark.parametrize("maps_first", [False, True])
def test_robots_with_actions_of_different_widths_mix(tmp_path, maps_first):
    def robot(name, width):
        episodes = [{"steps/action": np.full((3 + n, width), width, "float32")} for n in range(4)]
        return sf.convert(episodes, tmp_path / name)

    def widened(batch):
        actions = batch["steps/action"]
        if isinstance(actions, sf.RaggedArray):
            return {"steps/action": sf.RaggedArray(np.pad(actions.values, [(0, 0), (0, 2)]), actions.offsets)}
        return {"steps/action": np.pad(actions, [(0, 0), (0, 2)])}

    narrow, wide = robot("narrow", 5), robot("wide", 7)
    with pytest.raises(sf.ShardfeedError, match=r"map\(\)"):
        sf.mix([narrow, wide])
    if maps_first:
        mixed = sf.mix([narrow.map(widened), wide]).steps("steps")
    else:
        mixed = sf.mix([narrow.steps("steps").map(widened), wide.steps("steps")])
    actions = served(mixed.loader(5, shuffle=True), "steps/action")
    assert sorted(map(tuple, actions.tolist())) == [(5,) * 5 + (0, 0)] * 18 + [(7,) * 7] * 18


def test_a_mix_that_is_mapped_goes_on_redrawing(ds):
    loader = sf.mix([ds[:500], ds[500:]], length=250).map(doubled).loader(50)
    assert sorted(np.concatenate([served(loader, "twice") for _ in range(4)])) == (2 * IDS).tolist()


def test_packed_rows_that_are_mapped_split_by_their_records(tmp_path):
    ds = sf.convert({"tokens": [np.full(1 + n % 9, 1 + n) for n in range(300)]}, tmp_path / "ds")
    mapped = ds.pack("tokens", 16, split=True).map(lambda batch: {"same": batch["tokens"] + 0})
    train, held = (set(part.column("same").ravel().tolist()) - {0} for part in mapped.split(0.8, 0.2))
    assert not train & held and (len(train), len(held)) == (240, 60)


def test_it_pickles_with_its_function_and_takes_built_in_transforms(ds):
    mapped = pickle.loads(pickle.dumps(ds.map(T.OneHot("label", 2), "label")))
    assert mapped[1]["label"].tolist() == [0, 1]
