"""Splits are joined only on purpose, and siblings share their class numbers and column types."""

import json

import pandas as pd
import pytest
from small_files import FILES, ids, put

import shardfeed as sf
from shardfeed._cli import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", FILES)
def test_folders_and_patterns_need_a_choice(kind):
    put(f"in/data/train-0.{kind}", 1)
    put(f"in/data/test-0.{kind}", 2)
    for source in ["in", "in/data/*", "in/**", *[sf.Csv("in")] * (kind == "csv")]:
        with pytest.raises(sf.SourceError, match=r"splits test, train.*split='train'.*split='all'"):
            ids(source)
        assert (ids(source, split="train"), ids(source, split="all")) == ([1], [2, 1])
    with pytest.raises(sf.SourceError, match="no split 'val'"):
        ids("in", split="val")
    with pytest.raises(ValueError, match="no such parts"):
        ids(f"in/data/test-0.{kind}", split="test")
    assert main(["convert", "in", "other", "--split", "test"]) == 0 and sf.open("other")[0]["id"] == 2


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("name", ["in/{}.KIND", "in/{}/a.KIND", "in/{}/", "in/{}/*.KIND"])
@pytest.mark.parametrize("other", ["test", "extra"])
def test_a_list_needs_the_same_choice(kind, name, other):
    for number, split in enumerate(["train", other]):
        put(f"in/{split}{'/a' if name.count('/') > 1 else ''}.{kind}", number)
    put("in/README.md", "Some data.")
    paths = [name.format(split).replace("KIND", kind) for split in ("train", other)] + ["in/README.md"]
    with pytest.raises(sf.SourceError, match=f"splits {other}, train.*split='train'.*split='all'"):
        ids(paths)
    assert [ids(paths, split=split) for split in ("train", other, "all")] == [[0], [1], [0, 1]]


@pytest.mark.parametrize("kind", FILES)
def test_splits_are_not_joined_through_braces_or_two_folders(kind):
    put(f"a/train.{kind}", 1), put(f"b/test.{kind}", 2)
    for source in (["a", "b"], f"{{a/train,b/test}}.{kind}"):
        with pytest.raises(sf.SourceError, match=r"splits test, train.*split='all'"):
            ids(source)
        assert ids(source, split="all") == [1, 2]


def test_a_list_of_datasets_needs_a_choice():
    for number, split in enumerate(["train", "val"]):
        sf.convert({"id": [number]}, split)
    with pytest.raises(sf.SourceError, match="splits train, val"):
        sf.open(["train", "val"])
    assert [len(sf.open(["train", "val"], split=split)) for split in ("val", "all")] == [1, 2]


@pytest.mark.parametrize("kind", ["csv", "tfrecord"])
def test_lists_that_join_no_splits(kind):
    for number, name in enumerate(["home/dev/a", "mnt/b", "x/train", "x/test", "y/train", "y/test"]):
        put(f"{name}.{kind}", number)
    assert ids([f"home/dev/a.{kind}", f"mnt/b.{kind}"]) == [0, 1]
    assert ids([f"y/train.{kind}", f"x/train.{kind}"]) == ids(["y", "x"], split="train") == [4, 2]


@pytest.mark.parametrize("kind", ["csv", "tfrecord"])
def test_a_list_of_one_split_may_name_it(kind):
    put(f"train-0.{kind}", 1), put(f"train-1.{kind}", 2)
    assert ids([f"train-0.{kind}", f"train-1.{kind}"], split="train") == [1, 2]
    for number, name in enumerate(["train_a/train", "train_a/val", "train_b/train", "train_b/val"]):
        put(f"{name}.{kind}", number)
    assert ids(["train_a", "train_b"], split="train") == [0, 2]


def test_a_list_of_hub_shards_needs_a_choice():
    paths = [f"data/{name}-00000-of-00001.parquet" for name in ("fit", "check")]
    put(paths[0], 1), put(paths[1], 2)
    with pytest.raises(sf.SourceError, match="splits check, fit"):
        ids(paths)
    assert ids(paths, split="check") == [2]


