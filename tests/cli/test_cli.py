"""The command line, as a shell runs it."""

import base64
import gzip
import io
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import textwrap
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import shardfeed as sf
from shardfeed import _cli, _core
from shardfeed._dataset.dataset import records_of
from shardfeed._inspection.bench import decoding_images, limiting_stage

COMMAND = [sys.executable, "-m", "shardfeed"]
HOSTILE = "a\x1b[2J\x9b\u202e\r\nb"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def lines(self):
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        result = Result(_cli.main(list(map(str, arguments))), *capsys.readouterr())
        assert result.status == status, result
        return result

    return run


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return (
        length
        + struct.pack("<I", _core.masked_crc(length))
        + payload
        + struct.pack("<I", _core.masked_crc(payload))
    )


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """A hundred records of one size, whose `id` is their place."""
    dataset = sf.convert({"id": np.arange(100)}, tmp_path_factory.mktemp("frames"))
    return [framed(payload) for payload in dataset.records()]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def damaged(frames, *records):
    return b"".join(flipped(frame, 14) if n in records else frame for n, frame in enumerate(frames))


def ids(path):
    dataset = sf.open(path)
    return dataset.read(range(len(dataset)))["id"].tolist()


def own_dataset(**options):
    sf.convert({"id": np.arange(3000)}, "data", shard_bytes=20_000, **options)
    return sorted(Path("data").glob("*.tfrecord*"))


def photos():
    for name, colour in (("red", (250, 0, 0)), ("blue", (0, 0, 250))):
        os.makedirs(f"photos/{name}")
        for number in range(3):
            Image.new("RGB", (40, 30), colour).save(f"photos/{name}/{number}.png")


@pytest.mark.parametrize("command", _cli._COMMANDS)
def test_help_has_an_example_and_a_mistake_is_bad_usage(run, command):
    assert f"example:\n  shardfeed {command}" in run(command, "--help").out
    assert command in run("--help").out
    if command == "cache":  # It needs no argument.
        assert "invalid choice" in run(command, "empty", status=2).err
    else:
        assert "required" in run(command, status=2).err


def test_version_and_unknown_command(run):
    assert run("--version").out == f"shardfeed {sf.__version__}\n"
    assert "verfy" in run("verfy", status=2).err
    assert "COMMAND" in run(status=2).err


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("head nowhere", 1, "no file or folder"),
        ("head t.csv -n 0", 2, "at least 1"),
        ("head t.csv --sheet t.csv", 2, "for workbooks"),
        ("head t.csv --storage-options key=hunter2", 2, "JSON object"),
        ("bench t.csv --seconds nan", 2, "seconds"),
        ("convert t.csv t.csv", 2, "Add a destination"),
        ("convert t.csv out --shard-bytes lots", 2, "256MiB"),
        ("convert t.csv out --cast a", 2, "'='"),
        ("convert t.csv out --cast a=int8,a=int16", 2, "both"),
        ("convert t.csv out --cast a=fish", 2, "fish"),
        ("convert t.csv out --seed 3", 2, "--shuffle"),
        ("convert t.csv out --feature a=3", 2, "which is none"),
        ("convert t.csv out --feature a=Image() --feature a=Mask()", 2, "both"),
        ("convert t.csv out --class-names a", 2, "'='"),
        ("convert t.csv out --select c", 1, "No feature 'c'"),
        ("convert t.csv out --size 10x", 2, "HEIGHTxWIDTH"),
        ("convert t.csv out --size 10 --delimiter ;", 2, "one kind of source"),
        ("convert t.csv x=x.npy out", 2, "NAME=PATH"),
        ("convert x=a.npy x=b.bin out", 2, ".npy"),
    ],
)
def test_mistakes_get_one_message(run, arguments, status, words):
    Path("t.csv").write_text("a,b\n1,2\n")
    result = run(*arguments.split(), status=status)
    assert words in result.err and result.err.startswith("error: ") and not result.out
    assert "hunter2" not in result.err


