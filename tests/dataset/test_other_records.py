"""Datasets whose records are not Examples, and `sf.parse`."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from framing import example, field, write
from google.protobuf import descriptor_pb2
from PIL import Image
from protos import class_of, file_of

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._schema.specs.field import Field

FILE = file_of(
    "proto2",
    {
        "Scene": ["int64 id = 1", "repeated Track tracks = 2", "Kind kind = 3", "bytes blob = 4"],
        "Track": ["repeated State states = 1", "string name = 2 default:car"],
        "State": ["double x = 1"],
    },
    {"Kind": [1, 2, 5]},
)
Scene = class_of(FILE, "Scene")
LINES = [b"line %d" % n for n in range(20)]


def xs_of(number):
    return [[number + step / 4 for step in range(track + 1)] for track in range(number % 3)]


def scenes(numbers):
    for n in numbers:
        tracks = [{"states": [{"x": x} for x in xs]} for xs in xs_of(n)]
        yield Scene(id=n, tracks=tracks, kind=1 + n % 2, blob=bytes(range(n % 5 * 40))).SerializeToString()


def checked_ids(ds, **options):
    ids = []
    for batch in ds.loader(7, **options):
        assert batch["tracks/states/x"].tolist() == [xs_of(n) for n in batch["id"].tolist()]
        ids += batch["id"].tolist()
    return ids


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "scenes/a.tfrecord", scenes(range(60)))


@pytest.fixture
def described(tmp_path):
    (tmp_path / "scene.desc").write_bytes(descriptor_pb2.FileDescriptorSet(file=[FILE]).SerializeToString())
    return str(tmp_path / "scene.desc"), "test.Scene"


def test_other_records_are_one_bytes_feature(tmp_path):
    ds = sf.open(write(tmp_path / "a", LINES))
    assert ds.schema == {"payload": sf.Fixed(bytes)} and list(ds.records()) == LINES
    served = [line for batch in ds.loader(8, shuffle=True) for line in batch["payload"].tolist()]
    assert sorted(served) == sorted(LINES) != served
    assert sf.open(tmp_path / "a", {"payload": sf.Fixed(str)})[3] == {"payload": "line 3"}
    with pytest.raises(sf.SchemaError, match="not Examples"):
        sf.open(tmp_path / "a", {"payload": sf.Fixed("int64")})
    sf.convert(ds.select("payload"), tmp_path / "copy")
    copy = sf.convert(ds[:2], tmp_path / "copy", append=True)
    assert [record["payload"] for record in copy] == LINES + LINES[:2]


def test_payloads_may_be_pictures(tmp_path):
    Image.new("RGB", (3, 2), (1, 2, 3)).save(png := io.BytesIO(), "PNG")
    ds = sf.open(write(tmp_path / "a", [png.getvalue()] * 2), {"payload": sf.Image()})
    np.testing.assert_array_equal(next(iter(ds.loader(2)))["payload"], np.full((2, 2, 3, 3), [1, 2, 3]))


def test_views_and_loaders_of_messages(path, tmp_path):
    ds = sf.open(path, message=Scene)
    assert list(ds.schema) == ["id", "tracks/states/x", "tracks/name", "kind", "blob"]
    assert ds[2]["tracks/name"].tolist() == ["car", "car"] and list(ds.records()) == list(scenes(range(60)))
    assert sorted(checked_ids(ds, shuffle=True, buffer_bytes=2000)) == list(range(60))
    assert checked_ids(pickle.loads(pickle.dumps(ds[10:40:3]))) == list(range(10, 40, 3))
    parts = ds.split(0.5, 0.5, stratify="kind")
    assert sorted(checked_ids(parts[0]) + checked_ids(parts[1])) == list(range(60))
    other = sf.open(write(tmp_path / "b", scenes(range(60, 120))), message=Scene)
    assert sorted(checked_ids(sf.mix([ds, other]), shuffle=True)) == list(range(120))
    assert checked_ids(ds.filter(lambda batch: batch["kind"] == 2, "kind")) == list(range(1, 60, 2))
    assert ds.describe()["tracks/states/x"]["max"] == 59.25
    x, y = next(iter(ds.loader(3, x="tracks/states/x", y="kind:set")))
    with pytest.raises(sf.SchemaError, match="No feature 'kind:set'"):
        ds.windows(2).select("kind:set")
    assert (x.pad().shape, y.tolist()) == ((3, 2, 2), [True] * 3)


def test_converting_messages(path, tmp_path):
    ds = sf.open(path, message=Scene)
    shuffled = sf.convert(ds, tmp_path / "copy", shuffle=True, compression="gzip")
    assert shuffled.schema == ds.schema == sf.open(tmp_path / "copy").schema
    assert sorted(ids := checked_ids(shuffled)) == list(range(60)) != ids
    with sf.Writer(tmp_path / "copy", append=True) as writer:
        writer.write(Scene(id=60))
    assert checked_ids(sf.open(tmp_path / "copy")) == [*ids, 60]
    assert list(sf.convert(ds, tmp_path / "few", select=["id"]).schema) == ["id"]
    assert list(sf.open(tmp_path / "few").records()) == [Scene(id=n).SerializeToString() for n in range(60)]
    counted = sf.convert(
        ds, tmp_path / "counts", transform=lambda batch, _: {"n": batch["tracks/name"].lengths}
    )
    assert counted.column("n").tolist() == [n % 3 for n in range(60)]
    renamed = sf.convert(
        ds.rename({"id": "number"}).select("number", "tracks/states/x"), tmp_path / "renamed"
    )
    assert renamed.column("tracks/states/x").tolist() == [xs_of(n) for n in range(60)]


def test_the_stored_sample_opens():
    assert checked_ids(ds := sf.open(Path(__file__).parents[1] / "samples/1/messages")) == list(range(6))
    assert ds.schema == {
        name: Field(spec.dtype, spec.route, spec.default) for name, spec in ds.schema.items()
    }
    assert (ds[1]["kind"], ds[1]["tracks/name"].tolist()) == (2, ["car"])


def test_a_message_overrules_what_the_records_look_like(tmp_path):
    kind = class_of(file_of("proto3", {"M": ["bytes inside = 1", "int32 n = 7"]}), "M")
    files = [write(tmp_path / "a", [example({"a": 1})]), write(tmp_path / "b", [b"\x38\x05"])]
    assert sf.open(files, message=kind).column("n").tolist() == [0, 5]


def test_a_message_that_matches_no_field_is_refused(path, tmp_path):
    others = [b"", field(9, b"other"), field(9, b"more")]
    with pytest.raises(sf.SchemaError, match=r"hold no field of test\.Scene \(2 tried\)"):
        sf.open(write(tmp_path / "a", others), message=Scene)
    with pytest.raises(sf.SchemaError, match=r"hold no field of test\.Scene"):
        sf.parse(others, message=Scene)
    assert len(sf.open(write(tmp_path / "b", [*others, *sf.open(path).records()]), message=Scene)) > 3


def test_a_descriptor_set_serves_for_a_class(path, described, tmp_path):
    assert sf.open(path, message=described).schema == sf.open(path, message=Scene).schema
    (tmp_path / "text.proto").write_text('syntax = "proto3";')
    lacking = descriptor_pb2.FileDescriptorSet(file=[{"name": "a.proto", "dependency": ["b.proto"]}])
    (tmp_path / "lacking").write_bytes(lacking.SerializeToString())
    invalid = descriptor_pb2.FileDescriptorSet(file=[file_of("proto3", {"M": ["Absent a = 1"]})])
    (tmp_path / "invalid").write_bytes(invalid.SerializeToString())
    for message, problem in [
        ((described[0], "Scene"), "It has: test.Scene, test.Track"),
        ((tmp_path / "absent", "M"), "Cannot read"),
        ((tmp_path / "text.proto", "M"), "not a descriptor set"),
        ((tmp_path / "lacking", "M"), "lacks the imports b.proto.*--include_imports"),
        ((tmp_path / "invalid", "test.M"), "not valid"),
        (described[0], "must be a protobuf class"),
    ]:
        with pytest.raises(sf.ShardfeedError, match=problem):
            sf.open(path, message=message)


@pytest.mark.parametrize(
    "route", ["", "0:int32", "1:int32/2:int32", "1:map/2:int32", "1/" * 32 + "1:int32", "1:bool"]
)
def test_bad_routes_are_refused(route):
    with pytest.raises(sf.ShardfeedError, match=r"route|step"):
        Field("int32", route)


def test_the_commands_take_a_message(path, described, tmp_path, capsys):
    def output(*arguments):
        assert main([*arguments, str(path), "--message", *described]) == 0
        return capsys.readouterr().out

    rows = [json.loads(line) for line in output("head", "--json", "-n", "3").splitlines()]
    assert [row["tracks/states/x"] for row in rows] == [xs_of(n) for n in range(3)]
    assert "tracks/name" in output("head") and "tracks/states/x" in output("inspect")
    found = json.loads(output("inspect", "--json"))
    assert (found["payloads"], found["features"]["tracks/states/x"]["max"]) == ("test.Scene messages", 59.25)
    assert [feature["problem"] for feature in found["features"].values()] == [None] * 5
    exec(output("inspect", "--code", "shardfeed"), names := {})
    assert checked_ids(names["ds"]) == list(range(60))
    assert "parse_single_example" not in output("inspect", "--code", "tf")
    output("report", "-o", str(tmp_path / "report.html"))
    assert "tracks/states/x" in (tmp_path / "report.html").read_text()
    assert "tracks/states/x" in sf.open(path, message=Scene)._repr_html_()


def test_parse_gives_what_open_gives(tmp_path):
    payloads = [example({"id": n, "x": np.full(2, n / 2), "words": [b"a"] * n or None}) for n in range(3)]
    ds = sf.open(write(tmp_path / "a", payloads), {"x": sf.Fixed("float32", (1, 2))})

    def plain(batch):
        return {name: column.tolist() for name, column in batch.items()}

    for given in (payloads, iter(payloads), sf.BytesArray.from_list(payloads), np.array(payloads, object)):
        assert plain(sf.parse(given, {"x": ds.schema["x"]})) == plain(ds.read(range(3)))
    assert plain(sf.parse(payloads[1:2], ds.schema)) == plain(ds.read([1]))
    assert plain(sf.parse([], ds.schema)) == plain(ds.read([])) and sf.parse([]) == {}


@pytest.mark.parametrize(
    ("payloads", "features", "problem"),
    [
        (
            [example({"a": 1}), b"some text"],
            None,
            "payload 1: it is not an Example: it looks like plain text",
        ),
        ([example({"a": 1}), example({"a": [1, 2]})], {"a": sf.Fixed("int64")}, "'a' in payload 1: 2 values"),
        (example({"a": 1}), None, "a list of payloads"),
        (["text"], None, "a list of payloads"),
        ([example({"a": 1})], {"a": Field("int32", "1:int32")}, "message="),
    ],
)
def test_parse_says_what_is_wrong(payloads, features, problem):
    with pytest.raises(sf.ShardfeedError, match=problem):
        sf.parse(payloads, features)


@pytest.mark.slow
def test_absent_keys_count_toward_a_chunk(tmp_path):
    path = write(tmp_path / "a", [example({"id": n, f"k{n % 300}": 1}) for n in range(20_000)])
    ids = [batch["id"] for batch in sf.open(path).loader(256, threads=1)]
    # A batch is a view of its chunk, whose every row has 300 offsets. A chunk may take 20 MiB.
    assert 256 < max(column.base.size for column in ids) <= 20 * 2**20 // (300 * 16)
