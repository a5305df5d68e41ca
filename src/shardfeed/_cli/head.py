"""`shardfeed head`."""

from __future__ import annotations

import argparse
import json
import os
import shutil
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._arrays import BytesArray
from .._base.errors import SchemaError, UsageError, no_such_feature, warn
from .._base.units import counted
from .._dataset.dataset import Dataset, records_of
from .._dataset.opening import first_records
from .._inspection.pixels import as_pixels
from .._inspection.sample import encoded_rows
from .._inspection.sheet import contact_sheet
from .._inspection.text import class_name
from .._inspection.values import as_cell, as_json
from .._schema.codec import codec_of
from .._schema.messages import PAYLOAD_SCHEMA
from .._storage.paths import store_for
from .arguments import add_list, add_message, add_on_damage, add_paths, at_least, find_data
from .terminal import bold, safe, shortened, table, tell, width

SUMMARY = "Print the first records, or save their images on a contact sheet."
EXAMPLE = """
shardfeed head data/ -n 5
shardfeed head train.tfrecord.gz --json | jq .label
shardfeed head data/ --sheet first.png
"""

_RECORDS, _SHEET_RECORDS, _MOST_SHEET_RECORDS = 10, 32, 1024
_CELL_WIDTH = 40
_SHEET_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_LABEL_NAMES = ("label", "image/class/text", "image/object/class/text", "class", "target", "y", "labels")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_paths(parser)
    add_message(parser)
    add("-n", "--records", type=at_least(1), metavar="N", help="how many (default: 10, or 32 on a sheet)")
    add_list(parser, "--select", "NAME", "the features to show")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", "--jsonl", action="store_true", help="print whole values, as JSON Lines")
    output.add_argument("--sheet", metavar="FILE", help="save the images and labels to this .png or .jpg")
    add("--image", metavar="NAME", help="the feature to draw on the sheet")
    add("--label", metavar="NAME", help="the feature to write under each image")
    add_on_damage(parser)


def run(args: argparse.Namespace) -> int:
    count = args.records or (_RECORDS if args.sheet is None else _SHEET_RECORDS)
    _check_sheet_arguments(args, count)
    dataset, fault = first_records(find_data(args), count, args.on_damage == "skip", args.message)
    if len(dataset):
        _show(dataset.select(*args.select) if args.select else dataset, args)
    elif fault is None and args.sheet is not None:
        raise SchemaError(f"{records_of(dataset).name} has no records to draw.")
    elif fault is None:
        tell(f"{safe(records_of(dataset).name)} has no records.")
    if fault is not None:
        raise fault
    return 0


def _check_sheet_arguments(args: argparse.Namespace, count: int) -> None:
    if args.sheet is None:
        if args.image or args.label:
            raise UsageError("--image and --label are for a contact sheet. Add --sheet FILE.")
    elif os.path.splitext(args.sheet)[1].lower() not in _SHEET_FORMATS:
        raise UsageError(f"--sheet takes the name of a .png or .jpg file, not {args.sheet!r}.")
    elif count > _MOST_SHEET_RECORDS:
        raise UsageError(f"A sheet holds up to {_MOST_SHEET_RECORDS:,} images, and -n asks for {count:,}.")


def _show(dataset: Dataset, args: argparse.Namespace) -> None:
    records: Iterable[dict[str, Any]] = encoded_rows(records_of(dataset))
    if (opaque := records_of(dataset).opaque) and dataset.schema == PAYLOAD_SCHEMA:
        warn(f"These records are not Examples: they look like {opaque}. Each is shown as its payload.")
    if args.json:
        for record in records:
            print(json.dumps({name: as_json(value) for name, value in record.items()}))
    elif args.sheet is not None:
        _save_sheet(dataset, list(records), args)
    else:
        classes = dataset.class_names
        cells = [{name: _cell(value, classes.get(name)) for name, value in r.items()} for r in records]
        print(_laid_out(cells, shutil.get_terminal_size((120, 24)).columns))


def _cell(value: Any, classes: list[str] | None) -> str:
    name = class_name(value, classes)
    return safe(as_cell(value) if name is None else f"{value} ({name})")


def _laid_out(records: list[dict[str, str]], columns: int) -> str:
    """A row for each record if that fits the terminal, and otherwise a line for each feature."""
    rows = [["#", *records[0]]]
    rows += [[str(n), *(shortened(cell, _CELL_WIDTH) for cell in r.values())] for n, r in enumerate(records)]
    if (
        sum(max(width(safe(cell)) for cell in column) + 2 for column in zip(*rows, strict=True))
        <= columns + 2
    ):
        return table(rows)
    room = max(columns - max((width(safe(name)) for name in records[0]), default=0) - 4, _CELL_WIDTH)
    blocks = [
        bold(f"record {number}")
        + "\n"
        + table([("", name, shortened(cell, room)) for name, cell in record.items()], header=False)
        for number, record in enumerate(records)
    ]
    return "\n\n".join(blocks)


def _save_sheet(dataset: Dataset, records: list[dict[str, Any]], args: argparse.Namespace) -> None:
    names, where = list(records[0]), records_of(dataset).name
    for name in (args.image, args.label):
        if name is not None and name not in names:
            raise no_such_feature(name, names, where)
    candidates = [args.image] if args.image else sorted(names, key=lambda name: "image" not in name.lower())
    image = next(
        (n for n in candidates if any(as_pixels(r[n], dataset.schema.get(n)) is not None for r in records)),
        None,
    )
    if image is None:
        subject = f"{args.image!r} in {where} holds no" if args.image else f"No feature in {where} holds"
        raise SchemaError(
            f"{subject} encoded images, or arrays shaped (height, width) or (height, width, channels). "
            "`shardfeed inspect` shows what is there."
        )
    media = [name for name, spec in dataset.schema.items() if codec_of(spec).item.media]
    likely = [*dataset.class_names, *_LABEL_NAMES, *(name for name in names if "label" in name.lower())]
    label = args.label or next(
        (name for name in likely if name in names and name != image and name not in media), None
    )
    captions = [f"#{number}" for number in range(len(records))]
    if label is not None:
        classes = dataset.class_names.get(label)
        captions = [
            f"#{n}  {safe(_caption(record[label], classes))[:80]}" for n, record in enumerate(records)
        ]
    store, path = store_for(args.sheet, args.storage_options)
    file_format = _SHEET_FORMATS[os.path.splitext(args.sheet)[1].lower()]
    values = [record[image] for record in records]
    store.write_whole(path, contact_sheet(values, dataset.schema.get(image), captions, file_format))
    labelled = "" if label is None else f", labelled by {label!r},"
    print(f"Saved {counted(len(records), 'image')} from {image!r}{labelled} to {safe(store.display(path))}.")


def _caption(value: Any, classes: list[str] | None) -> str:
    if isinstance(value, BytesArray) or (classes and isinstance(value, np.ndarray)):
        return ", ".join(dict.fromkeys(_caption(item, classes) for item in value))
    if isinstance(value, bytes | str):
        return value if isinstance(value, str) else value.decode(errors="replace")
    return class_name(value, classes) or as_cell(value)
