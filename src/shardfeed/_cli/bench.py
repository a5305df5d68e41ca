"""`shardfeed bench`: how fast some data loads, and what limits that."""

from __future__ import annotations

import argparse
import json
import math
from typing import Any

from .. import _core
from .._base.threads import thread_count
from .._base.units import counted, format_bytes, parse_bytes
from .._dataset.dataset import rows_of
from .._dataset.records import Records
from .._inspection.bench import decoding_images, measure
from .._inspection.text import plain
from .._schema.rows import Rows
from .arguments import TO_OPEN, add_list, add_shared, at_least, image_size, open_data
from .terminal import bold, table

SUMMARY = "Measure how fast your data loads, shuffled, and find the stage that limits it."
EXAMPLE = "shardfeed bench data/ --batch-size 64\nshardfeed bench 'imagenet/train-*' --size 224x224"

_ADVICE = {
    "disk": "Use a faster disk, or smaller records (--select or --cast when converting).",
    "network": "Pass cache_bytes to sf.open, so that later epochs are local.",
    "parsing": "Read only the features that you need (select), or use more threads.",
    "decoding": "Convert the images at the size you train on (--size, --store raw), or use more threads.",
    "batching": "The time goes between the stages, as it does when batches or epochs are very small.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_shared(parser, *TO_OPEN, "--threads")
    add("--batch-size", type=at_least(1), metavar="N", help="default: 64, or 1,024 for small records")
    add_list(parser, "--select", "NAME", "the features to read")
    add("--size", type=image_size, metavar="HxW", help="decode images to this height and width")
    add("--buffer-bytes", default="256MiB", metavar="SIZE", help="the loader's buffer (default: 256MiB)")
    add("--seconds", type=_duration, default=4.0, metavar="S", help="about how long to measure (default: 4)")
    add("--json", action="store_true", help="print the figures for a script")


def _duration(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of seconds above 0, not {text!r}")


def run(args: argparse.Namespace) -> int:
    buffer_bytes = parse_bytes("--buffer-bytes", args.buffer_bytes)
    dataset = open_data(args)
    records = decoding_images(rows_of(dataset.select(*args.select) if args.select else dataset), args.size)
    figures = measure(records, args.batch_size, thread_count(args.threads), buffer_bytes, args.seconds)
    print(json.dumps(figures, indent=1) if args.json else _report(records, figures))
    return 0


def _report(records: Rows, figures: dict[str, Any]) -> str:
    size, limit = figures["record_bytes"], figures["limit"]
    rates = {f"{name} alone": rate for name, rate in figures["stages"].items()}
    rates["the loader"] = figures["records_per_second"]
    rows = [(name, f"{rate:,.0f}", f"{format_bytes(rate * size)}/s") for name, rate in rates.items()]
    lines = [
        f"{plain(records.name)}: {counted(len(records), 'record')} of about {format_bytes(size)}, "
        f"shuffled, in batches of {figures['batch_size']:,}, on {counted(figures['threads'], 'thread')}.",
        "",
        table([("", "records/s", "of stored data"), *rows], right=(1, 2)),
        "",
        f"The first batch took {figures['first_batch_seconds']:.2f} s.",
    ]
    if isinstance(records, Records) and any(shard.compression for shard in records.shards.shards):
        lines.append("The files are compressed, and the first stage includes any inflating.")
    if "decoding" in figures["stages"] and _core.LIBJPEG is None:
        lines.append(
            "This build lacks libjpeg-turbo, so JPEGs are decoded whole, and more slowly. Install a wheel, or "
            "build again with its headers (libjpeg62-turbo-dev)."
        )
    if figures["read_once"]:
        lines.append("The data fits the loader's buffer, so it is read only once, before the first batch.")
    elif "disk" in figures["stages"]:
        lines.append("Files that were used lately come from memory, which makes the disk look faster.")
    return "\n".join([*lines, f"{bold(f'Limited by {limit}.')} {_ADVICE[limit]}"])
