"""`convert` in a script that is run again, or by several ranks."""

import argparse
import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import scipy.sparse
from PIL import Image

import shardfeed as sf
from shardfeed import _cli
from shardfeed import transforms as T
from shardfeed._writing import convert as conversion


def written(dest):
    return (dest / "shardfeed.json").stat().st_ino, (dest / "shardfeed.json").stat().st_ctime_ns


def assert_converts_once(dest, same, other):
    """Each is a function that calls `convert`."""
    length, before = len(same()), written(dest)
    assert len(same()) == length and written(dest) == before
    with pytest.raises(sf.SourceError, match=r"already holds a dataset, made with.*overwrite=True"):
        other()
    assert written(dest) == before


def save_npz(path, first):
    np.savez(path / "a.npz", id=np.arange(first, first + 9))
    return path / "a.npz"


def save_csv(path, first):
    (path / "a.csv").write_text(f"id,x\n{first},1\n7,2\n")
    return sf.Csv(path / "a.csv", header=True)


def save_folder(path, first):
    save_npz(path, first)
    return path


def save_named(path, first):
    np.save(path / "a.npy", np.arange(first, first + 3))
    return {"id": path / "a.npy", "y": np.ones(3)}


def save_mapped(path, first):
    np.save(path / "a.npy", np.arange(first, first + 9))
    return {"id": np.load(path / "a.npy", mmap_mode="r")[2:]}


def save_pictures(path, first):
    for name in "ab":
        (path / name).mkdir(exist_ok=True)
        Image.new("L", (4, 4), first).save(path / name / "0.png")
    return path


def save_listed_pictures(path, first):
    if not (path / "list.csv").exists():
        (path / "list.csv").write_text("path,label\na/0.png,a\nb/0.png,b\n")
    return sf.ImageFolder(save_pictures(path, first) / "list.csv")


def save_hdf5(path, first):
    import h5py

    with h5py.File(path / "a.h5", "w") as file:
        file["id"] = np.arange(first, first + 9)
    return path / "a.h5"


def save_zarr(path, first):
    import zarr

    zarr.open_group(path / "a.zarr", mode="w")["id"] = np.arange(first, first + 9)
    return path / "a.zarr"


def save_dataset(path, first):
    sf.convert({"id": np.arange(first, first + 9)}, path / "ds", overwrite=True)
    return path / "ds"


SAVERS = [value for name, value in list(globals().items()) if name.startswith("save_")]


@pytest.mark.parametrize("save", SAVERS)
def test_the_same_files_are_converted_once_and_changed_ones_are_refused(tmp_path, save):
    (raw := tmp_path / "raw").mkdir()
    source, dest = save(raw, 0), tmp_path / "d"
    assert_converts_once(dest, lambda: sf.convert(source, dest), lambda: sf.convert(save(raw, 1), dest))


def test_finished_files_are_not_surveyed_and_the_folder_is_not_written_to(tmp_path, monkeypatch):
    source = save_csv(tmp_path, 0)
    sf.convert(source, tmp_path / "d")
    monkeypatch.setattr(conversion, "recognize", None)
    before = (tmp_path / "d").stat().st_mtime_ns
    assert len(sf.convert(source, tmp_path / "d", threads=1, progress=False, processes=2)) == 2
    assert (tmp_path / "d").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    "options",
    [
        {"shard_bytes": 100},
        {"compression": "gzip"},
        {"shuffle": True},
        {"select": ["id"]},
        {"cast": {"id": "int8"}},
        {"features": {"id": sf.Fixed("int32")}},
        {"class_names": {"id": list("abcdefghi")}},
        {"transform": T.OneHot("id", 9)},
    ],
)
def test_other_options_are_refused(tmp_path, options):
    convert = functools.partial(sf.convert, save_npz(tmp_path, 0), tmp_path / "d")
    assert_converts_once(tmp_path / "d", lambda: convert(**options), convert)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.arange(12).reshape(4, 3).T + n,
        lambda n: {"a": {"b": [1, n]}, "text": np.array(["a", "b"], object)},
        lambda n: [{"id": 1}, {"id": n}],
        lambda n: [{"id": np.int8(1), "v": np.full(2, n * (row == 70))} for row in range(99)],
        lambda n: pd.DataFrame({"id": [1, n], "text": ["a", "b"]}),
        lambda n: polars.DataFrame({"id": [1, n], "text": ["a", "b"]}),
        lambda n: pa.table({"id": [1, 2, 3, 4]}).slice(n, 2),
        lambda n: {"m": scipy.sparse.csr_matrix(np.eye(2) * (n + 1))},
        lambda n: {"r": sf.RaggedArray(np.arange(3), np.array([0, n, 3]))},
    ],
)
def test_data_in_memory_is_known_by_its_values(tmp_path, make):
    assert_converts_once(
        tmp_path, lambda: sf.convert(make(0), tmp_path), lambda: sf.convert(make(1), tmp_path)
    )


@pytest.mark.parametrize("view", [lambda ds, n: ds[n : n + 4], lambda ds, n: ds.join({"y": np.full(9, n)})])
def test_views_are_known_by_their_rows(tmp_path, view):
    ds, dest = sf.open(save_dataset(tmp_path, 0)), tmp_path / "d"
    assert_converts_once(dest, lambda: sf.convert(view(ds, 0), dest), lambda: sf.convert(view(ds, 1), dest))


