"""One page about a dataset. It has no scripts and loads nothing, so it can be mailed or archived."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray
from .._base.errors import listing
from .._base.units import counted, format_bytes
from .._schema.messages import PAYLOAD_SCHEMA
from . import charts
from .encoded import spread_rows
from .features import BATCH_SIZE, Feature
from .files import measures
from .findings import COLUMNS, Findings
from .labels import Label
from .markup import Markup, table, tag
from .record_cards import record_cards
from .tally import real_numbers
from .text import PAGE_LABEL_WIDTH, distinct_text, number, percent, short_values, span
from .thumbnails import thumbnail
from .uses import lists_by_length

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_CLASSES = 20
_MOST_PICTURE_FEATURES = 4
_PICTURES, _PICTURES_WITH_BOXES = 20, 10
_STRIPS, _FRAMES = 3, 8
_MOST_CHARTS = 300
_CHARTED_TEXT_WIDTH, _EXAMPLE_WIDTH = 120, 60  # Longer texts are charted by size, and are no examples.
_MOST_CHARTED_VALUES = 2_000_000
_MOST_LISTED_SHARDS = 8
_MOST_SHARD_BARS = 256


def report_page(findings: Findings) -> str:
    """Give the whole page, as HTML."""
    records = findings.records
    style = Markup(resources.files(__package__).joinpath("report.css").read_text("utf-8"))
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{records.name}: shardfeed report"),
        tag("style", style),
    ]
    body = [
        tag("h1", records.name),
        _totals(findings),
        (tag("p", tag("b", "Warning "), warning, class_="warning") for warning in findings.warnings),
        tag("p", findings.episode_note) if findings.episodes else None,
        _payloads(findings) if records.opaque and records.schema == PAYLOAD_SCHEMA else None,
        _schema(findings) if findings.features else None,
        (_label(findings, label) for label in findings.labels),
        _pictures(findings),
        _section("Sample records", record_cards(findings)) if findings.features else None,
        _lengths(findings),
        _values(findings),
        _shards(findings) if findings.shards else None,
    ]
    page = tag("html", tag("head", head), tag("body", tag("main", body)), lang="en")
    return f"<!DOCTYPE html>\n{page}\n"


def _section(title: Any, *content: Any, note: str = "") -> Markup:
    return tag("section", tag("h2", title, tag("small", note)), content)


def _figure(title: str, chart: Markup, note: str = "") -> Markup:
    return tag("figure", tag("figcaption", tag("b", title), tag("small", note)), chart)


def _totals(findings: Findings) -> Markup:
    totals = {"Records": f"{findings.rows:,}"}
    if findings.source is None:
        totals["Size"] = format_bytes(findings.file_bytes)
        totals |= {"Shards": f"{len(findings.shards):,}", "Compression": findings.compression}
    else:
        totals["Size as shards"] = f"about {format_bytes(findings.data_bytes)}"
    totals["Features"] = f"{len(findings.features):,}"
    return tag("dl", (tag("div", tag("dt", name), tag("dd", value)) for name, value in totals.items()))


def _payloads(findings: Findings) -> Markup:
    note = f"These are not Examples: they look like {findings.records.opaque}."
    lines = (tag("div", line) for line in findings.first_payloads())
    return _section("Records", tag("pre", lines), note=note)


def _schema(findings: Findings) -> Markup:
    rows = table(COLUMNS, (findings.cells(feature, _EXAMPLE_WIDTH) for feature in findings.features))
    return _section("Schema", tag("div", rows, class_="table"), note=findings.basis)


def _label(findings: Findings, label: Label) -> Markup:
    """Draw a label's balance of classes, beside its values along the records."""
    classes = len(label.values)
    figures = []
    height = 170
    coloured = classes <= len(charts.COLOURS)
    if label.has_classes:
        rows = label.class_rows(_MOST_CLASSES, PAGE_LABEL_WIDTH)
        colours = charts.COLOURS if coloured else [charts.COLOURS[0]] * len(rows)
        chart = charts.bars(rows, len(label.codes), colours)
        height = min(max(21 * len(rows) - 22, 90), 400)  # The second chart is about as tall as these bars.
        shown = f"the commonest {len(rows)} of " if len(rows) < classes else ""
        noun = "classes" if classes > 1 else "class"
        figures.append(_figure("Class balance", chart, f"{shown}{classes:,} {noun}"))
    # An excerpt stands for all that it was spread over.
    records = findings.rows if findings.source and findings.source.seekable else len(findings.records)
    places = findings.sample.positions[label.rows] * records // len(findings.records)
    if coloured:
        names = [label.class_text(code, PAGE_LABEL_WIDTH) for code in range(classes)]
        chart = charts.bands(places, label.codes, names, records, height)
    else:
        lowest, highest = (label.class_text(code, PAGE_LABEL_WIDTH) for code in (0, -1))
        chart = charts.dots(places, label.codes, lowest, highest, records, height)
    note = {"sorted": "sorted", "grouped": "partly sorted", None: ""}[label.order]
    figures.append(_figure("Label against position", chart, note))
    return _section("Labels", tag("div", figures, class_="pair"), note=f"in {label.name!r}")


