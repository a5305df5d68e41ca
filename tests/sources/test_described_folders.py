"""Folders that describe themselves: a table or COCO's JSON beside pictures or sounds, and dataset cards."""

import json
import os

import pytest
from small_files import ids, put

import shardfeed as sf


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(source="in", **options):
    return sf.convert(source, "out", overwrite=True, **options)


def column(ds, name):
    return ds.column(name).tolist()


METADATA = 'file_name,text,label,age\nclips/é.{0},one,owl,3\nclips/a.{0},"two, three",hen,\n'
SAVED = {
    "clean": lambda text: text.encode(),
    "excel": lambda text: text.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "macOS accents": lambda text: text.replace("é", "e\u0301").encode(),
    "title": lambda text: f"My files\n\n{text}".encode(),
    "bare names": lambda text: text.replace("clips/", "").encode(),
    "another machine's paths": lambda text: text.replace("clips/", "C:\\data\\clips\\").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("kind", "feature"), [("png", "image"), ("wav", "audio")])
def test_metadata_gives_its_columns(kind, feature, saved):
    put(f"in/clips/a.{kind}", 1), put(f"in/clips/é.{kind}", 2)
    put("in/metadata.csv", SAVED[saved](METADATA.format(kind)))
    ds = converted()
    assert list(ds.schema) == [feature, "label", "path", "text", "age"]
    assert column(ds, "path") == [f"clips/é.{kind}", f"clips/a.{kind}"]
    assert (column(ds, "text"), column(ds, "age")) == (["one", "two, three"], [[3], []])
    assert (column(ds, "label"), ds.class_names) == ([1, 0], {"label": ["hen", "owl"]})
    assert ds[0][feature].shape[0] == 3 if kind == "wav" else ds[0][feature][0, 0, 0] == 2


def test_transcripts_without_a_header():
    put("in/wavs/LJ001-0001.wav"), put("in/wavs/LJ001-0002.wav")
    put("in/metadata.csv", 'LJ001-0001|"Well, 1, he said|one\nLJ001-0002|and left."|two\n')
    ds = converted()
    assert column(ds, "column_2") == ['"Well, 1, he said', 'and left."'] and "label" not in ds.schema


def test_transcripts_that_are_not_read_stop_the_job():
    put("in/19/19-0.wav"), put("in/26/26-0.wav"), put("in/held.txt", "19/19-0.wav\n")
    assert len(converted()) == 2
    put("in/19/19.trans.txt", "19-0 GOOD MORNING\n")
    with pytest.raises(sf.SourceError, match=r"19.trans.txt may hold labels"):
        converted()


@pytest.mark.parametrize("text", ["", "file_name,text\n"])
def test_metadata_without_rows_stops_the_job_until_it_is_left_out(text):
    put("in/a.png"), put("in/b.png"), put("in/metadata.csv", text.encode())
    with pytest.raises(sf.SourceError, match=r"metadata.csv may hold labels.*select="):
        converted()
    assert column(converted(select=["image", "path"]), "path") == ["a.png", "b.png"]


def test_a_table_of_labels_by_ids():
    for path in ("train/01", "train/02", "test/03"):
        put(f"in/{path}.png")
    put("in/labels.csv", "id,breed\n02,pug\n01,lab\n"), put("in/sample_submission.csv", "id,breed\n03,pug\n")
    train = converted(split="train")
    assert (column(train, "path"), column(train, "label")) == (["02.png", "01.png"], [1, 0])
    assert list(converted(split="test").schema) == ["image", "path"]


def test_class_folders_keep_their_labels_beside_a_table():
    put("in/cat/a.png"), put("in/dog/b.png")
    put("in/credits.csv", "file,author\ncat/a.png,Ann\n")
    assert list(converted().schema) == ["image", "label", "path"]
    put("in/metadata.csv", "file_name,text\ndog/b.png,Rex\ncat/a.png,Tom\n")
    ds = converted()
    assert (column(ds, "label"), column(ds, "text")) == ([1, 0], ["Rex", "Tom"])


def test_numbered_folders_give_way_to_a_table():
    (
        put("in/fold1/a.wav"),
        put("in/fold2/b.wav"),
        put("in/sounds.csv", "slice,class\na.wav,siren\nb.wav,drill\n"),
    )
    ds = converted()
    assert (column(ds, "label"), ds.class_names) == ([1, 0], {"label": ["drill", "siren"]})


def test_files_and_rows_must_match():
    put("in/a.png"), put("in/b.png"), put("in/metadata.csv", "file_name,n\ngone.png,1\na.png,2\n")
    with pytest.raises(sf.SourceError, match=r"metadata.csv says nothing of 1 file: b.png"):
        converted()
    assert column(converted(select=["image", "path"]), "path") == ["a.png", "b.png"]
    os.remove("in/b.png")
    with pytest.raises(sf.SourceError, match=r"gone.png: there is no such file"):
        converted()
    with pytest.warns(sf.ShardfeedWarning, match="gone.png"):
        assert column(converted(sf.ImageFolder("in", on_error="skip")), "n") == [2]


