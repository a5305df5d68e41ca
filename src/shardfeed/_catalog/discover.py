"""Finds the files that hold records, and whatever describes them, from the paths given to `open`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._base.errors import SourceError, listing
from .._base.magic import MAGIC_BYTES, PICTURES, SOUNDS, format_of
from .._base.threads import run_in_order
from .._storage.files import File, PathLike, StorageOptions, Store, join
from .._storage.lists import each_once, without_named_litter
from .._storage.names import SERIES, backup_of, gap_in_series, is_note, picks_numbers
from .._storage.paths import files_at, is_hidden, path_list, places, store_for
from .._tfrecord.shard import ShardEntry
from .._tfrecord.sniff import LFS_POINTER, sniff
from .manifest import MANIFEST, WORK_FOLDER, Manifest
from .others import refuse_others
from .unfinished import COMMIT, read_note, refuse_parts_of_two_runs, refuse_unfinished, unfinished_error

# The rules for other people's folders load when one is met, so that opening a dataset of ours starts sooner.
if TYPE_CHECKING:
    from .._storage.listing import Listing
    from .._storage.splits import Splits
    from .tfds import TfdsInfo

INFO = "dataset_info.json"
# This matches the folder or file of a TFDS build that was killed, or is still going.
_UNFINISHED = re.compile(r"(^|/)incomplete\.(\w{6}_|[0-9a-f]{32})|\.incomplete\w{6}/")
_SHARD_NAME = re.compile(r"tfrec|\.records?\b|\d-of-\d|^part-", re.IGNORECASE)


@dataclass
class FoundShard:
    """A file that should hold records. `file` is None if a manifest lists it and it is missing."""

    path: str
    file: File | None
    manifest: Manifest | None = None
    entry: ShardEntry | None = None
    index_file: File | None = None
    tfds: TfdsInfo | None = None
    expected_records: int | None = None  # The count that the manifest or TFDS gives.
    kept: range | None = None  # Its records that are in a slice of a split.


@dataclass
class Discovery:
    """The shards that some paths stand for. `name` is what messages call them all."""

    name: str
    files: list[FoundShard] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # A sentence for each series that lacks shards.


def discover(
    paths: PathLike | Iterable[PathLike],
    split: str | None = None,
    storage_options: StorageOptions = None,
    destination: str = "",
) -> Discovery:
    """Find the shards of some paths. `destination` is where a conversion writes, which is no part of its source."""
    given = path_list(paths)
    chosen, left_to_choose = (
        _of_one_split(given, split, storage_options) if len(given) > 1 else (given, split)
    )
    inner_split = split if chosen == given else None
    finder = _Finder(inner_split, destination)
    spelled_out = []
    file_paths: list[str] = []
    for store, path in places(chosen, storage_options):
        finder.add(store, path)
        spelled_out.append(path)
        file_paths += (store.absolute(found.path) for found in finder.files[len(file_paths) :])
    name = listing(spelled_out, 3)
    if left_to_choose is not None and not finder.chose_split:
        from .._storage.splits import refuse_split

        refuse_split(left_to_choose, name)
    if split is None and len(spelled_out) > 1:
        from .._storage.splits import refuse_joined_splits

        refuse_joined_splits(file_paths)
    files = without_named_litter(finder.files, lambda found: found.file)
    # Slices of a TFDS split may share a shard.
    files = each_once(files, lambda found: found.file if found.kept is None else None)
    return Discovery(name, files, list(dict.fromkeys(finder.gaps)))


def _of_one_split(
    given: list[str], split: str | None, storage_options: StorageOptions
) -> tuple[list[str], str | None]:
    """Return the chosen ones of several paths, and `split` unless their names have answered it."""
    from .._storage.splits import choose_listed

    paths = [store.absolute(path) for store, path in (store_for(one, storage_options) for one in given)]
    unchosen, split = choose_listed(paths, split)
    return [one for one, path in zip(given, paths, strict=True) if path not in unchosen], split


class _Finder:
    """Collects the shards of one path after another, and reads each folder's manifest or TFDS description once."""

    def __init__(self, split: str | None, destination: str) -> None:
        self.files: list[FoundShard] = []
        self.gaps: list[str] = []
        self.chose_split = False
        self._split = split
        self._destination = destination
        self._beside: dict[str, tuple[Manifest | None, TfdsInfo | None]] = {}

    def add(self, store: Store, path: str) -> None:
        """Add the shards of a file, a dataset of ours, or any other folder or pattern."""
        may_be_folder = not (store.cost.waits and "*" in path)
        if may_be_folder:
            file = store.file(path)
            if file is not None:
                self._add_file(store, path, file)
                return
            manifest, _ = self._descriptions(store, path)
            if manifest:
                self._add_own(store, path, manifest)
                return
        self.chose_split = True
        found = _finished(_listing(store, path).outside(self._destination))
        if not self._add_tfds(found):
            if not self.files:
                refuse_others(found.path, found.names, found.find, found.litter)
            self._add_shards(found)

    def _add_file(self, store: Store, path: str, file: File) -> None:
        """Add one shard, or all that a manifest or a TFDS description lists."""
        manifest, tfds = self._descriptions(store, _parent(path))
        if file.name == MANIFEST and manifest:
            self._add_own(store, _parent(path), manifest, is_whole_folder=False)
        elif file.name == INFO and tfds:
            self._add_tfds_split(_listing(store, _parent(path)), "", tfds)
        else:
            if not self.files:
                refuse_others(path, [file.name], lambda _: file)
            self.files.append(self._described(store, path, file))

    def _add_shards(self, found: Listing) -> None:
        from .._storage.choosing import choose_files, without_backups

        store = found.store
        root = found.root
        for folder in dict.fromkeys(_parent(root + name) for name in found.names):
            self._descriptions(store, folder)  # This refuses a dataset that is unfinished.
        found = _shards_among(without_backups(found))
        chosen, gaps, _ = choose_files(found, self._split, self._tfds_splits(found))
        self.gaps += gaps
        # A manifest stands for its whole dataset, even if that has lost all of its shards.
        whole = {_parent(root + name) for name in chosen.names if name.rpartition("/")[2] == MANIFEST}
        added = set()
        for folder, names in itertools.groupby(chosen.names, lambda name: _parent(root + name)):
            manifest = self._descriptions(store, folder)[0]
            if manifest is None or folder not in whole:
                self.files += [self._described(store, root + name, chosen.file(name)) for name in names]
            elif folder not in added:  # A subfolder can sort into the middle of its files.
                self._add_own(store, folder, manifest)
                added.add(folder)
        if found.kind == "pattern" and not picks_numbers(found.path):
            self._note_unmatched(chosen, whole)

    def _note_unmatched(self, found: Listing, whole: set[str]) -> None:
        """Note as gaps the shards of our own that the pattern would match if they were there, or were finished."""
        store = found.store
        paths = {found.root + name for name in found.names}
        folders = {_parent(path) for path in paths}
        if "*" in _parent(found.path) and not store.cost.waits and self._split is None:
            folders |= {path for path in store.glob(_parent(found.path)) if store.file(path) is None}
        for folder in sorted(folders - whole):
            manifest = self._descriptions(store, folder)[0]
            for entry in manifest.shards if manifest else ():
                path = join(folder, entry.name)
                if path not in paths and store.file(path) is None:
                    self.gaps.append(f"{path} is missing, though its manifest lists it.")

    def _descriptions(self, store: Store, folder: str) -> tuple[Manifest | None, TfdsInfo | None]:
        """Return a folder's manifest and its TFDS description. At most one of them is not None."""
        folder = folder.rstrip("/") or "/"
        if folder not in self._beside:
            path = join(folder, MANIFEST)
            text = store.read_whole(path)
            if text is None and refuse_unfinished(store, folder):
                text = store.read_whole(path)
            manifest = None if text is None else Manifest.from_bytes(text, path)
            if manifest is not None:
                refuse_parts_of_two_runs(store, folder, manifest)
            self._beside[folder] = manifest, None if manifest else _tfds_in(store, folder)
        return self._beside[folder]

    def _add_own(self, store: Store, folder: str, manifest: Manifest, is_whole_folder: bool = True) -> None:
        """Add the shards that a manifest of ours lists."""
        files = store.list(folder)
        if not files:  # A web server may not list folders.
            paths = [join(folder, name) for name in manifest.files]
            files = {file.name: file for file in files_at(store, paths).values()}
        if is_whole_folder:
            _refuse_unlisted(store, folder, files.keys() - set(manifest.files))
        for entry in manifest.shards:
            found = FoundShard(
                join(folder, entry.name),
                files.get(entry.name),
                manifest,
                entry,
                index_file=files.get(entry.index or ""),
                expected_records=entry.records,
            )
            self.files.append(found)

    def _add_tfds(self, found: Listing) -> bool:
        """If these are the files of TFDS datasets, add those that their descriptions name, and return True."""
        names = set(found.names)
        described = {}
        for folder in (name.removesuffix(INFO) for name in found.names if name.rpartition("/")[2] == INFO):
            tfds = self._descriptions(found.store, _parent(found.root + folder + INFO))[1]
            if tfds and any(folder + name in names for name in tfds.split_by_shard):
                described[folder] = tfds
        if found.kind == "folder":
            _expect_one_version(found.path, [_parent(found.root + folder + INFO) for folder in described])
        listed = {folder + name for folder, tfds in described.items() for name in tfds.split_by_shard}
        others = [name for name in found.names if name not in listed and _is_named_like_shard(name)]
        if not described or not all(name.startswith(tuple(described)) for name in others):
            return False
        if others:
            info = found.root + next(folder for folder in described if others[0].startswith(folder)) + INFO
            raise SourceError(
                f"{found.path} holds {listing(others, 3)}, which its {INFO} does not list.",
                f"Move that away. To read without it, open {info}.",
            )
        for folder, tfds in described.items():
            self._add_tfds_split(found, folder, tfds)
        return True

    def _add_tfds_split(self, found: Listing, folder: str, tfds: TfdsInfo) -> None:
        from .._storage.splits import Splits

        self.chose_split = True
        names = set(found.names)
        present = Splits(
            {name: split for name, split in tfds.split_by_shard.items() if folder + name in names}
        )
        if self._split is None:
            present.chosen(None, found.path)  # This refuses a folder that holds several splits.
        # Without a choice, the only split that is here is meant. But it does not stand in for `train`.
        default = "train" if tfds.splits.get("train") else next(iter(present.names), "train")
        choice = self._split or default
        for name in tfds.split_names(choice):
            if name not in present.names:
                lacks = "lists, but has no files for," if tfds.splits.get(name) else "has no"
                raise SourceError(
                    f"{found.path} {lacks} split {name!r}.",
                    f"It has files for: {listing(present.names)}. Choose with split= (--split).",
                )
        missing = []
        pieces = list(tfds.pieces(choice))
        for shard, kept in pieces:
            if folder + shard.name in names:
                file = found.file(folder + shard.name)
                self.files.append(
                    FoundShard(file.path, file, tfds=tfds, expected_records=shard.records, kept=kept)
                )
            else:
                missing.append(found.root + folder + shard.name)
        if missing:
            self.gaps.append(gap_in_series(len(missing), len(pieces), missing[0]))

    def _tfds_splits(self, found: Listing) -> Splits | None:
        """Return the splits of TFDS shards that were renamed, or that a pattern picks without their description."""
        from .._storage.splits import Splits

        marks = {}
        folders = set()
        for name in found.names:
            folder = _parent(found.root + name)
            _, tfds = self._descriptions(found.store, folder)
            split = tfds.split_of(name.rpartition("/")[2]) if tfds else None
            if split is None:
                return None
            marks[name] = split
            folders.add(folder)
        if found.kind == "folder":
            _expect_one_version(found.path, sorted(folders))
        return Splits(marks)

    def _described(self, store: Store, path: str, file: File) -> FoundShard:
        """Return a shard with whatever its folder's manifest or TFDS description says of it."""
        folder = _parent(path)
        manifest, tfds = self._descriptions(store, folder)
        found = FoundShard(file.path, file)
        entry = manifest.entry_named(file.name) if manifest else None
        split = tfds.split_of(file.name) if tfds else None
        if entry is not None:
            found.manifest = manifest
            found.entry = entry
            found.expected_records = entry.records
            found.index_file = store.file(join(folder, entry.index)) if entry.index else None
        elif tfds is not None and split is not None:
            found.tfds = tfds
            lengths = [shard.records for shard in tfds.splits[split]]
            series = SERIES.fullmatch(file.name)
            if series and int(series[2]) < len(lengths):
                found.expected_records = lengths[int(series[2])]
        return found


