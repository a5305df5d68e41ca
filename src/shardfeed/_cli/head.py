"""`shardfeed head`: the first records, as a table, as JSON or as a contact sheet."""

from __future__ import annotations

import argparse
import json
import os
import shutil

from .._base.errors import SchemaError, UsageError
from .._base.units import counted
from .._dataset.dataset import records_of
from .._dataset.opening import first_records
from .._dataset.records import Records
from .._inspection.contact_sheet import contact_sheet
from .._inspection.sample import encoded_rows
from .._inspection.text import aligned, plain, width
from .._inspection.values import as_cell, as_json
from .._schema.messages import PAYLOAD_SCHEMA
from .._storage.paths import store_for
from .arguments import at_least
from .sources import add_data_arguments, excerpt, find_records
from .terminal import bold, table, tell

SUMMARY = "Print the first records, or save their images on a contact sheet."
EXAMPLE = """
shardfeed head data/ -n 5
shardfeed head train.parquet
shardfeed head train.tfrecord.gz --json | jq .label
shardfeed head data/ --sheet first.png
"""

_RECORDS, _SHEET_RECORDS, _MOST_SHEET_RECORDS = 10, 32, 1024
_CELL_WIDTH = 40
_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_arguments(parser)
    add("-n", "--records", type=at_least(1), metavar="N", help="how many (default: 10, or 32 on a sheet)")
    add("--json", "--jsonl", action="store_true", help="print whole values, as JSON Lines")
    parser.conflict_handler = "resolve"  # The option has two meanings here, which its value tells apart.
    parser.add_argument_group("for a contact sheet").add_argument(
        "--sheet",
        action="append",
        metavar="FILE",
        help="save the images and labels to this .png or .jpg. Any other name is that of a workbook's sheet",
    )
    add("--image", metavar="NAME", help="the feature to draw on the sheet")
    add("--label", metavar="NAME", help="the feature to write under each image")


def run(args: argparse.Namespace) -> int:
    _tell_sheets_apart(args)
    count = args.records or (_RECORDS if args.contact_sheet is None else _SHEET_RECORDS)
    _check_sheet_arguments(args, count)
    if (discovery := find_records(args)) is None:
        with excerpt(args, lambda source, _: [range(min(count, source.rows))]) as first:
            _show(first.records, args)
        return 0
    dataset, fault = first_records(discovery, count, args.on_damage == "skip", args.message)
    if len(dataset) or fault is None:
        _show(records_of(dataset.select(*args.select) if args.select and len(dataset) else dataset), args)
    if fault is not None:
        raise fault
    return 0


def _tell_sheets_apart(args: argparse.Namespace) -> None:
    """Leave the names of a workbook's sheets in `args.sheet`, and put that of a picture in `args.contact_sheet`."""
    given = args.sheet or []
    pictures = [name for name in given if os.path.splitext(name)[1].lower() in _SHEET_FORMATS]
    args.contact_sheet = pictures[-1] if pictures else None
    args.sheet = [name for name in given if name not in pictures] or None
    if args.sheet and find_records(argparse.Namespace(**vars(args) | {"sheet": None})) is not None:
        raise UsageError(f"--sheet takes the name of a .png or .jpg file, not {args.sheet[0]!r}.")


def _check_sheet_arguments(args: argparse.Namespace, count: int) -> None:
    if args.contact_sheet is None:
        if args.image or args.label:
            raise UsageError("--image and --label are for a contact sheet. Add --sheet FILE.")
    elif args.json:
        raise UsageError("--json prints the records, and --sheet draws them. Give only one.")
    elif count > _MOST_SHEET_RECORDS:
        raise UsageError(f"A sheet holds up to {_MOST_SHEET_RECORDS:,} images, and -n asks for {count:,}.")


def _show(records: Records, args: argparse.Namespace) -> None:
    if not len(records):
        if args.contact_sheet is not None:
            raise SchemaError(f"{records.name} has no records to draw.")
        tell(f"{plain(records.name)} has no records.")
        return
    if records.opaque and records.schema == PAYLOAD_SCHEMA:
        kind = plain(records.opaque)
        tell(f"These records are not Examples: they look like {kind}. Each is shown as its payload.")
    if args.json:
        for record in encoded_rows(records):
            print(json.dumps({name: as_json(value) for name, value in record.items()}))
    elif args.contact_sheet is not None:
        store, path = store_for(args.contact_sheet, args.storage_options)
        file_format = _SHEET_FORMATS[os.path.splitext(args.contact_sheet)[1].lower()]
        sheet, image, label = contact_sheet(records, args.image, args.label, file_format)
        store.write_whole(path, sheet)
        labelled = "" if label is None else f", labelled by {label!r},"
        print(f"Saved {counted(len(records), 'image')} from {image!r}{labelled} to {plain(path)}.")
    else:
        classes = records.class_names
        cells = [
            {name: as_cell(value, classes.get(name)) for name, value in record.items()}
            for record in encoded_rows(records)
        ]
        print(_laid_out(cells, shutil.get_terminal_size((120, 24)).columns))


def _laid_out(records: list[dict[str, str]], columns: int) -> str:
    """Give a row for each record if that fits the terminal, and otherwise a line for each feature."""
    rows = [["#", *records[0]]]
    for number, record in enumerate(records):
        rows.append([str(number), *(plain(cell, _CELL_WIDTH) for cell in record.values())])
    if max(map(width, aligned(rows))) <= columns:
        return table(rows)
    widest_name = max((width(plain(name)) for name in records[0]), default=0)
    room = max(columns - widest_name - 4, _CELL_WIDTH)  # Two spaces stand on each side of a name.
    blocks = []
    for number, record in enumerate(records):
        lines = aligned([("", name, plain(cell, room)) for name, cell in record.items()])
        blocks.append("\n".join([bold(f"record {number}"), *lines]))
    return "\n\n".join(blocks)
