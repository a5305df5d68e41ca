"""Datasets to look at, each with the values that a correct reader gives for its records."""

import io
import json
from typing import NamedTuple

import numpy as np
import scipy.sparse
from PIL import Image

import shardfeed as sf
from shardfeed._cli import main

HOSTILE = [
    "</td></svg></title><script>document.title='owned'</script>",
    '"><img src=x onerror=alert(1)>',
    "a'\"\\\n__import__('os')._exit(7)\n#{x}%s",
    "\x1b[2J\x1b]0;title\x07\r\u202e\u2028",
    "größe 名",
]
COUNT = 6


class Case(NamedTuple):
    path: str
    expected: list


def run(capsys, *arguments):
    capsys.readouterr()
    status = main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert status == 0, err
    return out


def inspected(capsys, *arguments):
    return json.loads(run(capsys, "inspect", "--json", *arguments))


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def feature(tf, value):
    if value is None:
        return tf.train.Feature()
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list={"value": values})
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(int64_list={"value": values})


def example(tf, row, lists=None):
    context = {"feature": {name: feature(tf, value) for name, value in row.items()}}
    if lists is None:
        return tf.train.Example(features=context).SerializeToString()
    steps = {name: {"feature": [feature(tf, step) for step in values]} for name, values in lists.items()}
    return tf.train.SequenceExample(
        context=context, feature_lists={"feature_list": steps}
    ).SerializeToString()