def _listing(store: Store, path: str) -> Listing:
    from .._storage.listing import list_path

    return list_path(store, path)


def _shards_among(found: Listing) -> Listing:
    """Leave out notes, and files of other known formats. What is named like a shard has to be one."""
    to_sniff = [name for name in found.names if not _is_named_like_shard(name)]
    jobs = [functools.partial(sniff, found.file(name)) for name in to_sniff]
    kinds = dict(zip(to_sniff, run_in_order(jobs, found.store.cost.requests), strict=True))
    shards = {name for name in found.names if name not in kinds}
    shards |= {name for name, kind in kinds.items() if kind.is_tfrecord and found.file(name).size}
    # A name's shape is the name without its numbers. A file with the shape of a shard's name is a shard too.
    shapes = set(map(_without_numbers, shards))
    suffixes = {shape.rpartition(".")[2] for shape in shapes}
    for name, kind in kinds.items():
        shape = _without_numbers(name)
        if shape in shapes or shape == MANIFEST:
            shards.add(name)
        elif is_note(name) or kind.is_tfrecord or is_hidden(name):
            continue
        elif kind.other_format == LFS_POINTER:
            shards.add(name)
        elif kind.other_format is None and (not shapes or shape.rpartition(".")[2] in suffixes):
            shards.add(name)  # Its first record may be damaged, which opening will tell.
        elif (
            not kind.other_format
            and format_of(found.file(name).read(0, MAGIC_BYTES)) not in PICTURES | SOUNDS
        ):
            raise SourceError(
                f"{found.root}{name} is of no known format, and may be a damaged shard.",
                "Move it away, or name the shards with a pattern such as '*.tfrecord'.",
            )
    if not shards:
        others = ((name, kind) for name, kind in kinds.items() if kind.other_format)
        advice = (f"{found.root}{name} is {kind.other_format}. {kind.advice}" for name, kind in others)
        raise SourceError(f"There are no TFRecord files in {found.path}.", next(advice, ""))
    return found.only(name for name in found.names if name in shards)


