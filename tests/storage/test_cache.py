"""Every user of the cache keeps it private, and can do without it."""

import contextlib
import gzip
import os
import resource
import shutil
import signal
import tempfile
import warnings

import numpy as np
import pytest
from servers import WebServer

import shardfeed as sf
from shardfeed._storage import cache


@pytest.fixture
def uses(tmp_path):
    """For each user of the cache, something that it does, which gives a known number."""
    sf.convert(
        {"tokens": [np.arange(n % 9 + 1) for n in range(900)], "y": np.arange(900) % 3}, tmp_path / "d"
    )
    (tmp_path / "theirs.gz").write_bytes(gzip.compress((tmp_path / "d/part-00000.tfrecord").read_bytes()))
    with sf.Writer(tmp_path / "episodes") as writer:
        for number in range(5):
            writer.write({"steps/state": np.full((50, 1000), number, "float32")})

    def ours():
        return sf.open(tmp_path / "d")

    with WebServer(tmp_path) as web:
        yield {
            "inflate": lambda: sf.open(tmp_path / "theirs.gz").read(slice(None))["y"].sum(),
            "pages": lambda: sf.open(f"{web.url}/d", cache_bytes="1MiB").read(slice(None))["y"].sum(),
            "pack": lambda: (
                sum(np.count_nonzero(row["tokens"]) for row in ours().select("tokens").pack("tokens", 16)) / 4
            ),
            "buckets": lambda: sum(b["y"].sum() for b in ours().loader(8, bucket_by="tokens")),
            "split": lambda: sum(map(len, ours().split(0.5, 0.5, stratify="y"))),
            "steps": lambda: 225 * sf.open(tmp_path / "episodes").steps("steps")[249]["steps/state"][0],
        }


def expect_all_to_work(uses):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sf.ShardfeedWarning)
        assert {name: use() for name, use in uses.items()} == dict.fromkeys(uses, 900)


@contextlib.contextmanager
def full_disk():
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_all_that_is_cached_is_closed_to_other_users(uses, cache_folder):
    shutil.rmtree(cache_folder)
    umask = os.umask(0)
    try:
        expect_all_to_work(uses)
    finally:
        os.umask(umask)
    paths = [cache_folder, *cache_folder.rglob("*")]
    assert {".index", ".pages", ".plan", ".pieces"} <= {path.suffix for path in paths}
    assert not [path for path in paths if path.stat().st_mode & 0o077]


def test_a_part_that_was_left_open_is_closed_but_the_folder_above_is_the_users(uses, cache_folder):
    uses["inflate"]()
    for folder in (cache_folder, cache_folder / "inflated"):
        folder.chmod(0o755)
    uses["inflate"]()
    assert (cache_folder / "inflated").stat().st_mode & 0o777 == 0o700
    assert cache.private_folder("new") == str(cache_folder / "new")
    assert cache_folder.stat().st_mode & 0o777 == 0o755


def test_a_cache_that_cannot_be_written_only_costs_time(uses, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "theirs.gz/cache"))  # Unwritable even for root.
    expect_all_to_work(uses)


@pytest.mark.parametrize("temporary_folder", ["full", "missing"])
def test_with_no_room_anywhere_only_steps_stops(uses, tmp_path, temporary_folder, monkeypatch):
    steps = uses.pop("steps")
    if temporary_folder == "missing":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with full_disk():
        expect_all_to_work(uses)
        with pytest.raises(sf.SourceError, match=r"nowhere to keep its index.*Set SHARDFEED_CACHE"):
            steps()
    assert steps() == 900
