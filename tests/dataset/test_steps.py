import gzip
import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest
from episodes import (
    LENGTHS,
    RLDS,
    assert_rows,
    episodes,
    expected_steps,
    places,
    png,
    rlds_payload,
    tensor,
    write_rlds,
)
from framing import entry, example, field, varint, write

import shardfeed as sf

pytestmark = pytest.mark.filterwarnings("error::shardfeed.ShardfeedWarning")
BRIDGE = Path(__file__).parents[3] / "shared/real/bridge_dataset"
ALONG = list(RLDS)
WINDOWS = {"steps/image": [-1, 0], "steps/action": range(16), "steps/say": [2, -3, 2]}


@pytest.fixture(scope="module", params=[0, 2000], ids=["whole", "pieces"])
def rlds(request, tmp_path_factory):
    data = episodes([min(length, 20) for length in LENGTHS] if not request.param else LENGTHS, request.param)
    return data, write_rlds(tmp_path_factory.mktemp("rlds"), data), bool(request.param)


def indexes(cache_folder):
    return sorted(cache_folder.rglob("*.pieces"))


def check(steps, expected):
    assert len(steps) == len(expected)
    assert not expected or steps.schema.keys() == expected[0].keys()
    ids = np.random.default_rng(0).integers(0, len(expected) or 1, len(expected) // 2)
    assert_rows(steps.read(ids), [expected[i] for i in ids])
    assert_rows(steps.read(slice(None)), expected)
    assert_rows(steps.read([]), [])


@pytest.mark.slow
@pytest.mark.parametrize("edges", ["repeat", "zero", "drop"])
@pytest.mark.parametrize("stride", [1, 4])
def test_steps_are_what_a_loop_gives(rlds, edges, stride, cache_folder):
    data, folder, large = rlds
    steps = sf.open(folder, RLDS).steps("steps", WINDOWS, edges=edges, stride=stride)
    check(steps, expected_steps(data, ALONG, WINDOWS, edges, stride))
    assert len(indexes(cache_folder)) == 2 * large


@pytest.mark.parametrize("buffer_bytes", ["256MiB", "64KiB"])
def test_a_shuffled_epoch_is_the_same_whether_or_not_the_steps_are_held(rlds, buffer_bytes, monkeypatch):
    monkeypatch.setattr("shardfeed._dataset.steps._MOST_READ_BYTES", 50_000)  # So that reads must be joined.
    data, folder, _ = rlds
    steps = sf.open(folder, RLDS).steps("steps", WINDOWS, edges="zero")
    expected = {
        (one["step/record"], one["step/index"]): one for one in expected_steps(data, ALONG, WINDOWS, "zero")
    }
    loader = steps.loader(50, shuffle=True, buffer_bytes=buffer_bytes)
    for _ in range(2):
        left = dict(expected)
        for batch in loader:
            assert_rows(
                batch, [left.pop(key) for key in zip(batch["step/record"], batch["step/index"], strict=True)]
            )
        assert not left


def test_the_schema_and_the_shapes(rlds):
    steps = sf.open(rlds[1], RLDS).steps("steps/", WINDOWS)
    assert steps.schema["steps/action"] == sf.Fixed("float32", (16, 3))
    assert steps.schema["steps/count"] == steps.schema["step/index"] == sf.Fixed("int64")
    batch = next(iter(steps.loader(5)))
    assert batch["steps/image"].shape == (5, 2, 12, 16, 3) and batch["steps/image"].dtype == np.uint8
    assert batch["steps/image/mask"].dtype == bool and batch["steps/say"].shape == (5, 3)
    assert steps[0]["steps/image"].shape == (2, 12, 16, 3) and "steps/action/mask" in repr(steps)


@pytest.mark.slow
@pytest.mark.parametrize("edges", ["repeat", "zero"])
def test_pictures_of_no_stated_size_come_dense(rlds, edges):
    ds = sf.open(rlds[1], RLDS | {"steps/image": sf.VarLen(sf.Image())})
    steps = ds.steps("steps", WINDOWS, edges=edges)
    check(steps, expected_steps(rlds[0], ALONG, WINDOWS, edges))
    assert steps.read([0, 1, 2])["steps/image"].shape == (3, 2, 12, 16, 3)


@pytest.mark.parametrize("width", [2, 3000])
@pytest.mark.parametrize("edges", ["repeat", "zero"])
def test_sequence_examples(tmp_path, width, edges, cache_folder):
    rng = np.random.default_rng(0)
    data = [
        {
            "labels": [number] * number,
            "rgb": list(rng.integers(0, 256, (length, width), np.uint8)),
            "tags": [np.arange(step % 4) for step in range(length)],
        }
        for number, length in enumerate(LENGTHS)
    ]
    lists = [{"rgb": [frame.tobytes() for frame in one["rgb"]], "tags": one["tags"]} for one in data]
    path = write(
        tmp_path / "a.tfrecord",
        [example({"labels": d["labels"] or None}, one) for d, one in zip(data, lists, strict=True)],
    )
    specs = {"rgb": sf.Sequence(sf.Raw("uint8", (width,))), "tags": sf.Sequence(sf.VarLen("int64"))}
    windows = {"rgb": [0, 1], "tags": [-2, 0]}
    steps = sf.open(path, specs).steps(["rgb", "tags"], windows, edges=edges)
    check(steps, expected_steps(data, ["rgb", "tags"], windows, edges))
    assert len(indexes(cache_folder)) == (width == 3000)


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, 100])
@pytest.mark.parametrize(
    ("spec", "lengths"),
    [
        (lambda nodes: sf.Raw("float32", (None, nodes, 2)), [9, 0, 70]),
        (lambda nodes: sf.Raw("float32", (30, nodes, 2)), [30, 30]),
        (lambda nodes: sf.Raw("float32", (30, None, 2)), [30, 30]),
        (lambda nodes: sf.Raw("float32", shape_from="shape"), [9, 70]),
        (lambda nodes: sf.Raw("float32", (None, nodes, 2), shape_from="shape"), [9, 70]),
        (lambda nodes: sf.Tensor("float32", (None, nodes, 2)), [9, 0, 70]),
        (lambda nodes: sf.Tensor("float32", (None, None, 2)), [9, 70]),
        (lambda nodes: sf.Tensor("float32"), [9, 70]),
        (lambda nodes: sf.Fixed("float32", (30, nodes, 2)), [30, 30]),
        (lambda nodes: sf.Fixed("float32", (30, nodes, 2), default=0), [30, 30]),
    ],
)
def test_tensors_whose_first_axis_is_time(tmp_path, spec, lengths, nodes, cache_folder):
    spec, rng = spec(nodes), np.random.default_rng(0)
    varies = spec.shape is not None and spec.shape[1] is None
    fields = [rng.random((n, nodes + varies * i, 2), np.float32) for i, n in enumerate(lengths)]
    store = {sf.Raw: np.ndarray.tobytes, sf.Tensor: tensor, sf.Fixed: np.ravel}[type(spec)]
    payloads = [example({"v": store(one), "shape": list(one.shape)}) for one in fields]
    ds = sf.open(write(tmp_path / "a.tfrecord", payloads), {"v": spec}).select("v")
    for windows in ({}, {"v": [-1, 0, 5]}):
        steps = ds.steps("v", windows, edges="zero")
        check(steps, expected_steps([{"v": one} for one in fields], ["v"], windows, "zero"))
        assert isinstance(steps.read([0, 1])["v"], sf.RaggedArray if varies else np.ndarray)
    assert len(indexes(cache_folder)) == (nodes == 100)


