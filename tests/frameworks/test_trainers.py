"""Trainers against properties. Each runs the manual's recipe on two processes, and then resumes on one.

keras_checks.py has the row for Keras, on each backend.
"""

import functools
from pathlib import Path

import numpy as np
import pytest
from recipes import BATCH, STEPS, launch
from trainer_properties import PROPERTIES, RECORDS, flat, joined, own_batches

import shardfeed as sf

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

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
    "tf.distribute": "tensorflow",
    "tf.distribute, split": "tensorflow",
    "JAX": "jax",
}
LAUNCHES = {
    "torch": ("torch_trainers.py", RECORDS),
    "tensorflow": ("tf_distribute.py", RECORDS),
    "jax": ("jax_processes.py", 2 * BATCH * STEPS),  # A global array has equal parts.
}


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """One rank has 25 records and the other 24, so with batches of 8 a plain split would give 4 steps against 3."""
    x, path = np.random.default_rng(0).normal(size=(49, 2)).astype("float32"), tmp_path_factory.mktemp("line")
    sf.convert({"id": np.arange(len(x)), "x": x, "y": x @ np.array([2, -1], "float32")}, path)
    return path


@pytest.fixture(scope="module")
def launched(tmp_path_factory, line):
    """The data, and what each of two ranks reported, and then the lone process."""

    @functools.cache
    def outcome(name):
        (program, records), folder = LAUNCHES[name], tmp_path_factory.mktemp("run")
        ds = sf.convert([{"id": i, "tokens": np.arange(i % 7 + 1)} for i in range(records)], folder / "ds")
        (folder / "line").symlink_to(line)
        try:
            return ds, *launch(Path(__file__).parent / "programs" / program, folder)
        except AssertionError as error:
            return error

    def reports(name):
        if isinstance(outcome(name), AssertionError):
            raise outcome(name)
        return outcome(name)

    return reports


@pytest.mark.parametrize("expect", PROPERTIES)
@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_trainer_has_each_property(launched, trainer, expect):
    ds, *reports = launched(TRAINERS[trainer])
    expect(ds, *(report[trainer] for report in reports))


def test_pytorchs_trainers_give_each_rank_the_loaders_own_batches(launched):
    ds, *reports, _ = launched("torch")
    for rank, report in enumerate(reports):
        wanted = own_batches(ds, batch_size=BATCH, rank=rank, world_size=2)
        assert [name for name in TORCH if report[name]["whole"] != wanted] == []
        by_epoch = [wanted[: STEPS + 1], wanted[STEPS : 2 * STEPS], wanted[2 * STEPS :]]
        assert report["Lightning, saved by epoch"] == by_epoch
        for name in ("Lightning, default", "Lightning, default, workers", "Trainer, default"):
            assert flat(report[name]) == wanted, name
        assert report["skipped"] == wanted[STEPS + 1 :]
        assert report["length"] == STEPS


def test_one_model_on_two_ranks_sees_every_record_once_in_equally_many_steps_and_resumes(launched, line):
    first, second = (report["DistributedDataParallel"] for report in launched("torch")[1:3])
    for mine, theirs in zip(first["epochs"], second["epochs"], strict=True):
        assert len(mine) == len(theirs) == 4
        assert sorted(flat(mine) + flat(theirs)) == list(range(49))
    assert len({tuple(flat(epoch)) for epoch in first["epochs"]}) == 8
    assert first["weights"] == second["weights"] == pytest.approx([2, -1], abs=0.01)
    assert first["state"] == second["state"]
    for found in (first, second):
        assert found["resumed"] == found["epochs"][5][2:]
    alone = sf.open(line).loader(5, shuffle=True)
    alone.load_state_dict(first["state"])
    rest = flat(batch["id"].tolist() for batch in alone)
    assert sorted(rest) == sorted(flat(first["resumed"] + second["resumed"]))


def test_accelerate_and_the_trainer_evaluate_every_record_in_order(launched):
    for report in launched("torch")[1:3]:
        assert report["gathered"] == report["gathered, no dispatch"] == report["predicted"] == IDS
        assert report["warnings while gathering"] == []


