"""`shardfeed verify`: reading every byte again, and listing every fault."""

from __future__ import annotations

import argparse
import warnings

from .._base.errors import ShardfeedWarning, listing
from .._base.progress import Progress
from .._base.threads import thread_count
from .._base.units import counted, format_bytes
from .._catalog.checking import verify
from .._catalog.opening import Opener
from .._dataset.dataset import records_of
from .._dataset.pictures import undecodable
from .._inspection.text import plain
from .._writing.engines import executor_for
from .arguments import TO_FIND, add_shared, find_data, open_data
from .terminal import green, red, tell

SUMMARY = "Read every byte again, check every checksum, and list every fault."
EXAMPLE = "shardfeed verify data/"

_DAMAGE_ADVICE = (
    "Fetch those files again if you can. If not, `shardfeed repair FILE -o OUT` saves what is intact."
)
_DECODING_ADVICE = "With sf.open(..., on_damage='skip'), a loader leaves those out of their batches."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, *TO_FIND, "--index-dir", "--engine", "--threads")
    parser.add_argument("--decode", action="store_true", help="also decode every picture and sound")


def run(args: argparse.Namespace) -> int:
    args.split = args.split or "all"  # Nothing is trained on, so the splits need no choice.
    discovery = find_data(args)
    indexes = Opener.of("raise", args.index_dir, args.storage_options).indexes
    size = sum(found.file.size for found in discovery.files if found.file is not None)
    records = 0
    faults = list(discovery.gaps)
    try:
        with Progress("Verifying", size, "bytes") as bar:
            for checked in verify(discovery.files, indexes, executor_for(args.engine, args.threads), bar):
                records += checked.records
                faults += checked.faults
    finally:  # What a long run has found is worth having even if it is interrupted.
        for fault in faults:
            print(plain(fault))
    undecoded = _decode(args, bool(faults)) if args.decode else 0
    files = f"{counted(len(discovery.files), 'file')} ({format_bytes(size)})"
    if not faults and not undecoded:
        print(f"{green('OK')}: {counted(records, 'record')} in {files}.")
        return 0
    count = red(counted(len(faults) or undecoded, "fault"))
    intact = counted(records, "intact record")
    print(f"{count}{':' if faults else ' in decoding'} {intact} in {files}.", flush=True)
    tell(_DAMAGE_ADVICE if faults else _DECODING_ADVICE)
    return 1


def _decode(args: argparse.Namespace, damaged: bool) -> int:
    """Decode every picture and sound, print each fault, and give their number."""
    args.message = None
    args.on_damage = "skip" if damaged else "raise"
    # Damaged records have just been listed.
    with warnings.catch_warnings(action="ignore", category=ShardfeedWarning):
        rows = records_of(open_data(args))
        with Progress("Decoding", len(rows), "records") as bar:
            names, found = undecodable(rows, thread_count(args.threads), bar.advance)
            faults = list(found)
    for line in [*faults, f"Decoded: {listing(names)}." if names else "Nothing to decode."]:
        print(plain(line))
    return len(faults)