def _without_numbers(path: str) -> str:
    return re.sub(r"\d+", "#", path.rpartition("/")[2])


def _refuse_unlisted(store: Store, folder: str, names: Iterable[str]) -> None:
    """Refuse a dataset's folder that has shards among `names`, the files which its manifest lacked."""
    shards = {name for name in names if ".tfrecord" in name and _is_named_like_shard(name)}
    shards = {name for name in shards if not is_hidden(name) and not backup_of(name)}
    if shards:  # An append may be moving them in, or may have ended since the manifest was read.
        shards -= set(read_note(store, folder, COMMIT).get("new", ()))
        path = join(folder, MANIFEST)
        text = store.read_whole(path)
        shards -= set(Manifest.from_bytes(text, path).files if text else shards)
    if shards:
        raise SourceError(
            f"{folder} holds {listing(sorted(shards), 3)}, which its manifest does not list.",
            f"Move that away, and add it with append=True if it belongs. To read without it, open {path}.",
        )


def _tfds_in(store: Store, folder: str) -> TfdsInfo | None:
    described = store.file(join(folder, INFO))
    if described is None:
        return None
    from .tfds import read_tfds

    return read_tfds(store, folder, described)


def _expect_one_version(where: str, folders: list[str]) -> None:
    if len(folders) > 1:
        raise SourceError(
            f"{where} holds several TFDS datasets or versions.", f"Open one of: {listing(folders)}."
        )


def _finished(found: Listing) -> Listing:
    """Leave out TF-Agents' `.spec` files, which are TFRecords too, and what unfinished TFDS builds have left."""
    names = set(found.names)
    for name in found.litter:  # A dataset further down may not have any shards yet.
        inner, unfinished, _ = f"{name}/".partition(f"/{WORK_FOLDER}/")
        if unfinished and not is_hidden(inner) and f"{inner}/{MANIFEST}" not in names:
            raise unfinished_error(found.store, found.root + inner)
    kept = [
        name for name in found.names if not (name.endswith(".spec") and name.removesuffix(".spec") in names)
    ]
    return found.only([name for name in kept if not _UNFINISHED.search(name)] or kept)


def _is_named_like_shard(path: str) -> bool:
    return bool(_SHARD_NAME.search(path.rpartition("/")[2])) and not is_note(path)


def _parent(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder or slash or "."
