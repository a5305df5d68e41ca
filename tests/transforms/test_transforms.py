"""Each transform against plain Python, on a loader's batches and on the lists that a server gets."""

import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._base.errors import UsageError

RECORDS = [
    {
        "age": 20 + n,
        "city": ["Oslo", "Oslo", "Zürich", ""][n % 4],
        "tags": ["a", "bc", "d"][: n % 4],
        "label": n % 3,
        "image": np.arange(n, n + 90, dtype=np.uint8).reshape(5, 6, 3),
    }
    for n in range(12)
]
PIPELINE = [
    T.Standardize("age", 25.5, 3.5),
    T.Lookup("city", ["Zürich", b"Oslo", b"\xff"], on_unknown="extra"),
    T.Hash("tags", 1000),
    T.Pad("tags", 3, value=-1),
    T.OneHot("label", 3),
    T.RandomFlip("image"),
    T.RandomCrop("image", (4, 5), padding=1),
    T.Standardize("image", [1, 2, 3], 2),
]


@pytest.fixture
def dataset(tmp_path):
    return sf.convert(RECORDS, tmp_path / "data")


def one(transform, column, rng=None):
    return transform({"x": column}, rng)["x"]


def plain(batch):
    return {name: column.tolist() for name, column in batch.items()}


def test_serving_lists_gives_what_training_saw(dataset):
    served = T.from_json(T.to_json(PIPELINE))
    for ids in (range(12), [0], [3], [1, 5]):
        batch = dataset.read(ids)
        expected, found = T.apply(PIPELINE, batch), T.apply(served, plain(batch))
        assert plain(found) == plain(expected)
        assert [c.dtype for c in found.values()] == [c.dtype for c in expected.values()]


def test_an_empty_batch(dataset):
    empty = {name: column[:0] for name, column in dataset.read([0]).items()}
    shapes = {name: column.shape for name, column in T.apply(PIPELINE, empty).items()}
    assert shapes == {"age": (0,), "city": (0,), "tags": (0, 3), "label": (0, 3), "image": (0, 4, 5, 3)}


def test_a_loader_repeats_its_random_choices_by_seed_and_epoch(dataset):
    first, second = (dataset.loader(4, x="image", transform=PIPELINE, threads=n) for n in (1, 2))
    epochs = [np.concatenate(list(loader)).tolist() for loader in (first, second, first)]
    assert epochs[0] == epochs[1] != epochs[2]


@pytest.mark.parametrize("transform", PIPELINE, ids=lambda t: type(t).__name__)
def test_transforms_are_values_and_leave_their_input_alone(transform, dataset):
    batch = dataset.read(range(12))
    if isinstance(transform, T.Pad):
        batch = PIPELINE[2](batch)
    before = copy.deepcopy(plain(batch))
    result = plain(transform(batch, np.random.default_rng(0)))
    assert plain(batch) == before != result
    for twin in (pickle.loads(pickle.dumps(transform)), *T.from_json(T.to_json(transform))):
        assert twin == transform and hash(twin) == hash(transform)
        assert plain(twin(batch, np.random.default_rng(0))) == result
    with pytest.raises(dataclasses.FrozenInstanceError):
        transform.features = ("other",)


def test_stored_text_stays_readable():
    text = '{"format": 1, "transforms": [{"type": "Lookup", "features": ["x"], "words": ["a", {"hex": "ff"}], "on_unknown": "extra"}]}'  # noqa: E501
    assert T.to_json(T.from_json(text)) == text
    assert one(T.from_json(text)[0], [b"\xff", b"?", b"a"]).tolist() == [1, 2, 0]
    stored = T.to_json(T.Pad("x", 2, value=np.nan))
    json.loads(stored, parse_constant=pytest.fail)
    np.testing.assert_array_equal(one(T.from_json(stored)[0], [[1.5], []]), [[1.5, np.nan], [np.nan] * 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 3, "transforms": []}', "newer"),
        ('{"format": 1, "transforms": [{"type": "Blur"}]}', "newer"),
        ('{"format": 1, "transforms": [{"type": "lookup"}]}', "no transform 'lookup'.* Lookup"),
        ('{"format": 1, "transforms": [{"type": "Hash"}]}', "to_json"),
        ("transforms.json", "to_json"),
        ("[]", "to_json"),
    ],
)
def test_other_text_is_refused(text, message):
    with pytest.raises(sf.SourceError, match=message):
        T.from_json(text)


