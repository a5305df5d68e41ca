"""The options for each kind of source, which `convert` shares with the commands that look at data.

`inspect`, `report` and `head` read TFRecords as they are, and convert only an excerpt of any other source.
"""

from __future__ import annotations

import argparse
import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._base.errors import UsageError
from .._base.threads import thread_count
from .._catalog.discover import Discovery
from .._catalog.others import NotRecords
from .._schema.specs import IMAGE_MODES
from .._sources.base import SourceContext
from .._sources.images import STORES, ImageFolder
from .._sources.tables import Csv
from .._storage.files import is_url
from .arguments import add_list, add_shared, at_least, by_name, find_data, image_size

if TYPE_CHECKING:
    from .._writing.excerpts import ChooseRows, Excerpt

_CSV, IMAGES, _RECORDS = "CSV files", "images", "TFRecords"


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that name the data, for a command that only looks at it."""
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="TFRecords or any other source: a folder, file, glob or URL"
    )
    add_list(parser, "--select", "NAME", "the features to show")
    add_shared(parser, "--split", "--storage-options", "--message")
    add_source_options(parser)


def add_source_options(parser: argparse.ArgumentParser) -> None:
    for kind, add_group in _SOURCE_OPTIONS.items():
        add_group(parser.add_argument_group(f"for {kind}"))


def _add_image_arguments(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--size", type=image_size, metavar="HxW", help="resize to this; also inside TFRecords or Parquet")
    add("--keep-aspect", action="store_true", default=None, help="only shrink, until they just cover --size")
    add("--masks", metavar="DIR", help="a folder of masks that have the images' names")
    add_list(group, "--classes", "NAME", "the class names, in the order of their labels")
    add("--store", choices=STORES, help="auto keeps a file's own bytes unless it is resized")
    add("--mode", choices=IMAGE_MODES, help="default: RGB, or stored if the first image is deeper")
    add("--quality", type=at_least(1), metavar="N", help="of re-encoded JPEG (default: 95)")
    add("--on-error", choices=("raise", "skip"), help="fail on unreadable images (the default), or skip them")
    add("--labels", metavar="COLUMN", help="the label column, in a CSV of paths and labels")
    add("--no-labels", dest="labels", action="store_const", const=False, help="store no labels")
    add("--root", metavar="DIR", help="where the relative paths in such a CSV start")


def _add_csv_arguments(group: argparse._ActionsContainer) -> None:
    group.description = "They apply to workbooks too. Most are worked out if they are not given."
    add = group.add_argument
    add_list(group, "--names", "NAME", "the column names")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")
    add_list(group, "--types", "NAME=TYPE", "read a column as this type")
    add_list(group, "--defaults", "NAME=VALUE", "fill a column's missing cells")
    add_list(group, "--missing", "MARK", "what stands for a missing cell")
    add("--delimiter", metavar="CHAR", help="a character, or tab, comma, semicolon, space or pipe")
    add("--decimal", metavar="CHAR", help="'.' or ','")
    add("--quote", metavar="CHAR", help="the quotation mark, or none")
    add("--encoding", metavar="NAME", help="such as cp1252")
    add("--skip-rows", type=at_least(0), metavar="N", help="the lines above the table")
    add("--skip-footer", type=at_least(0), metavar="N", help="the rows of totals and notes below the table")
    add("--subtotals", choices=("keep",), help="take rows of subtotals for data")
    add("--sheet", action="append", metavar="NAME", help="a workbook's sheet, or all; may be repeated")
    add("--formulas", choices=("saved",), help="accept formulas that were never calculated")


# The options that only one kind of source takes.
_SOURCE_OPTIONS: dict[str, Callable[[argparse._ActionsContainer], None]] = {
    _CSV: _add_csv_arguments,
    IMAGES: _add_image_arguments,
    _RECORDS: lambda group: add_shared(group, "--on-damage"),
}


def given_options(args: argparse.Namespace, kind: str) -> dict[str, Any]:
    """Give the options for one kind of source that were given."""
    parser = argparse.ArgumentParser()  # It serves only to list their names.
    _SOURCE_OPTIONS[kind](parser)
    names = vars(parser.parse_args([]))
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def source_of(args: argparse.Namespace) -> Any:
    """Give the paths, with the options for their kind of source, as `convert` takes them."""
    given = {kind: options for kind in _SOURCE_OPTIONS if (options := given_options(args, kind))}
    uses = [f"--{next(iter(options)).replace('_', '-')} is for {kind}" for kind, options in given.items()]
    if arrays := _named_arrays(args.paths):
        uses.append("NAME=PATH is for .npy files")
    if len(uses) > 1:
        raise UsageError(f"{uses[0]}, and {uses[1]}. A command has one kind of source.")
    if table := given.get(_CSV):
        table |= {name: by_name(name, table[name]) for name in ("types", "defaults") if name in table}
        return Csv(args.paths, **table)
    if IMAGES in given:
        return ImageFolder(args.paths[0] if len(args.paths) == 1 else args.paths, **given[IMAGES])
    return arrays or args.paths


def find_records(args: argparse.Namespace) -> Discovery | None:
    """Find the TFRecords that the arguments name, or give None if they name another kind of source."""
    if source_of(args) is not args.paths:
        return None
    try:
        return find_data(args)
    except NotRecords:
        if args.message is not None:
            raise
        return None


@contextlib.contextmanager
def excerpt(args: argparse.Namespace, choose: ChooseRows) -> Iterator[Excerpt]:
    """Convert the chosen rows of a source that is not TFRecords, for as long as the `with` block lasts."""
    from .._writing.convert import checked_select  # A look at TFRecords should not wait for these imports.
    from .._writing.excerpts import excerpt_of

    context = SourceContext(
        args.storage_options, thread_count(None), None, checked_select(args.select), args.split
    )
    with excerpt_of(source_of(args), context, choose) as found:
        yield found


def _named_arrays(sources: list[str]) -> dict[str, Any]:
    """Give the arguments of the form NAME=PATH.

    Folders such as `year=2024` are common, so whatever exists is a path.
    """
    named = [s for s in sources if "=" in s[1:] and not (is_url(s) or os.path.exists(s) or glob.glob(s))]
    if named and len(named) < len(sources):
        raise UsageError(f"{named[0]} is not a path. If it is NAME=PATH, give every other source a name too.")
    paths: dict[str, list[str]] = {}
    for name, _, path in (source.partition("=") for source in named):
        paths.setdefault(name, []).append(path)
    several = [path for group in paths.values() for path in group if len(paths) < len(named)]
    # Any other list of paths would be taken for an array of strings.
    if not all(path.lower().endswith(".npy") for path in several):
        raise UsageError("To give one NAME several times, every PATH must end in .npy.")
    return {name: group[0] if len(group) == 1 else group for name, group in paths.items()}
