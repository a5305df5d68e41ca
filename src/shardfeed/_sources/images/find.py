"""Finding the images that a folder, a glob, a list or a CSV stands for, and their labels."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize

from ..._arrays import Array
from ..._base.errors import SourceError, UsageError, listing, warn
from ..._base.threads import run_in_order
from ..._media.pillow import SIGNATURE_BYTES, format_of
from ..._storage.files import File, Store, is_url, join
from ..._storage.names import SPLIT_WORD, expect_split, is_litter, split_named, without_copies
from ..._storage.paths import glob_of, matches, store_for
from ..base import SourceContext
from .coco import Coco, is_coco
from .files import ImageFiles, Listing, as_text, in_natural_order, only_images, subfolders, walk
from .labels import Labels, label_text
from .names import is_dataset_file, named_as_image
from .options import ImageOptions

_REQUESTS_AT_ONCE = 32

Sieve = Callable[[Listing, str], Listing]


class Found(NamedTuple):
    name: str
    files: ImageFiles
    labels: Array | None = None
    classes: tuple[str, ...] | None = None
    # Rows that lie beside the class folders rather than in one.
    classless: frozenset[int] = frozenset()
    coco: Coco | None = None


def find_images(options: ImageOptions, context: SourceContext, only: Sieve = only_images) -> Found:
    """`only` picks the wanted files from a folder's."""
    if not isinstance(options.path, str):
        context.refuse_split("a list of images")
        files = _under(options.root or ".", context)
        return _listed("the list of images", files, _pairs(options), options)
    store, path = store_for(options.path, context.storage_options)
    if (file := store.file(path)) is not None:
        context.refuse_split(path)
        return _one_file(store, path, file, options, context)
    if options.root is not None or options.labels not in (None, False):
        raise UsageError(f"labels= and root= are for a list or a CSV of paths, and {path} is neither.")
    if context.split is not None:
        path = _split_folder(store, path, context.split)
    found = _in_folders(store, path, options, context, only)
    unlabelled = options.labels is None and len(found.classes or ()) < 2 and only is only_images
    if unlabelled and (tables := glob_of(store, join(path, "*.[ct]sv"))):
        table = min(tables)
        warn(f"No labels are taken from {table}. For that, convert sf.ImageFolder({table!r}) (--store auto).")
    return found


def _in_folders(store: Store, path: str, options: ImageOptions, context: SourceContext, only: Sieve) -> Found:
    """Each folder directly inside `path`, or at a pattern's first wildcard, is a class."""
    folders, inside = list[str](), walk(store, path)
    root, found = _glob(store, path) if inside is None else (path, inside)
    if inside is not None:
        written = f"{context.destination}/".removeprefix(f"{store.absolute(path)}/").partition("/")[0]
        folders = [folder for folder in subfolders(store, path) if folder != written]
        if options.classes is None and options.labels is None:
            folders += _classes_beside(store, path, folders, context.split)
    files, labels = ImageFiles(store, root, context.storage_options), Labels(are_names=True)
    for name, file in only(without_copies(store, root, _without_datasets(found, folders)), path):
        folder, nested, _ = name.partition("/")
        files.add(name, file)
        labels.add(as_text(folder) if nested else None)
    if not len(files):
        raise SourceError(f"{path} holds no images.", "Check the path.")
    if options.classes is None:
        _check_splits(path, labels.names, inside is None, options.labels is None)
    if options.labels is False or not labels.names:
        return _unlabelled(path, files, options)
    # An empty folder keeps its number, so that the classes after it keep theirs.
    for folder in folders:
        labels.mention(as_text(folder))
    numbers, classes = labels.resolve(options.classes, path)
    return Found(path, files, numbers, classes, frozenset((numbers < 0).nonzero()[0].tolist()))


