import numpy as np
import pytest
import xxhash
from framing import example, write

import shardfeed as sf
from shardfeed import transforms as T

INTEGERS = [0, 7, -1, 1234567, 2**63 - 1, -(2**63)]


def hashed(values, buckets, method=None):
    return T.Hash("x", buckets, method=method)({"x": values})["x"].tolist()


def while_parsing(tmp_path, rows, buckets, method=None):
    path = write(tmp_path / "a", [example({"x": row} if len(row) else {}) for row in rows])
    return sf.open(path, {"x": sf.Hashed(buckets, method=method)}).read(slice(None))["x"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("buckets", [1, 1000, 2**63 - 1])
def test_buckets_are_tensorflows_at_every_length(tf, tmp_path, buckets):
    rng = np.random.default_rng(buckets)
    strings = [rng.bytes(size) for size in (*range(300), 1023, 1024, 1025, 70_000)]
    expected = tf.strings.to_hash_bucket_fast(strings, buckets).numpy().tolist()
    assert hashed(strings, buckets, "tensorflow") == expected
    rows = [[string] for string in strings]
    assert while_parsing(tmp_path, rows, buckets, "tensorflow") == [[bucket] for bucket in expected]
    digits = tf.strings.as_string(tf.constant(INTEGERS, tf.int64))
    expected = tf.strings.to_hash_bucket_fast(digits, buckets).numpy().tolist()
    assert hashed(INTEGERS, buckets, "tensorflow") == expected
    assert while_parsing(tmp_path / "ints", [INTEGERS, []], buckets, "tensorflow") == [expected, []]


def test_an_integer_counts_as_its_digits(tmp_path):
    expected = [xxhash.xxh64_intdigest(b"%d" % value) % 977 for value in INTEGERS]
    assert hashed(INTEGERS, 977) == expected
    assert hashed(np.array(INTEGERS).reshape(2, 3), 977) == [expected[:3], expected[3:]]
    assert while_parsing(tmp_path, [INTEGERS[:2], [], INTEGERS[2:]], 977) == [expected[:2], [], expected[2:]]
    for dtype in ("int8", "uint8", "int32", "uint64"):
        ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        assert hashed(ends, 977) == hashed([str(value) for value in ends.tolist()], 977)


def test_floats_are_not_hashed(tmp_path):
    with pytest.raises(sf.SchemaError, match="expected strings or integers"):
        hashed([1.5], 5)
    with pytest.raises(sf.SchemaError, match="holds float32"):
        while_parsing(tmp_path, [[1.5]], 5)


def test_the_method_is_stored_only_if_it_is_not_the_default():
    released = '{"format": 1, "transforms": [{"type": "Hash", "features": ["x"], "buckets": 5}]}'
    assert T.to_json(T.Hash("x", 5)) == T.to_json(T.Hash("x", 5, method="xxh64")) == released
    assert repr(sf.Hashed(5, method="xxh64")) == "Hashed(5)"
    theirs = T.Hash("x", 5, method="tensorflow")
    assert T.from_json(T.to_json(theirs)) == [theirs] != T.from_json(released)
    with pytest.raises(sf.ShardfeedError, match="'xxh64' or 'tensorflow'"):
        T.Hash("x", 5, method="farm")
