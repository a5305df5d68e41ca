"""A mix or a sample goes on through its records from epoch to epoch, whatever is made of it."""

import collections
import pickle

import numpy as np
import pytest
from framing import ids_of

import shardfeed as sf
from shardfeed import transforms as T


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    ids = np.arange(1, 1001)
    tokens = [np.full(1 + n * n % 23, n) for n in ids]
    return sf.convert({"id": ids, "label": ids % 4, "tokens": tokens}, tmp_path_factory.mktemp("records"))


def epochs(loader, count):
    return [ids_of(loader) for _ in range(count)]


def tally(ds, count):
    return collections.Counter(n for epoch in epochs(ds.loader(200, shuffle=True), count) for n in epoch)


@pytest.mark.parametrize("weights", [None, [5, 4, 1], [0.61, 0.33, 0.06]])
def test_each_epoch_of_the_default_length_holds_every_record_and_none_is_favoured(ds, weights):
    parts = [ds[:500], ds[500:920], ds[920:]]
    mixed = sf.mix(parts, weights)
    served = epochs(mixed.loader(100, shuffle=True), 12)
    assert all(len(epoch) == len(mixed) and len(set(epoch)) == 1000 for epoch in served)
    counts = np.bincount(np.concatenate(served))[1:]
    assert all(np.ptp(own) <= 1 for own in np.split(counts, [500, 920]))