def test_the_trainer_evaluates_each_record_once_on_any_number_of_ranks(launched):
    for report in launched("torch")[1:]:
        assert report["evaluated"][0][2] == RECORDS  # The samples that it logs.
        for (loss, predictions, _), rows in zip(report["evaluated"], (29, 25, 1, 29, 29), strict=True):
            assert loss == pytest.approx((rows - 1) / 2)
            assert predictions == list(range(0, 2 * rows, 2))


def test_lightning_shuffles_a_default_loader_only_to_train(launched):
    ds, *reports, _ = launched("torch")
    for rank, (trained, validated, _) in enumerate(report["validated"] for report in reports):
        assert trained == own_batches(ds, 2, batch_size=BATCH, rank=rank, world_size=2)
        assert validated == sum(IDS)
    assert flat(joined(*(report["validated"][2] for report in reports))) == IDS


def test_ranks_that_differ_find_out_and_those_that_agree_do_not_wait(launched):
    first, second = (report["confirmed"] for report in launched("torch")[1:3])
    for setting in ("seed", "data", "batch size"):
        assert f"differ in their {setting}" in second[setting] and "world_size=1" in second[setting]
    for case in ("peek", "longer peek", "peek, workers", "lone state", "lone epoch"):
        assert "on only some ranks" in second[case] and "set_epoch" in second[case], case
    assert first["fine"] == second["fine"] == [None] * 6
    assert "differ in their seed" in launched("jax")[2]["seeds"]


def test_the_processes_of_one_replica_get_the_same_batches(launched):
    ds, *reports, _ = launched("torch")
    wanted = own_batches(ds, 1, batch_size=8)
    for report in reports:
        assert report["replicas"] == {name: [len(wanted), wanted] for name in report["replicas"]}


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
    assert "Accelerate reads ahead" in launched("torch")[3]["read ahead"]
    assert "Trainer" in report["collator"] and "Leave data_collator out" in report["collator"]
    assert "Accelerate's split_batches" in report["split"] and "global_batch_size=" in report["split"]


def test_accelerate_splits_the_batches_of_a_loader_that_serves_every_record(launched):
    shares = [np.ravel(report["split whole"]).tolist() for report in launched("torch")[1:3]]
    assert shares == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_with_split_batches_a_loader_serves_every_record_from_its_place(launched):
    ds, first, second, _ = launched("torch")
    assert first["split resumed"][0] == second["split resumed"][0] == 2
    assert (
        joined(first["split resumed"][1], second["split resumed"][1])
        == own_batches(ds[:8], 4, batch_size=4)[5:]
    )


def test_a_group_or_a_mesh_names_the_ranks(launched):
    for report, share in zip(launched("torch")[1:3], ([[0, 1]], [[2, 3]]), strict=True):
        assert report["groups"] == {"dp": [[0, 1, 2, 3]], "tp": share, "both": share, "group": share}


def test_jax_takes_its_ranks_from_the_sharding(launched):
    rows = np.arange(16)
    for rank, report in enumerate(launched("jax")[1:3]):
        assert report["arrays"] == {
            "replicas": [[4, batch] for batch in rows.reshape(4, 4).tolist()],
            "made early": [[8, batch] for batch in rows.reshape(2, 2, 4)[:, rank].tolist()],
            "whole batches": [[4, batch] for batch in rows.reshape(4, 2, 2)[:, rank].tolist()],
        }
        assert "Leave rank and world_size out" in report["ranks"]
        assert "'tokens' has the shape" in report["widths"] and "fixed length" in report["widths"]
        assert report["padded"] == [[4, 7]] * 2
        assert "'rows' has the shape (2,), (" in report["listed"]
        assert "last batches differ" in report["uneven"] and "drop_last=True" in report["uneven"]


def test_under_keras_distribution_two_processes_share_the_records_once(launched):
    ds, *reports, _ = launched("jax")
    for rank, found in enumerate(report["keras"] for report in reports):
        assert (found["steps"], found["epoch"]) == (STEPS, 2)
        np.testing.assert_allclose(found["losses"], np.mean(np.arange(len(ds)) ** 2), 1e-5)
        assert found["short last batch"] == pytest.approx(np.mean(np.arange(len(ds) - 1) ** 2), 1e-5)
        assert f"rank={rank} and world_size=2" in found["unshared"]


def test_a_state_that_a_strategy_has_read_ahead_of_is_refused(launched):
    assert "set_epoch(epoch, step=" in launched("tensorflow")[1]["refused"]
