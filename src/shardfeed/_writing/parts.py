"""One of several Writers that make one dataset, with nothing between them but its work folder.

Each writes into a folder of its own there. When it closes it leaves a note or, if all the others have left theirs,
joins them. So a part counts only once its `close` has succeeded: after a kill in the join, the last part is
missing, like any other that was killed.

Parts that name their `run` are joined with no others. Without a name, a part that closes after a join may be the
first of the next run, or a straggler of the last, whose place a crashed run's part has taken. Its records tell:

    the same as that part brought last time    an append leaves them out; an overwrite waits for the other parts
    others                                     it waits for the other parts. If it may be a straggler of an
                                               overwrite, readers are stopped until those have come
"""

from __future__ import annotations

import contextlib
import functools
import json
from typing import Any, Self

from .._base.errors import SourceError, UsageError, warn, whole_number
from .._base.executor import Executor
from .._catalog.destination import Destination, Target
from .._catalog.manifest import WORK_FOLDER, JoinedParts, Manifest
from .._catalog.merging import merged_classes
from .._catalog.unfinished import PARTS, PLAN, STRAGGLER, missing_parts, part_note, read_note
from .._dataset.records import digest
from .._schema.specs import Schema
from .._storage.files import join
from .._storage.locking import LOCK_NAME
from .._tfrecord.sink import ShardFolder
from .staging import Staged, assemble


