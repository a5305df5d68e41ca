"""The package's shape: what is public, and what it imports."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import grimp
import pytest

import shardfeed as sf

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src/shardfeed"


def test_no_modules_import_each_other_in_a_circle():
    """Lazy imports, and those only for types, count too."""
    graph = grimp.build_graph("shardfeed", cache_dir=None)
    modules = graph.modules - {"shardfeed"}
    imports = {
        module: graph.find_modules_directly_imported_by(module) & modules - {module} for module in modules
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(modules)


def test_nothing_is_public_by_accident():
    modules = {path.stem for path in SOURCE.iterdir() if path.suffix in ("", ".py")}
    assert {name for name in modules if name[0] not in "_."} == {"ray", "transforms"}
    assert {name for name in vars(sf) if name[0] != "_"} <= {*sf.__all__, "ray"}
    assert all(hasattr(sf, name) for name in sf.__all__)


def test_reading_and_converting_arrays_import_nothing_heavy(tmp_path):
    script = (
        "import sys, numpy as np, shardfeed as sf;"
        "list(sf.convert({'x': np.arange(9)}, sys.argv[1]).loader(2, shuffle=True));"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split())
    assert not loaded & {
        "tensorflow",
        "google",
        "torch",
        "jax",
        "keras",
        "pyarrow",
        "PIL",
        "scipy",
        "fsspec",
        "tqdm",
    }


@pytest.mark.slow
def test_the_oldest_dependencies_that_we_allow(tmp_path):
    python = ROOT / ".venv-estimator/bin/python"
    if not python.exists():
        pytest.skip("needs .venv-estimator, which `make test` makes")
    files = [
        f"tests/{name}"
        for name in (
            "project/test_samples.py",
            "dataset/test_dataset.py",
            "writing/test_writer.py",
            "sources/test_csv.py",
            "sources/test_tables.py",
            "media/test_images.py",
            "storage/test_remote_datasets.py",
            "storage/test_remote_faults.py",
            "transforms/test_transforms.py",
        )
    ]
    command = [python, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", "--basetemp", tmp_path, *files]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:]


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py*") if path.suffix != ".pyc")
    names = [
        node.name.lstrip("_") for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []
