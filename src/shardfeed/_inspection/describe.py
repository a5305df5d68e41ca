"""`Dataset.describe`: one pass over all records."""

from __future__ import annotations

from typing import Any

from .._base.errors import whole_number
from .._base.progress import Progress
from .._base.threads import thread_count
from .._base.units import MiB
from .._dataset.records import Records
from .._loading.loader import Loader
from .._loading.options import Options
from .._schema.decode import has_media
from .tally import Tally
from .text import number, plain, value_text

_BATCH_BYTES = 4 * MiB
# Each column of each batch costs some Python, so a wide table is read in fewer batches.
_WIDE_BATCH_BYTES, _WIDE_FEATURES = 16 * MiB, 32
_MOST_BATCH_RECORDS = 1 << 16
# A file's size says little about that of its pixels.
_IMAGE_BATCH_RECORDS = 8


class Description(dict[str, dict[str, Any]]):
    """A dict that prints as a table."""

    def __repr__(self) -> str:
        keys = ("count", "missing", "nan", "min", "max", "mean", "std")
        rows = [["feature", *keys, "distinct", "commonest"]]
        for name, facts in self.items():
            distinct = number(facts["distinct"]) + ("" if facts["exact"] else "+")
            top = ", ".join(f"{value_text(value, 16)} ({count:,})" for value, count in facts["top"][:2])
            rows.append([plain(name), *(number(facts[key]) for key in keys), distinct, top])
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = (
            [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), top] for name, *cells, top in rows
        )
        return "\n".join("  ".join(line).rstrip() for line in lines)


def describe(records: Records, top: int | None) -> Description:
    top = None if top is None else whole_number("top", top, 0)
    batch_bytes = _WIDE_BATCH_BYTES if len(records.schema) > _WIDE_FEATURES else _BATCH_BYTES
    size = max(min(batch_bytes // max(records.record_bytes, 1), _MOST_BATCH_RECORDS), 1)
    if has_media(records.schema):
        size = min(size, _IMAGE_BATCH_RECORDS)
    batches = Loader(records, Options(size, 64 * MiB, threads=min(thread_count(None), 2)), 0, 1)
    tallies = {name: Tally() for name in records.schema}
    with Progress("Describing", len(records)) as progress:
        for start, batch in zip(range(0, len(records), size), batches, strict=True):
            for name, tally in tallies.items():
                tally.add(batch[name])
            progress.advance(min(size, len(records) - start))
    return Description({name: tally.result(top) for name, tally in tallies.items()})
