"""Arrays that `sf.open` reads where they lie. The oracle is NumPy, or the same files converted."""

import os
import pickle
import shutil

import fsspec
import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardfeed as sf

COUNT = 5000
IDS = np.arange(COUNT)
X = np.random.default_rng(0).random((COUNT, 3, 5), "float32")


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE", str(tmp_path / "cache"))
    yield
    assert not (tmp_path / "cache" / "converted").exists()


def npz(folder, **arrays):
    np.savez(folder / "data.npz", **(arrays or {"x": X, "id": IDS}))
    return folder / "data.npz"


def npy_parts(folder):
    """The parts of the two arrays end in different places, and one is empty."""
    for name, values, cuts in [("x", X, [7, 7, 3000]), ("id", IDS, [1, 2500, 4999])]:
        for number, part in enumerate(np.split(values, cuts)):
            np.save(folder / f"{name}_{number}.npy", part)
    return folder / "*.npy"


def npz_parts(folder):
    for number, ids in enumerate(np.array_split(IDS, 11)):
        np.savez(folder / f"part{number}.npz", x=X[ids], id=ids)
    return folder / "part*.npz"


def hdf5(folder):
    with h5py.File(folder / "data.h5", "w", userblock_size=512) as file:
        file["x"], file["id"] = X, IDS
    return folder / "data.h5"


def by_name(folder):
    np.save(folder / "a.npy", X)
    np.save(folder / "b.npy", IDS)
    return {"x": folder / "a.npy", "id": folder / "b.npy"}


def in_a_store(folder):
    url = f"memory://{folder.name}/data.npz"
    fsspec.filesystem("memory").pipe(url, npz(folder).read_bytes())
    return url


FORMS = [npz, npy_parts, npz_parts, hdf5, by_name, in_a_store]


def served(loader):
    ids = []
    for batch in loader:
        assert (batch["x"] == X[batch["id"]]).all()
        ids += batch["id"].tolist()
    return ids


@pytest.mark.filterwarnings(
    "ignore::shardfeed.ShardfeedWarning"
)  # A store's blocks are large for so small a buffer.
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("buffer_bytes", ["32KiB", "8MiB"])
@pytest.mark.parametrize("unit", ["batch_size", "global_batch_size"])
def test_ranks_serve_each_row_once_and_resume(tmp_path, form, buffer_bytes, unit):
    ds = sf.open(form(tmp_path))
    options = {unit: 50, "shuffle": True, "buffer_bytes": buffer_bytes, "world_size": 2}
    shares = [served(ds.loader(rank=rank, **options)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == IDS.tolist() != shares[0] + shares[1]
    first, second = ds.loader(rank=0, **options), pickle.loads(pickle.dumps(ds)).loader(rank=0, **options)
    taken = len(next(iter(first))["id"])
    second.load_state_dict(first.state_dict())
    assert served(second) == shares[0][taken:]
    assert served(ds.loader(64)) == IDS.tolist()


@pytest.mark.parametrize("form", [npy_parts, in_a_store])
def test_any_ids_in_any_order(tmp_path, form):
    ds = sf.open(form(tmp_path))

    @settings(max_examples=60)
    @given(st.lists(st.integers(0, COUNT - 1) | st.integers(2490, 2510), max_size=40))
    def check(ids):
        batch = ds.read(ids)
        assert batch["id"].tolist() == ids and (batch["x"] == X[ids]).all()

    check()


@pytest.mark.parametrize("direct", ["0", "1"])
def test_large_rows_from_a_cold_disk(tmp_path, monkeypatch, direct):
    monkeypatch.setenv("SHARDFEED_DIRECT", direct)
    rows = np.random.default_rng(0).integers(0, 255, (60, 40_001), "uint8")
    with open(path := npz(tmp_path, x=rows, id=np.arange(60))) as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    ids = []
    for batch in sf.open(path).loader(7, shuffle=True):
        assert (batch["x"] == rows[batch["id"]]).all() and batch["x"].flags.aligned
        ids += batch["id"].tolist()
    assert sorted(ids) == list(range(60))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(12, dtype=">f4").reshape(4, 3),
        np.array([True, False, True, True]),
        np.arange(4, dtype="uint8"),
        np.arange(8, dtype="float16").reshape(4, 2),
        np.arange(4).astype("datetime64[s]"),
        np.arange(4) * 1j,
        np.array(["", "é", "long text", "a"]),
        np.array([b"", b"a\0b", b"c", b"d"]),
        np.zeros((4, 0), "float32"),
        np.zeros((0, 3), "float32"),
        np.array([(n, [n, -n], "w") for n in range(4)], [("a", "u1"), ("b", ">f8", 2), ("c", "U3")]),
    ],
    ids=lambda values: f"{values.dtype}{values.shape}",
)
def test_types_and_values_are_those_of_a_conversion(tmp_path, values):
    np.save(tmp_path / "values.npy", values)
    found, wanted = sf.open(tmp_path / "values.npy"), sf.convert(tmp_path / "values.npy", tmp_path / "ds")
    assert found.schema == wanted.schema and len(found) == len(values)
    for ids in (range(len(values)), range(len(values))[::-1]):
        for name, column in wanted.read(ids).items():
            own = found.select(name).read(ids)[name]
            assert (type(own), own.dtype, own.shape) == (type(column), column.dtype, column.shape)
            assert own.tolist() == column.tolist()


