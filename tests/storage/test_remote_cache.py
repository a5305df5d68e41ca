"""The local cache of remote files."""

import gc
import multiprocessing
import os
import pickle
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Proxy, WebServer

from shardfeed._base.errors import ShardfeedWarning, UsageError
from shardfeed._storage.paths import find_files
from shardfeed._storage.remote import pages, with_cache

KiB = 1024
CONTENTS = {name: random.Random(name).randbytes(400 * KiB + 77) for name in "abcd"}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "remote"


@pytest.fixture
def web(tmp_path, folder):
    (tmp_path / "site").mkdir()
    for name, content in CONTENTS.items():
        (tmp_path / "site" / name).write_bytes(content)
    with WebServer(tmp_path / "site") as server:
        yield server


def cached(web, names, cap):
    files = [with_cache(file, cap) for file in find_files([f"{web.url}/{name}" for name in names])]
    web.requests.clear()
    return files


def read_shuffled(files, seed, block=30_000):
    """Every byte once, in blocks whose edges move with the seed."""
    rng = random.Random(seed)
    edges = [0, *range(rng.randrange(1, block), files[0].size, block), files[0].size]
    requests = [(file, edges[n], edges[n + 1] - edges[n]) for file in files for n in range(len(edges) - 1)]
    rng.shuffle(requests)
    for first in range(0, len(requests), 8):
        some = requests[first : first + 8]
        assert files[0].read_ranges(some) == [CONTENTS[file.name][at : at + n] for file, at, n in some]


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_any_range_is_right_whatever_is_held(web):
    [file], rng = cached(web, "a", "10MiB"), random.Random(0)
    for turn in range(300):
        offset = rng.choice([rng.randrange(file.size + 50), pages.PAGE * rng.randrange(101)])
        length = rng.choice([0, 1, pages.PAGE, int(2 ** rng.uniform(0, 17))])
        assert file.read(offset, length) == CONTENTS["a"][offset : offset + length]
        if turn % 50 == 0:
            file.forget()
    with file.open() as stream:
        assert stream.read() == CONTENTS["a"]


def test_only_what_is_read_is_fetched_and_later_epochs_are_local(web):
    files = cached(web, "abcd", "10MiB")
    assert (files[0].remote, files[0].costly) == (True, False)
    files[0].read(100_000, 100)
    assert web.bytes_sent() == pages.PAGE
    read_shuffled(files, 0)
    assert web.bytes_sent() < 1.2 * 4 * files[0].size
    for again in (files, pickle.loads(pickle.dumps(files)), cached(web, "abcd", "10MiB")):
        web.requests.clear()
        read_shuffled(again, 1)
        assert not web.requests


def test_reads_at_the_same_time_fetch_a_shared_page_once(web):
    with Proxy(web.url, delay=0.1) as proxy:
        [file] = cached(proxy, "a", "10MiB")

        def read(first):
            return file.read_ranges([(file, at, 1000) for at in range(first, 40 * KiB - 1000, 3000)])

        with ThreadPoolExecutor(3) as threads:
            pieces = list(threads.map(read, (0, 1000, 2000)))
    assert b"".join(b"".join(turn) for turn in zip(*pieces, strict=False)) == CONTENTS["a"][:39_000]
    assert proxy.bytes_sent() == 40 * KiB


def test_a_cache_that_is_too_small_keeps_what_it_has(web, folder):
    files = cached(web, "abcd", 800 * KiB)
    read_shuffled(files, 0)
    held = {path: path.read_bytes() for path in folder.iterdir()}
    assert 700 * KiB < used(folder) <= 800 * KiB
    for epoch in (1, 2):
        files = cached(web, "abcd", 800 * KiB)
        read_shuffled(files, epoch)
        assert web.bytes_sent() < 0.62 * 4 * files[0].size
    assert all(path.read_bytes() == content for path, content in held.items() if path.name != "ledger")


def test_a_finished_dataset_makes_way_and_a_lower_cap_shrinks_the_cache(web, folder):
    read_shuffled(cached(web, "ab", 900 * KiB), 0)
    gc.collect()
    files = cached(web, "cd", 900 * KiB)
    read_shuffled(files, 0)
    web.requests.clear()
    read_shuffled(files, 1)
    assert not web.requests and used(folder) <= 900 * KiB
    read_shuffled(cached(web, "a", 100 * KiB), 0)
    assert used(folder) <= 100 * KiB


def test_a_new_version_of_a_file_is_never_served_from_the_old_one(web):
    for web.etags in (True, False):
        for content in (b"one", b"two"):
            (web.root / "a").write_bytes(content)
            os.utime(web.root / "a", ns=(0, sum(content)))
            assert cached(web, "a", "1MiB")[0].read(0, 3) == content


def test_damage_heals(web, folder):
    [file] = cached(web, "a", "1MiB")
    file.read(0, file.size)
    [copy] = folder.glob("*.pages")
    os.truncate(copy, 100 * KiB)
    assert file.read(0, file.size) == CONTENTS["a"]
    copy.write_bytes(copy.read_bytes()[:-9] + bytes(9))
    assert file.read(0, file.size) != CONTENTS["a"]
    file.forget()
    assert file.read(0, file.size) == CONTENTS["a"]


def churn(files, seed):
    for turn in range(10**6):
        read_shuffled(files, seed + turn)
        files[turn % 4].forget()


def test_processes_share_it_within_the_cap_and_may_be_killed(web, folder):
    files, fork = cached(web, "abcd", 1000 * KiB), multiprocessing.get_context("fork")
    workers = [fork.Process(target=churn, args=(files, 1000 * n)) for n in range(3)]
    for worker in workers:
        worker.start()
    try:
        while len(web.requests) < 400 and all(worker.is_alive() for worker in workers):
            with pages.Ledger.held(str(folder)) as ledger:
                assert used(folder) <= ledger.used <= 1000 * KiB
            time.sleep(0.01)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    assert [worker.exitcode for worker in workers] == [-9] * 3
    read_shuffled(files, 0)
    assert used(folder) <= 1000 * KiB


def test_a_write_that_stops_half_way_leaves_no_wrong_page(web, monkeypatch):
    [file], write = cached(web, "a", "1MiB"), pages._write

    def fill_the_disk(handle, data, offset):
        write(handle, data[:5000], offset)
        if len(data) > 5000:
            raise OSError(28, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.warns(ShardfeedWarning, match="No space left.*SHARDFEED_CACHE"),
    ):
        patch.setattr(pages, "_write", fill_the_disk)
        read_shuffled([file], 0)
    for seed in (1, 2):
        read_shuffled(cached(web, "a", "1MiB"), seed)
    assert not web.requests


def test_a_bad_size_is_refused(web):
    with pytest.raises(UsageError, match="cache_bytes"):
        cached(web, "a", "plenty")