@pytest.mark.slow
def test_convert_gives_the_bytes_that_python_gives_and_code_that_reads_them(run):
    np.savez("a.npz", x=np.arange(6000.0).reshape(-1, 3), y=np.arange(2000), z=np.arange(2000))
    options = (
        "--shard-bytes 32KiB --compression gzip --shuffle --seed 3 --select x,y --cast x=float32 --threads 1"
    )
    result = run("convert", "a.npz", "it's here", *options.split())
    python = {
        "compression": "gzip",
        "shuffle": True,
        "seed": 3,
        "select": ["x", "y"],
        "cast": {"x": "float32"},
    }
    sf.convert("a.npz", "python", shard_bytes="32KiB", **python)
    assert Path("it's here/shardfeed.json").read_bytes() == Path("python/shardfeed.json").read_bytes()
    assert "Wrote 2,000 records" in result.out and not result.err
    namespace = {}
    exec(textwrap.dedent(result.out.partition("Read it with:")[2]), namespace)
    assert list(namespace["batch"]) == ["x", "y"]
    assert "--overwrite" in run("convert", "a.npz", "python", status=1).err
    run("convert", "a.npz", "python", "--overwrite")
    assert "z" in sf.open("python").schema


def test_convert_named_arrays_and_paths_that_look_like_them(run):
    os.mkdir("year=2024")
    np.save("year=2024/a.npy", np.arange(3))
    np.save("b.npy", np.arange(3, 6))
    run("convert", "id=year=2024/a.npy", "id=b.npy", "both")
    assert ids("both") == [0, 1, 2, 3, 4, 5]
    run("convert", "id=b.npy", "other=year=2024/a.npy", "pair")
    assert sf.open("pair")[1] == {"id": 4, "other": 1}
    run("convert", "year=2024/*.npy", "plain")
    assert len(sf.open("plain")) == 3


def test_convert_csv_options(run):
    Path("t.txt").write_text("title\n1;2,5;x\n2;?;y\n")
    options = "--no-header --skip-rows 1 --delimiter semicolon --decimal , --missing ?"
    options += " --types id=str --defaults p=9"
    run("convert", "t.txt", "out", "--names", 'id,p,"a,b"', *options.split())
    assert list(sf.open("out")) == [{"id": "1", "p": 2.5, "a,b": "x"}, {"id": "2", "p": 9.0, "a,b": "y"}]


def test_convert_images_lists_every_skipped_file(run):
    photos()
    for number in range(40):
        Path(f"photos/red/bad{number}.jpg").write_text("no")
    run("convert", "photos", "failed", status=1)
    result = run("convert", "photos", "out", "--size", "10x20", "--on-error", "skip", "--classes", "red,blue")
    assert all(f"bad{number}.jpg" in result.err for number in range(40))
    assert sf.open("out")[0]["image"].shape == (10, 20, 3)
    assert sf.open("out").class_names == {"label": ["red", "blue"]}
    exec(textwrap.dedent(result.out.partition("Read it with:")[2]), {})


def test_convert_one_split_of_damaged_tfrecords(run, frames):
    os.mkdir("in")
    Path("in/train.tfrecord").write_bytes(damaged(frames, 50))
    Path("in/test.tfrecord").write_bytes(frames[0])
    assert "record 50" in run("convert", "in", "out", "--split", "train", status=1).err
    assert run("convert", "in", "out", "--split", "train", "--on-damage", "skip").err.startswith(
        "warning: Skipped 1"
    )
    assert ids("out") == [n for n in range(100) if n != 50]


@pytest.mark.slow
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_head_reads_only_the_start(run, frames, cache_folder, pack):
    Path("a.tfrecord").write_bytes(pack(b"".join(frames) * 2000)[:-5])
    result = run("head", "a.tfrecord", "-n", 3, "--json")
    assert result.lines() == [{"id": 0}, {"id": 1}, {"id": 2}] and not result.err
    assert not [path for path in cache_folder.rglob("*") if path.is_file()]
    assert [line["id"] for line in run("head", "a.tfrecord", "-n", 1000, "--json").lines()] == [
        *range(100)
    ] * 10