def test_buckets_never_change():
    digests = [0xEF46DB3751D8E999, 0xD24EC4F1A98C6E5B, 0x44BC2CF5AD770999]
    for buckets in (1, 1000, 2**63 - 1):
        assert one(T.Hash("x", buckets), ["", "a", "abc"]).tolist() == [d % buckets for d in digests]


@pytest.mark.slow
@given(
    st.lists(st.binary(max_size=80), max_size=8) | st.lists(st.text(), max_size=8), st.integers(1, 2**63 - 1)
)
def test_buckets_match_xxhash(strings, buckets):
    expected = [xxhash.xxh64_intdigest(s if isinstance(s, bytes) else s.encode()) % buckets for s in strings]
    for column in (strings, np.array(strings, object), sf.BytesArray.from_list(strings)):
        assert one(T.Hash("x", buckets), column).tolist() == expected


def test_buckets_match_the_spec(dataset, tmp_path):
    hashed = sf.open(tmp_path / "data", {"tags": sf.Hashed(977)}).read(range(12))["tags"]
    assert T.Hash("tags", 977)(dataset.read(range(12)))["tags"].tolist() == hashed.tolist()


@pytest.mark.slow
@given(st.data(), st.sampled_from([st.text("ab\0é", max_size=3), st.integers(-3, 3)]))
def test_lookup_matches_a_dict(data, word):
    words = data.draw(st.lists(word, min_size=1, max_size=6, unique=True))
    rows = data.draw(st.lists(st.lists(word, max_size=4), max_size=5))
    ids = {word: at for at, word in enumerate(words)}
    lookup = T.Lookup("x", words, on_unknown="extra")
    assert one(lookup, rows).tolist() == [[ids.get(word, len(words)) for word in row] for row in rows]
    assert lookup.size == len(words) + 1


def test_lookup_takes_numpy_strings_and_keeps_their_shape():
    for dtype in ("U", "S", object):
        column = np.array([["b", "a"], ["a", "a"]], dtype)
        assert one(T.Lookup("x", np.array(["a", "b"])), column).tolist() == [[1, 0], [0, 0]]


def test_lookup_is_not_misled_by_equal_bits():
    assert one(T.Lookup("x", [-1], on_unknown="extra"), np.array([2**64 - 1], np.uint64)).tolist() == [1]
    # A slot holds the upper half of a word's hash, which some of so many share.
    words = [f"w{n}" for n in range(200_000)]
    assert len({xxhash.xxh64_intdigest(word.encode()) >> 32 for word in words}) < len(words)
    assert np.array_equal(one(T.Lookup("x", words), words), np.arange(len(words)))


def test_fitting(dataset):
    batch = dataset.read(range(12))
    age = T.Standardize.fit(dataset, "age")(batch)["age"]
    image = T.Standardize.fit(dataset, "image", by_column=True)(batch)["image"].reshape(-1, 3)
    np.testing.assert_allclose([age.mean(), *image.mean(axis=0)], 0, atol=1e-5)
    np.testing.assert_allclose([age.std(), *image.std(axis=0)], 1, atol=1e-5)
    assert T.Lookup.fit(dataset, "tags").words == ("a", "bc", "d")
    assert T.Lookup.fit(dataset, "city", top=1).words == ("Oslo",)
    assert sorted(T.Lookup.fit(dataset, "label").words) == [0, 1, 2]
    with pytest.raises(sf.SchemaError, match="finite numbers"):
        T.Standardize.fit(dataset, "city")


