"""Batches are cut from chunks in the core, and transforms run on whole chunks. Neither may show in a batch."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._arrays.cutting import cut_batches
from shardfeed._loading import reader

ROWS = 600


def parts(column):
    """All that a column holds, with its types."""
    if isinstance(column, np.ndarray):
        return column.dtype, column.shape, column.flags.writeable, column.tolist()
    names = [name.lstrip("_") for name in getattr(column, "__slots__", ())]
    return (type(column), [parts(getattr(column, name)) for name in names]) if names else column


def all_kinds(rows, rng):
    offsets = np.r_[0, rng.integers(0, 4, rows).cumsum()]
    count, shapes = int(offsets[-1]), rng.integers(0, 3, (rows, 2))
    words = sf.BytesArray.from_list(["é" * (n % 3) for n in range(count + 2 * rows)])
    inner = sf.RaggedArray(np.arange(2 * count), np.arange(count + 1) * 2)
    return {
        "dense": rng.random((rows, 2, 3)),
        "strided": np.arange(2 * rows)[::-2],
        "read-only": np.broadcast_to(1, (rows, 2)),
        "objects": np.array([{"n": n} for n in range(rows)]),
        "lists": sf.RaggedArray(rng.random((count, 2)), offsets),
        "lists of lists": sf.RaggedArray(inner, offsets),
        "lists of words": sf.RaggedArray(words[:count], offsets),
        "shaped": sf.RaggedArray(np.arange(shapes.prod(1).sum()), np.r_[0, shapes.prod(1).cumsum()], shapes),
        "pairs of words": words[: 2 * rows].reshape((rows, 2)),
        "words of one size": sf.BytesArray(np.arange(3 * rows).astype("uint8"), 3, bytes, (rows,)),
        "sparse": sf.SparseArray(rng.integers(0, 9, count), rng.random(count), offsets, 9),
    }


@given(st.lists(st.integers(0, 40), min_size=2, max_size=8).map(sorted), st.integers(0, 99))
def test_cutting_is_slicing(bounds, seed):
    chunk = all_kinds(40, np.random.default_rng(seed))
    for batch, (start, stop) in zip(cut_batches(chunk, bounds), itertools.pairwise(bounds), strict=True):
        assert list(batch) == list(chunk)
        for name, column in chunk.items():
            assert parts(batch[name]) == parts(column[start:stop]), name


@pytest.mark.parametrize("bounds", [[0, 41], [5, 3], [-1, 3]])
def test_bounds_outside_a_column_are_refused(bounds):
    for name, column in all_kinds(40, np.random.default_rng(0)).items():
        with pytest.raises(ValueError):
            cut_batches({name: column}, bounds)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    rng = np.random.default_rng(0)
    records = (
        {
            "x": rng.random(3, "float32"),
            "word": "abc"[n % 3],
            "tokens": rng.integers(1, 9, rng.integers(0, 20)),
            "tags": ["t"] * (n % 4),
            "points": rng.random((n % 3, 1 + n % 2)),
            # In stored order, most batches have one shape, and no chunk has.
            "open": np.ones(1 + n // 40 % 2, "float32").tobytes(),
        }
        for n in range(ROWS)
    )
    sf.convert(records, folder := tmp_path_factory.mktemp("chunks"))
    return sf.open(folder, {"open": sf.Raw("float32")})


def noisy(batch, rng):
    return batch | {"x": batch["x"] + rng.random(batch["x"].shape) + rng.spawn(1)[0].random()}


RECIPES = {
    "by row": [T.Standardize("x", 0.5, 2), T.Lookup("word", list("abc")), T.OneHot("word", 3)],
    "pads": [T.Hash("tags", 7), T.Pad(["tokens", "tags"], mask=True, multiple=4)],
    "left": [T.Pad("tokens", 5, truncate=True, left=True, value=-1, mask=True), T.Pad("tags", value="-")],
    "twice": [T.Pad("tokens"), T.Pad("tokens", 30), T.Standardize("tokens", 1)],
    "nested": [T.Pad("points")],
    "then a function": [T.Standardize("x", 0.5), T.Pad("tokens"), noisy, T.Standardize("x", 1)],
    "nothing": [],
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "bucket_by": "tokens", "max_shapes": 3}])
@pytest.mark.parametrize("has_open_shape", [False, True])
def test_a_batch_is_the_same_in_a_chunk_of_any_size(ds, monkeypatch, recipe, options, has_open_shape):
    ds = ds if has_open_shape else ds.select([name for name in ds.schema if name != "open"])
    if "max_shapes" in options and not any(isinstance(one, T.Pad) for one in RECIPES[recipe]):
        options = {"shuffle": True}

    def epoch():
        loader = ds.loader(8, transform=RECIPES[recipe], **options)
        return [{name: parts(column) for name, column in batch.items()} for batch in loader]

    in_chunks = epoch()
    monkeypatch.setattr(reader, "_MOST_CHUNK_BATCHES", 1)
    assert in_chunks == epoch()


def test_a_transform_runs_once_for_many_batches(ds, monkeypatch):
    calls, real = [], T.Standardize.draft
    monkeypatch.setattr(T.Standardize, "draft", lambda *given: calls.append(1) or real(*given))
    assert len(list(ds.select("x").loader(2, transform=T.Standardize("x", 0.5)))) == ROWS // 2
    assert len(calls) < ROWS // 4


def test_a_fault_comes_at_its_own_batch(tmp_path):
    words = sf.convert({"word": ["a"] * 300 + ["b"] + ["a"] * 99}, tmp_path)
    served = 0
    with pytest.raises(sf.SchemaError, match="'b' is not among"):
        for _ in words.loader(4, transform=T.Lookup("word", ["a"])):
            served += 1
    assert served == 75


def test_large_results_keep_chunks_short(tmp_path, monkeypatch):
    rows, real = [], T.OneHot.draft
    monkeypatch.setattr(
        T.OneHot, "draft", lambda self, batch, rng: rows.append(len(batch["n"])) or real(self, batch, rng)
    )
    for _ in sf.convert({"n": np.arange(2000)}, tmp_path).loader(4, transform=T.OneHot("n", 100_000)):
        pass
    assert max(rows) * 4 * 100_000 <= 20 * 2**20
