"""The folder that a dataset is written to, through its whole life: claimed, resumed, and committed.

While it is unfinished, a hidden work folder holds the plan and a receipt for each finished shard. A new
dataset's shards go straight into place. Those that replace a dataset, or add to it, wait in the work folder
until all are there, and are then moved as a commit note says. A change has happened once readers can see it. So a
move that a kill cut short is finished if it has begun to remove the old dataset, and is otherwise undone.

    claim --> writing --a new dataset: write the manifest-------------------> done
                ^  |                                                            ^
                |  '--a replacement or append: write the commit note--> moving -'
                |                                                         |
                '--- `settle` after a kill, if readers saw no change -----'
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

from .. import _core
from .._base.errors import SchemaError, SourceError, UsageError, listing, warn
from .._base.units import parse_bytes
from .._schema.messages import PAYLOAD_SCHEMA
from .._schema.specs import Schema
from .._storage.files import File, PathLike, StorageOptions, Store, join
from .._storage.local import PARTIAL_PREFIX
from .._storage.locking import locked_in_turn
from .._storage.paths import store_for
from .._tfrecord.shard import ShardEntry
from .._tfrecord.sink import DEFAULT_SHARD_BYTES, ShardFolder, checked_compression
from .manifest import MANIFEST, OWN_FILE, WORK_FOLDER, JoinedParts, Manifest
from .merging import expect_fit, merged_classes, misfit_error, reads
from .unfinished import COMMIT, PLAN, STAGING, WORK_VERSION, clear_work, finish_commit, read_note, undo_commit


@dataclasses.dataclass(frozen=True)
class Target:
    """Where and how a dataset is to be written."""

    store: Store
    folder: str
    shard_bytes: int = DEFAULT_SHARD_BYTES
    compression: str | None = None
    overwrite: bool = False
    append: bool = False

    def __post_init__(self) -> None:
        if self.overwrite and self.append:
            raise UsageError("overwrite replaces a dataset, and append adds to it.", "Pass only one of them.")

    @classmethod
    def of(
        cls,
        dest: PathLike,
        storage_options: StorageOptions,
        shard_bytes: int | str,
        compression: str | None,
        overwrite: bool,
        append: bool,
    ) -> Self:
        """Make a target from the options as users give them."""
        settings = parse_bytes("shard_bytes", shard_bytes), checked_compression(compression)
        return cls(*store_for(dest, storage_options), *settings, overwrite, append)

    @property
    def name(self) -> str:
        return self.folder

    def manifest(self) -> Manifest | None:
        path = join(self.folder, MANIFEST)
        text = self.store.read_whole(path)
        return None if text is None else Manifest.from_bytes(text, path)

    def base(self, features: Schema) -> Manifest | None:
        """Return the dataset that is appended to, if any, with the specs that `features` gives it."""
        old = self.manifest() if self.append else None
        if old is None or not (old.records or old.schema):
            return None
        if self.compression not in (None, old.compression):
            raise UsageError(f"The shards of {self.name} are not compressed.", "Append without compression.")
        for name, spec in features.items():
            if not reads(spec, old.schema.get(name)):
                raise misfit_error(name, old.schema.get(name), spec, self.name)
        return dataclasses.replace(old, schema=old.schema | features)

    def locked(self, purpose: str = "") -> AbstractContextManager[None]:
        """Lock the folder. If a `purpose` is given, wait for a writer that has the same one."""
        if self.store.file(self.folder) is not None:
            raise SourceError(
                f"{self.name} is a file, but a dataset is a folder.", "Pick another destination."
            )
        return locked_in_turn(self.store, self.folder, purpose)

    def refuse_existing(self) -> None:
        if not (self.overwrite or self.append) and self.store.file(join(self.folder, MANIFEST)) is not None:
            raise self.exists_error()

    def exists_error(self) -> SourceError:
        advice = "To replace it, pass overwrite=True (--overwrite). To add to it, append=True (--append)."
        return SourceError(f"{self.name} already holds a dataset.", advice)


class Written(NamedTuple):
    """Finished shards, and the piece of the plan that follows them."""

    entries: list[ShardEntry]
    skipped: list[str]
    next_planned: int


class Destination:
    """Claims a target's folder, records the progress of its conversion, and commits the result.

    `plan` stands for everything that decides the bytes, and is None if that is not known beforehand.
    With `parts`, that many independent writers of one `run` share the work folder. Whoever changes anything through
    it holds the target's lock.
    """

    def __init__(
        self,
        target: Target,
        plan: str | None,
        features: Schema | None = None,
        parts: int = 0,
        run: str | None = None,
    ) -> None:
        self.target = target
        self.store = target.store
        self.name = target.name
        self.folder = self.store.absolute(target.folder)
        self.work = join(self.folder, WORK_FOLDER)
        # The writer sets these two, for the manifest.
        self.recipe: str | None = None
        self.joined: JoinedParts | None = None
        self.base: Manifest | None = None  # What is appended to.
        # This says, for the features that were written, whether several records were made from one.
        self.overlaps: Callable[[Schema], bool] = lambda _: False
        self._old: Manifest | None = None
        self._plan = plan
        self._features = features or {}
        self._parts = parts
        self._run = run

    @property
    def shard_folder(self) -> ShardFolder:
        staged = self._old is not None  # Then the shards must be on the disk before the old manifest goes.
        path = join(self.work, STAGING) if staged else self.folder
        compression = (self.base or self.target).compression
        return ShardFolder(self.store, path, self.target.shard_bytes, compression, durable=staged)

    def __enter__(self) -> Self:
        self.claim()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        if kind and self._old:
            with contextlib.suppress(SourceError):  # The error that brought us here says more.
                if not (self._note(COMMIT) or self._has_progress(self._note(PLAN))):
                    self.discard()  # There is nothing to resume, and the old dataset stands.

    def discard(self) -> None:
        clear_work(self.store, self.folder)

    def _note(self, name: str) -> dict[str, Any]:
        return read_note(self.store, self.folder, name)

    def _save(self, name: str, note: dict[str, Any], durable: bool = False) -> None:
        self.store.write_whole(join(self.work, name), json.dumps(note).encode(), durable)

    def _plan_note(self, old: Manifest | None) -> dict[str, Any]:
        note: dict[str, Any] = {"version": WORK_VERSION, "plan": self._plan, "replacing": self._stamp(old)}
        if self._parts:
            note |= {"parts": self._parts, "run": self._run}
        return note

    @staticmethod
    def _stamp(manifest: Manifest | None) -> str:
        """Return a hash that tells one state of the dataset from the next. It is empty where there is no dataset."""
        return "" if manifest is None else hashlib.sha256(manifest.to_bytes()).hexdigest()[:16]

    def is_begun(self) -> bool:
        """Whether the folder is claimed for this very plan, and has not come to its commit."""
        return self._note(PLAN) == self._plan_note(self.target.manifest()) and not self._note(COMMIT)

    def claim(self) -> None:
        """Take the folder for this plan. Work on the same plan is kept, and progress on another is not lost unasked."""
        self.settle()
        store = self.store
        target = self.target
        earlier = self._note(PLAN)
        self._old = target.manifest()
        if self._old and not (target.overwrite or target.append):
            raise target.exists_error()
        files = store.list(self.folder) or {}
        is_unfinished_in_place = bool(earlier) and not earlier["replacing"]
        begun = set(filter(OWN_FILE.fullmatch, files)) if is_unfinished_in_place else set()
        ours = set(self._old.files) if self._old else begun
        shard_like = [name for name in files if ".tfrecord" in name or OWN_FILE.fullmatch(name)]
        others = sorted(name for name in shard_like if name not in ours and not name.startswith("."))
        if others:
            raise SourceError(
                f"{self.name} holds TFRecord files that are not part of a shardfeed dataset ({listing(others, 3)}), "
                "and readers would mix them with the new ones.",
                "Move them, or pick another folder.",
            )
        self.base = target.base(self._features)
        note = self._plan_note(self._old)
        self._sweep(self.shard_folder.path)
        if self._plan is not None and earlier == note:
            return
        # A run with a name of its own takes the place of the parts that another has left.
        replaces_parts = self._run is not None and "parts" in earlier
        if not (target.overwrite or replaces_parts) and self._has_progress(earlier):
            afresh = f"remove {self.work}" if target.append else "pass overwrite=True (--overwrite)"
            raise SourceError(
                f"{self.name} holds an unfinished conversion, but the source or the options have changed since.",
                f"Run the first command again to finish it, or {afresh} to start afresh.",
            )
        for name in begun:
            store.delete(join(self.folder, name))
        clear_work(store, self.folder)
        self._save(PLAN, note)

    def settle(self) -> bool:
        """Finish or undo a commit that was cut short. Return True if it now stands, and only had to be tidied away."""
        store = self.store
        earlier = self._note(PLAN)
        commit = self._note(COMMIT)
        if commit:
            self._sweep(self.folder)
        manifest = self.target.manifest()
        has_changed = self._stamp(manifest) != (earlier.get("replacing") or "")
        if commit and not (commit.get("old") or has_changed):
            undo_commit(store, self.folder)
            return False
        if finish_commit(store, self.folder):
            return True
        work = store.list(self.work, recursive=True)
        # Without a plan, what is there is that of parts that are run again after their run was joined.
        if manifest is None or not has_changed or work is None or (work and not earlier):
            return False
        self.discard()
        return True

    def _has_progress(self, plan_note: dict[str, Any]) -> bool:
        """Whether there is work that a rerun could keep."""
        if "parts" in plan_note:
            return True  # Parts write without holding the lock, so they may be at work now.
        if not plan_note.get("plan"):
            return False
        return any("done-" in name for name in self.store.list(self.work, recursive=True) or ())

    def _sweep(self, folder: str) -> None:
        """Remove what killed writers left half written."""
        for name in self.store.list(folder) or ():
            if name.startswith(PARTIAL_PREFIX):
                self.store.delete(join(folder, name))

    def save_receipts(self, first: int, written: Written) -> None:
        """Note that shards are finished, numbered from `first`. A rerun can carry on only after the last of them."""
        if self._plan is not None:
            for number, entry in enumerate(written.entries, first):
                last = entry is written.entries[-1]
                ending = (
                    {"skipped": written.skipped, "next": written.next_planned} if last else {"next": None}
                )
                self._save(f"done-{number:05d}.json", {"number": number, "shard": vars(entry), **ending})

    def receipts(self) -> Written:
        """Return the first shards that an earlier run finished, as far as they are still as it left them."""
        entries: list[ShardEntry] = []
        skipped = []
        kept = next_planned = 0
        files = self.store.list(self.shard_folder.path) or {}
        while receipt := self._note(f"done-{len(entries):05d}.json"):
            entry = ShardEntry(**receipt["shard"])
            entries.append(entry)
            if not all(name in files for name in entry.files) or files[entry.name].size != entry.file_bytes:
                break
            # A power cut can empty a local file that was renamed into place. An object store cannot.
            if not self.store.cost.waits and file_crc(files[entry.name]) != entry.crc32c:
                break
            if receipt["next"] is not None:
                skipped += receipt["skipped"]
                kept = len(entries)
                next_planned = receipt["next"]
        return Written(entries[:kept], skipped, next_planned)

    def note_skipped(self, rows: list[str]) -> list[str]:
        """Save the rows that were skipped, and return all so far.

        Only one pass of a conversion skips any, but a rerun may start after it.
        """
        if rows:
            self._save("skipped.json", {"rows": rows})
        return rows or self._note("skipped.json").get("rows", [])

    def commit(self, manifest: Manifest, folders: Sequence[str] = ()) -> None:
        """Make the new shards the dataset.

        `folders` says where each lies in the work folder, if not in `shard_folder`.
        """
        self._sweep(self.shard_folder.path)
        manifest = dataclasses.replace(
            manifest, made_from=(self.recipe,) if self.recipe else (), parts=self.joined
        )
        self._publish(dataclasses.replace(manifest, overlapping=self.overlaps(manifest.schema)), folders)

    def _publish(self, manifest: Manifest, folders: Sequence[str]) -> None:
        store = self.store
        base = self.base
        if self._old is None and not folders:
            for name in (store.list(self.folder) or {}).keys() - set(manifest.files):
                if OWN_FILE.fullmatch(name):  # A cluster wrote it ahead, in vain.
                    store.delete(join(self.folder, name))
            store.write_whole(join(self.folder, MANIFEST), manifest.to_bytes())
            clear_work(store, self.folder)
            return
        folders = folders or [self.shard_folder.path] * len(manifest.shards)
        shards = list(zip(folders, manifest.shards, strict=True))
        if base:  # An append adds no empty shard.
            shards = [(path, entry) for path, entry in shards if entry.records]
        first_number = len(base.shards) if base else 0
        entries = [entry.numbered(number) for number, (_, entry) in enumerate(shards, first_number)]
        manifest = dataclasses.replace(manifest, shards=entries)
        note = {
            "version": WORK_VERSION,
            "old": self._old.files if self._old and not base else [],
            "new": manifest.files,
            "from": [join(path, name)[len(self.work) + 1 :] for path, one in shards for name in one.files],
            "manifest": (self._extended(base, manifest) if base else manifest).to_bytes().decode(),
        }
        self._save(COMMIT, note, durable=True)
        finish_commit(store, self.folder)

    def _extended(self, base: Manifest, added: Manifest) -> Manifest:
        """Return the manifest of a dataset after an append."""
        if not added.shards:
            return base
        if bool(base.opaque) != bool(added.opaque):
            raise SchemaError(f"Only one of {self.name} and what is appended holds Examples.")
        is_bare = base.opaque and any(one.schema in ({}, PAYLOAD_SCHEMA) for one in (base, added))
        if not is_bare:  # Bare payloads may be of any message.
            expect_fit(base.schema, added.schema, self.name)
        contents = [(shard.records, shard.data_crc32c) for shard in base.shards + added.shards]
        # That reads two ways: as a job that was run twice, or as records that truly repeat. Keeping them loses nothing.
        if contents[-2 * len(added.shards) : len(base.shards)] == contents[len(base.shards) :]:
            warn(f"{self.name} ended with these very records already, so now it holds them twice.")
        return dataclasses.replace(
            base,
            shards=base.shards + added.shards,
            class_names=merged_classes(base.class_names, added.class_names, self.name),
            shuffled=base.shuffled and added.shuffled,
            sampled=base.sampled or added.sampled,
            overlapping=base.overlapping or added.overlapping,
            earlier=(*base.earlier, len(base.shards)),
            made_from=base.made_from + added.made_from,
            parts=added.parts or base.parts,
        )


def file_crc(file: File) -> int:
    crc = 0
    for block in file.blocks():
        crc = _core.crc32c(block, crc)
    return crc
