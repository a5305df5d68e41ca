import contextlib
import copy
import gc
import itertools
import json
import os
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from servers import WebServer

import shardfeed as sf

RECORDS = 37
MATRIX = scipy.sparse.csr_matrix(np.random.default_rng(0).integers(0, 8, (RECORDS, 6)) // 6, dtype="float32")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork"),
]


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    ids = np.arange(RECORDS)
    columns = {
        "id": ids,
        "exact": ids / 3,
        "wide": ids + 2**40,
        "name": np.array([f"n{i}" for i in ids]),
        "matrix": MATRIX,
    }
    return sf.convert(columns, tmp_path_factory.mktemp("data") / "ds")


def shuffled(ds, **options):
    return ds.loader(4, shuffle=True, x="id", **options)


def epoch(batches):
    return [batch.tolist() for batch in batches]


@pytest.fixture(autouse=True)
def collect_iterators():
    """The collector waits 5 s for each worker of an iterator in a cycle. Left to pile up, they stall it for minutes."""
    yield
    gc.collect()


def data_loader(torch, batches, workers, method="fork", **options):
    context = method if workers else None
    return torch.utils.data.DataLoader(
        batches, batch_size=None, num_workers=workers, multiprocessing_context=context, **options
    )


@contextlib.contextmanager
def worker_raises(kind, match):
    """The error's frames hold the DataLoader's iterator. If the collector ends that, it waits 5 s for each worker."""
    with pytest.raises(kind, match=match) as caught:
        yield
    traceback.clear_frames(caught.tb)


def test_types_and_values(torch, ds):
    batches = ds.loader(RECORDS).torch()
    (batch,) = batches
    assert len(batches) == 1
    assert (batch["exact"].dtype, batch["wide"].dtype) == (torch.float64, torch.int64)
    for name in ("id", "exact", "wide", "name"):
        assert list(batch[name]) == ds.read(range(RECORDS))[name].tolist()
    assert batch["matrix"].is_sparse
    assert batch["matrix"].to_dense().tolist() == MATRIX.toarray().tolist()


def test_memory_is_shared_wherever_torch_can_use_it(torch, ds):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    made = {}

    def change(batch, rng):
        values = batch["id"]
        made.update(
            plain=values,
            half=values.astype(ml_dtypes.bfloat16),
            flipped=values[::-1],
            swapped=values.astype(">i8"),
            frozen=np.broadcast_to(values, (2, RECORDS)),
        )
        return made

    (batch,) = ds.loader(RECORDS, transform=change).torch()
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        n: a.tolist() for n, a in made.items()
    }
    assert batch["half"].dtype == torch.bfloat16
    assert [name for name in made if batch[name].data_ptr() == made[name].ctypes.data] == ["plain", "half"]


@pytest.mark.parametrize("workers", [0, 1])
def test_ragged_rows_and_sparse_ones_with_and_without_workers(torch, ds, tmp_path, workers):
    records = [{"tokens": np.arange(n), "grid": np.ones((n, n + 1))} for n in (2, 1, 3)]
    (batch,) = data_loader(torch, sf.convert(records, tmp_path / "ragged").loader(3).torch(), workers)
    assert batch["tokens"].offsets().tolist() == [0, 2, 3, 6]
    assert batch["tokens"].values().tolist() == [0, 1, 0, 0, 1, 2]
    assert [grid.shape for grid in batch["grid"]] == [(2, 3), (1, 2), (3, 4)]
    (batch,) = data_loader(torch, ds.loader(RECORDS).torch(), workers)
    assert batch["matrix"].to_dense().tolist() == MATRIX.toarray().tolist()
    assert batch["name"][:2] == ["n0", "n1"]


