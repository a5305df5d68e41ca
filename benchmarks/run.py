"""`make bench`: shardfeed beside its peers. `make bench ONLY="dense write"` runs some of the sections."""

from __future__ import annotations

import functools
import json
import os
import shutil
import statistics
import subprocess
import sys
import time

import numpy as np

from . import (
    augmenting,
    episodes,
    functions,
    growth,
    in_place,
    interfaces,
    messages,
    ours,
    ranks,
    recipe_accuracy,
    recipes,
    shuffling,
    tables,
    text,
)
from .chart import draw
from .harness import (
    PEERS_PYTHON,
    SUMMARY_HEADER,
    WORK,
    Contender,
    Unavailable,
    in_turn,
    once,
    print_header,
    print_row,
    rate,
    summary,
)
from .sources import write_csv, write_images
from .workloads import WORKLOADS, files_of

OTHER_PEERS = {
    "dense": {"DALI": "dali", "tfrecord": "tfrecord_package", "Grain": "grain"},
    "sparse": {"tfrecord": "tfrecord_package"},
    "wide": {"tfrecord": "tfrecord_package"},
    "raw": {"DALI": "dali", "tfrecord": "tfrecord_package"},
    "jpeg": {"DALI": "dali"},
}
# Decoders and resizing filters differ a little, so decoded photographs are compared on average.
_MOST_MEAN_PIXEL_ERROR = 4


def prepare(workload: str) -> None:
    if not os.path.exists(files_of(workload)[-1] + ".idx"):
        once("workloads.write", workload=workload)


def expect_same_values(workload: str, peer: str) -> None:
    expected = ours.first_batch(workload)
    with np.load(WORK / "first_batch.npz") as theirs:
        assert set(theirs) == set(expected), f"{peer} has other features"
        for name, found in theirs.items():
            wanted = expected[name][: len(found)]
            if (workload, name) == ("jpeg", "image"):
                same = np.abs(found.astype(float) - wanted).mean() < _MOST_MEAN_PIXEL_ERROR
            else:
                same = np.array_equal(found, wanted)
            assert len(found) and same, f"{peer} and shardfeed disagree on {name!r} in {workload}"


def report(title: str, results: dict[str, list[dict]], baseline: str) -> dict[str, float]:
    print_header(title, ["Contender", *SUMMARY_HEADER, f"Against {baseline}"])
    for name, rounds in results.items():
        label = f"{name} ({rounds[0]['pipeline']})" if "pipeline" in rounds[0] else name
        print_row([label, *summary(rounds), f"{rate(rounds) / rate(results[baseline]):.2f}x"])
    return {name: rate(rounds) for name, rounds in results.items()}


def reading(workload: str, batch_size: int = 0) -> dict[str, float]:
    prepare(workload)
    arguments = {"workload": workload, "batch_size": batch_size or WORKLOADS[workload].batch_size}
    contenders = {
        "shardfeed": Contender("ours.read", **arguments),
        "tf.data": Contender("peers.tf_data", **arguments),
    }
    expect_same_values(workload, "tf.data")
    for name, function in {} if batch_size else OTHER_PEERS.get(workload, {}).items():
        try:
            contenders[name] = Contender(f"peers.{function}", PEERS_PYTHON, **arguments)
            expect_same_values(workload, name)
        except (Unavailable, FileNotFoundError) as error:
            print(f"{name} is left out: {str(error).strip().splitlines()[-1]}")
    results = in_turn(contenders)
    if workload == "gzip":
        results |= in_turn({"shardfeed, first epoch": Contender("ours.first_epoch", workload=workload)})
    return report(f"{workload}, batch {arguments['batch_size']}", results, "tf.data")


def variations() -> dict[str, float]:
    settings = {
        "dense": {
            "one thread": {"threads": 1},
            "90% split": {"view": "split"},
            "90% stratified": {"view": "stratified"},
            "10% split": {"view": "tenth"},
            "select y": {"view": "y"},
        },
        "sparse": {"one thread": {"threads": 1}},
        "wide": {"one thread": {"threads": 1}, "select 1 of 200": {"view": "label"}},
        "raw": {"one thread": {"threads": 1}},
        "jpeg": {"one thread": {"threads": 1}},
    }
    for workload, variants in settings.items():
        prepare(workload)
        contenders = {
            name: Contender("ours.read", workload=workload, **given)
            for name, given in {"default": {}, **variants}.items()
        }
        report(f"shardfeed on {workload}", in_turn(contenders, 3), "default")
    return {}


