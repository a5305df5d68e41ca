"""The guards that every source shares, tars, and folders of sounds."""

import io
import os
import shutil
import tarfile
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from framing import example, frame
from PIL import Image

import shardfeed as sf
from shardfeed import _cli


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def sound(frames):
    with wave.open(stream := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.full(frames, 2**14, "<i2").tobytes())
    return stream.getvalue()


CONTENTS = {
    "csv": lambda n: f"id,v\n{n},0.5\n".encode(),
    "parquet": lambda n: saved(lambda stream: pq.write_table(pa.table({"id": [n]}), stream)),
    "npz": lambda n: saved(lambda stream: np.savez(stream, id=[n])),
    "tar": lambda n: tar([(f"{n}.id", b"%d" % n)]),
    "tfrecord": lambda n: frame(example({"id": n})),
    "png": lambda n: saved(lambda stream: Image.new("RGB", (2, 2), (n, 0, 0)).save(stream, "PNG")),
    "wav": lambda n: sound(n + 1),
}
FILES = ["csv", "parquet", "npz", "tar", "tfrecord"]


def put(path, content=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(
        CONTENTS[path.rpartition(".")[2]](content) if isinstance(content, int) else content
    )


def ids(source, dest="out", **options):
    return [row["id"] for row in sf.convert(source, dest, overwrite=True, **options)]


@pytest.mark.parametrize("kind", FILES)
def test_splits_need_a_choice(kind):
    put(f"in/data/train-0.{kind}", 1)
    put(f"in/data/test-0.{kind}", 2)
    for source in ["in", *[sf.Csv("in")] * (kind == "csv")]:
        with pytest.raises(sf.SourceError, match=r"splits test, train.*split="):
            ids(source)
    assert (ids("in", split="train"), ids("in/data/*")) == ([1], [2, 1])
    with pytest.raises(sf.SourceError, match="no split 'val'"):
        ids("in", split="val")
    with pytest.raises(ValueError, match="no such parts"):
        ids(f"in/data/test-0.{kind}", split="test")
    assert _cli.main(["convert", "in", "other", "--split", "test"]) == 0 and sf.open("other")[0]["id"] == 2


@pytest.mark.parametrize("kind", FILES)
def test_a_gap_in_a_series_is_refused_unless_the_files_are_listed(kind):
    for n in (0, 2):
        put(f"in/a-0000{n}-of-00003.{kind}", n)
    for source in ("in", "in/*"):
        with pytest.raises(sf.SourceError, match="a-00001-of-00003"):
            ids(source)
    assert ids(iter(sorted(Path("in").glob("*")))) == [0, 2]


@pytest.mark.parametrize("kind", CONTENTS)
def test_litter_is_passed_over_and_copies_are_named(kind):
    put(path := f"in [v2]/a.{kind}")
    for name in (
        f"a.{kind}:Zone.Identifier",
        "~$a.xlsx",
        "Icon\r",
        "@eaDir/a@Syno",
        "Thumbs.db",
        f"._a.{kind}",
    ):
        put(f"in [v2]/{name}", b"\0\5junk")
    assert len(sf.convert("in [v2]", "a")) == len(sf.convert(f"in [[]v2]/*.{kind}", "b")) == 1
    assert len(sf.convert(f"in [v2]/*.{kind}", "c")) == 1
    for name in (f"a.{kind}.bak", f"a.{kind}~", f"a (1).{kind}", f"a - Copy.{kind}"):
        shutil.copy(path, f"in [v2]/{name}")
    with pytest.warns(sf.ShardfeedWarning, match="backups or copies"):
        assert len(sf.convert("in [v2]", "d")) == 1
    put(f"in [v2]/a (1).{kind}", 1)
    with pytest.warns(sf.ShardfeedWarning) as caught:
        assert len(sf.convert("in [v2]", "e")) == 2
    assert any("different, so kept" in str(warning.message) for warning in caught)


def test_a_shells_expansion_and_underscores():
    put("in/a.csv", 1)
    put("in/README.md", b"Some data.")
    put("in/_SUCCESS", b"")
    assert ids(sorted(Path("in").iterdir())) == [1]
    put("in/_first.csv")
    with pytest.warns(sf.ShardfeedWarning, match="_first.csv"):
        assert ids("in") == [1]
    for day in (1, 2, 3):
        put(f"days/{day}/a.csv", day)
    assert _cli.main(["convert", "days/1", "days/2", "days/3"]) == 2 and os.listdir("days/3") == ["a.csv"]


@pytest.mark.parametrize(
    ("mark", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_lake_tables_are_refused(mark, name):
    put("lake/t/data/day=1/a.parquet")
    put(f"lake/t/{mark}", b"{}")
    for source in ("lake", "lake/t", "lake/t/data/day=1", "lake/t/**/*.parquet"):
        with pytest.raises(sf.SourceError, match=f"{name} table.*Pass"):
            ids(source)


@pytest.mark.parametrize("kind", CONTENTS)
def test_a_destination_inside_the_source_is_no_part_of_it(kind):
    put(f"in/cat/a.{kind}", 1)
    put(f"in/dog/a.{kind}", 2)
    os.makedirs("in/data/v1")
    for dest in ["in/data/v1"] * 2 + ["in/copy"] * (kind in ("png", "wav")):
        ds = sf.convert("in", dest, overwrite=True)
        assert len(ds) == 2 and ds.class_names in ({}, {"label": ["cat", "dog"]})


def test_the_splits_of_an_image_folder_share_their_numbers():
    for folder in ("train/ant", "train/bee", "train/fly", "val/ant", "val/fly"):
        put(f"photos/{folder}/0.png")
    with pytest.raises(sf.SourceError, match=r"splits train, val.*split="):
        sf.convert("photos", "all")
    train, val = (sf.convert("photos", split, split=split) for split in ("train", "val"))
    assert train.class_names == val.class_names and [row["label"] for row in val] == [0, 2]
    with pytest.warns(sf.ShardfeedWarning, match=r"lacks classes.*bee"):
        sf.convert("photos/val", "alone")


def test_the_splits_of_a_folder_of_sounds_need_a_choice():
    put("in/train/yes/0.wav"), put("in/test/yes/0.wav")
    with pytest.raises(sf.SourceError, match=r"splits test, train.*split="):
        sf.convert("in", "all")
    assert sf.convert("in", "out", split="test").class_names == {"label": ["yes"]}


def test_a_label_file_that_is_not_used_is_named():
    put("photos/images/a.png")
    put("photos/labels.csv", b"file,label\nimages/a.png,cat\n")
    with pytest.warns(sf.ShardfeedWarning, match=r"ImageFolder\('photos/labels.csv'\)"):
        sf.convert("photos", "a")
    assert sf.convert(sf.ImageFolder("photos/labels.csv"), "b").class_names == {"label": ["cat"]}


def test_images_with_side_files():
    for n in range(3):
        put(f"photos/owl/{n}.png")
        put(f"photos/owl/{n}.cls", b"3")
    with pytest.warns(sf.ShardfeedWarning, match="held no image"):
        assert len(sf.convert("photos", "out")) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 1\n", "git lfs pull"),
        ("a.pt", CONTENTS["npz"](0), "torch.load"),
        ("a.safetensors", b"8\0\0\0\0\0\0\0{}", "safetensors.numpy"),
        ("a.pkl", b"\x80\x04\x95\0\0", "pickle"),
        ("a.npy.gz", b"\x1f\x8b\x08\0\0\0", "Unpack"),
    ],
)
def test_what_cannot_be_read_is_named(name, content, message):
    put(name, content)
    with pytest.raises(sf.SourceError, match=message) as caught:
        ids(name)
    assert "`shardfeed convert` can" not in str(caught.value)


def test_mappings_take_npy_paths_in_any_case_and_datasets():
    for name in ("A.NPY", "B.NPY"):
        put(name, saved(lambda stream: np.save(stream, [7])))
    assert ids({"id": ["A.NPY", "B.NPY"]}) == [7, 7]
    new = sf.convert({"more": np.arange(2), "old": sf.open("out"), "id": sf.open("out")}, "new")
    assert list(new) == [{"more": n, "old": 7, "id": 7} for n in range(2)]


def members(n):
    yield f"./dir.v1/{n:04}.cls", b"%d\n" % n
    yield f"./dir.v1/{n:04}.seg.PNG", CONTENTS["png"](n % 256)
    yield f"./dir.v1/{n:04}.npy", saved(lambda stream: np.save(stream, np.ones((1, n % 2 + 1), "f2")))
    if n % 100 == 1:
        yield f"./dir.v1/{n:04}.txt", "é".encode()


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "ending"), [("w", "tar"), ("w:gz", "tar.gz")])
def test_webdataset_tars(mode, ending):
    for number, rows in enumerate([range(300), range(0), range(300, 310)]):
        put(f"in/{number}.{ending}", tar([member for n in rows for member in members(n)], mode))
    ds = sf.convert("in", "out", shard_bytes="8kB")
    batch = ds.read(range(310))
    assert batch["__key__"].tolist() == [f"dir.v1/{n:04}" for n in range(310)]
    assert batch["cls"].tolist() == list(range(310))
    assert batch["seg.png"][:, 0, 0, 0].tolist() == [n % 256 for n in range(310)]
    assert batch["txt"].tolist() == [["é"] * (n % 100 == 1) for n in range(310)]
    assert [row.shape for row in batch["npy"]] == [(1, n % 2 + 1) for n in range(310)]
    assert list(sf.convert("in", "few", select=["txt"]).read(range(310))["txt"].lengths) == list(
        batch["txt"].lengths
    )


