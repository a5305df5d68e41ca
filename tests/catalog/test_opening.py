"""Finding, indexing and describing other people's files."""

import gzip
import json
import os
import pickle
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from framing import example, frame, ids_of, numbered, write

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._loading import layout
from shardfeed._storage.local import LocalStore
from shardfeed._tfrecord import indexing

REAL = Path(__file__).parents[3] / "shared/real"


def all_ids(ds):
    return ds.read(range(len(ds)))["id"].tolist()


def test_files_lists_globs_and_folders(tmp_path):
    for number in range(11):
        write(tmp_path / f"chunk{number}", numbered(3, 3 * number))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".chunk0.crc").write_bytes(b"crc\0\1")
    (tmp_path / "README").write_text("Some notes on the data.")
    (tmp_path / "chunk0.idx").write_text("0 30\n30 31\n")
    for paths in (tmp_path, f"{tmp_path}/", tmp_path / "chunk*", f"file://{tmp_path}"):
        assert all_ids(sf.open(paths)) == list(range(33))
    assert all_ids(sf.open([tmp_path / "chunk1", str(tmp_path / "chunk0")])) == [3, 4, 5, 0, 1, 2]
    assert all_ids(sf.open([tmp_path / "chunk1", tmp_path / "chunk[01]"])) == [3, 4, 5, 0, 1, 2]
    for missing in ("nothing", "nothing*"):
        with pytest.raises(sf.SourceError, match="nothing"):
            sf.open(tmp_path / missing)


@pytest.mark.parametrize(
    ("name", "content"),
    [("_b.tfrecord", frame(b"")), ("_old/b.tfrecord", frame(b"")), ("b.bin", b"\1\2\3" * 9)],
)
def test_a_file_that_may_hold_records_is_not_passed_over(tmp_path, name, content):
    write(tmp_path / "a.tfrecord", numbered(2))
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sf.SourceError, match=name):
        sf.open(tmp_path)


def test_a_shard_that_the_manifest_lacks_is_not_passed_over(tmp_path):
    sf.convert({"id": [0]}, tmp_path)
    write(tmp_path / "part-00001.tfrecord", numbered(2))
    with pytest.raises(sf.SourceError, match=r"part-00001.tfrecord, which its manifest does not list"):
        sf.open(tmp_path)
    assert all_ids(sf.open(tmp_path / "shardfeed.json")) == [0]


def test_a_pattern_reads_the_folders_that_it_matches(tmp_path):
    write(tmp_path / "a.tfrecord", numbered(1)), write(tmp_path / "b/c.tfrecord", numbered(1, 1))
    assert all_ids(sf.open(tmp_path / "*")) == all_ids(sf.open(tmp_path / "**")) == [0, 1]


def test_a_gap_in_a_series_and_a_choice_of_splits(tmp_path):
    for number in (0, 2):
        write(tmp_path / f"train-0000{number}-of-00003", numbered(2, 2 * number))
    write(tmp_path / "validation-00000-of-00001", numbered(1, 9))
    with pytest.raises(sf.SourceError, match="splits train, validation"):
        sf.open(tmp_path)
    assert all_ids(sf.open(tmp_path, split="validation")) == [9]
    for arguments in ({"paths": tmp_path, "split": "train"}, {"paths": tmp_path / "train-*"}):
        with pytest.raises(sf.SourceError, match=r"1 of 3 shards are missing.*train-00001-of-00003"):
            sf.open(**arguments)
    with pytest.warns(sf.ShardfeedWarning, match="train-00001-of-00003"):
        assert all_ids(sf.open(tmp_path / "train-*", on_damage="skip")) == [0, 1, 4, 5]
    assert all_ids(sf.open(tmp_path / "train-00002-of-00003")) == [4, 5]


def test_head_fails_on_a_gap_in_a_series_unless_told_to_skip(tmp_path, capsys):
    write(tmp_path / "train-00001-of-00002", numbered(2, 2))
    for options, status in (([], 1), (["--on-damage", "skip"], 0)):
        assert main(["head", str(tmp_path), "--json", *options]) == status
        shown = capsys.readouterr()
        assert [json.loads(line)["id"] for line in shown.out.splitlines()] == [2, 3]
        assert "1 of 2 shards are missing" in shown.err


def test_a_series_of_impossible_length_is_a_gap_like_any_other(tmp_path):
    write(tmp_path / f"a-0-of-{10**30}", numbered(1))
    with pytest.raises(sf.SourceError, match="999 of 1,000"):
        sf.open(tmp_path)


