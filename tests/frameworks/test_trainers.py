"""Trainers against properties. Each runs the manual's recipe on two processes, and then resumes on one."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest
from recipes import BATCH, EPOCHS, STEPS, STOPS, launch

import shardfeed as sf

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

RECORDS = 29  # The ranks' last batches differ in size.
IDS = list(range(RECORDS))
TORCH = [
    "a loop",
    "workers",
    "StatefulDataLoader",
    "StatefulDataLoader, workers",
    "StatefulDataLoader, own dataset",
    "Lightning",
    "Lightning, workers",
    "Lightning, StatefulDataLoader",
    "Lightning, scheduled",
    "Accelerate",
    "Accelerate, workers",
    "Accelerate, no dispatch",
    "Accelerate, stateful",
    "Trainer",
    "Trainer, own DataLoader",
    "Trainer, whole batches",
]
TRAINERS = {
    **dict.fromkeys(TORCH, "torch"),
    **{f"Keras on {backend}": f"Keras on {backend}" for backend in ("tensorflow", "jax", "torch")},
    "tf.distribute": "tensorflow",
    "tf.distribute, split": "tensorflow",
    "JAX": "jax",
}


def in_a_pod(rank, ports):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(ports[0]), "ACCELERATE_USE_CPU": "true"}
    return {"LOCAL_RANK": str(rank), "RANK": "0", "WORLD_SIZE": "1", **meeting} if len(ports) > 1 else {}


def in_a_cluster(rank, ports):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    config = {"cluster": cluster, "task": {"type": "worker", "index": rank}}
    return {"TF_CONFIG": json.dumps(config)} if len(ports) > 1 else {}


def with_devices(rank, ports):
    return {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "TEST_ADDRESS": f"127.0.0.1:{ports[0]}"}


def with_backend(backend, rank, ports):
    return {"KERAS_BACKEND": backend}


LAUNCHES = {
    "torch": ("torch_trainers.py", in_a_pod, RECORDS),
    "tensorflow": ("tf_distribute.py", in_a_cluster, RECORDS),
    "jax": ("jax_processes.py", with_devices, 2 * BATCH * STEPS),  # A global array has equal parts.
    **{
        f"Keras on {backend}": ("keras_trainer.py", functools.partial(with_backend, backend), RECORDS)
        for backend in ("tensorflow", "jax", "torch")
    },
}


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    """The data, and what each of two ranks reported, and then the lone process."""

    @functools.cache
    def outcome(name):
        program, environment, records = LAUNCHES[name]
        folder, path = tmp_path_factory.mktemp("run"), Path(__file__).parent / "programs" / program
        ds = sf.convert([{"id": i, "tokens": np.arange(i % 7 + 1)} for i in range(records)], folder / "ds")
        try:
            if name.startswith("Keras"):
                return ds, *launch(path, folder, 1, environment)[0]
            return ds, *launch(path, folder, 2, environment), *launch(path, folder, 1, environment)
        except AssertionError as error:
            return error

    def reports(name):
        if isinstance(outcome(name), AssertionError):
            raise outcome(name)
        return outcome(name)

    return reports


@pytest.fixture(params=TRAINERS)
def runs(request, launched):
    ds, *reports = launched(TRAINERS[request.param])
    return ds, *(report[request.param] for report in reports)


def flat(batches):
    return [i for batch in batches for i in batch]


def joined(first, second):
    return [mine + theirs for mine, theirs in zip(first, second, strict=True)]


def own_batches(ds, epochs=EPOCHS, **options):
    loader = ds.loader(shuffle=True, x="id", **options)
    return [batch.tolist() for _ in range(epochs) for batch in loader]


def test_each_epoch_has_every_record_once_in_a_new_order(runs):
    ds, first, second, _ = runs
    steps = joined(first["whole"], second["whole"])
    epochs = [flat(steps[start : start + STEPS]) for start in range(0, len(steps), STEPS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(len(ds)))] * EPOCHS
    assert len(set(map(tuple, epochs))) == EPOCHS


@pytest.mark.parametrize("when", STOPS)
def test_resuming_gives_the_batches_of_an_unbroken_run(runs, when):
    for rank in runs[1:3]:
        before, after = rank[when]
        assert len(before) == STOPS[when]
        assert before + after == rank["whole"]


def test_one_process_carries_on_the_global_batches_of_two(runs):
    ds, first, second, alone = runs
    before = joined(first["resized"], second["resized"])
    assert len(before) == STOPS["mid-epoch"]
    assert before + alone["resized"] == own_batches(ds, global_batch_size=2 * BATCH)


def test_pytorchs_trainers_give_each_rank_the_loaders_own_batches(launched):
    ds, *reports, _ = launched("torch")
    for rank, report in enumerate(reports):
        wanted = own_batches(ds, batch_size=BATCH, rank=rank, world_size=2)
        assert [name for name in TORCH if report[name]["whole"] != wanted] == []
        by_epoch = report["Lightning, saved by epoch"]
        assert flat(by_epoch["epoch's end"]) == wanted
        assert by_epoch["mid-epoch"][1] == wanted[STEPS:]
        assert report["skipped"] == wanted[STEPS + 1 :]
        assert report["length"] == STEPS


def test_accelerate_and_the_trainer_evaluate_every_record_in_order(launched):
    for report in launched("torch")[1:3]:
        assert report["gathered"] == report["predicted"] == IDS
    assert "fills the last step up with 1 repeated record" in launched("torch")[1]["filled"][0]


def test_accelerate_deals_out_the_batches_of_a_loader_with_one_rank(launched):
    ds, first, second, _ = launched("torch")
    wanted = own_batches(ds[:16], epochs=1, batch_size=2)
    assert (first["dealt"], second["dealt"]) == (wanted[::2], wanted[1::2])


def test_the_trainer_takes_batches_of_any_size_and_width(launched):
    _, first, second, _ = launched("torch")
    assert sorted(flat(joined(first["buckets"], second["buckets"]))) == IDS
    assert len(set(map(len, first["buckets"]))) > 1


def test_what_would_lose_records_is_refused_with_its_fix(launched):
    report = launched("torch")[1]
    assert "Accelerate" in report["wrapped"] and "world_size=1" in report["wrapped"]
    assert "Trainer" in report["collator"] and "Leave data_collator out" in report["collator"]
    assert "Accelerate's split_batches" in report["split"] and "global_batch_size=" in report["split"]


def test_accelerate_splits_the_batches_of_a_loader_that_serves_every_record(launched):
    shares = [np.ravel(report["split whole"]).tolist() for report in launched("torch")[1:3]]
    assert shares == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_a_group_or_a_mesh_names_the_ranks(launched):
    for report, share in zip(launched("torch")[1:3], ([[0, 1]], [[2, 3]]), strict=True):
        assert report["groups"] == {"dp": [[0, 1, 2, 3]], "tp": share, "both": share, "group": share}


def test_jax_takes_its_ranks_from_the_sharding(launched):
    rows = np.arange(16)
    for rank, report in enumerate(launched("jax")[1:3]):
        assert report["arrays"] == {
            "replicas": [[4, batch] for batch in rows.reshape(4, 4).tolist()],
            "made early": [[8, batch] for batch in rows.reshape(2, 2, 4)[rank].tolist()],
            "whole batches": [[4, batch] for batch in rows.reshape(4, 2, 2)[:, rank].tolist()],
        }
        assert "Leave rank and world_size out" in report["ranks"]
        assert "'tokens' has the shape" in report["widths"] and "fixed length" in report["widths"]
        assert report["padded"] == [[4, 7]] * 2


def test_a_state_that_a_strategy_has_read_ahead_of_says_so(launched):
    (warning,) = launched("tensorflow")[1]["warned"]
    assert "tf.distribute" in warning and "set_epoch(epoch, step=" in warning