def test_head_crosses_files_and_stops_at_damage(run, frames):
    Path("a-0.tfrecord").write_bytes(b"")
    assert "no records" in run("head", "a-0.tfrecord").err
    Path("a-1.tfrecord").write_bytes(b"".join(frames[:2]))
    Path("a-2.tfrecord").write_bytes(damaged(frames[2:], 2))
    assert run("head", ".", "-n", 4).out.split() == ["#", "id", "0", "0", "1", "1", "2", "2", "3", "3"]
    result = run("head", ".", "--json", status=1)
    assert len(result.lines()) == 4 and "a-2.tfrecord, record 2" in result.err
    result = run("head", ".", "--json", "-n", 6, "--on-damage", "skip")
    assert [line["id"] for line in result.lines()] == [0, 1, 2, 3, 5, 6] and "record 2" in result.err


def test_head_json_is_strict_and_follows_the_manifest(run):
    record = {
        "grid": np.array([[1, 2], [3, 4]], np.uint8),
        "floats": np.array([0.1, np.nan, -np.inf], np.float32),
        "big": np.uint64(2**64 - 1),
        "flag": True,
        "text": "é",
        "blob": b"\xff\x00",
        "day": np.datetime64("2020-01-02"),
    }
    sf.convert([record], "data", compression="gzip")
    assert run("head", "data", "--json").lines() == [
        {
            "grid": [[1, 2], [3, 4]],
            "floats": [0.1, "NaN", "-Infinity"],
            "big": 2**64 - 1,
            "flag": True,
            "text": "é",
            "blob": {"base64": base64.b64encode(b"\xff\x00").decode()},
            "day": "2020-01-02",
        }
    ]
    assert run("head", "data", "--json", "--select", "flag").lines() == [{"flag": True}]
    assert "[[1, 2], [3, 4]]" in run("head", "data").out


def test_head_shows_sparse_rows_and_other_payloads(run):
    sparse = pytest.importorskip("scipy.sparse")
    sf.convert({"m": sparse.csr_matrix(np.array([[0, 7, 0]]))}, "data")
    assert run("head", "data", "--json").lines() == [{"m": {"indices": [1], "values": [7], "size": 3}}]
    assert "{1: 7}" in run("head", "data").out
    Path("text.tfrecord").write_bytes(framed(b"hello world"))
    result = run("head", "text.tfrecord", "--json")
    assert result.lines() == [{"payload": "hello world"}] and result.err.startswith(
        "These records are not Examples"
    )


@pytest.mark.parametrize("columns", ["20", "200"])
def test_text_from_the_data_stays_text(run, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", columns)
    np.savez("a.npz", **{HOSTILE: np.array([HOSTILE])})
    results = [run("convert", "a.npz", HOSTILE), run("head", HOSTILE), run("head", HOSTILE, "--json")]
    assert results[-1].lines() == [{HOSTILE: HOSTILE}]
    results += [run("head", HOSTILE, "--select", "x", status=1), run("repair", HOSTILE, "-o", HOSTILE + "2")]
    Path(HOSTILE, "part-00000.tfrecord").unlink()
    results.append(run("verify", HOSTILE, status=1))
    for result in results:
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert "\nb" not in result.out


def test_contact_sheet_draws_each_image_with_its_label(run):
    photos()
    run("convert", "photos", "data")
    assert "labelled by 'label'" in run("head", "data", "--sheet", "sheet.png").out
    sheet = np.asarray(Image.open("sheet.png"))
    assert [tuple(sheet[88, 88 + 168 * n]) for n in range(6)] == [(0, 0, 250)] * 3 + [(250, 0, 0)] * 3
    run("head", "data", "--sheet", "paths.png", "--label", "path")
    other = np.asarray(Image.open("paths.png"))
    assert (other[:168] == sheet[:168]).all() and (other[168:] != sheet[168:]).any()
    assert "holds no" in run("head", "data", "--sheet", "x.png", "--image", "path", status=1).err


def test_contact_sheet_and_bench_turn_photographs_as_their_spec_says(run):
    os.makedirs("photos/red")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20), "red").save("photos/red/0.jpg", exif=exif)
    turned = sf.convert("photos", "turned")
    sf.convert(
        [{"image": Path("photos/red/0.jpg").read_bytes()}],
        "stored",
        features={"image": sf.Image(upright=False)},
    )
    for folder, red_at_top_and_left in (("turned", [True, False]), ("stored", [False, True])):
        run("head", folder, "--sheet", "sheet.png")
        assert (
            np.asarray(Image.open("sheet.png"))[[12, 88], [88, 12], 1] < 50
        ).tolist() == red_at_top_and_left
    assert decoding_images(records_of(turned), (8, 8)).schema["image"] == sf.Image((8, 8), upright=True)


