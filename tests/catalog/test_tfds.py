"""Folders that the real TensorFlow Datasets wrote, read beside it."""

import io
import json
import pickle
import shutil
import wave

import numpy as np
import pytest
from inspection_cases import run

import shardfeed as sf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::pydub.utils")]
RECORDS = 4


@pytest.fixture(scope="module")
def tfds(tf):
    module = pytest.importorskip("tensorflow_datasets")
    module.core.utils.gcs_utils._is_gcs_disabled = True
    module.disable_progress_bar()
    return module


def build(tfds, folder, features, splits, shards=None):
    class Toy(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "toy", tfds.core.Version("1.0.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {name: enumerate(rows) for name, rows in splits.items()}

        def _generate_examples(self):
            raise NotImplementedError

    builder = Toy(data_dir=folder)
    options = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=shards)
    builder.download_and_prepare(download_config=options)
    return builder


def kinds(tfds):
    """Each kind of feature, and its value in record n."""
    f, rng = tfds.features, np.random.default_rng(0)

    def values(dtype, *shape):
        numbers = rng.integers(0, 2 if dtype == "bool" else 60_000, shape).astype(dtype)
        return numbers / 4 if dtype.startswith("float") else numbers

    def tensor(dtype, shape, encoding="none"):
        sizes = lambda n: [n + 1 + axis if size is None else size for axis, size in enumerate(shape)]  # noqa: E731
        return f.Tensor(shape=shape, dtype=np.dtype(dtype), encoding=encoding), lambda n: values(
            dtype, *sizes(n)
        )

    def image(dtype, shape):
        return f.Image(shape=shape, dtype=np.dtype(dtype)), tensor(dtype, shape)[1]

    def lists(kind, length=None, least=0):
        return f.Sequence(kind[0], length), lambda n: [kind[1](n) for _ in range(length or n + least)]

    def nested(kind):
        return f.Sequence(kind[0]), lambda n: [kind[1](row) for row in reversed(range(n))]

    def wav(n, channels):
        with wave.open(stream := io.BytesIO(), "wb") as file:
            file.setparams((channels, 2, 8000, 0, "NONE", ""))
            file.writeframes(values("int16", 9 + n, channels).tobytes())
        return io.BytesIO(stream.getvalue())

    text, label = (f.Text(), lambda n: "né" * n), (f.ClassLabel(names=["a", "b"]), lambda n: n % 2)
    box = f.BBoxFeature(), lambda n: f.BBox(0.0, 0.25, 0.5, 0.5 + n / 8)
    found = {
        name: tensor(name, ()) for name in ("bool", "uint8", "int16", "int32", "uint64", "float16", "float64")
    }
    return found | {
        "matrix": tensor("float32", (2, 3)),
        "first axis": tensor("int32", (None, 2)),
        "last axis": tensor("float32", (3, None)),
        "bytes": tensor("float64", (2, 2), "bytes"),
        "open bytes": tensor("int16", (2, None), "bytes"),
        "two open": tensor("float32", (None, None), "bytes"),
        "zlib": tensor("bool", (4, 4), "zlib"),
        "open zlib": tensor("uint8", (None, 2), "zlib"),
        "two open zlib": tensor("int64", (None, 2, None), "zlib"),
        "strings": (f.Tensor(shape=(2,), dtype=np.str_), lambda n: ["a", "b" * n]),
        "optional": (f.Scalar(np.int32, optional=True), lambda n: n or None),
        "optional vector": (
            f.Tensor(shape=(2,), dtype=np.float32, optional=True),
            lambda n: [n, 1] if n else None,
        ),
        "optional text": (f.Text(optional=True), lambda n: "x" * n or None),
        "text": text,
        "label": label,
        "slash/label": label,
        "box": box,
        "photo": image("uint8", (None, None, 3)),
        "grey": image("uint8", (4, 5, 1)),
        "alpha": image("uint8", (4, 5, 4)),
        "depth": image("uint16", (4, 5, 1)),
        "deep colour": image("uint16", (None, 5, 3)),
        "float image": image("float32", (None, 5, 1)),
        "mask": (f.LabeledImage(labels=["sky", "sea"]), lambda n: values("uint8", 4, 5, 1) % 2),
        "video": (f.Video((None, 4, 5, 3)), lambda n: list(values("uint8", n + 1, 4, 5, 3))),
        "deep video": (f.Video((2, 4, 5, 1), dtype=np.uint16), lambda n: list(values("uint16", 2, 4, 5, 1))),
        "sound": (f.Audio(file_format="wav"), lambda n: wav(n, 1)),
        "stereo": (f.Audio(shape=(None, 2)), lambda n: values("int64", n + 1, 2)),
        "lazy sound": (f.Audio(file_format="wav", lazy_decode=True), lambda n: wav(n, 1)),
        "lazy stereo": (f.Audio(file_format="wav", shape=(None, 2), lazy_decode=True), lambda n: wav(n, 2)),
        "translation": (f.Translation(["de", "en"]), lambda n: {"de": "ja", "en": "yes" * n}),
        "languages": (f.TranslationVariableLanguages(["de", "en"]), lambda n: {"de": ["a"] * n, "en": "b"}),
        "list": lists(tensor("float32", (2,))),
        "pair": lists(tensor("int32", ()), 2),
        "pair of lists": lists(tensor("int32", (None,)), 2),
        "texts": lists(text),
        "boxes": lists(box),
        "pictures": lists(image("uint8", (4, 5, 3))),
        "zlibs": lists(tensor("float32", (2, 2), "zlib")),
        "open items": lists(tensor("int32", (None, None), "bytes"), least=1),
        "nested": nested(lists(tensor("int32", ()))),
        "nested vectors": nested(lists(tensor("float32", (2,)))),
        "nested text": nested(lists(text)),
        "nested pictures": nested(lists(image("uint8", (4, 5, 3)))),
        "three deep": nested(nested(lists(tensor("int64", ())))),
        "steps": (
            f.Dataset(
                {"label": label[0], "words": f.Sequence(text[0]), "depth": image("float32", (4, 5, 1))[0]}
            ),
            lambda n: [
                {"label": 1, "words": ["w"] * t, "depth": values("float32", 4, 5, 1)} for t in range(n + 1)
            ],
        ),
    }


def plain(value):
    if hasattr(value, "to_list") or hasattr(value, "numpy"):
        value = value.to_list() if hasattr(value, "to_list") else value.numpy()
    value = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(map(plain, value))
        if isinstance(value, list)
        else value.encode()
        if isinstance(value, str)
        else value
    )