@pytest.mark.slow
def test_fitting_never_drops_words_silently(tmp_path):
    many = sf.convert({"x": np.arange(150_000)}, tmp_path / "many")
    assert T.Lookup.fit(many, "x").words == tuple(range(150_000))
    binary = sf.convert([{"x": word} for word in (b"\xff", b"\xff", b"a")], tmp_path / "binary")
    assert T.Lookup.fit(binary, "x")(binary.read([0, 2]))["x"].tolist() == [0, 1]


def test_a_constant_column_is_only_centred(tmp_path):
    dataset = sf.convert({"x": np.array([[0.1, 1], [0.1, 5]] * 500)}, tmp_path / "d")
    standardize = T.Standardize.fit(dataset, "x", by_column=True)
    np.testing.assert_allclose(one(standardize, [[1.1, 5]]), [[1, 1]], rtol=1e-6)


def test_standardize_keeps_the_digits_of_large_values_and_does_not_wrap():
    assert one(T.Standardize("x", 1.7e12), [1_700_000_000_001]).tolist() == [1]
    assert one(T.Standardize("x", 200, 2), np.array([0, 255], np.uint8)).tolist() == [-100, 27.5]
    assert one(T.Standardize("x", 1, 2), [[3], []]).tolist() == [[1], []]


def test_images_of_several_sizes():
    images = [np.ones((1, 2, 2), np.uint8), np.zeros((2, 1, 2), np.uint8)]
    assert one(T.Standardize("x", [0, 1]), images).tolist() == [[[[1, 0]] * 2], [[[0, -1]]] * 2]
    assert one(T.OneHot("x", 2), images).tolist() == [np.eye(2)[image].tolist() for image in images]


def test_one_hot_and_pad():
    assert one(T.OneHot("x", 2), [True, False]).tolist() == [[0, 1], [1, 0]]
    assert one(T.OneHot("x", 3), [[2, 0], []]).tolist() == [[[0, 0, 1], [1, 0, 0]], []]
    assert one(T.Pad("x"), [[1], [2, 3]]).tolist() == [[1, 0], [2, 3]]
    assert one(T.Pad("x", 2, truncate=True), np.array([[1, 2, 3]])).tolist() == [[1, 2]]
    assert one(T.Pad("x", 2, value="-"), [["a"]]).tolist() == [["a", "-"]]
    assert one(T.Pad("x", 1, value="-"), [[]]).tolist() == [["-"]]
    assert one(T.Pad("x", 1, value=0.5), [[]]).tolist() == [[0.5]]
    assert one(T.Pad("x", 2, value=0.5), [[1], [2.5, 3]]).tolist() == [[1, 0.5], [2.5, 3]]


def pictures(ragged):
    shapes = [(4 + ragged * (n % 2), 5 + ragged * (n % 3), 2) for n in range(300)]
    return [np.arange(np.prod(shape)).reshape(shape) + 100 * n for n, shape in enumerate(shapes)]


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("vertical", [False, True])
def test_each_image_flips_by_itself_and_with_its_mask(ragged, vertical):
    images = pictures(ragged)
    batch = {"image": images, "mask": [image[..., 0] for image in images]}
    flip = T.RandomFlip(["image", "mask"], vertical=vertical)
    result, flips = flip(batch, np.random.default_rng(0)), 0
    for before, after, mask in zip(images, result["image"], result["mask"], strict=True):
        flipped = np.array_equal(after, before[::-1] if vertical else before[:, ::-1])
        assert flipped != np.array_equal(after, before) and np.array_equal(mask, after[..., 0])
        flips += flipped
    assert 110 < flips < 190
    assert flip(batch)["image"].tolist() == [image.tolist() for image in images]


@pytest.mark.parametrize("ragged", [False, True])
def test_crops_reach_every_place_and_match_their_masks(ragged):
    images = pictures(ragged)
    batch = {"image": images, "mask": [image[..., 0] for image in images]}
    crop = T.RandomCrop(["image", "mask"], (2, 4))
    result, corners = crop(batch, np.random.default_rng(0)), set()
    for before, after in zip(images, result["image"], strict=True):
        ((top, left, _),) = np.argwhere(before == after[0, 0, 0]).tolist()
        assert np.array_equal(after, before[top : top + 2, left : left + 4])
        corners.add((top, left))
    assert corners >= {(top, left) for top in range(3) for left in range(2)}
    assert np.array_equal(result["mask"], result["image"][..., 0])
    assert np.array_equal(crop(batch)["image"][0], images[0][1:3, :4])