def _pictures(findings: Findings) -> Iterator[Markup]:
    features = sorted((f for f in findings.features if f.shows_pictures), key=lambda f: f.is_mask)
    stills = [feature for feature in features if not feature.is_mask and not feature.shows_frames]
    for feature in features[:_MOST_PICTURE_FEATURES]:
        present = np.flatnonzero(feature.lengths)
        if not len(present):
            continue
        note = f"in {feature.name!r}"
        if feature.is_mask and stills:
            note += f", over {stills[0].name!r}"
            yield _section("Masks", _grid(findings, present, stills[0], feature), note=note)
        elif feature.shows_frames:
            rows = present[spread_rows(len(present), _STRIPS)].tolist()
            yield _section("Sample frames", (_strip(findings, feature, row) for row in rows), note=note)
        else:
            yield _section("Sample images", _grid(findings, present, feature, None), note=note)


def _grid(findings: Findings, present: Array, feature: Feature, mask: Feature | None) -> Markup:
    large = findings.boxes or mask
    labels = findings.labels
    figures = []
    for row in present[spread_rows(len(present), _PICTURES_WITH_BOXES if large else _PICTURES)].tolist():
        picture = thumbnail(feature, row, mask=mask, boxes=findings.boxes, labels=labels)
        codes = dict.fromkeys(labels[0].codes[labels[0].rows == row].tolist() if labels else ())
        caption = ", ".join(labels[0].caption(code) for code in codes)
        figures.append(_framed(picture, caption, tag("small", f"#{findings.sample.positions[row]}")))
    return tag("div", figures, class_="pictures large" if large else "pictures")


def _strip(findings: Findings, feature: Feature, row: int) -> Markup:
    """Draw one record's frames, from its first to its last."""
    count = 0 if feature.first_axis is None else int(feature.first_axis[row])
    frames = (_framed(thumbnail(feature, row, at), tag("small", at)) for at in spread_rows(count, _FRAMES))
    title = f"#{findings.sample.positions[row]}"
    return _figure(title, tag("div", frames, class_="strip"), counted(count, "frame"))


def _framed(picture: Markup | None, *caption: str) -> Markup:
    return tag("figure", tag("div", picture or "unreadable"), tag("figcaption", caption))


def _lengths(findings: Findings) -> Markup | None:
    figures = []
    for group in lists_by_length(findings.features)[:_MOST_CHARTS]:
        lengths, padding = group[0].first_axis, group[0].padding_share
        assert lengths is not None and padding is not None
        chart = charts.histogram(lengths, int(lengths.min()), int(lengths.max()))
        note = f"{percent(padding)} of a shuffled batch of {BATCH_SIZE} would be padding"
        figures.append(_figure(listing((feature.name for feature in group), 2), chart, note))
    return _section("Lengths", tag("div", figures, class_="charts")) if figures else None


def _values(findings: Findings) -> Markup | None:
    filled = [feature for feature in findings.features if feature.stats["count"]]
    figures = list(filter(None, map(_distribution, filled[:_MOST_CHARTS])))
    for feature in filled[:_MOST_CHARTS]:
        for _, words, values in measures(feature):
            if np.ptp(values):
                chart = charts.histogram(values, values.min().item(), values.max().item())
                figures.append(_figure(feature.name, chart, words))
    note = f"The first {_MOST_CHARTS} features." if len(filled) > _MOST_CHARTS else ""
    return _section("Histograms", tag("div", figures, class_="charts"), note=note) if figures else None


def _distribution(feature: Feature) -> Markup | None:
    stats, values = feature.stats, feature.values
    if feature.holds == "text" and (rows := short_values(stats, 5, _CHARTED_TEXT_WIDTH)):
        return _figure(feature.name, charts.bars(rows, stats["count"]), distinct_text(stats))
    if isinstance(values, BytesArray):
        chart = charts.histogram(np.diff(values.offsets), stats["min_bytes"], stats["max_bytes"])
        return _figure(feature.name, chart, "size in bytes")
    if stats["min"] is None or (numbers := real_numbers(values)) is None:
        return None
    if len(numbers) > _MOST_CHARTED_VALUES:
        numbers = numbers[np.random.default_rng(0).integers(len(numbers), size=_MOST_CHARTED_VALUES)]
    note = f"mean {number(stats['mean'])}, deviation {number(stats['std'])}"
    if stats["min"] == stats["max"]:
        return _figure(feature.name, charts.bars([(number(stats["min"]), 1)], 1), "constant")
    return _figure(feature.name, charts.histogram(numbers, stats["min"], stats["max"]), note)


def _shards(findings: Findings) -> Markup:
    shards = findings.shards
    sizes = [shard.file.size for shard in shards]
    note = f"{span(min(sizes), max(sizes), format_bytes)} each"
    if len(shards) <= _MOST_LISTED_SHARDS:
        rows = []
        for shard, size in zip(shards, sizes, strict=True):
            share = size / (findings.file_bytes or 1)
            meter = [tag("meter", value=share), percent(share)]
            rows.append([shard.file.name, f"{shard.records:,}", format_bytes(size), meter])
        content = tag("div", table(["file", "records", "size", "share"], rows), class_="table")
        return _section("Shard sizes", content, note=note if len(shards) > 1 else "")
    if len(shards) > _MOST_SHARD_BARS:
        note += f"; {_MOST_SHARD_BARS} of the {len(shards):,} are drawn"
    drawn = [shards[place] for place in spread_rows(len(shards), _MOST_SHARD_BARS)]
    hints = [f"{s.file.name}: {counted(s.records, 'record')}, {format_bytes(s.file.size)}" for s in drawn]
    heights = [shard.file.size for shard in drawn]
    chart = charts.columns(heights, hints, drawn[0].file.name, drawn[-1].file.name, wide=True)
    return _section("Shard sizes", tag("figure", chart), note=note)
