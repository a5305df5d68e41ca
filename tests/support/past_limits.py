"""Input that is just past each limit of docs/limits.md. `python past_limits.py CASE` tries one in this folder.

Each case prepares its input, and returns the call that must refuse it. That runs under caps on memory and time.
"""

import io
import json
import os
import resource
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from framing import example, field, masked, varint, write

import shardfeed as sf

MiB = 1 << 20
SPARE_BYTES, CPU_SECONDS = 768 * MiB, 20
CASES = {}


def refused_with(words):
    def register(case):
        CASES[case.__name__] = case, words
        return case

    return register


def reading(value, spec):
    path = write(Path("a.tfrecord"), [example({"v": value})])
    return lambda: sf.open(path, {"v": spec})[0]


def converting(name, content):
    Path(name).write_bytes(content)
    return lambda: sf.convert(name, "out", threads=2)


def numbers(count=3):
    return sf.convert({"id": np.arange(count), "list": np.zeros((count, 2), "int32")}, "numbers")


def zeros_on_disk(size):
    """They take no room, and count as no memory until they are copied."""
    with open("zeros", "wb") as file:
        file.truncate(size)
    return np.memmap("zeros", "uint8", "r")


@refused_with("limit for a record is 2 GiB")
def a_record_that_is_read():
    length = struct.pack("<Q", 2**31)
    zeros_on_disk(2**31 + 16)
    with open("zeros", "r+b") as file:
        file.write(length + masked(length))
    return lambda: sf.open("zeros")


@refused_with("2 GiB")
def a_record_that_is_written():
    array = zeros_on_disk(2**31)
    return lambda: sf.convert({"x": array[None]}, "out")


@refused_with("Record 0 .* 2 GiB")
def a_record_from_an_iterable():
    array = zeros_on_disk(2**31)
    return lambda: sf.convert([{"x": array}], "out")


@refused_with("'0' in a.tar .* 2 GiB")
def a_record_in_a_tar():
    member = tarfile.TarInfo("0.bin")
    member.size = 2**31
    zeros_on_disk(2**31 + 2048)
    with open("zeros", "r+b") as file:
        file.write(member.tobuf())
    os.rename("zeros", "a.tar")
    return lambda: sf.convert("a.tar", "out")


@refused_with("100,000 different features")
def features_that_are_written():
    return lambda: sf.convert([dict.fromkeys(map(str, range(100_001)), 1)], "out")


@refused_with("cannot be read row by row")
def a_sparse_npz_that_is_not_csr():
    values = zeros_on_disk(201 * MiB)
    np.savez("a.npz", format="coo", shape=[1, 1], data=values)
    return lambda: sf.convert("a.npz", "out")


def tensor_of(shape):
    """One float32, which is to fill the shape."""
    dimensions = b"".join(field(2, b"\x08" + varint(size)) for size in shape)
    return b"\x08\x01" + field(2, dimensions) + field(5, bytes(4))


@refused_with("claims over 2 GiB")
def a_serialized_tensor():
    return reading(tensor_of([2**29 + 1]), sf.Tensor("float32"))


@refused_with("tensor")
def dimensions_of_a_tensor():
    assert reading(tensor_of([1] * 32), sf.Tensor("float32"))()["v"].ndim == 32
    return reading(tensor_of([1] * 33), sf.Tensor("float32"))


@refused_with("100,000 different features")
def features():
    path = write(Path("a.tfrecord"), [example(dict.fromkeys(map(str, range(100_001))))])
    return lambda: sf.open(path)


def message_of(messages):
    from protos import class_of, file_of

    return class_of(file_of("proto3", messages), "M0")


@refused_with("10,000 columns")
def columns_of_a_message():
    """Ten to the power of twenty, if they were all unfolded."""
    levels = {f"M{n}": [f"M{n + 1} f{k} = {k + 1}" for k in range(10)] for n in range(20)}
    message = message_of(levels | {"M20": ["int32 a = 1"]})
    return lambda: sf.parse([b""], message=message)


@refused_with("record 0")
def unknown_groups_in_a_message():
    message = message_of({"M0": ["int32 a = 1"]})
    shallow, deep = (
        write(Path(f"{n}.tfrecord"), [b"\x13" * n + b"\x14" * n + b"\x08\x07"]) for n in (99, 10**6)
    )
    assert sf.open(shallow, message=message)[0]["a"] == 7
    return lambda: sf.open(deep, message=message)[0]


