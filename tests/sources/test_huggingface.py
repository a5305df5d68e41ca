"""Hugging Face datasets as objects, saved folders and Parquet."""

import io
import os
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardfeed as sf

pytestmark = pytest.mark.slow
PIXELS = np.arange(3 * 4 * 5 * 3, dtype=np.uint8).reshape(3, 4, 5, 3)
SAMPLES = np.arange(-8, 8, dtype=np.int16) * 1024


@pytest.fixture
def hf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return pytest.importorskip("datasets")


@pytest.fixture
def data(hf):
    """Its pictures are only named, as those of a folder are."""
    paths = [os.path.abspath(f"{n}.png") for n in range(3)]
    for path, pixels in zip(paths, PIXELS, strict=True):
        Image.fromarray(pixels).save(path)
    features = {
        "image": hf.Image(),
        "views": hf.List(hf.Image(mode="L")),
        "label": hf.ClassLabel(names=["owl", "wren"]),
        "objects": {"kind": hf.List(hf.ClassLabel(names=["a", "b"]))},
        "ids": hf.List(hf.Value("int32")),
        "grid": hf.Array2D((2, 3), "float32"),
        "track": hf.Array2D((None, 2), "int8"),
    }
    columns = {
        "image": paths,
        "views": [paths[:2], [], paths[2:]],
        "label": [0, 1, 1],
        "ids": [[1, 2], [3], []],
    }
    columns |= {
        "objects": [{"kind": [1]}] * 3,
        "grid": PIXELS[:, :2, 0],
        "track": [[[1, 2]], [[3, 4]] * 2, [[5, 6]]],
    }
    return hf.Dataset.from_dict(columns, hf.Features(features))


def saved(data):
    data.save_to_disk("saved", num_shards=2)
    type(data).load_from_disk("saved").map(lambda row: {"label": 0})  # It leaves a cache beside the data.
    return "saved"


def as_parquet(data):
    type(data).load_from_disk(saved(data)).to_parquet("t.parquet")
    return "t.parquet"


@pytest.mark.parametrize(
    "form", [lambda data: data, lambda data: data.to_iterable_dataset(), saved, as_parquet]
)
def test_features_carry_over(data, form):
    ds = sf.convert(form(data), "out")
    assert ds.class_names == {"label": ["owl", "wren"], "objects/kind": ["a", "b"]}
    assert ds.schema["views"] == sf.VarLen(sf.Image(mode="L", upright=True))
    batch = ds.select("label", "ids", "grid", "track").read([0, 1, 2])
    assert batch["ids"].dtype == np.int32 and batch["ids"].tolist() == [[1, 2], [3], []]
    assert batch["label"].tolist() == [0, 1, 1] and batch["track"].tolist()[1] == [[3, 4], [3, 4]]
    assert batch["grid"].dtype == np.float32 and (batch["grid"] == PIXELS[:, :2, 0]).all()
    assert all((ds[n]["image"] == PIXELS[n]).all() for n in range(3))
    assert [len(ds[n]["views"]) for n in range(3)] == [2, 0, 1]


def test_a_dataset_is_read_as_it_shows_itself(data):
    shown = data.select([2, 0]).with_format("numpy", columns=["ids"])
    assert {name: one.tolist() for name, one in sf.convert(shown, "a").read([0, 1]).items()} == {
        "ids": [[], [1, 2]]
    }
    changed = data.select_columns("label").with_transform(lambda rows: {"n": [n + 5 for n in rows["label"]]})
    assert sf.convert(changed, "b").read([0, 1, 2])["n"].tolist() == [5, 6, 6]


def test_splits_are_not_merged(hf, data):
    splits = hf.DatasetDict(train=data, test=data.select([0]))
    with pytest.raises(ValueError, match=r"splits train, test.*data\['train'\]"):
        sf.convert(splits, "out")
    splits.save_to_disk("both")
    with pytest.raises(sf.ShardfeedError, match="split"):
        sf.convert("both", "out")
    assert len(sf.convert("both", "out", split="test")) == 1


