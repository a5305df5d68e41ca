"""TFDS folders made by hand: what is missing, damaged or unknown in them."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from framing import example, write

import shardfeed as sf
from shardfeed._cli import main

BRIDGE = Path(__file__).parents[3] / "shared/real/bridge_dataset"
NUMBER = {"tensor": {"dtype": "int64"}}


def folder_of(path, feature, *shards):
    for number, rows in enumerate(shards):
        write(path / f"toy-train.tfrecord-{number:05}-of-{len(shards):05}", map(example, rows))
    split = {"name": "train", "shardLengths": [str(len(rows)) for rows in shards]}
    (path / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    (path / "features.json").write_text(json.dumps({"featuresDict": {"features": {"v": feature}}}))
    return path


def tensor(shape, encoding="none"):
    return {"tensor": {"dtype": "uint8", "shape": {"dimensions": shape}, "encoding": encoding}}


def sequence(feature):
    return {"sequence": {"feature": feature, "length": "-1"}}


@pytest.fixture
def counted(tmp_path):
    return folder_of(tmp_path, NUMBER, *([{"v": n} for n in range(start, start + 5)] for start in (0, 5)))


@pytest.mark.parametrize(
    ("feature", "name"),
    [
        ({"pythonClassName": "mine.Mesh", "jsonFeature": {"json": "{}"}}, "Mesh"),
        ({"pythonClassName": "mine.Flow", **NUMBER}, "Flow"),
        ({"type": "features.Text", "content": {"use_encoder": True}}, "Text"),
        (tensor([], "brotli"), "Tensor"),
        (sequence(tensor([-1])), "Tensor"),
        ({"image": {"dtype": "uint8", "shape": {"dimensions": [4, 4, 3]}}}, "Image"),
    ],
)
def test_a_kind_that_cannot_be_read_warns_and_comes_as_stored(tmp_path, feature, name):
    with pytest.warns(sf.ShardfeedWarning, match=rf"as they are stored.*'v' \({name}\)"):
        assert sf.open(folder_of(tmp_path, feature, [{"v": 7}]))[0] == {"v": 7}


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"no zlib", "not intact"),
        (zlib.compress(bytes(4))[:-2], "cut short"),
        (zlib.compress(bytes(10**7)), "over 4 bytes"),
        (zlib.compress(bytes(3)), "3 bytes, but"),
    ],
    ids=["other", "cut", "huge", "short"],
)
def test_bad_zlib_data_is_named(tmp_path, data, words):
    ds = sf.open(folder_of(tmp_path, tensor([4], "zlib"), [{"v": zlib.compress(bytes(4))}, {"v": data}]))
    with pytest.raises(sf.SchemaError, match=f"'v' in .*record 1: .*{words}"):
        ds.read([0, 1])


def test_a_zlib_tensor_that_is_measured_before_it_is_held_comes_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("shardfeed._schema.specs.tfds._TRUSTED_BYTES", 100)
    rows = [np.random.default_rng(size).bytes(size) for size in (100, 101, 102, 5000)]
    ds = sf.open(folder_of(tmp_path, tensor([-1], "zlib"), [{"v": zlib.compress(row)} for row in rows]))
    assert [record["v"].tobytes() for record in ds] == rows


@pytest.mark.parametrize("lengths", [[1], [2, 2], [-1, 4], [2**63 - 1, 2**63 - 1, 5]])
def test_lengths_that_do_not_fit_their_values_are_named(tmp_path, lengths):
    rows = [{"v/ragged_flat_values": [1, 2, 3], "v/ragged_row_lengths_0": row} for row in ([1, 2], lengths)]
    ds = sf.open(folder_of(tmp_path, sequence(sequence(NUMBER)), rows))
    assert ds[0]["v"].tolist() == [[1], [2, 3]]
    with pytest.raises(sf.SchemaError, match="record 1: its values do not fill"):
        ds.read([0, 1])


@pytest.mark.parametrize(
    ("split", "words"),
    [
        ("train[5]", "not a slice"),
        ("train[:]", "not a slice"),
        ("train[1:2:3]", "not a slice"),
        ("train[:1.2.3%]", "not a slice"),
        ("train[:11]", "past the end"),
        ("train[:101%]", "past the end"),
        ("train[2shard]", "past the end"),
        ("train[:1%]", "holds none"),
        ("train+tset[:5]", "has no split 'tset'"),
    ],
)
def test_bad_slices(counted, split, words):
    with pytest.raises(sf.ShardfeedError, match=words):
        sf.open(counted, split=split)


def test_a_slice_needs_only_its_shards_and_keeps_its_edges(counted):
    first, second = sorted(counted.glob("toy-*"))
    first.write_bytes(first.read_bytes()[:-4] + bytes(4))
    assert [row["v"] for row in sf.open(counted, split="train[6:]")] == [6, 7, 8, 9]
    with pytest.warns(sf.ShardfeedWarning, match="Skipped"):
        assert [row["v"] for row in sf.open(counted, split="train[:6]", on_damage="skip")] == [0, 1, 2, 3, 5]
        with pytest.raises(sf.SourceError, match="ends inside"):
            sf.open(counted, split="train[2:]", on_damage="skip")
    second.unlink()
    with pytest.raises(sf.SourceError, match=r"1 of 2 shards are missing, starting with .*00001-of"):
        sf.open(counted)


@pytest.mark.parametrize("length", ["-5", str(2**70), float("inf"), None])
def test_impossible_lengths_of_shards(counted, length):
    splits = [{"name": "train", "shardLengths": ["5", length]}]
    (counted / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    with pytest.raises(sf.SourceError, match=r"Cannot understand .*dataset_info\.json"):
        sf.open(counted, split="train[:50%]")


def test_slices_and_counts_of_shards_convert(counted, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    assert main(["convert", str(counted), str(out / "slice"), "--split", "train[3:7]"]) == 0
    assert sf.open(out / "slice").column("v").tolist() == [3, 4, 5, 6]
    assert len(sf.convert(counted / "toy-train.tfrecord@2", out / "whole")) == 10


def test_only_tfds_folders_are_sliced(tmp_path):
    write(tmp_path / "train.tfrecord", [example({"v": 1})])
    with pytest.raises(ValueError, match=r"use ds\[start:stop\]"):
        sf.open(tmp_path, split="train[:50%]")


def test_shards_of_another_build_are_refused(counted):
    write(counted / "toy-train.tfrecord-00000-of-00001", [example({"v": 99})])
    with pytest.raises(sf.SourceError, match=r"00000-of-00001, which .* not list.*open .*dataset_info\.json"):
        sf.open(counted)
    assert [len(sf.open(counted / "dataset_info.json", split=one)) for one in (None, "train[:3]")] == [10, 3]


def test_the_only_split_that_is_here_is_read_unless_train_is_missing(counted):
    splits = [{"name": name, "shardLengths": ["5", "5"]} for name in ("train", "val")]
    (counted / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    assert len(sf.open(counted)) == 10
    for shard in counted.glob("toy-*"):
        shard.rename(shard.with_name(shard.name.replace("train", "val")))
    with pytest.raises(sf.SourceError, match=r"no files for, split 'train'.*for: val.*split="):
        sf.open(counted)
    assert len(sf.open(counted, split="val")) == 10


def test_spec_files_and_counts_of_shards(tmp_path):
    for name in "a-00000-of-00002", "a-00001-of-00002", "a-b-00000-of-00001", "c-00000-of-00003.gz":
        write(tmp_path / name[0] / name, [example({"v": 1})])
        write(tmp_path / name[0] / f"{name}.spec", [b"\xb2\x03\x0c\n\nTrajectory"])
    assert [len(sf.open(tmp_path / path)) for path in ("a", "a/*", "a/a@2", "a/a@*")] == [3, 3, 2, 2]
    with pytest.raises(sf.SourceError, match="2 of 3 shards are missing"):
        sf.open(tmp_path / "c/c@3.gz")


@pytest.mark.skipif(not BRIDGE.is_dir(), reason="the folder of real files is not beside this checkout")
def test_real_episodes():
    episode = sf.open(BRIDGE, split="train[-1:]")[0]
    steps = len(episode["steps/reward"])
    assert steps and episode["steps/action"].shape == (steps, 7)
    assert np.asarray(episode["steps/observation/image_0"]).shape[::3] == (steps, 3)
