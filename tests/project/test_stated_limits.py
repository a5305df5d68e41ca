"""Past each limit that the manual states, the answer is a quick error of ours, in little memory."""

import re
import subprocess
import sys

import past_limits
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="The caps are Linux's.")]


@pytest.mark.parametrize("case", past_limits.CASES)
def test_input_past_a_limit_is_refused_under_caps(case, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, past_limits.__file__, case]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    for path in tmp_path.glob("a.*"):  # Some are large.
        path.unlink()
    assert done.returncode == 0, done.stderr
    assert re.search(past_limits.CASES[case][1], done.stdout)
