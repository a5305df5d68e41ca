"""Which encoding a text is in. charset-normalizer chooses, among the few that it can be trusted to tell apart."""

from __future__ import annotations

import codecs
import itertools
import math
import re
from typing import NamedTuple

_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
# The library's measure of how little some bytes look like text in an encoding.
_DOUBTFUL_MESS, _MOST_MESS = 0.3, 0.5
_WORD = re.compile(rb"[A-Za-z]{0,12}+[\x80-\xff][A-Za-z\x80-\xff]*+(?!\Z)")
_MOST_WORDS = 200
_MARKS = re.escape("«»„“”\u2018\u2019\u2013—…•¡¿\u00a0\u00b4".encode("cp1252"))
# Accented letters, or the signs of units, among plain letters. Or else one character, perhaps repeated.
_WESTERN_WORD = re.compile(r"(?=.*[a-zA-Z])[a-zA-ZÀ-ÿŠŒŽšœžŸµ°²³]+|[a-zA-Z]*(.)\1*[a-zA-Z]*".encode("cp1252"))
# A letter of UTF-8, or four characters in a row that are neither ASCII, punctuation nor all the same.
_NEVER_WESTERN = re.compile(
    rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe0-\xf0](?![%b]{2})[\x80-\xbf]{2}|([^\0-\x7f%b])(?!\1{3})[^\0-\x7f%b]{3}"
    % (_MARKS, _MARKS, _MARKS)
)


class Detected(NamedTuple):
    name: str = "utf-8"  # Also for bytes that fit nothing, whose decoding then fails at the right line.
    marked: bool = False  # By a byte order mark.
    doubtful: bool = False


def detect(block: bytes, first: bool) -> Detected:
    """The encoding of a block that is not plain ASCII. `first` says that it starts its file."""
    from charset_normalizer import from_bytes

    # A table's digits would drown its few accents, so the library is shown those words, as running text.
    lines = itertools.islice(itertools.filterfalse(bytes.isascii, block.splitlines(True)), _MOST_WORDS)
    words = _WORD.findall(b"".join(lines))[:_MOST_WORDS] or [block[-1024:]]
    sample, among = b" xx ".join([*words * 4, b""]), ["utf_8", "cp1252"]
    if first and (block[0] >= 0xFE or block.count(0) * 8 > len(block)):
        sample, among = block[: (block.rfind(b"\n") + 4) & ~3 or None], _WIDE
    matches = from_bytes(sample, cp_isolation=among, threshold=math.inf)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is not None and best.encoding == "cp1252":
        return _as_western(block, words, best.chaos)
    if best is None or not (best.bom or best.chaos < _MOST_MESS):
        return Detected()
    return Detected(codecs.lookup(best.encoding).name, best.bom)


def _as_western(block: bytes, words: list[bytes], mess: float) -> Detected:
    """Nearly all bytes decode as Windows-1252, so it is believed only for words spelled as Western ones are."""
    bare = (re.sub(b"[%b]" % _MARKS, b"", word) for word in words)
    western = [bool(_WESTERN_WORD.fullmatch(word)) for word in bare if not word.isascii()]
    if _NEVER_WESTERN.search(block) or western.count(False) > western.count(True):
        return Detected()
    return Detected("cp1252", doubtful=not all(western) or mess >= _DOUBTFUL_MESS)