def picture(kind):
    from PIL import Image

    Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), kind)
    return bytearray(stream.getvalue())


@refused_with("limit is 268,435,456")
def pixels_of_a_png():
    content = picture("PNG")
    content[16:24] = struct.pack(">II", 2**14, 2**14 + 1)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return reading(bytes(content), sf.Image())


@refused_with("limit is 268,435,456")
def pixels_of_a_jpeg():
    content = picture("JPEG")
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 2**14, 2**14 + 1)
    return reading(bytes(content), sf.Image())


@refused_with("limit is 268,435,456")
def pixels_after_a_transform():
    dataset = sf.open(write(Path("a.tfrecord"), [example({"v": bytes(picture("PNG"))})]), {"v": sf.Image()})
    return lambda: list(dataset.loader(1, transform=sf.transforms.Resize("v", (2**14, 2**14 + 1))))


@refused_with("2,147,483,648 bytes")
def a_tiff_as_it_is_stored():
    import tifffile

    bands = np.zeros((8, 8, 5), "float32")
    tifffile.imwrite("a.tif", bands, photometric="minisblack", planarconfig="contig", metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+b") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[tag].overwrite(10_363)
    return reading(Path("a.tif").read_bytes(), sf.Image(mode="stored"))


@refused_with("a.png.*too long for a JPEG")
def a_side_of_a_jpeg_that_is_written():
    Path("photos/cat").mkdir(parents=True)
    Path("photos/cat/a.png").write_bytes(picture("PNG"))
    assert len(sf.convert(sf.ImageFolder("photos", (1, 65_500), store="jpeg"), "fits")) == 1
    return lambda: sf.convert(sf.ImageFolder("photos", (1, 65_501), store="jpeg"), "out")


@refused_with("1,000,000")
def the_id_of_a_coco_category():
    Path("a.png").write_bytes(picture("PNG"))
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1_000_001, "name": "far"}]
    described = {"images": images, "annotations": [], "categories": categories}
    return converting("coco.json", json.dumps(described).encode())


@refused_with("1 GiB")
def a_decoded_sound():
    import soundfile

    soundfile.write(stream := io.BytesIO(), np.zeros(2**14 + 1), 1, format="WAV")
    return reading(stream.getvalue(), sf.Audio(rate=2**14))


