"""Episodes in each layout, made without shardfeed, and their steps worked out by plain loops."""

import io

import numpy as np
from framing import example, field, varint, write
from PIL import Image

import shardfeed as sf

LENGTHS = [7, 0, 1, 70, 13, 2]
RLDS = {"steps/image": sf.VarLen(sf.Image((12, 16))), "steps/action": sf.VarLen("float32", shape=(3,))}
RLDS |= {"steps/count": sf.VarLen("int64"), "steps/say": sf.VarLen("str"), "steps/blob": sf.VarLen("bytes")}


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()


def tensor(array, code=1):
    shape = b"".join(field(2, b"\x08" + varint(size)) for size in array.shape)
    return b"\x08" + varint(code) + field(2, shape) + field(4, array.tobytes())


def episodes(lengths=LENGTHS, blob_bytes=2000, seed=0):
    """With the default blobs they are large enough to be read in pieces."""
    rng = np.random.default_rng(seed)
    return [
        {
            "id": 100 * seed + number,
            "steps_taken": length,
            "steps/image": list(rng.integers(1, 256, (length, 12, 16, 3), np.uint8)),
            "steps/action": list(rng.normal(size=(length, 3)).astype(np.float32)),
            "steps/count": [(-3) ** int(power) for power in rng.integers(0, 30, length)],
            "steps/say": ["é" * int(size) for size in rng.integers(0, 9, length)],
            "steps/blob": [rng.bytes(blob_bytes + step % 3) for step in range(length)],
        }
        for number, length in enumerate(lengths)
    ]


def rlds_payload(episode):
    stored = episode | {
        "steps/image": [png(frame) for frame in episode["steps/image"]],
        "steps/action": np.ravel(episode["steps/action"]),
        "steps/say": [text.encode() for text in episode["steps/say"]],
    }
    return example(
        {name: None if isinstance(v, list | np.ndarray) and not len(v) else v for name, v in stored.items()}
    )


def write_rlds(folder, data, shards=2):
    for number, part in enumerate(np.array_split(np.arange(len(data)), shards)):
        write(folder / f"part-{number}.tfrecord", [rlds_payload(data[i]) for i in part])
    return folder


def zeros_like(value):
    return type(value)() if isinstance(value, str | bytes | int) else np.zeros_like(value)


def expected_steps(data, along, windows=None, edges="repeat", stride=1):
    rows = []
    for record, episode in enumerate(data):
        length = len(episode[along[0]])
        for step in range(0, length, stride):
            row = {name: value[step] if name in along else value for name, value in episode.items()}
            inside_all = True
            for name, offsets in (windows or {}).items():
                inside = [0 <= step + offset < length for offset in offsets]
                nearest = [episode[name][min(max(step + offset, 0), length - 1)] for offset in offsets]
                pairs = zip(nearest, inside, strict=True)
                row[name] = [value if kept or edges != "zero" else zeros_like(value) for value, kept in pairs]
                row[f"{name}/mask"] = inside
                inside_all &= all(inside)
            if inside_all or edges != "drop":
                rows.append(row | {"step/record": record, "step/index": step})
    return rows


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def assert_rows(batch, rows):
    for name, column in batch.items():
        assert column.tolist() == [plain(row[name]) for row in rows], name


def places(batches):
    return [
        pair
        for b in batches
        for pair in zip(b["step/record"].tolist(), b["step/index"].tolist(), strict=True)
    ]
