"""Tells which split each file belongs to, by the names in its path, and chooses one.

Training on the test set is the silent mistake, so files of two splits are joined only by `split="all"`.
A folder's entries are judged together: once some of them are splits, each of the others is a split too, under
its own name.

    train/  test/  extra/                      train, test, extra
    reviews.csv  reviews_test.csv              reviews, test
    train_test_split/{train,test}.csv          train, test: the names that tell the files apart decide
    split=a/  split=b/                         a, b
"""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from .._base.errors import SourceError, UsageError, listing
from .files import Store
from .names import is_litter, is_readme

ALL = "all"
_WORD = re.compile(
    r"(?<![a-z])(train|training|trainval|val|valid|validation|eval|evaluation|dev|test|testing|holdout|heldout)"
    r"(?:set|data)?(?![a-z])"
)
_HUB_SHARD = re.compile(r"(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}[^/]*\.parquet")

# Each entry of one folder, with the paths inside it. A file has none.
Entries = Mapping[str, list[str]]
# Gives the split of each entry whose name tells one, or nothing if the entries are not splits.
Judge = Callable[[Entries], dict[str, str]]


@dataclass(frozen=True)
class Splits:
    """The splits of some paths. A mark is a folder or file whose name puts all that it holds in one split."""

    marks: Mapping[str, str]  # The split of each mark, by its path.

    @functools.cached_property
    def names(self) -> list[str]:
        return sorted(set(self.marks.values()))

    def mark_of(self, path: str) -> str | None:
        """Return the folder that puts this path in a split, or the path itself, or None if it is in no split."""
        while path and path not in self.marks:
            path = path.rpartition("/")[0]
        return path or None

    def of(self, path: str) -> str | None:
        return self.marks.get(self.mark_of(path) or "")

    def chosen(self, split: str | None, where: str, advice: str = "") -> set[str] | None:
        """Return the marks that `split` picks, by their split or by their own name. None stands for every file."""
        names = self.names
        if split is None and len(names) > 1:
            likeliest = max(names, key=lambda name: name.startswith("train"))
            choose = f"Choose one with split={likeliest!r} (--split), or join them with split='all'. {advice}"
            raise SourceError(f"{where} holds the splits {listing(names)}.", choose.strip())
        if split is None or (split == ALL and ALL not in names):
            return None
        if marks := self.named(split):
            return marks
        if re.search(r"[\[+]", split):
            problem = f"split={split!r} slices or joins the splits of a TFDS folder, and {where} is none."
            raise UsageError(problem, "Open each split, and use ds[start:stop] or sf.concat.")
        raise SourceError(f"{where} has no split {split!r}. It has files for: {listing(names)}.")

    def named(self, split: str) -> set[str]:
        """Return the marks of the split of this name, or else the marks that have this name themselves."""
        marks = {mark for mark, name in self.marks.items() if name == split}
        marks = marks or {mark for mark in self.marks if mark.rpartition("/")[2] == split}
        # `train` stands for `train_sft`, if no other split has that word.
        alike = [name for name in self.names if split_words(name) == [split]]
        if not marks and len(alike) == 1:
            return self.named(alike[0])
        return marks


def refuse_split(split: str | None, source: str) -> None:
    """Refuse a choice of split, for a source that has no parts."""
    if split not in (None, ALL):
        raise UsageError(f"split={split!r} picks files from a folder, and {source} has no such parts.")


def choose_listed(paths: Sequence[str], split: str | None) -> tuple[dict[str, str], str | None]:
    """Choose a split among absolute paths as a pattern would, since a shell turns `data/*` into such a list.

    Return the paths that are not chosen, with their splits, and `split` unless their names have answered it.
    """
    splits = _listed_splits(paths, split) if len(paths) > 1 else Splits({})
    if not splits.names or split == ALL or (split and not splits.named(split)):
        return {}, split
    chosen = splits.chosen(split, "The list of paths") or splits.marks
    return {path: name for path, name in splits.marks.items() if path not in chosen}, None


def refuse_joined_splits(files: Sequence[str]) -> None:
    """Refuse files of several splits. They are absolute paths from folders or patterns that each hold one split."""
    names = _listed_splits(files, None).names
    if len(names) > 1:
        raise SourceError(
            f"The paths together hold the splits {listing(names)}.",
            "Name only those of one split, or join them with split='all' (--split).",
        )


