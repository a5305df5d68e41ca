"""The parser and the encoder against protobuf and TensorFlow."""

import numpy as np
import pytest
from framing import entry, example, feature, field, varint, write
from hypothesis import given
from hypothesis import strategies as st

import shardfeed as sf

INTS = st.integers(-(2**63), 2**63 - 1) | st.integers(0, 130) | st.integers(0, 2**22)
FLOATS = st.floats(width=32, allow_nan=False)
VALUES = {"bytes": st.binary(max_size=40), "float32": FLOATS, "int64": INTS}
KINDS = {"bytes": 1, "float32": 2, "int64": 3}
UNKNOWN = st.sampled_from(
    [b"", b"", b"\x20\x05", b"\x2a\x02hi", b"\x35abcd", b"\x39abcdefgh", b"\x43\x08\x01\x44"]
)
DTYPES = st.sampled_from(list(KINDS))


def proto_values(message):
    kind = message.WhichOneof("kind")
    return list(getattr(message, kind).value) if kind else []


def tf_type(tf, dtype):
    return tf.string if dtype == "bytes" else tf.as_dtype(dtype)


def typed(values, dtype):
    return (
        field(1, b"")
        if dtype == "bytes" and not values
        else feature(values if dtype == "bytes" else np.array(values, dtype))
    )


def payload(**features):
    return field(1, b"".join(entry(key, value) for key, value in features.items()))


@st.composite
def odd_list(draw, dtype):
    """Packed and unpacked runs, with unknown fields between them."""
    out = b""
    for values in draw(st.lists(st.lists(VALUES[dtype], max_size=10), max_size=3)):
        if dtype == "bytes":
            out += b"".join(field(1, value) for value in values)
        else:
            items = [np.float32(v).tobytes() if dtype == "float32" else varint(v) for v in values]
            tag = b"\x0d" if dtype == "float32" else b"\x08"
            out += (
                field(1, b"".join(items)) if draw(st.booleans()) else b"".join(tag + item for item in items)
            )
        out += draw(UNKNOWN)
    return field(KINDS[dtype], out)


@st.composite
def odd_example(draw):
    out = b""
    for _ in range(draw(st.integers(1, 2))):
        entries = b""
        for dtype in draw(st.lists(DTYPES, max_size=4)):
            overridden = draw(odd_list(draw(DTYPES))) if draw(st.booleans()) else b""
            lists = draw(st.lists(odd_list(dtype), min_size=1 if overridden else 0, max_size=2))
            parts = [field(1, dtype.encode()), field(2, draw(UNKNOWN) + overridden + b"".join(lists))]
            entries += field(1, b"".join(draw(st.permutations(parts)))) + draw(UNKNOWN)
        out += field(1, entries) + draw(UNKNOWN)
    return out


@pytest.mark.slow
@given(records=st.lists(odd_example(), min_size=1, max_size=4))
def test_any_legal_encoding_reads_as_protobuf_reads_it(tf, tmp_path_factory, records):
    records = [example({"bytes": b"", "float32": 0.0, "int64": 0})] * 4 + records
    ds = sf.open(
        write(tmp_path_factory.mktemp("d") / "a", records), {dtype: sf.VarLen(dtype) for dtype in KINDS}
    )
    batch = ds.read(range(len(records)))
    parsed = [tf.train.Example.FromString(record).features.feature for record in records]
    for dtype in KINDS:
        assert batch[dtype].tolist() == [proto_values(features[dtype]) for features in parsed]


@pytest.mark.slow
@given(data=st.data(), dtype=DTYPES)
def test_what_we_encode_is_what_protobuf_would(tf, tmp_path_factory, data, dtype):
    rows = data.draw(st.lists(st.lists(VALUES[dtype], max_size=40), min_size=1, max_size=5))
    name = data.draw(st.text(min_size=1, max_size=150))
    flat = [value for row in rows for value in row]
    values = sf.BytesArray.from_list(flat) if dtype == "bytes" else np.array(flat, dtype)
    ds = sf.convert(
        {name: sf.RaggedArray(values, np.cumsum([0, *map(len, rows)]))}, tmp_path_factory.mktemp("d")
    )
    for record, row in zip(ds.records(), rows, strict=True):
        message = tf.train.Example.FromString(record)
        assert proto_values(message.features.feature[name]) == row
        assert message.SerializeToString() == record


