"""`shardfeed verify`."""

from __future__ import annotations

import argparse

from .._base.progress import Progress
from .._base.units import counted, format_bytes
from .._catalog.checking import verify
from .._catalog.opening import Opener
from .._writing.engines import executor_for
from .arguments import add_engine, add_index_dir, add_paths, find_data
from .terminal import green, red, safe, tell

SUMMARY = "Read every byte again, check every checksum, and list every fault."
EXAMPLE = "shardfeed verify data/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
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
    if not faults:
        print(f"{green('OK')}: {counted(records, 'record')} in {files}.")
        return 0
    print(
        f"{red(counted(len(faults), 'fault'))}: {counted(records, 'intact record')} in {files}.", flush=True
    )
    tell("Fetch those files again if you can. If not, `shardfeed repair FILE -o OUT` saves what is intact.")
    return 1
