"""Tells which files of a Hugging Face folder count, and for which split, by the folder's own descriptions."""

from __future__ import annotations

import importlib
import re
from typing import Any

from .._base.errors import SourceError, listing
from .._base.stored import load_json
from .files import join
from .listing import Listing
from .splits import ALL, Splits, file_splits, hub_splits

_STATE = "state.json"
_SPLITS = "dataset_dict.json"
_CARD = "README.md"
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)


def without_stale_files(found: Listing) -> Listing:
    """Leave out the files that a saved dataset does not list.

    `save_to_disk` leaves the shards and splits of an earlier save in place, and `map` adds caches.
    """
    saved: set[str] = set()  # The folders that list their shards.
    counted: set[str] = set()  # The shards that they list.
    for folder in {name[: name.rfind("/") + 1] for name in found.names if name.endswith(".arrow")}:
        shards = _listed_in(found, folder + _STATE, "_data_files", "filename")
        if shards is not None:
            saved.add(folder)
            counted.update(folder + shard for shard in shards)
    missing = counted.difference(found.names)
    if missing and found.kind == "folder":
        problem = f"{found.root}{min(missing)} is missing, though {_STATE} lists it."
        raise SourceError(problem, "Fetch or save the dataset again.")

    def counts(name: str) -> bool:
        folder, slash, own = name.rpartition("/")
        if folder + slash in saved and (own.endswith(".arrow") or own in (_STATE, "dataset_info.json")):
            return name in counted
        return own not in (_SPLITS, "dataset_infos.json")

    return found.only(filter(counts, found.names))


def _listed_in(found: Listing, name: str, key: str, field: str | None = None) -> list[str] | None:
    """Return the list under `key` in a JSON file, or None if there is no such file or it is another program's."""
    text = found.store.read_whole(found.root + name)
    if text is None or key.encode() not in text:
        return None
    try:
        return [str(item[field] if field else item) for item in load_json(text)[key]]
    except (ValueError, LookupError, TypeError) as error:
        raise SourceError(f"Cannot understand {found.root}{name} ({error!r}).", "Save it again.") from None


def described_splits(found: Listing, split: str | None) -> tuple[Splits, str | None] | None:
    """Return the splits that the folder describes, and what is left to choose of `split`, or None if it has none.

    Files in none of those splits do not count.
    """
    if saved := _saved_splits(found):
        return saved, split
    has_card = found.kind == "folder" and _CARD in found.litter
    configurations = _configurations(found) if has_card else {}
    if configurations:
        return _chosen_configuration(found.path, configurations, split)
    if not all(name.endswith(".parquet") for name in found.names):
        return None
    root = found.store.absolute(found.root or ".")
    shards = hub_splits(name for name in found.names if join(root, name).split("/")[-2] == "data")
    return (Splits(shards), split) if len(shards) == len(found.names) else None


def _saved_splits(found: Listing) -> Splits | None:
    """Return the splits of a saved DatasetDict, which are folders."""
    marks: dict[str, str] = {}
    for parent in {"/".join([*name.split("/")[:-2], ""]) for name in found.names if name.endswith(".arrow")}:
        marks |= {parent + split: split for split in _listed_in(found, parent + _SPLITS, "splits") or ()}
    if not marks:
        return None
    # `load_from_disk` takes a Dataset that was saved over a DatasetDict, and leaves the splits.
    if own := [name for name in found.names if name.endswith(".arrow") and "/" not in name]:
        return Splits(dict.fromkeys(own, ALL))
    return Splits(marks)


def _configurations(found: Listing) -> dict[str, tuple[Splits, bool]]:
    """Return the card's configurations that have files here: the splits of each, and whether it is the default."""
    card = _FRONT_MATTER.match(found.store.read_whole(found.root + _CARD) or b"")
    if card is None or not re.search(rb"(?m)^configs\s*:", card[1]):
        return {}
    yaml = importlib.import_module("yaml")  # Few folders have a card, so few programs need to load it.
    configurations = {}
    try:
        for about in yaml.safe_load(card[1])["configs"] or ():
            name = str(about.get("config_name", "default"))
            if marks := _files_of(about, found.names):
                configurations[name] = Splits(marks), bool(about.get("default")) or name == "default"
    except (yaml.YAMLError, re.error, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"Cannot understand the configs in {found.root}{_CARD}: {error}"
        raise SourceError(problem, "Mend it, or name the files with a pattern.") from None
    return configurations


def _files_of(configuration: dict[str, Any], names: list[str]) -> dict[str, str]:
    """Return the split of each of a configuration's files."""
    folder = join(configuration["data_dir"], "") if configuration.get("data_dir") else ""
    given = configuration.get("data_files")
    if not given:
        inside = [name for name in names if name.startswith(folder.removeprefix("./"))]
        splits = file_splits(inside, None)
        return {name: splits.of(name) or "train" for name in inside}
    if not isinstance(given, list) or not isinstance(given[0], dict):
        given = [{"split": "train", "path": given}]
    marks: dict[str, str] = {}
    for part in given:
        patterns = [part["path"]] if isinstance(part["path"], str) else part["path"]
        for pattern in patterns:
            matcher = _as_regex((folder + pattern).removeprefix("./"))
            marks |= dict.fromkeys(filter(matcher.fullmatch, names), str(part["split"]))
    return marks


def _as_regex(pattern: str) -> re.Pattern[str]:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    pieces = re.split(r"(\*\*/?|[*?]|\[[^]/]+\])", pattern)  # Plain text and wildcards take turns.
    texts = [
        wildcards.get(piece, piece.replace("[!", "[^")) if at % 2 else re.escape(piece)
        for at, piece in enumerate(pieces)
    ]
    return re.compile("".join(texts))


def _chosen_configuration(
    where: str, configurations: dict[str, tuple[Splits, bool]], split: str | None
) -> tuple[Splits, str | None]:
    """Pick a configuration by a `split` such as "en/train". Return its splits, and the rest of that choice."""
    name, _, rest = (split or "").partition("/")
    if name in configurations:
        return configurations[name][0], rest or None
    defaults = [
        splits for splits, is_default in configurations.values() if is_default or len(configurations) == 1
    ]
    if len(defaults) == 1 and not rest:
        return defaults[0], split
    first, (splits, _) = next(iter(configurations.items()))
    example = f"{first}/{rest or split or splits.names[-1]}"
    raise SourceError(
        f"{where} holds the configurations {listing(configurations)}, which are separate datasets.",
        f"Choose one, and its split, as in split={example!r} (--split).",
    )