@pytest.mark.slow
@given(data=st.data(), dtype=DTYPES, shape=st.sampled_from([(), (1,), (3,), (2, 2)]))
def test_fixed_and_var_len_agree_with_tensorflow(tf, tmp_path_factory, data, dtype, shape):
    size = int(np.prod(shape))
    full = st.lists(VALUES[dtype], min_size=size, max_size=size)
    rows = [data.draw(full), *data.draw(st.lists(full | st.none() | st.just("null"), max_size=40))]
    default = data.draw(full)
    features = [{} if row is None else {"a": b"" if row == "null" else typed(row, dtype)} for row in rows]
    records = [payload(**one) for one in features]
    path = write(tmp_path_factory.mktemp("d") / "a", records)
    fixed = tf.io.FixedLenFeature(shape, tf_type(tf, dtype), tf.constant(default, tf_type(tf, dtype), shape))
    ours = sf.open(path, {"a": sf.Fixed(dtype, shape, default)}).read(range(len(rows)))["a"]
    assert ours.tolist() == tf.io.parse_example(records, {"a": fixed})["a"].numpy().tolist()
    ours = sf.open(path, {"a": sf.VarLen(dtype)}).read(range(len(rows)))["a"]
    theirs = tf.io.parse_example(records, {"a": tf.io.VarLenFeature(tf_type(tf, dtype))})["a"]
    assert ours.pad().tolist() == tf.sparse.to_dense(theirs).numpy().tolist()


@pytest.mark.slow
@given(rows=st.lists(st.dictionaries(st.integers(0, 49), FLOATS, max_size=8), min_size=1, max_size=6))
def test_sparse_agrees_with_tensorflow(tf, tmp_path_factory, rows):
    records = [payload(i=typed(list(row), "int64"), v=typed(list(row.values()), "float32")) for row in rows]
    ds = sf.open(
        write(tmp_path_factory.mktemp("d") / "a", records), {"s": sf.Sparse("i", "v", "float32", 50)}
    )
    theirs = tf.io.parse_example(records, {"s": tf.io.SparseFeature("i", "v", tf.float32, 50)})["s"]
    ours = ds.read(range(len(rows)))["s"]
    assert (
        ours.to_dense().tolist()
        == ours.to_scipy().toarray().tolist()
        == tf.sparse.to_dense(theirs).numpy().tolist()
    )


@pytest.mark.slow
@given(data=st.data(), dtype=DTYPES)
def test_sequences_agree_with_tensorflow(tf, tmp_path_factory, data, dtype):
    def steps(least, most):
        return st.lists(st.lists(VALUES[dtype], min_size=least, max_size=most), max_size=4)

    rows = data.draw(st.lists(st.tuples(steps(2, 2), steps(0, 3)), min_size=1, max_size=4))
    records = [
        example({"id": number})
        + field(
            2,
            b"".join(
                entry(key, b"".join(field(1, typed(s, dtype)) for s in row[n])) for n, key in enumerate("fr")
            ),
        )
        for number, row in enumerate(rows)
    ]
    features = {"f": sf.Sequence(sf.Fixed(dtype, (2,))), "r": sf.Sequence(sf.VarLen(dtype))}
    ours = sf.open(write(tmp_path_factory.mktemp("d") / "a", records), features).read(range(len(rows)))
    kind = tf_type(tf, dtype)
    lists = {"f": tf.io.FixedLenSequenceFeature([2], kind), "r": tf.io.RaggedFeature(kind)}
    context, theirs, lengths = tf.io.parse_sequence_example(
        records, {"id": tf.io.FixedLenFeature([], tf.int64)}, lists
    )
    assert ours["id"].tolist() == context["id"].numpy().tolist()
    assert ours["f"].pad().tolist() == theirs["f"].numpy().tolist()
    assert ours["f"].lengths.tolist() == lengths["f"].numpy().tolist()
    assert ours["r"].tolist() == theirs["r"].to_list()


TENSOR_TYPES = (
    "float32 float64 int32 uint8 int16 int8 complex64 int64 "
    "bool uint16 complex128 float16 uint32 uint64 bfloat16"
)


