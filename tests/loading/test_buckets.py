"""`bucket_by`, `batch_tokens` and `max_shapes`."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf
from shardfeed import transforms as T

LENGTHS = np.random.default_rng(0).lognormal(np.log(100), 1, 6000).astype(int).clip(0, 512)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    tokens = sf.RaggedArray(np.repeat(np.arange(len(LENGTHS)), LENGTHS), np.append(0, LENGTHS.cumsum()))
    return sf.convert({"id": np.arange(len(LENGTHS)), "tokens": tokens}, tmp_path_factory.mktemp("text"))


def loaders(ds, ranks, **options):
    options = {"shuffle": True, "bucket_by": "tokens", "threads": 1, **options}
    return [ds.loader(rank=rank, world_size=ranks, **options) for rank in range(ranks)]


def steps_of(loaders, count=None):
    ranks = [[batch["id"].tolist() for batch in itertools.islice(loader, count)] for loader in loaders]
    return list(zip(*ranks, strict=True))


def flat(steps):
    return [row for step in steps for batch in step for row in batch]


@pytest.mark.parametrize("buffer_bytes", ["256MiB", "256KiB"])
@pytest.mark.parametrize("ranks", [1, 3])
def test_batches_by_tokens(ds, ranks, buffer_bytes):
    group = loaders(ds, ranks, batch_tokens=2048, buffer_bytes=buffer_bytes)
    first, second = steps_of(group), steps_of(group)
    for steps in (first, second):
        assert sorted(flat(steps)) == list(range(len(ds)))
        assert {len(steps)} == {len(loader) for loader in group}
        longest = np.array([[LENGTHS[batch].max() for batch in step] for step in steps])
        padded = longest * [list(map(len, step)) for step in steps]
        assert padded.max() <= 2048 and padded.mean() > 0.85 * 2048
        assert LENGTHS.sum() > 0.95 * padded.sum()
        assert longest.min(axis=1).sum() > 0.97 * longest.max(axis=1).sum()
        assert abs(np.corrcoef(np.arange(len(steps)), longest[:, 0])[0, 1]) < 0.5
    before, after = ({frozenset(batch) for step in steps for batch in step} for steps in (first, second))
    assert len(before & after) < len(before) / 10


def test_values_belong_to_their_rows(ds):
    for batch in loaders(ds, 1, batch_size=32, buffer_bytes="256KiB")[0]:
        assert batch["tokens"].tolist() == [[row] * LENGTHS[row] for row in batch["id"]]


@settings(max_examples=25)
@given(
    st.integers(40, 400), st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6)), max_size=3), st.booleans()
)
def test_any_resizes_serve_every_row_once(ds, rows, stints, by_tokens):
    part, served, state = ds[:rows], [], None
    size = {"batch_tokens": 1100} if by_tokens else {"batch_size": 5}
    for ranks, count in [*stints, (1, None)]:
        group = loaders(part, ranks, **size)
        try:
            for loader in group if state else ():
                loader.load_state_dict(state)
        except ValueError as error:
            assert "without any" in str(error) and rows - len(served) < ranks
            continue
        steps = steps_of(group, count)
        assert all(batch for step in steps for batch in step)
        served += flat(steps)
        (text,) = {json.dumps(loader.state_dict()) for loader in group}
        assert len(text) < 1024
        if (state := json.loads(text))["epoch"]:
            break
    assert sorted(served) == list(range(rows))


def test_a_resume_gives_the_same_batches(ds):
    before, after = loaders(ds, 2, batch_tokens=1024), loaders(ds, 2, batch_tokens=1024)
    expected = steps_of(loaders(ds, 2, batch_tokens=1024))
    steps_of(before, 77)
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert steps_of(after) == expected[77:]


@pytest.mark.parametrize(
    "case", json.loads((Path(__file__).parents[1] / "samples/2/buckets.json").read_text())
)
def test_stored_states_give_their_batches(tmp_path, case):
    ds = sf.convert({"tokens": [np.full(1 + n * n % 11, n) for n in range(40)]}, tmp_path)
    loader = loaders(ds, 2, transform=T.Pad("tokens"), x="tokens", **case["options"])[1]
    loader.load_state_dict(case["state"])
    assert [[batch.shape[1], batch[:, 0].tolist()] for batch in loader] == case["rest"]


def test_global_batches_are_the_same_on_any_world_size(ds):
    one, four = (steps_of(loaders(ds, ranks, global_batch_size=32)) for ranks in (1, 4))
    assert [flat([step]) for step in one] == [flat([step]) for step in four]


def test_drop_last_keeps_whole_batches_and_drops_other_rows_each_time(ds):
    group = loaders(ds, 2, batch_size=64, drop_last=True)
    first, second = steps_of(group), steps_of(group)
    assert len(first) == len(group[0]) == len(ds) // 128
    assert {len(batch) for step in first for batch in step} == {64}
    assert len(set(flat(first)) | set(flat(second))) > len(ds) - 10


@pytest.mark.parametrize("size", [{"batch_tokens": 2048}, {"batch_size": 16}])
def test_max_shapes(ds, size):
    pad = T.Pad("tokens", value=-1)
    for loader in loaders(ds, 3, max_shapes=7, transform=pad, **size):
        batches = [batch["tokens"] for _ in range(2) for batch in loader]
        assert 5 <= len({batch.shape for batch in batches}) <= 7
        assert sum((batch >= 0).sum() for batch in batches) > 0.7 * sum(batch.size for batch in batches)
        assert max(batch.size for batch in batches) <= size.get("batch_tokens", 16 * 512)


def test_only_x_is_read_and_an_empty_dataset_is_refused(ds):
    assert sum(map(len, ds.loader(batch_tokens=999, bucket_by="tokens", x="id"))) == len(ds)
    with pytest.raises(sf.ShardfeedError, match="no records"):
        ds[:0].loader(batch_tokens=999, bucket_by="tokens", shuffle=True)


@pytest.mark.parametrize("limit", [2**40, 2**63 - 1, 10**30])
def test_a_limit_that_is_none_at_all_gives_one_step_that_resumes(ds, limit):
    group = loaders(ds[:41], 3, batch_tokens=limit)
    (step,) = steps_of(group)
    assert sorted(flat([step])) == list(range(41))
    group[0].load_state_dict(json.loads(json.dumps(group[1].state_dict())))
    assert group[0].epoch == 1


@pytest.mark.parametrize("size", [{"batch_size": 1}, {"batch_tokens": 600}, {"global_batch_size": 4}])
@pytest.mark.parametrize("rows", [3, 41])
def test_unequal_steps_serve_any_number_of_rows_once(ds, size, rows):
    group = loaders(ds[:rows], 4, equal_steps=False, **size)
    served = [[batch["id"].tolist() for batch in loader] for loader in group]
    assert sorted(row for batches in served for batch in batches for row in batch) == list(range(rows))
    assert list(map(len, served)) == list(map(len, group))
    assert all(map(all, served)) and len(served[0]) - len(served[-1]) in (0, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_tokens": 500, "bucket_by": "tokens"}, rf"Row {(LENGTHS > 500).argmax()} of .* at least 512"),
        ({"batch_tokens": 500}, "bucket_by"),
        ({"batch_size": 4, "bucket_by": "id"}, "no length"),
        ({"batch_size": 4, "bucket_by": "token"}, "Did you mean 'tokens'"),
        ({"batch_size": 4, "bucket_by": "tokens", "max_shapes": 5}, "T.Pad"),
        ({"batch_size": 4, "bucket_by": "tokens", "max_shapes": 2}, "at least 3"),
    ],
)
def test_bad_uses(ds, options, message):
    with pytest.raises(sf.ShardfeedError, match=message):
        ds.loader(**options)
