"""`shardfeed inspect`: what is in some data, or a program that reads it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
from collections.abc import Iterator

from .._base.errors import UsageError
from .._base.units import counted, format_bytes
from .._catalog.opening import Opener
from .._dataset.dataset import Dataset, records_of
from .._dataset.opening import open_records
from .._inspection.code_shardfeed import shardfeed_code, without_query
from .._inspection.code_tf import tensorflow_code
from .._inspection.findings import COLUMNS, Findings
from .._inspection.labels import Label
from .._inspection.sample import spread_spans
from .._inspection.text import percent, plain
from .._schema.messages import PAYLOAD_SCHEMA
from .._storage.files import is_url
from .._storage.paths import store_for
from .arguments import add_shared, at_least
from .sources import add_data_arguments, excerpt, find_records, source_of
from .terminal import bold, table, tell, yellow

SUMMARY = "Say what is in TFRecords or any other source: its length, size, features and classes."
EXAMPLE = "shardfeed inspect data/\nshardfeed inspect 'train-*.tfrecord' --code tf > reader.py"

_MOST_CLASSES = 20
_BAR_CELLS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sample_arguments(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object, for scripts")
    form.add_argument("--code", choices=("shardfeed", "tf"), help="print a program that reads the data")


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    """Add all the arguments that `examine` needs."""
    add_data_arguments(parser)
    add_shared(parser, "--index-dir")
    add = parser.add_argument
    add("--label", metavar="NAME", help="the feature with the classes (default: by its name)")
    add(
        "--sample",
        type=at_least(1),
        metavar="N",
        help="records to look at (default: up to 100,000 or 64 MiB)",
    )


@contextlib.contextmanager
def examine(args: argparse.Namespace) -> Iterator[Findings]:
    """Sample the data that the arguments name. The findings can be used for as long as the `with` block lasts."""
    if (discovery := find_records(args)) is None:
        with excerpt(args, functools.partial(spread_spans, args.sample)) as (records, source):
            yield Findings(records, max(len(records), 1), args.label, source)
        return
    opener = Opener.of(args.on_damage or "raise", args.index_dir, args.storage_options)
    dataset = Dataset(open_records(discovery, opener, message=args.message))
    yield Findings(
        records_of(dataset.select(*args.select) if args.select else dataset), args.sample, args.label
    )


def run(args: argparse.Namespace) -> int:
    with examine(args) as findings:
        _print(findings, args)
    return 0


def _print(findings: Findings, args: argparse.Namespace) -> None:
    if args.code == "tf" and findings.source is not None:
        problem = f"TensorFlow alone cannot read {findings.records.name}, which is not TFRecords."
        raise UsageError(problem, "Run `shardfeed convert` on it, and inspect the result.")
    if args.json:
        print(json.dumps(findings.to_json(), indent=2, allow_nan=False))
    elif args.code:
        print(tensorflow_code(findings) if args.code == "tf" else _shardfeed_code(findings, args))
        urls = args.paths if args.code == "tf" else [*args.paths, args.index_dir or ""]
        if any(_printable(url, args).partition("://")[2] != url.partition("://")[2] for url in urls):
            tell("Add the login or query of your URLs. They are not printed, as they may hold keys.")
        for warning in findings.warnings:
            tell(f"warning: {plain(warning)}")
    else:
        print("\n\n".join(_sections(findings)))


def _shardfeed_code(findings: Findings, args: argparse.Namespace) -> str:
    if args.storage_options:
        tell("Add your storage_options to sf.open. They are not printed, as they may hold keys.")
    paths = [os.path.abspath(path) if os.path.exists(path) else _printable(path, args) for path in args.paths]
    index_dir = args.index_dir and _printable(args.index_dir, args)
    if source_of(args) is not args.paths:
        problem = "--code takes plain paths, with no options for CSV files or images."
        raise UsageError(problem, "Run `shardfeed convert` with those, and inspect the result.")
    options = {
        "select": args.select,
        "split": args.split,
        "on_damage": args.on_damage,
        "index_dir": index_dir,
    }
    if args.message:
        descriptors, message_name = args.message
        options["message"] = os.path.abspath(descriptors), message_name
    return shardfeed_code(findings, paths, options)


def _printable(path: str, args: argparse.Namespace) -> str:
    """Give a path without a URL's login and query, since programs get pasted and shared."""
    if not is_url(path) or path.startswith("file://"):
        return path
    return without_query(store_for(path, args.storage_options)[1])


def _sections(findings: Findings) -> Iterator[str]:
    records = findings.records
    yield f"{bold(plain(records.name))}\n{counted(findings.rows, 'record')}{_stored_as(findings)}"
    if records.opaque and records.schema == PAYLOAD_SCHEMA:
        start = f"These are not Examples: they look like {plain(records.opaque)}. For instance:"
        yield "\n  ".join([start, *findings.first_payloads()])
    if findings.features:
        rows = map(findings.cells, findings.features)
        yield table([COLUMNS, *rows], right=[3])
        yield from (_balance(label) for label in findings.labels if label.has_classes)
        yield from filter(None, [findings.episode_note, findings.basis])
    if findings.warnings:
        yield "\n".join(f"{yellow('warning:')} {plain(warning)}" for warning in findings.warnings)


def _stored_as(findings: Findings) -> str:
    if findings.source is not None:
        return f", which would take about {format_bytes(findings.data_bytes)} as shards"
    packing = "not compressed"
    if findings.compression != "none":
        packing = f"{findings.compression}, {format_bytes(findings.data_bytes)} inflated"
    return f" in {counted(len(findings.shards), 'shard')}, {format_bytes(findings.file_bytes)} ({packing})"


def _balance(label: Label) -> str:
    """Draw a label's classes as a table of counts and bars."""
    classes = label.class_rows(_MOST_CLASSES)
    largest = max(count for _, count in classes)
    rows = [
        [text, f"{count:,}", percent(count / len(label.codes)), "#" * round(_BAR_CELLS * count / largest)]
        for text, count in classes
    ]
    if others := len(label.values) - len(classes):
        rest = len(label.codes) - sum(count for _, count in classes)
        rows.append([f"{others:,} rarer", f"{rest:,}", percent(rest / len(label.codes)), ""])
    return table([[plain(label.name, 60), "count", "share", ""], *rows], right=[1, 2])
