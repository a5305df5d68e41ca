"""The local cache of remote files."""

import gc
import multiprocessing
import os
import pickle
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import Proxy, WebServer

import shardfeed as sf

KiB = 1024
PAGE = 4 * KiB
ROWS = 1600
X = {name: np.random.default_rng(ord(name)).random((ROWS, 248), np.float32) for name in "ab"}
SIZE = ROWS * KiB  # Of a dataset, near enough.

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning"),
]


@pytest.fixture
def folder(cache_folder):
    return cache_folder / "remote"


@pytest.fixture
def web(tmp_path):
    for name, x in X.items():
        sf.convert({"x": x}, tmp_path / name, shard_bytes=410 * KiB)
    with WebServer(tmp_path) as server:
        yield server


def cached(web, name, cap):
    dataset = sf.open(f"{web.url}/{name}", cache_bytes=cap)
    web.requests.clear()
    return dataset


def read_shuffled(dataset, name, seed):
    """Every record once, in blocks whose edges move with the seed."""
    rng = random.Random(seed)
    blocks = np.split(np.arange(ROWS), range(rng.randrange(1, 30), ROWS, 30))
    rng.shuffle(blocks)
    for first in range(0, len(blocks), 8):
        rows = np.concatenate(blocks[first : first + 8])
        assert np.array_equal(dataset.read(rows)["x"], X[name][rows])


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_any_run_of_records_is_right_whatever_is_held(web, folder):
    dataset, rng = cached(web, "a", "10MiB"), random.Random(0)
    for turn in range(300):
        first = rng.randrange(ROWS)
        rows = np.arange(first, min(first + int(2 ** rng.uniform(0, 7)), ROWS))
        assert np.array_equal(dataset.read(rows)["x"], X["a"][rows])
        if turn % 50 == 0:
            max(folder.iterdir(), key=os.path.getsize).unlink()


def test_only_what_is_read_is_fetched_and_later_epochs_are_local(web):
    dataset = cached(web, "a", "10MiB")
    dataset.read([101])
    assert PAGE <= web.bytes_sent("tfrecord") <= 3 * PAGE  # With the shard's last page.
    read_shuffled(dataset, "a", 0)
    assert web.bytes_sent() < 1.2 * SIZE
    for again in (dataset, pickle.loads(pickle.dumps(dataset)), cached(web, "a", "10MiB")):
        web.requests.clear()
        read_shuffled(again, "a", 1)
        assert not web.requests


def test_reads_at_the_same_time_fetch_a_shared_page_once(web):
    size = next((web.root / "a").glob("*00000.tfrecord")).stat().st_size
    with Proxy(web.url) as proxy:
        dataset = cached(proxy, "a", "10MiB")
        dataset[300]  # It opens the shard.
        proxy.requests.clear()
        proxy.delay = 0.05
        with ThreadPoolExecutor(3) as threads:
            pieces = list(threads.map(lambda first: dataset.read(range(first, 39, 3))["x"], (0, 1, 2)))
    assert np.array_equal(np.stack(pieces, 1).reshape(39, -1), X["a"][:39])
    assert size > proxy.bytes_sent() == 40 * KiB


def test_a_cache_that_is_too_small_keeps_what_it_has(web, folder):
    read_shuffled(dataset := cached(web, "a", 800 * KiB), "a", 0)
    held = {path: path.read_bytes() for path in folder.iterdir()}
    assert 700 * KiB < used(folder) <= 800 * KiB
    for epoch in (1, 2):
        read_shuffled(dataset := cached(web, "a", 800 * KiB), "a", epoch)
        assert web.bytes_sent() < 0.62 * len(dataset) * KiB
    assert all(path.read_bytes() == content for path, content in held.items() if path.name != "ledger")


def test_a_finished_dataset_makes_way_and_a_lower_cap_shrinks_the_cache(web, folder):
    read_shuffled(cached(web, "a", 1800 * KiB), "a", 0)
    gc.collect()
    read_shuffled(dataset := cached(web, "b", 1800 * KiB), "b", 0)
    web.requests.clear()
    read_shuffled(dataset, "b", 1)
    assert not web.requests and used(folder) <= 1800 * KiB
    read_shuffled(cached(web, "a", 100 * KiB), "a", 0)
    assert used(folder) <= 100 * KiB


def test_a_new_version_of_a_file_is_never_served_from_the_old_one(web):
    for web.etags in (True, False):
        for name in "ab":
            sf.convert({"x": X[name]}, web.root / "c", overwrite=True)
            assert np.array_equal(cached(web, "c", "1MiB")[0]["x"], X[name][0])


def test_damage_heals(web, folder):
    read_shuffled(dataset := cached(web, "a", "10MiB"), "a", 0)
    copy = max(folder.iterdir(), key=os.path.getsize)
    os.truncate(copy, 100 * KiB)
    read_shuffled(dataset, "a", 1)
    read_shuffled(dataset, "a", 2)
    content = copy.read_bytes()
    copy.write_bytes(content[: 2 * PAGE] + bytes(9) + content[2 * PAGE + 9 :])
    with pytest.raises(sf.CorruptRecordError):
        read_shuffled(dataset, "a", 3)
    read_shuffled(dataset, "a", 4)


def churn(web, seed):
    for turn in range(10**6):
        read_shuffled(
            sf.open(f"{web.url}/{'ab'[turn % 2]}", cache_bytes=1000 * KiB), "ab"[turn % 2], seed + turn
        )
        gc.collect()


def test_processes_share_it_within_the_cap_and_may_be_killed(web, folder):
    dataset, fork = cached(web, "a", 1000 * KiB), multiprocessing.get_context("fork")
    workers = [fork.Process(target=churn, args=(web, 1000 * n)) for n in range(3)]
    for worker in workers:
        worker.start()
    try:
        while len(web.requests) < 400 and all(worker.is_alive() for worker in workers):
            time.sleep(0.01)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    assert [worker.exitcode for worker in workers] == [-9] * 3 and used(folder) <= 1000 * KiB
    read_shuffled(dataset, "a", 0)
    assert used(folder) <= 1000 * KiB


def test_a_write_that_stops_half_way_leaves_no_wrong_page(web):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        with pytest.warns(sf.ShardfeedWarning, match="File too large.*SHARDFEED_CACHE"):
            read_shuffled(sf.open(f"{web.url}/a", cache_bytes="10MiB"), "a", 0)

    (child := multiprocessing.get_context("fork").Process(target=fill_the_disk)).start()
    child.join()
    assert child.exitcode == 0
    for seed in (1, 2):
        read_shuffled(cached(web, "a", "10MiB"), "a", seed)
    assert not web.requests


def test_a_bad_size_is_refused(web):
    with pytest.raises(ValueError, match="cache_bytes"):
        cached(web, "a", "plenty")
