"""`shardfeed repair`: a copy of damaged files with only their intact records."""

from __future__ import annotations

import argparse

from .._base.progress import Progress
from .._base.units import counted
from .._catalog.checking import repair
from .._inspection.text import plain
from .._storage.paths import store_for
from .arguments import TO_FIND, add_shared, find_data
from .terminal import tell

SUMMARY = "Write all intact records to a new file."
EXAMPLE = "shardfeed repair damaged.tfrecord -o repaired.tfrecord"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, *TO_FIND)
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="the new file; gzip if its name ends in .gz"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUT, unless it is an input")


def run(args: argparse.Namespace) -> int:
    store, path = store_for(args.output, args.storage_options)
    discovery = find_data(args)
    with Progress("Repairing", None) as bar:
        saved = repair(discovery, store, path, args.overwrite, bar)
    for fault in saved.faults:
        tell(plain(fault))
    outcome = f"The input has {counted(len(saved.faults), 'fault')}." if saved.faults else "None was damaged."
    print(f"Wrote {counted(saved.records, 'record')} to {plain(path)}. {outcome}")
    return 0
