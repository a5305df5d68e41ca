"""Conversion, checking, reading and writing on a real Ray cluster of two nodes."""

import functools
import io
import json
import os
import signal
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from framing import folder_bytes, without_origin
from PIL import Image
from ray_cluster import LOOPBACK, local_cluster
from servers import WebServer, s3_server

import shardfeed as sf
from shardfeed import _cli
from shardfeed._base.errors import warn
from shardfeed._dataset.dataset import rows_of
from shardfeed._ray.executor import RayExecutor
from shardfeed.ray import read, write

ray = pytest.importorskip("ray")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDFEED_CACHE", str(tmp_path_factory.mktemp("workers")))
        with local_cluster([1, 1]) as cluster:
            yield cluster


@pytest.fixture(autouse=True)
def in_a_folder_that_is_not_the_workers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return folder_bytes(Path(folder))


def table_of(dataset):
    """Refuses blocks whose types differ."""
    return pa.concat_tables(ray.get(dataset.to_arrow_refs()))


def dying_once():
    """Made in here so that it travels by value, since the workers cannot import this file."""
    marker = os.path.abspath("died")

    def die():
        if not os.path.exists(marker):
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return die


def test_tasks_spread_over_both_nodes_and_come_back_in_order():
    def task(number):
        time.sleep(0.2 * (number % 3 == 0))
        return number, ray.get_runtime_context().get_node_id()

    def meet(folder, name):
        Path(folder, name).touch()
        deadline = time.monotonic() + 60
        while len(os.listdir(folder)) < 2 and time.monotonic() < deadline:
            time.sleep(0.02)
        return task(1)[1]

    assert len(set(RayExecutor().run([functools.partial(meet, os.getcwd(), name) for name in "ab"]))) == 2
    assert [n for n, _ in RayExecutor().run([functools.partial(task, n) for n in range(12)])] == list(
        range(12)
    )
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {LOOPBACK}


def test_errors_and_warnings_arrive_as_themselves_and_stop_the_rest():
    def fail():
        warn("Careful.")
        raise sf.CorruptRecordError("Damaged.", "a", 3, 40)

    later = [Path(str(number)).absolute().touch for number in range(50)]
    with pytest.warns(sf.ShardfeedWarning, match="Careful"), pytest.raises(sf.CorruptRecordError) as caught:
        list(RayExecutor().run([fail, *later]))
    assert type(caught.value) is sf.CorruptRecordError
    assert (str(caught.value), caught.value.record) == ("Damaged.", 3)
    assert len(os.listdir()) < 8
    with pytest.raises(ZeroDivisionError):
        list(RayExecutor().run([lambda: 1 / 0]))
    with pytest.raises(ValueError, match="cannot be sent"):
        list(RayExecutor().run([functools.partial(print, threading.Lock())]))


@pytest.mark.parametrize(
    ("source", "options"),
    [("a.npz", {}), ("packed.npz", {"compression": "gzip"}), ("a.csv", {"shuffle": True})],
)
def test_a_conversion_gives_the_bytes_of_a_local_one(source, options):
    arrays = {"id": np.arange(5000), "x": np.random.default_rng(0).random((5000, 3))}
    np.savez("a.npz", **arrays)
    np.savez_compressed("packed.npz", **arrays)
    Path("a.csv").write_text("id,name\n" + "".join(f"{n},{'x' * (n % 7)}\n" for n in range(5000)))
    for engine in ("local", "ray"):
        sf.convert(source, engine, shard_bytes="64KiB", engine=engine, **options)
    assert contents("ray") == contents("local") and len(contents("ray")) > 3


def test_a_worker_killed_in_the_middle_of_a_shard_leaves_no_trace():
    values, die, driver = np.arange(20_000), dying_once(), os.getpid()

    class Fatal:
        shape, dtype = values.shape, values.dtype

        def __len__(self):
            return len(values)

        def __getitem__(self, rows):
            if os.getpid() != driver and 12_345 in values[rows]:
                die()
            return values[rows]

    for engine in ("local", "ray"):
        sf.convert({"id": Fatal()}, engine, shard_bytes="128KiB", engine=engine)
    assert os.path.exists("died") and contents("ray") == contents("local")


def test_a_transform_runs_there_and_gives_the_bytes_of_a_local_one():
    driver, source = os.getpid(), {"id": np.arange(100)}

    def noisy(batch, rng):
        Path(folder, "here" if os.getpid() == driver else "there").touch()
        return {"id": batch["id"], "draw": rng.random(len(batch["id"]))}

    folder = os.getcwd()
    for engine in ("local", "ray"):
        sf.convert(source, engine, transform=noisy, batch_size=16, engine=engine, shuffle=True)
    assert os.path.exists("there") and contents("ray") == contents("local")


