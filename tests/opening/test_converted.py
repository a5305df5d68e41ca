"""Sources that `sf.open` converts into the cache."""

import gc
import os
import stat
import subprocess
import sys

import numpy as np
import pytest
from file_sources import COUNT, SAVERS, csv, parquet, pictures, table
from inspection_cases import run

import shardfeed as sf
from shardfeed._writing import convert

IDS = np.arange(COUNT)


def copies(cache_folder):
    return sorted(path for path in cache_folder.glob("converted/*") if path.is_dir())


def save_many(folder, count, rows=20_000):
    """Each takes about 1 MB as shards."""
    for number in range(count):
        table(np.arange(rows) + number).to_parquet(folder / f"{number}.parquet")
    return [folder / f"{number}.parquet" for number in range(count)]


@pytest.mark.parametrize("save", SAVERS)
def test_each_source_is_converted_once_and_again_when_it_changes(tmp_path, cache_folder, monkeypatch, save):
    source = save(tmp_path, IDS)
    ds = sf.open(source)
    assert ds.column("id").tolist() == IDS.tolist()
    assert ds.schema == sf.convert(source, tmp_path / "own").schema
    assert str(source) in repr(ds)
    served = np.concatenate([batch["id"] for batch in ds.loader(32, shuffle=True)])
    assert served.tolist() != IDS.tolist() == sorted(served)
    (first,) = copies(cache_folder)
    with monkeypatch.context() as patch:
        patch.setattr(convert.Conversion, "run", None)
        assert len(sf.open(source)) == COUNT
    del ds
    gc.collect()
    assert sf.open(save(tmp_path, IDS[::-1])).column("id").tolist() == IDS[::-1].tolist()
    assert len(copies(cache_folder)) == 1 and not first.exists()


def test_a_copy_that_is_open_outlasts_a_change_of_its_source(tmp_path):
    old = sf.open(parquet(tmp_path, IDS))
    new = sf.open(parquet(tmp_path, IDS + 1))
    assert (old[0]["id"], new[0]["id"]) == (0, 1)


def test_options_make_copies_of_their_own(tmp_path, cache_folder):
    source = csv(tmp_path, IDS)
    for _ in range(2):
        assert list(sf.open(source, select=["size"]).schema) == ["size"]
        assert sf.open(sf.Csv(source, types={"id": "str"}))[7]["id"] == "7"
        assert sf.open(source, {"size": sf.Fixed("float32")})[1]["size"].dtype == "float32"
        assert len(copies(cache_folder)) == 3
    folder = pictures(tmp_path, IDS[:3])
    assert sf.open(sf.ImageFolder(folder, size=(2, 3)))[0]["image"].shape == (2, 3, 3)
    listed = sf.open(sf.ImageFolder([(folder / "0.png", "b"), (folder / "1.png", "a")]))
    assert listed.column("label").tolist() == [1, 0]


def test_splits_are_chosen_as_for_a_conversion(tmp_path):
    for split, ids in {"train": IDS[:10], "test": IDS[10:]}.items():
        table(ids).to_parquet(tmp_path / f"{split}.parquet")
    with pytest.raises(sf.SourceError, match="holds the splits test, train"):
        sf.open(tmp_path)
    assert [len(sf.open(tmp_path, split=split)) for split in ("train", "test", "all")] == [10, 290, 300]


def test_a_state_fits_a_copy_that_was_made_again(tmp_path, capsys):
    source = parquet(tmp_path, IDS)
    loader = sf.open(source).loader(100, shuffle=True)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    rest = [batch["id"].tolist() for batch in batches]
    del loader, batches
    gc.collect()
    assert "Kept" not in run(capsys, "cache", "clear")
    (again := sf.open(source).loader(100, shuffle=True)).load_state_dict(state)
    assert [batch["id"].tolist() for batch in again] == rest


