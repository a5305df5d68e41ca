"""A few whole records for the report, each as a card that has a line for each feature."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .._arrays import BytesArray
from .._base.units import counted
from .encoded import spread_rows
from .features import Feature
from .findings import Findings
from .markup import Markup, paragraph, tag
from .thumbnails import thumbnail
from .values import as_cell

_RECORDS = 4
_MOST_FEATURES = 1000
_FEATURES_WITHOUT_SCROLLING = 40
_WORD_BYTES = 40
_MOST_CHARACTERS = 4000
_MOST_LISTED = 64


def record_cards(findings: Findings) -> Markup:
    """Draw the cards of a few records, spread over the sample from its first to its last."""
    rows = spread_rows(len(findings.sample), _RECORDS)
    style = "records long" if len(findings.features) > _FEATURES_WITHOUT_SCROLLING else "records"
    return tag("div", (_card(findings, row) for row in rows), class_=style)


def _card(findings: Findings, row: int) -> Markup:
    lines = []
    for feature in findings.features[:_MOST_FEATURES]:
        classes = findings.records.class_names.get(feature.name)
        lines.append(tag("tr", tag("th", feature.name), tag("td", _value(feature, row, classes))))
    left_out = len(findings.features) - len(lines)
    note = tag("small", f"and {counted(left_out, 'more feature')}") if left_out else None
    return tag("figure", tag("figcaption", f"#{findings.sample.positions[row]}"), tag("table", lines), note)


def _value(feature: Feature, row: int, classes: Sequence[str] | None) -> object:
    if feature.column is None:
        return "unreadable"
    if feature.shows_pictures and not feature.shows_frames and (picture := thumbnail(feature, row)):
        return tag("div", picture, class_="picture")
    value = feature.column[row]
    if feature.holds != "text":
        return as_cell(value, classes, _MOST_LISTED)
    if isinstance(value, str | bytes):
        return _text(value)
    if not (isinstance(value, BytesArray) and len(value.shape) == 1):
        return as_cell(value, classes, _MOST_LISTED)
    if np.diff(value.offsets).max(initial=0) < _WORD_BYTES:  # Words read better on one line.
        return as_cell(value, classes, _MOST_LISTED)
    more = tag("small", f"and {len(value) - _MOST_LISTED:,} more") if len(value) > _MOST_LISTED else None
    return tag("ol", (tag("li", _text(one)) for one in value[:_MOST_LISTED]), start=0), more


def _text(value: str | bytes) -> list[Markup]:
    """Show text as it was written: with its line breaks, and without quotes."""
    text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
    lines = [paragraph(line) for line in text[:_MOST_CHARACTERS].splitlines()]
    if len(text) > _MOST_CHARACTERS:
        lines.append(tag("small", f"and {counted(len(text) - _MOST_CHARACTERS, 'more character')}"))
    return lines or [tag("small", "empty")]