def test_device_and_pinning(torch, ds):
    x, y = next(iter(ds.loader(4, x=["id", "name"], y="exact").torch(device="meta")))
    assert (x["id"].device.type, y.device.type, x["name"][0]) == ("meta", "meta", "n0")
    with pytest.raises(sf.ShardfeedError, match="device must name"):
        shuffled(ds).torch(device="graphics")
    with worker_raises(Exception, match="workers cannot pin memory or use a device"):
        list(data_loader(torch, shuffled(ds).torch(device="meta"), 1))
    if torch.cuda.is_available():
        assert all(batch.is_pinned() for batch in shuffled(ds).torch(pin_memory=True))
    else:
        assert epoch(shuffled(ds).torch(pin_memory=True)) == epoch(shuffled(ds))


@pytest.mark.parametrize(
    ("workers", "method", "persistent"),
    [(0, None, False), (1, "fork", False), (3, "fork", False), (3, "fork", True), (2, "spawn", True)],
)
def test_a_data_loader_gives_the_loaders_own_batches(torch, ds, workers, method, persistent):
    plain, loader = shuffled(ds, buffer_bytes=2048), shuffled(ds, buffer_bytes=2048)
    batches = data_loader(torch, loader.torch(), workers, method, persistent_workers=persistent)
    assert len(batches) == len(plain)
    for number in range(3):
        assert loader.epoch == number
        torch.manual_seed(0)  # Every pass's workers then get the same seeds.
        assert epoch(batches) == epoch(plain)
    assert loader.state_dict() == plain.state_dict()

    assert next(iter(batches)).tolist() == next(iter(plain)).tolist()
    state = plain.state_dict()
    assert epoch(batches) == epoch(plain)

    for each in (loader, plain):
        each.load_state_dict(state)
    assert epoch(batches) + epoch(batches) == epoch(plain) + epoch(plain)
    for each in (loader, plain):
        each.set_epoch(9)
    assert epoch(batches) == epoch(plain)
    assert epoch(loader) == epoch(plain)
    assert epoch(batches) == epoch(plain)


def test_the_number_of_workers_may_change_and_exceed_the_batches(torch, ds):
    plain, batches = shuffled(ds[:6]), shuffled(ds[:6]).torch()
    for workers in (1, 3, 0, 2):
        assert epoch(data_loader(torch, batches, workers)) == epoch(plain)


@pytest.mark.parametrize("persistent", [False, True])
def test_the_state_counts_what_the_loop_got_from_the_workers(torch, ds, persistent):
    plain, loader = shuffled(ds[:14]), shuffled(ds[:14])
    batches = data_loader(torch, loader.torch(), 2, persistent_workers=persistent)
    for _ in range(2):
        assert [loader.state_dict() for _ in batches] == [plain.state_dict() for _ in plain]


@pytest.mark.parametrize(("method", "persistent"), [("fork", False), ("fork", True), ("spawn", False)])
@pytest.mark.parametrize("taken", [3, 9])
def test_a_state_taken_after_a_break_is_exact(torch, ds, method, persistent, taken):
    plain, loader = shuffled(ds), shuffled(ds)
    batches = data_loader(
        torch, loader.torch(), 1 if method == "spawn" else 2, method, persistent_workers=persistent
    )
    assert epoch(itertools.islice(batches, taken)) == epoch(itertools.islice(plain, taken))
    del batches
    assert loader.state_dict() == plain.state_dict()


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("wrapped", [False, True])
def test_workers_use_up_only_what_the_loop_got_and_finish_a_resumed_epoch(torch, ds, persistent, wrapped):
    plain, loader = shuffled(ds), shuffled(ds)
    wanted = epoch(plain) + epoch(plain)
    loader.set_epoch(0, step=3)
    dataset = wrapping(torch, lambda _: (batch for batch in loader)) if wrapped else loader.torch()
    batches = data_loader(torch, dataset, 2, persistent_workers=persistent)
    iter(batches)
    kept = iter(batches)
    peeked = next(iter(batches)).tolist()
    del kept
    assert [peeked, *epoch(batches), *epoch(batches)] == wanted[3:]
    assert loader.state_dict() == plain.state_dict()


