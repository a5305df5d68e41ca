"""A text file, however it is compressed or encoded, as sections of whole rows in UTF-8."""

from __future__ import annotations

import codecs
import importlib
import itertools
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO

from ..._base.errors import SourceError, warn
from ..._base.magic import MAGIC_BYTES, format_of
from ..._base.units import KiB, MiB
from ..._storage.files import File
from ..._storage.paths import is_hidden

# Past this, a quotation mark that never closes is likelier than a row, and would take all memory.
LONGEST_ROW = 64 * MiB
_CODEC_MODULES = {"gzip": "isal.igzip", "bz2": "bz2", "xz": "lzma"}
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
# The detector uses the web's names, under which browsers read these larger sets. Windows writes them too.
_PYTHON_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950"}
_DETECTOR_BYTES = 256 * KiB
# A sign that stands alone says nothing of the language, and the detector would take the £ of £5 for a Polish Ł.
_LONE_SIGN = re.compile(rb"(?<![@-\xff])[\x80-\xff](?![@-\xff])")


class TextFault(Exception):
    """Something wrong at a line of a section, counted from 0."""

    def __init__(self, line: int, problem: str, advice: str, column: str | None = None) -> None:
        super().__init__(line, problem, advice, column)
        self.line, self.problem, self.advice, self.column = line, problem, advice, column