def inflating(dimensions, size):
    """A TFDS folder with one tensor of that many zeros, which are not all compressed here."""
    deflater = zlib.compressobj()
    first, later = (deflater.compress(bytes(MiB)) + deflater.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    write(Path("toy/toy-train.tfrecord-00000-of-00001"), [example({"v": first + later * (size // MiB)})])
    tensor = {"tensor": {"dtype": "uint8", "shape": {"dimensions": dimensions}, "encoding": "zlib"}}
    splits = [{"name": "train", "shardLengths": ["1"]}]
    Path("toy/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))
    Path("toy/features.json").write_text(json.dumps({"featuresDict": {"features": {"v": tensor}}}))
    return lambda: sf.open("toy")[0]


@refused_with("over 4 bytes")
def a_zlib_tensor_of_known_shape():
    return inflating([4], 2048 * MiB)


@refused_with("over 2,147,483,648 bytes")
def a_zlib_tensor_of_any_length():
    return inflating([-1], 2048 * MiB)


@refused_with("65,536 different values")
def values_to_stratify_by():
    dataset = numbers(65_537)
    return lambda: dataset.split(0.5, 0.5, stratify="id")


@refused_with("65,536 different values")
def values_to_group_by():
    dataset = numbers(65_537)
    return lambda: dataset.groups("id")


@refused_with("134,217,728")
def a_packed_row():
    return lambda: numbers().pack("list", 2**27 + 1)


@refused_with("65,536 offsets")
def offsets_in_a_window():
    return lambda: numbers().steps(["list"], {"list": range(10**12)})


@refused_with("64 deep")
def nesting_of_json_lines():
    return converting("a.jsonl", b'{"a":' * 65 + b"1" + b"}" * 65 + b"\n")


@refused_with("64 deep")
def nesting_of_a_json_list():
    return converting("a.json", b'[{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}]")


@refused_with("64 deep")
def nesting_of_a_manifest():
    numbers()
    Path("numbers/shardfeed.json").write_text("[" * 10**7)
    return lambda: sf.open("numbers")


@refused_with("64 deep")
def nesting_of_a_tfds_description():
    opening = inflating([4], 0)
    Path("toy/features.json").write_text('{"sequence": {"feature":' * 10**5)
    return opening


@refused_with("64 deep")
def nesting_of_stored_transforms():
    return lambda: sf.transforms.from_json("[" * 10**7)


@refused_with("10,000 different keys")
def keys_in_json():
    return converting("a.jsonl", b"".join(b'{"key%d": 1}\n' % number for number in range(10_001)))


@refused_with("64 MiB")
def a_row_of_csv():
    return converting("a.csv", b"a,b\n" + b"1,x\n" * 100 + b'2,"' + b"x" * 80 * MiB + b'"\n')


@refused_with("64 MiB")
def a_row_of_json_lines():
    return converting("a.jsonl", b'{"a": "x"}\n{"a": "' + b"x" * 66 * MiB + b'"}\n')


@refused_with("64 MiB")
def a_row_of_text():
    return converting("a.txt", b"short\n" + b"x" * 66 * MiB + b"\n")


@refused_with("record batch or a page of 1.1 GiB, and the limit is 1.0 GiB")
def a_record_batch():
    import pyarrow as pa

    table = pa.table({"v": zeros_on_disk(1100 * MiB)})
    with pa.ipc.new_file("a.arrow", table.schema) as writer:
        writer.write_table(table)
    return lambda: sf.convert("a.arrow", "out", threads=2)


@refused_with("unpacks to 1.1 GiB")
def a_workbook():
    with zipfile.ZipFile("a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", zeros_on_disk(1100 * MiB).data)
    return lambda: sf.convert("a.xlsx", "out", threads=2)


@refused_with("limit for COCO's JSON is 2.0 GiB")
def the_json_of_coco():
    with open("a.json", "wb") as file:
        file.write(b'{"categories": [], "images": [{"file_name": "a.png"')
        file.truncate(2100 * MiB)
    return lambda: sf.convert("a.json", "out", threads=2)


@refused_with(r"\.npy")
def the_header_of_an_npy_file():
    return converting("a.npy", b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**32 - 1) + b"{" * 100)


@refused_with("32 folders deep")
def nesting_of_remote_folders():
    from servers import WebServer

    os.mkdir("site")
    for name in "ab":  # Two to the power of the depth, if every folder were listed.
        os.symlink(".", f"site/{name}")
    return lambda: sf.open(WebServer(Path("site")).__enter__().url)


@refused_with("256 MiB")
def the_index_page_of_a_web_folder():
    from servers import Server

    class Endless(Server):
        def answer(self, handler):
            if not handler.path.endswith("/"):
                return handler.reply(404)
            handler.reply(200, headers={"Content-Type": "text/html", "Content-Length": 2**40})
            while True:
                handler.wfile.write(b"<p>" * MiB)

    return lambda: sf.open(Endless().__enter__().url + "/folder")


@refused_with("nested more deeply")
def lists_in_a_view_that_is_converted():
    levels = {"M0": ["repeated M1 a = 1"], "M1": ["repeated M2 b = 1"], "M2": ["repeated int32 c = 1"]}
    path = write(Path("a.tfrecord"), [field(1, field(1, b"\x08\x07"))])
    view = sf.open(path, message=message_of(levels)).rename({"a/b/c": "deep"})
    return lambda: sf.convert(view, "out")


def resuming(stints):
    loader = numbers(3000).loader(1)
    return lambda: loader.load_state_dict(loader.state_dict() | {"stints": stints})


@refused_with("1,000 changes")
def changes_of_world_size():
    return resuming([[1 + number % 2, 1, False, 1] for number in range(1001)])


@refused_with("out of range|1,048,576")
def ranks_in_a_state():
    return resuming([[2**20 + 1, 1, False, 1]])


def cap():
    """On top of what the process has used so far."""
    with open("/proc/self/status") as status:
        held = next(int(line.split()[1]) for line in status if line.startswith("VmData")) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (held + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + CPU_SECONDS,) * 2)


if __name__ == "__main__":
    attempt = CASES[sys.argv[1]][0]()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # Each thread's stack counts as memory.
    cap()
    try:
        attempt()
    except sf.ShardfeedError as error:
        print(error)
