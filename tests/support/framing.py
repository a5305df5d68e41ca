"""TFRecord files and protobuf messages made by hand, with nothing of shardfeed's."""

import json
import struct

import numpy as np
from google_crc32c import value as crc32c


def masked(data):
    crc = crc32c(bytes(data))
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def frame(payload):
    length = struct.pack("<Q", len(payload))
    return length + masked(length) + payload + masked(payload)


def write(path, payloads):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(frame, payloads)))
    return path


def varint(value):
    value %= 2**64
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values):
    """None has no kind. The type of an array, or of a list's first value, gives the kind."""
    if values is None:
        return b""
    values = values if isinstance(values, list | np.ndarray) else [values]
    if len(values) and isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if np.asarray(values).dtype.kind == "f":
        return field(2, field(1, np.asarray(values, "<f4").tobytes()))
    return field(3, field(1, b"".join(varint(int(value)) for value in values)))


def entry(key, value):
    return field(1, field(1, key.encode()) + field(2, value))


def example(features, lists=None):
    context = field(1, b"".join(entry(key, feature(values)) for key, values in features.items()))
    steps = {key: b"".join(field(1, feature(step)) for step in rows) for key, rows in (lists or {}).items()}
    return context + (field(2, b"".join(entry(*pair) for pair in steps.items())) if lists else b"")


def numbered(count, start=0):
    """Examples of differing sizes, each with its number as `id`."""
    return [example({"id": i, "pad": b"x" * (i * 7 % 23)}) for i in range(start, start + count)]


def ids_of(batches):
    return [value for batch in batches for value in batch["id"].tolist()]


def folder_bytes(folder):
    return without_origin({path.name: path.read_bytes() for path in sorted(folder.iterdir())})


def without_origin(files):
    """A manifest also says what its dataset was made from, which two ways to the same records do not share."""
    if "shardfeed.json" not in files:
        return files
    manifest = json.loads(files["shardfeed.json"])
    kept = {key: value for key, value in manifest.items() if key not in ("made_from", "parts", "crc32c")}
    return files | {"shardfeed.json": json.dumps(kept).encode()}


def damage(shard, record, of, at=-6):
    """Flip the byte `at` in one of a shard's `of` equally large records: by default, in its payload."""
    data = bytearray(shard.read_bytes())
    size = len(data) // of
    data[record * size + at % size] ^= 0xFF
    shard.write_bytes(data)
