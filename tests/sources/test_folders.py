"""The guards that every source shares, tars, and folders of sounds."""

import contextlib
import gzip
import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from small_files import CONTENTS, FILES, ids, put, saved, sound, tar

import shardfeed as sf
from shardfeed import _cli


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", FILES)
def test_a_gap_in_a_series_is_refused_unless_the_files_are_listed(kind):
    for n in (0, 2):
        put(f"in/a-0000{n}-of-00003.{kind}", n)
    for source in ("in", "in/*"):
        with pytest.raises(sf.SourceError, match="a-00001-of-00003"):
            ids(source)
    assert ids(iter(sorted(Path("in").glob("*")))) == [0, 2]


@pytest.mark.parametrize("kind", CONTENTS)
def test_litter_is_passed_over_and_a_copy_counts_once(kind):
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
    assert len(sf.convert("in [v2]", "d")) == 1
    put(f"in [v2]/a (1).{kind}", 1)
    os.remove(f"in [v2]/a - Copy.{kind}")
    is_media = kind in ("png", "wav")
    with (
        contextlib.nullcontext()
        if is_media
        else pytest.warns(sf.ShardfeedWarning, match="different, so kept")
    ):
        assert len(sf.convert("in [v2]", "e")) == 2
    shutil.copy(path, f"in [v2]/b.{kind}.crdownload")
    with pytest.raises(sf.SourceError, match=r"crdownload is named as a backup or an unfinished download"):
        sf.convert("in [v2]", "f")


@pytest.mark.parametrize("kind", FILES)
def test_a_file_counts_once(kind):
    put(f"in/v2/a.{kind}", 1), put(f"in/b.{kind}", 2)
    os.symlink("v2", "in/latest"), os.symlink(f"b.{kind}", f"in/c.{kind}")
    put(f"in/b.{kind}.gz", gzip.compress(CONTENTS[kind](2)))
    assert ids("in") == ids(["in/*", f"in/b.{kind}", "in/v2"]) == [2, 1]
    put(f"in/b (1).{kind}", 2), put(f"in/b.{kind}.bak", CONTENTS[kind](9))
    assert ids(sorted(Path("in").glob("b*"))) == [2]
    put(f"in/b.{kind}.gz", gzip.compress(CONTENTS[kind](3)))
    with pytest.raises(sf.SourceError, match=f"b.{kind} lies beside b.{kind}.gz"):
        ids("in")


@pytest.mark.parametrize("kind", FILES)
def test_a_second_series_is_refused(kind):
    for name in ("0-of-2", "1-of-2", "0-of-1"):
        put(f"in/a-{name}.{kind}")
    with pytest.raises(sf.SourceError, match="two series"):
        ids("in")
    assert len(ids("in/*-of-2.*")) == 2


@pytest.mark.parametrize("kind", FILES)
def test_braces_are_spelled_out(kind):
    for n in (8, 9, 10):
        put(f"a-{n:03}.{kind}", n)
    assert (ids(f"a-{{008..010}}.{kind}"), ids(f"a-{{010,008}}.{kind}")) == ([8, 9, 10], [10, 8])
    with pytest.raises(sf.SourceError, match="no file or folder at a-011"):
        ids(f"a-{{008..999}}.{kind}")
    put(f"{{1..2}}.{kind}", 5)
    assert ids(f"{{1..2}}.{kind}") == [5]


def test_records_take_the_columns_of_their_partitions():
    put("in/label=cat/day=1/part-0.tfrecord", 1), put("in/label=dog/day=2/part-0.tfrecord", 2)
    assert list(sf.convert("in", "out")) == [
        {"id": 1, "label": "cat", "day": 1},
        {"id": 2, "label": "dog", "day": 2},
    ]


def test_a_shells_expansion_and_underscores():
    put("in/a.csv", 1)
    put("in/README.md", b"Some data.")
    put("in/_SUCCESS", b"")
    assert ids(sorted(Path("in").iterdir())) == [1]
    put("in/_first.csv")
    with pytest.raises(sf.SourceError, match=r"_first.csv may be data"):
        ids("in")
    assert ids(["in/_first.csv", "in/a.csv"]) == ids(["in/_f*", "in/a*"]) == [0, 1]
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