def flattened(record, prefix=""):
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}/")
        elif hasattr(value, "element_spec"):  # An episode's steps.
            yield from ((f"{name}/{key}", [step[key] for step in value]) for key in value.element_spec)
        else:
            yield prefix + name, value


@pytest.fixture(scope="module")
def everything(tfds, tmp_path_factory):
    """A folder with every kind, and the records that TFDS reads from it."""
    made = kinds(tfds)
    rows = [{name: value(n) for name, (_, value) in made.items()} for n in range(RECORDS)]
    features = {name: feature for name, (feature, _) in made.items()}
    builder = build(tfds, tmp_path_factory.mktemp("tfds"), features, {"train": rows})
    return builder.data_path, [dict(flattened(record)) for record in builder.as_dataset(split="train")]


def assert_same(ds, expected):
    assert list(ds.schema) == sorted(expected[0])
    batch = ds.read(range(RECORDS))
    for name, column in batch.items():
        assert plain(column) == [plain(record[name]) for record in expected], name
        assert plain(ds[1][name]) == plain(expected[1][name]), name
        sample = expected[1][name]
        dtype = (sample[0] if isinstance(sample, list) else sample).dtype.name
        assert column.dtype in (str, bytes) if dtype == "string" else column.dtype == dtype, name


@pytest.mark.slow
def test_every_kind_is_what_tfds_gives(everything, tmp_path):
    folder, expected = everything
    ds = sf.open(folder)
    for again in ds, pickle.loads(pickle.dumps(ds)), sf.convert(ds.select(*ds.schema), tmp_path / "copy"):
        assert again.schema == ds.schema
        assert_same(again, expected)
    labels = dict.fromkeys(["label", "slash/label", "steps/label"], ["a", "b"])  # noqa: RUF024
    assert ds.class_names == labels | {"mask": ["sky", "sea"]}
    assert len(sf.mix([ds, again])) and [len(column) for column in ds.read([]).values()] == [0] * len(
        ds.schema
    )


def test_steps_of_every_kind(everything):
    folder, expected = everything
    steps = sf.open(folder).select("steps/*").steps("steps", {"steps/depth": [0, 9]}, edges="zero")
    batch = steps.read(range(len(steps)))
    assert plain(batch["steps/words"]) == [words for row in expected for words in plain(row["steps/words"])]
    assert plain(batch["steps/depth"][:, 0]) == [
        depth for row in expected for depth in plain(row["steps/depth"])
    ]
    assert not batch["steps/depth"][:, 1].any() and steps.describe()["steps/label"]["count"] == len(steps)
    assert "steps/depth" in steps._repr_html_()


@pytest.mark.slow
def test_the_commands_take_every_kind(everything, tmp_path, capsys):
    folder, expected = everything
    facts = json.loads(run(capsys, "inspect", folder, "--json"))["features"]
    assert (facts["depth"]["dtype"], facts["depth"]["shape"]) == ("uint16", [4, 5, 1])
    run(capsys, "report", folder, "-o", tmp_path / "report.html")
    assert json.loads(run(capsys, "head", folder, "--json", "-n", 1))["nested"] == plain(
        expected[0]["nested"]
    )
    exec(run(capsys, "inspect", folder, "--code", "shardfeed"), {})
    exec(run(capsys, "inspect", folder, "--code", "tf"), names := {})
    record = next(iter(names["dataset"]))
    for name in "zlib", "last axis", "depth", "float image", "zlibs", "video":
        assert plain(record[name]) == plain(expected[0][name]), name
    assert sf.open(folder).describe()["depth"]["max"] == max(np.max(row["depth"]) for row in expected)