def test_boxes_in_metadata_are_kept_unless_the_pictures_are_resized():
    (
        put("in/a.png"),
        put("in/metadata.jsonl", json.dumps({"file_name": "a.png", "objects": {"bbox": [[0, 0, 1, 1]]}})),
    )
    assert column(converted(), "objects/bbox") == [[0, 0, 1, 1]]
    with pytest.raises(sf.SchemaError, match="would not follow"):
        converted(sf.ImageFolder("in", 8))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels/a.txt", "0 0.5 0.5 0.2 0.2\n"),
        ("Annotations/a.xml", "<annotation></annotation>"),
        ("images/a.cls", "3"),
        ("via.json", '{"a": {"filename": "a.png", "regions": []}}'),
        ("prices.csv", "day,price\nMonday,3\n"),
        ("list.txt", "a.png 0\nb.png 1\nc.png 0\n"),
        ("boxes.csv", "file,xmin,ymin,xmax,ymax,class\n" + "".join(f"{n}.png,0,0,1,1,cat\n" for n in "abc")),
    ],
)
def test_annotations_that_are_not_read_stop_the_job(name, content):
    for picture in "abc":
        put(f"in/images/{picture}.png")
    put(f"in/{name}", content)
    with pytest.raises(sf.SourceError, match=rf"{name}.*select=\['image', 'path'\]"):
        converted()
    assert len(converted(select=["image", "path"])) == 3


def test_a_table_of_boxes_is_no_table_of_labels():
    put("a.png"), put("boxes.csv", "file,xmin,ymin,xmax,ymax,class\na.png,0,0,1,1,cat\n")
    with pytest.raises(sf.SourceError, match="table of boxes"):
        converted(sf.ImageFolder("boxes.csv"))


def coco(*pictures):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": name} for n, name in enumerate(pictures)],
            "annotations": [{"image_id": 0, "category_id": 1, "bbox": [0, 0, 1, len(pictures)]}],
            "categories": [{"id": 1, "name": "cup"}],
        }
    )


@pytest.mark.parametrize(
    ("folder", "description"),
    [
        ("{}", "{}/_annotations.coco.json"),
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images", "annotations/{}.json"),
    ],
)
def test_coco_beside_its_pictures(folder, description):
    for split, pictures in {"train": ["a.png", "b.png"], "val": ["c.png"]}.items():
        for picture in pictures:
            put(f"in/{folder.format(split)}/{picture}")
        put(f"in/{description.format(split)}", coco(*pictures))
    with pytest.raises(sf.SourceError, match="splits train, val"):
        converted()
    train, val = [[[0, 0, 1, 2]], []], [[[0, 0, 1, 1]]]
    boxes = [column(converted(split=split), "boxes") for split in ("train", "val", "all")]
    assert boxes == [train, val, train + val]


def test_two_descriptions_of_one_picture_need_a_choice():
    put("in/a.png"), put("in/first.json", coco("a.png")), put("in/second.json", coco("a.png"))
    with pytest.raises(sf.SourceError, match=r"first.json, in/second.json describes a.png"):
        converted()


def card(*configurations):
    put(
        "in/README.md",
        "---\r\nconfigs:\r\n" + "".join(f"- {json.dumps(one)}\r\n" for one in configurations) + "---\r\n",
    )


def test_a_dataset_card_names_configurations_and_splits():
    for number, name in enumerate(["raw/a", "raw/b", "clean/a", "stale"]):
        put(f"in/{name}.csv", number)
    parts = [{"split": "fit", "path": "raw/a*"}, {"split": "check", "path": ["raw/b.csv"]}]
    raw, clean = {"config_name": "raw", "data_files": parts}, {"config_name": "clean", "data_dir": "clean"}
    card(raw, clean)
    with pytest.raises(sf.SourceError, match=r"configurations raw, clean.*split='raw/fit'"):
        ids("in")
    assert [ids("in", split=split) for split in ("raw/fit", "raw/all", "clean")] == [[0], [0, 1], [2]]
    card(raw | {"default": True}, clean)
    with pytest.raises(sf.SourceError, match="splits check, fit"):
        ids("in")
    assert (ids("in", split="check"), ids("in", split="clean/train")) == ([1], [2])


@pytest.mark.parametrize(
    "content",
    ["id,label\r\nя,one\r\nю,two\r\n".encode("utf-16"), "sep=;\nя.png;one\nю.png;two\n".encode("utf-8-sig")],
    ids=["utf-16", "excel's hint"],
)
def test_a_table_beside_pictures_as_excel_saves_it(content):
    put("in/я.png"), put("in/ю.png"), put("in/labels.csv", content)
    assert [(row["path"], row["label"]) for row in sf.convert("in", "out")] == [("я.png", 0), ("ю.png", 1)]
