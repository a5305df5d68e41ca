"""Builds indexes by a scan for files that came without one, and keeps them in a folder for the next time."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from .._base.errors import SourceError
from .._storage import cache
from .._storage.files import File, Store, join
from .._storage.local import PrivateStore
from . import copies
from .index import MALFORMED, Index, read_header, read_index
from .scan import Advance, Summary, scan_file, unreported


@dataclass(frozen=True)
class IndexFolder:
    """Holds indexes under their files' identities, so a file that changes gets a new one."""

    store: Store
    folder: str
    required: bool = False  # The user chose it, so failing to write there is an error.

    @classmethod
    def default(cls) -> IndexFolder:
        return cls(PrivateStore(), cache.cache_folder(cache.INDEXES))

    def _path(self, file: File) -> str:
        return join(self.folder, cache.cache_key(file) + ".index")

    def summary(self, file: File) -> Summary | None:
        """Return what an earlier scan found, if anything. One whose survey left records out does not count."""
        with contextlib.suppress(SourceError, *MALFORMED):
            stored = self.store.file(self._path(file))
            header = read_header(stored) if stored else None
            if header:
                summary = Summary.from_json(header, file.size)
                return None if summary.survey.records < summary.records else summary
        return None

    def index(self, file: File, data_crc: int) -> Index | None:
        with contextlib.suppress(SourceError):
            if stored := self.store.file(self._path(file)):
                return read_index(stored, data_crc)
        return None

    def build(
        self, file: File, fine: bool, skip: bool, advance: Advance = unreported
    ) -> tuple[Summary, Index, bool]:
        """Scan a file, unless another process has just done that. Also return whether the index is stored."""
        with cache.one_at_a_time(cache.cache_key(file)):
            summary = self.summary(file)
            index = self.index(file, summary.data_crc32c) if summary else None
            if summary and index and index.spans(summary.records, summary.data_bytes):
                advance(file.size)
                return summary, index, True
            summary, index = scan_file(file, fine, skip, advance, keep_copy=True)
            file.read(0, 1)  # This raises if the file changed during the scan.
            return summary, index, self.save(file, summary, index, skip)

    def save(self, file: File, summary: Summary, index: Index, skip: bool) -> bool:
        """Store an index, and return whether that was done."""
        if summary.damage and not skip:
            return False  # The scan did not finish.
        try:
            self.store.write_whole(self._path(file), index.to_bytes(summary.to_json()))
        except SourceError:
            if self.required:
                raise
            return False
        return True

    def forget(self, file: File) -> None:
        """Drop all that is cached of a file, because reading it contradicts what the scan found."""
        file.forget()
        copies.drop_copy(file)
        with contextlib.suppress(SourceError):
            self.store.delete(self._path(file))
