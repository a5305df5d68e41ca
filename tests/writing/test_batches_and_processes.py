"""`batch_size` and `processes`, for a transform and for a view that calls a function."""

import functools
import io
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from framing import folder_bytes
from PIL import Image

import shardfeed as sf
from shardfeed import _cli
from shardfeed import transforms as T
from shardfeed._base.processes import ProcessExecutor
from shardfeed._dataset.dataset import rows_of
from shardfeed._sources import base

TEXTS = {"text": [" ".join(["word"] * (n // 10 + 1)) for n in range(95)], "label": np.arange(95) % 2}


def mapped(ds, function):
    """The least that a view with a function is. Made in here, so that it travels to other processes by value."""
    from shardfeed._dataset.fetched import Parsed
    from shardfeed._dataset.views import View

    class Computing(View):
        functions = (function,)

        def __init__(self, rows):
            super().__init__("computing", [rows], len(rows))
            self.schema = rows.schema | {"made": sf.VarLen("int64")}

        @property
        def footprint(self):
            return self.base.footprint

        def fetch(self, ids, density=1.0):
            batch = self.base.parsed(ids)
            return Parsed.of(batch | {"made": function(batch)}, len(ids))

    return sf.Dataset(Computing(rows_of(ds)))


def test_a_transform_gets_batches_of_the_size_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "JOB_BYTES", 1000)

    def sized(batch, rng):
        return {"size": np.full(len(batch["label"]), len(batch["label"]))}

    ds = sf.convert(TEXTS, tmp_path, transform=sized, batch_size=40)
    assert ds.column("size").tolist() == [40] * 80 + [15] * 15
    with pytest.raises(ValueError, match="batch_size must be a whole number"):
        sf.convert(TEXTS, tmp_path, transform=sized, batch_size=0)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"transform": lambda batch, rng: batch}])
def test_a_view_is_read_in_batches_of_that_size_which_may_differ_in_shape(tmp_path, options):
    picture, sizes = io.BytesIO(), []
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    source = TEXTS | {"image": [picture.getvalue()] * 95, "json": [{"n": n} for n in range(95)]}
    features = {"image": sf.Image(), "json": sf.Json()}
    ds = sf.convert(source, tmp_path / "a", features=features, class_names={"label": ["no", "yes"]})

    def padded(batch):
        sizes.append(len(batch["text"]))
        return np.ones((len(batch["text"]), max(len(text.split()) for text in batch["text"])), "int64")

    made = sf.convert(mapped(ds, padded), tmp_path / "b", batch_size=40, threads=1, **options)
    assert sizes == [40, 40, 15]
    assert sorted(len(row["made"]) for row in made) == [4] * 40 + [8] * 40 + [10] * 15
    assert {name: made.schema[name] for name in ds.schema} == ds.schema and made.class_names == ds.class_names
    assert sorted(row["json"]["n"] for row in made) == list(range(95))


def test_a_view_whose_function_changed_is_refused(tmp_path):
    ds = sf.convert(TEXTS, tmp_path / "a")

    def convert(n):
        return sf.convert(mapped(ds, lambda batch: batch["label"][:, None] + n), tmp_path / "b")

    assert len(convert(1)) == len(convert(1))
    with pytest.raises(sf.SourceError, match="already holds"):
        convert(2)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["transform", "view"])
def test_processes_give_the_bytes_of_one(tmp_path, way):
    ds = sf.convert(TEXTS, tmp_path / "a", class_names={"label": ["no", "yes"]})

    def tokens(batch):
        return sf.RaggedArray(batch["text"].data.astype("int64"), batch["text"].offsets)

    def tokenize(batch, rng):
        (tmp_path / f"by {os.getpid()}").touch()
        return {"made": tokens(batch), "label": 1 - batch["label"], "draw": rng.random(len(batch["label"]))}

    source, options = (ds, {"transform": tokenize}) if way == "transform" else (mapped(ds, tokens), {})
    for processes in (1, 2):
        made = sf.convert(source, tmp_path / str(processes), batch_size=8, processes=processes, **options)
    assert folder_bytes(tmp_path / "1") == folder_bytes(tmp_path / "2")
    if way == "transform":
        assert len(list(tmp_path.glob("by *"))) > 1 and not made.class_names


@pytest.mark.slow
def test_only_a_few_tasks_are_taken_ahead():
    taken = []
    tasks = (taken.append(n) or functools.partial(abs, -n) for n in range(100))
    for number, result in enumerate(ProcessExecutor(2).run(tasks)):
        assert result == number and len(taken) <= number + 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda batch, rng: os.kill(os.getpid(), signal.SIGKILL), sf.ShardfeedError, "worker process died"),
        (lambda batch, rng: 1 / 0, ZeroDivisionError, "division"),
        (lambda batch, rng: None, sf.SchemaError, "must return the batch"),
        (lambda batch, rng, lock=threading.Lock(): batch, ValueError, "cannot be sent"),  # noqa: B008
    ],
)
def test_a_failure_in_a_worker_is_an_error(tmp_path, function, error, message):
    def by_value(batch, rng):
        return function(batch, rng)

    with pytest.raises(error, match=message):
        sf.convert(TEXTS, tmp_path, transform=by_value, batch_size=8, processes=2)
    assert not (tmp_path / "shardfeed.json").exists()


SCRIPT = """
import os, sys, time, shardfeed as sf
print("started", flush=True)
def slow(batch, rng):
    print(os.getpid(), flush=True)
    time.sleep(600)
sf.convert({"id": [1, 2]}, "a", transform=lambda batch, rng: {"id": batch["id"] * 2}, processes=2)
sf.convert({"id": [1, 2]}, "b", transform=slow, processes=2)
"""


@pytest.mark.slow
def test_a_script_needs_no_guard_and_its_workers_end_with_it(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, text=True, **pipes) as script:
        assert script.stdout.readline() == "started\n"
        assert psutil.pid_exists(int(script.stdout.readline()))
        script.kill()
        assert script.stdout.read() == ""  # It ends once no worker holds the pipe.
    assert sf.open(tmp_path / "a").column("id").tolist() == [2, 4]


@pytest.mark.slow
def test_the_command_takes_both(tmp_path):
    np.savez(tmp_path / "a.npz", id=np.arange(5))
    (tmp_path / "t.json").write_text(T.to_json(T.OneHot("id", 5)))
    paths = [str(tmp_path / name) for name in ("a.npz", "d", "t.json")]
    assert _cli.main(["convert", *paths[:2], "--transform", paths[2], "--batch-size=2", "--processes=2"]) == 0
    assert sf.open(tmp_path / "d").column("id").tolist() == np.eye(5).tolist()
