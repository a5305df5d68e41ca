"""`message=`, with protobuf as the oracle."""

import math
import random

import numpy as np
import pytest
from framing import field, varint, write
from google.protobuf.message import DecodeError
from protos import class_of, file_of, value_at

import shardfeed as sf

pytestmark = pytest.mark.filterwarnings("ignore:The first record")

KINDS = [
    "double", "float", "int64", "uint64", "int32", "fixed64", "fixed32", "bool", "uint32", "sfixed32",
    "sfixed64", "sint32", "sint64", "string", "bytes", "Colour",
]  # fmt: skip


def everything(syntax):
    old = syntax == "proto2"
    inner = [
        "int32 a = 1" + " default:-7" * old,
        "repeated sint64 b = 2",
        "string c = 3" + " default:hé" * old,
        "double d = 4 oneof:o",
        "Leaf e = 5 oneof:o",
        "map<int32,bytes> m = 6",
    ]
    top = [f"{kind} one{n} = {n}" for n, kind in enumerate(KINDS, 1)]
    top += [f"repeated {kind} many{n} = {n}" + " packed" * (n < 27) for n, kind in enumerate(KINDS, 21)]
    top += [
        "Inner inner = 40",
        "repeated Inner inners = 41",
        "Empty empty = 42",
        "repeated Empty empties = 43",
    ]
    choices = ["Inner", "Leaf", "string", "float", "Colour", "bool"]
    top += [f"{kind} choice{n} = {n} oneof:choice" for n, kind in enumerate(choices, 50)]
    maps = ["string,Inner", "sint32,Shade", "bool,string", "fixed64,double"]
    top += [f"map<{kinds}> table{n} = {n}" for n, kinds in enumerate(maps, 60)]
    top += ["float far = 536870911", "repeated int32 high = 3000"]
    if old:
        top += ["Leaf group = 70 group", "repeated Leaf groups = 71 group", "bool yes = 72 default:true"]
        top += ["float nan = 73 default:nan", "uint64 top = 74 default:18446744073709551615"]
        top += ["double minus = 75 default:-0", "bytes raw = 76 default:\\000\\377"]
    messages = {"Top": top, "Inner": inner, "Leaf": ["fixed32 x = 1", "repeated Colour y = 2"], "Empty": []}
    enums = {"Colour": [2, -1, 3, 9] if old else [0, 1], "Shade": [0, 2]}
    return class_of(file_of(syntax, messages, enums), "Top")


def random_record(rng, descriptor, depth=0):
    """Fields in any order, repeated, packed or not, and some unknown or of the wrong wire type."""
    in_map = descriptor.GetOptions().map_entry  # upb drops an entry with an unknown field, and C++ does not.
    parts = []
    for _ in range(rng.randrange(1, 40 if not depth else 6) if descriptor.fields else 0):
        one = rng.choice(descriptor.fields)
        wire = {1: 1, 6: 1, 16: 1, 2: 5, 7: 5, 15: 5, 9: 2, 11: 2, 12: 2, 10: 3}.get(one.type, 0)

        def number(wire=wire):
            if wire:
                return rng.randbytes(8 if wire == 1 else 4)
            return varint(rng.choice([rng.randrange(-1, 4), rng.getrandbits(rng.randrange(1, 65))]))

        tag = varint(one.number << 3 | wire)
        if not in_map and rng.random() < 0.1:
            wrong = varint(one.number << 3 | (5 if wire != 5 else 1)) + number(5 if wire != 5 else 1)
            parts.append(rng.choice([wrong, field(999, b"?"), b"\xbb\x3e\x08\x01\xbc\x3e"]))
        elif wire == 3:
            parts.append(tag + random_record(rng, one.message_type, depth + 1) + varint(one.number << 3 | 4))
        elif one.message_type:
            parts.append(field(one.number, random_record(rng, one.message_type, depth + 1)))
        elif wire == 2:
            parts.append(field(one.number, rng.choice(["", "a", "é", "long " * 20]).encode()))
        elif one.is_repeated and rng.random() < 0.5:
            parts.append(field(one.number, b"".join(number() for _ in range(rng.choice([0, 2, 30])))))
        else:
            parts.append(tag + number())
    return b"".join(parts)


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, float):
        return "nan" if math.isnan(value) else value.hex()
    return value


def in_key_order(batch, name):
    """A column's rows, with each map's entries sorted as `value_at` sorts them."""

    def arranged(values, keys, depth):
        if depth:
            return [arranged(*pair, depth - 1) for pair in zip(values, keys, strict=True)]
        return [values[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]

    rows, parts = batch[name].tolist(), name.split("/")
    for end in reversed(range(1, len(parts))):  # The innermost map first, while the outer are as stored.
        if parts[end] in ("key", "value"):
            keys, depth = batch["/".join([*parts[:end], "key"])], 0
            inner = keys
            while isinstance(inner, sf.RaggedArray):
                inner, depth = inner.values, depth + 1
            rows = arranged(rows, keys.tolist(), depth)
    return rows


def expect_same(batch, messages):
    for name in batch:
        if not name.startswith("empt"):  # Their bytes hold only unknown fields.
            expected = [value_at(message, name) for message in messages]
            assert comparable(in_key_order(batch, name)) == comparable(expected), name


@pytest.mark.slow
@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_any_valid_encoding_reads_as_in_protobuf(tmp_path, syntax):
    top, rng = everything(syntax), random.Random(0)
    payloads = [b"", *(random_record(rng, top.DESCRIPTOR) for _ in range(300))]
    messages = [top.FromString(payload) for payload in payloads]
    ds = sf.open(write(tmp_path / "a", payloads), message=top)
    flags = [f"choice{n}:set" for n in range(50, 56)] + ["inner:set", "inners/d:set", "choice50/e:set"]
    expect_same(ds.select(*ds.schema, *flags).read(slice(None)), messages)
    assert ds.read(slice(None))["empties"].lengths.tolist() == [len(one.empties) for one in messages]
    # A field that is read alone must still give way to the rest of its oneof, and to later keys of its map.
    whole = ds.read(slice(None))
    for name in ds.schema:
        assert comparable(ds.select(name).read(slice(None))[name].tolist()) == comparable(
            whole[name].tolist()
        )


@pytest.mark.slow
@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_a_converted_selection_has_the_chosen_fields_and_no_others(tmp_path, syntax):
    top, rng = everything(syntax), random.Random(2)
    payloads = [b"", *(random_record(rng, top.DESCRIPTOR) for _ in range(100))]
    ds = sf.open(write(tmp_path / "a", payloads), message=top)
    keys = [name for name in ds.schema if name.endswith("/key")]
    for number, count in enumerate([len(ds.schema), 40, 10, 10]):
        flags = ["choice54:set", "choice52:set", "inner:set", "inners/d:set"]
        names = [*dict.fromkeys([*rng.sample(list(ds.schema), count), *keys, *flags])]
        copy = sf.convert(ds.select(*names), tmp_path / str(number))
        expect_same(copy.read(slice(None)), [top.FromString(payload) for payload in payloads])
        messages = [top.FromString(payload) for payload in copy.records()]
        expect_same(copy.read(slice(None)), messages)
        chosen = {name.partition("/")[0].removesuffix(":set") for name in names}
        assert {one.name for message in messages for one, _ in message.ListFields()} <= chosen


def test_a_converted_selection_keeps_no_hidden_value(tmp_path):
    top, secret = everything("proto3"), b"PRIVATE"
    payload = b"".join(
        [
            field(14, secret) + field(14, b"replaces it"),
            field(15, secret),  # Not chosen.
            field(999, secret),  # Unknown.
            field(40, field(3, secret) + b"\x08\x05"),  # Beside a chosen one.
            field(52, secret) + field(51, b""),  # Cleared by its oneof.
            field(41, field(5, field(999, secret))),  # Only asked whether it is set.
            field(62, b"\x08\x01" + field(2, secret)),  # A map's value.
        ]
    )
    ds = sf.open(write(tmp_path / "a", [payload]), message=top)
    chosen = ds.select("one14", "inner/a", "choice52", "inners/e:set", "table62/key")
    for number, view in enumerate([chosen, sf.concat([chosen, chosen]), chosen[[0, 0]], chosen.rename({})]):
        copy = sf.convert(view, tmp_path / str(number), shuffle=bool(number))
        assert not any(secret in path.read_bytes() for path in (tmp_path / str(number)).iterdir())
        assert (copy[0]["one14"], copy[0]["inner/a"], list(copy[0]["inners/e:set"])) == (
            "replaces it",
            5,
            [True],
        )
    with pytest.raises(sf.SchemaError, match="Select 'inners/m/key' too"):
        sf.convert(ds.select("inners/m/value"), tmp_path / "values")


@pytest.mark.slow
@pytest.mark.parametrize("syntax", ["proto2", "proto3"])
def test_damaged_messages_read_as_in_protobuf_or_are_refused(syntax):
    top, rng = everything(syntax), random.Random(1)
    outcomes = {"same": 0, "both refuse": 0, "only protobuf refuses": 0}
    for _ in range(120):
        payload = bytearray(random_record(rng, top.DESCRIPTOR))
        payload[rng.randrange(len(payload))] ^= 1 << rng.randrange(8)
        payload = bytes(payload[: None if rng.random() < 0.8 else rng.randrange(len(payload))])
        try:
            theirs = top.FromString(payload)
        except DecodeError:
            theirs = None
        try:
            ours = sf.parse([payload], message=top)
        except sf.SchemaError as error:
            if "hold no field" in str(error):  # Protobuf takes any bytes for a message of unknown fields.
                assert theirs is None or not theirs.ListFields()
            else:
                assert theirs is None or (syntax == "proto2" and "UTF-8" in str(error))
            outcomes["both refuse"] += 1
            continue
        # We do not look inside a value that a later one replaces.
        outcomes["only protobuf refuses" if theirs is None else "same"] += 1
        if theirs is not None:  # Maps are left out, for upb's way with their unknown fields.
            expect_same({n: c for n, c in ours.items() if not {"key", "value"} & {*n.split("/")}}, [theirs])
    assert min(outcomes["same"], outcomes["both refuse"]) > 3 * outcomes["only protobuf refuses"]


def test_columns_have_their_fields_types_and_one_level_for_each_repeat():
    batch = sf.parse([b""], message=everything("proto3"))
    dtypes = "float64 float32 int64 uint64 int32 uint64 uint32 bool uint32 int32 int64 int32 int64"
    assert " ".join(batch[f"one{n}"].dtype.name for n in range(1, 14)) == dtypes
    assert (batch["one14"].dtype, batch["one15"].dtype, batch["one16"].dtype) == (str, bytes, np.int32)
    assert batch["inner/e/x"].shape == (1,)
    assert isinstance(batch["inners/a"].values, np.ndarray)
    assert isinstance(batch["table60/value/e/y"].values.values, np.ndarray)


def test_a_type_inside_itself_unfolds_four_times_and_then_stays_bytes():
    node = class_of(file_of("proto3", {"Node": ["int32 id = 1", "Node next = 2"]}), "Node")
    payload = b""
    for number in reversed(range(1, 3000)):  # Far deeper than protobuf itself reads.
        payload = b"\x08" + varint(number) + field(2, payload)
    batch = sf.parse([payload], message=node)
    assert [batch["next/" * depth + "id"][0] for depth in range(4)] == [1, 2, 3, 4]
    assert sf.parse(batch["next/next/next/next"], message=node)["id"].tolist() == [5]


def test_nesting_past_32_fields_stays_bytes():
    chain = {f"M{n}": [f"M{n + 1} m = 1"] for n in range(40)} | {"M40": ["int32 x = 1"]}
    payload = b"\x08\x05"
    for _ in range(40):
        payload = field(1, payload)
    ((name, column),) = sf.parse([payload], message=class_of(file_of("proto3", chain), "M0")).items()
    assert name == "/".join("m" * 32) and column[0] == payload[64:]


@pytest.mark.slow
def test_too_many_columns_unfold_less_and_then_are_refused():
    bushy = class_of(file_of("proto3", {"E": [f"E e{n} = {n}" for n in range(1, 13)]}), "E")
    assert max(name.count("/") for name in sf.parse([], message=bushy)) == 2
    doubling = {f"M{n}": [f"M{n + 1} a = 1", f"M{n + 1} b = 2"] for n in range(30)} | {"M30": []}
    with pytest.raises(sf.SchemaError, match="more than 10,000 columns"):
        sf.parse([], message=class_of(file_of("proto3", doubling), "M0"))


def test_unknown_groups_nested_without_end_are_refused():
    with pytest.raises(sf.SchemaError, match="payload 1: it is not a valid protobuf"):
        sf.parse([b"", b"\xbb\x3e" * 100_000], message=everything("proto3"))


def test_only_selected_fields_are_parsed_and_a_fault_names_its_record(tmp_path):
    top = everything("proto2")
    good, broken, not_text = b"\x28\x05", b"\x28\x06" + field(41, b"\x08"), field(14, b"\xff")
    path = write(tmp_path / "a", [good, good, broken, not_text])
    ds = sf.open(path, message=top)
    assert ds.select("one5").read(slice(None))["one5"].tolist() == [5, 5, 6, 0]
    with pytest.raises(sf.SchemaError, match="a, record 2: it is not a valid protobuf"):
        list(ds.loader(3))
    with pytest.raises(sf.SchemaError, match=r"'one14' in .*record 3: it is not UTF-8") as caught:
        ds[3]
    advised = eval(str(caught.value).partition("features=")[2].partition(" to sf.open")[0])
    assert sf.open(path, advised, message=top)[3]["one14"] == b"\xff"