VIEWS = {
    "split": lambda ds: ds.split(0.8, 0.2)[1],
    "stratified": lambda ds: ds.split(0.5, 0.5, stratify="label")[0],
    "by": lambda ds: ds.split(0.5, 0.5, by="label")[0],
    "fold": lambda ds: ds.folds(3)[1][0],
    "split of repeats": lambda ds: sf.concat([ds, ds]).split(0.5, 0.5)[0],
    "filter": lambda ds: ds.filter(lambda batch: batch["label"] == 3, "label")[::-2],
    "group": lambda ds: ds.groups("label")[2].rename({"id": "n"}),
    "windows": lambda ds: ds[:900].windows(4, stride=3),
    "windows with gaps": lambda ds: ds[IDS % 100 != 0].windows(4),
    "steps": lambda ds: ds.steps(["x"], {"x": [-1, 0]}).split(0.5, 0.5)[0],
    "pack": lambda ds: ds.pack("x", 7),
    "join": lambda ds: ds.join({"weight": IDS / 2}).split(0.3, 0.7)[0],
    "mix": lambda ds: sf.mix([ds[:100], ds[100:]], [1, 1], length=400).split(0.5, 0.5)[0],
    "map": lambda ds: ds.map(lambda batch: {"twice": 2 * batch["id"]}, "id"),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_have_the_rows_that_they_have_over_shards(tmp_path, view):
    path = npz(tmp_path, x=X, id=IDS, label=IDS % 7)
    found, wanted = (VIEWS[view](ds) for ds in (sf.open(path), sf.convert(path, tmp_path / "ds")))
    assert found.schema == wanted.schema
    np.testing.assert_equal(found.read(slice(None)), wanted.read(slice(None)))
    assert sum(map(len, found.loader(64, shuffle=True, x="x"))) == len(wanted)


def test_a_split_of_overlapping_windows_is_refused(tmp_path):
    with pytest.raises(sf.ShardfeedError, match="Split the rows by time"):
        sf.open(npz(tmp_path)).windows(4).split(0.8, 0.2)


def test_sorted_rows_are_well_mixed(tmp_path):
    np.save(tmp_path / "label.npy", np.arange(10).repeat(100_000))
    loader = sf.open(tmp_path / "label.npy").loader(1000, shuffle=True, buffer_bytes="4MiB", x="label")
    counts = np.array([np.bincount(batch, minlength=10) for batch in loader])
    assert counts.var() / 90 < 1.1  # A perfect shuffle has a variance of 90.


def test_a_batch_can_be_changed_without_harm_to_the_next_epoch(tmp_path):
    loader = sf.open(npz(tmp_path)).loader(COUNT, shuffle=True)
    next(iter(loader))["x"][...] = 0
    assert len(served(loader)) == COUNT


def cut(path):
    os.truncate(path, 1000)


def replaced(path):
    """With a file of the same size and time."""
    (other := path.with_name("other")).write_bytes(path.read_bytes()[::-1])
    shutil.copystat(path, other)
    os.replace(other, path)


@pytest.mark.parametrize("change", [cut, replaced, os.remove])
def test_a_file_that_changes_is_an_error(tmp_path, change):
    path = npz(tmp_path, x=np.zeros((400, 40_000), "uint8"))
    batches = iter(sf.open(path).loader(2, shuffle=True, threads=1, buffer_bytes="1MiB"))
    next(batches)
    change(path)
    with pytest.raises(sf.SourceError, match=r"data\.npz has changed or gone"):
        list(batches)


def test_a_file_that_is_cut_already_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    cut(tmp_path / "x.npy")
    with pytest.raises(sf.SourceError, match="cut short"):
        sf.open(tmp_path / "x.npy")


@pytest.mark.parametrize("form", [npz, npy_parts, hdf5])
def test_a_state_fits_a_copy_of_the_files_and_no_other_data(tmp_path, form, monkeypatch):
    def loader(name):
        (tmp_path / name).mkdir()
        return sf.open(form(tmp_path / name)).loader(10, shuffle=True)

    state = loader("first").state_dict()
    loader("copy").load_state_dict(state)
    monkeypatch.setitem(globals(), "X", X + 1)
    with pytest.raises(sf.ShardfeedError, match="other data"):
        loader("other").load_state_dict(state)


def test_what_is_cached_for_a_view_goes_with_the_file(tmp_path):
    labels = IDS % 2
    for middle in (0, 5):
        labels[1000] = middle  # No sample of the file's bytes has this row.
        np.save(tmp_path / "label.npy", labels)
        parts = sf.open(tmp_path / "label.npy").split(0.5, 0.5, by="label")
        assert sum(middle in part.column("label") for part in parts) == 1


def test_arrays_of_several_lengths_need_select(tmp_path):
    path = npz(tmp_path, x_train=X, y_train=IDS, x_test=X[:9], y_test=IDS[:9], mean=np.float32(0))
    with pytest.raises(sf.SourceError, match="select="):
        sf.open(path)
    assert len(sf.open(path, select=["x_test", "y_test"])) == 9
    assert list(sf.open(path, select=["y_train", "x_train"]).schema) == ["y_train", "x_train"]
