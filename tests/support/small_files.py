"""Tiny files of each kind that can be converted, each holding one number."""

import io
import tarfile
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from framing import example, frame
from PIL import Image

import shardfeed as sf


def tar(members, mode="w"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def sound(frames):
    with wave.open(stream := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(np.full(frames, 2**14, "<i2").tobytes())
    return stream.getvalue()


CONTENTS = {
    "csv": lambda n: f"id,v\n{n},0.5\n".encode(),
    "parquet": lambda n: saved(lambda stream: pq.write_table(pa.table({"id": [n]}), stream)),
    "npz": lambda n: saved(lambda stream: np.savez(stream, id=[n])),
    "tar": lambda n: tar([(f"{n}.id", b"%d" % n)]),
    "tfrecord": lambda n: frame(example({"id": n})),
    "png": lambda n: saved(lambda stream: Image.new("RGB", (2, 2), (n, 0, 0)).save(stream, "PNG")),
    "wav": lambda n: sound(n + 1),
}
FILES = ["csv", "parquet", "npz", "tar", "tfrecord"]


def put(path, content=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    Path(path).write_bytes(
        CONTENTS[path.rpartition(".")[2]](content) if isinstance(content, int) else content
    )


def ids(source, dest="out", **options):
    return [row["id"] for row in sf.convert(source, dest, overwrite=True, **options)]