@pytest.mark.parametrize("pattern", ["*/a", "**/a", "**"])
def test_a_pattern_names_the_folders_that_it_cannot_look_into(tmp_path, monkeypatch, pattern):
    for name, mode in {"open": 0o755, "closed": 0, "lost+found": 0}.items():
        write(tmp_path / name / "a", numbered(1)).parent.chmod(mode)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Root may look anywhere.
    try:
        with pytest.raises(sf.SourceError, match="Cannot look into closed/, where"):
            LocalStore().glob(pattern)
    finally:
        os.seteuid(user)
        for folder in tmp_path.iterdir():
            folder.chmod(0o755)


def test_spark_partitions_are_read_as_they_are_stored(tmp_path):
    write(tmp_path / "day=1/part-00000-ab-c000.tfrecord", numbered(2))
    write(tmp_path / "day=2/part-00000-cd-c000.tfrecord", numbered(2, 2))
    write(tmp_path / "_temporary/part-00001.tfrecord", numbered(2))
    assert all_ids(sf.open(tmp_path)) == [0, 1, 2, 3]


@pytest.mark.slow
def test_compression_is_told_by_content(tmp_path, tf):
    plain = [b"".join(map(frame, numbered(50, 50 * n))) for n in range(4)]
    (tmp_path / "0.tfrecord.gz").write_bytes(plain[0])
    (tmp_path / "1.tfrecord").write_bytes(
        gzip.compress(b"") + gzip.compress(plain[1][:77]) + gzip.compress(b"") + gzip.compress(plain[1][77:])
    )
    (tmp_path / "2.tfrecord").write_bytes(zlib.compress(plain[2][:99], 1) + zlib.compress(plain[2][99:]))
    with tf.io.TFRecordWriter(str(tmp_path / "3.tfrecord"), "GZIP") as writer:
        for record in numbered(50, 150):
            writer.write(record)
    for name, content in {"4": b"", "5": gzip.compress(b""), "6": zlib.compress(b"")}.items():
        (tmp_path / f"{name}.tfrecord").write_bytes(content)
    assert all_ids(sf.open(tmp_path)) == list(range(200))


@pytest.mark.parametrize("size", [0, 376, 35_615, 40_056, 559_903, 3_000_000])
def test_a_first_length_that_looks_like_a_magic_number(tmp_path, size):
    records = [b"\xff" * size, b"\xff"]
    assert list(sf.open(write(tmp_path / "a", records)).records()) == records


@pytest.mark.parametrize("large_stream", [False, True])
@pytest.mark.slow
def test_compressed_shards_without_room_in_the_cache(tmp_path, monkeypatch, cache_folder, large_stream):
    rng = np.random.default_rng(0)
    records = [example({"id": i, "pad": rng.bytes(100 + i % 50)}) for i in range(12_000)]
    for number in range(2):
        (tmp_path / f"{number}.tfrecord").write_bytes(
            gzip.compress(b"".join(map(frame, records[number::2])), 1)
        )
    if large_stream:
        monkeypatch.setattr(layout, "_LARGE_STREAM_BYTES", 0)
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "1.2MB")
    with pytest.warns(sf.ShardfeedWarning, match="does not fit"):
        starved = ids_of(sf.open(tmp_path).loader(64, shuffle=True, buffer_bytes="2MB"))
    assert 0 < sum(path.stat().st_size for path in (cache_folder / "inflated").iterdir()) <= 1_200_000
    monkeypatch.delenv("SHARDFEED_CACHE_BYTES")
    ds = sf.open(tmp_path)
    assert ids_of(ds.loader(64, shuffle=True, buffer_bytes="2MB")) == starved
    assert sorted(starved) == list(range(12_000))
    for path in (cache_folder / "inflated").iterdir():
        path.unlink()
    assert ds[1]["id"] == 2


def test_the_index_is_built_once_and_again_after_a_change(tmp_path, monkeypatch):
    scans, scan_file = [], indexing.scan_file
    monkeypatch.setattr(
        indexing,
        "scan_file",
        lambda *arguments, **options: scans.append(1) or scan_file(*arguments, **options),
    )
    path = write(tmp_path / "a.tfrecord", numbered(100))
    old = sf.open(path)
    assert all_ids(sf.open(path)) == list(range(100))
    assert (len(scans), os.listdir(tmp_path)) == (1, ["a.tfrecord"])
    before = path.stat()
    write(path, numbered(100)[::-1])
    with pytest.raises(sf.SourceError, match="has changed"):
        old[0]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert all_ids(sf.open(path)) == list(range(100))[::-1]