def test_a_bare_list_of_pictures_needs_a_choice():
    paths = ["in/train/cat/0.png", "in/train/dog/0.png", "in/test/cat/0.png"]
    for path in paths:
        put(path)
    with pytest.raises(sf.SourceError, match="splits test, train"):
        sf.convert(sf.ImageFolder(paths), "out")
    assert sf.convert(sf.ImageFolder(paths), "test", split="test").column("path").tolist() == paths[2:]
    assert len(sf.convert(sf.ImageFolder(paths), "all", split="all")) == 3


def test_listed_splits_share_their_types():
    put("train.csv", "id,zip\n1,00123\n"), put("val.csv", "id,zip\n2,10001\n")
    assert sf.convert(["train.csv", "val.csv"], "out", split="val")[0]["zip"] == "10001"


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "train/a", "calibration": "calibration/a"},
        {"train": "mnist-train-00000-of-00001", "extra": "mnist-extra-00000-of-00001"},
        {"reviews": "reviews", "test": "reviews_test"},
        {"reviews": "training_data/reviews", "test": "training_data/reviews_test"},
        {"train": "train_test_split/train", "test": "train_test_split/test"},
        {"train": "dev/train", "val": "dev/val"},
        {"train": "ab_test_train", "test": "ab_test_test"},
        {"train": "train/dev_1", "test": "test/dev_1"},
        {"train": "TrainSet", "heldout": "held-out"},
        {"a": "split=a/part", "b": "split=b/part"},
        {"train": "day=1/subset=train/part", "test": "day=2/subset=test/part"},
    ],
    ids=lambda splits: next(iter(splits.values())),
)
@pytest.mark.parametrize("kind", ["csv", "tfrecord"])
def test_splits_by_any_name(kind, splits):
    for number, name in enumerate(splits.values()):
        put(f"in/{name}.{kind}", number)
    with pytest.raises(sf.SourceError, match=f"splits {', '.join(sorted(splits))}"):
        ids("in")
    assert [ids("in", split=split) for split in splits] == [[0], [1]]
    assert sorted(ids("in", split="all")) == [0, 1]


@pytest.mark.parametrize(
    "names",
    [
        ["blood_test", "mri", "xray"],
        ["env=dev/a", "env=prod/a"],
        ["train/a", "train/b_train"],
        ["latest", "contest"],
        ["2023/train", "2024/train"],
    ],
)
def test_names_that_are_not_two_splits(names):
    for number, name in enumerate(names):
        put(f"in/{name}.csv", number)
    assert sorted(ids("in")) == list(range(len(names)))


def test_checking_needs_no_choice(capsys):
    put("in/train.tfrecord"), put("in/test.tfrecord")
    assert main(["verify", "in/*"]) == 0 and "2 files" in capsys.readouterr().out
    assert main(["index", "in"]) == 0


def test_a_hub_split_is_all_that_stands_before_its_numbers():
    for number, name in enumerate(["train_sft", "train_gen", "unsupervised"]):
        put(f"repo/data/{name}-00000-of-00001.parquet", number)
    for split in (None, "train"):
        with pytest.raises(sf.SourceError, match="train_gen, train_sft, unsupervised"):
            ids("repo", split=split)
    assert (ids("repo", split="train_gen"), ids("repo/data/*", split="unsupervised")) == ([1], [2])


def test_tables_share_their_types():
    put("in/train.csv", "zip,age,price,label\n00123,39,1.5,0\n90210,,2.5,1\n")
    put("in/val.csv", "zip,age,price,label\n1.50,41,2,1\n")
    put("in/test.csv", "zip,age,price,label\n10001,25,3,\n")
    put("in/sample_submission.csv", "zip,label\n1,0.5\n")
    train, val, test = (sf.convert("in", name, split=name) for name in ("train", "val", "test"))
    assert train.schema == val.schema and train.schema["label"] == sf.Fixed("int64")
    assert test.schema == train.schema | {"label": sf.VarLen("int64")}
    batch = val.read([0])
    assert [batch[name].tolist() for name in batch] == [["1.50"], [[41]], [2.0], [1]]


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_typed_tables_share_their_types(kind):
    tables = {
        "train": {"x": [0.5, 1.5], "tag": ["a", None], "v": [[0.5], []]},
        "val": {"x": [2], "tag": ["b"], "v": [[3]]},
    }
    for name, columns in tables.items():
        frame = pd.DataFrame(columns)
        put(
            f"in/{name}.{kind}",
            frame.to_parquet() if kind == "parquet" else frame.to_json(orient="records", lines=True),
        )
    train, val = (sf.convert("in", name, split=name) for name in tables)
    assert train.schema == val.schema
    assert {name: column.tolist() for name, column in val.read([0]).items()} == {
        "x": [2.0],
        "tag": [["b"]],
        "v": [[3.0]],
    }