def test_a_tar_is_joined_in_the_middle_as_a_resume_does():
    from shardfeed._sources.base import SourceContext
    from shardfeed._writing.recognize import recognize

    put("a.tar", tar([(f"{n}.cls", b"%d" % n) for n in range(600)]))
    (job,) = recognize("a.tar", SourceContext()).jobs(520, 523)
    assert job().columns["cls"].tolist() == [520, 521, 522]


def test_damaged_tars_are_refused():
    good = tar([(f"{n}.cls", b"1") for n in range(4)])
    flipped = good[:2050] + b"?" + good[2051:]
    for content in (
        good[:2048],
        good[:1537],
        flipped,
        good * 2,
        tar([("0.cls", b"1")] * 2),
        tar([("0.cls", b"x")]),
    ):
        put("a.tar", content)
        with pytest.raises(sf.SourceError, match=r"a\.tar"):
            ids("a.tar")


def test_a_folder_of_sounds():
    pytest.importorskip("soundfile")
    put("in/yes/a.wav", 4)
    put("in/no/b.WAV", sound(2))
    put("in/LICENSE", b"Free.")
    ds = sf.convert("in", "out")
    assert ds.schema["audio"] == sf.Audio(8000) and ds.class_names == {"label": ["no", "yes"]}
    assert [(row["path"], row["label"], row["audio"].ravel().tolist()) for row in ds] == [
        ("no/b.WAV", 0, [0.5] * 2),
        ("yes/a.wav", 1, [0.5] * 5),
    ]
    assert [row["label"] for row in sf.convert("in", "turned", class_names={"label": ["yes", "no"]})] == [
        1,
        0,
    ]
    put("in/no/c.wav", b"<html>")
    with pytest.raises(sf.SchemaError, match=r"c\.wav: the sound cannot be decoded"):
        sf.convert("in", "again")
