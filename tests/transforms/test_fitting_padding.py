"""`fit` and `describe` leave out the padding that a mask or a segment marks."""

import numpy as np
import pytest
from pictures import saved

import shardfeed as sf
from shardfeed import transforms as T

ACTIONS = [
    np.random.default_rng(length).normal(10, 2, (length, 2)).astype(np.float32) for length in (3, 7, 12)
]
# The values that windows of the next 8 steps really hold.
REAL = np.concatenate([one[step : step + 8] for one in ACTIONS for step in range(len(one))])


@pytest.fixture
def episodes(tmp_path):
    records = [{"steps/action": one, "steps/reward": one[:, 0]} for one in ACTIONS]
    return sf.convert(records, tmp_path / "episodes")


@pytest.mark.parametrize("edges", ["zero", "repeat"])
def test_windows_of_steps(episodes, edges, tmp_path):
    steps = episodes.steps("steps", {"steps/action": range(8)}, edges=edges)
    renamed = steps.rename({"steps/action": "a"})
    views = {
        "steps/action": [steps, sf.convert(steps, tmp_path / "copy")],
        "a": [renamed, sf.convert(renamed, tmp_path / "renamed"), renamed.rename({"steps/action/mask": "m"})],
    }
    for name, datasets in views.items():
        for ds in datasets:
            fitted = T.Standardize.fit(ds, name, by_column=True)
            np.testing.assert_allclose(
                [fitted.mean, fitted.std], [REAL.mean(axis=0), REAL.std(axis=0)], rtol=1e-5
            )
            ends = T.Standardize.fit(ds, name, quantiles=(0, 1))
            assert ends.mean - ends.std == pytest.approx(REAL.min())


def test_each_place_of_a_window_of_scalars_keeps_its_own_figures(episodes):
    steps = episodes.steps("steps", {"steps/reward": [0, 5]}, edges="zero")
    expected = [np.concatenate([one[first:, 0] for one in ACTIONS]).mean() for first in (0, 5)]
    assert T.Standardize.fit(steps, "steps/reward", by_column=True).mean == pytest.approx(expected)
    facts = steps.describe()["steps/reward"]
    assert (facts["count"], facts["nan"]) == (22 + 9, 0) and facts["min"] > 0


def test_packed_and_padded_rows(tmp_path):
    ds = sf.convert({"tokens": [[7], [7, 9], [9, 7, 7]]}, tmp_path / "lists")
    padded = sf.convert(ds, tmp_path / "padded", transform=T.Pad("tokens", 5, mask=True))
    lists = {
        "tokens": [[7, 0], [7, 9, 0], [9, 7, 7]],
        "tokens/mask": [[True, False], [True, True, False], [True] * 3],
    }
    for view in (ds.pack("tokens", 16), padded, sf.convert(lists, tmp_path / "ragged")):
        assert T.Lookup.fit(view, "tokens").words == (7, 9)
        assert T.Standardize.fit(view, "tokens").mean == pytest.approx(46 / 6)


def test_the_black_pictures_that_pad_a_window(tmp_path):
    frames = [saved(np.full((4, 4, 3), 200, np.uint8), "PNG")] * 3
    ds = sf.convert([{"steps/image": frames}], tmp_path, features={"steps/image": sf.VarLen(sf.Image())})
    assert ds.steps("steps", {"steps/image": range(4)}, edges="zero").describe()["steps/image"]["min"] == 200


def test_a_pictures_own_mask_marks_no_padding(tmp_path):
    image = np.arange(32.0).reshape(2, 4, 4)
    ds = sf.convert({"image": image, "image/mask": image > 20}, tmp_path)
    assert T.Standardize.fit(ds, "image").mean == image.mean()