def test_the_bar_says_where_and_how_large(tmp_path, cache_folder, monkeypatch):
    labels, real = [], convert.Progress
    monkeypatch.setattr(
        convert, "Progress", lambda label, *a, **k: labels.append(label) or real(label, *a, **k)
    )
    sf.open(*save_many(tmp_path, 1))
    (folder,) = copies(cache_folder)
    size = sum(path.stat().st_size for path in folder.glob("*.tfrecord"))
    assert labels[0].startswith(f"Converting into {folder} (about ")
    assert float(labels[0].split()[-2]) == pytest.approx(size / (1024 if "KiB" in labels[0] else 2**20), 0.1)


def test_past_the_limit_it_stops_at_once_and_the_advice_works(tmp_path, cache_folder, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "100KB")
    (source,) = save_many(tmp_path, 1)
    with pytest.raises(
        sf.SourceError, match=r"takes about .* may hold 97\.7 KiB\. .*sf\.convert\(source, folder"
    ):
        sf.open(source)
    assert not list(cache_folder.rglob("*.tfrecord"))
    assert len(sf.convert(source, tmp_path / "own")) == 20_000
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "10MB")
    assert len(sf.open(source)) == 20_000


def test_the_longest_unused_makes_way_unless_it_is_open(tmp_path, cache_folder, monkeypatch, capsys):
    first, second, third = save_many(tmp_path, 3)
    size = sf.convert(first, tmp_path / "own")._rows.footprint.stored_bytes
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", str(int(2.5 * size)))
    for source in (first, second, first, third):
        sf.open(source)
        gc.collect()
    listed = run(capsys, "cache")
    assert [str(source) in listed for source in (first, second, third)] == [True, False, True]
    held = [sf.open(first), sf.open(third)]
    with pytest.raises(sf.SourceError, match="of which open datasets take"):
        sf.open(second)
    assert "Kept 2 datasets that a running program has open" in run(capsys, "cache", "clear")
    assert [len(ds.column("id")) for ds in held] == [20_000, 20_000]


def test_ranks_that_open_together_convert_once(tmp_path, cache_folder):
    (source,) = save_many(tmp_path, 1)
    program = (
        "import sys, shardfeed as sf; from shardfeed._writing.convert import Conversion as C; real = C.survey\n"
        "C.survey = lambda *a: print('surveyed') or real(*a)\n"
        "print(sf.open(sys.argv[1]).column('id').sum())"
    )
    command = [sys.executable, "-c", program, source]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    lines = sorted(line for rank in ranks for line in rank.communicate()[0].split())
    assert lines == [str(sum(range(20_000)))] * 3 + ["surveyed"]


def test_copies_are_private(tmp_path, cache_folder):
    sf.open(parquet(tmp_path, IDS))
    assert stat.S_IMODE((cache_folder / "converted").stat().st_mode) == 0o700


def test_a_cache_that_cannot_be_written_is_an_error_of_ours(tmp_path, monkeypatch):
    source = parquet(tmp_path, IDS)
    monkeypatch.setenv("SHARDFEED_CACHE", str(source / "cache"))
    with pytest.raises(sf.SourceError, match=r"cannot be written: Not a directory.*sf\.convert"):
        sf.open(source)


@pytest.mark.parametrize("given", [{"x": IDS}, IDS, table(IDS), {}])
def test_data_in_memory_is_sent_to_convert(given):
    with pytest.raises(sf.ShardfeedError, match=r"is in memory\. .*sf\.convert"):
        sf.open(given)


def test_clearing_leaves_what_is_not_ours(tmp_path, cache_folder, capsys):
    assert run(capsys, "cache").endswith("holds 0 B.\n")
    assert os.listdir(cache_folder) == []
    (cache_folder / "mine.txt").write_text("keep")
    sf.open(parquet(tmp_path, IDS)).filter(lambda batch: batch["id"] > 5).split(0.5, 0.5, by="id")
    gc.collect()
    assert "converted from" in (listed := run(capsys, "cache")) and "plans of views" in listed
    assert run(capsys, "cache", "clear").startswith("Removed ")
    assert run(capsys, "cache").endswith("holds 0 B.\n")
    assert (cache_folder / "mine.txt").read_text() == "keep"
