"""From folder names and given labels to label numbers and class names."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from ..._arrays import Array
from ..._base.errors import SourceError, listing, warn

# As spreadsheets, DataFrames and np.savetxt write them. `007` and `+1` are names.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)?(?:[eE][+-][0-9]{1,3})?")
_NO_LABEL = re.compile(r"(?i)#?n/a|<?na>?|nan|null|\\n|\?|#[a-z/0]+[!?]")


def label_text(value: object) -> str | None:
    """Spell a label as text, or give None for a value that cannot be a class."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else None
    return str(value) if isinstance(value, str) and value else None


def _number(name: str) -> Decimal | None:
    plain = unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")
    return Decimal(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else None


def _whole_number(name: str) -> int | None:
    number = _number(name)
    return int(number) if number is not None and abs(number) < 2**63 and number % 1 == 0 else None


def _canonical(name: str) -> str:
    """Spell accents one way, since macOS spells those in file names differently from a keyboard."""
    return unicodedata.normalize("NFC", name)


def _warn_of_typing_errors(names: list[str], where: str) -> None:
    """Warn of classes such as `cat` beside `Cat`, or `N/A`. They may be mistakes, or may be meant."""
    spellings = defaultdict(list)
    for name in names:
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())].append(name)
    advice = "Mend the labels, or confirm the classes with classes= (--classes)."
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        warn(f"{where} has classes that differ only in how they are typed: {listing(alike, 5)}. {advice}")
    if marks := list(filter(_NO_LABEL.fullmatch, names)):
        warn(f"{where} has classes that look like missing labels: {listing(marks, 5)}. {advice}")


class Labels:
    """A label for each row, as they are collected. Folders' names always name classes; other labels may be numbers."""

    def __init__(self, are_names: bool) -> None:
        self._are_names = are_names
        self._codes = array("i")
        self._seen: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._seen)

    @property
    def are_numbers(self) -> bool:
        return not self._are_names and None not in map(_whole_number, self._seen)

    def mention(self, name: str) -> int:
        """Give a name's code, which counts the different names in the order that they came."""
        return self._seen.setdefault(_canonical(name), len(self._seen))

    def share(self, siblings: Iterable[Iterable[str]]) -> None:
        """Take in the classes of each other split that has one of these, so that all splits number them alike."""
        own = set(self._seen)
        for classes in siblings:
            theirs = sorted(map(_canonical, classes))
            if not own.isdisjoint(theirs):
                for name in theirs:
                    self.mention(name)

    def add(self, name: str | None) -> None:
        """Add one row. A name of None gives it the label -1."""
        self._codes.append(-1 if name is None else self.mention(name))

    def resolve(self, classes: tuple[str, ...] | None, where: str) -> tuple[Array, tuple[str, ...] | None]:
        """Give each row's label, and the class names if there are any.

        Without `classes`, labels that are all whole numbers stand for themselves, and any others are numbered in
        sorted order. With `classes`, each label is one of those names, or else a place among them.
        """
        seen, codes = self.names, np.array(self._codes, np.int32)
        whole = [] if self._are_names else list(map(_whole_number, seen))
        numeric = bool(whole) and None not in whole
        if numeric and not (classes and set(seen) <= set(classes)):
            seen = list(map(str, whole))
        if classes is None:
            if numeric:
                return np.array([*whole, -1], np.int64)[codes], None
            # Otherwise one stray cell would turn all the numbers into names, and so renumber them.
            if whole and np.array([_number(name) is not None for name in seen])[codes].mean() >= 0.5:
                odd = [name for name, number in zip(seen, whole, strict=True) if number is None]
                raise SourceError(
                    f"The labels in {where} look like numbers, but these are not whole numbers: "
                    f"{listing(odd, 5)}.",
                    "Mend them, or list all the classes with classes= (--classes).",
                )
            if not self._are_names:
                _warn_of_typing_errors(seen, where)
            digits = all(name.isascii() and name.isdigit() for name in seen)
            classes = tuple(sorted(seen, key=lambda name: (int(name) if digits else 0, name)))
        numbering = {_canonical(name): number for number, name in enumerate(classes)}
        if numeric and None in map(_whole_number, classes) and not set(seen) <= set(classes):
            numbering = {str(number): number for number in range(len(classes))}
        used = np.unique(codes[codes >= 0]).tolist()
        if unknown := [seen[code] for code in used if seen[code] not in numbering]:
            raise SourceError(
                f"{where} has classes that classes= (--classes) does not list: {listing(unknown)}. "
                f"It lists: {listing(classes)}.",
                "Add them to it.",
            )
        return np.array([*(numbering.get(name, -1) for name in seen), -1], np.int64)[codes], classes
