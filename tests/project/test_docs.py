"""Every Python block of a page runs, in order, in an empty folder. Every link leads somewhere.

A `text` block that follows a Python block is what that prints. `<!-- not run -->` before a Python block leaves it out,
and `<!-- may vary -->` before a `text` block allows other digits, for figures that depend on the machine.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardfeed as sf

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *MANUAL]
VARIABLES = {
    "KERAS_BACKEND": "jax",  # It starts fastest. tests/frameworks tries the others.
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def name_of(page):
    return str(page.relative_to(ROOT))


def code_of(page):
    blocks = re.findall(r"(<!-- not run -->\s*)?```python\n(.*?)```", page.read_text(), re.DOTALL)
    for _, code in blocks:
        compile(code, page.name, "exec")
    return "\n".join(code for skipped, code in blocks if not skipped)


def pattern_of_output(page):
    """A regular expression for all that the page says it prints. It is empty if the page shows no output."""
    blocks = re.findall(r"```\n\n(<!-- may vary -->\n)?```text\n(.*?)(?=```)", page.read_text(), re.DOTALL)
    return "".join(
        re.sub(r"\d+", r"\\d+", re.escape(text)) if may_vary else re.escape(text) for may_vary, text in blocks
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_code_blocks_run_and_print_what_the_page_shows(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page))
    command, variables = [sys.executable, "page.py"], os.environ | VARIABLES
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert "ShardfeedWarning" not in result.stderr
    if pattern := pattern_of_output(page):
        assert re.fullmatch(pattern, result.stdout), result.stdout


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name_of(page) for page in MANUAL if f"({name_of(page)})" not in readme] == []


def test_the_api_page_lists_every_name():
    api = (ROOT / "docs/api.md").read_text()
    members = [name for kind in (sf.Dataset, sf.Loader, sf.Writer) for name in vars(kind) if name[0] != "_"]
    names = [*sf.__all__, *sf.transforms.__all__, *members]
    assert [name for name in names if not re.search(rf"\b{name}\b", api)] == []
