"""Views, stacked at random and compared with a list in memory."""

import collections
import contextlib
import functools
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from framing import ids_of
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed._dataset.dataset import rows_of

SPARSE = sf.SparseArray(np.zeros(300, np.int64), np.ones(300, "float32"), np.arange(301), 5)


def record(number):
    return {"id": number, "who": f"p{number % 17}", "list": [number] * (number % 4)}


def write(folder, numbers, **options):
    records = list(map(record, numbers))
    return sf.convert({name: [one[name] for one in records] for name in records[0]}, folder, **options)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write(tmp_path_factory.mktemp("views"), range(300), shard_bytes=4000)


def listed(batches):
    columns = ({name: column.tolist() for name, column in batch.items()} for batch in batches)
    return [
        dict(zip(batch, row, strict=True)) for batch in columns for row in zip(*batch.values(), strict=True)
    ]


def stacked(ds, rows, kind, n):
    """One more view, of the Dataset and of the list."""
    if kind == "slice":
        return ds[n % 5 :: n % 3 + 1], rows[n % 5 :: n % 3 + 1]
    if kind == "reverse":
        return ds[::-1], rows[::-1]
    if kind == "filter":
        if not (passing := [row for row in rows if row["id"] % (n + 2)]):
            return ds, rows
        return ds.filter(lambda b: b["id"] % (n + 2) > 0, "id"), passing
    if kind == "rename":
        swap = {"who": "list", "list": "who"}
        return ds.rename(swap), [{swap.get(name, name): value for name, value in row.items()} for row in rows]
    if kind == "concat":
        return sf.concat([ds[:n], ds, ds[n:]]), rows[:n] + rows + rows[n:]
    name = f"extra{len(ds.schema)}"
    if kind == "join arrays":
        return ds.join({name: np.arange(len(rows))}), [{**row, name: i} for i, row in enumerate(rows)]
    other = ds[::-1].select("list").rename({"list": name})
    return ds.join(other), [{**row, name: twin["list"]} for row, twin in zip(rows, rows[::-1], strict=True)]


KINDS = st.sampled_from(["slice", "reverse", "filter", "rename", "concat", "join arrays", "join"])