@pytest.mark.slow
@given(dtype=st.sampled_from(TENSOR_TYPES.split()), shapes=st.data(), rank=st.integers(0, 3))
def test_tensors_and_raw_bytes_agree_with_tensorflow(tf, tmp_path_factory, dtype, shapes, rank):
    sizes = shapes.draw(st.lists(st.tuples(*[st.integers(0, 3)] * rank), min_size=1, max_size=4))
    kind = tf.as_dtype(dtype)
    arrays = [
        np.random.default_rng(n).integers(0, 100, size).astype(kind.as_numpy_dtype)
        for n, size in enumerate(sizes)
    ]
    filled = [
        tf.make_tensor_proto(array.flat[0], kind, array.shape) if array.size else tf.make_tensor_proto(array)
        for array in arrays
    ]
    records = [
        example(
            {"t": tf.io.serialize_tensor(array).numpy(), "f": proto.SerializeToString(), "r": array.tobytes()}
        )
        for array, proto in zip(arrays, filled, strict=True)
    ]
    features = {"t": sf.Tensor(dtype), "f": sf.Tensor(dtype), "r": sf.Raw(dtype)}
    batch = sf.open(write(tmp_path_factory.mktemp("d") / "a", records), features).read(range(len(arrays)))
    assert isinstance(batch["t"], np.ndarray) == (len(set(sizes)) == 1)
    for row, array in enumerate(arrays):
        np.testing.assert_array_equal(batch["t"][row], array, strict=True)
        np.testing.assert_array_equal(
            batch["f"][row], tf.io.parse_tensor(filled[row].SerializeToString(), kind).numpy()
        )
        np.testing.assert_array_equal(batch["r"][row], array.ravel(), strict=True)


@pytest.mark.slow
def test_string_tensors(tf, tmp_path):
    path = write(
        tmp_path / "a", [example({"t": tf.io.serialize_tensor([[b"a\0", b""], [b"c", b"d"]]).numpy()})]
    )
    assert sf.open(path, {"t": sf.Tensor("bytes", (2, 2))})[0]["t"].tolist() == [[b"a\0", b""], [b"c", b"d"]]


@pytest.mark.parametrize(
    "encode", [lambda s: np.array(s, "i4").tobytes(), lambda s: np.array(s, "i8").tobytes(), list]
)
def test_raw_takes_its_shape_from_another_feature(tmp_path, encode):
    arrays = [
        np.arange(np.prod(shape), dtype="u1").reshape(shape) for shape in [(2, 3, 3), (2, 3, 3), (4, 1, 3)]
    ]
    path = write(tmp_path / "a", [example({"image": a.tobytes(), "shape": encode(a.shape)}) for a in arrays])
    loader = sf.open(path, {"image": sf.Raw("uint8", shape_from="shape")}).select("image").loader(2)
    assert [batch["image"].shape for batch in loader] == [(2, 2, 3, 3), (1, 4, 1, 3)]
    mixed = sf.open(path, {"image": sf.Raw("uint8", shape_from="shape")}).read([2, 0])["image"]
    assert mixed.tolist() == [arrays[2].tolist(), arrays[0].tolist()]
    promised = sf.open(path, {"image": sf.Raw("uint8", (2, 3, 3), "shape")})
    assert promised.read([0, 1])["image"].shape == (2, 2, 3, 3)
    with pytest.raises(sf.SchemaError, match=r"record 2: its shape is \(4, 1, 3\), not"):
        promised[2]


def test_raw_takes_its_shape_from_several_features(tmp_path):
    path = write(tmp_path / "a", [example({"image": bytes(range(6)), "h": 2, "w": 3})])
    assert sf.open(path, {"image": sf.Raw("uint8", shape_from=["h", "w"])})[0]["image"].tolist() == [
        [0, 1, 2],
        [3, 4, 5],
    ]


