import ast
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from framing import example, write

from shardfeed import _core

ROOT = Path(__file__).parents[2]
CORE = [str(path) for path in sorted((ROOT / "native").glob("*.cpp"))]
TESTS = [str(path) for path in sorted((ROOT / "tests/native").glob("*.cpp"))]
FLAGS = ["-std=c++17", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'native'}"]


def build_and_run(tmp_path, compiler, flags, runner=()):
    for tool in (compiler, *runner):
        if shutil.which(tool) is None:
            pytest.skip(f"{tool} is not installed")
    subprocess.run([compiler, *FLAGS, *flags, *CORE, *TESTS, "-o", tmp_path / "core_test"], check=True)
    result = subprocess.run([*runner, tmp_path / "core_test"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


@pytest.mark.slow
def test_core_under_the_sanitizers(tmp_path):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSHARDFEED_EXACT_BUFFERS"]
    assert build_and_run(tmp_path, "clang++", flags)[-1] == "0 failures"


@pytest.mark.slow
def test_core_on_armv8(tmp_path):
    native = platform.machine() in ("aarch64", "arm64")
    compiler, runner = ("c++", ()) if native else ("aarch64-linux-gnu-g++", ("qemu-aarch64",))
    lines = build_and_run(tmp_path, compiler, [] if native else ["-static"], runner)
    assert lines == ["crc32c: portable", "crc32c: armv8", "0 failures"]


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="this is not x86-64")
@pytest.mark.skipif(shutil.which("qemu-x86_64") is None, reason="qemu-x86_64 is not installed")
def test_a_processor_without_avx512_reads_the_same(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {
            "ids": rng.integers(0, 2**28, 150) >> rng.integers(0, 28, 150),
            "codes": [rng.bytes(8) for _ in range(rng.integers(1, 4))],
        }
        for _ in range(200)
    ]
    path = write(tmp_path / "a", map(example, rows))
    program = """import sys, shardfeed as sf
print({name: column.tolist() for name, column in sf.open(sys.argv[1]).read(slice(None)).items()})"""
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", program, path]
    found = ast.literal_eval(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert found == {name: [list(row[name]) for row in rows] for name in rows[0]}


@pytest.mark.parametrize("size", [0, 1, 7, 8, 383, 384, 385, 511, 512, 12287, 12288, 100_001])
def test_every_crc_method_agrees_with_googles(size):
    data = np.random.default_rng(size).bytes(size)
    results = _core.crc32c_by_method(data)
    assert set(results.values()) == {google_crc32c.value(data)}
    assert "portable" in results
    assert "sse4.2" in results or platform.machine() != "x86_64"
