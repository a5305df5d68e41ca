"""From the paths given to `open` to the files that hold records, and whatever describes them."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .._base.errors import SourceError, UsageError, listing, warn
from .._base.threads import run_in_order
from .._storage.files import File, PathLike, StorageOptions, Store, join
from .._storage.names import (
    SERIES,
    expect_split,
    gap_in_series,
    is_backup,
    picks_numbers,
    series_gaps,
    split_named,
    without_copies,
)
from .._storage.paths import is_hidden, matches, path_list, store_for, visible_files
from .._tfrecord.shard import ShardEntry
from .._tfrecord.sniff import LFS_POINTER, sniff
from .manifest import MANIFEST, WORK_FOLDER, Manifest
from .unfinished import COMMIT, read_note, refuse_unfinished, unfinished_error

if TYPE_CHECKING:
    from .tfds import TfdsInfo

INFO = "dataset_info.json"
# The folder or file of a TFDS build that was killed, or is still going.
UNFINISHED = re.compile(r"(^|/)incomplete\.(\w{6}_|[0-9a-f]{32})|\.incomplete\w{6}/")
_SHARD_NAME = re.compile(r"tfrec|\.records?\b|\d-of-\d|^part-", re.IGNORECASE)
_SIDE_FILE = re.compile(
    r"\.(idx|tfindex|index|json|txt|md|csv|pbtxt|ya?ml|py|md5|sha256|crc)$", re.IGNORECASE
)


@dataclass
class Found:
    """A file that should hold records. `file` is None if a manifest lists it and it is missing."""

    path: str
    file: File | None
    manifest: Manifest | None = None
    entry: ShardEntry | None = None
    index_file: File | None = None
    tfds: TfdsInfo | None = None
    expected_records: int | None = None  # As the manifest or TFDS gives it.
    kept: range | None = None  # Its records that are in a slice of a split.


@dataclass
class Discovery:
    name: str
    files: list[Found] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # A sentence for each series that lacks shards.


def discover(
    paths: PathLike | Iterable[PathLike], split: str | None = None, storage_options: StorageOptions = None
) -> Discovery:
    given = [store_for(path, storage_options) for path in path_list(paths)]
    finder = _Finder(Discovery(listing([path for _, path in given], 3)), split)
    for store, path in given:
        if not finder.add(store, path):
            finder.add_matches(store, path)
    if split is not None and not finder.chose_split:
        raise UsageError(
            f"split={split!r} picks files from a folder, and {finder.found.name} has no such parts."
        )
    seen: set[str] = set()
    for file in (found.file for found in finder.found.files if found.file is not None and found.kept is None):
        if file.identity in seen:
            warn(f"{file.path} is named more than once, so its records repeat.")
        seen.add(file.identity)
    return finder.found


class _Finder:
    def __init__(self, found: Discovery, split: str | None) -> None:
        self.found, self.split, self.chose_split = found, split, False
        self._beside: dict[str, tuple[Manifest | None, TfdsInfo | None]] = {}

    def add(self, store: Store, path: str) -> bool:
        """Add a file or a folder. False if the path is neither."""
        if store.cost.waits and "*" in path:
            return False
        if (file := store.file(path)) is not None:
            if file.name != MANIFEST:
                self.found.files.append(self._described(store, path, file))
                return True
            path = _parent(path)
        if (manifest := self._descriptions(store, path)[0]) is not None:
            self._add_own(store, path, manifest)
            return True
        if (listed := store.list(path, recursive=True)) is None:
            return False
        for name in listed:  # A dataset further down may not have any shards yet.
            inner, unfinished, _ = name.partition(f"/{WORK_FOLDER}/")
            if unfinished and not is_hidden(inner) and f"{inner}/{MANIFEST}" not in listed:
                raise unfinished_error(store, join(path, inner))
        files = _finished({join(path, name): file for name, file in visible_files(listed).items()}, path)
        if self._add_tfds(store, path, files):
            return True
        shards = self._shards_among(store, path, files)
        # A manifest stands for its dataset, even if that has lost all of its shards.
        shards = {p: file for p, file in files.items() if p in shards or file.name == MANIFEST}
        shards = self._chosen_split(store, path, shards)
        inside = [shard[len(path.rstrip("/")) :] for shard in shards]
        if partition := next(filter(None, (re.search(r"/([^/=]+)=[^/]*/", name) for name in inside)), None):
            warn(
                f"The folders in {path} are partitions by {partition[1]!r}. That column is in "
                "their names and not in the records, so it is not among the features."
            )
        self.found.gaps += series_gaps(shards)
        added = set()
        for folder, group in itertools.groupby(shards, _parent):
            if (manifest := self._descriptions(store, folder)[0]) is not None:
                if folder not in added:  # A subfolder can sort into the middle of its files.
                    self._add_own(store, folder, manifest)
                added.add(folder)
            else:
                self.found.files += [self._described(store, shard, shards[shard]) for shard in group]
        return True

    def add_matches(self, store: Store, pattern: str) -> None:
        paths = matches(store, pattern)
        if not UNFINISHED.search(pattern + "/"):
            paths = [path for path in paths if not UNFINISHED.search(path + "/")] or paths
        files = _files_at(store, paths)
        if not files:
            for folder in paths:
                self.add(store, folder)
            return
        if "**" not in pattern and (folders := [path for path in paths if path not in files]):
            warn(f"{pattern} also matches folders, which are left out: {listing(folders, 3)}.")
        shards = self._shards_among(store, pattern, _finished(files, None))
        if not picks_numbers(pattern):
            self.found.gaps += series_gaps(shards)
            self._note_unmatched(store, pattern, shards)
        self.found.files += [self._described(store, path, file) for path, file in shards.items()]

    def _note_unmatched(self, store: Store, pattern: str, shards: Mapping[str, File]) -> None:
        """Shards of our own that the pattern would match if they were there, or if they were finished."""
        wider = "*" in _parent(pattern) and not store.cost.waits
        others = [path for path in store.glob(_parent(pattern)) if store.file(path) is None] if wider else []
        for folder in dict.fromkeys([*map(_parent, shards), *others]):
            manifest = self._descriptions(store, folder)[0]
            for entry in manifest.shards if manifest else ():
                if (path := join(folder, entry.name)) not in shards and store.file(path) is None:
                    self.found.gaps.append(f"{path} is missing, though its manifest lists it.")

    def _descriptions(self, store: Store, folder: str) -> tuple[Manifest | None, TfdsInfo | None]:
        folder = folder.rstrip("/") or "/"
        if folder not in self._beside:
            path = join(folder, MANIFEST)
            text = store.read_whole(path)
            if text is None and refuse_unfinished(store, folder):
                text = store.read_whole(path)
            manifest = None if text is None else Manifest.from_bytes(text, path)
            self._beside[folder] = manifest, None if manifest else _tfds_in(store, folder)
        return self._beside[folder]

    def _add_own(self, store: Store, folder: str, manifest: Manifest) -> None:
        names = manifest.files
        if not (files := store.list(folder)):  # A web server may not list folders.
            files = {file.name: file for file in _files_at(store, [join(folder, n) for n in names]).values()}
        strangers = sorted(n for n in files.keys() - set(names) if ".tfrecord" in n and not is_hidden(n))
        if strangers and not set(strangers) <= set(read_note(store, folder, COMMIT).get("new", ())):
            _warn_of_unlisted("The manifest", folder, strangers)
        for entry in manifest.shards:
            path, index_file = join(folder, entry.name), files.get(entry.index or "")
            found = Found(path, files.get(entry.name), manifest, entry, index_file, None, entry.records)
            self.found.files.append(found)

    def _add_tfds(self, store: Store, folder: str, files: Mapping[str, File]) -> bool:
        """If these are the files of one TFDS dataset, add those that its description names."""
        described = {}
        for root in (_parent(path) for path, file in files.items() if file.name == INFO):
            tfds = self._descriptions(store, root)[1]
            if tfds and any(join(root, name) in files for name in tfds.split_by_shard):
                described[root] = tfds
        _expect_one_version(folder, list(described))
        if not described:
            return False
        ((root, tfds),) = described.items()
        splits = {join(root, name): split for name, split in tfds.split_by_shard.items()}
        others = [p for p, f in files.items() if p not in splits and _is_named_like_shard(f)]
        if not all(path.startswith(join(root, "")) for path in others):
            return False
        if others:
            _warn_of_unlisted(INFO, folder, [files[path].name for path in others])
        names = sorted({splits[path] for path in splits if path in files})
        absent = [name for name, part in tfds.splits.items() if part and name not in names]
        chosen = tfds.split_names(self.split) if self.split is not None else None
        self._check_splits(folder, chosen, names, absent)
        missing, pieces = [], list(tfds.pieces(self.split or names[0]))
        for shard, kept in pieces:
            if (file := files.get(path := join(root, shard.name))) is None:
                missing.append(path)
            else:
                self.found.files.append(Found(file.path, file, None, None, None, tfds, shard.records, kept))
        if missing:
            self.found.gaps.append(gap_in_series(len(missing), len(pieces), missing[0]))
        return True

    def _described(self, store: Store, path: str, file: File) -> Found:
        folder = _parent(path)
        manifest, tfds = self._descriptions(store, folder)
        found = Found(file.path, file)
        if manifest and (entry := manifest.entry_named(file.name)) is not None:
            found.manifest, found.entry, found.expected_records = manifest, entry, entry.records
            found.index_file = store.file(join(folder, entry.index)) if entry.index else None
        elif tfds is not None and (split := tfds.split_of(file.name)) is not None:
            found.tfds, lengths = tfds, [shard.records for shard in tfds.splits[split]]
            if (series := SERIES.fullmatch(file.name)) and int(series[2]) < len(lengths):
                found.expected_records = lengths[int(series[2])]
        return found

    def _shards_among(self, store: Store, where: str, files: dict[str, File]) -> dict[str, File]:
        """Leave out the notes, indexes and label maps. What is named like a shard has to be one."""
        for folder in dict.fromkeys(map(_parent, files)):
            self._descriptions(store, folder)
        if not all(map(is_backup, files)):
            files = dict(without_copies(store, "", files.items()))
        doubtful = [path for path, file in files.items() if not _is_named_like_shard(file)]
        jobs = [functools.partial(sniff, files[path]) for path in doubtful]
        kinds = dict(zip(doubtful, run_in_order(jobs, store.cost.requests), strict=True))
        shards = {p for p, f in files.items() if p not in kinds or (kinds[p].is_tfrecord and f.size)}
        patterns = {re.sub(r"\d+", "#", files[path].name) for path in shards}
        suffixes = {pattern.rpartition(".")[2] for pattern in patterns}
        for path, kind in kinds.items():
            name = files[path].name
            if re.sub(r"\d+", "#", name) in patterns:
                shards.add(path)
            elif _SIDE_FILE.search(name) or kind.is_tfrecord:
                continue
            elif kind.other_format == LFS_POINTER:
                shards.add(path)
            elif kind.other_format is None and patterns and name.rpartition(".")[2] not in suffixes:
                warn(f"{files[path].path} does not start like a TFRecord file, so it is left out.")
            elif kind.other_format is None:
                shards.add(path)
        if not shards:
            others = (
                f"{p} is {kind.other_format}. {kind.advice}" for p, kind in kinds.items() if kind.other_format
            )
            raise SourceError(f"There are no TFRecord files in {where}.", next(others, ""))
        return {path: file for path, file in files.items() if path in shards}

    def _chosen_split(self, store: Store, folder: str, shards: dict[str, File]) -> dict[str, File]:
        """Training on the test set is the silent mistake here, so a folder with both needs a choice."""
        splits: dict[str | None, dict[str, File]] = defaultdict(dict)
        described: dict[str, TfdsInfo] = {}
        for path, file in shards.items():
            if (tfds := self._descriptions(store, _parent(path))[1]) is not None:
                described[_parent(path)] = tfds
                splits[tfds.split_of(file.name)][path] = file
            else:
                splits[split_named(path[len(folder.rstrip("/")) :])][path] = file
        names = sorted(name for name in splits if name is not None)
        _expect_one_version(folder, list(described))
        absent = [name for tfds in described.values() for name in tfds.splits if name not in splits]
        if self.split is not None and re.search(r"[\[+]", self.split):
            problem = (
                f"split={self.split!r} slices or joins the splits of a TFDS folder, and {folder} is none."
            )
            raise UsageError(problem, "Open each split, and use ds[start:stop] or sf.concat.")
        self._check_splits(folder, None if self.split is None else [self.split], names, absent)
        return shards if self.split is None else splits[self.split]

    def _check_splits(
        self, where: str, chosen: list[str] | None, names: list[str], absent: list[str]
    ) -> None:
        """`names` are the splits that have files, and `absent` those that should have."""
        self.chose_split = True
        asked: list[str | None] = [*chosen] if chosen else [None]
        for name in asked:
            if name in absent:
                raise SourceError(
                    f"{where} lists, but has no files for, split {name!r}. It has files for: {listing(names)}."
                )
            expect_split(names, name, where)
        if absent and chosen is None:
            warn(f"{where} lists the split {listing(absent)}, but has files only for {listing(names)}.")


def _warn_of_unlisted(description: str, folder: str, names: list[str]) -> None:
    warn(f"{description} in {folder} does not list {listing(names, 3)}, so that is not read.")


def _tfds_in(store: Store, folder: str) -> TfdsInfo | None:
    if (described := store.file(join(folder, INFO))) is None:
        return None
    from .tfds import read_tfds

    return read_tfds(store, folder, described)


def _expect_one_version(where: str, folders: list[str]) -> None:
    if len(folders) > 1:
        raise SourceError(
            f"{where} holds several TFDS datasets or versions.", f"Open one of: {listing(folders)}."
        )


def _finished(files: Mapping[str, File], folder: str | None) -> dict[str, File]:
    """Without TF-Agents' `.spec` files, which are TFRecords too, or what unfinished builds left in the folder."""
    return {
        path: file
        for path, file in files.items()
        if not (path.endswith(".spec") and path.removesuffix(".spec") in files)
        and not (folder and UNFINISHED.search(path[len(folder.rstrip("/")) :]))
    }


def _is_named_like_shard(file: File) -> bool:
    return bool(_SHARD_NAME.search(file.name)) and not _SIDE_FILE.search(file.name)


def _parent(path: str) -> str:
    folder, slash, _ = path.rpartition("/")
    return folder or slash or "."


def _files_at(store: Store, paths: list[str]) -> dict[str, File]:
    jobs = [functools.partial(store.file, path) for path in paths]
    files = run_in_order(jobs, store.cost.requests) if store.cost.waits else [job() for job in jobs]
    return {path: file for path, file in zip(paths, files, strict=True) if file is not None}
