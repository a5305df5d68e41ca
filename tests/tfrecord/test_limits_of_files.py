"""Swarms of damage, many compressed shards, and indexes that cannot be true."""

import gzip
import json
import os
import struct

import numpy as np
import pytest
from framing import example, write

import shardfeed as sf
from shardfeed import _core
from shardfeed._base.threads import Pool, Stopped
from shardfeed._storage.paths import find_files
from shardfeed._tfrecord import inflate


@pytest.fixture
def flipped(tmp_path):
    """A gzip file in which a byte of an early header is wrong, and is copied on into most later ones."""
    sf.convert({"id": np.arange(2**14, 2**14 + 3000), "x": np.zeros((3000, 700), "u1")}, tmp_path / "d")
    frames = np.fromfile(tmp_path / "d" / "part-00000.tfrecord", "u1").reshape(3000, -1)
    frames[1000::2, 8] ^= 0x10
    frames[1000::4, 2] ^= 0x13
    (tmp_path / "a.gz").write_bytes(gzip.compress(frames.tobytes(), 1)[:-8] + bytes(8))
    return tmp_path / "a.gz"


@pytest.mark.slow
def test_a_swarm_of_damage_is_inflated_about_once_and_raised_early(flipped, monkeypatch):
    inflated, step = [], inflate._StreamPosition.step
    monkeypatch.setattr(
        inflate._StreamPosition, "step", lambda *given: inflated.append(step(*given)) or inflated[-1]
    )
    with pytest.raises(sf.CorruptRecordError) as caught:
        sf.open(flipped)
    assert caught.value.record == 1000
    inflated.clear()
    with pytest.warns(sf.ShardfeedWarning, match="Skipped 1,000"):
        dataset = sf.open(flipped, on_damage="skip")
    assert sum(map(len, inflated)) < 3 * 3000 * 760
    assert (dataset.read(range(2000))["id"] - 2**14).tolist() == [*range(1000), *range(1001, 3000, 2)]


def test_a_scan_stops_with_its_pool_as_after_ctrl_c(flipped):
    pool = Pool(1)

    def scan():
        pool.stopped = True
        return inflate.InflatingFile(find_files(flipped)[0], "gzip", 1 << 20).read(1 << 40, 1)

    with pool, pytest.raises(Stopped):
        pool.submit(scan).result()


@pytest.mark.filterwarnings("ignore:.*does not fit")
@pytest.mark.parametrize("room", ["1GB", "8KB"])
@pytest.mark.slow
def test_many_compressed_shards_do_not_each_search_the_cache(tmp_path, monkeypatch, cache_folder, room):
    sf.convert({"id": np.arange(5)}, tmp_path / "one")
    (tmp_path / "d").mkdir()
    for number in range(200):
        content = gzip.compress((tmp_path / "one" / "part-00000.tfrecord").read_bytes())
        (tmp_path / "d" / f"{number}.tfrecord.gz").write_bytes(content)
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", room)
    monkeypatch.setattr("shardfeed._storage.cache._SEARCH_PAUSE", 1e9)
    searched, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: searched.append(folder) or scandir(folder))
    assert len(sf.open(tmp_path / "d")) == 1000
    assert 1 <= searched.count(str(cache_folder / "inflated")) <= 2


def test_copies_that_nobody_uses_make_way(tmp_path, monkeypatch, cache_folder):
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "100KB")
    sf.convert({"id": np.arange(2000)}, tmp_path / "d")
    for name in "ab":
        (tmp_path / name).write_bytes(gzip.compress((tmp_path / "d" / "part-00000.tfrecord").read_bytes()))
        assert sf.open(tmp_path / name)[1999]["id"] == 1999  # Without a copy, this would warn.
        [copy] = [path for path in (cache_folder / "inflated").iterdir() if path.name != "ledger"]
        os.utime(copy, (0, 0))


