import gc
import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import recipes

import shardfeed as sf

pytestmark = pytest.mark.slow

RECORDS = 37
IDS = list(range(RECORDS))


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    records = (
        {
            "id": i,
            "image": np.full((2, 3), i, np.uint8),
            "exact": np.float64(i) / 3,
            "name": f"né{i}",
            "blob": b"\0" * (i % 3),
            "tokens": np.arange(i % 4 + 1),
            "words": ["a", "bc"][: i % 2 + 1],
        }
        for i in IDS
    )
    return sf.convert(records, tmp_path_factory.mktemp("data") / "ds")


def write_examples(tf, path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, values in row.items():
                feature = example.features.feature[key]
                text = isinstance(values, bytes)
                (feature.bytes_list if text else feature.int64_list).value.extend(
                    [values] if text else values
                )
            writer.write(example.SerializeToString())


def ids(batches):
    return [int(i) for batch in batches for i in batch["id"]]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "shardfeed"]


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Enough small batches for them to cross into tf.data in bundles."""
    return sf.convert({"id": np.arange(2003)}, tmp_path_factory.mktemp("data") / "long")


@pytest.mark.parametrize("dropped", [0, 50, 1900], ids=["whole", "some are short", "most are empty"])
def test_small_batches_keep_their_rows_and_order_over_epochs(tf, long, dropped):
    def transform(batch, rng):
        return {"id": batch["id"][batch["id"] >= dropped]}

    plain, adapted = (long.loader(4, shuffle=True, transform=transform) for _ in range(2))
    expected = [batch["id"].tolist() for _ in range(2) for batch in plain]
    assert [batch["id"].numpy().tolist() for batch in adapted.tf().repeat(2)] == expected


def test_the_state_among_small_batches_is_that_of_the_loop(tf, long):
    loader, resumed = (long.loader(4, shuffle=True) for _ in range(2))
    batches = iter(loader.tf())
    for _ in range(301):
        next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = ids(batches)
    assert len(rest) == 2003 - 301 * 4 and ids(resumed.tf()) == rest


def test_small_batches_before_an_error_all_arrive(tf, long):
    armed = False

    def failing(batch, rng):
        if armed and 1204 in batch["id"]:
            raise ValueError("a bad batch")
        return batch

    batches, seen = long.loader(4, shuffle=False, transform=failing).tf(), []
    armed = True
    with pytest.raises(tf.errors.OpError, match="a bad batch"):
        for batch in batches:
            seen += batch["id"].numpy().tolist()
    assert seen == list(range(1204))


def test_specs_cardinality_and_values(tf, ds):
    dataset = ds.loader(8).tf()
    assert dataset.cardinality() == len(dataset) == 5
    assert dataset.element_spec == {
        "id": tf.TensorSpec([None], tf.int64),
        "image": tf.TensorSpec([None, 2, 3], tf.uint8),
        "exact": tf.TensorSpec([None], tf.float64),
        "name": tf.TensorSpec([None], tf.string),
        "blob": tf.TensorSpec([None], tf.string),
        "tokens": tf.RaggedTensorSpec([None, None], tf.int64, 1),
        "words": tf.RaggedTensorSpec([None, None], tf.string, 1),
    }
    got = {name: tf.concat([batch[name] for batch in dataset], 0) for name in ds.schema}
    want = ds.read(IDS)
    for name in ("id", "image", "exact", "blob"):
        assert got[name].numpy().tolist() == want[name].tolist()
    assert [name.decode() for name in got["name"].numpy()] == want["name"].tolist()
    assert got["tokens"].to_list() == want["tokens"].tolist()
    assert got["words"].to_list() == [[b"a", b"bc"][: i % 2 + 1] for i in IDS]


def test_drop_last_fixes_the_batch_dimension(tf, ds):
    x, y = ds.loader(8, drop_last=True, x=["image", "tokens"], y="id").tf().element_spec
    assert (x["image"].shape, x["tokens"].shape.as_list(), y.shape) == ((8, 2, 3), [8, None], (8,))


def test_each_pass_is_the_next_epoch(tf, ds):
    plain, dataset = ds.loader(8, shuffle=True), ds.loader(8, shuffle=True).tf()
    assert ids(dataset) == ids(plain)
    assert ids(dataset.repeat(2).prefetch(3)) == ids(plain) + ids(plain)

    @tf.function
    def total():
        return dataset.reduce(np.int64(0), lambda so_far, batch: so_far + tf.reduce_sum(batch["id"]))

    assert total() == total() == sum(IDS)
    assert not loader_threads()


def test_the_state_counts_batches_taken_and_resumes(tf, ds):
    plain, loader = ds.loader(8, shuffle=True), ds.loader(8, shuffle=True)
    batches = iter(loader.tf())
    before = ids([next(batches), next(batches)])
    resumed = ds.loader(8, shuffle=True)
    dataset = resumed.tf()
    resumed.load_state_dict(loader.state_dict())
    assert before + ids(dataset) + ids(dataset) == ids(plain) + ids(plain)
    del batches
    gc.collect()
    assert not loader_threads()


def test_specs_follow_a_transform(tf, ds):
    def change(batch, rng):
        return {
            "scaled": batch["image"][:, ::-1].astype("float16"),
            "longest": batch["tokens"].pad(),  # 4 wide in every batch but the last
            "fixed": batch["tokens"].pad(6),
            "swapped": batch["id"].astype(">i4"),
            "label": [f"c{i}" for i in batch["id"]],
        }

    dataset = ds.loader(12, transform=change).tf()
    assert dataset.element_spec == {
        "scaled": tf.TensorSpec([None, 2, 3], tf.float16),
        "longest": tf.TensorSpec([None, None], tf.int64),
        "fixed": tf.TensorSpec([None, 6], tf.int64),
        "swapped": tf.TensorSpec([None], tf.int32),
        "label": tf.TensorSpec([None], tf.string),
    }
    assert [batch["longest"].shape[1] for batch in dataset] == [4, 4, 4, 1]
    assert [i for batch in dataset for i in batch["swapped"].numpy()] == IDS


def test_sparse_entries_come_sorted_and_summed(tf, tmp_path):
    rows = [([7, 2, 7], [1, 2, 3]), ([], []), ([0, 9], [4, 5])]
    write_examples(tf, tmp_path / "a.tfrecord", [{"at": at, "value": value} for at, value in rows])
    ds = sf.open(tmp_path / "a.tfrecord", {"x": sf.Sparse("at", "value", "int64", 10)})
    dataset = ds.loader(2, x="x").tf()
    assert dataset.element_spec == tf.SparseTensorSpec([None, 10], tf.int64)
    dense = tf.concat([tf.sparse.to_dense(batch, validate_indices=True) for batch in dataset], 0)
    assert dense.numpy().tolist() == ds.read([0, 1, 2])["x"].to_dense().tolist()


@pytest.mark.parametrize("shapes", [[(2, 3)] * 5, [(2, 3), (2, 3), (1, 2), (3, 1), (2, 2)]])
def test_shapes_that_only_the_records_know(tf, tmp_path, shapes):
    arrays = [np.arange(np.prod(shape), dtype=np.uint8).reshape(shape) for shape in shapes]
    write_examples(tf, tmp_path / "a.tfrecord", [{"x": a.tobytes(), "shape": a.shape} for a in arrays])
    ds = sf.open(tmp_path / "a.tfrecord", {"x": sf.Raw("uint8", shape_from="shape")})
    dataset = ds.loader(2, x="x").tf()
    if len(set(shapes)) == 1:
        assert dataset.element_spec == tf.TensorSpec([None, 2, 3], tf.uint8)
        got = [row for batch in dataset for row in batch.numpy().tolist()]
    else:
        assert dataset.element_spec == tf.RaggedTensorSpec([None, None, None], tf.uint8, 2)
        got = [row for batch in dataset for row in batch.to_list()]
    assert got == [a.tolist() for a in arrays]


def test_errors_keep_their_words(tf, ds):
    def shrink(batch, rng):
        return {"image": batch["image"][:, :1] if 36 in batch["id"] else batch["image"]}

    dataset = ds.select("id", "image").loader(4, transform=shrink).tf()
    with pytest.raises(tf.errors.OpError, match=r"SchemaError: 'image' is dense uint8 of shape \(1, 1, 3\)"):
        list(dataset)
    assert not loader_threads()
    with pytest.raises(sf.SchemaError, match="'odd' is a set"):
        ds.loader(4, transform=lambda batch, _: {"odd": {1}}).tf()


def test_a_ranks_share_is_not_sharded_again(tf, ds, monkeypatch):
    loader = ds.loader(8, rank=1, world_size=2)
    policy = loader.tf().options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF
    two_processes = types.SimpleNamespace(auto_shard_dataset=True, num_processes=2)
    monkeypatch.setitem(
        sys.modules, "keras.distribution", types.SimpleNamespace(distribution=lambda: two_processes)
    )
    with pytest.raises(sf.ShardfeedError, match="would miss records"):
        loader.tf()


def test_a_dropped_dataset_frees_the_buffer_though_tensorflow_keeps_the_loader(tf, ds):
    loader = ds.loader(8, shuffle=True)
    dataset = loader.tf()
    assert sorted(ids(dataset)) == IDS
    assert loader._feed.reader._held is not None
    del dataset
    gc.collect()
    assert loader._feed.reader._held is None


@pytest.mark.parametrize(
    "stages",
    [
        lambda batches: batches.repeat(2),
        lambda batches: batches.prefetch(8).repeat(2),
        lambda batches: batches.repeat().map(lambda batch: batch, num_parallel_calls=3).prefetch(8).take(10),
    ],
)
def test_the_state_counts_what_the_loop_got_behind_read_ahead(tf, ds, stages):
    plain, loader = ds.loader(8, shuffle=True), ds.loader(8, shuffle=True)
    dataset = stages(loader.tf())
    iter(dataset)
    got = [(ids([batch]), loader.state_dict()) for batch in dataset]
    assert got == [(ids([batch]), plain.state_dict()) for _ in range(2) for batch in plain]


def test_a_state_is_refused_where_the_loop_may_have_other_batches(tf, ds):
    loader = ds.loader(8, shuffle=True, x="id")
    rows = iter(loader.tf().unbatch())
    next(rows)
    with pytest.raises(sf.ShardfeedError, match=r"cannot tell how many.*set_epoch\(epoch, step=step\)"):
        loader.state_dict()
    list(rows)
    assert loader.state_dict()["epoch"] == 1
    batches = iter(loader.tf().prefetch(2))
    next(batches)
    tf.function(lambda batches: next(batches))(batches)
    with pytest.raises(sf.ShardfeedError, match="cannot tell how many"):
        loader.state_dict()


def test_large_blocks_still_come_from_the_heap(tf, ds):
    list(ds.loader(8).tf())
    assert not recipes.mapped_blocks()


def test_a_width_that_follows_text_is_open(tf, tmp_path):
    def count_words(batch, rng):
        return {"words": np.ones((len(batch["text"]), max(len(text.split()) for text in batch["text"])))}

    ds = sf.convert({"text": ["a b c" if i == 101 else "a b" for i in range(400)]}, tmp_path / "ds")
    assert {batch["words"].shape[1] for batch in ds.loader(2, transform=count_words).tf()} == {2, 3}


def test_the_manuals_strategy_recipe_resumes_on_two_local_devices(tmp_path):
    program = Path(__file__).parent / "programs/tf_mirrored.py"
    environment = os.environ | {"PYTHONPATH": str(Path(recipes.__file__).parent)}
    done = subprocess.run(
        [sys.executable, program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-5000:]