class PartDestination:
    """Where one part writes. It stands in for the `Destination` of a single Writer.

    enter --> writing --> commit --+--> its records are not wanted      withdraw them
                                   +--> other parts are still missing   leave a note, and return
                                   '--> it is the last                  take the lock, and join all the parts
    """

    def __init__(self, target: Target, part: Any, run: Any, features: Schema) -> None:
        if not isinstance(part, tuple | list) or len(part) != 2:
            raise UsageError(f"part is (k, n) for the k-th of n Writers, counting from 0, not {part!r}.")
        self._number = whole_number("part's k", part[0], 0)
        self._count = whole_number("part's n", part[1], 1)
        if self._number >= self._count:
            raise UsageError(f"part counts from 0, so there is no part {self._number} of {self._count}.")
        if run is not None and (not isinstance(run, str | int) or run == ""):
            raise UsageError(f"run is a name or a number that all parts of one run share, not {run!r}.")
        self._run = None if run is None else str(run)
        self._target, self._store, self._features = target, target.store, features
        self._folder = self._store.absolute(target.folder)
        self._work = join(self._folder, WORK_FOLDER)
        self._name = f"Part {self._number} of {self._count} of {target.name}"
        self._plan = f"{self._count} parts, {target.compression}" + (", appended" if target.append else "")
        self._destination = functools.partial(
            Destination, target, self._plan, features, self._count, self._run
        )
        self._own_lock = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if not self._is_of_joined_run():
            self._target.refuse_existing()
        destination = self._destination()
        was_cut_short = False
        # Without the lock, another part could be joining this one's earlier shards while they are replaced.
        if not destination.is_begun() or self._number not in self._missing():
            was_locked = self._store.file(join(self._folder, LOCK_NAME)) is not None
            with self._target.locked(self._plan):
                was_cut_short = destination.settle() or was_locked
                if not self._is_of_joined_run():
                    destination.claim()
                    self._store.delete(join(self._work, part_note(self._number)))
        joined = self._joined()
        self._was_killed_joining = was_cut_short and joined is not None and joined.last == self._number
        self.base = self._target.base(self._features)
        self.shard_folder = self._shard_folder(self._number, (self.base or self._target).compression)
        self._closed_earlier = sorted(set(range(self._count)) - set(self._missing()))
        self._own_lock.enter_context(self._store.lock(self.shard_folder.path))
        return self

    def __exit__(self, *exception: object) -> None:
        self._own_lock.close()

    def commit(self, manifest: Manifest, untyped: list[str]) -> None:
        """Close this part, and join all the parts if it is the last.

        `untyped` names the features that were always None.
        """
        contents = [(shard.records, shard.data_crc32c) for shard in manifest.shards]
        note: dict[str, Any] = {
            "manifest": manifest.to_bytes().decode(),
            "untyped": untyped,
            "digest": digest(contents, manifest.schema, dict(manifest.class_names)),
            "closed_earlier": self._closed_earlier,
        }
        self._own_lock.close()
        joined = self._joined()
        is_repeat = joined is not None and joined.digests[self._number] == note["digest"]
        if self._is_of_joined_run() or (is_repeat and self._is_needless(manifest)):
            self._withdraw(is_repeat)
            return
        self._expect_wanted(manifest)
        # Only the last part takes the lock, so that a thousand need not queue for it.
        if set(self._missing()) - {self._number}:
            if joined and self._is_straggler(joined) and not is_repeat:
                self._save(STRAGGLER, {"part": self._number})
            self._save(part_note(self._number), note)
            if self._missing():  # They have yet to close, or one of them has joined them all already.
                return
        self._join_as_last(manifest, note)

    def _join_as_last(self, manifest: Manifest, note: dict[str, Any]) -> None:
        with self._target.locked(self._plan):
            destination = self._destination()
            destination.settle()
            now = self._joined()
            if not destination.is_begun() and now and now.digests[self._number] == note["digest"]:
                return  # Another closed at the same moment, and has joined them.
            self._expect_wanted(manifest)
            self._store.delete(join(self._work, part_note(self._number)))
            destination.claim()
            self._join(destination, note)

    def _is_straggler(self, joined: JoinedParts) -> bool:
        """Say whether the last join may have taken a crashed run's part in place of this one."""
        return self._run is None and self._target.overwrite and self._number in joined.early

    def _expect_wanted(self, manifest: Manifest) -> None:
        """Refuse to go on if another run has cleared the work folder, and this part's shards with it."""
        has_shards = set(manifest.files) <= set(self._store.list(self.shard_folder.path) or ())
        if not (has_shards and self._destination().is_begun()):
            problem = f"{self._target.name} was started afresh, or finished, without part {self._number}."
            raise SourceError(problem, "If the part belongs there, run it again.")

    def _joined(self) -> JoinedParts | None:
        """Give the parts that last changed the dataset, if they were as many as these."""
        manifest = self._target.manifest()
        parts = manifest.parts if manifest else None
        return parts if parts and len(parts.digests) == self._count else None

    def _is_of_joined_run(self) -> bool:
        return self._run is not None and (joined := self._joined()) is not None and joined.run == self._run

    def _is_needless(self, manifest: Manifest) -> bool:
        """Say whether to leave out a part that holds the very records that it brought last time.

        A run with a name of its own is always meant.
        """
        if self._run is not None:
            return False
        if self._target.append and manifest.records:
            return True
        return self._was_killed_joining and not self._others_have_begun()

    def _others_have_begun(self) -> bool:
        own = f"{self._folder_name(self._number)}/"
        return any(not name.startswith(own) for name in self._store.list(join(self._work, PARTS), True) or ())

    def _withdraw(self, is_repeat: bool) -> None:
        """Remove this part's shards. It is an error unless the dataset holds the same records already."""
        with self._target.locked(self._plan):
            self._store.delete_folder(self.shard_folder.path)
            destination = self._destination()
            if (destination.is_begun() or not self._note(PLAN)) and not self._others_have_begun():
                destination.discard()
        if not is_repeat:
            problem = f"{self._name} was joined already, with other records, in the run {self._run!r}."
            raise SourceError(problem, "To write all the parts again, give them another run=.")
        if self._run is None and not self._was_killed_joining:
            # Without a run's name, a retry looks just like a second append of the same records.
            warn(
                f"{self._name} holds the very records that it brought to the last append, so it is left out. "
                "To add them again, give all the parts a new run=."
            )

    def _join(self, destination: Destination, own_note: dict[str, Any]) -> None:
        """Commit the shards of all the parts, in the parts' order, as one dataset."""
        notes = [own_note if k == self._number else self._note(part_note(k)) for k in range(self._count)]
        staged: list[Staged] = []
        facts = Manifest({})
        kinds: set[bool] = set()  # It has True for a part of bare payloads, and False for one of Examples.
        for number, note in enumerate(notes):
            if not note:  # It has just been started again, and will join the parts when it closes.
                self._save(part_note(self._number), own_note)
                return
            part = Manifest.from_bytes(note["manifest"].encode(), f"Part {number} of {destination.name}")
            folder = self._shard_folder(number, part.compression)
            schema = {name: spec for name, spec in part.schema.items() if name not in note["untyped"]}
            staged += [Staged(folder, entry, schema) for entry in part.shards if entry.records]
            if part.records:
                kinds.add(bool(part.opaque))
            if len(kinds) > 1:
                raise SourceError(f"Only some parts of {destination.name} hold Examples.")
            classes = merged_classes(facts.class_names, part.class_names, f"the parts of {destination.name}")
            facts = Manifest(
                facts.schema | part.schema, [], None, classes, opaque=facts.opaque or part.opaque
            )
        early: set[int] = set()
        if self._run is None and self._target.overwrite:
            early = {number for note in notes for number in note["closed_earlier"]}
        digests = tuple(note["digest"] for note in notes)
        destination.joined = JoinedParts(digests, self._number, self._run, tuple(sorted(early)))
        assemble(destination, staged, facts, Executor(), "parts")

    def _missing(self) -> list[int]:
        return missing_parts(self._store, self._folder, self._count)

    def _folder_name(self, number: int) -> str:
        """Name a part's folder after its run too, so that a late part of one cannot touch the shards of the next."""
        return f"{number:05d}-{digest(self._run)}"

    def _shard_folder(self, number: int, compression: str | None) -> ShardFolder:
        path = join(self._work, PARTS, self._folder_name(number))
        return ShardFolder(self._store, path, self._target.shard_bytes, compression, durable=True)

    def _note(self, name: str) -> dict[str, Any]:
        return read_note(self._store, self._folder, name)

    def _save(self, name: str, note: dict[str, Any]) -> None:
        self._store.write_whole(join(self._work, name), json.dumps(note).encode(), durable=True)
