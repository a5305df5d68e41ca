"""`shardfeed index`: building indexes ahead of the first `open`."""

from __future__ import annotations

import argparse
import dataclasses

from .._base.units import counted
from .._catalog.opening import Opener
from .._inspection.text import plain
from .._writing.engines import executor_for
from .arguments import TO_FIND, add_shared, find_data

SUMMARY = "Build the indexes of other people's TFRecords now, so that opening them later is quick."
EXAMPLE = (
    "shardfeed index 'imagenet/train-*'\nshardfeed index s3://bucket/data/ --index-dir s3://bucket/indexes/"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, *TO_FIND, "--on-damage", "--index-dir", "--engine", "--threads")


def run(args: argparse.Namespace) -> int:
    opener = Opener.of(args.on_damage or "raise", args.index_dir, args.storage_options)
    # Opening can do without storing an index. Here, storing it is the whole point.
    indexes = dataclasses.replace(opener.indexes, required=True)
    opener = dataclasses.replace(opener, indexes=indexes, executor=executor_for(args.engine, args.threads))
    args.split = args.split or "all"  # Nothing is trained on, so the splits need no choice.
    opened = opener.open(find_data(args))
    records = sum(each.shard.records for each in opened)
    what = f"{counted(records, 'record')} in {counted(len(opened), 'file')}"
    if all(each.survey is None for each in opened):
        print(f"Nothing to do: the {what} come with their own indexes.")
    else:
        print(f"Indexed {what}. The indexes are in {plain(indexes.folder)}.")
    return 0