class TextFile:
    """One file's text in UTF-8. Offsets count the bytes that `blocks` gives.

    `nameable` says that the user could name the encoding, so that advice may mention it.

    A byte order mark settles the encoding, or else the user does, or else the first line that is not plain
    ASCII: if that is not UTF-8, chardetng names the code page.
    """

    delimiter: str | None = None  # It is set only where the text is made here, as from a sheet.
    unit = "line"

    def __init__(self, file: File, encoding: str | None = None, nameable: bool = False) -> None:
        self.file, self.path = file, file.path
        packing = format_of(file.read(0, MAGIC_BYTES))
        if packing == "lfs":
            raise SourceError(
                f"{file.path} is a Git LFS pointer.", "Run `git lfs pull` to fetch the real file."
            )
        self._packing = packing if packing in (*_CODEC_MODULES, "zstd", "lz4", "zip") else None
        self._nameable = nameable
        # JSON's rule for the first four bytes suits any text. It also knows UTF-16 that lacks a mark.
        opening = next(self._inflated_blocks(4), b"")
        shown = json.detect_encoding(opening) if any(opening) else "utf-8"
        if shown in _MARKED_ENCODINGS or (shown != "utf-8" and encoding in (None, "utf-16", "utf-32")):
            encoding = shown
        # It stays None while all that was read is ASCII, which every candidate spells alike.
        self._encoding = "utf-8" if encoding == "utf-8-sig" else encoding
        self.start = len(codecs.BOM_UTF8) if shown == "utf-8-sig" else 0

    @property
    def seekable(self) -> bool:
        return not self._packing and self._encoding in (None, "utf-8")

    def glimpse(self, size: int) -> bytes:
        """Give the start of the text, to judge its format by. What does not decode is replaced."""
        return next(self._utf8_blocks(size, "replace"))[self.start :]

    def _inflated_blocks(self, size: int) -> Iterator[bytes]:
        with self.file.open() as raw:
            try:
                stream = _inflater(raw, self._packing, self.path) if self._packing else raw
                while block := stream.read(size):
                    yield block
            except (SourceError, MemoryError):
                raise
            except Exception as error:  # Each codec has error types of its own.
                problem = f"{self.path} is damaged or cut short ({self._packing or 'reading'}: {error})."
                raise SourceError(problem, "Get a whole copy.") from error

    def blocks(self, size: int, start: int = 0) -> Iterator[bytes]:
        for block in self._utf8_blocks(size):
            if start < len(block):
                yield block[start:]
            start = max(0, start - len(block))

    def _utf8_blocks(self, size: int, errors: str = "strict") -> Iterator[bytes]:
        decoder, given = None, 0
        try:
            for block in self._inflated_blocks(size):
                if self._encoding is None and errors == "strict" and not block.isascii():
                    self._encoding = self._detect()
                if self._encoding is not None:
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)(errors)
                    block = decoder.decode(block).encode()
                given += len(block)
                yield block
            yield decoder.decode(b"", final=True).encode() if decoder else b""
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self._encoding or "utf-8", "replace").encode()
            problem = (
                f"the byte 0x{error.object[error.start]:02X} shows that the text is not all {self._encoding}."
            )
            raise self.error(given, TextFault(count_lines(before), problem, self._advice())) from None
        except UnicodeError as error:
            raise SourceError(f"{self.path} is not {self._encoding}: {error}.", self._advice()) from None

    def _detect(self) -> str:
        """Name the encoding of a file that is not plain ASCII. Any but UTF-8 is a guess, and gets a warning."""
        lines = self._lines_beyond_ascii()
        first = next(lines)
        if _is_utf8(first):
            return "utf-8"
        sample = bytearray(first)
        while len(sample) < _DETECTOR_BYTES and (line := next(lines, None)):
            sample += line
        import chardetng_py  # type: ignore[import-untyped]

        name = chardetng_py.detect(_LONE_SIGN.sub(b"", sample))
        encoding = codecs.lookup(_PYTHON_CODECS.get(name, name)).name
        words = re.split(r'[\s,;|"]+', sample.decode(encoding, "replace"))
        word = next(itertools.filterfalse(str.isascii, words), "")
        advice = self._advice(f"encoding={encoding!r} (--encoding) to confirm that, or another to correct it")
        warn(f"{self.path} is not UTF-8, and is read as {encoding}, which gives {word[:40]!r}. {advice}")
        return encoding

    def _lines_beyond_ascii(self) -> Iterator[bytes]:
        """Give the lines that tell of the encoding, with long ones cut. In a large table they may be far apart."""
        held = b""
        for block in self._inflated_blocks(64 * KiB):
            held += block
            if held.isascii():
                held = b""
                continue
            end = last_line_end(held)
            if not end and len(held) >= _DETECTOR_BYTES:
                end = len(held)
            yield from itertools.filterfalse(bytes.isascii, held[:end].splitlines(keepends=True))
            held = held[end:]
        yield held

    def _advice(self, option: str = "encoding='...' (--encoding)") -> str:
        return f"Save it as UTF-8, or pass {option}." if self._nameable else "Save it as UTF-8."

    def head(self, lines: int) -> tuple[bytes, bool]:
        """Give the first lines, as many as asked for if they are not huge, and whether they are all."""
        head, found = bytearray(), 0
        for block in self.blocks(64 * KiB):
            if found > lines or len(head) > (4 * MiB if found > 1 else LONGEST_ROW):
                return bytes(head[: last_line_end(bytes(head))]), False
            head += block
            found += count_lines(block)
        return bytes(head), True

    def sections(self, start: int, size: int, row_end: Callable[[bytes], int]) -> Iterator[tuple[int, bytes]]:
        """Give (offset, whole rows) for about every `size` bytes.

        `row_end` finds where the last row ends in some text.
        """
        held, wanted = bytearray(), size
        for block in self.blocks(size, start):
            held += block
            if len(held) < wanted:
                continue
            data = bytes(held)
            if end := row_end(data):
                yield start, data[:end]
            elif len(data) > LONGEST_ROW:
                problem = "the row that starts here runs on past 64 MiB."
                raise self.error(start, TextFault(0, problem, "Look for a quotation mark left open."))
            start += end
            held = held[end:]
            wanted = min(max(size, 2 * len(held)), LONGEST_ROW + 1)
        if held:
            yield start, bytes(held)

    def readers(self, spans: Sequence[tuple[int, int]]) -> Iterator[Callable[[], bytes]]:
        """Give a call that reads each (offset, length), and that any thread may make.

        The spans must follow each other.
        """
        if self.seekable:
            for offset, length in spans:
                yield partial(self.file.read, offset, length)
        elif spans:
            blocks = self.blocks(MiB, spans[0][0])
            held = bytearray()
            for _, length in spans:
                while len(held) < length:
                    held += next(blocks)
                yield partial(bytes, held[:length])
                del held[:length]

    def place(self, offset: int, line: int, column: str | None = None) -> str:
        """Name a line of the section at `offset`. Only messages need lines, so only they pay to count them."""
        blocks = self._utf8_blocks(MiB, "replace")
        ended_in_cr = False
        while offset > 0 and (block := next(blocks, None)) is not None:
            line += count_lines(block[:offset])
            if ended_in_cr and block.startswith(b"\n"):  # One CRLF lies in two blocks, and was counted twice.
                line -= 1
            offset -= len(block)
            ended_in_cr = block.endswith(b"\r")
        return f"{self.path}, {self.unit} {line + 1:,}" + (f", column {column}" if column else "")

    def error(self, offset: int, fault: TextFault) -> SourceError:
        return SourceError(f"{self.place(offset, fault.line, fault.column)}: {fault.problem}", fault.advice)


def _is_utf8(line: bytes | bytearray) -> bool:
    try:
        # A long line may have been cut inside a character.
        codecs.getincrementaldecoder("utf-8")().decode(line, final=len(line) < _DETECTOR_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


def last_line_end(data: bytes, stop: int | None = None) -> int:
    """Give the place just past the last line break before `stop`, or 0. A final CR may be half a CRLF, so is none."""
    stop = len(data) if stop is None else stop
    feed = data.rfind(b"\n", 0, stop)
    return max(feed, data.rfind(b"\r", feed + 1, min(stop, len(data) - 1))) + 1


def members_of(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not name.endswith("/") and not is_hidden(name)]


def _inflater(raw: IO[bytes], packing: str, path: str) -> IO[bytes]:
    stream: IO[bytes]
    if packing in _CODEC_MODULES:
        stream = importlib.import_module(_CODEC_MODULES[packing]).open(raw, "rb")
    elif packing == "zip":
        archive = zipfile.ZipFile(raw)
        if len(members := members_of(archive)) != 1:
            raise SourceError(
                f"{path} is a zip archive of {len(members):,} files, not one table.", "Unpack it."
            )
        stream = archive.open(members[0])
    else:
        stream = importlib.import_module("pyarrow").CompressedInputStream(raw, packing)
    return stream
