"""`shardfeed bench`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
from typing import Any

from .. import _core
from .._base.errors import SourceError, UsageError
from .._base.threads import thread_count
from .._base.units import counted, format_bytes, parse_bytes
from .._dataset.dataset import Dataset, records_of
from .._inspection.pixels import as_pixels
from .._inspection.sample import encoded_rows
from .._schema.codec import codec_of
from .._schema.specs import Fixed, Image
from .arguments import add_data_arguments, add_list, add_message, add_threads, at_least, image_size, open_data
from .stages import fresh_seed, is_read_once, time_decoder, time_loader, time_reading
from .terminal import bold, safe, table

SUMMARY = "Measure how fast your data loads, shuffled, and find the stage that limits it."
EXAMPLE = "shardfeed bench data/ --batch-size 64\nshardfeed bench 'imagenet/train-*' --size 224x224"

_ADVICE = {
    "disk": "Use a faster disk, or smaller records (--select or --cast when converting).",
    "network": "Pass cache_bytes to sf.open, so that later epochs are local.",
    "parsing": "Read only the features that you need (select), or use more threads.",
    "decoding": "Convert the images at the size you train on (--size, --store raw), or use more threads.",
    "batching": "The time goes between the stages, as it does when batches or epochs are very small.",
}
# A loader this far below what its stages allow is spending its time between them.
_BATCHING_SHARE = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_arguments(parser)
    add_message(parser)
    add("--batch-size", type=at_least(1), metavar="N", help="default: 64, or 1,024 for small records")
    add_list(parser, "--select", "NAME", "the features to read")
    add("--size", type=image_size, metavar="HxW", help="decode images to this height and width")
    add_threads(parser)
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
    if not len(dataset):
        raise SourceError(f"{records_of(dataset).name} has no records to measure.")
    dataset = _decoding_images(dataset.select(*args.select) if args.select else dataset, args.size)
    figures = _measure(dataset, args.batch_size, thread_count(args.threads), buffer_bytes, args.seconds)
    print(json.dumps(figures, indent=1) if args.json else _report(dataset, figures))
    return 0


def _decoding_images(dataset: Dataset, size: tuple[int, int] | None) -> Dataset:
    """Training has to decode images, whether or not the schema knows them for that."""
    first, specs = next(encoded_rows(records_of(dataset[:1]))), {}
    for name, spec in dataset.schema.items():
        if isinstance(spec, Image):
            specs[name] = dataclasses.replace(spec, size=size or spec.size)
        elif spec == Fixed(bytes) and as_pixels(first[name]) is not None:
            specs[name] = Image(size)
    if size is not None and not specs:
        raise UsageError(f"--size is for encoded images, and {records_of(dataset).name} has none.")
    return Dataset(dataclasses.replace(records_of(dataset), schema=dataset.schema | specs))


def _measure(
    dataset: Dataset, batch_size: int | None, threads: int, buffer_bytes: int, seconds: float
) -> dict[str, Any]:
    records = records_of(dataset)
    images = [name for name, spec in records.schema.items() if codec_of(spec).item.media]
    batch_size = batch_size or (1024 if records.record_bytes < 4096 and not images else 64)
    share, source = seconds / (4 + bool(images)), "network" if records.footprint.cost.metered else "disk"
    reading, sample = time_reading(records, buffer_bytes, threads, share)
    stages = {source: reading, "parsing": time_decoder(records, sample, threads, share, decode=False)}
    if images:
        stages["decoding"] = time_decoder(records.select(images), sample, threads, share, decode=True)
    del sample
    loader = dataset.loader(
        batch_size,
        shuffle=True,
        seed=fresh_seed(),
        rank=0,
        world_size=1,
        threads=threads,
        buffer_bytes=buffer_bytes,
    )
    rate, first_batch = time_loader(loader, len(dataset), 2 * share)
    read_once = is_read_once(records, buffer_bytes)
    return {
        "records": len(dataset),
        "record_bytes": records.record_bytes,
        "batch_size": batch_size,
        "threads": threads,
        "records_per_second": rate,
        "first_batch_seconds": first_batch,
        "stages": stages,
        "read_once": read_once,
        "limit": limiting_stage({n: r for n, r in stages.items() if n != source or not read_once}, rate),
    }


def limiting_stage(stages: dict[str, float], loader_rate: float) -> str:
    together = 1 / sum(1 / rate for rate in stages.values())
    return "batching" if loader_rate < _BATCHING_SHARE * together else min(stages, key=stages.__getitem__)


def _report(dataset: Dataset, figures: dict[str, Any]) -> str:
    size, limit = figures["record_bytes"], figures["limit"]
    rates = {f"{name} alone": rate for name, rate in figures["stages"].items()}
    rates["the loader"] = figures["records_per_second"]
    rows = [(name, f"{rate:,.0f}", f"{format_bytes(rate * size)}/s") for name, rate in rates.items()]
    lines = [
        f"{safe(records_of(dataset).name)}: {counted(len(dataset), 'record')} of about {format_bytes(size)}, "
        f"shuffled, in batches of {figures['batch_size']:,}, on {counted(figures['threads'], 'thread')}.",
        "",
        table([("", "records/s", "of stored data"), *rows], right=(1, 2)),
        "",
        f"The first batch took {figures['first_batch_seconds']:.2f} s.",
    ]
    if any(shard.compression for shard in records_of(dataset).shards.shards):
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
