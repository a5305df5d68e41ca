"""A Writer that is never closed, in programs that end in every way."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import shardfeed as sf

START = """
import multiprocessing, os, signal, sys, threading
import shardfeed as sf

def fill(then=lambda: None):
    writer = sf.Writer(sys.argv[1], threads=1)
    writer.write_batch({"id": list(range(50))})
    writer.write({"id": 50})
    then()
    return writer

def fail():
    raise RuntimeError("on purpose")

def child(method, then):
    process = multiprocessing.get_context(method).Process(target=fill, args=(then,))
    process.start()
    process.join()
    sys.exit(process.exitcode)

def thread(function, *arguments):
    (one := threading.Thread(target=function, args=arguments)).start()
    one.join()

def fork(then):
    if not (process := os.fork()):
        then()
    os.waitpid(process, 0)
"""


def run(tmp_path, program, dest=None, **options):
    script = tmp_path / "program.py"
    script.write_text(f"{START}\nif __name__ == '__main__':\n{textwrap.indent(program, '    ')}\n")
    command = [sys.executable, script, dest or tmp_path / "d"]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    [
        "writer = fill()",
        "fill(); import gc; gc.collect()",
        "fill(lambda: sys.exit(0))",
        "writer = fill(); sys.exit()",
        "with open(sys.argv[0]):\n    fill(lambda: sys.exit(0))",
        "threading.Thread(target=fill).start()",
        "child('fork', int)",
        "child('spawn', int)",
        "fill(lambda: fork(sys.exit))",
        "with fill():\n    fork(lambda: sys.exit(2))",
        "import atexit; atexit.register(fill().close); raise SystemExit",
    ],
)
def test_a_program_that_ends_well_saves_its_records(tmp_path, program):
    done = run(tmp_path, program)
    assert (done.returncode, done.stderr) == (0, "")
    assert sf.open(tmp_path / "d").column("id").tolist() == list(range(51))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("writer = fill(); fail()", 1),
        ("writer = fill(); sys.exit(3)", 3),
        ("writer = fill(); sys.exit('No good.')", 1),
        ("writer = fill(); raise SystemExit(3)", 1),
        ("writer = fill(); raise KeyboardInterrupt", -2),
        ("try:\n    fill(fail)\nexcept RuntimeError:\n    pass", 1),
        ("try:\n    fill(lambda: sys.exit(0))\nexcept SystemExit:\n    raise SystemExit(3)", 1),
        ("writer = fill(); thread(fail)", 1),
        ("thread(fill, fail)", 1),
        ("thread(fill); raise SystemExit(3)", 1),
        ("child('fork', fail)", 1),
        ("child('fork', lambda: sys.exit(3))", 3),
        ("writer = fill(); os.remove(sys.argv[1] + '/.shardfeed-lock')", 1),
    ],
)
def test_any_other_saves_nothing_and_fails(tmp_path, program, status):
    done = run(tmp_path, program)
    assert done.returncode == status and "never closed" in done.stderr
    with pytest.raises(sf.SourceError, match="unfinished"):
        sf.open(tmp_path / "d")


@pytest.mark.slow
def test_an_object_store_is_still_reached_at_exit(tmp_path):
    pytest.importorskip("moto")
    from servers import s3_server

    with s3_server() as s3:
        dest = f"{s3.new_bucket()}/d"
        done = run(tmp_path, "fill()", dest, env=os.environ | s3.environment())
        assert (done.returncode, done.stderr) == (0, "")
        assert len(sf.open(dest, storage_options=s3.options())) == 51


def test_a_dropped_writer_makes_way_and_one_that_is_held_does_not(tmp_path):
    def forget():
        writer = sf.Writer(tmp_path)
        writer.write({"id": 1})

    exit_ = sys.exit
    forget()
    with pytest.warns(sf.ShardfeedWarning, match="never closed"):
        held = sf.Writer(tmp_path)
    with pytest.raises(sf.SourceError, match="Another conversion"):
        sf.Writer(tmp_path)
    held.write_batch({"id": np.arange(3)})
    held.close()
    assert len(sf.open(tmp_path)) == 3 and sys.exit is exit_
