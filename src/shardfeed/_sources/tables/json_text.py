"""JSON as lines of one object each, and those lines as Python's values."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from ..._base.errors import SourceError, warn
from ..._base.stored import DEEPEST_JSON
from ..._base.units import KiB, MiB
from ..._storage.files import File
from .formats import JSON_LINES_NAMES, name_suffix
from .json_document import document_rows, holds_rows, is_numbered
from .text import LONGEST_ROW, TextFault, TextFile

JsonValue: TypeAlias = Any

_FORMS = "Write one whole object on each line, or one array of objects."
_TOO_DEEP = f"it is nested more than {DEEPEST_JSON} deep.", "Flatten it, or store the deep part as a string."
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_SPACE = re.compile(r"[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n]*([,\]])")
# Inside one value, a comma would stand between the two.
_SECOND_OBJECT = re.compile(rb"\}[ \t]*[\r\n]\s*\{")
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


def as_json_lines(files: list[File], kept_whole: Collection[str]) -> list[TextFile]:
    """Give each file as lines of one object each. `kept_whole` names the keys that the user takes for features.

    A file that is one object may hold a table. But where several such files share keys, each is a record.
    """
    texts = [_json_text(file, kept_whole) for file in files]
    documents = [text for text in texts if isinstance(text, _JsonDocument)]
    if len(documents) < 2:
        return texts
    first = documents[0].load()
    if not first.keys().isdisjoint(documents[1].load()):
        for document in documents:
            document.among_records = True
        if holds_rows(first) and not is_numbered(first) and not kept_whole:
            warn(
                f"{documents[0].path} is one JSON object among several, and each becomes one record. If tables "
                "are inside them, convert them one at a time, with append=True (--append)."
            )
    return texts


def _json_text(file: File, kept_whole: Collection[str]) -> TextFile:
    """Tell whether a file is JSON Lines, one array or one object, and wrap it to read as lines."""
    text = TextFile(file)
    opening = text.glimpse(4 * KiB).lstrip()[:1]
    if opening == b"[":
        return _JsonArray(text)
    if opening != b"{" or name_suffix(file) in JSON_LINES_NAMES:
        return text
    tail, size = b"", 0
    for block in text.blocks(64 * KiB):
        if _SECOND_OBJECT.search(tail + block):
            return text
        tail, size = block[-KiB:], size + len(block)
        if size > LONGEST_ROW:
            raise SourceError(f"{file.path} is one JSON object, and runs on past 64 MiB.", _FORMS)
    return _JsonDocument(text, kept_whole)


class _JsonDocument(TextFile):
    """One object, with each row that it holds on a line."""

    start, seekable, unit = 0, False, "item"

    def __init__(self, text: TextFile, kept_whole: Collection[str]) -> None:
        self.file, self.path, self._text = text.file, text.path, text
        self._kept_whole = {name.partition("/")[0] for name in kept_whole}
        self.among_records = self._was_read = False

    def load(self) -> dict[str, JsonValue]:
        data = b"".join(self._text.blocks(MiB, self._text.start))
        try:
            refuse_depth(data.translate(_ON_ONE_LINE))
            return _object(data, 0)
        except TextFault as fault:
            raise self._text.error(0, fault) from None

    def _utf8_blocks(self, size: int, errors: str = "strict") -> Iterator[bytes]:
        document = self.load()
        if (self.among_records and not is_numbered(document)) or not self._kept_whole.isdisjoint(document):
            rows = [document]
        else:
            rows = document_rows(document, self.path, quietly=self._was_read)
        self._was_read = True
        data = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
        return (data[start : start + size] for start in range(0, len(data), size))


class _JsonArray(TextFile):
    """One array, with each of its items on a line."""

    start, seekable, unit = 0, False, "item"

    def __init__(self, text: TextFile) -> None:
        self.file, self.path, self._text = text.file, text.path, text

    def _utf8_blocks(self, size: int, errors: str = "strict") -> Iterator[bytes]:
        """Give the items as lines, without holding the whole array.

        `held` is the text that has been read and not yet given. Each round gives its whole items, and then reads
        more. `mark` is what followed the last item: a comma, or the closing bracket that ends the loop.
        """
        blocks = codecs.iterdecode(self._text.blocks(size, self._text.start), "utf-8")
        # Only the end of each item is wanted, so `len` spares the parsing of its numbers.
        decode = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
        held, count = "", 0
        while "[" not in held:
            held += next(blocks)
        held = held.partition("[")[2]
        mark = ","
        ended = False
        while mark == ",":
            at = 0
            items = []
            problem = "a comma or a closing bracket is missing"
            try:
                while mark == ",":
                    start = _SPACE.match(held, at).end()  # type: ignore[union-attr]
                    end = start if held.startswith("]", start) else decode(held, start)[1]
                    if not (after := _AFTER_ITEM.match(held, end)):
                        break
                    if end > start:
                        items.append(held[start:end].replace("\n", " ").replace("\r", " ") + "\n")
                    at, mark = after.end(), after[1]
            except json.JSONDecodeError as error:
                problem = error.msg  # Unless the item goes on in the next block.
            except RecursionError:
                raise SourceError(
                    f"{self.path}, item {count + len(items) + 1:,}: {_TOO_DEEP[0]}", _TOO_DEEP[1]
                ) from None
            held = held[at:]
            count += len(items)
            yield "".join(items).encode()
            if mark == "," and (ended or len(held) > LONGEST_ROW):
                found = "is not JSON, or is cut short" if ended else "is not JSON, or runs on past 64 MiB"
                raise SourceError(f"{self.path}, item {count + 1:,}: this {found} ({problem}).", _FORMS)
            # Doubling keeps the attempts at a long item linear.
            more = [held]
            wanted = min(len(held), LONGEST_ROW - len(held)) + 1
            while wanted > 0 and not ended:
                more.append(next(blocks, ""))
                wanted -= len(more[-1])
                ended = not more[-1]
            held = "".join(more)
        if held.strip() or any(map(str.strip, blocks)):
            raise SourceError(f"{self.path} goes on after the end of its array.", _FORMS)


def refuse_depth(data: bytes) -> None:
    """Refuse lines that are nested so deeply that Arrow's parser would overflow its stack."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    bare = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    marks = np.frombuffer(re.sub(rb'"[^"\n]*"', b"", bare), np.uint8)
    # Only brackets and line breaks are left. Setting the bit 0x20 turns [ and ] into { and }, so one test finds both.
    steps = (marks | 0x20 == ord("{")).view(np.int8) - (marks | 0x20 == ord("}")).view(np.int8)
    if (deep := np.cumsum(steps, dtype=np.int32) > DEEPEST_JSON).any():
        line = int(np.count_nonzero(marks[: deep.argmax()] == ord("\n")))
        # Lines that close too little add up, and are the fault to report.
        for _ in objects(b"\n".join(data.split(b"\n")[:line])):
            pass
        raise TextFault(line, *_TOO_DEEP)


def _unique_keys(pairs: list[tuple[str, JsonValue]]) -> dict[str, JsonValue]:
    value = dict(pairs)
    if len(value) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {twice!r} comes twice in one object.")
    return value


_decode = json.JSONDecoder(object_pairs_hook=_unique_keys).decode


def objects(data: bytes) -> Iterator[tuple[int, dict[str, JsonValue]]]:
    return ((line, _object(raw, line)) for line, raw in enumerate(data.splitlines()) if raw.strip())


def _object(raw: bytes, line: int) -> dict[str, JsonValue]:
    """Parse one object, which starts at `line`."""
    try:
        value = _decode(raw.decode())
        if b"\\ud" in raw.lower():
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg})."
        raise TextFault(line + error.lineno - 1, problem, _FORMS, str(error.colno)) from None
    except UnicodeEncodeError:
        raise TextFault(
            line, "an escape holds half of a surrogate pair, which is no text.", "Fix it."
        ) from None
    except ValueError as error:
        raise TextFault(line, str(error), "Fix it.") from None
    if not isinstance(value, dict):
        raise TextFault(line, f"expected an object, and found {raw.strip().decode()[:40]!r}.", _FORMS)
    return value