CHANGES = {
    "code": "def f(batch, rng): return {'id': batch['id'] + VALUE}",
    "global": "n = VALUE\ndef f(batch, rng): return {'id': [one + n for one in batch['id']]}",
    "closure": "f = (lambda n: lambda batch, rng: {'id': batch['id'] + n})(VALUE)",
    "default": "def f(batch, rng, n=VALUE): return {'id': batch['id'] + n}",
    "helper": "@functools.cache\ndef n(): return VALUE\ndef f(batch, rng): return {'id': batch['id'] + n()}",
    "partial": "f = functools.partial(lambda batch, rng, n: {'id': batch['id'] + n}, n=VALUE)",
    "array": "n = np.full(10**4, 5); n[-1] = VALUE\ndef f(batch, rng): return {'id': batch['id'] + n.sum()}",
    "method": "class F:\n def n(self): return VALUE\n"
    " def __call__(self, b, r): return {'id': b['id'] + self.n()}\nf = F()",
    "argument": "a = argparse.Namespace(n=VALUE, rank=object())\ndef f(b, rng): return {'id': b['id'] + a.n}",
    "file": "open('n', 'w').close(); os.truncate('n', VALUE)\n"
    "def f(b, r): return {'id': b['id'] + os.path.getsize('n')}",
    "variable": "os.environ['N'] = 'VALUE'\ndef f(batch, rng): return {'id': batch['id'] + int(os.environ['N'])}",
    "each record": "f = T.PerRecord(lambda record, rng: {'id': record['id'] + VALUE})",
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_a_function_whose_code_or_values_changed_is_refused(tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("N", "")
    source, dest = save_npz(tmp_path, 0), tmp_path / "d"

    def convert(value):
        script = {
            "__name__": "__main__",
            "argparse": argparse,
            "functools": functools,
            "np": np,
            "os": os,
            "T": T,
        }
        exec(CHANGES[change].replace("VALUE", value), script)
        return sf.convert(source, dest, transform=script["f"])

    assert_converts_once(dest, lambda: convert("1"), lambda: convert("2"))


def test_what_cannot_be_told_again_is_refused_with_advice_that_works(tmp_path):
    lock = threading.Lock()

    def locking(batch, rng):
        with lock:
            return batch

    calls = {
        "a generator cannot show": lambda **more: sf.convert(({"id": n} for n in range(3)), tmp_path, **more),
        "transform cannot be compared": lambda **more: sf.convert(
            {"id": [1]}, tmp_path, transform=locking, **more
        ),
    }
    for reason, convert in calls.items():
        length = len(convert(overwrite=True))
        with pytest.raises(sf.SourceError, match=f"{reason}.*sf.open.*overwrite=True"):
            convert()
        assert len(sf.open(tmp_path)) == length


def test_a_script_that_converts_and_appends_files_can_run_twice(tmp_path):
    np.savez(tmp_path / "b.npz", id=[20, 21])
    source = save_npz(tmp_path, 0)
    for _ in range(2):
        sf.convert(source, tmp_path / "d")
        assert len(sf.convert(tmp_path / "b.npz", tmp_path / "d", append=True)) == 11
    np.savez(tmp_path / "b.npz", id=[22, 23, 24])
    assert len(sf.convert(tmp_path / "b.npz", tmp_path / "d", append=True)) == 14


def test_named_array_files_are_appended_once_and_equal_values_each_time(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    for _ in range(2):
        assert len(sf.convert({"id": tmp_path / "a.npy"}, tmp_path / "d", append=True)) == 3
    sf.convert({"id": np.arange(2)}, tmp_path / "d", append=True)
    with pytest.warns(sf.ShardfeedWarning, match="twice"):
        assert len(sf.convert({"id": np.arange(2)}, tmp_path / "d", append=True)) == 7


def test_the_command_says_that_it_was_done(tmp_path, capsys):
    source = save_npz(tmp_path, 0)
    sf.convert(source, tmp_path / "d")
    assert _cli.main(["convert", str(source), str(tmp_path / "d")]) == 0
    assert "holds this conversion already" in capsys.readouterr().out
    assert _cli.main(["convert", str(source), str(tmp_path / "d"), "--shuffle"]) == 1
    assert "made with other options" in capsys.readouterr().err


RANK = """
import sys, shardfeed as sf
STOP = {"a", "the", "of", "and"}
def count(batch, rng):
    print("converting")
    return {"id": batch["id"] + len(STOP)}
print("ready", flush=True)
sys.stdin.read()
print(sf.convert(sys.argv[1], sys.argv[2], transform=count).column("id").sum())
"""


def converted_by_ranks(source, dest, environment):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, source, dest],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment | {"PYTHONHASHSEED": str(rank)},
        )
        for rank in range(3)
    ]
    assert [rank.stdout.readline() for rank in ranks] == ["ready\n"] * 3
    for rank in ranks:
        rank.stdin.close()
    output = []
    for rank in ranks:
        with rank:
            output += rank.stdout.read().split()
    return sorted(output)


@pytest.mark.slow
def test_ranks_that_start_together_write_once(tmp_path):
    assert converted_by_ranks(save_npz(tmp_path, 0), tmp_path / "d", {}) == ["72", "72", "72", "converting"]


@pytest.mark.slow
def test_ranks_write_once_to_an_object_store(tmp_path):
    pytest.importorskip("moto")
    from servers import s3_server

    with s3_server() as s3:
        output = converted_by_ranks(save_npz(tmp_path, 0), f"{s3.new_bucket()}/d", s3.environment())
    assert output == ["72", "72", "72", "converting"]
