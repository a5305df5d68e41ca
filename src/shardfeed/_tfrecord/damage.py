"""Damage to a shard, and how it is told."""

from __future__ import annotations

from typing import NamedTuple

from .._base.errors import CorruptRecordError

PROBLEMS = {
    "header_crc": "its header fails its checksum",
    "payload_crc": "its data fails its checksum",
    "overrun": "it does not end where the index says",
}


class Damage(NamedTuple):
    """One damaged place in a shard. `offset` is that of the record's first byte, counted in inflated bytes."""

    record: int  # Its number in the file, counting each earlier damaged range as the records that it lost.
    offset: int
    problem: str
    lost: int = 1  # This is the least: a range with no readable header may have held more records.

    def describe(self, path: str) -> str:
        return f"{path}, record {self.record} at byte {self.offset}: {self.problem}."

    def error(self, path: str) -> CorruptRecordError:
        advice = (
            "Fetch the file again if you can. Otherwise `shardfeed verify` lists all damage, "
            "`shardfeed repair` saves the intact records, and sf.open(..., on_damage='skip') reads past it."
        )
        return CorruptRecordError(self.describe(path), path, self.record, self.offset, advice)


OTHER_RECORDS = Damage(0, 0, "its records are intact, but are not those that the manifest describes")
