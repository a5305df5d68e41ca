"""Finding the pictures that a folder, a glob, a list, a table or COCO's JSON stands for, and their labels."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterable, Iterator

from ..._base.errors import SourceError, UsageError
from ..._base.threads import run_in_order
from ..._storage.files import File, Store, is_url
from ..._storage.listing import Listing, list_path
from ..._storage.paths import store_for
from ..._storage.splits import refuse_split, sibling_paths
from ..base import SourceContext
from .coco import Coco, is_coco
from .files import ImageFiles
from .folders import find_in_folders
from .found import FoundMedia, ListedItem, labelled
from .labels import Labels, label_text
from .layout import choose_pictures
from .names import is_image
from .options import ImageOptions

_REQUESTS_AT_ONCE, _ENTRIES_AT_ONCE = 32, 4096
# So many paths of a table, or of COCO's JSON, are tried in each folder that they might start from.
_TABLE_PATHS_TRIED, _COCO_PATHS_TRIED = 100, 8


def find_images(options: ImageOptions, context: SourceContext, listed: Listing | None = None) -> FoundMedia:
    """Find an `ImageFolder`'s files and labels. `listed` is what its path stands for, if that is known already."""
    if not isinstance(options.path, str):
        entries = _entries(options)
        if options.labels is None and options.masks is None and all(map(_is_path, options.path)):
            entries = map(ListedItem, choose_pictures([entry.path for entry in entries], context.split))
        else:  # Whoever pairs them with labels or masks has chosen the rows, as in a table.
            refuse_split(context.split, "a list of images")
        return _listed("the list of images", _under(options.root or ".", context), entries, options)
    found = listed or list_path(*store_for(options.path, context.storage_options))
    if found.kind == "file":
        refuse_split(context.split, found.path)
        return _one_file(found, options, context)
    if options.root is not None or isinstance(options.labels, list):
        raise UsageError(f"labels= and root= are for a list or a CSV of paths, and {found.path} is neither.")
    return find_in_folders(found, "image", options, context)


def _under(root: str, context: SourceContext) -> ImageFiles:
    return ImageFiles(*store_for(root, context.storage_options), context.storage_options)


def _one_file(found: Listing, options: ImageOptions, context: SourceContext) -> FoundMedia:
    (name,), (file,) = found.names, found.files()
    files = ImageFiles(found.store, found.root or ".", context.storage_options)
    if is_image(found, name):
        files.add(name, file)
        return labelled(found.path, files, Labels(are_names=True), options)
    if is_coco(file):
        return _from_coco(found.path, files, Coco([file], options, context), name, options, context)
    if isinstance(options.labels, list):
        raise UsageError(f"{found.path} holds the labels, so labels= can only name one of its columns.")
    files, entries = _from_table(found.store, found.root, file, options, context)
    return _listed(found.path, files, entries, options, _sibling_labels(found, options, context))


def _from_table(
    store: Store, folder: str, file: File, options: ImageOptions, context: SourceContext
) -> tuple[ImageFiles, Iterator[ListedItem]]:
    """Read a table of paths. They start from its own folder or, if none of the first is there, from the working one."""
    from .table import read_table  # It loads Arrow.

    beside = ImageFiles(store, folder or ".", context.storage_options)
    if options.root is not None:
        roots = [_under(options.root, context)]
    elif store.cost.waits:
        roots = [beside]
    else:
        roots = [beside, _under(".", context)]
    roots = roots if options.root is None else [_under(options.root, context)]

    @functools.cache
    def exists(cell: str) -> bool:
        return any(root.lookup(cell)[1] for root in roots)

    entries = read_table(file, options.labels, exists, context.select)
    first = list(itertools.islice(entries, _TABLE_PATHS_TRIED))
    return _holding(roots, [entry.path for entry in first]), itertools.chain(first, entries)


def _sibling_labels(found: Listing, options: ImageOptions, context: SourceContext) -> Iterator[set[str]]:
    """Give the labels of each other split's table, such as those in `train.csv` for `val.csv`."""
    from ..tables.siblings import quietly

    for path in sibling_paths(found.store, found.path):
        labels: set[str] = set()
        with quietly():
            if (file := found.store.file(path)) is not None:
                _, entries = _from_table(found.store, path.rpartition("/")[0], file, options, context)
                labels = {entry.label for entry in entries if entry.label is not None}
        yield labels


def _from_coco(
    where: str, beside: ImageFiles, coco: Coco, name: str, options: ImageOptions, context: SourceContext
) -> FoundMedia:
    """Find the pictures of COCO's JSON. Without a root, they are where COCO or the common labelling tools put them."""
    split = name.rpartition(".")[0].rpartition("_")[2]
    folders = ["", "images", "data", f"../{split}", "../images", f"../images/{split}"]
    roots = list(map(beside.within, folders)) if options.root is None else [_under(options.root, context)]
    (paths,) = coco.paths_by_file
    return _listed(
        where, _holding(roots, paths[:_COCO_PATHS_TRIED]), map(ListedItem, paths), options
    )._replace(coco=coco)


def _entries(options: ImageOptions) -> Iterator[ListedItem]:
    """Give the paths and labels of a list that the user handed over."""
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
        has_label = is_pair and labels is not False
        text = label_text(label) if has_label else None
        if has_label and text is None:
            raise SourceError(f"The label of item {row} is {label!r:.80}, not a name or a whole number.")
        yield ListedItem(os.fsdecode(path), text)


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _holding(roots: list[ImageFiles], names: list[str]) -> ImageFiles:
    """Give the first root that has any of these files, or else the first."""
    return next((root for root in roots if any(root.lookup(name)[1] for name in names)), roots[0])


def _listed(
    where: str,
    files: ImageFiles,
    entries: Iterator[ListedItem],
    options: ImageOptions,
    siblings: Iterable[Iterable[str]] = (),
) -> FoundMedia:
    """Look up the file of each entry, and gather the labels.

    Missing files are reported later, unless all are missing.
    """
    labels = Labels(are_names=False)
    masks: list[str] = []
    any_found = False
    while chunk := list(itertools.islice(entries, _ENTRIES_AT_ONCE)):
        lookups = [functools.partial(files.lookup, entry.path) for entry in chunk]
        remote = files.store.cost.waits or is_url(chunk[0].path)
        results = run_in_order(lookups, _REQUESTS_AT_ONCE) if remote else (lookup() for lookup in lookups)
        for (name, file), entry in zip(results, chunk, strict=True):
            files.add(name, file)
            labels.add(entry.label)
            any_found |= file is not None
        masks += [entry.mask for entry in chunk if entry.mask is not None]
    if not len(files):
        raise SourceError(f"There are no paths in {where}.")
    if not any_found:
        raise SourceError(
            f"None of the files in {where} exists; the first is {files.path(0)}.",
            "Pass root= (--root) with the folder that their paths start from.",
        )
    return labelled(where, files, labels, options, siblings)._replace(masks=masks)
