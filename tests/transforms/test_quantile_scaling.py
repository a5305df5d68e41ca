import numpy as np
import pytest

import shardfeed as sf
from shardfeed import transforms as T

ACTIONS = np.random.default_rng(0).standard_cauchy((40, 25, 3)).astype(np.float32) * np.float32([1, 10, 100])


@pytest.fixture
def episodes(tmp_path):
    gripper = np.zeros((40, 25, 1), np.float32)
    gripper[0, 0] = 1
    return sf.convert({"action": ACTIONS, "gripper": gripper, "name": ["a"] * 40}, tmp_path / "a")


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("clip", [None, 1])
def test_the_quantiles_become_minus_one_and_one(episodes, by_column, clip):
    scale = T.Standardize.fit(episodes, "action", by_column=by_column, quantiles=(0.01, 0.99), clip=clip)
    low, high = np.quantile(ACTIONS.astype(float), [0.01, 0.99], axis=(0, 1) if by_column else None)
    expected = 2 * (ACTIONS - low) / (high - low) - 1
    (stored,) = T.from_json(T.to_json(scale))
    assert stored == scale and ("clip" in T.to_json(scale)) == bool(clip)
    steps = episodes.steps("action", {"action": [0]})
    (batch,) = steps.loader(1000, transform=stored)
    assert np.allclose(
        batch["action"].reshape(ACTIONS.shape), expected.clip(-1, 1) if clip else expected, atol=1e-5
    )


def test_pictures_are_clipped_too():
    pictures = np.arange(240, dtype=np.uint8).reshape(1, 8, 10, 3)
    scaled = T.Standardize("x", 100, 10, clip=2)({"x": pictures})["x"]
    assert np.allclose(scaled, ((pictures - 100.0) / 10).clip(-2, 2))


def test_what_cannot_be_scaled(episodes):
    flat = T.Standardize.fit(episodes, "gripper", quantiles=(0.01, 0.99))
    assert flat == T.Standardize("gripper", 0, 1)
    with pytest.raises(sf.SchemaError, match="needs finite numbers"):
        T.Standardize.fit(episodes, "name", quantiles=(0.01, 0.99))
    for quantiles in ((1, 99), (0.9, 0.1), 0.5, (0.1, 0.5, 0.9)):
        with pytest.raises(ValueError, match="quantiles must be a range within 0 to 1"):
            T.Standardize.fit(episodes, "action", quantiles=quantiles)
    for clip in (0, -1, float("nan"), (-1, 1), "1"):
        with pytest.raises(ValueError, match="clip must be a number above 0"):
            T.Standardize("x", 0, clip=clip)


@pytest.mark.parametrize("quantiles", [None, (0.1, 0.9)])
def test_a_column_with_no_finite_value_cannot_be_fitted(tmp_path, quantiles):
    ds = sf.convert({"x": np.array([[1, np.nan], [2, np.nan]])}, tmp_path / "data")
    with pytest.raises(sf.SchemaError, match="needs finite numbers"):
        T.Standardize.fit(ds, "x", by_column=True, quantiles=quantiles)