def test_commands_run_there(capsys):
    np.save("id.npy", np.arange(3000))
    assert _cli.main(["convert", "id=id.npy", "data", "--shard-bytes", "32KiB", "--engine", "ray"]) == 0
    assert _cli.main(["verify", "data", "--engine", "ray"]) == 0
    os.remove("data/shardfeed.json")
    assert _cli.main(["index", "data", "--engine", "ray", "--index-dir", "indexes"]) == 0
    assert len(os.listdir("indexes")) == len(list(Path("data").glob("*.tfrecord")))
    assert sf.open("data", index_dir="indexes")[2999] == {"id": 2999}
    shard = Path("data/part-00001.tfrecord")
    shard.write_bytes(shard.read_bytes()[:-1])
    capsys.readouterr()
    assert _cli.main(["verify", "data", "--engine", "ray"]) == 1
    assert "data/part-00001.tfrecord, record" in capsys.readouterr().out


def test_read_and_write_keep_values_nulls_shapes_and_order():
    records = [
        {
            "id": n,
            "grid": np.full((2, 3), n, np.uint8),
            "mask": np.array([True, n % 2 == 0]),
            "text": "é" * n,
            "maybe": None if n % 3 else n / 2,
            "tokens": None if n == 4 else np.arange(n % 3),
            "picture": np.full((2, 2) if n < 6 else (n, n - 1), n, np.float32),
        }
        for n in range(12)
    ]
    stored = sf.convert(records, "data")
    blocks = read("data", override_num_blocks=3).materialize()
    table = table_of(blocks)
    assert table["id"].to_pylist() == list(range(12))
    assert table["maybe"].to_pylist() == [None if n % 3 else [n / 2] for n in range(12)]
    assert table["tokens"].to_pylist() == [None if n == 4 else list(range(n % 3)) for n in range(12)]
    batch = blocks.take_batch(12)
    assert batch["grid"].shape == (12, 2, 3) and batch["grid"].dtype == np.uint8
    for picture, record in zip(batch["picture"], records, strict=True):
        np.testing.assert_array_equal(picture, record["picture"], strict=True)
    again = write(blocks, "again", compression="gzip", shard_bytes=500)
    assert len(list(Path("again").glob("*.tfrecord.gz"))) > 3
    for name, column in again.read(range(12)).items():
        assert column.tolist() == stored.read(range(12))[name].tolist()
    assert [spec.dtype for spec in again.schema.values()] == [spec.dtype for spec in stored.schema.values()]
    assert list(again.records()) == list(stored.records())
    assert not ray.data.DataContext.get_current().execution_options.preserve_order


