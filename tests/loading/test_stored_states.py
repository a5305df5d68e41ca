"""States of format 3, with the batches that each had left for rank 1 of 3. Never change these samples."""

import json
from pathlib import Path

import numpy as np
import pytest

import shardfeed as sf

CASES = json.loads((Path(__file__).parents[1] / "samples/3/states.json").read_text())


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    columns = {"id": np.arange(61), "tokens": [np.ones(1 + n * n % 11, int) for n in range(61)]}
    return sf.convert(columns, tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("name", CASES)
def test_a_state_serves_what_it_had_left(ds, name):
    case = CASES[name]
    loader = ds.loader(x="id", rank=1, world_size=3, **case["options"])
    loader.load_state_dict(case["state"])
    assert [batch.tolist() for batch in loader] == case["rest"]


def test_a_state_of_format_2_that_left_shuffle_out_finishes_its_contiguous_shares(ds):
    state = json.loads((Path(__file__).parents[1] / "samples/2/default.json").read_text())
    loader = ds.loader(8, x="id", rank=1, world_size=2)
    loader.load_state_dict(state)
    assert np.concatenate(list(loader)).tolist() == list(range(39, 61))
    assert next(iter(loader)).tolist() == list(range(8, 16))