def _check_splits(where: str, folders: Sequence[str], by_pattern: bool, labelled: bool) -> None:
    """Splits are not mixed or taken for classes. A few folders with such names among many others are classes."""
    splits = [folder for folder in folders if split_named(folder)]
    if len({*map(split_named, splits)}) > 1 and 2 * len(splits) >= len(folders) and not by_pattern:
        problem = f"{where} holds the splits {listing(splits)}."
        advice = "Choose one with split= (--split), or use a pattern such as '*' to read them all together."
        if labelled:
            raise SourceError(problem, f"{advice} If they are classes, say so with classes= (--classes).")
        warn(f"{problem} They are converted together. {advice}")
    elif labelled and folders and all(SPLIT_WORD.fullmatch(folder.lower()) for folder in folders):
        warn(
            f"The classes of {where} are its folders: {listing(folders)}. If those are splits, convert each "
            "by itself. If they are classes, say so with classes= (--classes)."
        )


def _split_folder(store: Store, path: str, split: str) -> str:
    listed = subfolders(store, path) if os.path.isdir(path) else store.list(path, recursive=True) or ()
    tops = sorted({name.partition("/")[0] for name in listed if "/" in name or not store.cost.waits})
    expect_split({*map(split_named, tops)}, split, path)
    if len(named := [top for top in tops if split_named(top) == split]) > 1:
        problem = f"{path} has several folders for the split {split!r}: {listing(named)}."
        raise SourceError(problem, "Convert one by its own path.")
    return join(path, named[0])


def _classes_beside(store: Store, path: str, classes: list[str], split: str | None) -> list[str]:
    """The classes that a split lacks and the splits beside it have. Without `split`, they only get a warning."""
    parent, _, name = store.absolute(path).rpartition("/")
    # Any folder may have such a word in its name, and its neighbours may not be ours to list.
    if split is None and not SPLIT_WORD.fullmatch(name.lower()):
        return []
    own = {normalize("NFC", name) for name in classes}
    splits = filter(split_named, subfolders(store, parent or "/"))
    others = [{normalize("NFC", name) for name in subfolders(store, join(parent, one))} for one in splits]
    lacking = sorted({name for theirs in others if theirs & own for name in theirs} - own)
    if lacking and split is None:
        warn(
            f"{path} lacks classes that the splits beside it have ({listing(lacking, 5)}), so its "
            "labels may be numbered differently. Convert the folder above with split= (--split), or pass classes= "
            "(--classes)."
        )
    return lacking if split else []


def _without_datasets(found: Listing, folders: list[str]) -> Listing:
    """A dataset that was written among the images is no class, so its folder is taken out of `folders`."""
    for name, file in found:
        if not is_dataset_file(name):
            yield name, file
        elif (top := name.partition("/")[0]) in folders:
            folders.remove(top)


def _glob(store: Store, pattern: str) -> tuple[str, Listing]:
    """The folder before the first wildcard, and the files that match, by their paths inside it."""
    matched = glob_of(store, pattern) or matches(store, pattern)
    fixed = re.split(r"[*?]", pattern)[0]
    if not matched[0].startswith(fixed):  # Its brackets are wildcards too.
        fixed = fixed.partition("[")[0]
    root = fixed[: fixed.rfind("/") + 1]
    found: dict[str, File | None] = {}
    for path in matched:
        name = path.removeprefix(root).rstrip("/")
        if (file := store.file(path)) is not None:
            found[name] = file
        else:
            found.update((f"{name}/{inner}".lstrip("/"), file) for inner, file in walk(store, path) or ())
    return root or ".", ((name, found[name]) for name in in_natural_order(found) if not is_litter(name))


def _unlabelled(where: str, files: ImageFiles, options: ImageOptions) -> Found:
    if options.classes is not None:
        raise UsageError(f"classes= (--classes) names labels, but {where} has no class folders or labels.")
    return Found(where, files)


def _under(root: str, context: SourceContext) -> ImageFiles:
    return ImageFiles(*store_for(root, context.storage_options), context.storage_options)


