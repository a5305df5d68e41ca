"""Plain text, with a record for each line."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from ..._base.units import MiB
from ..._storage.files import File
from ..base import SourceContext, fingerprint_of
from .features import ArrowData
from .partitions import Partitions
from .pieces import TextPiece, TextSource, files_name
from .text import TextFile, count_lines, last_line_end


class LinesSource(TextSource):
    def __init__(self, files: list[File], partitions: Partitions, context: SourceContext) -> None:
        super().__init__(files_name(files), partitions, context)
        texts = self._texts = [TextFile(file) for file in files]
        partitions.choose(["text"], context.select, self.name)

        def cut(file: int) -> Iterator[tuple[int, bytes]]:
            return texts[file].pieces(texts[file].start, MiB // 2, last_line_end)

        def examine(file: int, data: bytes) -> tuple[int, None]:
            return count_lines(data) + (not data.endswith((b"\n", b"\r"))), None

        for _ in self._survey(cut, examine, context):
            pass
        self._settle_schema([pa.field("text", pa.string())])
        self.fingerprint = fingerprint_of(files)

    def _parse(self, piece: TextPiece, data: bytes) -> ArrowData:
        return pa.table({"text": pa.array(data.splitlines(), pa.string())})
