"""The picture code of the core, under the sanitizers and on ARMv8."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shardfeed import _core

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent / "pictures"
NATIVE = Path(__file__).parents[2] / "native"
NAMES = (
    *("blur", "buffer", "bytes", "huffman", "jitter", "jpeg", "jpeg_header", "paint", "patches", "resize"),
    *("retouch", "small_png", "tones", "warp"),
)
SOURCES = [*(NATIVE / f"{name}.cpp" for name in NAMES), HERE / "fuzz.cpp", HERE / "test.cpp"]


def run(folder, compiler, flags, runner=()):
    for tool in (compiler, *runner):
        if shutil.which(tool) is None:
            pytest.skip(f"{tool} is not installed")
    subprocess.run([sys.executable, HERE / "seeds.py", folder], check=True)
    program = folder / "test"
    options = ["-std=c++17", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", f"-I{NATIVE}"]
    subprocess.run([compiler, *options, *SOURCES, *flags, "-o", program], check=True)
    result = subprocess.run([*runner, program, *sorted(folder.glob("*.*g"))], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSHARDFEED_EXACT_BUFFERS"]
    libjpeg = ["-DSHARDFEED_LIBJPEG", "-ljpeg"] if _core.LIBJPEG else []
    zlib = ["-DSHARDFEED_ZLIB", "-lz"] if _core.ZLIB else []
    return run(tmp_path_factory.mktemp("sanitized"), "clang++", flags + libjpeg + zlib)


def test_under_the_sanitizers(sanitized):
    assert sanitized[-1] == "0 failures"


@pytest.mark.skipif(platform.machine() in ("aarch64", "arm64"), reason="this is ARMv8")
def test_armv8_gives_the_same_coefficients_and_pixels(sanitized, tmp_path):
    # Optimised, or there would be no NEON to test.
    assert run(tmp_path, "aarch64-linux-gnu-g++", ["-static", "-O3"], ["qemu-aarch64"]) == sanitized