def test_a_damaged_missing_or_unwritable_cache_does_no_harm(tmp_path, cache_folder, monkeypatch):
    path = write(tmp_path / "a.tfrecord", numbered(300))
    sf.open(path)
    (index,) = (cache_folder / "indexes").iterdir()
    for place in (3, 30, -3):
        content = bytearray(index.read_bytes())
        content[place] ^= 1
        index.write_bytes(content)
        assert all_ids(sf.open(path)) == list(range(300))
    ds = sf.open(path)
    index.unlink()
    assert all_ids(pickle.loads(pickle.dumps(ds))) == list(range(300))
    monkeypatch.setenv("SHARDFEED_CACHE", str(path / "below-a-file"))
    assert all_ids(sf.open(path)) == list(range(300))


@pytest.mark.slow
def test_5000_shards_from_three_processes_with_256_handles(tmp_path):
    for number in range(5000):
        write(tmp_path / f"part-{number:05d}", numbered(number % 3, 3 * number))
    script = (
        "import resource, sys, shardfeed as sf; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256));"
        "print(sum(int(b['id'].sum()) for b in sf.open(sys.argv[1]).loader(64, shuffle=True, threads=8)))"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) for _ in range(3)
    ]
    expected = sum(3 * number + i for number in range(5000) for i in range(number % 3))
    assert [int(run.communicate()[0]) for run in runs] == [expected] * 3


@pytest.mark.slow
def test_a_shard_over_4_gib(tmp_path):
    size = 64 * 2**20
    zeros = frame(bytes(size))
    with open(tmp_path / "a.tfrecord", "wb") as file:  # Sparse, so it takes no room.
        for _ in range(65):
            file.write(zeros[:12])
            file.seek(size, os.SEEK_CUR)
            file.write(zeros[-4:])
        file.write(frame(b"near the end") + frame(b"the end"))
    ds = sf.open(tmp_path / "a.tfrecord")
    assert (len(ds), list(ds[65:].records())) == (67, [b"near the end", b"the end"])


def test_inference_drops_and_fills_nothing(tmp_path):
    records = [
        example(
            {"one": 1, "three": [1.0, 2.0, 3.0], "rare": b"x", "null": None, "sometimes": 1, "varying": [1]},
            {"steps": [[1], [2]]},
        ),
        example({"one": 2, "three": [4.0, 5.0, 6.0], "null": None, "sometimes": None, "varying": [1, 2]}),
    ]
    ds = sf.open(write(tmp_path / "a", records))
    assert ds.schema == {
        "null": sf.VarLen(bytes),
        "one": sf.Fixed("int64"),
        "rare": sf.VarLen(bytes),
        "sometimes": sf.VarLen("int64"),
        "steps": sf.Sequence(sf.Fixed("int64")),
        "three": sf.Fixed("float32", (3,)),
        "varying": sf.VarLen("int64"),
    }
    batch = ds.read([0, 1])
    assert [batch[name].tolist() for name in ("rare", "sometimes", "steps")] == [
        [[b"x"], []],
        [[1], []],
        [[1, 2], []],
    ]


@pytest.mark.parametrize(
    ("odd", "name", "expected"),
    [({"a": [1, 2]}, "a", [1, 2]), ({}, "a", []), ({"a": 1, "new": 0.5}, "new", [0.5])],
)
def test_one_odd_record_of_a_large_file_is_in_the_schema(tmp_path, odd, name, expected):
    usual = example({"a": 1})
    path = write(tmp_path / "a", [usual] * 500 + [example(odd)] + [usual] * 9)
    with open(path, "ab") as file:
        file.write(frame(example({"a": 1, "large": bytes(70 * 2**20)})))
    assert sf.open(path).read(range(510))[name][500].tolist() == expected


@pytest.mark.parametrize("odd", [example({"a": 0.5, "b": 1}), b"\xff"])
def test_a_record_that_cannot_fit_stops_a_loader_before_its_first_batch(tmp_path, odd):
    usual = example({"a": 1, "b": 1})
    ds = sf.open(write(tmp_path / "a", [usual] * 500 + [odd] + [usual] * 9))
    for view in (ds, ds[400:].rename({"a": "c"}), sf.mix([ds[:10], ds[10:]], length=10)):
        with pytest.raises(sf.SchemaError, match="record 500"):
            view.loader(100)
    assert len(list(ds[:500].loader(100))) == 5
    assert odd == b"\xff" or len(list(ds.loader(100, x="b"))) == 6


