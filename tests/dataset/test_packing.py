"""`Dataset.pack`, `Pad`, and the helpers for attention."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._dataset.records import Records


def documents(lengths, folder, **options):
    """Token `i` of document `d` is `d << 16 | i`, and its weight is `d`."""
    lengths = np.array(lengths, np.int64)
    offsets, numbers = np.append(0, lengths.cumsum()), np.repeat(np.arange(len(lengths)), lengths)
    tokens = numbers << 16 | np.arange(offsets[-1]) - offsets[numbers]
    columns = {"tokens": tokens, "weight": numbers.astype("float32")}
    data = {name: sf.RaggedArray(values, offsets) for name, values in columns.items()}
    return sf.convert({**data, "id": np.arange(len(lengths))}, folder, **options), tokens


def check(batch, tokens):
    used = batch["tokens/segment"] > 0
    assert np.array_equal(np.sort(batch["tokens"][used]), tokens)
    assert not batch["tokens"][~used].any() and not batch["tokens/position"][~used].any()
    in_document = batch["tokens"] & 0xFFFF
    in_piece = in_document - np.where(batch["tokens/segment"] == 1, in_document[:, :1], 0)
    assert np.array_equal(batch["tokens/position"][used], in_piece[used])
    changes = np.diff(batch["tokens"] >> 16, prepend=-1) != 0
    assert np.array_equal(batch["tokens/segment"], changes.cumsum(axis=1) * used)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=60).filter(any), st.integers(1, 50), st.booleans())
def test_no_token_is_lost_or_repeated(tmp_path_factory, lengths, length, split):
    ds, tokens = documents(lengths, tmp_path_factory.mktemp("text"))
    length = length if split else max(length, *lengths)
    packed = ds.pack(["tokens", "weight"], length, split=split)
    batch = packed.read(slice(None))
    check(batch, tokens)
    assert np.array_equal(batch["weight"], batch["tokens"] >> 16)
    assert np.array_equal(batch["weight/segment"], batch["tokens/segment"])
    assert list(batch) == list(packed.schema) and "id" not in batch
    assert not split or (batch["tokens/segment"][:-1].all() and len(packed) == -(-len(tokens) // length))
    rows = np.random.default_rng(0).integers(len(packed) or 1, size=min(len(packed), 5))
    assert np.array_equal(packed.read(rows)["tokens"], batch["tokens"][rows])


@pytest.mark.parametrize(("sigma", "arrange"), [(0.5, np.array), (1.0, np.array), (1.0, np.sort)])
def test_log_normal_lengths_fill_their_rows(tmp_path, sigma, arrange):
    lengths = arrange(np.random.default_rng(1).lognormal(np.log(400), sigma, 9000).astype(int).clip(1, 2048))
    ds = sf.convert(
        {"x": sf.RaggedArray(np.ones(lengths.sum(), "uint8"), np.append(0, lengths.cumsum()))}, tmp_path
    )
    assert lengths.sum() / (len(ds.pack("x", 2048)) * 2048) > 0.995


@pytest.mark.slow
@pytest.mark.parametrize("split", [False, True])
def test_shuffled_epochs_on_ranks_beyond_the_buffer(tmp_path, split):
    ds, tokens = documents(np.random.default_rng(2).integers(1, 30, 140_000), tmp_path, shard_bytes="4MB")
    packed = pickle.loads(pickle.dumps(ds.pack("tokens", 32, split=split)))
    ranks = [packed.loader(512, shuffle=True, buffer_bytes="4MiB", rank=n, world_size=2) for n in range(2)]
    batches = [batch for loader in ranks for batch in loader]
    check({name: np.concatenate([batch[name] for batch in batches]) for name in packed.schema}, tokens)


@pytest.mark.slow
def test_global_batches_beyond_the_buffer_read_pools_whole(tmp_path, monkeypatch):
    ds, tokens = documents(np.random.default_rng(2).integers(1, 30, 140_000), tmp_path)
    packed, options = ds.pack("tokens", 32, split=True), {"shuffle": True, "buffer_bytes": "4MiB"}
    fetch, runs = Records.fetch, []

    def counting(rows, ids, *rest):
        runs.append(1 + np.count_nonzero(np.diff(ids) > 16))
        return fetch(rows, ids, *rest)

    monkeypatch.setattr(Records, "fetch", counting)
    alone = list(packed.loader(global_batch_size=96, **options))
    assert sum(runs) < len(ds) / 20
    check({name: np.concatenate([batch[name] for batch in alone]) for name in packed.schema}, tokens)
    for ranks in (2, 32):
        last = packed.loader(
            global_batch_size=96, drop_last=True, rank=ranks - 1, world_size=ranks, **options
        )
        for own, whole in zip(last, alone, strict=False):
            assert (own["tokens"] == whole["tokens"][-96 // ranks :]).all()


def test_the_seed_decides_and_the_plan_is_cached(tmp_path, monkeypatch, cache_folder):
    ds, _ = documents(range(1, 200), tmp_path)
    one, other = (ds.pack("tokens", 512, seed=seed) for seed in (0, 1))
    rows = [{frozenset(row) for row in (packed.column("tokens") >> 16).tolist()} for packed in (one, other)]
    assert len(rows[0] & rows[1]) < len(one) / 2
    with pytest.raises(ValueError, match="another split, slice or view"):
        other.loader(2).load_state_dict(one.loader(2).state_dict())
    expected, fetched, fetch = one.column("tokens"), [], Records.fetch
    monkeypatch.setattr(
        Records, "fetch", lambda self, ids, *rest: fetched.extend(ids) or fetch(self, ids, *rest)
    )
    assert len(ds.pack("tokens", 512)) == len(one) and len(ds.pack("tokens", 300)) > len(one)
    assert set(fetched) == {0}
    for plan in cache_folder.rglob("*.plan"):
        data = bytearray(plan.read_bytes())
        data[len(data) // 2] ^= 1
        plan.write_bytes(data)
    assert np.array_equal(ds.pack("tokens", 512).column("tokens"), expected)


def test_packs_mix_by_tokens(tmp_path):
    short, _ = documents([4] * 400, tmp_path / "short")
    long, _ = documents([32] * 50, tmp_path / "long")
    mixed = sf.mix([ds.pack("tokens", 64) for ds in (short, long)], [3, 1], source="from", redraw=True)
    (batch,) = mixed.select("from", "tokens/segment").loader(999, shuffle=True)
    assert np.array_equal(batch["tokens/segment"].max(axis=1), np.where(batch["from"], 2, 16))
    assert np.bincount(batch["from"]).tolist() == [75, 25]


def sorted_packs(folder, **options):
    """Three sources of 6,000 rows, whose tokens are 1, 2 and 3."""
    lengths = np.random.default_rng(0).integers(1, 32, 12_000)
    offsets = np.concatenate([[0], lengths.cumsum()])
    for token in (1, 2, 3):
        sf.convert(
            {"t": sf.RaggedArray(np.full(offsets[-1], token), offsets)}, f"{folder}/{token}", overwrite=True
        )
    return [sf.open(f"{folder}/{token}", **options).pack("t", 32, split=True) for token in (1, 2, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("size", ["batch_size", "global_batch_size"])
@pytest.mark.parametrize(
    "combine",
    [sf.concat, sf.mix, lambda parts: sf.mix(parts, [3, 2, 1], length=9000, redraw=True)],
    ids=["concat", "mix", "redrawn"],
)
def test_every_batch_beyond_the_buffer_samples_all_the_packed_sources(tmp_path, combine, size):
    loader = combine(sorted_packs(tmp_path)).loader(
        **{size: 32}, shuffle=True, drop_last=True, buffer_bytes="1MiB"
    )
    counts = np.array([np.bincount(batch["t"][:, 0], minlength=4)[1:] for batch in loader])
    shares = counts.mean(0) / 32
    assert (counts.var(0) / (32 * shares * (1 - shares))).mean() < 1.2


def test_an_order_that_scatters_remote_packed_rows_says_so(tmp_path):
    parts, options = sorted_packs(f"memory://{tmp_path.name}"), {"shuffle": True, "buffer_bytes": "2MiB"}
    sf.mix(parts).loader(32, **options)
    sf.mix(parts).loader(global_batch_size=32, drop_last=True, **options)
    with pytest.warns(sf.ShardfeedWarning, match="a few at a time"):
        sf.concat(parts).loader(32, **options)


@pytest.mark.parametrize("split", [False, True])
def test_each_feature_has_its_own_padding(tmp_path, split):
    ds, _ = documents([3, 2], tmp_path)
    (row,) = ds.pack(["tokens", "weight"], 8, split=split, pad={"tokens": -100})
    assert row["tokens"][5:].tolist() == [-100] * 3 and row["weight"][5:].tolist() == [0] * 3
    assert row["tokens/segment"][5:].tolist() == [0] * 3


def test_a_padding_widens_integers_or_is_refused(tmp_path):
    ds = sf.convert({"tokens": [np.full(n, 65535, "uint16") for n in (1, 2)]}, tmp_path)
    packed = ds.pack("tokens", 4, pad={"tokens": -100})
    assert packed[0]["tokens"].tolist() == [65535, 65535, 65535, -100]
    assert packed[0]["tokens"].dtype == packed.schema["tokens"].dtype == "int32"
    assert ds.pack("tokens", 4, pad={"tokens": 7})[0]["tokens"].dtype == "uint16"
    with pytest.raises(sf.SchemaError, match=r"uint16, so it cannot be padded with 0\.5"):
        ds.pack("tokens", 4, pad={"tokens": 0.5})
    with pytest.raises(ValueError, match="pad maps some of the packed features"):
        ds.pack("tokens", 4, pad={"labels": 0})
    with pytest.raises(ValueError, match="must be one number"):
        ds.pack("tokens", 4, pad={"tokens": "0"})


def test_truncating_drops_only_the_ends_of_long_records(tmp_path):
    ds, tokens = documents([3, 300, 5, 8, 9, 0], tmp_path)
    batch = ds.pack(["tokens", "weight"], 8, truncate=True).read(slice(None))
    check(batch, tokens[tokens & 0xFFFF < 8])
    assert len(batch["tokens"]) == 4
    with pytest.raises(ValueError, match="Pass one of them"):
        ds.pack("tokens", 8, truncate=True, split=True)


def test_bad_uses(tmp_path):
    ds, _ = documents([3, 9, 2], tmp_path)
    with pytest.raises(sf.SchemaError, match=r"Row 1 of .* 9 values of 'tokens'.* split=True"):
        ds.pack("tokens", 8)
    with pytest.raises(sf.SchemaError, match=r"row 2 of .* 'tokens' has 2 values and 'other' has 1"):
        ds.join({"other": [[1] * 3, [1] * 9, [1]]}).pack(["tokens", "other"], 9)
    with pytest.raises(sf.SchemaError, match="0 records, and no value of 'tokens' to pack"):
        ds[:0].pack("tokens", 8)
    with pytest.raises(sf.SchemaError, match="not a list of numbers"):
        ds.pack("id", 8)


def test_the_helpers_for_attention():
    segment = [[1, 1, 2, 0], [1, 1, 1, 1]]
    assert T.cumulative_lengths(segment).tolist() == [0, 2, 3, 4, 8]
    assert T.attention_mask(segment)[0].astype(int).tolist() == [
        [1, 0, 0, 0],
        [1, 1, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 0, 1],
    ]
    assert T.attention_mask(segment, causal=False).sum(axis=(1, 2)).tolist() == [6, 16]


def test_padding_on_the_left_to_a_multiple_with_a_mask():
    (pad,) = T.from_json(T.to_json(T.Pad("x", left=True, multiple=4, mask=True, value=-1)))
    batch = pad({"x": [[1, 2, 3], [], [4]]})
    assert batch["x"].tolist() == [[-1, 1, 2, 3], [-1] * 4, [-1, -1, -1, 4]]
    assert np.array_equal(batch["x/mask"], batch["x"] > 0)
    batch = T.Pad("x", 2, truncate=True, left=True, mask=True)({"x": [[1, 2, 3], [4]]})
    assert (batch["x"].tolist(), batch["x/mask"].tolist()) == (
        [[1, 2], [0, 4]],
        [[True, True], [False, True]],
    )
