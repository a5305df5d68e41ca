"""Appending, parts, and schemas that are merged."""

import itertools
import json
import multiprocessing
import os
import shutil

import numpy as np
import pytest
from framing import folder_bytes, ids_of
from PIL import Image

import shardfeed as sf
from shardfeed import _cli
from shardfeed._storage.local import LocalStore


def ids(ds):
    return ds.read(range(len(ds)))["id"].tolist()


def pictures(root, *classes):
    for name in classes:
        (root / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(root / name / "0.png")
    return root


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_appending_leaves_shards_and_readers_alone(tmp_path, compression):
    old = sf.convert({"id": np.arange(100)}, tmp_path, append=True, shard_bytes=1000, compression=compression)
    before = {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in tmp_path.glob("part-*")}
    with sf.Writer(tmp_path, append=True, shard_bytes=1000) as writer:
        writer.write_batch({"id": np.arange(100, 200)})
        assert ids(sf.open(tmp_path)) == ids(sf.open(tmp_path / "*.tfrecord*")) == list(range(100))
    sf.convert(({"id": n} for n in range(200, 250)), tmp_path, append=True)
    new = sf.convert({"id": np.arange(250, 300)}, tmp_path, append=True, shuffle=True)
    assert ids(new)[:250] == list(range(250)) and sorted(ids(new)) == list(range(300)) != ids(new)
    assert ids(old) == list(range(100))
    assert before == {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in before}
    assert _cli.main(["verify", str(tmp_path)]) == 0
    files = folder_bytes(tmp_path)
    sf.Writer(tmp_path, append=True).close()
    assert folder_bytes(tmp_path) == files
    with pytest.raises(ValueError, match="only one"):
        sf.Writer(tmp_path, append=True, overwrite=True)


def test_appending_the_same_records_again_is_said(tmp_path):
    sf.convert({"id": np.arange(3)}, tmp_path)
    with pytest.warns(sf.ShardfeedWarning, match="twice"):
        assert len(sf.convert({"id": np.arange(3)}, tmp_path, append=True)) == 6


def test_a_state_from_before_an_append_finishes_its_epoch_on_the_old_records(tmp_path):
    loader = sf.convert({"id": np.arange(100)}, tmp_path).loader(10, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), ids_of(batches)
    for start in (100, 120):
        sf.convert({"id": np.arange(start, start + 20)}, tmp_path, append=True)
    resumed = sf.open(tmp_path).loader(10, shuffle=True)
    resumed.load_state_dict(state)
    assert ids_of(resumed) == rest
    assert sorted(ids_of(resumed)) == list(range(140))


@pytest.mark.parametrize("as_records", [False, True])
@pytest.mark.parametrize(
    "added",
    [
        {"id": np.ones(2), "v": np.ones((2, 3), "f4")},
        {"id": np.arange(2), "v": np.ones((2, 3))},
        {"id": np.arange(2), "v": np.ones((2, 4), "f4")},
        {"id": np.arange(2)},
        {"id": np.arange(2), "v": np.ones((2, 3), "f4"), "more": np.arange(2)},
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(tmp_path, added, as_records):
    sf.convert({"id": np.arange(2), "v": np.zeros((2, 3), "f4")}, tmp_path)
    before = folder_bytes(tmp_path)
    records = [{name: column[0] for name, column in added.items()}]
    with pytest.raises(sf.SchemaError, match=r"'(id|v|more)'"):
        sf.convert(records if as_records else added, tmp_path, append=True)
    assert folder_bytes(tmp_path) == before and len(os.listdir(tmp_path)) == 3


def test_the_advice_to_widen_a_schema_works(tmp_path):
    sf.convert({"v": np.zeros((1, 3), "u2")}, tmp_path)
    added, features = {"v": np.ones((1, 2), "u2"), "note": ["a"]}, {}
    for _ in range(2):
        with pytest.raises(sf.SchemaError) as caught:
            sf.convert(added, tmp_path, append=True, features=features)
        features |= eval(caught.value.advice.partition("features=")[2][:-1], {"sf": sf})
    batch = sf.convert(added, tmp_path, append=True, features=features).read([0, 1])
    assert (batch["v"].tolist(), batch["note"].tolist()) == ([[0, 0, 0], [1, 1]], [[], ["a"]])
    with pytest.raises(sf.SchemaError, match="'new' is absent"):
        sf.Writer(tmp_path, append=True, features={"new": sf.Fixed("int64")})


@pytest.mark.parametrize("as_records", [False, True])
def test_arrays_of_one_shape_join_those_that_vary(tmp_path, as_records):
    sf.convert([{"a": np.ones(shape)} for shape in [(1, 2), (3, 4)]], tmp_path)
    added = [{"a": np.ones((5, 6))}] if as_records else {"a": np.ones((1, 5, 6))}
    assert [row["a"].shape for row in sf.convert(added, tmp_path, append=True)] == [(1, 2), (3, 4), (5, 6)]


def test_appended_classes_keep_their_numbers(tmp_path):
    sf.convert(pictures(tmp_path / "monday", "bee", "fly"), tmp_path / "d")
    ds = sf.convert(pictures(tmp_path / "tuesday", "ant", "fly"), tmp_path / "d", append=True)
    assert ds.class_names == {"label": ["bee", "fly", "ant"]}
    assert [row["label"] for row in ds] == [0, 1, 2, 1]
    with pytest.raises(sf.SchemaError, match="at the end"):
        sf.Writer(tmp_path / "d", append=True, class_names={"label": ["ant", "bee", "fly"]})
    with sf.Writer(
        tmp_path / "d", append=True, class_names={"label": ["bee", "fly", "ant", "owl"]}
    ) as writer:
        writer.write({"image": np.ones((2, 2, 3), "u1"), "label": "owl", "path": ""})
    assert sf.open(tmp_path / "d")[4]["label"] == 3


class Killed(BaseException):
    pass


def dying_at(monkeypatch, step):
    """From the `step`th change to the store on, nothing more happens, as after a kill."""
    count = itertools.count()

    def mortal(real):
        def change(*args, **options):
            if next(count) >= step:
                raise Killed
            return real(*args, **options)

        return change

    for name in ("create", "move", "delete", "delete_folder"):
        monkeypatch.setattr(LocalStore, name, mortal(getattr(LocalStore, name)))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["file", "arrays", "overwrite", "new"])
def test_a_kill_at_every_step_leaves_the_old_or_the_new(tmp_path, monkeypatch, how):
    np.savez(tmp_path / "a.npz", id=np.arange(10, 90))
    source = {"id": np.arange(10, 90)} if how == "arrays" else tmp_path / "a.npz"
    options = {
        "shard_bytes": 1000,
        **({} if how == "new" else {how if how == "overwrite" else "append": True}),
    }

    def start(dest):
        if how != "new":
            sf.convert({"id": np.arange(10)}, dest)
        return dest

    wanted = ids(sf.convert(source, start(tmp_path / "whole"), **options))
    for step in itertools.count():
        dest = start(tmp_path / str(step))
        with monkeypatch.context() as patch:
            dying_at(patch, step)
            try:
                sf.convert(source, dest, **options)
                break
            except Killed:
                pass
        found = None if how == "new" else ids(sf.open(dest))
        assert found in (None, list(range(10)), wanted)
        if how == "arrays" and found == wanted:
            continue  # Arrays cannot show that they are the same, so a rerun would be another append.
        sf.convert(source, dest, **options)
        assert folder_bytes(dest) == folder_bytes(tmp_path / "whole")
        assert not (dest / ".shardfeed-unfinished").exists()
    assert step > 8


def test_an_empty_marker_that_a_kill_left_is_removed(tmp_path):
    sf.convert({"id": np.arange(3)}, tmp_path)
    (tmp_path / ".shardfeed-unfinished").mkdir()
    sf.convert({"id": np.arange(3)}, tmp_path)
    assert not (tmp_path / ".shardfeed-unfinished").exists()


def write_part(dest, k, n, records, **options):
    with sf.Writer(dest, part=(k, n), shard_bytes=500, **options) as writer:
        for record in records:
            writer.write(record)


def test_parts_open_in_their_order_once_all_have_closed(tmp_path):
    parts = [[{"id": n} for n in range(30 * k, 30 * k + 30)] for k in range(3)] + [[]]
    write_part(tmp_path, 2, 4, [{"id": -1}] * 99)
    for k in (2, 3, 0):
        write_part(tmp_path, k, 4, parts[k])
    with pytest.raises(ZeroDivisionError):
        write_part(tmp_path, 1, 4, ({"id": 1 // (50 - n)} for n in range(99)))
    with pytest.raises(sf.SourceError, match="lacks part 1 of 4"):
        sf.open(tmp_path)
    with pytest.raises(sf.SourceError, match="unfinished"):
        sf.Writer(tmp_path, part=(0, 2))
    with pytest.raises(sf.SourceError, match="unfinished"):
        sf.convert({"id": np.arange(3)}, tmp_path)
    write_part(tmp_path, 1, 4, parts[1])
    assert ids(sf.open(tmp_path)) == list(range(90)) and _cli.main(["verify", str(tmp_path)]) == 0
    assert not (tmp_path / ".shardfeed-unfinished").exists()
    with pytest.raises(sf.SourceError, match="already holds"):
        sf.Writer(tmp_path, part=(0, 4))
    for option, kept in (("append", list(range(90))), ("overwrite", [])):
        for k in (1, 0):
            write_part(tmp_path, k, 2, [{"id": -k}], **{option: True})
        assert ids(sf.open(tmp_path)) == [*kept, 0, -1]


def test_parts_learn_the_schema_that_one_writer_would(tmp_path):
    def record(k):
        values = {"tokens": np.ones(k + 1, "u2"), "grid": np.ones((2, k + 1)), "never": None}
        return {"id": k, "late": [1, 2] if k == 2 else None, **values, **({"rare": 0.5} if k == 1 else {})}

    for k in range(3):
        write_part(tmp_path / "parts", k, 3, [record(k)], class_names={"id": list("abc"[: k + 1])})
    parts, single = sf.open(tmp_path / "parts"), sf.convert(map(record, range(3)), tmp_path / "single")
    assert parts.schema == single.schema and parts.class_names == {"id": ["a", "b", "c"]}
    for name, column in single.read(range(3)).items():
        assert parts.read(range(3))[name].tolist() == column.tolist()
    write_part(tmp_path / "odd", 0, 2, [{"id": 1}])
    with pytest.raises(sf.SchemaError, match="'id' differs between parts"):
        write_part(tmp_path / "odd", 1, 2, [{"id": "one"}])
    write_part(tmp_path / "odd", 1, 2, [{"id": 2}])
    assert ids(sf.open(tmp_path / "odd")) == [1, 2]


@pytest.mark.slow
def test_parts_in_processes_that_start_and_close_together(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(4)

    def work(k):
        for attempt in range(10):
            barrier.wait(30)
            write_part(tmp_path / str(attempt), k, 4, [{"id": k}])

    processes = [context.Process(target=work, args=(k,)) for k in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert [ids(sf.open(tmp_path / str(attempt))) for attempt in range(10)] == [[0, 1, 2, 3]] * 10


@pytest.mark.slow
def test_parts_and_appends_on_an_object_store():
    pytest.importorskip("moto")
    from servers import s3_server

    with s3_server() as s3:
        dest, options = f"{s3.new_bucket()}/d", {"storage_options": s3.options()}
        first, second = (sf.Writer(dest, part=(k, 2), **options) for k in range(2))
        for k, writer in ((1, second), (0, first)):
            writer.write({"id": k})
            writer.close()
        old = sf.open(dest, **options)
        assert ids(sf.convert({"id": np.arange(2, 5)}, dest, append=True, **options)) == [0, 1, 2, 3, 4]
        assert ids(old) == [0, 1]
        assert all(name.startswith(("part-", "shardfeed.json")) for name in s3.contents(dest))


def test_folders_that_differ_by_a_key_or_a_length_open_as_one(tmp_path):
    sf.convert([{"id": 1, "tokens": np.ones(3, "u2")}], tmp_path / "k/w0")
    sf.convert([{"id": 2, "tokens": np.ones(1, "u2"), "rare": 3}], tmp_path / "k/w1")
    for ds in (sf.open(tmp_path / "k"), sf.convert(tmp_path / "k", tmp_path / "all")):
        batch = ds.read([0, 1])
        assert (batch["rare"].tolist(), batch["tokens"].tolist()) == ([[], [3]], [[1, 1, 1], [1]])
    filled = sf.open(tmp_path / "k", {"rare": sf.Fixed("int64", default=0)})
    assert filled.read([0, 1])["rare"].tolist() == [0, 3]
    sf.convert([{"id": 0.5}], tmp_path / "k/w2")
    with pytest.raises(sf.SchemaError, match="'id'"):
        sf.open(tmp_path / "k")


def test_the_stored_sample_of_an_appended_dataset_opens(tmp_path):
    sample = os.path.join(os.path.dirname(__file__), "../samples/1/appended")
    dest = shutil.copytree(sample, tmp_path / "d")
    loader = sf.open(dest).loader(2, shuffle=True)
    with open(os.path.join(sample, "state.json")) as stream:
        stored = json.load(stream)
    loader.load_state_dict(stored["state"])
    assert ids_of(loader) == stored["rest"]
    assert ids(sf.convert({"id": np.arange(9, 11)}, dest, append=True)) == list(range(11))
