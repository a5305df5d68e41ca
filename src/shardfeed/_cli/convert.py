"""`shardfeed convert`."""

from __future__ import annotations

import argparse
import ast
import csv
import glob
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

from .._base.errors import UsageError, warn
from .._base.threads import thread_count
from .._base.units import counted, format_bytes
from .._catalog.destination import Target
from .._catalog.manifest import MANIFEST, WORK_FOLDER
from .._dataset.dataset import Dataset, records_of
from .._inspection.text import aligned, plain
from .._loading.options import Transform, transform_list
from .._opening import open as open_dataset
from .._schema.spec import SPEC_TYPES
from .._schema.specs import IMAGE_MODES, Spec
from .._sources.base import SourceContext
from .._sources.declared import Declared
from .._sources.images import STORES, ImageFolder
from .._sources.tables import Csv
from .._storage.files import StorageOptions, is_url
from .._storage.locking import LOCK_NAME
from .._storage.paths import find_files, store_for
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .._writing.convert import Conversion, checked_select
from .._writing.engines import executor_for, executor_for_functions
from .._writing.shrinking import Shrunk, holds_records
from .arguments import add_list, add_shared, at_least, image_size
from .terminal import tell

SUMMARY = "Convert arrays, images, tables or TFRecords to a folder of TFRecord shards."
EXAMPLE = """
shardfeed convert big.npz data/
shardfeed convert photos/ data/ --size 150x150 --shuffle
shardfeed convert 'logs/*.csv' data/ --select price,label --cast price=float32
shardfeed convert image=x.npy label=y.npy data/
"""

_MOST_FEATURES_SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="a file, folder, glob or URL; or NAME=PATH for an .npy")
    add("dest", metavar="DEST", help="the folder or URL to write")
    add("--shard-bytes", default=DEFAULT_SHARD_BYTES, metavar="SIZE", help="a shard's size (default: 256MiB)")
    add("--compression", choices=("none", "gzip"), help="default: none")
    add("--shuffle", action="store_true", help="store the records in a random order")
    add("--seed", type=at_least(0), metavar="N", help="picks that order (default: 0)")
    add("--overwrite", action="store_true", help="replace the dataset in DEST")
    add("--append", action="store_true", help="add to the dataset in DEST")
    add_list(parser, "--select", "NAME", "the features to keep")
    add_list(parser, "--cast", "NAME=TYPE", "store a feature as another type")
    add("--feature", action="append", metavar="NAME=SPEC", help="declare a spec, such as photo='Image()'")
    add("--class-names", action="append", metavar="NAME=A,B,...", help="name a label's classes, in order")
    add("--transform", metavar="FILE", help="apply the transforms that transforms.to_json saved")
    add("--batch-size", type=at_least(1), metavar="N", help="the rows that the transforms get at a time")
    add("--processes", type=at_least(1), metavar="N", help="run the transforms in so many processes")
    add_shared(parser, "--split", "--engine", "--threads", "--storage-options")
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
    "CSV files": _add_csv_arguments,
    "images": _add_image_arguments,
    "TFRecords": lambda group: add_shared(group, "--on-damage"),
}


def _given(args: argparse.Namespace, kind: str) -> dict[str, Any]:
    """The options for one kind of source that were given."""
    _SOURCE_OPTIONS[kind](parser := argparse.ArgumentParser())
    names = vars(parser.parse_args([]))
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _by_name(option: str, items: list[str] | None, free_values: bool = False) -> dict[str, str]:
    """A name may hold '=', or with `free_values` a value may."""
    pairs: dict[str, str] = {}
    for item in items or ():
        name, sign, value = item.partition("=") if free_values else item.rpartition("=")
        if not (name and sign):
            raise UsageError(f"--{option} takes a name, '=' and a value, and {item!r} is not that.")
        if pairs.setdefault(name, value) != value:
            raise UsageError(f"--{option} gives {name!r} both {pairs[name]!r} and {value!r}.")
    return pairs


