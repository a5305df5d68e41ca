"""The programs that `inspect --code` prints are run, and must give back the values that were written."""

import contextlib
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from inspection_cases import NAMES, make_cases, run
from PIL import Image
from servers import WebServer

import shardfeed as sf
from shardfeed._cli import main
from shardfeed._inspection.code_shardfeed import without_query

pytestmark = pytest.mark.slow
RUN_WITHOUT_SHARDFEED = """
import pickle, sys, traceback
sys.modules["shardfeed"] = None
import tensorflow as tf

def plain(value):
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    return (tf.sparse.to_dense(value) if isinstance(value, tf.SparseTensor) else value).numpy()

results = {}
with open(sys.argv[1], "rb") as file:
    programs = pickle.load(file)
for name, program in programs.items():
    try:
        exec(program, names := {})
        results[name] = [
            {k: plain(v) for k, v in record.items()} if isinstance(record, dict) else plain(record)
            for record in names["dataset"]
        ]
    except Exception:
        results[name] = traceback.format_exc()
with open(sys.argv[1], "wb") as file:
    pickle.dump(results, file)
"""
PAYLOADS = {"text": 2, "empty": 0, "strangers": 13}


@pytest.fixture(scope="module")
def cases(tf, tmp_path_factory):
    return make_cases(tf, tmp_path_factory.mktemp("cases"))


@pytest.fixture(scope="module")
def read_by_tensorflow(cases, tmp_path_factory):
    programs, folder = {}, tmp_path_factory.mktemp("programs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHARDFEED_CACHE", str(folder / "cache"))
        for name, case in cases.items():
            with contextlib.redirect_stdout(io.StringIO()) as out:
                assert main(["inspect", case.path, "--code", "tf"]) == 0
            programs[name] = out.getvalue()
    (folder / "exchange").write_bytes(pickle.dumps(programs))
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_SHARDFEED, folder / "exchange"], check=True, cwd=folder)
    return pickle.loads((folder / "exchange").read_bytes())


def as_lists(value):
    if isinstance(value, sf.SparseArray):
        return value.to_dense()[0].tolist()
    return value.tolist() if hasattr(value, "tolist") else value


def assert_same(records, expected):
    assert len(records) == len(expected) > 0
    for record, wanted in zip(records, expected, strict=True):
        for name, value in wanted.items():
            assert as_lists(record[name]) == as_lists(value), name
            if isinstance(value, np.ndarray) and value.dtype != object and hasattr(record[name], "dtype"):
                assert record[name].dtype == value.dtype, name


@pytest.mark.parametrize("name", NAMES)
def test_shardfeed_code_reads_the_data(cases, name, capsys):
    program = run(capsys, "inspect", cases[name].path, "--code", "shardfeed")
    assert program.replace("\n", "").isprintable()
    exec(program, names := {})
    if name in PAYLOADS:
        assert len(list(names["ds"].records())) == PAYLOADS[name]
    else:
        assert_same(list(names["ds"]), cases[name].expected)


@pytest.mark.parametrize("name", NAMES)
def test_tensorflow_code_reads_the_data_without_shardfeed(cases, read_by_tensorflow, name):
    records = read_by_tensorflow[name]
    assert isinstance(records, list), records
    if name in PAYLOADS:
        assert records == list(sf.open(cases[name].path).records()) and len(records) == PAYLOADS[name]
    else:
        assert_same(records, cases[name].expected)


def test_many_files_become_a_pattern(cases, capsys):
    assert "glob.glob(" in run(capsys, "inspect", cases["many"].path, "--code", "tf")


def test_a_size_from_a_sample_is_only_suggested(cases, capsys):
    program = run(capsys, "inspect", cases["sparse"].path, "--code", "shardfeed", "--sample", 3)
    exec(program, names := {})
    assert "# 'feat': sf.Sparse(" in program and "feat" not in names["ds"].schema


def test_options_are_passed_on_but_storage_options_are_not(cases, capsys):
    options = ["--on-damage", "skip", "--storage-options", '{"secret": "hunter2"}']
    program = run(capsys, "inspect", cases["nulls"].path, "--code", "shardfeed", *options)
    assert "on_damage='skip'" in program and "hunter2" not in program


@pytest.mark.parametrize("kind", ["shardfeed", "tf"])
def test_the_login_and_signature_of_a_url_are_not_printed(tmp_path, capsys, kind):
    sf.convert({"x": np.arange(4)}, tmp_path / "data")
    with WebServer(tmp_path, query="sig=opensesame") as server:
        url = server.url.replace("://", "://alice:hunter2@") + "/data?sig=opensesame"
        assert main(["inspect", url, "--code", kind]) == 0
    out, err = capsys.readouterr()
    assert f"'{server.url}/data" in out and "Add the login or query" in err
    assert not [secret for secret in ("alice", "hunter2", "opensesame") if secret in out + err]


def test_a_wildcard_is_not_taken_for_a_query():
    assert without_query("s3://bucket/part-?/year=2020/*") == "s3://bucket/part-?/year=2020/*"
    assert without_query("abfs://box/part-?.tfrecord?sv=1&sig=a/b") == "abfs://box/part-?.tfrecord"


def test_code_keeps_exif_rotation_or_says_that_it_cannot(tmp_path, capsys):
    (tmp_path / "photos/red").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20), "red").save(tmp_path / "photos/red/0.jpg", exif=exif)
    sf.convert(tmp_path / "photos", tmp_path / "data")
    exec(run(capsys, "inspect", tmp_path / "data", "--code", "shardfeed"), names := {})
    assert names["ds"][0]["image"].shape == (40, 20, 3)
    capsys.readouterr()
    assert "ignores EXIF rotation" in run(capsys, "inspect", tmp_path / "data", "--code", "tf")