def rewrite(path, change):
    """With right checksums."""
    content = path.read_bytes()
    end = 20 + struct.unpack_from("<I", content, 12)[0]
    header = json.loads(content[20:end])
    shape = header["marks"]["shape"]
    marks = np.frombuffer(content[end:], header["marks"]["dtype"], shape[0] * shape[1]).reshape(shape).copy()
    witnesses = content[end + marks.nbytes :]
    text = change(header, marks)
    header["marks"]["crc32c"] = _core.crc32c(marks.tobytes())
    text = text if isinstance(text, bytes) else json.dumps(header).encode()
    path.write_bytes(
        content[:12] + struct.pack("<II", len(text), _core.crc32c(text)) + text + marks.tobytes() + witnesses
    )


def setting(*keys, to):
    def change(header, marks):
        target = marks if isinstance(keys[0], int) else header
        for key in keys[:-1]:
            target = target[key]
        target[keys[-1]] = to

    return change


IN_ANY_INDEX = [
    lambda *_: b"[" * 200_000,
    lambda *_: b"[1]",
    lambda *_: b"{}",
    *(setting("frame_bytes", to=value) for value in (-1, 33, 2**70, "a", float("inf"))),
    *(setting("marks", "shape", to=value) for value in ([-1], [2, 2**60], [1, -1], None)),
    setting("marks", "dtype", to="O"),
    *(setting("witnesses", "shape", to=value) for value in ([1, 2000], [4, 500], [2, 2**60], None)),
    setting("witnesses", to=5),
    *(setting(0, 0, to=1), setting(0, -1, to=2**32 - 1), setting(0, -1, to=999), setting(1, 2, to=0)),
    setting(1, -1, to=2**32 - 1),
]
IN_A_SUMMARY = [
    *(setting("records", to=value) for value in (-5, 2**60, 2**70, None)),
    *(setting("data_bytes", to=value) for value in (16_000, 2**60)),
    *(setting("compression", to="lzma"), setting("damage", to=[[1]]), setting("damage", to=[[-1, 0, "", 1]])),
    *(setting("survey", "records", to=2**60), setting("survey", "facts", 0, 2, to=2**62)),
    *(setting("survey", "facts", 0, 0, to=5), setting("survey", "facts", 0, 4, to="a")),
]


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.slow
def test_an_impossible_index_is_built_again(tmp_path, cache_folder, ours):
    sf.convert({"id": np.arange(1000)}, tmp_path)
    if not ours:
        (tmp_path / "shardfeed.json").unlink()
        sf.open(tmp_path)
    [path] = (tmp_path if ours else cache_folder / "indexes").glob("*.index")
    good, written = path.read_bytes(), path.stat().st_mtime_ns
    assert sf.open(tmp_path)[999]["id"] == 999 and path.stat().st_mtime_ns == written
    for number, change in enumerate(IN_ANY_INDEX + ([] if ours else IN_A_SUMMARY)):
        path.write_bytes(good)
        rewrite(path, change)
        dataset = sf.open(tmp_path)
        assert np.array_equal(dataset.read(range(len(dataset)))["id"], np.arange(1000)), number


@pytest.mark.parametrize(("place", "value"), [(0, 2**60), (1, -7), (2, -1), (3, 2**62)])
def test_an_impossible_index_of_steps_is_built_again(tmp_path, cache_folder, place, value):
    path = write(tmp_path / "a", [example({"v": np.arange(count)}) for count in (20_000, 30_000)])
    sf.open(path).steps(["v"])[0]
    [index] = (cache_folder / "indexes").glob("*.pieces")
    good = index.read_bytes()
    content, tail = bytearray(good), len(good) - 16 - (2 * 17 + 8)
    assert struct.unpack_from("<2q", content, tail) == (20_000, 30_000)
    struct.pack_into("<q", content, tail + 8 * place, value)
    index.write_bytes(content[:-4] + struct.pack("<I", _core.crc32c(index.stem.encode() + content[tail:-16])))
    assert sf.open(path).steps(["v"]).read([19_999, 20_001])["v"].tolist() == [19_999, 1]
    assert index.read_bytes() == good
