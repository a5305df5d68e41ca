"""The arguments that several commands share."""

from __future__ import annotations

import argparse
import csv
import json
import re
from collections.abc import Callable
from typing import Any

from .._base.errors import UsageError
from .._catalog.discover import Discovery, discover
from .._dataset.dataset import Dataset
from .._opening import open as open_dataset


def add_list(group: argparse._ActionsContainer, flag: str, item: str, meaning: str) -> None:
    """Add an option that takes items with commas between them, and that may be repeated."""
    group.add_argument(flag, type=_items, action="extend", metavar=f"{item},...", help=meaning)


def _items(text: str) -> list[str]:
    """Split the text as a row of CSV, so that quotes can keep a comma inside an item."""
    try:
        return next(csv.reader([text], skipinitialspace=True)) or [""]
    except csv.Error:
        raise argparse.ArgumentTypeError(f"expected items with commas between them, not {text!r}") from None


def by_name(option: str, items: list[str] | None, free_values: bool = False) -> dict[str, str]:
    """Turn items of the form NAME=VALUE into a dict. A name may hold '=', or with `free_values` a value may."""
    pairs: dict[str, str] = {}
    for item in items or ():
        name, sign, value = item.partition("=") if free_values else item.rpartition("=")
        if not (name and sign):
            raise UsageError(f"--{option} takes a name, '=' and a value, and {item!r} is not that.")
        if pairs.setdefault(name, value) != value:
            raise UsageError(f"--{option} gives {name!r} both {pairs[name]!r} and {value!r}.")
    return pairs


def at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not re.fullmatch(r"[0-9]+", text) or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {minimum}, not {text!r}")
        return int(text)

    return whole_number


def image_size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]*)(?:[xX,]([1-9][0-9]*))?", text)):
        raise argparse.ArgumentTypeError(f"expected HEIGHTxWIDTH, such as 150x150, not {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _json_object(text: str) -> dict[str, Any]:
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict):
        # The text is not repeated, as it may hold a key.
        raise argparse.ArgumentTypeError("""expected a JSON object, such as '{"anon": true}'""")
    return options


_SHARED: dict[str, dict[str, Any]] = {
    "paths": {"nargs": "+", "metavar": "PATH", "help": "a folder, file, glob or URL"},
    "--split": {"metavar": "NAME", "help": "the split to read, in a folder with several"},
    "--storage-options": {
        "type": _json_object,
        "metavar": "JSON",
        "help": """settings for URLs, such as '{"anon": true}'""",
    },
    "--on-damage": {
        "choices": ("raise", "skip"),
        "help": "stop at a damaged record (the default), or skip it",
    },
    "--index-dir": {"metavar": "DIR", "help": "a folder or URL for indexes, in place of the user's cache"},
    "--message": {
        "nargs": 2,
        "metavar": ("FILE", "NAME"),
        "help": "read records as the protobuf NAME, from a descriptor set",
    },
    "--engine": {
        "choices": ("local", "ray"),
        "default": "local",
        "help": "work here (the default), or on Ray",
    },
    "--threads": {"type": at_least(1), "metavar": "N", "help": "by default, one for each core"},
}
TO_FIND = ("paths", "--split", "--storage-options")
TO_OPEN = (*TO_FIND, "--on-damage", "--index-dir", "--message")


def add_shared(group: argparse._ActionsContainer, *flags: str) -> None:
    for flag in flags:
        group.add_argument(flag, **_SHARED[flag])


def find_data(args: argparse.Namespace) -> Discovery:
    """Give the files that the arguments `TO_FIND` name, without reading through any of them."""
    return discover(args.paths, args.split, args.storage_options)


def open_data(args: argparse.Namespace) -> Dataset:
    """Open the dataset that the arguments `TO_OPEN` name."""
    options = {name: getattr(args, name) for name in ("message", "split", "storage_options", "index_dir")}
    return open_dataset(args.paths, on_damage=args.on_damage or "raise", **options)