@pytest.mark.slow
def test_too_many_features(tmp_path):
    with pytest.raises(sf.SchemaError, match="100,000 different features"):
        sf.open(write(tmp_path / "a", [example(dict.fromkeys(map(str, range(100_001))))]))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 5\n", "Git LFS pointer"),
        (b"PAR1" + bytes(40), "Parquet"),
        (b"\x93NUMPY\x01\x00" + bytes(40), "NumPy"),
        (b"<!DOCTYPE html><html>404</html>", "HTML"),
        (gzip.compress(b"a,b\n1,2\n3,4\n5,6\n", mtime=0), r"text file \(gzip\)"),
    ],
)
def test_other_formats_are_named(tmp_path, content, name):
    write(tmp_path / "a.tfrecord", numbered(1))
    (tmp_path / "b.tfrecord").write_bytes(content)
    with pytest.raises(sf.SourceError, match=f"b.tfrecord is .*{name}"):
        sf.open(tmp_path)


def test_ranking_lists_are_not_taken_for_examples(tmp_path):
    from framing import field

    ds = sf.open(write(tmp_path / "a", [field(1, example({"a": 1})) + field(2, example({"q": 2}))]))
    assert "not Examples" in repr(ds) and list(ds[0]) == ["payload"]


def test_tfds_class_names_splits_and_counts(tmp_path):
    folder = tmp_path / "toy/1.0.0"
    write(folder / "toy-train.tfrecord-00000-of-00001", [example({"label": 1, "m": np.arange(6.0)})] * 2)
    write(folder / "toy-test.tfrecord-00000-of-00001", [example({"label": 0, "m": np.arange(6.0)})])
    splits = [{"name": "train", "shardLengths": ["2"]}, {"name": "test", "shardLengths": ["2"]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    matrix = {"tensor": {"shape": {"dimensions": ["2", "3"]}, "dtype": "float64", "encoding": "none"}}
    features = {"featuresDict": {"features": {"label": {"classLabel": {"numClasses": "2"}}, "m": matrix}}}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "label.labels.txt").write_text("cat\ndog\n")
    ds = sf.open(tmp_path / "toy", split="train")
    assert (ds.class_names, ds.schema["m"]) == ({"label": ["cat", "dog"]}, sf.Fixed("float64", (2, 3)))
    with pytest.raises(sf.SourceError, match="splits test, train"):
        sf.open(folder)
    with pytest.raises(sf.CorruptRecordError, match="should hold 2 records"):
        sf.open(folder, split="test")


@pytest.mark.skipif(not REAL.is_dir(), reason="the folder of real files is not beside this checkout")
@pytest.mark.parametrize(
    ("name", "opaque"),
    [
        ("taxi_tfrecord-00000-of-00012.gz", None),
        ("pages.tfrecord.gz", None),
        ("detection.tfrecord", None),
        ("bridge_dataset/1.0.0", None),
        ("reads.fastq.tfrecord", "other protocol buffers"),
        ("text.tfrecord", "plain text"),
        ("events.out.tfevents", "TensorBoard events"),
    ],
)
@pytest.mark.slow
def test_real_files(tf, name, opaque):
    path = REAL / name
    files = [str(file) for file in path.glob("*tfrecord*")] if path.is_dir() else [str(path)]
    records = list(tf.data.TFRecordDataset(files, "GZIP" if name.endswith(".gz") else "").as_numpy_iterator())
    ds = sf.open(path)
    assert list(ds.records()) == records
    if opaque:
        assert opaque in repr(ds) and [record["payload"] for record in ds] == records
        return
    for ours, record in zip(ds, records, strict=True):
        features = tf.train.Example.FromString(record).features.feature
        assert set(features) <= set(ours)
        for key, value in ours.items():
            kind = features[key].WhichOneof("kind")
            theirs = list(getattr(features[key], kind).value) if kind else []
            if "Image" in repr(ds.schema[key]):
                theirs = np.ravel(
                    [tf.io.decode_jpeg(item, 3, dct_method="INTEGER_ACCURATE") for item in theirs]
                ).tolist()
            flat = [value] if isinstance(value, str | bytes) else np.ravel(value).tolist()
            assert [item.encode() if isinstance(item, str) else item for item in flat] == theirs, key
