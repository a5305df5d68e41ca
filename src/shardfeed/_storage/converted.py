"""Makes room for the datasets that `open` has converted into the cache, and removes them.

Each is a folder with a note beside it. A process that reads one holds a shared lock on its note, and so keeps it
from being removed. Notes are locked, made and removed only under the lock of the folder that holds them all.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .._base.errors import SourceError
from .._base.locks import locked
from .._base.stored import load_json
from .._base.units import format_bytes
from .cache import CONVERTED, LIMIT_SETTING, cache_folder, cache_limit, folder_bytes, private_folder

_NOTE_ENDING = ".json"


class ConversionNote(NamedTuple):
    """What the cache knows of one converted copy."""

    folder: str
    source: str
    size: int  # An estimate, until the conversion has finished.
    last_use: float

    def remove(self) -> bool:
        """Remove the copy, unless a process is using it. Return whether it was removed."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self.folder + _NOTE_ENDING, wait=False))
            except BlockingIOError:
                return False
            shutil.rmtree(self.folder, ignore_errors=True)
            os.unlink(self.folder + _NOTE_ENDING)
        return True


@contextlib.contextmanager
def all_copies() -> Iterator[list[ConversionNote]]:
    """List the copies, the longest unused first, and keep other processes from adding or removing any meanwhile.

    It raises `OSError`.
    """
    with _locked_root() as root:
        names = [name.removesuffix(_NOTE_ENDING) for name in os.listdir(root) if name.endswith(_NOTE_ENDING)]
        yield sorted((_read_note(os.path.join(root, name)) for name in names), key=lambda note: note.last_use)


@contextlib.contextmanager
def _locked_root() -> Iterator[str]:
    root = private_folder(CONVERTED)
    with locked(os.path.join(root, "lock")):
        yield root


def _read_note(folder: str) -> ConversionNote:
    with open(folder + _NOTE_ENDING, "rb") as file:
        last_use = os.fstat(file.fileno()).st_mtime
        try:
            stored = load_json(file.read())
            return ConversionNote(folder, str(stored["source"]), int(stored["bytes"]), last_use)
        except (ValueError, LookupError, TypeError):  # Its conversion has not begun, or a kill cut the note.
            return ConversionNote(folder, "", folder_bytes(folder), last_use)


class Copy:
    """The copy of one `version` of a source. `key` is the same for all versions."""

    def __init__(self, source: str, key: str, version: str) -> None:
        self._source = source
        self._prefix = os.path.join(cache_folder(CONVERTED), f"{key}-")
        self.folder = self._prefix + version
        self._failure: OSError | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[Callable[[Sequence[object]], None]]:
        """Keep the copy from being removed during the block.

        The block gets a function. Objects passed to that keep the copy for as long as they live.
        """
        with contextlib.ExitStack() as stack:
            try:
                with _locked_root():
                    note = stack.enter_context(locked(self.folder + _NOTE_ENDING, shared=True))
                    os.utime(note)
            except OSError as error:  # A finished copy is good in a read-only cache too.
                self._failure = error

            def keep_for(users: Sequence[object]) -> None:
                if users:
                    weakref.finalize(users[0], stack.pop_all().close)

            yield keep_for

    def expect_writable(self, advice: str) -> None:
        if self._failure is not None:
            raise self._error(self._failure, advice)

    def make_room(self, size: int, advice: str) -> None:
        """Remove earlier versions, and then the longest unused copies. If that is not enough, raise `SourceError`."""
        try:
            with all_copies() as notes:
                others = []
                for note in notes:
                    if note.folder == self.folder:
                        continue
                    is_earlier_version = note.folder.startswith(self._prefix)
                    if not (is_earlier_version and note.remove()):
                        others.append(note)
                used = sum(note.size for note in others)
                limit = cache_limit(cache_folder(CONVERTED), used + folder_bytes(self.folder))
                could_fit = size <= limit
                for note in others:
                    if could_fit and used + size > limit and note.remove():
                        used -= note.size
                if used + size <= limit:
                    self._write_note(size)
                    return
        except OSError as error:
            raise self._error(error, advice) from error
        taken = f", of which open datasets take {format_bytes(used)}" if could_fit else ""
        raise SourceError(
            f"{self._source} has to be converted to be read, which takes about {format_bytes(size)}. The cache in "
            f"{cache_folder(CONVERTED)} may hold {format_bytes(limit)}{taken}.",
            f"{advice} Or raise {LIMIT_SETTING}, up to half of the free disk.",
        )

    def note_size(self) -> None:
        with contextlib.suppress(OSError), _locked_root():
            self._write_note(folder_bytes(self.folder))

    def _write_note(self, size: int) -> None:
        with open(self.folder + _NOTE_ENDING, "w") as file:  # In place, since the file is what is locked.
            json.dump({"source": self._source, "bytes": size}, file)

    def _error(self, error: OSError, advice: str) -> SourceError:
        return SourceError(
            f"{self._source} has to be converted to be read, and the cache in {cache_folder(CONVERTED)} cannot be "
            f"written: {error.strerror or error}.",
            f"{advice} Or set SHARDFEED_CACHE to another folder.",
        )