def test_a_state_is_refused_where_the_loop_may_have_other_batches(torch, ds):
    def rows(_):
        return (row for batch in loader for row in batch)

    for number, options in enumerate([{"in_order": False}, {}]):
        loader = shuffled(ds)
        batches = iter(data_loader(torch, wrapping(torch, rows) if number else loader.torch(), 2, **options))
        next(batches)
        with pytest.raises(sf.ShardfeedError, match=r"cannot tell how many.*loader\.torch\(\)"):
            loader.state_dict()
        list(batches)
        assert loader.state_dict() == shuffled(ds).state_dict() | {"epoch": 1}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_is_exact_behind_ray_trains_read_ahead(torch, ds, workers):
    from ray.train.torch.train_loop_utils import _WrappedDataLoader  # What prepare_data_loader returns.

    plain, loader = shuffled(ds[:14]), shuffled(ds[:14])
    batches = _WrappedDataLoader(data_loader(torch, loader.torch(), workers), torch.device("cpu"), False)
    iter(batches)
    for _ in range(2):
        got = [(batch.tolist(), loader.state_dict()) for batch in batches]
        assert got == [(batch.tolist(), plain.state_dict()) for batch in plain]


def test_a_dataset_that_goes_round_its_loader_gets_each_epoch_in_turn(torch, ds):
    plain, loader = shuffled(ds), shuffled(ds)
    endless = wrapping(torch, lambda _: (batch for _ in itertools.count() for batch in loader))
    wanted = epoch(plain) + epoch(plain) + epoch(plain)
    assert epoch(itertools.islice(data_loader(torch, endless, 2), len(wanted))) == wanted


def test_a_stateful_data_loader_that_was_saved_after_its_loop_goes_on_with_the_next_epoch(torch, ds):
    from torchdata.stateful_dataloader import StatefulDataLoader

    plain = shuffled(ds)
    before, after = (
        StatefulDataLoader(shuffled(ds).torch(), batch_size=None, num_workers=2) for _ in range(2)
    )
    served = epoch(before) + epoch(before)
    after.load_state_dict(before.state_dict())
    assert served + epoch(after) + epoch(after) == [batch for _ in range(4) for batch in epoch(plain)]


def test_the_stored_states_of_a_worker_and_of_an_iterator(torch):
    samples = Path(__file__).parents[1] / "samples"
    stored, ds = json.loads((samples / "2/torch.json").read_text()), sf.open(samples / "1/plain")

    def load(_):
        torch.utils.data.get_worker_info().dataset.load_state_dict(stored["worker"])

    assert epoch(data_loader(torch, shuffled(ds).torch(), 3, worker_init_fn=load)) == stored["rest"]
    ended = iter(shuffled(ds).torch())
    with pytest.raises(sf.ShardfeedError, match="Upgrade"):
        ended.load_state_dict(stored["iterator"] | {"format_version": 2})
    ended.load_state_dict(stored["iterator"])
    assert list(ended) == []


def test_a_copy_goes_its_own_way(torch, ds):
    batches, first = shuffled(ds).torch(), epoch(shuffled(ds))
    twin = copy.deepcopy(batches)
    assert epoch(data_loader(torch, batches, 1)) == epoch(data_loader(torch, twin, 1)) == first


def test_errors_reach_the_caller(torch, ds):
    def fail(batch, rng):
        raise sf.SchemaError("no good")

    for workers in (0, 1):
        with worker_raises(sf.SchemaError, match="no good"):
            list(data_loader(torch, shuffled(ds, transform=fail).torch(), workers))