@pytest.mark.slow
@given(st.lists(st.tuples(KINDS, st.integers(0, 9)), max_size=5), st.sampled_from([4096, 2**28]))
def test_stacked_views_equal_a_list(ds, views, buffer_bytes):
    rows = list(map(record, range(300)))
    for kind, n in views:
        ds, rows = stacked(ds, rows, kind, n)
    ds = pickle.loads(pickle.dumps(ds))
    assert len(ds) == len(rows) and listed(ds.loader(64)) == rows
    assert ds.column("who").tolist() == [row["who"] for row in rows]
    loader = ds.loader(7, shuffle=True, buffer_bytes=buffer_bytes)
    served = listed([batch for _, batch in zip(range(min(2, len(loader) - 1)), loader, strict=False)])
    resumed = ds.loader(50, shuffle=True, buffer_bytes=buffer_bytes)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(map(repr, served + listed(resumed))) == sorted(map(repr, rows))


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Every token of a record is its number. The two datasets differ only in their labels. One has an append."""
    folder, datasets = tmp_path_factory.mktemp("documents"), []
    for name, conversions in (("plain", [range(1, 121)]), ("grown", [range(201, 291), range(291, 321)])):
        for numbers in map(np.array, conversions):
            tokens = [np.full(1 + n % 7, n) for n in numbers]
            columns = {"tokens": tokens, "label": numbers % 3, "pad": np.zeros((len(numbers), 40))}
            ds = sf.convert(columns, folder / name, append=True)
        datasets.append(ds)
    return datasets


def made(ds, other, kind, n):
    """One more view, which may make other rows. Those that it cannot be made of stay as they are."""
    has_lists = ds.schema["tokens"] != sf.Fixed("int64") and "tokens/segment" not in ds.schema
    views = {
        "slice": lambda: ds[n:],
        "repeat": lambda: ds[np.arange(len(ds) + 9 * n) % len(ds)],
        "filter": lambda: ds.filter(lambda batch: batch["label"] != n % 3, "label"),
        "concat": lambda: sf.concat([ds, other if n % 2 else ds[n:]]),
        "mix": lambda: sf.mix([ds, other if n % 2 else ds[n::3]], [n + 1, 3], redraw=n < 8),
        "short mix": lambda: sf.mix([ds, other], length=60 + n),
        "sample": lambda: ds.sample(np.arange(len(ds)) % 4, seed=n),
        "join": lambda: ds.select("tokens").join(
            ds[::-1].select("label", "pad") if n % 2 else ds.select("label", "pad")
        ),
        "labels": lambda: ds.select("tokens", "pad").join({"label": np.arange(len(ds)) % (n + 1)}),
        "part": lambda: ds.split(0.7, 0.3, seed=n % 2)[0],
        "steps": lambda: ds.steps(["tokens"]) if has_lists else ds,
        "pack": lambda: ds.pack("tokens", 8 + n, split=n % 2) if has_lists else ds,
        "windows": lambda: ds.windows(2, stride=1 + n % 3, within="label" if n > 6 else None),
    }
    try:
        return views[kind]()
    except sf.ShardfeedError:
        return ds


def records_served(ds):
    """Over three epochs."""
    loader = ds.select("tokens").loader(1000, shuffle=True)
    text = str([batch["tokens"].tolist() for _ in range(3) for batch in loader])
    return set(map(int, re.findall(r"\d+", text))) - {0}


MAKERS = "slice, repeat, filter, concat, mix, short mix, sample, join, labels, part, steps, pack, windows"
STACKS = st.lists(st.tuples(st.sampled_from(MAKERS.split(", ")), st.integers(0, 9)), min_size=1, max_size=4)
SPLITS = st.sampled_from([{}, {}, {"stratify": "label"}, {"by": "label"}])


def stack_of(documents, grown, stack):
    ds, other = documents[::-1] if grown else documents
    for kind, n in stack:
        ds = made(ds, other, kind, n)
    return ds


@pytest.mark.slow
@settings(max_examples=150)
@given(st.booleans(), STACKS, SPLITS)
def test_the_parts_of_stacked_views_share_no_origin(documents, grown, stack, options):
    ds = stack_of(documents, grown, stack)
    try:
        parts = ds.split(0.6, 0.4, **options)
    except sf.ShardfeedError:
        # Only these can tie all rows together, or leave too few records or no label.
        assert options or {kind for kind, _ in stack} & {"windows", "pack"}
        return
    train, val = (records_served(pickle.loads(pickle.dumps(part))) for part in parts)
    assert train and val and not train & val
    assert all(part.schema == ds.schema for part in parts)
    if not {kind for kind, _ in stack} & {"mix", "short mix", "sample"}:
        assert train | val == records_served(ds)


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("warm")


@pytest.mark.slow
@settings(max_examples=100)
@given(st.booleans(), STACKS, SPLITS)
def test_a_warm_cache_gives_what_a_cold_one_gives(
    documents, warm_cache, tmp_path_factory, grown, stack, options
):
    """The warm cache holds the plans of all the stacks that were tried before."""

    def results(cache):
        folders = [rows_of(ds).name for ds in documents]
        views = [stack_of([sf.open(folder, index_dir=cache) for folder in folders], grown, stack)]
        with contextlib.suppress(sf.ShardfeedError):
            views += views[0].split(0.6, 0.4, **options)
        return [
            view.column(name).tolist()
            for view in views
            for name in ("tokens", "label")
            if name in view.schema
        ]

    assert results(warm_cache) == results(tmp_path_factory.mktemp("cold")) == results(warm_cache)


def test_damage_is_named_through_views(tmp_path, ds):
    write(tmp_path, range(300))
    (shard,) = [p for p in tmp_path.iterdir() if b"p16" in p.read_bytes()]
    shard.write_bytes(shard.read_bytes().replace(b"p16", b"q16", 1))
    joined = ds.select("id").join(sf.open(tmp_path).select("who").rename({"who": "name"}))
    for view in (joined[::-1], sf.concat([ds.select("id", "who").rename({"who": "name"}), joined])):
        with pytest.raises(sf.CorruptRecordError) as caught:
            list(view.loader(32, shuffle=True))
        assert (caught.value.path, caught.value.record) == (str(shard), 16)


def test_patterns_select_features(ds):
    assert list(ds.rename({"id": "a/id", "who": "a/who"}).select("a/*").schema) == ["a/id", "a/who"]
    with pytest.raises(sf.SchemaError, match=r"No feature 'b/\*'"):
        ds.select("b/*")


def test_small_columns_are_scanned_once(tmp_path, monkeypatch):
    ds = sf.convert({"score": np.arange(50), "pad": np.ones((50, 99))}, tmp_path)
    assert ds.column("score").tolist() == list(range(50))
    monkeypatch.delattr("shardfeed._dataset.scans.scan")
    assert len(ds.filter(lambda batch: batch["score"] > 39, "score")) == 10


def test_joined_arrays_keep_the_values_that_they_had(ds):
    weights, lists = np.zeros(300, "float32"), sf.RaggedArray(np.zeros(300, int), np.arange(301))
    frozen = weights[:]
    frozen.flags.writeable = False  # Its memory can still be written through `weights`.
    joined = ds.join({"weight": weights, "frozen": frozen, "lists": lists})
    weights[:7] = lists.values[:7] = 1
    assert not (
        joined.column("weight").any() or joined.column("frozen").any() or joined.column("lists").values.any()
    )


def test_an_array_that_is_mapped_for_reading_is_not_copied(ds, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((300, 4000)))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    tracemalloc.start()
    joined = ds.join({"embedding": mapped})
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < mapped.nbytes / 10 and joined[7]["embedding"].sum() == 4000


def test_a_cached_column_belongs_to_the_side_and_the_spec_that_it_came_from(tmp_path):
    pixels = np.zeros((50, 64), "float32")
    old, new = (
        sf.convert({"pixels": pixels, "label": np.full(50, n), f"w{n}": np.ones(50)}, tmp_path / str(n))
        for n in (0, 1)
    )
    assert old.join(new.select("w1")).column("label").sum() == 0
    assert old.select("pixels").join(new.select("label", "w1")).column("label").sum() == 50
    words = {
        "steps/word": [[f"{n}.{k}" for k in range(5)] for n in range(20)],
        "steps/x": np.zeros((20, 5, 99)),
    }
    sf.convert(words, tmp_path / "words")
    for buckets in (10, 1000):
        steps = sf.open(tmp_path / "words", {"steps/word": sf.Hashed(buckets)}).steps("steps")
        assert np.array_equal(steps.column("steps/word"), steps.read(slice(None))["steps/word"])


@pytest.mark.parametrize("classes", [3, 100, 1000])
def test_groups_hold_their_rows_in_order(tmp_path, classes):
    labels = np.random.default_rng(0).integers(classes, size=5000)
    groups = sf.convert({"id": np.arange(5000), "label": labels}, tmp_path).groups("label")
    assert list(groups) == np.unique(labels).tolist()
    for label in list(groups)[:: classes // 3]:
        assert ids_of(groups[label].loader(5000)) == np.flatnonzero(labels == label).tolist()


def test_groups_take_memory_for_rows_and_not_for_rows_times_classes(tmp_path):
    ds = sf.convert({"label": np.arange(200_000) // 50}, tmp_path)
    tracemalloc.start()
    groups = ds.groups("label")
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert len(groups) == 4000 and peak < 200_000 * 4000 / 8 / 3


@pytest.mark.parametrize("cut", ["slices", "masks", "slices of a view"])
def test_cutting_and_joining_in_a_loop_keeps_a_view_small(ds, cut):
    view, wanted = ds.join({"extra": np.arange(300)}) if "view" in cut else ds, list(range(300))
    for count in range(60):
        bad, places = 3 * count, np.arange(len(view))
        view = sf.concat(
            [view[places < bad], view[places > bad]] if cut == "masks" else [view[:bad], view[bad + 1 :]]
        )
        del wanted[bad]
    assert len(pickled := pickle.dumps(view)) < 2**20 and ids_of(pickle.loads(pickled).loader(99)) == wanted


def test_no_advice_makes_each_number_of_an_action_a_step(tmp_path):
    narrow, wide = (
        sf.convert([{"a": np.ones((n, width), "float32")} for n in (2, 3)], tmp_path / str(width))
        for width in (2, 4)
    )
    with pytest.raises(sf.SchemaError, match="Pad the narrower") as caught:
        sf.concat([narrow, wide])
    assert "VarLen" not in caught.value.advice


def test_labels_that_cannot_hold_their_new_numbers_are_refused(tmp_path):
    def labelled(folder, classes):
        return sf.convert({"y": np.zeros(1, "int8")}, tmp_path / folder, class_names={"y": classes})

    with pytest.raises(sf.SchemaError, match=r"'y' in .*few.* cannot take its classes' new numbers"):
        sf.concat([labelled("few", ["199"]), labelled("many", list(map(str, range(200))))])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda ds: ds.join(ds[1:].rename({"id": "a"}).select("a")), "300 rows and .* 299"),
        (lambda ds: ds.join({"a": [1, 2]}), "300 rows and 'a' has 2"),
        (lambda ds: ds.join(ds.select("id")), "Both .* have id.*rename"),
        (lambda ds: ds.rename({"id": "who"}), "both be called 'who'"),
        (lambda ds: ds.rename({"ib": "a"}), "No feature 'ib'"),
        (lambda ds: ds.filter(lambda batch: True, "id"), r"shape \(\) for rows 0 to 299 .* shape \(300,\)"),
        (lambda ds: ds.filter(lambda batch: batch["id"], "id"), "gave int64"),
        (lambda ds: ds.filter(lambda batch: batch["id"] > 0, "who"), r"filter\(fn, 'who', 'id'\)"),
        (lambda ds: ds.split(0.5, 0.5, by="who", stratify="who"), "one of them"),
        (lambda ds: ds.split(0.5, 0.5, by=np.arange(300)), "add it first with ds.join"),
        (lambda ds: ds.filter(lambda batch: batch["id"] < 0, "id"), "true for none of the 300 rows"),
        (lambda ds: ds.folds(1), "k must be"),
        (lambda ds: ds.folds(10**9), "too few for"),
        (lambda ds: ds.join({"s": SPARSE}).loader(2, bucket_by="s"), "'s' is no list"),
        (lambda ds: sf.mix([ds], source="id"), "another name"),
        (lambda ds: list(ds.rename({"id": "a"}).records()), "sf.convert"),
    ],
)
def test_bad_uses(ds, use, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        use(ds)


@pytest.mark.parametrize("name", ["who", "list", "id"])
def test_a_split_by_a_value_shares_none(ds, name):
    parts = ds.split(0.6, 0.3, 0.1, by=name, seed=2)
    values = [set(map(str, part.column(name).tolist())) for part in parts]
    assert sum(map(len, values)) == len(set.union(*values))
    assert sorted(row for part in parts for row in part.column("id").tolist()) == list(range(300))
    assert np.allclose(
        [len(part) for part in parts], [180, 90, 30], atol={"who": 18, "list": 75, "id": 1}[name]
    )
    assert ids_of(ds.split(0.6, 0.3, 0.1, by=name, seed=3)[0].loader(99)) != ids_of(parts[0].loader(99))


def test_one_huge_group_leaves_no_part_empty(ds):
    grouped = ds.join({"site": np.minimum(np.arange(300), 2)})
    assert all(
        sorted(map(len, grouped.split(0.8, 0.1, 0.1, by="site", seed=n))) == [1, 1, 298] for n in range(6)
    )


@pytest.mark.parametrize("view", [False, True])
@pytest.mark.parametrize("size", [{"batch_size": 16}, {"global_batch_size": 16}])
def test_a_redrawn_mix_goes_through_each_source(ds, view, size):
    parts = {"big": ds[:250], "small": ds[250:257]}
    parts = {key: part.rename({"who": "name"}) if view else part for key, part in parts.items()}
    mixed = sf.mix(parts, [3, 1], length=100, source="from")
    assert mixed.class_names == {"from": ["big", "small"]}
    loader, seen = mixed.loader(shuffle=True, **size), collections.Counter()
    for epoch in range(7):
        if epoch == 3:
            twin, first = (
                mixed.select("id", "from").loader(shuffle=True, **size),
                next(batches := iter(loader)),
            )
            twin.load_state_dict(loader.state_dict())
            rows = listed([first, *batches])
            assert ids_of(twin) == [row["id"] for row in rows[16:]]
        else:
            rows = listed(loader)
        assert [row["from"] for row in rows] == [int(row["id"] >= 250) for row in rows]
        assert sum(row["from"] for row in rows) == 25 and len(rows) == 100
        seen.update(row["id"] for row in rows)
        for counts in ([seen[n] for n in range(250)], [seen[n] for n in range(250, 257)]):
            assert max(counts) - min(counts) <= 1


def test_naming_the_source_changes_no_order(ds):
    plain, named = (sf.mix([ds[:200], ds[200:]], [1, 2], **extra) for extra in ({}, {"source": "from"}))
    assert ids_of(plain.loader(9, shuffle=True)) == ids_of(named.loader(9, shuffle=True))


def test_classes_that_only_add_are_combined(tmp_path):
    from PIL import Image

    def pictures(name, *classes):
        for label in classes:
            (tmp_path / name / label).mkdir(parents=True)
            Image.new("L", (2, 2)).save(tmp_path / name / label / "a.png")
        return sf.convert(tmp_path / name, tmp_path / f"{name}-data").select("label", "path")

    few, later, between = (
        pictures("a", "cat", "dog"),
        pictures("b", "cat", "dog", "fox"),
        pictures("c", "ant", "cat", "cow", "dog"),
    )
    for more in (later, between):
        for whole in (sf.concat([few, more]), sf.mix([more, few])):
            names = whole.class_names["label"]
            assert names == more.class_names["label"]
            assert all(row["path"].startswith(names[row["label"]]) for row in whole)
    with pytest.raises(sf.SchemaError, match="neither list only adds"):
        sf.concat([later, between])


@pytest.mark.slow
def test_views_stacked_in_a_loop_need_no_depth(ds):
    chain = functools.reduce(
        lambda whole, n: sf.concat([whole, ds[n % 300 : n % 300 + 1]]), range(1, 1500), ds[:1]
    )
    masked = functools.reduce(lambda whole, _: whole[np.ones(300, bool)], range(1500), ds)
    renamed = functools.reduce(
        lambda whole, _: whole.rename({"who": "list", "list": "who"})[:], range(1500), ds
    )
    for view, ids in ((chain, list(range(300)) * 5), (masked, list(range(300))), (renamed, list(range(300)))):
        loader = pickle.loads(pickle.dumps(view)).loader(500)
        assert loader.state_dict()["records"] == len(ids) and ids_of(loader) == ids


@pytest.mark.parametrize("options", [{}, {"stratify": "who"}, {"by": "who"}])
def test_the_state_of_a_split_outlives_an_append(tmp_path, options):
    def loader():
        train = sf.open(tmp_path).split(0.8, 0.2, **options)[0]
        return train.select("id").rename({}).loader(10, shuffle=True)

    write(tmp_path, range(100))
    before = loader()
    next(batches := iter(before))
    state, rest = before.state_dict(), ids_of(batches)
    write(tmp_path, range(100, 150), append=True)
    after = loader()
    after.load_state_dict(state)
    assert ids_of(after) == rest
    assert max(ids_of(after)) >= 100
