"""`shardfeed report`: one self-contained page about a dataset."""

from __future__ import annotations

import argparse

from .._base.errors import UsageError
from .._base.units import counted
from .._inspection.report import report_page
from .._inspection.text import plain
from .._storage.paths import store_for
from .inspect import add_sample_arguments, examine

SUMMARY = "Write one HTML page with the schema, histograms, classes, images and warnings."
EXAMPLE = "shardfeed report data/ -o report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", default="report.html", metavar="FILE", help="where to write (default: report.html)"
    )
    add_sample_arguments(parser)


def run(args: argparse.Namespace) -> int:
    store, path = store_for(args.output, args.storage_options)
    # `-o *.tfrecord` must not cost the user a shard.
    if not path.lower().endswith((".html", ".htm")) and (old := store.file(path)) is not None and old.size:
        raise UsageError(f"{path} exists and is not an .html file. Give -o another name.")
    with examine(args) as findings:
        store.write_whole(path, report_page(findings).encode())
    warnings = f", with {counted(len(findings.warnings), 'warning')}" if findings.warnings else ""
    print(f"Wrote {plain(path)}{warnings}.")
    return 0