def _spec(name: str, text: str) -> Spec:
    """A spec is written as it prints. The text is parsed, and never run."""

    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        kind = SPEC_TYPES[ast.unparse(node.func).removeprefix("sf.")]
        return kind(*map(value, node.args), **{str(word.arg): value(word.value) for word in node.keywords})

    advice = "Write it as `shardfeed inspect` shows specs."
    try:
        if isinstance(spec := value(ast.parse(text, mode="eval").body), Spec):
            return spec
    except UsageError as error:
        advice = error.problem
    except (SyntaxError, KeyError, TypeError, ValueError, RecursionError, MemoryError):
        pass
    raise UsageError(f"--feature gives {name!r} the spec {text!r:.200}, which is none.", advice)


def _declared(args: argparse.Namespace) -> Declared:
    specs = _by_name("feature", args.feature, free_values=True)
    classes = _by_name("class-names", args.class_names, free_values=True)
    return Declared.of(
        _by_name("cast", args.cast),
        {name: _spec(name, text) for name, text in specs.items()},
        {name: next(csv.reader([text]), []) for name, text in classes.items()},
    )


def _transforms(path: str | None, storage_options: StorageOptions) -> Sequence[Transform]:
    if path is None:
        return ()
    from ..transforms import from_json

    file = find_files(path, storage_options)[0]
    return transform_list(from_json(file.read(0, file.size).decode("utf-8-sig", "replace")))


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    store, dest = store_for(args.dest, args.storage_options)
    if store.file(dest) is not None:
        raise UsageError(
            f"The last argument is the folder to write, and {dest} is a file. Add a destination."
        )
    beside = {os.path.dirname(os.path.abspath(path)) for path in [*args.sources, dest]}
    if len(args.sources) > 1 and len(beside) == 1 and all(map(os.path.isdir, args.sources)):
        # `convert days/*` would write into the last of the days.
        names = store.list(dest, recursive=True) or {}
        if names and not any(name == MANIFEST or name.startswith((WORK_FOLDER, LOCK_NAME)) for name in names):
            problem = f"The last argument is the folder to write, and {dest} looks like one more source."
            raise UsageError(problem, "Add a destination, or pick an empty folder.")
    if args.seed is not None and not (args.shuffle or args.transform):
        warn("--seed has no effect without --shuffle.")
    options, split = args.storage_options, None if args.on_damage else args.split
    conversion = Conversion(
        Target.of(args.dest, options, args.shard_bytes, args.compression, args.overwrite, args.append),
        SourceContext(options, thread_count(args.threads), None, checked_select(args.select), split),
        _declared(args),
        executor_for(args.engine),
        args.shuffle,
        (args.seed or 0) if args.shuffle or args.transform else 0,
        _transforms(args.transform, options),
        args.batch_size,
        executor_for_functions(args.engine, thread_count(args.threads), args.processes),
    )
    try:
        dataset = conversion.run(_source(args))
    except KeyboardInterrupt:
        tell("The same command carries on from the finished shards.")
        raise
    if conversion.skipped:
        warn("\n  ".join([f"Skipped {len(conversion.skipped):,}:", *map(plain, conversion.skipped)]))
    print(_summary(dataset, conversion, dest, time.monotonic() - started))
    print(_reader(dataset, dest, bool(options)))
    return 0


