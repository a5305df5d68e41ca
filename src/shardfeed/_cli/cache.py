"""`shardfeed cache`: what the cache holds, and clearing it."""

from __future__ import annotations

import argparse
import os
import time

from .._base.units import counted, format_bytes
from .._inspection.text import plain
from .._storage.cache import CONVERTED, INDEXES, INFLATED, REMOTE, cache_folder, clear_part, folder_bytes
from .._storage.converted import all_copies
from .terminal import table

SUMMARY = "List what the cache holds, or clear it."
EXAMPLE = "shardfeed cache\nshardfeed cache clear"

_FOLDERS = {
    INDEXES: "indexes of other people's files, and the plans of views",
    INFLATED: "inflated copies of compressed shards",
    REMOTE: "bytes of remote files",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list", help="default: list")


def run(args: argparse.Namespace) -> int:
    print(_cleared() if args.action == "clear" else _listed())
    return 0


def _listed() -> str:
    rows = []
    if os.path.isdir(cache_folder(CONVERTED)):
        with all_copies() as notes:
            for note in reversed(notes):
                if size := folder_bytes(note.folder):
                    used = time.strftime("%Y-%m-%d %H:%M", time.localtime(note.last_use))
                    rows.append((size, used, f"converted from {note.source}"))
    for folder, what in _FOLDERS.items():
        if size := folder_bytes(cache_folder(folder)):
            rows.append((size, "", what))
    total = f"{_root()} holds {format_bytes(sum(size for size, _, _ in rows))}."
    cells = [(format_bytes(size), used, what) for size, used, what in rows]
    return f"{table([('size', 'last opened', 'what'), *cells], right=[0])}\n\n{total}" if rows else total


def _cleared() -> str:
    """Clear the cache, and say what went. Only our own folders go, since it may lie in a folder that holds more."""
    folders = list(map(cache_folder, [CONVERTED, *_FOLDERS]))
    before = sum(map(folder_bytes, folders))
    kept = 0
    if os.path.isdir(cache_folder(CONVERTED)):
        with all_copies() as notes:
            kept = sum(not note.remove() for note in notes)
    for folder in _FOLDERS:
        clear_part(folder)
    line = f"Removed {format_bytes(max(before - sum(map(folder_bytes, folders)), 0))} from {_root()}."
    return f"{line} Kept {counted(kept, 'dataset')} that a running program has open." if kept else line


def _root() -> str:
    return plain(os.path.normpath(cache_folder("")))