def write(tf, path, rows, compression=None):
    """With TensorFlow's own writer. A row is a dict or a payload."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            writer.write(row if isinstance(row, bytes) else example(tf, row))
    return str(path)


def make_cases(tf, folder):
    rng = np.random.default_rng(0)

    def pixels(*shape):
        return rng.integers(0, 256, shape, dtype="uint8")

    def tensor(array):
        return tf.io.serialize_tensor(array).numpy()

    def images(n):
        photo, grey, frames = pixels(8 + n, 9, 3), pixels(8, 8), pixels(1 + n % 2, 8 + n, 8, 3)
        stored = {"photo": encoded(photo), "grey": encoded(grey), "frames": list(map(encoded, frames))}
        mask = np.where(grey > 127, 255, 0).astype("uint8")
        stored |= {"bmp": encoded(mask, "BMP")}
        return stored, {"photo": photo, "grey": grey[..., None], "frames": frames, "bmp": mask[..., None]}

    def masks(n):
        photo, mask = pixels(8 + n, 9, 3), pixels(8 + n, 9) % 3
        return {"photo": encoded(photo), "mask": encoded(mask)}, {"photo": photo, "mask": mask}

    def tensors(n):
        arrays = {
            "matrix": rng.random((2, 3)),
            "steps": rng.integers(0, 9, (n + 1, 2), dtype="int32"),
            "scalar": np.float32(n),
            "words": np.array([b"a", b"bc"], object),
        }
        several = rng.random((n + 1, 2), "float32")
        stored = {name: tensor(array) for name, array in arrays.items()}
        return stored | {"several": list(map(tensor, several))}, arrays | {"several": several}

    def signs(n):
        image = pixels(8 + n, 9, 3)
        shape = np.array(image.shape, "int32")
        stored = {
            "image/encoded": image.tobytes(),
            "image/shape": shape.tobytes(),
            "image/filename": b"a.ppm",
        }
        return stored, {"image/encoded": image, "image/shape": shape, "image/filename": b"a.ppm"}

    def sides(n):
        image, colour = rng.normal(size=(4 + n, 5, 2)), pixels(4 + n, 5, 3)
        stored = {"raw": image.tobytes(), "colour": colour.tobytes(), "height": 4 + n, "width": 5, "depth": 2}
        return stored, {"raw": image, "colour": colour, "height": 4 + n}

    def shapeless(n):
        arrays = {
            "digit": pixels(28, 28),
            "singles": rng.normal(size=20).astype("float32"),
            "doubles": rng.normal(size=20),
            "whole doubles": rng.integers(0, 256, 20).astype("float64"),
            "ints": rng.integers(-9, 9, 7 + n, dtype="int32"),
            "longs": rng.integers(-9, 9, 20),
        }
        return {name: array.tobytes() for name, array in arrays.items()}, arrays

    def sparse(n):
        stored = {"feat_idx": [5 - i for i in range(n)], "feat_values": [10 + i for i in range(n)]}
        dense = np.zeros(6, "int64")
        dense[stored["feat_idx"]] = stored["feat_values"]
        return stored, {"feat": dense}

    def sequences(n):
        frames = pixels(n, 8, 8, 3)
        lists = {"xy": [[0.5, float(i)] for i in range(n)], "tokens": [list(range(i + 1)) for i in range(n)]}
        return example(tf, {"id": n}, lists | {"frames": list(map(encoded, frames))}), lists | {
            "frames": frames,
            "id": n,
        }

    def nulls(n):
        stored = {"null": 1.5 if n % 2 else None, "never": None} | ({"absent": b"x"} if n % 3 else {})
        return stored, {"null": [1.5] * (n % 2), "never": [], "absent": [b"x"] * bool(n % 3)}

    def hostile(n):
        image = pixels(8, 8, 3)
        stored = {name: name.encode() for name in HOSTILE} | {"label " + HOSTILE[2]: HOSTILE[n % 2].encode()}
        names = [name + "!" for name in HOSTILE]
        return stored | dict.fromkeys(names, encoded(image)), stored | dict.fromkeys(names, image)

    def mixed(n):
        return {"odd": b"x" if n == 4 else n, "fine": n}, {"fine": n}

    def wide(n):
        row = {f"C{column}": [b"v%d" % column] * (1 + (n + column) % 3) for column in range(1, 200)}
        return row | {"label": n % 2}, row

    cases = {}
    for make in (
        images,
        tensors,
        signs,
        sides,
        shapeless,
        sparse,
        sequences,
        nulls,
        hostile,
        mixed,
        wide,
        masks,
    ):
        rows, expected = zip(*map(make, range(COUNT)), strict=True)
        name = 'it\'s "[a]*"\n\\.tfrecord' if make is hostile else make.__name__
        cases[make.__name__] = Case(write(tf, folder / name, rows), list(expected))

    numbers = [{"n": n} for n in range(12)]
    for n, row in enumerate(numbers):
        write(
            tf,
            folder / "compressed" / f"{n:02}.tfrecord",
            [row],
            "GZIP" if n < 10 else "ZLIB" if n < 11 else None,
        )
        write(tf, folder / "many [1]" / f"{n:02}.tfrecord", [row])
    cases["compressed"] = Case(str(folder / "compressed"), numbers)
    cases["many"] = Case(str(folder / "many [1]"), numbers)
    cases["text"] = Case(write(tf, folder / "text", [b"<b>hello\x1b", b"world"]), [])
    cases["empty"] = Case(write(tf, folder / "empty.tfrecord", []), [])
    cases["strangers"] = Case(write(tf, folder / "strangers", [*numbers, b"\xff\xff\xff"]), [])

    def ours(name, source, expected, **options):
        sf.convert(source, folder / name, **options)
        cases[name] = Case(str(folder / name), expected)

    types = [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
        "complex64",
    ]
    arrays = {name: rng.integers(-99, 99, (COUNT, 2, 3)).astype(name) for name in types}
    arrays |= {f"one {name}": arrays[name][:, 0, 0] for name in types}
    ours("dtypes", arrays, [{k: v[n] for k, v in arrays.items()} for n in range(COUNT)], compression="gzip")
    rows = [{"double": 0.1 if n % 2 else None, "int": n if n % 3 else None} for n in range(COUNT)]
    ours("nullable", rows, [{k: [] if v is None else [v] for k, v in row.items()} for row in rows])
    rows = [
        {
            "bytes": pixels(n + 1, 2 + n % 2),
            "floats": rng.random((n + 1, 1 + n % 3), "float32"),
            "steps": rng.random((n, 2)),
        }
        for n in range(COUNT)
    ]
    ours("ragged", rows, rows)
    dense = rng.random((COUNT, 5)) * (rng.random((COUNT, 5)) < 0.3)
    matrices = {
        "double": scipy.sparse.csr_matrix(dense),
        "single": scipy.sparse.csr_matrix(dense.astype("float32")),
    }
    ours("matrices", matrices, [{"double": row, "single": row.astype("float32")} for row in dense])
    photos = [pixels(8 + n, 8, 3) for n in range(COUNT)]
    for n, photo in enumerate(photos):
        (folder / "photos" / "ab"[n // 3]).mkdir(parents=True, exist_ok=True)
        (folder / "photos" / "ab"[n // 3] / f"{n}.png").write_bytes(encoded(photo))
    expected = [{"image": photo, "label": n // 3} for n, photo in enumerate(photos)]
    ours("folder", sf.ImageFolder(folder / "photos"), expected)
    return cases


NAMES = [
    "images", "tensors", "signs", "sides", "shapeless", "sparse", "sequences", "nulls", "hostile", "mixed",
    "wide", "compressed", "many", "text", "empty", "strangers", "dtypes", "nullable", "ragged", "matrices",
    "folder", "masks",
]  # fmt: skip
