"""Indexing, splitting and combining, and the array types."""

import collections
import dataclasses
import pickle

import numpy as np
import pytest
from framing import ids_of
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf

SIZE = 30_000
LABELS = np.repeat([0, 1, 2, 3], [27_000, 2_000, 993, 7])


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    arrays = {"id": np.arange(SIZE), "label": LABELS, "name": np.array(["a", "b", "c", "d"])[LABELS]}
    return sf.convert(arrays, tmp_path_factory.mktemp("d"), shard_bytes="300kB")


def ids(ds):
    return ids_of(ds.select("id").loader(4096)) if len(ds) else []


def test_indexing(ds):
    assert ds[-1] == {"id": SIZE - 1, "label": 3, "name": "d"}
    assert ds.read([9, -1, 9, 0])["id"].tolist() == [9, SIZE - 1, 9, 0]
    assert {name: len(column) for name, column in ds.read([]).items()} == {"id": 0, "label": 0, "name": 0}
    assert ids(ds[[5, 2, 5]]) == [5, 2, 5]
    assert ids(ds[LABELS == 3][::-1]) == list(range(SIZE - 1, SIZE - 8, -1))
    assert [record["id"] for record in ds[:3]] == [0, 1, 2]
    assert list(ds.select("name", "id")[0]) == ["name", "id"]
    assert pickle.loads(pickle.dumps(ds[7:].select("id")))[0] == {"id": 7}
    for bad in (SIZE, -SIZE - 1, 2**63):
        with pytest.raises(IndexError):
            ds[bad]
    for bad in ([0.5], [True], [[1]]):
        with pytest.raises(ValueError, match="list of integers"):
            ds.read(bad)
    with pytest.raises(sf.SchemaError, match=r"Did you mean 'label'\?"):
        ds.select("lable")


@pytest.mark.slow
@given(outer=st.slices(SIZE), inner=st.slices(100))
def test_slices_of_slices(ds, outer, inner):
    assert ids(ds[outer][inner]) == list(range(SIZE)[outer][inner])


@pytest.mark.slow
@pytest.mark.parametrize("fractions", [(0.9, 0.1), (0.4, 0.6), (1 / 3,) * 3, (0.9998, 0.0, 0.0002), (1,)])
@pytest.mark.parametrize("stratify", [None, "label", "name"])
def test_splits_are_fixed_disjoint_and_complete(ds, fractions, stratify):
    parts = [ids(part) for part in ds.split(*fractions, seed=1, stratify=stratify)]
    assert sorted(value for part in parts for value in part) == list(range(SIZE))
    assert parts == [ids(part) for part in ds.split(*fractions, seed=1, stratify=stratify)]
    assert len(fractions) == 1 or parts != [
        ids(part) for part in ds.split(*fractions, seed=2, stratify=stratify)
    ]
    for part, fraction in zip(parts, fractions, strict=True):
        assert part == sorted(part)
        assert abs(len(part) - fraction * SIZE) <= 1
        if stratify:
            assert np.abs(np.bincount(LABELS[part], minlength=4) - fraction * np.bincount(LABELS)).max() < 1


def test_a_split_is_not_fooled_by_periodic_data(ds):
    for period in (2, 5, 10, 256):
        counts = np.bincount(np.array(ids(ds.split(0.4, 0.6)[0])) % period)
        assert ((counts - counts.mean()) ** 2 / (0.6 * counts.mean())).mean() < 4


def test_bad_splits(ds):
    for fractions in ((), (0.8,), (80, 20), (1.1, -0.1)):
        with pytest.raises(ValueError, match="add up to 1"):
            ds.split(*fractions)
    with pytest.raises(sf.ShardfeedError, match=r"Part 2 of 2 .* would have 0 rows.* too few"):
        ds[:3].split(0.9, 0.1)


@pytest.mark.slow
def test_views_shuffle_in_windows(ds):
    train, held_out = ds.split(0.7, 0.3, stratify="label")
    for view in (
        train,
        ds.split(0.7, 0.3)[0],
        ds[::-1],
        sf.concat([held_out, train]),
        sf.mix([train, held_out]),
    ):
        assert sorted(ids_of(view.loader(100, shuffle=True, buffer_bytes=500_000))) == sorted(ids(view))


def test_concat(ds, tmp_path):
    other = sf.convert({"id": -np.arange(1, 4), "label": np.zeros(3, "i4")}, tmp_path)
    both = sf.concat([ds.select("id")[:2], other.select("id"), ds.select("id")[-1:]])
    assert both.read([5, 0, 3, 2])["id"].tolist() == [SIZE - 1, 0, -2, -1]
    with pytest.raises(sf.SchemaError, match="has name, and"):
        sf.concat([ds, other])
    with pytest.raises(sf.SchemaError, match=r"'label' is Fixed\('int64'\) in .* but Fixed\('int32'\)"):
        sf.concat([ds.select("label"), other.select("label")])


