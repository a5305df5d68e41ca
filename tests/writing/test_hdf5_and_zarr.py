"""The paths of HDF5 files and Zarr stores as sources."""

import pickle

import fsspec
import h5py
import numpy as np
import pytest
import zarr

import shardfeed as sf
from shardfeed._sources.base import SourceContext
from shardfeed._writing.recognize import recognize

X = np.arange(12, dtype="f4").reshape(4, 3)


def save_hdf5(path, **options):
    with h5py.File(path, "w", **options) as file:
        file.create_dataset("inner/x", data=X, chunks=(3, 3), compression="gzip")
        file["text"] = list("abcé")
        file["lists"] = np.array([np.arange(n) for n in range(4)], h5py.vlen_dtype("int64"))
    return path


@pytest.mark.parametrize(("name", "options"), [("a.h5", {}), ("a.hdf5", {"userblock_size": 512}), ("a", {})])
def test_an_hdf5_file(tmp_path, name, options):
    batch = sf.convert(save_hdf5(tmp_path / name, **options), tmp_path / "d").read(range(4))
    assert {name: column.tolist() for name, column in batch.items()} == {
        "inner/x": X.tolist(),
        "lists": [[], [0], [0, 1], [0, 1, 2]],
        "text": list("abcé"),
    }


def test_hdf5_files_go_end_to_end_and_may_be_urls(tmp_path):
    for number in range(2):
        fsspec.filesystem("memory").put_file(save_hdf5(tmp_path / "a.h5"), f"/{tmp_path.name}/{number}.h5")
    ds = sf.convert(f"memory://{tmp_path.name}/*.h5", tmp_path / "d", select=["inner/x"])
    assert ds.column("inner/x").tolist() == 2 * X.tolist()


def test_hdf5_files_that_cannot_be_read_are_named(tmp_path):
    (tmp_path / "cut.h5").write_bytes(save_hdf5(tmp_path / "a.h5").read_bytes()[:900])
    with pytest.raises(sf.SourceError, match=r"Cannot read .*cut.h5"):
        sf.convert(tmp_path / "cut.h5", tmp_path / "d")
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["x"] = h5py.ExternalLink("a.h5", "inner/x")
    with pytest.raises(sf.SourceError, match=r"'x' in .*linked.h5 keeps its values in other files"):
        sf.convert(tmp_path / "linked.h5", tmp_path / "d")
    with h5py.File(tmp_path / "linked.h5") as file:
        assert len(sf.convert(file, tmp_path / "d")) == 4


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_group_or_array(tmp_path, version):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=version)
    group["y"], group["inner/x"] = np.arange(4), X
    ds = sf.convert(tmp_path / "a.zarr", tmp_path / "d")
    assert list(ds.schema) == ["inner/x", "y"] and ds.column("inner/x").tolist() == X.tolist()
    zarr.save_array(tmp_path / "x.zarr", X, zarr_format=version)
    assert sf.convert(tmp_path / "x.zarr", tmp_path / "e").column("x").tolist() == X.tolist()


def test_an_hdf5_source_pickles_for_a_cluster(tmp_path):
    source = recognize(save_hdf5(tmp_path / "a.h5"), SourceContext(select=("inner/x",)))
    (job,) = pickle.loads(pickle.dumps(source)).jobs(2, 4)
    assert job().columns["inner/x"].tolist() == X[2:].tolist()