def test_convert_takes_quotation_marks_as_text_with_quote_none(run):
    Path("t.csv").write_text('name,n\n"a,1\nb",2\n')
    run("convert", "t.csv", "data", "--quote", "none")
    assert [line["name"] for line in run("head", "data", "--json").lines()] == ['"a', 'b"']


def test_contact_sheet_of_float_arrays(run):
    sf.convert({"x": np.tile(np.linspace(-1, 1, 16), (2, 16, 1)), "y": np.arange(2)}, "data")
    run("head", "data", "--sheet", "sheet.png")
    assert np.asarray(Image.open("sheet.png"))[88, [10, 165], 0].tolist() == [0, 255]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_verify_lists_every_fault_of_a_dataset(run, compression):
    shards = own_dataset(compression=compression)
    assert run("verify", "data").out.startswith("OK: 3,000 records")
    shards[1].unlink()
    shards[2].write_bytes(flipped(shards[2].read_bytes(), 500))
    shards[3].write_bytes(shards[4].read_bytes())
    Path("data/part-00000.index").write_bytes(flipped(Path("data/part-00000.index").read_bytes(), -1))
    out = run("verify", "data", status=1).out
    assert "part-00000.index is damaged" in out and f"{shards[1]} is missing" in out
    assert f"{shards[2]}, record" in out and f"{shards[3]}, record" in out and shards[4].name not in out
    Path("data/part-00000.index").unlink()
    assert "index part-00000.index" in run("verify", "data", status=1).out


@pytest.mark.slow
def test_verify_sees_a_gzip_header_that_changed(run):
    shard = own_dataset(compression="gzip")[0]
    shard.write_bytes(flipped(shard.read_bytes(), 5))
    assert "size and checksum" in run("verify", "data", status=1).out


def test_verify_goes_on_past_gaps_and_other_formats(run, frames):
    Path("a-00000-of-00005").write_bytes(damaged(frames, 3, 70))
    Path("a-00001-of-00005").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("a-00002-of-00005").write_bytes(gzip.compress(b"".join(frames))[:-4])
    Path("a-00003-of-00005").write_bytes(b"".join(frames) + framed(b"\xff\xff\xff"))
    out = run("verify", ".", status=1).out
    for words in (
        "a-00004-of-00005",
        "record 3 ",
        "record 70 ",
        "Git LFS",
        "cut short",
        "another kind",
        "6 faults",
    ):
        assert words in out


def test_verify_trusts_no_cache(run, frames, monkeypatch):
    from shardfeed._storage import cache

    monkeypatch.setattr(cache, "cache_key", lambda file: "decay-changes-no-time-stamp")
    Path("a.tfrecord").write_bytes(b"".join(frames))
    run("index", "a.tfrecord")
    Path("a.tfrecord").write_bytes(damaged(frames, 9))
    assert len(sf.open("a.tfrecord")) == 100
    assert "record 9 " in run("verify", "a.tfrecord", status=1).out
    with pytest.raises(sf.CorruptRecordError):
        sf.open("a.tfrecord")


@pytest.mark.parametrize(("pack", "name"), [(bytes, "b.tfrecord.gz"), (gzip.compress, "b.tfrecord")])
def test_repair_keeps_every_intact_record(run, frames, pack, name):
    Path("a.tfrecord").write_bytes(pack(damaged(frames, 50)))
    result = run("repair", "a.tfrecord", "-o", name)
    assert "99 records" in result.out and "record 50" in result.err and "warning" not in result.err
    unpack = gzip.decompress if name.endswith(".gz") else bytes
    assert unpack(Path(name).read_bytes()) == b"".join(frames[:50] + frames[51:])


