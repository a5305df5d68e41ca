"""`shardfeed convert`: a conversion, its summary, and a few lines that read the result."""

from __future__ import annotations

import argparse
import ast
import csv
import os
import time
from collections.abc import Sequence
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
from .._schema.specs import Spec
from .._sources.base import SourceContext
from .._sources.declared import Declared
from .._storage.files import StorageOptions
from .._storage.locking import LOCK_NAME
from .._storage.paths import find_files, store_for
from .._tfrecord.sink import DEFAULT_SHARD_BYTES
from .._writing.convert import Conversion, checked_select
from .._writing.engines import executor_for, executor_for_functions
from .._writing.shrinking import Shrunk, holds_records
from .arguments import add_list, add_shared, at_least, by_name
from .sources import IMAGES, add_source_options, given_options, source_of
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
    add("paths", nargs="+", metavar="SOURCE", help="a file, folder, glob or URL; or NAME=PATH for an .npy")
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
    add_source_options(parser)


def _spec(name: str, text: str) -> Spec:
    """Build a spec from the text that it prints as. The text is parsed, and never run."""

    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        kind = SPEC_TYPES[ast.unparse(node.func).removeprefix("sf.")]
        return kind(*map(value, node.args), **{str(word.arg): value(word.value) for word in node.keywords})

    advice = "Write it as `shardfeed inspect` shows specs."
    try:
        spec = value(ast.parse(text, mode="eval").body)
        if isinstance(spec, Spec):
            return spec
    except UsageError as error:
        advice = error.problem
    except (SyntaxError, KeyError, TypeError, ValueError, RecursionError, MemoryError):
        pass
    raise UsageError(f"--feature gives {name!r} the spec {text!r:.200}, which is none.", advice)


def _declared(args: argparse.Namespace) -> Declared:
    specs = by_name("feature", args.feature, free_values=True)
    classes = by_name("class-names", args.class_names, free_values=True)
    return Declared.of(
        by_name("cast", args.cast),
        {name: _spec(name, text) for name, text in specs.items()},
        {name: next(csv.reader([text]), []) for name, text in classes.items()},
    )


def _transforms(path: str | None, storage_options: StorageOptions) -> Sequence[Transform]:
    if path is None:
        return ()
    from ..transforms import from_json

    file = find_files(path, storage_options)[0]
    return transform_list(from_json(file.read(0, file.size).decode("utf-8-sig", "replace")))


def _checked_destination(args: argparse.Namespace) -> str:
    """Give the path to write. A user who forgets it must not have the last source taken for it."""
    store, dest = store_for(args.dest, args.storage_options)
    if store.file(dest) is not None:
        raise UsageError(
            f"The last argument is the folder to write, and {dest} is a file. Add a destination."
        )
    beside = {os.path.dirname(os.path.abspath(path)) for path in [*args.paths, dest]}
    if len(args.paths) > 1 and len(beside) == 1 and all(map(os.path.isdir, args.paths)):
        # `convert days/*` would write into the last of the days.
        names = store.list(dest, recursive=True) or {}
        if names and not any(name == MANIFEST or name.startswith((WORK_FOLDER, LOCK_NAME)) for name in names):
            problem = f"The last argument is the folder to write, and {dest} looks like one more source."
            raise UsageError(problem, "Add a destination, or pick an empty folder.")
    return dest


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    dest = _checked_destination(args)
    if args.seed is not None and not (args.shuffle or args.transform):
        raise UsageError(
            "--seed has no effect without --shuffle or --transform.", "Add one, or leave --seed out."
        )
    options = args.storage_options
    split = None if args.on_damage else args.split  # With --on-damage, `_source` opens the split itself.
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
    print(_reading_example(dataset, dest, bool(options)))
    return 0


def _source(args: argparse.Namespace) -> Any:
    """Give what to convert. With --size, records that hold pictures are resized on their way."""
    resizing = given_options(args, IMAGES)
    if "size" in resizing and holds_records(args.paths[0], args.storage_options):
        if others := resizing.keys() - {"size", "keep_aspect", "quality", "on_error"}:
            raise UsageError(f"--{min(others)} is for image files, and not for the pictures inside records.")
        without_resizing = argparse.Namespace(**vars(args) | dict.fromkeys(resizing))
        return Shrunk(_source(without_resizing), **resizing)
    source = source_of(args)
    if args.on_damage is None:
        return source
    return open_dataset(
        source, on_damage=args.on_damage, split=args.split, storage_options=args.storage_options
    )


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


def _reading_example(dataset: Dataset, dest: str, has_storage_options: bool) -> str:
    options = ", storage_options=..." if has_storage_options else ""  # They may hold a key.
    if {"image", "label"} <= dataset.schema.keys():
        loop = ["for images, labels in ds.loader(64, shuffle=True, x='image', y='label'):", "    ..."]
    else:
        loop = ["for batch in ds.loader(64, shuffle=True):", "    ..."]
    code = ["import shardfeed as sf", f"ds = sf.open({dest!r}{options})", *loop]
    return "\nRead it with:\n\n" + "\n".join(f"    {line}" for line in code)
