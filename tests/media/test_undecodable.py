"""Pictures that cannot be decoded: skipped by a loader on request, and found by `verify --decode`."""

import numpy as np
import pytest
from pictures import saved

import shardfeed as sf
from shardfeed import transforms as T
from shardfeed._cli import main

BAD = [0, 9, 10, 21]


def converted(folder, bad):
    files = [saved(np.random.default_rng(n).integers(0, 256, (24, 32, 3), np.uint8)) for n in range(22)]
    files = [[data[:-90], data[:40], b"<html>"][n % 3] if n in bad else data for n, data in enumerate(files)]
    sf.convert(({"id": n, "image": data} for n, data in enumerate(files)), folder)
    return folder


def rows(batches):
    return [dict(zip(batch["id"].tolist(), batch["image"].tolist(), strict=True)) for batch in batches]


@pytest.mark.parametrize(
    ("spec", "recipe"),
    [
        (sf.Image(8), None),
        (sf.Image(), [T.RandomResizedCrop("image", 8), T.ColorJitter("image", 0.5)]),
        (sf.Fixed(bytes), [T.Decode("image", sf.Image()), T.RandomResizedCrop("image", 8)]),
    ],
    ids=["plain", "fused", "Decode"],
)
@pytest.mark.parametrize("rank", [0, 1])
def test_the_others_keep_their_batches_and_their_draws(tmp_path, spec, recipe, rank):
    def loader(folder):
        ds = sf.open(folder, {"image": spec}, on_damage="skip").rename({})
        return ds.loader(4, shuffle=True, transform=recipe, rank=rank, world_size=2)

    whole = rows(loader(converted(tmp_path / "whole", [])))
    damaged = converted(tmp_path / "damaged", BAD)
    with pytest.warns(sf.ShardfeedWarning) as caught:
        first = loader(damaged)
        found, state = rows([next(iter(first))]), first.state_dict()
        (second := loader(damaged)).load_state_dict(state)
        found += rows(second)
    assert found == [{n: image for n, image in batch.items() if n not in BAD} for batch in whole]
    missing = {n for batch in whole for n in batch if n in BAD}
    named = {n for n in range(22) for warning in caught if f".tfrecord, record {n}: " in str(warning.message)}
    assert missing and named == missing


def test_a_batch_may_be_left_empty(tmp_path):
    ds = sf.open(converted(tmp_path, BAD), {"image": sf.Image()}, on_damage="skip")[9:12]
    with pytest.warns(sf.ShardfeedWarning, match="Left out of its batch: 'image' in"):
        shapes = [batch.shape for batch in ds.loader(2, transform=T.Resize("image", (4, 5)), x="image")]
    assert shapes == [(0, 4, 5, 3), (1, 4, 5, 3)]


def test_nothing_is_skipped_unasked(tmp_path):
    with pytest.raises(sf.SchemaError, match="record 9: the JPEG"):
        list(sf.open(converted(tmp_path, [9]), {"image": sf.Image(8)}).loader(4))


def test_verify_finds_them_all(tmp_path, capsys):
    assert main(["verify", "--decode", str(converted(tmp_path / "whole", []))]) == 0
    assert "Decoded: image." in capsys.readouterr().out
    folder = str(converted(tmp_path / "damaged", BAD))
    assert main(["verify", folder]) == 0 and main(["verify", "--decode", folder]) == 1
    output = capsys.readouterr().out
    assert [n for n in range(22) if f", record {n}: " in output] == BAD and "4 faults" in output


def test_verify_looks_inside_lists(tmp_path, capsys):
    data = saved(np.zeros((8, 8), np.uint8), "PNG")
    sf.convert([{"frames": [data]}, {"frames": [data, data[:-20]]}, {"frames": []}], tmp_path)
    assert main(["verify", "--decode", str(tmp_path)]) == 1
    assert "record 1: the PNG is cut short" in capsys.readouterr().out