def test_a_light_source_gets_its_share_in_the_long_run(ds):
    shares = np.array([0.9, 0.086, 0.004, 0.004, 0.006])
    mixed = sf.mix([ds[n * 200 : n * 200 + 200] for n in range(5)], shares, length=50)
    served = epochs(mixed.loader(50), 100)
    assert {len(epoch) for epoch in served} == {50}
    assert np.allclose(np.bincount((np.concatenate(served) - 1) // 200), shares * 5000, atol=1)


def test_without_redraw_every_epoch_has_the_same_subset(ds):
    mixed = sf.mix([ds[:900], ds[900:]], length=100, redraw=False)
    first, second = epochs(mixed.loader(16, shuffle=True), 2)
    assert first != second and sorted(first) == sorted(second) == sorted(mixed.column("id"))
    assert set(tally(mixed.filter(lambda batch: batch["label"] > 0, "label"), 2)) == {
        n for n in first if n % 4
    }


SHORT = {
    "mix": lambda ds: sf.mix([ds[:700], ds[700:]], length=200),
    "renamed": lambda ds: sf.mix({"a": ds[:700], "b": ds[700:]}, length=200, source="s").rename(
        {"s": "from"}
    ),
    "mix of mixes": lambda ds: sf.mix(
        [sf.mix([ds[:300], ds[300:700]], length=50), ds[700:]], [2, 1], length=200
    ),
    "concat": lambda ds: sf.concat([sf.mix([ds[:400], ds[400:900]], length=150), ds[900:]]),
    "sample": lambda ds: ds.sample(1 + np.arange(1000) % 2, length=200),
}
each_short = pytest.mark.parametrize("kind", SHORT)


@each_short
def test_short_epochs_reach_every_record_also_through_a_filter_groups_and_steps(ds, kind):
    rows = pickle.loads(pickle.dumps(SHORT[kind](ds)))
    assert len(tally(rows, 25)) == 1000
    filtered = rows.filter(lambda batch: batch["label"] > 0, "label")
    assert abs(len(filtered) / len(rows) - 0.75) < 0.1 and filtered.schema == rows.schema
    assert set(tally(filtered, 25)) == {n for n in range(1, 1001) if n % 4}
    assert set(tally(rows.groups("label")[2], 25)) == set(range(2, 1001, 4))
    assert len(tally(rows.steps(["tokens"]).select("id"), 25)) == 1000


def test_a_filter_sees_the_source_and_keeps_it(ds):
    mixed = sf.mix({"a": ds[:700], "b": ds[700:]}, length=200, source="from")
    second = mixed.filter(lambda batch: batch["from"] == 1, "from")
    assert len(second) == 100 and second.class_names == {"from": ["a", "b"]} and second.column("from").all()
    assert set(tally(second, 3)) == set(range(701, 1001))


def test_a_pack_of_a_mix_keeps_the_weights_and_reaches_every_record(ds):
    mixed = sf.mix([ds[:800], ds[800:]], length=200)
    loader = mixed.pack("tokens", 64).loader(8, shuffle=True)
    batches = [batch for _ in range(16) for batch in loader]
    starts = np.concatenate(
        [b["tokens"][(b["tokens/position"] == 0) & (b["tokens/segment"] > 0)] for b in batches]
    )
    assert len(set(starts.tolist())) == 1000 and abs((starts > 800).mean() - 0.5) < 0.02


@each_short
@pytest.mark.parametrize("size", [{"batch_size": 8}, {"batch_tokens": 120}])
def test_buckets_follow_the_draws_with_one_length_on_all_ranks(ds, kind, size):
    rows = SHORT[kind](ds)
    plain = rows.loader(50, shuffle=True)

    def bucketed(rank):
        return rows.loader(**size, bucket_by="tokens", shuffle=True, rank=rank, world_size=2)

    ranks = [bucketed(0), bucketed(1)]
    for _ in range(4):
        served = [list(loader) for loader in ranks]
        assert len(served[0]) == len(served[1]) == len(ranks[0])
        assert sorted(ids_of(served[0] + served[1])) == sorted(ids_of(plain))
        assert "batch_size" in size or all(len(b["id"]) * b["tokens"].lengths.max() <= 120 for b in served[0])
    next(batches := iter(ranks[0]))
    (resumed := bucketed(0)).load_state_dict(ranks[0].state_dict())
    assert ids_of(resumed) == ids_of(batches)


def test_few_shapes_of_tokens_take_a_whole_mix(ds):
    options = {"batch_tokens": 120, "bucket_by": "tokens", "max_shapes": 5, "transform": T.Pad("tokens")}
    batches = list(sf.mix([ds[:700], ds[700:]]).loader(**options))
    assert len({batch["tokens"].shape for batch in batches}) <= 5 and len(set(ids_of(batches))) == 1000


def test_converting_and_joining_take_a_mix_that_holds_every_record(ds, tmp_path):
    mixed = sf.mix([ds[:700], ds[700:]])
    assert ids_of(sf.convert(mixed, tmp_path).loader(99)) == ids_of(mixed.loader(99))
    assert list(mixed.records()) == list(sf.open(tmp_path).records())
    joined = mixed.join({"twice": 2 * mixed.column("id")}).loader(500, shuffle=True)
    assert all(np.array_equal(batch["twice"], 2 * batch["id"]) for _ in range(2) for batch in joined)


@each_short
def test_nothing_freezes_a_short_epoch_unasked(ds, tmp_path, kind):
    rows = SHORT[kind](ds)
    for use in (lambda one: sf.convert(one, tmp_path), lambda one: one.join({"w": np.ones(len(rows))})):
        with pytest.raises(sf.ShardfeedError, match=r"would lose all that the first lacks.*ds\[:\]"):
            use(rows)
        assert np.array_equal(use(rows[:]).column("id"), rows.column("id"))
    assert set(tally(rows[:50], 3)) == set(rows.column("id")[:50].tolist())


@each_short
@pytest.mark.parametrize("size", ["batch_size", "global_batch_size"])
def test_a_state_resumes_a_later_epoch_beyond_the_buffer(ds, kind, size):
    one, other = (SHORT[kind](ds).loader(**{size: 10}, shuffle=True, buffer_bytes=8192) for _ in range(2))
    one.set_epoch(7)
    next(batches := iter(one))
    other.load_state_dict(one.state_dict())
    assert ids_of(other) == ids_of(batches) and ids_of(other) == ids_of(one)


@pytest.mark.slow
@pytest.mark.parametrize("redraw", [False, True])
def test_a_mix_that_grows_in_a_loop_pickles(ds, redraw):
    mixed = ds[:10]
    for number in range(10, 250):
        mixed = sf.mix([mixed, ds[number : number + 1]], [len(mixed), 1], redraw=redraw)
    assert sorted(pickle.loads(pickle.dumps(mixed)).column("id").tolist()) == list(range(1, 251))


def test_a_sample_follows_its_weights_anew_in_each_epoch(ds):
    sampled = ds.sample("label", length=600)
    first, second = epochs(sampled.loader(100, shuffle=True), 2)
    assert len(first) == len(sampled) == 600 and sorted(first) != sorted(second)
    counts = np.bincount(list(tally(sampled, 50).elements()), minlength=1001)[1:]
    assert np.allclose(counts, ds.column("label") * 20, atol=4) and not counts[3::4].any()
    assert abs(sampled.column("id")[:100].mean() - 500) < 100  # Its first rows are a fair sample too.
    assert not np.array_equal(sampled.column("id"), ds.sample("label", length=600, seed=1).column("id"))
    assert sorted(ds.sample(np.ones(1000)).column("id")) == list(range(1, 1001))


def test_the_parts_of_a_sample_keep_its_weights(ds):
    train, val = (tally(part, 20) for part in ds.sample("label").split(0.8, 0.2))
    assert not train.keys() & val.keys() and len(train) + len(val) == 750
    assert np.allclose(
        np.bincount(np.array(list(val.elements())) % 4) / 4000, [0, 1 / 6, 2 / 6, 3 / 6], atol=0.06
    )


def test_two_samples_share_no_cached_column(tmp_path):
    ds = sf.convert({"id": np.arange(100), "pad": np.ones((100, 99))}, tmp_path)
    assert (
        ds.sample(np.arange(100) < 50)[:].column("id").max()
        < 50
        <= ds.sample(np.arange(100) >= 50)[:].column("id").min()
    )


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda ds: ds.sample([1, 2]), r"each of the 1,000 rows .* shape \(2,\)"),
        (lambda ds: ds.sample("tokens"), "'tokens' should be one number"),
        (lambda ds: ds.sample("lable"), "Did you mean 'label'"),
        (lambda ds: ds.sample(np.arange(1000) - 1), r"-1\.0 in row 0 .* not negative"),
        (lambda ds: ds.sample(np.full(1000, np.nan)), "nan in row 0"),
        (lambda ds: ds.sample(np.zeros(1000)), "nothing to draw"),
        (lambda ds: ds.sample("label", length=0), "length must be"),
        (lambda ds: ds.sample("label").pack("tokens", 64), r"pack ds\[:\]"),
        (lambda ds: sf.mix([ds], length=0), "length must be"),
        (lambda ds: sf.mix([ds, ds[:0]]), "weight of 0"),
    ],
)
def test_bad_uses(ds, use, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        use(ds)