def test_a_sibling_that_lacks_a_column_or_is_damaged_does_no_harm():
    (
        put("in/train.csv", "id,label\n1,0\n"),
        put("in/test.csv", "id\n0.5\n"),
        put("in/val.csv", 'id,label\n1,"2\n'),
    )
    ds = sf.convert("in", "out", split="train", select=["id", "label"])
    assert [column.dtype for column in ds.read([0]).values()] == ["float64", "int64"]


def labels_of(source, **options):
    ds = sf.convert(source, "out", overwrite=True, **options)
    return [row["label"] for row in ds], ds.class_names["label"]


@pytest.mark.parametrize("kind", ["png", "wav"])
@pytest.mark.parametrize(
    "layout", ["{split}/{name}", "data/seg_{split}/seg_{split}/{name}", "{name}/{split}"]
)
def test_class_folders_share_their_numbers(kind, layout):
    for split, names in {"train": ["ant", "bee"], "val": ["ant", "fly"]}.items():
        for name in names:
            put(f"in/{layout.format(split=split, name=name)}/0.{kind}")
    classes = ["ant", "bee", "fly"]
    with pytest.raises(sf.SourceError, match="splits train, val"):
        labels_of("in")
    assert labels_of("in", split="train") == ([0, 1], classes)
    assert labels_of("in", split="val") == ([0, 2], classes)
    assert sorted(labels_of("in/*", split="all")[0]) == [0, 0, 1, 2]
    if layout == "{split}/{name}":
        assert labels_of("in/val") == labels_of(f"in/val/*/*.{kind}") == ([0, 2], classes)


def test_label_tables_share_their_numbers():
    for split, names in {"train": ["ant", "bee", "fly"], "val": ["fly"]}.items():
        for name in names:
            put(f"in/images/{split}_{name}.png"), put(f"hub/{split}/{name}.png")
        put(
            f"in/{split}.csv",
            "file,label\n" + "".join(f"images/{split}_{name}.png,{name}\n" for name in names),
        )
        rows = (json.dumps({"file_name": f"{name}.png", "label": name}) for name in names)
        put(f"hub/{split}/metadata.jsonl", "\n".join(rows))
    expected = [2], ["ant", "bee", "fly"]
    assert labels_of(sf.ImageFolder("in/val.csv")) == labels_of("in", split="val") == expected
    assert labels_of("hub/val") == labels_of("hub", split="val") == expected
    assert labels_of("hub", split="all")[0] == [0, 1, 2, 2]


def test_a_split_of_pictures_by_any_name_or_alone():
    put("in/train/cat/0.png"), put("in/train/dog/0.png")
    assert labels_of("in") == ([0, 1], ["cat", "dog"])
    put("in/calibration/dog/0.png")
    with pytest.raises(sf.SourceError, match="splits calibration, train"):
        labels_of("in")
    assert labels_of("in", split="calibration") == ([1], ["cat", "dog"])


def test_pictures_without_classes_beside_train_are_a_split():
    put("in/train/cat/0.png"), put("in/train/dog/0.png"), put("in/unseen/0.png")
    with pytest.raises(sf.SourceError, match="splits train, unseen"):
        labels_of("in")
    assert labels_of("in", split="train") == ([0, 1], ["cat", "dog"])


def test_a_class_may_be_called_train():
    put("in/bus/0.png"), put("in/train/0.png")
    assert labels_of("in") == ([0, 1], ["bus", "train"])
    put("by_way/rail/train/0.png"), put("by_way/road/bus/0.png")
    assert labels_of("by_way") == ([0, 1], ["rail", "road"])