def _one_file(store: Store, path: str, file: File, options: ImageOptions, context: SourceContext) -> Found:
    folder, slash, name = path.rpartition("/")
    files = ImageFiles(store, folder + slash or ".", context.storage_options)
    if named_as_image(name) or format_of(file.read(0, SIGNATURE_BYTES)):
        files.add(name, file)
        return _unlabelled(path, files, options)
    if is_coco(file):
        return _from_coco(path, files, Coco(file), name, options, context)
    if isinstance(options.labels, list):
        raise UsageError(f"{path} holds the labels, so labels= can only name one of its columns.")
    # Paths start from the table's own folder or, if none of the first is there, from the working one.
    places = [files] if store.cost.waits else [files, _under(".", context)]
    places = places if options.root is None else [_under(options.root, context)]

    @functools.cache
    def exists(cell: str) -> bool:
        return any(place.lookup(cell)[1] for place in places)

    from .table import read_table  # It loads Arrow.

    pairs = read_table(file, options.labels, exists)
    first = list(itertools.islice(pairs, 100))
    files = _holding(places, [name for name, _ in first])
    return _listed(path, files, itertools.chain(first, pairs), options)


def _from_coco(
    where: str, beside: ImageFiles, coco: Coco, name: str, options: ImageOptions, context: SourceContext
) -> Found:
    """Without a root, the pictures are where COCO itself or the common labelling tools put them."""
    if options.labels is not None or options.classes is not None or options.masks is not None:
        problem = f"{where} holds its own classes and masks."
        raise UsageError(problem, "Leave out labels=, classes= and masks=.")
    split = name.rpartition(".")[0].rpartition("_")[2]
    folders = ["", "images", "data", f"../{split}", "../images", f"../images/{split}"]
    places = list(map(beside.within, folders)) if options.root is None else [_under(options.root, context)]
    pairs = ((path, None) for path in coco.paths)
    return _listed(where, _holding(places, coco.paths[:8]), pairs, options)._replace(coco=coco)


def _pairs(options: ImageOptions) -> Iterator[tuple[str, str | None]]:
    items, labels = options.path, options.labels
    if isinstance(labels, str):
        raise UsageError("With a list of paths, labels= must be a list with one label for each.")
    if isinstance(labels, list):
        if len(labels) != len(items):
            problem = f"There are {len(items):,} paths, but {len(labels):,} labels."
            raise UsageError(problem, "They must pair up.")
        items = zip(items, labels, strict=True)
    paired = None
    for row, item in enumerate(items):
        is_pair = not _is_path(item) and hasattr(item, "__len__") and len(item) == 2
        path, label = item if is_pair else (item, None)
        paired = is_pair if paired is None else paired
        if not _is_path(path) or is_pair != paired:
            raise UsageError(
                f"Expected all paths or all (path, label) pairs, and item {row} is {item!r:.200}."
            )
        text = label_text(label) if is_pair and labels is not False else None
        if text is None and is_pair and labels is not False:
            raise SourceError(f"The label of item {row} is {label!r:.80}, not a name or a whole number.")
        yield os.fsdecode(path), text


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _holding(places: list[ImageFiles], names: list[str]) -> ImageFiles:
    """The first place that has any of these files, or else the first."""
    return next((place for place in places if any(place.lookup(name)[1] for name in names)), places[0])


def _listed(
    where: str, files: ImageFiles, pairs: Iterator[tuple[str, str | None]], options: ImageOptions
) -> Found:
    labels, any_found = Labels(are_names=False), False
    while chunk := list(itertools.islice(pairs, 4096)):
        lookups = [functools.partial(files.lookup, name) for name, _ in chunk]
        remote = files.store.cost.waits or is_url(chunk[0][0])
        results = run_in_order(lookups, _REQUESTS_AT_ONCE) if remote else (lookup() for lookup in lookups)
        for (name, file), (_, label) in zip(results, chunk, strict=True):
            files.add(name, file)
            labels.add(label)
            any_found |= file is not None
    if not len(files):
        raise SourceError(f"There are no paths in {where}.")
    if not any_found:
        raise SourceError(
            f"None of the files in {where} exists; the first is {files.path(0)}.",
            "Pass root= (--root) with the folder that their paths start from.",
        )
    if not labels.names:
        return _unlabelled(where, files, options)
    return Found(where, files, *labels.resolve(options.classes, where))
