"""A view is written as it reads."""

import io

import numpy as np
import pytest
from PIL import Image

import shardfeed as sf


def jpeg(n):
    Image.new("RGB", (4 + n % 2, 4), (n, 0, 0)).save(stream := io.BytesIO(), "JPEG")
    return stream.getvalue()


def stored(dest):
    records = [
        {
            "id": n,
            "group": n // 4,
            "tokens": np.arange(1 + n % 5, dtype="u2"),
            "grid": np.full((1 + n % 2, 1 + n % 3), n / 3),
            "maybe": None if n % 2 else f"é{n}",
            "image": jpeg(n),
            "steps/frame": [jpeg(n + step) for step in (0, 2, 4)[: 1 + n % 3]],
            "steps/action": np.full((1 + n % 3, 2), n, "f4"),
        }
        for n in range(12)
    ]
    features = {"image": sf.Image(), "steps/frame": sf.VarLen(sf.Image())}
    return sf.convert(records, dest, features=features, class_names={"group": list("abc")})


VIEWS = {
    "rename": lambda ds: ds.rename({"id": "group", "group": "id", "grid": "g"})[::-1],
    "join": lambda ds: ds.join({"embedding": np.arange(24.0).reshape(12, 2)}),
    "pack": lambda ds: ds.pack("tokens", 8),
    "steps": lambda ds: ds.steps("steps"),
    "steps with windows": lambda ds: ds.steps("steps", {"steps/frame": [-1, 0], "steps/action": range(3)}),
    "zero edges": lambda ds: ds.steps("steps", {"steps/frame": [-1, 0]}, edges="zero"),
    "windows": lambda ds: ds.select("id", "image", "tokens").windows(2),
    "mix": lambda ds: sf.mix({"a": ds[:3], "b": ds[3:]}, source="from"),
}


def plain(value):
    return [plain(row) for row in value] if isinstance(value, sf.RaggedArray) else np.asarray(value).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", VIEWS)
def test_a_view_is_written_as_it_reads(tmp_path, kind):
    view = VIEWS[kind](stored(tmp_path / "a"))
    copy = sf.convert(view, tmp_path / "b", shard_bytes=4000)
    assert (len(copy), list(copy.schema), copy.class_names) == (
        len(view),
        list(view.schema),
        view.class_names,
    )
    found = copy.read(range(len(copy)))
    for name, column in view.read(range(len(view))).items():
        assert (plain(found[name]), found[name].dtype) == (plain(column), column.dtype), name
    assert kind == "pack" or any(jpeg(0) in payload for payload in copy.records())
    name = next(iter(view.schema))
    shuffled = sf.convert(view, tmp_path / "c", shuffle=True, select=[name])
    assert sorted(plain(shuffled.column(name))) == sorted(plain(view.column(name)))
    assert len(sf.convert(view[:0], tmp_path / "d")) == 0


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"shuffle": True}])
def test_a_mapped_view_keeps_its_lists_of_lists(tmp_path, options):
    ds = sf.convert({"n": np.arange(6), "tokens": [[n] * n for n in range(6)]}, tmp_path / "plain")
    view = ds.windows(2).map(lambda batch: {"first": batch["n"][:, 0]})
    sf.convert(view[:3], tmp_path / "mapped", **options)
    batch = sf.convert(view[3:], tmp_path / "mapped", append=True, **options).read(range(5))
    rows = sorted(zip(batch["first"].tolist(), batch["tokens"].tolist(), strict=True))
    assert rows == [(n, [[n] * n, [n + 1] * (n + 1)]) for n in range(5)]


def test_a_mapped_view_without_rows_keeps_its_features(tmp_path):
    ds = sf.convert({"n": np.arange(6)}, tmp_path / "plain")
    empty = sf.convert(
        ds.map(lambda batch: {"share": batch["n"] / (1 + batch["n"].max())})[:0], tmp_path / "mapped"
    )
    assert len(empty) == 0 and empty.schema == {"n": sf.Fixed("int64"), "share": sf.Raw("float64", ())}
