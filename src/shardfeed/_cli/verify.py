"""`shardfeed verify`."""

from __future__ import annotations

import argparse
import warnings

from .._base.errors import ShardfeedWarning, listing
from .._base.progress import Progress
from .._base.threads import thread_count
from .._base.units import counted, format_bytes
from .._catalog.checking import verify
from .._catalog.discover import Discovery
from .._catalog.opening import Opener
from .._dataset.opening import open_records
from .._dataset.pictures import undecodable
from .._writing.engines import executor_for
from .arguments import add_engine, add_index_dir, add_paths, find_data
from .terminal import green, red, safe, tell

SUMMARY = "Read every byte again, check every checksum, and list every fault."
EXAMPLE = "shardfeed verify data/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    parser.add_argument("--decode", action="store_true", help="also decode every picture and sound")
    add_index_dir(parser)
    add_engine(parser)


def run(args: argparse.Namespace) -> int:
    discovery = find_data(args)
    indexes = Opener.of("raise", args.index_dir, args.storage_options).indexes
    size = sum(found.file.size for found in discovery.files if found.file is not None)
    records, faults = 0, list(discovery.gaps)
    try:
        with Progress("Verifying", size, "bytes") as bar:
            for checked in verify(discovery.files, indexes, executor_for(args.engine, args.threads), bar):
                records += checked.records
                faults += checked.faults
    finally:  # What a long run has found is worth having even if it is interrupted.
        for fault in faults:
            print(safe(fault))
    files = f"{counted(len(discovery.files), 'file')} ({format_bytes(size)})"
    if args.decode and (count := _decode(discovery, args, bool(faults))) and not faults:
        print(
            f"{red(counted(count, 'fault'))} in decoding {counted(records, 'intact record')} in {files}.",
            flush=True,
        )
        tell("With sf.open(..., on_damage='skip'), a loader leaves those out of their batches.")
        return 1
    if not faults:
        print(f"{green('OK')}: {counted(records, 'record')} in {files}.")
        return 0
    print(
        f"{red(counted(len(faults), 'fault'))}: {counted(records, 'intact record')} in {files}.", flush=True
    )
    tell("Fetch those files again if you can. If not, `shardfeed repair FILE -o OUT` saves what is intact.")
    return 1


def _decode(discovery: Discovery, args: argparse.Namespace, damaged: bool) -> int:
    """Prints each fault, and gives their number."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ShardfeedWarning)  # Damaged records have just been listed.
        rows = open_records(
            discovery, Opener.of("skip" if damaged else "raise", args.index_dir, args.storage_options)
        )
        with Progress("Decoding", len(rows), "records") as bar:
            names, found = undecodable(rows, thread_count(args.threads), bar.advance)
            faults = list(found)
    print(
        *map(safe, faults), f"Decoded: {safe(listing(names))}." if names else "Nothing to decode.", sep="\n"
    )
    return len(faults)