def test_hashed_buckets_never_change(tmp_path):
    path = write(tmp_path / "a", [example({"s": [b"", b"a"]}), example({})])
    expected = [0xEF46DB3751D8E999 % 1_000_003, 0xD24EC4F1A98C6E5B % 1_000_003]
    assert sf.open(path, {"s": sf.Hashed(1_000_003)}).read([0, 1])["s"].tolist() == [expected, []]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (
            {"train/image": sf.Raw("float32")},
            r"No feature 'train/image' in .*It has: .*Did you mean 'image'\?",
        ),
        ({"idz": sf.VarLen("int64")}, r"Did you mean 'idx'\?"),
        ({"s": sf.Sparse("idx", "vals", "int64", 9)}, r"No feature 'vals'.*Did you mean 'val'\?"),
        ({"step": sf.Sequence(sf.VarLen("int64"))}, r"Did you mean 'steps'\?"),
        ({"steps": sf.VarLen("int64")}, r"is a feature list. Pass features=\{'steps': sf.Sequence"),
        ({"idx": sf.Sequence(sf.VarLen("int64"))}, "is not a feature list"),
        (
            {"image": sf.Raw("float32", (4, 4, 1))},
            r"record 0: 128 bytes, but float32 \(4, 4, 1\) needs 64. float64 fits exactly",
        ),
        ({"idx": sf.Fixed("float32", (2,))}, r"holds int64 values.*sf.Fixed\('int64', \(2,\)\)"),
        ({"idx": sf.Fixed("int64", (3,))}, r"'idx' in .*a, record 0: 2 values, but .* needs 3 values"),
        ({"idx": sf.VarLen("int8")}, "300 does not fit int8"),
        ({"s": sf.Sparse("idx", "val", "int64", 300)}, "index 300 is outside 0 to 299"),
        ({"image": sf.Tensor("float32")}, "not a serialized tensor"),
        ({"image": sf.Fixed("str")}, "not UTF-8"),
    ],
)
def test_mistakes_are_named_when_opening(tmp_path, features, message):
    record = example(
        {"image": np.ones((4, 4, 1)).tobytes(), "idx": [1, 300], "val": [5, 6]}, {"steps": [[1]]}
    )
    with pytest.raises(sf.SchemaError, match=message):
        sf.open(write(tmp_path / "a", [record]), features)


def test_sparse_lengths_that_cancel_over_a_batch_are_caught(tmp_path):
    rows = [([1], [1]), ([1, 2], [1]), ([1], [1, 2])]
    path = write(tmp_path / "a", [example({"i": i, "v": v}) for i, v in rows])
    with pytest.raises(sf.SchemaError, match="record 1: 'i' has 2 values and 'v' has 1"):
        sf.open(path, {"s": sf.Sparse("i", "v", "int64", 5)}).read([0, 1, 2])


@pytest.mark.parametrize(
    "broken",
    [
        field(2, field(1, b"abc")),
        field(3, field(1, b"\x80")),
        field(3, field(1, b"\xff" * 10 + b"\x01")),
        b"\x1a\x7f",
    ],
)
@pytest.mark.slow
def test_what_protobuf_refuses_we_refuse(tf, tmp_path, broken):
    good = 1.0 if broken[0] == 0x12 else 1
    with pytest.raises(Exception, match="rror parsing"):
        tf.train.Example.FromString(payload(a=broken))
    ds = sf.open(write(tmp_path / "a", [example({"a": good})] * 2 + [payload(a=broken)]))
    with pytest.raises(sf.SchemaError, match="record 2: it is not a valid Example"):
        ds.read([0, 1, 2])


def test_a_tensor_cannot_claim_terabytes(tmp_path):
    proto = b"\x08\x01" + field(2, field(2, b"\x08" + varint(2**30))) + field(5, b"abcd")
    with pytest.raises(sf.SchemaError, match="2 GiB"):
        sf.open(write(tmp_path / "a", [example({"t": proto})]), {"t": sf.Tensor("float32")})


@pytest.mark.parametrize("odd_share", [0, 0.02, 0.5])
@pytest.mark.parametrize("dtype", [bytes, str])
def test_short_strings_among_long_absent_and_foreign_ones(tmp_path, odd_share, dtype):
    rng = np.random.default_rng(0)
    odd = [None, ["x" * 16], ["é", "a"], ["ab"] * 40, ["a", "y" * 200]]
    rows = [
        odd[rng.integers(len(odd))]
        if rng.random() < odd_share
        # Later rows outgrow the room that the first ones forecast.
        else ["abcdefghijklmno"[: rng.integers(16)] for _ in range(rng.integers(1, 2 + number // 400))]
        for number in range(2000)
    ]
    stored = [row and [word.encode() for word in row] for row in rows]
    path = write(tmp_path / "a", [example({"words": row}) for row in stored])
    found = sf.open(path, {"words": sf.VarLen(dtype)}).read(range(len(rows)))["words"].tolist()
    assert found == [row or [] for row in (rows if dtype is str else stored)]


@pytest.mark.parametrize(
    ("strings", "problem"), [(b"\n\x01\xff", "not UTF-8"), (b"\n\x01a\n\x05ab", "not a valid Example")]
)
def test_a_bad_short_string_is_named_by_its_record(tmp_path, strings, problem):
    payloads = [example({"words": [b"ab", b"c"]})] * 100
    payloads[70] = field(1, entry("words", field(1, strings)))
    with pytest.raises(sf.SchemaError, match=f"record 70: .*{problem}"):
        sf.open(write(tmp_path / "a", payloads), {"words": sf.VarLen(str)}).read(range(100))
