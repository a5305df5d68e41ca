"""Parts, reruns and locks, with real processes that are killed before each of their file operations."""

import fcntl
import itertools
import os
import shutil
import signal
import sys
import warnings

import numpy as np
import pytest

import shardfeed as sf

WORK, LOCK = ".shardfeed-unfinished", ".shardfeed-lock"
CHANGES = "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate"


def killed(work, at):
    """Runs `work` in a child that is killed before its `at`th change to a file. False if it got through."""
    if not (child := os.fork()):
        count = itertools.count()

        def hook(event, arguments):
            is_change = event in CHANGES or (event == "open" and arguments[2] & os.O_CREAT)
            if is_change and next(count) == at:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.addaudithook(hook)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def ids(dest):
    try:
        return sf.open(dest).column("id").tolist()
    except sf.SourceError:
        return None


def part(dest, k, first, **options):
    with sf.Writer(dest, part=(k, 2), threads=1, **options) as writer:
        writer.write_batch({"id": np.arange(3) + first + 3 * k})


def job(dest, first, **options):
    for k in range(2):
        part(dest, k, first, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("run", [None, "monday"])
@pytest.mark.parametrize("again", ["part", "job"])
@pytest.mark.parametrize("how", ["new", "append", "overwrite"])
def test_parts_that_are_run_again_after_any_kill_count_once(tmp_path, how, again, run):
    options = {} if how == "new" else {how: True}
    kept, start = list(range(3)) if how == "append" else [], tmp_path / "start"
    if how != "new":
        sf.convert({"id": np.arange(3)}, start)
    part(start, 0, 3, run=run, **options)
    wanted = [*kept, *range(3, 9)]
    for at in itertools.count():
        dest = shutil.copytree(start, tmp_path / str(at))
        if not killed(lambda dest=dest: part(dest, 1, 3, run=run, **options), at):
            break
        has_shown = (dest / "shardfeed.json").exists()
        assert ids(shutil.copytree(dest, tmp_path / f"read{at}")) in (None, [0, 1, 2], wanted)
        if how == "new" and has_shown and run is None:
            continue  # It is finished, and a rerun is refused like any Writer.
        for k in [1] if again == "part" else [0, 1]:
            part(dest, k, 3, run=run, **options)
        assert ids(dest) == wanted, at
        later = {how if how == "append" else "overwrite": True}
        job(dest, 9, run=run and "tuesday", **later)
        assert ids(dest) == [*(wanted if how == "append" else []), *range(9, 15)], at
        assert not (dest / WORK).exists()
    assert at > 15


@pytest.mark.slow
def test_an_append_that_never_showed_gives_way_to_a_rerun_with_other_records(tmp_path):
    for at in itertools.count():
        sf.convert({"id": np.arange(3)}, dest := tmp_path / str(at))
        if not killed(lambda dest=dest: job(dest, 100, append=True), at):
            break
        if ids(dest) == [0, 1, 2]:
            job(dest, 3, append=True)
            assert ids(dest) == list(range(9)), at


@pytest.mark.slow
@pytest.mark.parametrize("how", ["new", "append", "overwrite", "shuffle"])
def test_a_conversion_that_is_run_again_after_any_kill_counts_once(tmp_path, how):
    np.savez(source := tmp_path / "a.npz", id=np.arange(3, 23))
    options = {"shard_bytes": 400, "threads": 1} | ({} if how == "new" else {how: True})

    def start(dest):
        if how in ("append", "overwrite"):
            sf.convert({"id": np.arange(3)}, dest)
        return dest

    wanted = sf.convert(source, start(tmp_path / "whole"), **options).column("id").tolist()
    for at in itertools.count():
        dest = start(tmp_path / str(at))
        if not killed(lambda dest=dest: sf.convert(source, dest, **options), at):
            break
        assert ids(shutil.copytree(dest, tmp_path / f"read{at}") if dest.exists() else dest) in (
            None,
            [0, 1, 2],
            wanted,
        )
        assert sf.convert(source, dest, **options).column("id").tolist() == wanted, at
        assert sorted(os.listdir(dest)) == sorted(os.listdir(tmp_path / "whole")), at


@pytest.mark.parametrize("options", [{}, {"append": True}, {"overwrite": True}])
def test_a_named_run_is_never_joined_with_a_crashed_one(tmp_path, options):
    part(tmp_path, 0, 100, run=1, **options)
    for k in (1, 0):
        assert ids(tmp_path) is None
        part(tmp_path, k, 0, run=2, **options)
    assert ids(tmp_path) == list(range(6))
    with pytest.raises(sf.SourceError, match="joined already, with other records"):
        part(tmp_path, 0, 100, run=2, **options)
    assert ids(tmp_path) == list(range(6)) and not (tmp_path / WORK).exists()


def test_a_retried_part_of_a_joined_run_leaves_the_next_run_alone(tmp_path):
    job(tmp_path, 0, run=1, append=True)
    part(tmp_path, 0, 6, run=2, append=True)
    part(tmp_path, 0, 0, run=1, append=True)
    part(tmp_path, 1, 6, run=2, append=True)
    assert ids(tmp_path) == list(range(12))


def test_a_part_of_a_replaced_run_fails(tmp_path):
    with pytest.raises(sf.SourceError, match="taken over"), sf.Writer(tmp_path, part=(0, 2), run=1) as slow:
        job(tmp_path, 0, run=2)
        slow.write({"id": -1})
    assert ids(tmp_path) == list(range(6))


def test_unnamed_parts_that_may_mix_two_runs_stop_readers_and_the_advice_works(tmp_path):
    part(tmp_path, 0, 100, overwrite=True)
    for k in (1, 0):
        part(tmp_path, k, 0, overwrite=True)
    with pytest.raises(sf.SourceError, match=r"may mix two runs.*part 1 of 2"):
        sf.open(tmp_path)
    part(tmp_path, 1, 0, overwrite=True)
    assert ids(tmp_path) == list(range(6))


def test_parts_that_ran_together_stay_readable_while_they_are_replaced(tmp_path):
    for first in (0, 6):
        writers = [sf.Writer(tmp_path, part=(k, 2), overwrite=True) for k in range(2)]
        for k, writer in enumerate(writers):
            assert ids(tmp_path) == ([0, 1] if first else None)
            writer.write({"id": first + k})
            writer.close()
    assert ids(tmp_path) == [6, 7]


def test_the_advice_to_append_the_same_parts_again_works(tmp_path):
    job(tmp_path, 0, append=True)
    with pytest.warns(sf.ShardfeedWarning, match="left out.*new run="):
        job(tmp_path, 0, append=True)
    assert ids(tmp_path) == list(range(6))
    with warnings.catch_warnings(action="ignore"):
        job(tmp_path, 0, append=True, run="again")
    assert ids(tmp_path) == 2 * list(range(6))


def test_the_lock_is_on_a_file_that_is_open_for_writing_as_nfs_needs(tmp_path, monkeypatch):
    modes, flock = [], fcntl.flock

    def noting(handle, operation):
        modes.append(fcntl.fcntl(handle, fcntl.F_GETFL) & os.O_ACCMODE)
        flock(handle, operation)

    monkeypatch.setattr(fcntl, "flock", noting)
    with sf.Writer(tmp_path):
        assert (tmp_path / LOCK).is_file()
    assert set(modes) == {os.O_RDWR} and not (tmp_path / LOCK).exists()


@pytest.mark.parametrize("place", ["disk", "memory"])
def test_a_writer_whose_lock_was_taken_changes_nothing_more(tmp_path, monkeypatch, place):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)  # As where each machine has its own locks.
    monkeypatch.setattr("shardfeed._storage.remote.lease.Lease._is_alive", lambda *_: False)
    dest = tmp_path if place == "disk" else f"memory://{tmp_path.name}/d"
    with pytest.raises(sf.SourceError, match="taken over"), sf.Writer(dest) as first:
        first.write_batch({"id": -np.arange(5)})
        sf.convert({"id": np.arange(5)}, dest)
    assert ids(dest) == list(range(5))