def test_repair_replaces_nothing_unasked(run, frames):
    Path("a.tfrecord").write_bytes(original := damaged(frames, 50))
    os.symlink("a.tfrecord", "link")
    for name in ("a.tfrecord", "./a.tfrecord", "link"):
        assert "input" in run("repair", "a.tfrecord", "-o", name, "--overwrite", status=2).err
    os.mkfifo("pipe")
    for name in (".", "pipe"):
        run("repair", "a.tfrecord", "-o", name, "--overwrite", status=2)
    Path("taken").write_text("mine")
    assert "--overwrite" in run("repair", "a.tfrecord", "-o", "taken", status=2).err
    assert Path("taken").read_text() == "mine" and Path("a.tfrecord").read_bytes() == original
    run("repair", "a.tfrecord", "-o", "taken", "--overwrite")
    assert len(ids("taken")) == 99
    Path("lost.tfrecord").write_bytes(damaged(frames[:1], 0))
    run("repair", "lost.tfrecord", "-o", "nothing", status=1)
    assert not os.path.exists("nothing")


def test_index_saves_open_a_scan(run, frames, monkeypatch):
    Path("a.tfrecord").write_bytes(b"".join(frames))
    assert "100 records" in run("index", "a.tfrecord", "--index-dir", "indexes").out
    run("index", "a.tfrecord", "--index-dir", "a.tfrecord/no", status=1)
    monkeypatch.setattr("shardfeed._tfrecord.indexing.scan_file", pytest.fail)
    assert sf.open("a.tfrecord", index_dir="indexes")[7] == {"id": 7}
    own_dataset()
    assert "Nothing to do" in run("index", "data").out


@pytest.mark.parametrize("buffer", ["256MiB", "32KiB"])
def test_bench_times_each_stage(run, buffer):
    own_dataset()
    figures = json.loads(run("bench", "data", "--seconds", 0.05, "--buffer-bytes", buffer, "--json").out)
    assert list(figures["stages"]) == ["disk", "parsing"] and figures["read_once"] == (buffer == "256MiB")
    assert min(figures["records_per_second"], *figures["stages"].values()) > 0
    assert "has none" in run("bench", "data", "--size", 8, status=2).err


def test_bench_decodes_images_that_the_schema_calls_bytes(run):
    Image.new("RGB", (40, 30)).save(encoded := io.BytesIO(), "JPEG")
    sf.convert([{"picture": encoded.getvalue()}] * 20, "data")
    out = run("bench", "data", "--seconds", 0.05, "--size", "8x8").out
    assert "decoding alone" in out and "Limited by" in out


def test_bench_resizes_lists_of_images(run):
    Image.new("RGB", (40, 30)).save(encoded := io.BytesIO(), "JPEG")
    dataset = sf.convert([{"frames": [encoded.getvalue()] * n} for n in (2, 3)], "data")
    assert decoding_images(records_of(dataset), (8, 8)).schema == {"frames": sf.VarLen(sf.Image((8, 8)))}
    assert "decoding alone" in run("bench", "data", "--seconds", 0.05, "--size", "8x8").out


def test_the_limit_is_the_slowest_stage_unless_the_loader_is_far_slower():
    assert limiting_stage({"disk": 100, "parsing": 900, "decoding": 400}, 80) == "disk"
    assert limiting_stage({"disk": 9000, "parsing": 900, "decoding": 400}, 300) == "decoding"
    assert limiting_stage({"disk": 9000, "parsing": 9000}, 300) == "batching"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status", "message"), [("pipe", 141, b""), ("ctrl-c", 130, b"Interrupted.\n")]
)
def test_ending_early_prints_no_traceback(frames, ending, status, message):
    Path("a.tfrecord").write_bytes(b"".join(frames) * 500)
    with subprocess.Popen(
        [*COMMAND, "head", "a.tfrecord", "-n", "50000", "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        assert process.stdout.readline() == b'{"id": 0}\n'
        if ending == "pipe":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        assert (process.stderr.read(), process.wait()) == (message, status)


@pytest.mark.slow
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_is_for_a_terminal_that_wants_it(frames, no_color):
    Path("a.tfrecord").write_bytes(frames[0])
    ours, theirs = pty.openpty()
    environment = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run([*COMMAND, "verify", "a.tfrecord"], stdout=theirs, env=environment, check=True)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"OK" in shown and (b"\x1b[" in shown) == (not no_color)