def test_odd_encodings_are_cut_too(tmp_path):
    """Unpacked values, a key that occurs twice, and a tensor that lists one value for its whole shape."""
    floats = np.arange(9000, dtype="<f4")
    unpacked = field(2, b"".join(b"\x0d" + value.tobytes() for value in floats))
    filled = b"\x08\x01" + field(2, field(2, b"\x08" + varint(3000))) + field(5, np.float32(7).tobytes())
    entries = entry("x", field(2, b"")) + entry("x", unpacked) + entry("t", field(1, field(1, filled)))
    specs = {"x": sf.VarLen("float32", shape=(3,)), "t": sf.Tensor("float32", (None,))}
    steps = sf.open(write(tmp_path / "a.tfrecord", [field(1, entries)]), specs).steps(["x", "t"])
    batch = steps.read([2999, 0, 1234])
    assert (
        batch["x"].tolist() == floats.reshape(-1, 3)[[2999, 0, 1234]].tolist()
        and batch["t"].tolist() == [7] * 3
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gzip", "zlib", "our gzip"])
def test_compressed_shards(tmp_path, kind):
    data = episodes()
    folder = write_rlds(tmp_path / "plain", data)
    if kind == "our gzip":
        ds = sf.convert(sf.open(folder, RLDS), tmp_path / "packed", compression="gzip")
    else:
        for path in folder.iterdir():
            path.write_bytes({"gzip": gzip, "zlib": zlib}[kind].compress(path.read_bytes()))
        ds = sf.open(folder, RLDS)
    check(ds.steps("steps", WINDOWS), expected_steps(data, ALONG, WINDOWS))


@pytest.mark.slow
def test_steps_of_other_views(rlds, cache_folder):
    data, folder, large = rlds
    ds = sf.open(folder, RLDS)
    part = ds.split(0.5, 0.5)[0]
    mixed = sf.mix([ds[:2], ds[2:]], source="from")
    for view in (part, ds[::-1], ds.filter(lambda b: b["id"] != 4, "id"), sf.concat([part, ds]), mixed[:]):
        chosen = [data[i] for i in view.column("id")]
        check(view.select(*ds.schema).steps("steps", WINDOWS), expected_steps(chosen, ALONG, WINDOWS))
    assert len(indexes(cache_folder)) == 2 * large  # They share the shards' indexes.
    steps = mixed.steps("steps").select("from", "id", "step/record").read(slice(None))
    assert np.array_equal(mixed.column("id")[steps["step/record"]], steps["id"])
    assert sorted(steps["id"]) == sorted(mixed[:].steps("steps").column("id"))
    assert (steps["from"] == (steps["id"] >= 2)).all()

    rewards = [np.arange(one["steps_taken"], dtype=np.float32) for one in data]
    view = ds.rename({"steps/image": "steps/camera"}).join(
        {"steps/reward": rewards, "task": np.arange(6) * 2}
    )[1:]
    chosen = [one | {"steps/reward": rewards[i], "task": 2 * i} for i, one in enumerate(data)][1:]
    for one in chosen:
        one["steps/camera"] = one.pop("steps/image")
    windows = {"steps/camera": [0, 1], "steps/reward": [1]}
    along = [name for name in chosen[0] if name.startswith("steps/")]
    check(view.steps("steps", windows), expected_steps(chosen, along, windows))
    both = sf.concat([view, view.select(*reversed(view.schema))])
    check(both.steps("steps", windows), expected_steps(chosen * 2, along, windows))


@pytest.mark.slow
def test_an_epoch_is_a_true_shuffle_that_ranks_share_and_resume(tmp_path):
    ds = sf.open(write_rlds(tmp_path, episodes([40] * 16)), RLDS)
    steps = ds.steps("steps", {"steps/action": range(4)}).select("step/*", "steps/action", "steps/blob")
    options = {"shuffle": True, "buffer_bytes": "64KiB"}
    loader = steps.loader(32, **options)
    order = places(loader)
    assert sorted(order) == [(record, step) for record in range(16) for step in range(40)]
    assert order == places(steps.loader(32, shuffle=True)) != places(loader)
    assert np.mean([len({record for record, _ in order[at : at + 32]}) for at in range(0, 640, 32)]) > 13
    shares = [places(steps.loader(32, rank=rank, world_size=2, **options)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == sorted(order)

    first = steps.loader(32, **options)
    seen = places(batch for _, batch in zip(range(7), first, strict=False))
    state = json.loads(json.dumps(first.state_dict()))
    again = pickle.loads(pickle.dumps(steps)).loader(32, **options)
    again.load_state_dict(state)
    assert seen + places(again) == order
    for other in (
        ds.steps("steps", {"steps/action": range(5)}),
        ds.steps("steps", {"steps/action": range(4)}, edges="zero"),
    ):
        with pytest.raises((sf.ShardfeedError, ValueError), match=r"(?i)dataset|records|rows"):
            other.loader(32, **options).load_state_dict(state)


def test_a_global_batch_is_the_same_on_any_world(rlds):
    steps = sf.open(rlds[1], RLDS).steps("steps").select("step/*", "steps/action")

    def batches(world):
        ranks = [
            steps.loader(global_batch_size=8, shuffle=True, drop_last=True, rank=r, world_size=world)
            for r in range(world)
        ]
        return [places(parts) for parts in zip(*ranks, strict=True)]

    assert batches(1) == batches(2) == batches(4) and len(batches(1)) == len(steps) // 8


@pytest.mark.slow
def test_mixed_steps_keep_their_values(tmp_path):
    data = [episodes([30, 20], seed=1), episodes([25], 0, seed=2)]
    parts = [
        sf.open(write_rlds(tmp_path / f"{n}", one, 1), RLDS).steps("steps", WINDOWS)
        for n, one in enumerate(data)
    ]
    expected = {
        (row["id"], row["step/index"]): row for one in data for row in expected_steps(one, ALONG, WINDOWS)
    }
    seen = []
    for batch in sf.mix(parts).loader(16, shuffle=True):
        keys = list(zip(batch["id"].tolist(), batch["step/index"].tolist(), strict=True))
        assert_rows(batch, [expected[key] for key in keys])
        seen += keys
    assert len(seen) == 100 and set(seen) == expected.keys()


def test_a_split_keeps_each_episode_on_one_side(rlds):
    steps = sf.open(rlds[1], RLDS).steps("steps")
    for view in (steps, steps[1:], steps.select("id"), sf.mix([steps, steps])):
        one, other = (part.column("id").tolist() for part in view.split(0.5, 0.5))
        assert not set(one) & set(other) and set(one + other) == set(view.column("id").tolist())
    one, other = (
        set(part.column("step/record").tolist()) for part in steps.split(0.5, 0.5, by="step/record")
    )
    assert one and other and not one & other


@pytest.mark.slow
def test_steps_can_be_written_and_described(rlds, tmp_path):
    windows = {"steps/image": [-1, 0], "steps/action": range(3)}
    steps = sf.open(rlds[1], RLDS).steps("steps", windows, edges="zero")
    expected = expected_steps(rlds[0], ALONG, windows, "zero")
    sf.convert(steps, tmp_path / "copy")
    check(sf.open(tmp_path / "copy"), expected)
    facts = steps.describe()
    assert facts["step/index"]["max"] == max(row["step/index"] for row in expected)
    real_actions = sum(int(np.sum(row["steps/action/mask"])) for row in expected)
    assert facts["steps/action"]["count"] == 3 * real_actions < 9 * len(expected)


def test_picture_recipes_take_windows_of_frames(rlds):
    from shardfeed import transforms

    steps = (
        sf.open(rlds[1], RLDS).steps("steps", {"steps/image": [-1, 0]}, edges="zero").select("steps/image")
    )
    batch = next(iter(steps.loader(4, transform=transforms.CenterCrop("steps/image", 8))))
    assert np.array_equal(batch["steps/image"], steps.read(range(4))["steps/image"][:, :, 2:10, 4:12])


@pytest.mark.slow
def test_features_that_disagree_are_refused_unless_their_record_is_left_out(rlds, tmp_path):
    data = [dict(one) for one in rlds[0]]
    data[4]["steps/count"] = data[4]["steps/count"][:-1]
    ds = sf.open(write_rlds(tmp_path, data), RLDS)
    length = data[4]["steps_taken"]
    for _ in range(2):
        with pytest.raises(
            sf.SchemaError,
            match=rf"'steps/count' in .*part-1.tfrecord, record 1: it has {length - 1} steps, but .* has {length}",
        ):
            ds.steps("steps")
        check(ds[:4].steps("steps"), expected_steps(data[:4], ALONG))
    with pytest.raises(sf.SchemaError, match=r"row 0.* has 1 step, but .* has 7"):
        ds[:4].join({"steps/extra": np.zeros((4, 1))}).steps("steps")


def test_a_bad_frame_names_its_record_and_step(rlds, tmp_path):
    good = rlds_payload(rlds[0][3])
    frame = png(rlds[0][3]["steps/image"][5])
    path = write(tmp_path / "a.tfrecord", [good, good.replace(frame, bytes(len(frame)))])
    steps = sf.open(path, RLDS).steps("steps")
    length = rlds[0][3]["steps_taken"]
    steps.read([5, length + 4, length + 6])
    with pytest.raises(sf.SchemaError, match=r"'steps/image' in .*a.tfrecord, record 1: step 5: "):
        steps.read([0, length + 5])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["step"], {}, "No feature .* starts with 'step/'. It has: "),
        ([["steps/acton"]], {}, "Did you mean 'steps/action'"),
        ([[]], {}, "along is a prefix"),
        ([3], {}, "along is a prefix"),
        ([["id"]], {}, "'id' is Fixed.*no axis of steps"),
        (["steps", {"id": [0]}], {}, "does not vary by step"),
        (["steps", {"action": [0]}], {}, "Did you mean 'steps/action'"),
        (["steps", ["steps/action"]], {}, "windows maps a feature"),
        *(
            (["steps", {"steps/say": bad}], {}, "1 to 65,536 offsets")
            for bad in (16, [], [0.5], "ab", range(10**12), [2**70])
        ),
        (["steps"], {"edges": "pad"}, "edges must be"),
        (["steps"], {"stride": 0}, "stride must be"),
    ],
)
def test_wrong_arguments(rlds, arguments, options, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        sf.open(rlds[1], RLDS).steps(*arguments, **options)


def test_names_that_are_taken_and_datasets_with_no_steps(rlds):
    ds = sf.open(rlds[1], RLDS)
    with pytest.raises(sf.SchemaError, match=r"adds step/index, .* Rename"):
        ds.rename({"id": "step/index"}).steps("steps")
    for empty in (ds[:0], ds[1:2]):
        with pytest.raises(sf.SchemaError, match="and no step along 'steps'"):
            empty.steps("steps")
    with pytest.raises(sf.SchemaError, match="edges='drop' leaves no row"):
        ds.steps("steps", {"steps/say": [999]}, edges="drop")


@pytest.mark.skipif(not BRIDGE.exists(), reason="The real episodes are not here.")
@pytest.mark.slow
def test_real_episodes():
    ds = sf.open(BRIDGE, split="train")
    data, along = list(ds), [name for name in ds.schema if name.startswith("steps/")]
    windows = {"steps/observation/image_0": [-1, 0], "steps/action": range(4)}
    expected = expected_steps(data, along, windows)
    steps = ds.steps("steps", windows)
    assert len(steps) == len(expected) == 250
    assert_rows(steps.read(range(0, 250, 7)), expected[::7])


@pytest.mark.parametrize("length", [5, 3000])
def test_steps_of_protobuf_messages(tmp_path, length):
    from google.protobuf.type_pb2 import Field, Type

    fields = [Field(number=step, name=f"f{step}") for step in range(length)]
    messages = [Type(name=f"t{n}", fields=fields[n:]) for n in range(3)]
    ds = sf.open(write(tmp_path / "a.tfrecord", [one.SerializeToString() for one in messages]), message=Type)
    steps = ds.select("name", "fields/number", "fields/name").steps("fields", {"fields/number": [0, 1]})
    row = steps[2 * length - 2]
    assert len(steps) == 3 * length - 3 and row["fields/number"].tolist() == [length - 1] * 2
    assert (row["name"], row["fields/name"]) == ("t1", f"f{length - 1}")


def test_deep_pictures_and_masks_are_padded_with_zeros(tmp_path):
    depth = np.arange(3 * 20, dtype=np.uint16).reshape(3, 4, 5) * 1000 + 1
    ids = (depth // 1000 + 1).astype(np.uint8)
    path = write(
        tmp_path / "a.tfrecord", [example({}, {"d": list(map(png, depth)), "m": list(map(png, ids))})]
    )
    ds = sf.open(path, {"d": sf.Sequence(sf.Image(mode="stored")), "m": sf.Sequence(sf.Mask())})
    batch = ds.steps(["d", "m"], {"d": [-1, 0], "m": [-1, 0]}, edges="zero").read([0, 2])
    assert batch["d"].dtype == np.uint16
    for found, stored in ((batch["d"][..., 0], depth), (batch["m"], ids)):
        assert np.array_equal(found, [[0 * stored[0], stored[0]], stored[1:]])


@pytest.mark.slow
def test_frameworks_take_steps(rlds, tf):
    import torch

    windows = {"steps/image": [-1, 0], "steps/action": range(4)}
    steps = sf.open(rlds[1], RLDS).steps("steps", windows).select("step/*", "steps/image*", "steps/action")
    expected = places(steps.loader(8, shuffle=True))
    workers = torch.utils.data.DataLoader(steps.loader(8, shuffle=True).torch(), None, num_workers=2)
    assert places(workers) == expected
    batches = steps.loader(8, shuffle=True).tf()
    assert batches.element_spec["steps/image"].shape.as_list() == [None, 2, 12, 16, 3]
    assert places(batches.as_numpy_iterator()) == expected
