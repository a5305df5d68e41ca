import numpy as np
import pytest
from framing import example, write
from inspection_cases import inspected

RNG = np.random.default_rng(0)
ARRAYS = {
    "normal": ("float16", lambda n: RNG.normal(size=n)),
    "sparse": ("float16", lambda n: RNG.gamma(0.3, 1, n) * (RNG.random(n) < 0.25)),
    "shares": ("float16", RNG.random),
    "sound": ("int16", lambda n: RNG.normal(0, 3000, n)),
    "tokens": ("int16", lambda n: RNG.integers(0, 900, n)),
    "singles": ("float32", lambda n: RNG.normal(size=n)),
    "whole singles": ("float32", lambda n: RNG.integers(0, 256, n)),
    "doubles": ("float64", RNG.random),
    "ints": ("int32", lambda n: RNG.integers(-50_000, 50_000, n)),
    "small ints": ("int32", lambda n: RNG.integers(-3, 3, n)),
    "noise": ("uint8", lambda n: RNG.integers(0, 256, n)),
}


@pytest.mark.parametrize("size", [4096, 301])
def test_the_types_of_raw_arrays(tmp_path, capsys, size):
    rows = [
        {name: make(size).astype(dtype).tobytes() for name, (dtype, make) in ARRAYS.items()}
        for _ in range(20)
    ]
    found = inspected(capsys, write(tmp_path / "data", map(example, rows)))["features"]
    assert {name: found[name]["dtype"] for name in ARRAYS} == {name: kind[0] for name, kind in ARRAYS.items()}


def test_what_describes_an_array_of_labels_is_no_label(tmp_path, capsys):
    row = {
        "label/encoded": np.arange(100, dtype="float32").tobytes(),
        "label/dims": 100,
        "label/format": b"raw",
    }
    facts = inspected(capsys, write(tmp_path / "data", [example(row)] * 50))
    assert not facts["labels"] and not facts["warnings"]
