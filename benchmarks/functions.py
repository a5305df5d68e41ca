"""Converting with a tokeniser in pure Python, in one process and in several, and finding a conversion done."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable

import numpy as np

from .harness import WORK, Contender, in_turn, print_header, print_row, rate

DOCUMENTS, WORDS, BATCH_SIZE = 50_000, 200, 256
FOLDER = WORK / "functions"
_LETTERS = "abcdefghijklmnopqrstuvwxyz"
_PIECES = [*_LETTERS, *(first + second for first in _LETTERS for second in "aeiou")]
_VOCABULARY = {piece: number for number, piece in enumerate(_PIECES)}


def tokenize(batch: dict, rng: object) -> dict:
    return {"tokens": [np.array(_tokens(text), np.int32) for text in batch["text"]]}


def _tokens(text: str) -> list[int]:
    """The longest piece first, as in WordPiece."""
    tokens = []
    for word in re.findall(r"\w+", text):
        start = 0
        while start < len(word):
            stop = len(word)
            while word[start:stop] not in _VOCABULARY:
                stop -= 1
            tokens.append(_VOCABULARY[word[start:stop]])
            start = stop
    return tokens


def texts():
    import shardfeed as sf

    if not (FOLDER / "texts/shardfeed.json").exists():
        rng = np.random.default_rng(0)
        words = np.array(["".join(rng.choice(list(_LETTERS), rng.integers(2, 10))) for _ in range(5000)])
        sf.convert(({"text": " ".join(rng.choice(words, WORDS))} for _ in range(DOCUMENTS)), FOLDER / "texts")
    return sf.open(FOLDER / "texts")


def converting(processes: int, afresh: bool = True) -> Callable[[], int]:
    """Starting the processes is part of each round."""
    import shardfeed as sf

    source, dest = texts(), FOLDER / f"tokens-{processes}"

    def run() -> int:
        if afresh:
            shutil.rmtree(dest, ignore_errors=True)
        return len(sf.convert(source, dest, transform=tokenize, batch_size=BATCH_SIZE, processes=processes))

    return run


def section() -> dict[str, float]:
    texts()
    counts = sorted({1, 2, min(os.cpu_count() or 1, 8)})
    results = in_turn({str(count): Contender("functions.converting", processes=count) for count in counts}, 3)
    print_header("tokenising in Python", ["Processes", "Documents/s", "Times one", "Main process's peak MiB"])
    for name, rounds in results.items():
        speedup = rate(rounds) / rate(results["1"])
        print_row([name, f"{rate(rounds):,.0f}", f"{speedup:.2f}", rounds[-1]["peak"] >> 20])
    manifests = {(FOLDER / f"tokens-{count}/shardfeed.json").read_bytes() for count in counts}
    assert len(manifests) == 1, "The processes gave other bytes."
    (again,) = in_turn({"again": Contender("functions.converting", processes=1, afresh=False)}).values()
    print(f"\nThe same call again takes {1000 * DOCUMENTS / rate(again):.1f} ms.")
    return {name: rate(rounds) for name, rounds in results.items()}