def test_a_crop_pads_with_zeros():
    assert one(T.RandomCrop("x", (1, 3), padding=1), [[[7]]]).tolist() == [[[0, 7, 0]]]


@pytest.mark.parametrize(
    ("transform", "column", "message"),
    [
        (T.Lookup("x", ["a"]), ["a", "b"], "Lookup of 'x': 'b' is not among its 1 words"),
        (T.Lookup("x", [1]), [[1], [1, 2]], "2 is not among"),
        (T.Lookup("x", ["1"], on_unknown="extra"), [1], "expected strings"),
        (T.Lookup("x", [1], on_unknown="extra"), ["1"], "expected integers"),
        (T.Lookup("x", [1]), [1.5], "found float64"),
        (T.Lookup("x", [1]), [-1, 2**63], "64-bit"),
        (T.Hash("x", 5), [1.5], "expected strings"),
        (T.Hash("x", 5), ["a", 1], "found int, str"),
        (T.Hash("x", 5), ["a", {}], "dict, str"),
        (T.Hash("x", 5), "abc", "Put it in a list"),
        (T.Hash("x", 5), ["\ud800"], "not valid Unicode"),
        (T.Hash("y", 5), ["a"], "No feature 'y'"),
        (T.OneHot("x", 3), [3], "from 0 to 2, but found 3"),
        (T.OneHot("x", 3), [-1], "found -1"),
        (T.OneHot("x", 3), [0.5], "expected integers"),
        (T.Pad("x", 2), [[1], [1, 2, 3]], "Row 1 has 3 values"),
        (T.Pad("x", 2), [[1, 2, 3]], "truncate=True"),
        (T.Pad("x", 2), [1, 2], "a list for each record"),
        (T.Pad("x", 2, value=-1), [["a"]], "cannot pad strings"),
        (T.Pad("x", 2, value=-1), np.ones((1, 1), np.uint8), "Cannot pad uint8"),
        (T.Standardize("x", 0), ["1"], "expected numbers"),
        (T.Standardize("x", [0, 1]), [5, 6], "2 means"),
        (T.Standardize("x", [0, 1]), [[5], [6]], "2 means"),
        (T.RandomFlip("x"), np.zeros((2, 9)), "expected images"),
        (T.RandomCrop("x", 3), np.zeros((1, 2, 9)), r"cannot cut \(3, 3\) from an image of \(2, 9\)"),
    ],
)
def test_bad_data(transform, column, message):
    with pytest.raises(sf.SchemaError, match=message):
        one(transform, column)


def test_an_image_and_its_mask_must_agree():
    with pytest.raises(sf.SchemaError, match="differ in size"):
        T.RandomCrop(["a", "b"], 2)({"a": np.zeros((1, 4, 4)), "b": np.zeros((1, 4, 5))})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Standardize("x", 0, [1, 0]), "above 0"),
        (lambda: T.Standardize("x", np.nan), "finite"),
        (lambda: T.Standardize("x", [0, 0], [1, 1, 1]), "std has 3"),
        (lambda: T.Lookup("x", ["a", "b", b"a"]), "told apart"),
        (lambda: T.Lookup("x", {"a", "b"}), "order of their ids"),
        (lambda: T.Lookup("x", ["a", 1]), "strings, or int64"),
        (lambda: T.Lookup("x", ["a"], on_unknown="zero"), "on_unknown"),
        (lambda: T.Hash("x", 0), "buckets"),
        (lambda: T.Hash(["x", "x"], 2), "different names"),
        (lambda: T.RandomCrop("x", (1, 2, 3)), "height, width"),
        (lambda: T.to_json([lambda batch, rng: batch]), "can be stored"),
        (lambda: T.OneHot("x", 2)([0, 1]), "dict of features"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(UsageError, match=message):
        make()