@pytest.mark.parametrize("form", ["older", "between"])
def test_the_older_forms_of_features_json(tfds, everything, tmp_path, form):
    def older(feature):
        name, content = type(feature).__name__, feature.to_json_content()
        if name == "FeaturesDict":
            content = {key: older(child) for key, child in feature.items()}
        elif name in ("Sequence", "Dataset"):
            content = {
                "feature": older(feature.feature),
                "length": None if content.length < 0 else content.length,
            }
        elif form == "between" or name not in ("Tensor", "Image") or getattr(content, "optional", False):
            return feature.to_json()
        else:
            content = {"shape": list(feature.shape), "dtype": content.dtype, "encoding_format": None} | (
                {"encoding": content.encoding} if name == "Tensor" else {}
            )
        return {"type": f"{type(feature).__module__}.{name}", "content": content}

    folder = shutil.copytree(everything[0], tmp_path / "toy")
    description = older(tfds.features.FeatureConnector.from_config(folder))
    (folder / "features.json").write_text(json.dumps(description))
    assert tfds.features.FeatureConnector.from_config(folder)["zlib"].shape == (4, 4)
    assert sf.open(folder).schema == sf.open(everything[0]).schema


@pytest.fixture(scope="module")
def numbered(tfds, tmp_path_factory):
    splits = {"train": [{"n": n} for n in range(101)], "test": [{"n": -n} for n in range(1, 11)]}
    return build(tfds, tmp_path_factory.mktemp("tfds"), {"n": np.int64}, splits, shards=3)


def numbers(tfds, builder, split):
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return [int(record["n"]) for record in builder.as_dataset(split=split, read_config=in_order)]


@pytest.mark.parametrize(
    "split",
    [
        "train", "all", "train[:90%]", "train[50%:]", "test[25%:-12.5%]", "train[-5:]", "train[30:1_00]",
        "train[1shard]", "train[:-1shard]", "test + train[:3]", "train[:10%]+train[20%:30%]+train[-80%:]",
    ],
)  # fmt: skip
@pytest.mark.slow
def test_slices_hold_the_records_that_tfds_gives(tfds, numbered, split, capsys):
    expected = numbers(tfds, numbered, split)
    assert [row["n"] for row in sf.open(numbered.data_path.parent, split=split)] == expected
    lines = run(capsys, "head", numbered.data_path, "--split", split, "--json", "-n", 40).splitlines()
    assert [json.loads(line)["n"] for line in lines] == expected[:40]


@pytest.mark.slow
def test_a_template_of_its_own_and_leftovers(tfds, numbered, tmp_path):
    folder = shutil.copytree(numbered.data_path, tmp_path / "toy" / "1.0.0")
    for leftover in "incomplete.AB12CD_1.1.0", "1.1.0.incompleteAB12CD":
        shutil.copytree(numbered.data_path, tmp_path / "toy" / leftover)
    assert (
        len(sf.open(tmp_path / "toy" / "*" / "*-train.*"))
        == len(sf.open(folder / "toy-train.tfrecord@3"))
        == 101
    )
    info = json.loads((folder / "dataset_info.json").read_text())
    for split in info["splits"]:
        split["filepathTemplate"] = "{SPLIT}/{NUM_SHARDS}.{SHARD_INDEX}"
        (folder / split["name"]).mkdir()
        for number, shard in enumerate(sorted(folder.glob(f"toy-{split['name']}*"))):
            shutil.copy(shard, folder / "episodes.bin")
            shard.rename(folder / split["name"] / f"00003.0000{number}")
    (folder / "dataset_info.json").write_text(json.dumps(info))
    expected = numbers(tfds, tfds.builder_from_directory(folder), "train[5%:]")
    assert [row["n"] for row in sf.open(tmp_path / "toy", split="train[5%:]")] == expected


def test_masks_and_boxes_follow_their_picture(tfds, tmp_path):
    f, ids = tfds.features, np.zeros((8, 8, 1), np.uint8)
    ids[2:4, 4:] = 1
    masks = {
        "labels": f.LabeledImage(labels=["sky", "sea"]),
        "coloured": f.Image(shape=(8, 8, 1), use_colormap=True),
    }
    features = {"image": f.Image(), "objects": f.Sequence({"bbox": f.BBoxFeature()}), **masks}
    row = {
        "image": ids.repeat(3, 2),
        "objects": [{"bbox": f.BBox(0.25, 0.5, 0.5, 1.0)}],
        "labels": ids,
        "coloured": ids,
    }
    ds = sf.open(build(tfds, tmp_path, features, {"train": [row]}).data_dir)
    (batch,) = ds.loader(1, transform=sf.transforms.CenterCrop("image", 4))
    assert batch["labels"].tolist() == batch["coloured"].tolist() == [ids[2:6, 2:6].tolist()]
    assert batch["objects/bbox"].tolist() == [[[0, 0.5, 0.5, 1]]]
