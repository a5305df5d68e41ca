"""The folder that a dataset is written to, through its whole life: claimed, resumed, and committed.

While it is unfinished, a hidden work folder holds the plan and a receipt for each finished shard. A new
dataset's shards go straight into place. A replacement's wait in the work folder until all are there, and a
commit note then lets anyone finish the swap.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any, Self

from .. import _core
from .._base.errors import SourceError, listing
from .._base.units import MiB
from .._storage.files import File, Store, join
from .._storage.local import PARTIAL_PREFIX
from .._tfrecord.sink import ShardEntry, ShardFolder
from .manifest import MANIFEST, OWN_FILE, WORK_FOLDER, Manifest

_WORK_VERSION = 1
_PLAN, _COMMIT, _STAGING = "plan.json", "commit.json", "new"


class Destination:
    """`plan` stands for everything that decides the bytes; None if that is not known beforehand."""

    def __init__(self, store: Store, folder: str, overwrite: bool, plan: str | None) -> None:
        self.store, self.folder = store, store.absolute(folder)
        self.work = join(self.folder, WORK_FOLDER)
        self.name = store.display(folder)
        self.complete = False  # An earlier run of this plan got as far as committing.
        self._replacing = False
        self._overwrite, self._plan = overwrite, plan
        self._exit = contextlib.ExitStack()

    @property
    def _shards_path(self) -> str:
        return join(self.work, _STAGING) if self._replacing else self.folder

    def shard_folder(self, shard_bytes: int, compression: str | None) -> ShardFolder:
        # A replacement must be on the disk before the old shards go.
        return ShardFolder(self.store, self._shards_path, shard_bytes, compression, durable=self._replacing)

    def __enter__(self) -> Self:
        if self.store.file(self.folder) is not None:
            raise SourceError(f"{self.name} is a file, but a dataset is a folder. Pick another destination.")
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.store.lock(self.folder))
            self._claim()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, *exception: object) -> None:
        with self._exit:
            if kind is not None and self._replacing and self._plan is None and not self._json(_COMMIT):
                self.store.delete_folder(self.work)  # It cannot be resumed, and the old dataset stands.

    def _json(self, name: str) -> Any:
        return _read_json(self.store, join(self.work, name))

    def _claim(self) -> None:
        store, earlier = self.store, self._json(_PLAN)
        same = self._plan is not None and earlier == self._plan_note(earlier and earlier["replacing"])
        swapped = finish_commit(store, self.folder)
        files = store.list(self.folder) or {}
        self._replacing = MANIFEST in files
        if earlier and self._replacing and (swapped or not earlier["replacing"]):
            store.delete_folder(self.work)
            self.complete, earlier = same, None
            if same:
                return
        if self._replacing and not self._overwrite:
            raise _exists_error(self.name)
        if self._replacing:
            ours = set(self._old_files())
        else:
            ours = {
                name for name in files if earlier and not earlier["replacing"] and OWN_FILE.fullmatch(name)
            }
        strangers = [n for n in files if (".tfrecord" in n or OWN_FILE.fullmatch(n)) and n not in ours]
        if strangers := sorted(name for name in strangers if not name.startswith(".")):
            raise SourceError(
                f"{self.name} holds TFRecord files that are not part of a shardfeed dataset ({listing(strangers, 3)}), "
                "and readers would mix them with the new ones. Move them, or pick another folder."
            )
        self._sweep()
        if earlier and same and earlier["replacing"] == self._replacing:
            return
        if earlier and earlier["plan"] is not None and not self._overwrite and self._has_progress():
            raise SourceError(
                f"{self.name} holds an unfinished conversion, but the source or the options have changed since. "
                "Run the first command again to finish it, or pass overwrite=True (--overwrite) to start afresh."
            )
        for name in () if self._replacing else ours:
            store.delete(join(self.folder, name))
        store.delete_folder(self.work)
        store.write_whole(join(self.work, _PLAN), json.dumps(self._plan_note(self._replacing)).encode())

    def _plan_note(self, replacing: bool) -> dict[str, Any]:
        return {"version": _WORK_VERSION, "plan": self._plan, "replacing": replacing}

    def _has_progress(self) -> bool:
        return any("done-" in name for name in self.store.list(self.work, recursive=True) or ())

    def _old_files(self) -> list[str]:
        path = join(self.folder, MANIFEST)
        manifest = Manifest.from_bytes(self.store.read_whole(path) or b"", self.store.display(path))
        return [name for shard in manifest.shards for name in shard.files]

    def _sweep(self) -> None:
        """Remove what killed writers left half written."""
        for name in self.store.list(self._shards_path) or ():
            if name.startswith(PARTIAL_PREFIX):
                self.store.delete(join(self._shards_path, name))

    def save_receipt(self, number: int, entry: ShardEntry, skipped: list[str]) -> None:
        if self._plan is not None:
            receipt = {"number": number, "shard": vars(entry), "skipped": skipped}
            self.store.write_whole(join(self.work, f"done-{number:05d}.json"), json.dumps(receipt).encode())

    def note_skipped(self, rows: list[str]) -> list[str]:
        """All rows skipped so far. Only one pass of a conversion skips any, but a rerun may start after it."""
        if rows:
            self.store.write_whole(join(self.work, "skipped.json"), json.dumps(rows).encode())
        return rows or self._json("skipped.json") or []

    def receipts(self) -> dict[int, tuple[ShardEntry, list[str]]]:
        """The shards that an earlier run finished, and that are still as it left them."""
        done, files = {}, self.store.list(self._shards_path) or {}
        for name in self.store.list(self.work) or ():
            if name.startswith("done-") and (receipt := self._json(name)):
                entry = ShardEntry(**receipt["shard"])
                there = (
                    all(name in files for name in entry.files) and files[entry.name].size == entry.file_bytes
                )
                # A power cut can empty a local file that was renamed into place. An object store cannot.
                if there and (self.store.cost.waits or file_crc(files[entry.name]) == entry.crc32c):
                    done[receipt["number"]] = entry, receipt["skipped"]
        return done

    def commit(self, manifest: Manifest) -> None:
        self._sweep()
        if self._replacing:
            new = [name for shard in manifest.shards for name in shard.files]
            note = {"old": self._old_files(), "new": new, "manifest": manifest.to_bytes().decode()}
            self.store.write_whole(join(self.work, _COMMIT), json.dumps(note).encode(), durable=True)
            finish_commit(self.store, self.folder)
        else:
            self.store.write_whole(join(self.folder, MANIFEST), manifest.to_bytes())
            self.store.delete_folder(self.work)


def _exists_error(name: str) -> SourceError:
    return SourceError(f"{name} already holds a dataset. To replace it, pass overwrite=True (--overwrite).")


def refuse_existing(store: Store, folder: str, overwrite: bool) -> None:
    """The refusal that claiming the folder is sure to give, without touching it."""
    unfinished = join(folder, WORK_FOLDER, _PLAN)
    if not overwrite and store.file(join(folder, MANIFEST)) is not None and store.file(unfinished) is None:
        raise _exists_error(store.display(folder))


def finish_commit(store: Store, folder: str) -> bool:
    """Swap in a complete replacement, if there is one. The caller holds the lock. Safe to repeat."""
    work = join(folder, WORK_FOLDER)
    note = _read_json(store, join(work, _COMMIT))
    if not note or not all(OWN_FILE.fullmatch(name) for name in note["old"] + note["new"]):
        return False
    store.delete(join(folder, MANIFEST))
    for name in set(note["new"]) & set(store.list(join(work, _STAGING)) or ()):
        store.move(join(work, _STAGING, name), join(folder, name))
    for name in set(note["old"]) - set(note["new"]):
        store.delete(join(folder, name))
    store.write_whole(join(folder, MANIFEST), note["manifest"].encode(), durable=True)
    store.delete_folder(work)
    return True


def refuse_unfinished(store: Store, folder: str) -> bool:
    """For a folder without a manifest. Returns True if it has one now, because a swap was finished."""
    work = join(folder, WORK_FOLDER)
    if store.file(join(work, _COMMIT)) is not None:
        with contextlib.suppress(SourceError), store.lock(folder):
            return finish_commit(store, folder)
    if store.file(join(work, _PLAN)) is not None:
        raise unfinished_error(store.display(folder))
    return False


def unfinished_error(folder: str) -> SourceError:
    return SourceError(
        f"The dataset in {folder} is unfinished: its conversion is still running, or was interrupted. "
        "Wait for it, or run the same command again to finish it."
    )


def file_crc(file: File) -> int:
    crc = 0
    with file.open() as stream:
        while data := stream.read(MiB):
            crc = _core.crc32c(data, crc)
    return crc


def _read_json(store: Store, path: str) -> Any:
    try:
        return json.loads(store.read_whole(path) or b"null")
    except ValueError:
        return None