def _source(args: argparse.Namespace) -> Any:
    given = {kind: options for kind in _SOURCE_OPTIONS if (options := _given(args, kind))}
    resizing = given.get("images", {})
    if "size" in resizing and holds_records(args.sources[0], args.storage_options):
        if others := resizing.keys() - {"size", "keep_aspect", "quality", "on_error"}:
            raise UsageError(f"--{min(others)} is for image files, and not for the pictures inside records.")
        return Shrunk(_source(argparse.Namespace(**vars(args) | dict.fromkeys(resizing))), **resizing)
    uses = [f"--{next(iter(options)).replace('_', '-')} is for {kind}" for kind, options in given.items()]
    if arrays := _named_arrays(args.sources):
        uses.append("NAME=PATH is for .npy files")
    if len(uses) > 1:
        raise UsageError(f"{uses[0]}, and {uses[1]}. A conversion has one kind of source.")
    options = next(iter(given.values()), {})
    if "CSV files" in given:
        options |= {name: _by_name(name, options[name]) for name in ("types", "defaults") if name in options}
        return Csv(args.sources, **options)
    if "images" in given:
        return ImageFolder(args.sources[0] if len(args.sources) == 1 else args.sources, **options)
    if "TFRecords" in given:
        return open_dataset(args.sources, split=args.split, storage_options=args.storage_options, **options)
    return arrays or args.sources


def _named_arrays(sources: list[str]) -> dict[str, Any]:
    """Folders such as `year=2024` are common, so whatever exists is a path."""
    named = [s for s in sources if "=" in s[1:] and not (is_url(s) or os.path.exists(s) or glob.glob(s))]
    if named and len(named) < len(sources):
        raise UsageError(f"{named[0]} is not a path. If it is NAME=PATH, give every other source a name too.")
    paths: dict[str, list[str]] = {}
    for name, _, path in (source.partition("=") for source in named):
        paths.setdefault(name, []).append(path)
    several = [path for group in paths.values() for path in group if len(paths) < len(named)]
    # They would be taken for an array of strings.
    if not all(path.lower().endswith(".npy") for path in several):
        raise UsageError("To give one NAME several times, every PATH must end in .npy.")
    return {name: group[0] if len(group) == 1 else group for name, group in paths.items()}


def _summary(dataset: Dataset, conversion: Conversion, dest: str, seconds: float) -> str:
    shards = records_of(dataset).shards.shards
    size = f"{counted(len(shards), 'shard')}, {format_bytes(sum(shard.file.size for shard in shards))}"
    lines = [f"Wrote {counted(len(dataset), 'record')} to {plain(dest)} ({size}) in {seconds:.1f} s."]
    if conversion.records_before:
        added = counted(len(dataset) - conversion.records_before, "record")
        lines = [f"Added {added} to {plain(dest)} in {seconds:.1f} s. It now has {len(dataset):,} ({size})."]
    if conversion.was_done:
        lines = [
            f"{plain(dest)} holds this conversion already. It has {counted(len(dataset), 'record')} ({size})."
        ]
    if conversion.resumed:
        lines.append(f"Kept {counted(conversion.resumed, 'shard')} from an earlier run.")
    if conversion.skipped:
        lines.append(f"Skipped {len(conversion.skipped):,}, listed on standard error.")
    lines += map(plain, conversion.left_out())
    classes = {
        name: f"{len(names):,} classes: {', '.join(names)}" for name, names in dataset.class_names.items()
    }
    rows = [("", name, repr(spec), plain(classes.get(name, ""), 60)) for name, spec in dataset.schema.items()]
    if rows:
        lines += ["", *aligned(rows[:_MOST_FEATURES_SHOWN])]
    if len(rows) > _MOST_FEATURES_SHOWN:
        lines.append(f"  and {len(rows) - _MOST_FEATURES_SHOWN:,} more features")
    return "\n".join(lines)


def _reader(dataset: Dataset, dest: str, has_storage_options: bool) -> str:
    options = ", storage_options=..." if has_storage_options else ""  # They may hold a key.
    if {"image", "label"} <= dataset.schema.keys():
        loop = ["for images, labels in ds.loader(64, shuffle=True, x='image', y='label'):", "    ..."]
    else:
        loop = ["for batch in ds.loader(64, shuffle=True):", "    ..."]
    code = ["import shardfeed as sf", f"ds = sf.open({dest!r}{options})", *loop]
    return "\nRead it with:\n\n" + "\n".join(f"    {line}" for line in code)
