"""Declared specs and classes, transforms on the way in, payloads, and tensors."""

import io

import numpy as np
import pytest
from framing import example, folder_bytes
from PIL import Image

import shardfeed as sf
from shardfeed import _cli
from shardfeed import transforms as T


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), "u1")
FEATURES = {
    "price": sf.Fixed("float32"),
    "exact": sf.Fixed("float64", default=7),
    "grid": sf.Raw("uint8", (2, 2)),
    "tokens": sf.VarLen("int32"),
    "never": sf.VarLen("str"),
    "photo": sf.Image(),
    "frames": sf.VarLen(sf.Image()),
}
RECORD = {
    "price": 1,
    "exact": 0.1,
    "grid": [1, 2, 3, 4],
    "tokens": [5],
    "photo": PIXELS,
    "frames": [PIXELS] * 2,
}


@pytest.mark.parametrize("way", ["write", "write_batch", "convert", "shuffled"])
def test_values_take_their_declared_specs(tmp_path, way):
    record = RECORD | {"label": "dog", "other": 2}
    batch = {name: np.array([value] * 2) for name, value in record.items()}
    options = {"features": FEATURES, "class_names": {"label": ["cat", "dog"]}}
    if way in ("convert", "shuffled"):
        sf.convert(
            batch if way == "convert" else [record] * 2, tmp_path, shuffle=way == "shuffled", **options
        )
    else:
        with sf.Writer(tmp_path, **options) as writer:
            getattr(writer, way)(record if way == "write" else batch)
    ds = sf.open(tmp_path)
    learnt = {"label": sf.Fixed("int64"), "other": sf.Fixed("int64")}
    assert ds.schema == FEATURES | learnt | {"exact": sf.Raw("float64", (), default=7)}
    row = ds[0]
    assert (row["exact"], row["label"], row["grid"].tolist(), len(row["never"])) == (
        0.1,
        1,
        [[1, 2], [3, 4]],
        0,
    )
    assert row["tokens"].dtype == "int32" and ds.class_names == {"label": ["cat", "dog"]}
    for picture in (row["photo"], *row["frames"]):
        np.testing.assert_array_equal(picture, PIXELS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": None}, "absent or None"),
        ({"price": [1.0, 2.0]}, r"shape is \(2,\)"),
        ({"grid": np.ones((4, 1), "u1")}, r"shape is \(4, 1\)"),
        ({"grid": [1, 2, 3, 300]}, "300"),
        ({"tokens": [0.5]}, "0.5"),
        ({"photo": b"words"}, "no picture"),
        ({"photo": "cat.jpg"}, "a file's bytes"),
        ({"photo": PIXELS / 2}, "float64"),
        ({"label": "owl"}, "not among its classes"),
        ({"label": 2}, "2 classes"),
    ],
)
def test_a_record_that_does_not_fit_is_refused_and_the_writer_goes_on(tmp_path, change, message):
    good = RECORD | {"label": 0, "photo": Image.fromarray(PIXELS)}
    with sf.Writer(tmp_path, features=FEATURES, class_names={"label": ["cat", "dog"]}) as writer:
        with pytest.raises(sf.SchemaError, match=f"{next(iter(change))!r}.*{message}"):
            writer.write(good | change)
        with pytest.raises(sf.SchemaError, match=repr(next(iter(change)))):
            writer.write_batch({name: [value] for name, value in (good | change).items()})
        writer.write(good)
    assert len(list(sf.open(tmp_path))) == 1


