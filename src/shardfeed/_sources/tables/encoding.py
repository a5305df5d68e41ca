"""Which encoding a text is in. charset-normalizer judges, among the few that it can be trusted to tell apart."""

from __future__ import annotations

import codecs
import itertools
import math
import re
from typing import NamedTuple

# The library's measure of how little some bytes look like text in an encoding.
_DOUBTFUL_MESS, _MOST_MESS = 0.3, 0.5
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_WORD = re.compile(rb"[A-Za-z]{0,12}+[\x80-\xff][A-Za-z\x80-\xff]*+(?!\Z)")
_MOST_WORDS = 200


class Detected(NamedTuple):
    name: str = "utf-8"  # Also for bytes that fit nothing, whose decoding then fails at the right line.
    marked: bool = False  # By a byte order mark.
    doubtful: bool = False


def detect(block: bytes, first: bool) -> Detected:
    """The encoding of a block that is not plain ASCII. `first` says that it starts its file."""
    from charset_normalizer import from_bytes

    if first and (block[0] >= 0xFE or block.count(0) * 8 > len(block)):
        sample, among = block[: (block.rfind(b"\n") + 4) & ~3 or None], _WIDE
    else:
        # A table's digits would drown its few accents, so the library is shown those words, as running text.
        lines = itertools.islice(itertools.filterfalse(bytes.isascii, block.splitlines(True)), _MOST_WORDS)
        words = _WORD.findall(b"".join(lines))[:_MOST_WORDS] or [block[-1024:]]
        sample, among = b" xx ".join([*words * 4, b""]), ["utf_8", "cp1252"]
    matches = from_bytes(sample, cp_isolation=among, threshold=math.inf)
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if best is None or not (best.bom or best.chaos < _MOST_MESS):
        return Detected()
    doubtful = best.encoding == "cp1252" and best.chaos >= _DOUBTFUL_MESS
    return Detected(codecs.lookup(best.encoding).name, best.bom, doubtful)
