"""A text file, however it is compressed or encoded, as stretches of whole rows."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ..._base.errors import SourceError
from ..._base.units import KiB, MiB
from ..._storage.files import File

# Past this, a quotation mark that never closes is likelier than a row, and would take all memory.
LONGEST_ROW = 64 * MiB

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_UTF8_LETTER = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|\xf0[\x90-\xbf]{3}")
_ENCODING_ADVICE = "Name the file's encoding with encoding='...' (--encoding), or save it as UTF-8."


class TextFault(Exception):
    """Something wrong at a line of a piece, counted from 0."""

    def __init__(self, line: int, problem: str, column: str | None = None) -> None:
        super().__init__(line, problem, column)
        self.line = line
        self.problem = problem
        self.column = column


class TextFile:
    """Offsets count the bytes that `blocks` gives: inflated, and in UTF-8 if the encoding is known."""

    def __init__(self, file: File, encoding: str | None = None) -> None:
        self.file = file
        self.path = file.path
        magic = file.read(0, 16)
        self.compression = next(
            (name for name, start in _COMPRESSIONS.items() if re.match(start, magic)), None
        )
        with self._inflated() as stream:
            first = stream.read(4 * KiB)
        mark = next((mark for mark in _BYTE_ORDER_MARKS if first.startswith(mark)), b"")
        self._mark_bytes = len(mark)
        if encoding in (None, "utf-16"):
            encoding = _utf16_order(first) or encoding
        self.encoding = _BYTE_ORDER_MARKS.get(mark) or ("utf-8" if encoding == "utf-8-sig" else encoding)
        self._transcoded = self.encoding not in (None, "utf-8")
        self.seekable = not self.compression and not self._transcoded

    @contextlib.contextmanager
    def _inflated(self) -> Iterator[Any]:
        with self.file.open() as raw:
            if self.compression is None:
                yield raw
                return
            try:
                with _inflater(raw, self.compression, self.path) as stream:
                    yield stream
            except (SourceError, MemoryError):
                raise
            except Exception as error:  # Each codec has error types of its own.
                raise SourceError(
                    f"{self.path} is damaged or cut short ({self.compression}: {error}). Get a whole copy."
                ) from error

    def blocks(self, size: int, start: int = 0) -> Iterator[bytes]:
        for block in self._blocks(size):
            if start < len(block):
                yield block[start:]
            start = max(0, start - len(block))

    def _blocks(self, size: int) -> Iterator[bytes]:
        with self._inflated() as stream:
            stream.read(self._mark_bytes)
            if not self._transcoded:
                yield from iter(partial(stream.read, size), b"")
                return
            decoder, lines = codecs.getincrementaldecoder(str(self.encoding))(), 1
            try:
                while block := stream.read(size):
                    text = decoder.decode(block)
                    lines += text.count("\n")
                    yield text.encode()
                yield decoder.decode(b"", final=True).encode()
            except UnicodeError as error:
                if isinstance(error, UnicodeDecodeError):
                    lines += error.object[: error.start].decode(str(self.encoding), "replace").count("\n")
                problem = f"the text is not {self.encoding}. {_ENCODING_ADVICE}"
                raise SourceError(f"{self.path}, line {lines:,}: {problem}") from None

    def head(self, lines: int) -> tuple[bytes, bool]:
        """The start of the text, with that many lines if they are not huge, and whether it is all of it."""
        head, found = bytearray(), 0
        for block in self.blocks(64 * KiB):
            if found > lines or len(head) > (4 * MiB if found > 1 else LONGEST_ROW):
                return bytes(head), False
            head += block
            found += count_lines(block)
        return bytes(head), True

    def pieces(
        self, start: int, size: int, last_row_end: Callable[[bytes], int]
    ) -> Iterator[tuple[int, bytes]]:
        """(offset, whole rows) for each stretch of about `size` bytes."""
        held: list[bytes] = []
        count, wanted = 0, size
        for block in self.blocks(size, start):
            held.append(block)
            count += len(block)
            if count < wanted:
                continue
            data = b"".join(held)
            end = last_row_end(data)
            if not end and count > LONGEST_ROW:
                problem = "the row that starts here runs on past 64 MiB. Look for a quotation mark left open."
                raise self.error(start, TextFault(0, problem))
            if end:
                yield start, data[:end]
            start, count, held = start + end, count - end, [data[end:]]
            wanted = max(size, 2 * count)
        if count:
            yield start, b"".join(held)

    def readers(self, spans: Sequence[tuple[int, int]]) -> Iterator[Callable[[], bytes]]:
        """For (offset, length) spans that follow on from each other, calls that any thread may make."""
        if self.seekable:
            for offset, length in spans:
                yield partial(self.file.read, self._mark_bytes + offset, length)
        elif spans:
            blocks, held = self.blocks(MiB, spans[0][0]), bytearray()
            for _, length in spans:
                while len(held) < length:
                    held += next(blocks)
                yield partial(bytes, held[:length])
                del held[:length]

    def utf8(self, data: bytes) -> tuple[bytes, str]:
        """A piece in UTF-8, and what it was in: "ascii", "utf-8" or, where that cannot be, "cp1252"."""
        if data.isascii():
            return data, "ascii"
        try:
            data.decode()
            return data, "utf-8"
        except UnicodeDecodeError as error:
            bad = error.start
        # Western text has its accents one or two at a time. Other scripts' encodings have runs of high bytes.
        foreign = re.search(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xff]){3}", data)
        if self.encoding is None and not foreign and not _UTF8_LETTER.search(data):
            with contextlib.suppress(UnicodeDecodeError):
                return data.decode("cp1252").encode(), "cp1252"
        raise encoding_fault(data, bad)

    def place(self, offset: int, line: int, column: str | None = None) -> str:
        """Names a line of the piece at `offset`. Only messages need lines, so only they pay to count them."""
        split_pair = False
        for block in self.blocks(MiB):
            if offset <= 0:
                break
            line += count_lines(block[:offset]) - (split_pair and block.startswith(b"\n"))
            offset, split_pair = offset - len(block), block.endswith(b"\r")
        return f"{self.path}, line {line + 1:,}" + (f", column {column}" if column else "")

    def error(self, offset: int, fault: TextFault) -> SourceError:
        return SourceError(f"{self.place(offset, fault.line, fault.column)}: {fault.problem}")


def encoding_fault(data: bytes, at: int) -> TextFault:
    problem = f"the byte 0x{data[at]:02X} shows that the file is neither all UTF-8 nor all Windows-1252."
    return TextFault(count_lines(data[:at]), f"{problem} {_ENCODING_ADVICE}")


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def last_line_end(data: bytes, stop: int | None = None) -> int:
    """Just past the last line break before `stop`, or 0. A final CR may be half of a CRLF, so is not one."""
    stop = len(data) if stop is None else stop
    feed = data.rfind(b"\n", 0, stop)
    return max(feed, data.rfind(b"\r", feed + 1, min(stop, len(data) - 1))) + 1


def owned_buffer(data: Any) -> Any:
    """A copy that Arrow owns. Its threads may let go of their input late, when Python has already exited."""
    import pyarrow

    buffer = pyarrow.allocate_buffer(len(data))
    pyarrow.FixedSizeBufferWriter(buffer).write(data)
    return buffer


def _utf16_order(first: bytes) -> str | None:
    """Without a byte order mark, UTF-16 shows as zeros on one side of its digits and separators."""
    even, odd = first[0::2].count(0), first[1::2].count(0)
    if max(even, odd) * 8 <= len(first) or min(even, odd) * 8 > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _inflater(raw: Any, compression: str, path: str) -> Any:
    if compression == "gzip":
        from isal import igzip

        return igzip.IGzipFile(fileobj=raw, mode="rb")  # type: ignore[no-untyped-call, unused-ignore]
    if compression == "bz2":
        import bz2

        return bz2.BZ2File(raw)
    if compression == "xz":
        import lzma

        return lzma.LZMAFile(raw)
    if compression == "zip":
        import zipfile

        from ..._storage.paths import is_hidden

        archive = zipfile.ZipFile(raw)
        members = [item for item in archive.infolist() if not item.is_dir() and not is_hidden(item.filename)]
        if len(members) != 1:
            raise SourceError(
                f"{path} is a zip archive of {len(members):,} files, not of one table. Unpack it."
            )
        return archive.open(members[0])
    import pyarrow

    return pyarrow.CompressedInputStream(raw, compression)