def test_lists_in_a_table_become_fixed_and_existing_records_only_get_specs(tmp_path):
    import pyarrow as pa

    table = pa.table({"v": [[1.0, 2.0], [3.0, 4.0]], "png": [encoded(PIXELS)] * 2})
    ds = sf.convert(table, tmp_path / "a", features={"v": sf.Fixed("float32", (2,))})
    assert ds.read([0, 1])["v"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(sf.SchemaError, match=r"'v' in the table: its shape is \(2,\)"):
        sf.convert(table, tmp_path / "b", features={"v": sf.Fixed("float32", (3,))})
    with pytest.raises(sf.SchemaError, match="No feature 'w'"):
        sf.convert(table, tmp_path / "b", features={"w": sf.Fixed("float32")})
    with pytest.raises(ValueError, match="cannot be written as"):
        sf.Writer(tmp_path / "b", features={"v": sf.Hashed(9)})
    copy = sf.convert(tmp_path / "a", tmp_path / "c", features={"png": sf.Image()})
    assert copy[0]["png"].shape == (6, 8, 3) and list(copy.records()) == list(ds.records())


@pytest.mark.parametrize("source", [{"id": np.arange(50)}, [{"id": n} for n in range(50)]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_transform_may_add_drop_and_draw(tmp_path, source, shuffle):
    def odd(batch, rng):
        kept = batch["id"][batch["id"] % 2 == 1]
        return {"odd": kept, "noise": rng.random(len(kept))}

    options = {"transform": odd, "shuffle": shuffle, "cast": {"noise": "float32"}}
    ds = sf.convert(source, tmp_path / "a", threads=1, **options)
    found = ds.read(range(len(ds)))["odd"].tolist()
    assert sorted(found) == list(range(1, 50, 2)) and (found != sorted(found)) == shuffle
    assert ds.schema == {"odd": sf.Fixed("int64"), "noise": sf.Fixed("float32")}
    sf.convert(source, tmp_path / "b", threads=3, **options)
    assert folder_bytes(tmp_path / "a") == folder_bytes(tmp_path / "b")
    assert len(sf.convert(source, tmp_path / "a", append=True, seed=1, **options)) == 50


def test_pictures_and_labels_that_a_transform_leaves_alone_keep_their_bytes_and_names(tmp_path):
    (tmp_path / "in/cat").mkdir(parents=True)
    (tmp_path / "in/cat/0.jpg").write_bytes(jpeg := encoded(PIXELS, "JPEG"))
    ds = sf.convert(
        tmp_path / "in", tmp_path / "a", transform=lambda b, _: b | {"mean": b["image"].mean((1, 2, 3))}
    )
    assert jpeg in next(ds.records()) and ds.class_names == {"label": ["cat"]}
    assert ds[0]["mean"] == ds[0]["image"].mean()

    def in_place(batch, rng):
        batch["image"][:] = 9
        return batch | {"label": batch["label"] + 1}

    for features in ({}, {"image": sf.Image()}):
        changed = sf.convert(
            tmp_path / "in", tmp_path / "b", transform=in_place, features=features, overwrite=True
        )
        assert (changed[0]["image"] == 9).all() and changed.class_names == {}
        assert isinstance(changed.schema["image"], sf.Image) == bool(features)


def test_the_command_declares_transforms_and_appends(tmp_path, capsys):
    (tmp_path / "t.json").write_text(T.to_json([T.Standardize("v", 0, 0.5)]))
    options = [
        "--feature",
        "v=Fixed('float32')",
        "--class-names",
        "kind=b,a",
        "--transform",
        str(tmp_path / "t.json"),
    ]
    for day, rows in enumerate(["1.5,a\n", "2.5,b\n"]):
        (tmp_path / "in.csv").write_text("v,kind\n" + rows)
        assert (
            _cli.main(["convert", str(tmp_path / "in.csv"), str(tmp_path / "d"), "--append", *options]) == 0
        )
        assert ("Added 1 record" in capsys.readouterr().out) == bool(day)
    assert list(sf.open(tmp_path / "d")) == [{"v": 3, "kind": 1}, {"v": 5, "kind": 0}]
    assert _cli.main(["convert", str(tmp_path / "in.csv"), str(tmp_path / "e"), "--feature", "v=exit()"]) == 2


def test_payloads_are_stored_as_they_are(tmp_path):
    payloads = [b"hello", b"", bytes(range(256)) * 40]
    with sf.Writer(tmp_path / "a", compression="gzip") as writer:
        for payload in payloads:
            writer.write(payload)
        with pytest.raises(sf.SchemaError, match="all dicts or all payloads"):
            writer.write({"a": 1})
    assert list(sf.convert([b"more"], tmp_path / "a", append=True).records()) == [*payloads, b"more"]
    with pytest.raises(sf.SchemaError, match="holds Examples"):
        sf.convert([{"a": 1}], tmp_path / "a", append=True)
    examples = sf.convert((example({"id": n}) for n in range(3)), tmp_path / "b")
    assert list(examples) == [{"id": 0}, {"id": 1}, {"id": 2}]


def test_anything_with_a_length_and_indexing(tmp_path):
    class Pairs:
        def __len__(self):
            return 3

        def __getitem__(self, n):
            return np.full(2, n), n * n

    batch = sf.convert(Pairs(), tmp_path).read(range(3))
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[0, 0], [1, 1], [2, 2]], [0, 1, 4])


@pytest.mark.slow
def test_pytorch_datasets_and_bfloat16(tmp_path):
    torch = pytest.importorskip("torch")
    values = torch.tensor([[1.5, -2.0], [3e38, 0.0]], dtype=torch.bfloat16, requires_grad=True)
    with sf.Writer(tmp_path / "a") as writer:
        writer.write_batch({"x": values})
    sources = {"x": values}, {"x": list(values)}, torch.utils.data.TensorDataset(values, torch.arange(2))
    for ds in [sf.open(tmp_path / "a"), *(sf.convert(s, tmp_path / str(n)) for n, s in enumerate(sources))]:
        column = ds.read([0, 1])["x"]
        assert column.dtype.name == "bfloat16" and column.astype("f4").tolist() == values.tolist()