def cold() -> dict[str, float]:
    print_header(
        "Cold page cache, in MB/s",
        ["Workload", "Disk", "Warm", "Cold", "Of the lower", "First index", "Of the disk"],
    )
    for workload in ("dense", "raw"):
        prepare(workload)
        files = files_of(workload)
        record_mb = sum(map(os.path.getsize, files)) / WORKLOADS[workload].records / 1e6
        contenders = {
            "cold": Contender("ours.read", workload=workload, cold=True),
            "warm": Contender("ours.read", workload=workload),
            "disk": Contender("peers.disk", files=files),
            "index": Contender("ours.first_epoch", workload=workload, index_only=True),
        }
        results = in_turn(contenders)
        disk = rate(results["disk"]) / 1e6
        warm, chilled, index = (rate(results[name]) * record_mb for name in ("warm", "cold", "index"))
        print_row(
            [
                workload,
                f"{disk:,.0f}",
                f"{warm:,.0f}",
                f"{chilled:,.0f}",
                f"{chilled / min(disk, warm):.0%}",
                f"{index:,.0f}",
                f"{index / disk:.0%}",
            ]
        )
    return {}


def start_up() -> dict[str, float]:
    prepare("dense")
    ours.dataset("dense")
    scripts = {
        "import numpy": "import numpy",
        "import, open, first shuffled batch": "import shardfeed as sf;"
        f"next(iter(sf.open({files_of('dense')!r}).loader(1024, shuffle=True)))",
    }
    times: dict[str, list[float]] = {name: [] for name in scripts}
    for _ in range(15):
        for name, script in scripts.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", script], check=True)
            times[name].append(time.perf_counter() - start)
    print_header("A whole process, on dense", ["Script", "ms", "Range", "Against numpy"])
    for name, seconds in times.items():
        ratio = statistics.median(seconds) / statistics.median(times["import numpy"])
        print_row(
            [
                name,
                f"{statistics.median(seconds) * 1e3:.0f}",
                f"{min(seconds) * 1e3:.0f} to {max(seconds) * 1e3:.0f}",
                f"{ratio:.2f}x",
            ]
        )
    return {}


def conversion(kind: str) -> dict[str, object]:
    if kind == "csv":
        return {"source": write_csv(WORK / "table.csv", 1_000_000)}
    if kind == "images":
        return {"source": write_images(WORK / "images", 600), "size": 150}
    return {"source": "dense"}


def writing(kind: str) -> dict[str, float]:
    arguments = conversion(kind)
    results = in_turn(
        {
            "shardfeed": Contender("ours.convert", **arguments),
            "TensorFlow": Contender("peers.tf_writer", **arguments),
        }
    )
    shutil.rmtree(WORK / "converted")
    return report(f"converting {kind}", results, "TensorFlow")


SECTIONS = {
    **{workload: functools.partial(reading, workload) for workload in WORKLOADS},
    "small-batches": functools.partial(reading, "dense", 32),
    "wide-torch": functools.partial(tables.section, prepare, "wide", ("numpy", "torch")),
    "wide-others": functools.partial(tables.section, prepare, "wide", ("tf", "keras", "jax")),
    "scalar-tensors": functools.partial(tables.section, prepare, "scalars"),
    "fitting": tables.fitting_and_serving,
    "write": functools.partial(writing, "dense"),
    "csv": functools.partial(writing, "csv"),
    "images": functools.partial(writing, "images"),
    "functions": functions.section,
    "messages": messages.section,
    "text": text.section,
    "planning": text.planning_section,
    "global": functools.partial(ranks.section, prepare),
    "episodes": episodes.section,
    "shuffling": shuffling.section,
    "growth": growth.section,
    "recipe": recipes.recipe,
    **{f"recipe-{work}": functools.partial(augmenting.section, work) for work in augmenting.CROPS},
    "recipe-accuracy": recipe_accuracy.section,
    "transforms": recipes.transforms,
    "variations": variations,
    "cold": cold,
    "in-place": in_place.warm,
    "beyond-memory": in_place.beyond_memory,
    "start-up": start_up,
    "interfaces": interfaces.section,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - SECTIONS.keys():
        sys.exit(f"No section {', '.join(unknown)}. There are: {', '.join(SECTIONS)}.")
    os.environ["SHARDFEED_CACHE"] = str(WORK / "cache")
    WORK.mkdir(parents=True, exist_ok=True)
    saved = WORK / "rates.json"
    rates = json.loads(saved.read_text()) if saved.exists() else {}
    for name in names or SECTIONS:
        rates[name] = SECTIONS[name]()
        saved.write_text(json.dumps(rates))
    (WORK / "speed.svg").write_text(draw(rates))


if __name__ == "__main__":
    main(sys.argv[1:])