def test_read_takes_other_peoples_files_and_parts_of_datasets():
    def png(side):
        Image.new("RGB", (side, 4), (side, 0, 0)).save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()

    stored = sf.convert([{"id": n, "image": png(5 + n // 4)} for n in range(8)], "data")
    assert table_of(read(stored.select("id")[::-3])).to_pydict() == {"id": [7, 4, 1]}
    assert read(stored[:0]).count() == 0
    with pytest.raises(ValueError, match="open already"):
        read(stored, split="train")
    os.remove("data/shardfeed.json")
    images = read("data", {"image": sf.Image()}, override_num_blocks=2).materialize()
    assert table_of(images).num_rows == 8
    assert [row["image"].shape for row in images.take_all()] == [(4, 5, 3)] * 4 + [(4, 6, 3)] * 4


def test_json_of_any_shape_is_read_as_its_text():
    values = [{"a": 1}, [None, "b"], 2.5]
    stored = sf.convert([{"value": value} for value in values], "data", features={"value": sf.Json()})
    assert list(map(json.loads, table_of(read(stored))["value"].to_pylist())) == values


def test_views_are_read_and_converted_there_and_blocks_are_appended():
    tokens = [np.arange(n // 20 * 30 + 1) for n in range(60)]
    view = sf.convert({"tokens": tokens}, "data").rename({"tokens": "t"}).join({"id": np.arange(60)})
    assert table_of(read(view, override_num_blocks=2)).to_pydict() == {
        "t": [row.tolist() for row in tokens],
        "id": list(range(60)),
    }
    for engine in ("local", "ray"):
        sf.convert(view, engine, shard_bytes=1000, engine=engine)
    assert contents("ray") == contents("local")
    assert write(read(view[:2]), "ray", append=True).column("id").tolist() == [*range(60), 0, 1]


def test_windows_of_pictures_have_one_type_whatever_their_sizes():
    from shardfeed._ray.blocks import read_block

    records = [{"image": np.full((2, 2 + n // 3, 3), n, np.uint8)} for n in range(5)]
    view = sf.convert(records, "data", features={"image": sf.Image()}).windows(2)
    table = pa.concat_tables([read_block(rows_of(view), np.array(ids)) for ids in ([0, 1], [2, 3])])
    assert table["image"].to_pylist() == [
        [a["image"].tolist(), b["image"].tolist()] for a, b in pairwise(records)
    ]


def test_damage_stops_a_copy_with_our_error():
    sf.convert({"id": np.arange(1000, 2000)}, "data")
    shard = Path("data/part-00000.tfrecord")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2 + 14] ^= 1
    shard.write_bytes(data)
    with pytest.raises(sf.CorruptRecordError) as caught:
        write(read("data"), "copy")
    assert type(caught.value) is sf.CorruptRecordError and caught.value.record == 500
    with pytest.raises(sf.SourceError, match="unfinished"):
        sf.open("copy")
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 1"):
        assert len(write(read("data", on_damage="skip"), "copy")) == 999


def test_blocks_may_differ_in_nulls_and_shapes():
    def tensors(*shape):
        return ray.data.extensions.ArrowTensorArray.from_numpy(np.ones((2, *shape), np.uint8))

    tables = [
        pa.table({"a": [1.5, 2.5], "b": [1, 2], "t": tensors(2, 3), "rows": tensors(1, 2)}),
        pa.table({"a": [None, 3.5], "b": [None, None], "t": tensors(4, 5), "rows": tensors(3, 2)}),
    ]
    blocks = ray.data.range(2, override_num_blocks=2).map_batches(
        lambda batch: tables[batch["id"][0]], batch_size=None
    )
    batch = write(blocks, "data").read(range(4))
    assert batch["a"].tolist() == [[1.5], [2.5], [], [3.5]] and batch["b"].tolist() == [[1], [2], [], []]
    assert [row.shape for row in batch["t"]] == [(2, 3), (2, 3), (4, 5), (4, 5)]
    assert [row.shape for row in batch["rows"]] == [(1, 2), (1, 2), (3, 2), (3, 2)]


def test_a_failed_write_leaves_the_old_dataset():
    sf.convert({"id": np.arange(3)}, "data")
    before = contents("data")
    mixed = ray.data.range(2, override_num_blocks=2).map(lambda row: {"a": [1, "one"][row["id"]]})
    with pytest.raises(sf.SourceError, match="overwrite"):
        write(mixed, "data")
    with pytest.raises(sf.SchemaError, match="'a' differs between blocks"):
        write(mixed, "data", overwrite=True)
    assert contents("data") == before
    assert len(write(ray.data.range(1).filter(lambda _: False), "data", overwrite=True)) == 0


def test_a_write_that_is_retried_repeats_nothing(monkeypatch):
    from shardfeed._ray import sink

    die = dying_once()

    class Dying(sink.ShardfeedDatasink):
        def write(self, blocks, ctx):
            written = super().write(blocks, ctx)
            if ctx.task_idx == 1:
                die()
            return written

    monkeypatch.setattr(sink, "ShardfeedDatasink", Dying)
    dataset = write(ray.data.range(3000, override_num_blocks=3), "data", shard_bytes="16KiB")
    assert os.path.exists("died") and dataset.read(range(len(dataset)))["id"].tolist() == list(range(3000))
    assert _cli.main(["verify", "data"]) == 0
    assert all(name.startswith("part-") for name in contents("data").keys() - {"shardfeed.json"})


def test_an_object_store_is_source_and_destination():
    pytest.importorskip("moto")
    local = sf.convert({"id": np.arange(3000)}, "local", shard_bytes="32KiB")
    with s3_server() as s3:
        bucket, options = s3.new_bucket(), {"storage_options": s3.options()}
        sf.convert({"id": np.arange(3000)}, f"{bucket}/a", shard_bytes="32KiB", engine="ray", **options)
        assert without_origin(s3.contents(f"{bucket}/a")) == contents("local")
        copy = write(read(f"{bucket}/a", override_num_blocks=2, **options), f"{bucket}/b", **options)
        assert list(copy.records()) == list(local.records())
        assert all(name.startswith(("part-", "shardfeed.json")) for name in s3.contents(f"{bucket}/b"))


def test_tasks_and_actors_get_the_credentials_of_a_private_store():
    sf.convert({"id": np.arange(30)}, "data")
    with WebServer(Path("data").absolute(), authorization="Bearer dummy", query="key=dummy") as web:
        options = {"headers": {"Authorization": web.authorization}}
        dataset = sf.open(f"{web.url}?key=dummy", storage_options=options)

        class Reader:
            def fifth(self):
                return dataset[5]["id"]

        as_argument = ray.remote(lambda given: given[5]["id"]).remote(dataset)
        in_closure = ray.remote(lambda: dataset[5]["id"]).remote()
        actor = ray.remote(Reader).remote()
        assert ray.get([as_argument, in_closure, actor.fifth.remote()]) == [5, 5, 5]
        ray.kill(actor)
        assert read(dataset).sum("id") == sum(range(30))
        assert b"dummy" not in ray.cloudpickle.dumps(dataset)  # As in a checkpoint of Ray's.


def test_workers_load_no_tensorflow():
    sf.convert({"id": np.arange(3)}, "data")
    loaded = read("data").map_batches(lambda _: {"loaded": ["tensorflow" in sys.modules]})
    assert loaded.take_all() == [{"loaded": False}]


def test_without_ray_the_message_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=r"shardfeed\[ray\]"):
        patch.setitem(sys.modules, "ray", None)
        sf.convert({"id": np.arange(3)}, "data", engine="ray")