def test_a_zarr_store_is_named():
    put("in/store/zarr.json", "{}"), put("in/store/x/c/0", b"\x28\xb5\x2f\xfd")
    with pytest.raises(sf.SourceError, match=r"in/store is a Zarr store.*zarr.open"):
        ids("in")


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


def test_tars_give_the_records_that_webdataset_does():
    iterators = pytest.importorskip("webdataset.tariterators")
    notes = [("__meta__/info.json", b"{}"), ("README", b"Notes."), ("v1.0/._7.TXT", b"junk")]
    content = [
        (f"v1.0/{key}.{end}", key.encode()) for key in ("7", "notice", "7") for end in ("txt", "de.txt")
    ]
    put("a.tar", tar(notes + content))
    members = iterators.tar_file_iterator(io.BytesIO(tar(notes[:2] + content)))
    theirs = list(iterators.group_by_keys(member | {"__url__": ""} for member in members))
    ours = [
        (row["__key__"], row["txt"].encode(), row["de.txt"].encode()) for row in sf.convert("a.tar", "out")
    ]
    assert ours == [(row["__key__"], row["txt"], row["de.txt"]) for row in theirs] and len(ours) == 3


def test_members_that_lie_apart_are_one_record():
    numbers, texts = ([(f"{n}.{end}", b"%d" % n) for n in range(300)] for end in ("id", "txt"))
    put("a.tar", tar(numbers + texts[::-1]))
    ds = sf.convert("a.tar", "out", shard_bytes="4kB")
    assert [(row["id"], row["txt"]) for row in ds] == [(n, str(n)) for n in range(300)]
    put("a.tar.gz", tar(numbers + texts, "w:gz")), put("in/a.tar", tar(numbers)), put("in/b.tar", tar(texts))
    for source in ("a.tar.gz", "in"):
        with pytest.raises(sf.SourceError, match=r"\.id and \.txt members lie apart"):
            ids(source)


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        ([f"{kind}.{n}.txt" for kind in ("hen", "owl") for n in range(3)], "hold dots"),
        ([f"photo{n}_jpg.rf.{n:08x}.txt" for n in range(1100)], "hold dots"),
        (["images/0.png", "labels/0.txt"], "lie apart, in different folders"),
        (["0.txt", "picture"], "'picture' .* part of no record"),
        (["0.bin", "1.bin", "labels.csv"], "'labels.csv' .* part of no record"),
    ],
    ids=["numbered", "hashed", "folders", "bare", "side file"],
)
def test_members_that_are_not_named_as_records_are_refused(names, problem):
    put("a.tar", tar([(name, b"x") for name in names]))
    with pytest.raises(sf.SourceError, match=problem):
        ids("a.tar")


def test_classes_in_a_tar_may_be_names():
    put("a.tar", tar([("0.cls", b"owl\r\n"), ("1.cls", b"hen")]))
    assert sf.convert("a.tar", "out", class_names={"cls": ["hen", "owl"]}).column("cls").tolist() == [1, 0]


def test_damaged_tars_are_refused():
    good = tar([(f"{n}.cls", b"1") for n in range(4)])
    flipped = good[:2050] + b"?" + good[2051:]
    for content in (
        good[:2048],
        good[:1537],
        flipped,
        good * 2,
        tar([("0.cls", b"1")] * 2),
        tar([("0.cls", b"1"), ("1.cls", b"x")]),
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
    put("in/no/c.m4a", b"\0\0\0\x18ftypM4A ")
    with pytest.raises(sf.SourceError, match=r"1 file with no sound .* no/c\.m4a"):
        sf.convert("in", "again")
    os.remove("in/no/c.m4a")
    put("in/no/c.wav", b"<html>")
    with pytest.raises(sf.SchemaError, match=r"c\.wav: the sound cannot be decoded"):
        sf.convert("in", "again")
