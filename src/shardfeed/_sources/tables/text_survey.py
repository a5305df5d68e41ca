"""The first pass over text files: cutting them into pieces, which all threads examine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from ..._base.errors import SourceError
from ..._base.progress import Progress
from ..._base.threads import run_in_order
from ..base import SourceContext
from .text import TextFault, TextFile, encoding_fault

T = TypeVar("T")


class Examined(NamedTuple, Generic[T]):
    file: int
    offset: int
    length: int
    data: bytes  # In UTF-8.
    encoding: str
    result: T


def survey(
    texts: Sequence[TextFile],
    cut: Callable[[int], Iterable[tuple[int, bytes]]],
    examine: Callable[[int, bytes], T],
    context: SourceContext,
) -> Iterator[Examined[T]]:
    """`cut(file)` gives a file's offsets and pieces. `examine(file, piece)` may raise `TextFault`."""

    def run(file: int, offset: int, raw: bytes) -> Examined[T]:
        try:
            data, encoding = texts[file].utf8(raw)
            return Examined(file, offset, len(raw), data, encoding, examine(file, data))
        except TextFault as fault:
            raise texts[file].error(offset, fault) from None

    def refuse(error: SourceError) -> Examined[T]:
        raise error

    def jobs() -> Iterator[Callable[[], Examined[T]]]:
        try:
            for file in range(len(texts)):
                for offset, raw in cut(file):
                    yield partial(run, file, offset, raw)
        except SourceError as error:
            # In its turn, so that the first fault is the one reported, however far the reading is ahead.
            yield partial(refuse, error)

    total = sum(text.file.size for text in texts) if all(text.seekable for text in texts) else None
    encodings: dict[int, str] = {}
    with Progress("Scanning", total, "bytes", context.progress) as progress:
        for piece in run_in_order(jobs(), context.threads):
            if (
                piece.encoding != "ascii"
                and encodings.setdefault(piece.file, piece.encoding) != piece.encoding
            ):
                raw = piece.data.decode().encode(piece.encoding)
                first = next(at for at, byte in enumerate(raw) if byte > 0x7F)
                raise texts[piece.file].error(piece.offset, encoding_fault(raw, first))
            progress.advance(piece.length)
            yield piece