def test_a_saved_folder_gives_what_load_from_disk_does(hf):
    def rows(*numbers):
        return hf.Dataset.from_dict({"x": numbers})

    hf.DatasetDict(fit=rows(1, 2, 3), stale=rows(4)).save_to_disk("saved", num_shards={"fit": 2})
    hf.DatasetDict(fit=rows(5), check=rows(6, 7)).save_to_disk("saved")
    with pytest.raises(sf.SourceError, match=r"splits check, fit\."):
        sf.convert("saved", "out")
    for split, theirs in hf.load_from_disk("saved").items():
        assert sf.convert("saved", split, split=split).column("x").tolist() == list(theirs["x"])
    assert sf.convert("saved", "all", split="all").column("x").tolist() == [6, 7, 5]
    assert sf.convert("saved/fit/*.arrow", "one").column("x").tolist() == [5]
    os.remove("saved/fit/data-00000-of-00001.arrow")
    with pytest.raises(sf.SourceError, match=r"missing, though state\.json lists it"):
        sf.convert("saved/fit", "out")


def test_files_that_are_only_named(data):
    pq.write_table(data.select_columns("image").data.table, "t.parquet")
    with pytest.raises(sf.SchemaError, match="'image' names files without holding them"):
        sf.convert("t.parquet", "out")
    assert sf.convert("t.parquet", "out", select=["image/path"])[0]["image/path"].endswith("0.png")
    os.remove("1.png")
    with pytest.raises(sf.SourceError, match=r"1\.png"):
        sf.convert(data, "other")


def sound_table(hf, names):
    with wave.open(stream := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(SAMPLES.tobytes())
    schema = hf.Features(audio=hf.Audio(sampling_rate=8000), label=hf.ClassLabel(names=names)).arrow_schema
    return pa.table({"audio": [{"bytes": stream.getvalue(), "path": "a.wav"}], "label": [0]}, schema)


def test_sound(hf):
    pytest.importorskip("soundfile")
    table = sound_table(hf, ["yes"])
    pq.write_table(table, "t.parquet")
    for source in ("t.parquet", hf.Dataset(table)):
        ds = sf.convert(source, "out", overwrite=True)
        assert ds.schema["audio"].rate == 8000 and (ds[0]["audio"][:, 0] == SAMPLES / 32768).all()


def test_files_must_agree_on_their_classes(hf):
    pq.write_table(sound_table(hf, ["yes", "no"]), "a.parquet")
    pq.write_table(sound_table(hf, ["no", "yes"]), "b.parquet")
    with pytest.raises(sf.SchemaError, match="classes of 'label' differently"):
        sf.convert("*.parquet", "out")


def test_palette_masks_and_deep_modes_keep_their_values(hf):
    ids, depth = PIXELS[0, ..., 0] % 3, PIXELS[0, ..., 0] * np.uint16(99)
    mask = Image.fromarray(ids)
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    pictures = {"image": Image.fromarray(PIXELS[0]), "truth": mask, "depth": Image.fromarray(depth)}
    features = hf.Features(image=hf.Image(), truth=hf.Image(), depth=hf.Image(mode="F"))
    ds = sf.convert(hf.Dataset.from_list([pictures], features), "out")
    assert ds.schema["truth"] == sf.Mask() and np.array_equal(ds[0]["truth"], ids)
    assert np.array_equal(ds[0]["depth"][..., 0], depth)


def test_json_inside_lists_is_kept_whole(hf):
    chat = [{"content": "hi"}, {"content": None, "calls": [1, "a"]}]
    data = hf.Dataset.from_list([{"chat": chat}], hf.Features(chat=hf.List(hf.Json())))
    assert sf.convert(data, "out", features={"chat": sf.Json()})[0]["chat"] == chat