def test_nothing_is_left_behind(torch, ds, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dataset = shuffled(ds).torch(device="cpu")
    next(iter(dataset))
    assert not [thread for thread in threading.enumerate() if thread.name == "shardfeed"]
    batches = iter(data_loader(torch, dataset, 1))
    next(batches)
    assert list(tmp_path.glob("shardfeed-*/*"))
    del batches
    gc.collect()  # A wait that timed out on a busy machine leaves the iterator in a cycle.
    assert not list(tmp_path.glob("shardfeed-*/*"))
    del dataset
    gc.collect()
    assert not list(tmp_path.glob("shardfeed-*"))


def test_lists_and_dicts_from_a_transform_become_tensors_on_the_device(torch, ds):
    def targets(batch, rng):
        boxes = [np.ones((i + 1, 4), "float32") for i in batch["id"]]
        return {"boxes": boxes, "targets": [{"boxes": b, "name": "cat", "more": [b, b[0]]} for b in boxes]}

    batch = next(iter(ds.loader(2, transform=targets).torch(device="meta")))
    target = batch["targets"][1]
    tensors = [*batch["boxes"], target["boxes"], *target["more"]]
    assert [tensor.shape for tensor in tensors] == [(1, 4), (2, 4), (2, 4), (2, 4), (4,)]
    assert ({tensor.device.type for tensor in tensors}, target["name"]) == ({"meta"}, "cat")


@pytest.mark.parametrize("workers", [0, 1])
def test_ragged_columns_of_equal_lengths_combine(torch, tmp_path, workers):
    records = [
        {"reward": np.arange(n) + 1.0, "discount": np.full(n, 0.5), "other": np.ones(5 - n)} for n in (2, 3)
    ]
    (batch,) = data_loader(torch, sf.convert(records, tmp_path / "ds").loader(2).torch(), workers)
    assert [row.tolist() for row in (batch["reward"] * batch["discount"]).unbind()] == [
        [0.5, 1],
        [0.5, 1, 1.5],
    ]
    assert batch["other"].offsets().tolist() == [0, 3, 5]


def wrapping(torch, method):
    return type("Mine", (torch.utils.data.IterableDataset,), {"__iter__": method})()


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_out_a_plain_loader_inside_someones_dataset(torch, ds, persistent):
    plain, loader = shuffled(ds), shuffled(ds)
    batches = data_loader(
        torch, wrapping(torch, lambda _: (b for b in loader)), 2, persistent_workers=persistent
    )
    assert epoch(batches) + epoch(batches) == epoch(plain) + epoch(plain)
    assert loader.epoch == 2
    for each in (loader, plain):
        each.set_epoch(7)
    assert epoch(batches) == epoch(plain)


def test_a_dataset_that_sets_the_epoch_in_its_workers_is_obeyed(torch, ds):
    plain, loader = shuffled(ds), shuffled(ds)
    batches = data_loader(torch, wrapping(torch, lambda _: loader.set_epoch(5) or iter(loader)), 2)
    plain.set_epoch(5)
    assert epoch(batches) == epoch(batches) == epoch(plain)


def test_a_dataset_that_shares_out_the_work_itself_is_left_to(torch, ds):
    loader = shuffled(ds)

    def every_other(_):
        return itertools.islice(loader, torch.utils.data.get_worker_info().id, None, 2)

    assert epoch(data_loader(torch, wrapping(torch, every_other), 2)) == epoch(shuffled(ds))


def test_a_loader_made_inside_a_worker_is_refused_unless_it_has_data_of_its_own(torch, ds):
    for make in (lambda _: iter(shuffled(ds)), lambda _: iter(shuffled(ds).torch())):
        with worker_raises(
            ValueError, match=r"each of the 2 workers would serve all.*__init__.*world_size=1"
        ):
            list(data_loader(torch, wrapping(torch, make), 2))
    own_half = wrapping(torch, lambda _: iter(shuffled(ds[torch.utils.data.get_worker_info().id :: 2])))
    assert sorted(row for batch in epoch(data_loader(torch, own_half, 2)) for row in batch) == list(
        range(RECORDS)
    )


def test_workers_divide_the_cores(torch, ds, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr("shardfeed._base.threads._quota", lambda: 64)

    def count(batch, rng):
        time.sleep(0.05)
        return {"id": np.array([sum(thread.name == "shardfeed" for thread in threading.enumerate())])}

    assert max(epoch(data_loader(torch, ds.loader(1, x="id", transform=count).torch(), 3))) == [2]


@pytest.fixture(scope="module")
def small_records(tmp_path_factory):
    """All of one size, so that each can be read alone."""
    folder = tmp_path_factory.mktemp("data")
    sf.convert({"id": np.arange(20_000) + 2**21, "x": np.ones((20_000, 100), "float32")}, folder / "ds")
    return folder, sum(path.stat().st_size for path in folder.glob("ds/*.tfrecord"))


@pytest.mark.parametrize("buffer_bytes", ["6MiB", "256MiB"])
@pytest.mark.parametrize("size", [{"batch_size": 50}, {"global_batch_size": 50}])
@pytest.mark.filterwarnings("ignore:.*read in large blocks")
def test_workers_fetch_the_data_once_between_them(
    torch, small_records, monkeypatch, tmp_path, buffer_bytes, size
):
    folder, stored = small_records
    options = {"shuffle": True, "x": "id", "buffer_bytes": buffer_bytes, **size}
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with WebServer(folder) as web:
        remote = sf.open(f"{web.url}/ds")
        wanted, batches = epoch(remote.loader(**options)), remote.loader(**options).torch()
        web.requests.clear()
        assert epoch(data_loader(torch, batches, 3)) == wanted
        assert stored <= web.bytes_sent() < 1.2 * stored
    assert not list(tmp_path.glob("shardfeed-*/*/*/*"))


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs the kernel's count of bytes read")
@pytest.mark.parametrize("buffer_bytes", ["4MiB", "256MiB"])
def test_a_worker_reads_only_its_share_from_disk(torch, small_records, buffer_bytes):
    def bytes_read(batch):
        with open("/proc/self/io") as counts:
            return int(counts.readline().split()[1])

    folder, stored = small_records
    batches = sf.open(folder / "ds").loader(50, shuffle=True, x="id", buffer_bytes=buffer_bytes).torch()
    assert 0.9 * stored / 3 < max(data_loader(torch, batches, 3, collate_fn=bytes_read)) < 1.2 * stored / 3


def test_a_data_loader_that_would_stack_the_batches_is_refused(torch, ds):
    batches = shuffled(ds).torch()
    for dataset, options in [
        (batches, {}),
        (batches, {"batch_size": 2, "num_workers": 1}),
        (batches + batches, {}),
    ]:
        with worker_raises(ValueError, match="batch_size=None"):
            next(iter(torch.utils.data.DataLoader(dataset, **options)))
    rows = wrapping(torch, lambda _: (row for batch in batches for row in batch))
    assert next(iter(torch.utils.data.DataLoader(rows, batch_size=5))).shape == (5,)
    unwrapped = torch.utils.data.DataLoader(shuffled(ds).torch(), collate_fn=lambda batches: batches[0])
    assert epoch(unwrapped) == epoch(shuffled(ds))


def test_a_data_loader_reads_each_batch_of_a_dataset_at_once(torch, ds, monkeypatch):
    ds, read, reads = ds.select("id", "name"), sf.Dataset.read, []
    one_by_one = torch.utils.data.default_collate([ds[row] for row in (5, 2, 2, 36)])
    monkeypatch.setattr(sf.Dataset, "read", lambda self, ids: reads.append(ids) or read(self, ids))
    (batch,) = torch.utils.data.DataLoader(torch.utils.data.Subset(ds, [5, 2, 2, -1]), 4)
    assert batch["id"].tolist() == one_by_one["id"].tolist() and batch["name"] == one_by_one["name"]
    assert len(reads) == 1


def test_our_nested_tensors_are_those_of_the_public_function(torch):
    from shardfeed._frameworks.quirks.nested import jagged

    values, offsets = torch.randn(9, 4), torch.tensor([0, 2, 2, 9])
    ours = jagged(values, offsets, 0, 7)
    public = torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=0, max_seqlen=7)
    assert (ours.shape, ours.stride(), ours.layout) == (public.shape, public.stride(), public.layout)
    assert (ours._maybe_min_seqlen, ours._maybe_max_seqlen) == (0, 7)
    layer, gradients = torch.nn.Linear(4, 3), []
    for nested in (ours, public):
        (gradient,) = torch.autograd.grad(layer(nested).to_padded_tensor(0).square().sum(), layer.weight)
        gradients.append(gradient)
    assert torch.equal(*gradients) and torch.equal((ours + public).values(), 2 * values)
