"""One of several Writers that make one dataset, with nothing between them but its work folder.

Each writes into a folder of its own there, and leaves a note when it closes. Whichever finds all the notes
joins the parts.
"""

from __future__ import annotations

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from .._base.errors import SourceError, UsageError, whole_number
from .._base.executor import Executor
from .._catalog.destination import Destination, Target
from .._catalog.manifest import WORK_FOLDER, Manifest
from .._catalog.merging import merged_classes
from .._catalog.unfinished import COMMIT, PARTS, PLAN, missing_parts, part_note, read_note, unfinished_error
from .._schema.specs import Schema
from .._storage.files import join
from .._tfrecord.sink import ShardFolder
from .staging import Staged, assemble

_PATIENCE_SECONDS = 120


class Part:
    """It stands in for the `Destination` of a single Writer."""

    def __init__(self, target: Target, part: Any, features: Schema) -> None:
        if not isinstance(part, tuple | list) or len(part) != 2:
            raise UsageError(f"part is (k, n) for the k-th of n Writers, counting from 0, not {part!r}.")
        self._number, self._count = whole_number("part's k", part[0], 0), whole_number("part's n", part[1], 1)
        if self._number >= self._count:
            raise UsageError(f"part counts from 0, so there is no part {self._number} of {self._count}.")
        self._target, self._store = target, target.store
        self._folder = self._store.absolute(target.folder)
        self._work = join(self._folder, WORK_FOLDER)
        self._plan = f"{self._count} parts, {target.compression}" + ", appended" * target.append
        self._destination = functools.partial(Destination, target, self._plan, features, self._count)
        self._features, self._lock = features, contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._target.refuse_existing()
        destination = self._destination()
        with self._locked_unless(destination.is_begun) as locked:
            while locked and not destination.is_begun():
                destination.claim()  # Twice, if the first only finishes what earlier parts left.
        self.base = self._target.base(self._features)
        self.shard_folder = self._shard_folder(self._number, (self.base or self._target).compression)
        self._lock.enter_context(self._store.lock(self.shard_folder.path))
        self._store.delete(join(self._work, part_note(self._number)))
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.close()

    def commit(self, manifest: Manifest, untyped: list[str]) -> None:
        """`untyped` are the features that were always None here."""
        note = {"manifest": manifest.to_bytes().decode(), "untyped": untyped}
        if self._note(PLAN).get("plan") != self._plan:
            raise SourceError(f"{self._target.name} was started afresh, or finished, without this part.")
        self._lock.close()
        self._store.write_whole(join(self._work, part_note(self._number)), json.dumps(note).encode(), True)
        # If parts are missing, they have yet to close, or one of them has joined them all already.
        with self._locked_unless(
            lambda: bool(missing_parts(self._store, self._folder, self._count))
        ) as locked:
            if locked:
                (destination := self._destination()).claim()
                if not destination.complete:
                    self._join(destination)

    @contextlib.contextmanager
    def _locked_unless(self, needless: Callable[[], bool]) -> Iterator[bool]:
        """Another part holds the lock only for a moment, unless it is joining the parts."""
        deadline, locked = time.monotonic() + _PATIENCE_SECONDS, False
        with contextlib.ExitStack() as stack:
            while not (locked or needless()):
                try:
                    stack.enter_context(self._store.lock(self._folder))
                    locked = True
                except SourceError:
                    if time.monotonic() > deadline and not self._note(COMMIT):
                        raise
                    time.sleep(0.1)
            yield locked and not needless()

    def _join(self, destination: Destination) -> None:
        staged: list[Staged] = []
        facts, kinds = Manifest({}), set[bool]()
        for number in range(self._count):
            if not (note := self._note(part_note(number))):
                raise unfinished_error(self._store, self._folder)
            part = Manifest.from_bytes(note["manifest"].encode(), f"Part {number} of {destination.name}")
            folder = self._shard_folder(number, part.compression)
            schema = {name: spec for name, spec in part.schema.items() if name not in note["untyped"]}
            staged += [Staged(folder, entry, schema) for entry in part.shards if entry.records]
            kinds |= {bool(part.opaque)} if part.records else set()
            if len(kinds) > 1:
                raise SourceError(f"Only some parts of {destination.name} hold Examples.")
            classes = merged_classes(facts.class_names, part.class_names, f"the parts of {destination.name}")
            facts = Manifest(
                facts.schema | part.schema, [], None, classes, opaque=facts.opaque or part.opaque
            )
        assemble(destination, staged, facts, Executor(), "parts")

    def _shard_folder(self, number: int, compression: str | None) -> ShardFolder:
        path = join(self._work, PARTS, f"{number:05d}")
        return ShardFolder(self._store, path, self._target.shard_bytes, compression, durable=True)

    def _note(self, name: str) -> dict[str, Any]:
        return read_note(self._store, self._folder, name)