def shared_folder(paths: Iterable[str]) -> str:
    """Return the folder that all these paths lie in, with its slash. It may be empty."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "".join(
        f"{level[0]}/" for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)
    )


def _listed_splits(paths: Sequence[str], wanted: str | None) -> Splits:
    last_names = {path: path.rstrip("/").rpartition("/")[2] for path in paths}
    paths = [path for path, name in last_names.items() if not (is_litter(name) or is_readme(name))]
    root = shared_folder(paths)
    names = {path: path.removeprefix(root).rstrip("/") for path in paths}
    shards = hub_splits(names[path] for path in paths if path.endswith(f"/data/{last_names[path]}"))
    splits = Splits(shards) if len(shards) == len(names) else file_splits(names.values(), wanted)
    # Paths of several depths come from no one pattern, so `/mnt/b` is not a split beside `/home/dev/a`.
    depths = {name.count("/") for name in names.values()}
    told_splits = [name for name in splits.names if split_words(name)]
    if len(depths) > 1 and len(told_splits) < 2:
        return Splits({})
    return Splits({path: split for path, name in names.items() if (split := splits.of(name))})


def split_words(name: str) -> list[str]:
    """Return the words in a name that stand for splits: ["train"] for `segTrain_v2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _WORD.findall(re.sub(r"(hold|held)[_-]out", r"\1out", spaced))


def without_split_words(name: str) -> str:
    """Return what the names of sibling splits have in common: `seg_` for `seg_train` and `seg_test`."""
    return _WORD.sub("", name.lower())


def sibling_paths(store: Store, path: str) -> list[str]:
    """Return the paths that differ from this one only in a split's word, in its last name or the one before."""
    parts = store.absolute(path).rstrip("/").split("/")
    for at in range(len(parts) - 1, max(len(parts) - 3, 0), -1):
        if split_words(parts[at]):
            pattern = "/".join([*map(glob.escape, parts[:at]), "*"])
            with contextlib.suppress(SourceError):  # The neighbours may not be ours to list.
                names = [other.rpartition("/")[2] for other in store.glob(pattern)]
                rest = without_split_words(parts[at])
                alike = [name for name in names if split_words(name) and without_split_words(name) == rest]
                return [
                    "/".join([*parts[:at], name, *parts[at + 1 :]]) for name in alike if name != parts[at]
                ]
    return []


def by_words(entries: Collection[str]) -> dict[str, str]:
    """Return the split that each name tells. A word that all such names start with, beside another, tells nothing."""
    words = {entry: found for entry in entries if (found := split_words(entry))}
    start_alike = len({found[0] for found in words.values()}) == 1
    if start_alike and len(set(map(tuple, words.values()))) > 1 and min(map(len, words.values())) > 1:
        words = {entry: found[1:] for entry, found in words.items()}
    return {entry: "_".join(dict.fromkeys(found)) for entry, found in words.items()}


def file_splits(paths: Collection[str], wanted: str | None) -> Splits:
    """Find the splits of files of records, arrays or tables."""
    values = defaultdict(set)
    for key, value in {pair for path in paths for pair in re.findall(r"([^/=]+)=([^/]*)/", path)}:
        values[key].update(split_words(value))
    # Partitions such as `env=dev` and `group=test` are only values of a column.
    plain = [
        f"{key}=" for key, words in values.items() if len(words) < 2 or not words & {"train", "training"}
    ]
    return find_splits(paths, functools.partial(_among_files, tuple(plain)), wanted)


def _among_files(plain_partitions: tuple[str, ...], entries: Entries) -> dict[str, str]:
    """Judge one folder's entries, for `file_splits`."""
    if keyed := [entry for entry in entries if entry.lower().startswith("split=")]:
        return {entry: unquote(entry.partition("=")[2]) for entry in keyed}
    named = by_words([entry for entry in entries if not entry.startswith(plain_partitions)])
    if named and all(map(_HUB_SHARD.fullmatch, named)):
        return hub_splits(entries)
    if len(set(named.values())) != 1:
        return named
    # A split's word in one longer name, among many names without any, is chance, as in `blood_test.csv`.
    others = {_own_name(entry) for entry in entries if entry not in named}
    rests = {_own_name(without_split_words(entry)) for entry in named}
    return named if len(others) <= len(rests) or rests & {"", *others} else {}


def hub_splits(names: Iterable[str]) -> dict[str, str]:
    """Return the split of each shard that is named as the Hub does: whatever stands before its numbers."""
    return {name: shard[1] for name in names if (shard := _HUB_SHARD.fullmatch(name.rpartition("/")[2]))}


def _own_name(entry: str) -> str:
    """Return an entry's name without its extensions, and without the numbers that it ends with."""
    return re.sub(r"(-of-|[-_ 0-9])+$", "", entry.partition(".")[0]).strip("-_ ").lower()


def find_splits(paths: Collection[str], judge: Judge, wanted: str | None) -> Splits:
    """Find the splits as `judge` sees them.

    If `wanted` is not among those, the user knows better: every word counts.
    """
    splits = Splits(_marks(paths, judge)[0])
    if wanted not in (None, ALL) and not splits.named(wanted or ""):
        by_any_word = Splits(_marks(paths, by_words)[0])
        if by_any_word.named(wanted or ""):
            return by_any_word
    return splits


def _marks(paths: Iterable[str], judge: Judge) -> tuple[dict[str, str], set[str]]:
    """Return the marks among the paths of one folder, and those of their splits that a name told."""
    entries: dict[str, list[str]] = {}
    for path in paths:
        entry, slash, rest = path.partition("/")
        entries.setdefault(entry, [])
        if slash:
            entries[entry].append(rest)
    named = judge(entries)
    is_settled = len(set(named.values())) > 1
    marks: dict[str, str] = {}
    told: set[str] = set()
    others: list[str] = []  # The entries in which no name tells a split.
    for entry, inside in entries.items():
        looks_inside = inside and not (is_settled and entry in named)
        inner, inner_told = _marks(inside, judge) if looks_inside else ({}, set())
        if entry in named and inner_told <= {named[entry]}:
            marks[entry] = named[entry]
            told.add(named[entry])
        elif inner:
            marks |= {f"{entry}/{mark}": split for mark, split in inner.items()}
            told |= inner_told
        else:
            others.append(entry)
    if marks:
        marks |= {entry: _other_split(entry, next(iter(named), "")) for entry in others}
    return marks, told


def _other_split(entry: str, named: str) -> str:
    """Name the split of an entry that tells none, beside the entry `named` that does.

    It is `extra` for `mnist-extra-00000-of-00002`, beside `mnist-train-00000-of-00002`.
    """
    word = _WORD.search(named.lower())
    shared = named[: word.start()] if word else ""
    return _own_name(entry.removeprefix(shared)) or _own_name(entry) or "other"