def test_mix_keeps_its_weights_everywhere_and_drops_nothing(ds):
    mixed = ids(sf.mix([ds[:900], ds[1000:1010]], [3, 1]))
    assert len(mixed) == 1200
    assert [value for value in mixed if value < 900] == list(range(900))
    assert collections.Counter(value for value in mixed if value >= 1000) == dict.fromkeys(
        range(1000, 1010), 30
    )
    assert all(sum(value >= 1000 for value in mixed[at : at + 40]) == 10 for at in range(0, 1200, 40))
    assert ids(sf.mix([ds[:5], ds[:0]], [1, 0])) == list(range(5))
    for weights in ([1], [1, -1], [0, 0], [1, float("nan")]):
        with pytest.raises(ValueError, match="one weight for each"):
            sf.mix([ds, ds], weights)


def test_mix_balances_classes(ds):
    groups = ds.groups("name")
    assert {name: len(group) for name, group in groups.items()} == {"a": 27_000, "b": 2_000, "c": 993, "d": 7}
    balanced = ids(sf.mix(groups, length=6000))
    assert np.bincount(LABELS[balanced]).tolist() == [1500] * 4
    assert len(set(balanced)) == 1500 + 1500 + 993 + 7


def test_groups_of_one_hot_rows_and_missing_values(tmp_path):
    ds = sf.convert(
        [{"hot": np.eye(2, dtype="i8")[i % 2], "maybe": [None, 5, 3][i % 3]} for i in range(6)], tmp_path
    )
    assert {key: len(group) for key, group in ds.groups("hot").items()} == {(0, 1): 3, (1, 0): 3}
    assert list(ds.groups("maybe")) == [3, 5, None]


def test_bytes_array():
    strings = sf.BytesArray.from_list([b"a\0", b"", b"cc", b"d"])
    assert (len(strings), strings[-1], strings[1:3].tolist(), strings[[3, 0]].tolist()) == (
        4,
        b"d",
        [b"", b"cc"],
        [b"d", b"a\0"],
    )
    grid = strings.reshape((2, 2))
    assert grid[::-1].tolist() == grid[::-1].to_arrow().to_pylist() == [[b"cc", b"d"], [b"a\0", b""]]
    assert sf.BytesArray.from_list(["é"]).to_arrow().to_pylist() == ["é"]
    with pytest.raises(IndexError):
        strings[4]


def test_ragged_array():
    ragged = sf.RaggedArray(np.arange(5), np.array([0, 2, 2, 5]))
    assert ragged[1:].tolist() == ragged[1:].to_arrow().to_pylist() == [[], [2, 3, 4]]
    assert ragged.pad(value=-1).tolist() == [[0, 1, -1], [-1, -1, -1], [2, 3, 4]]
    assert ragged.pad(1, truncate=True).tolist() == [[0], [0], [2]]
    with pytest.raises(sf.SchemaError, match="Row 2 has 3 values"):
        ragged.pad(2)
    with pytest.raises(sf.SchemaError, match="Cannot pad"):
        ragged.pad(value=0.5)
    shaped = sf.RaggedArray(np.arange(5), np.array([0, 2, 5]), np.array([[2, 1], [1, 3]]))
    assert shaped.tolist() == shaped.to_arrow().to_pylist() == [[[0], [1]], [[2, 3, 4]]]
    assert shaped.pad().tolist() == [[[0, 0, 0], [1, 0, 0]], [[2, 3, 4], [0, 0, 0]]]
    assert sf.RaggedArray(ragged, np.array([0, 1, 3])).pad().shape == (2, 2, 3)


def test_sparse_array():
    sparse = sf.SparseArray(np.array([2, 0, 1, 1]), np.array([1.0, 2, 3, 4]), np.array([0, 2, 4]), 3)
    assert sparse.to_dense().tolist() == sparse.to_scipy().toarray().tolist() == [[2, 0, 1], [0, 7, 0]]
    assert sparse[0].tolist() == [[(2, 1.0), (0, 2.0)]]
    assert sparse.to_arrow().to_pylist()[1] == {"indices": [1, 1], "values": [3, 4]}


def test_mix_takes_weights_by_key(ds):
    groups = ds[26_990:27_005].groups("label")
    mixed = sf.mix(groups, {1: 3, 0: 1})
    assert np.bincount(LABELS[ids(mixed)]).tolist() == [10, 30]
    with pytest.raises(ValueError, match="same keys"):
        sf.mix(groups, {0: 1})


def test_the_seed_decides_where_lone_records_of_a_stratified_split_go(ds):
    assert len({tuple(ids(ds[:100].split(0.8, 0.2, seed=seed, stratify="id")[1])) for seed in range(3)}) == 3


def test_specs_are_immutable_values():
    for spec in (
        sf.Image(4),
        sf.Hashed(9, method="tensorflow"),
        sf.Sequence(sf.Raw("uint8", 3)),
        sf.Audio(8000),
    ):
        assert pickle.loads(pickle.dumps(spec)) == dataclasses.replace(spec) == spec
        name = dataclasses.fields(spec)[0].name
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(spec, name, None)
        with pytest.raises(dataclasses.FrozenInstanceError):
            delattr(spec, name)
