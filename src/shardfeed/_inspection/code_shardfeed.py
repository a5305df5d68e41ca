"""A program that reads a dataset with shardfeed. Names and paths enter it only by way of `repr`."""

from __future__ import annotations

import re
from typing import Any

from .._schema.specs import spec_code
from .features import Feature
from .findings import Findings

_BATCH_SIZE = 32


def shardfeed_code(findings: Findings, paths: list[str], options: dict[str, Any]) -> str:
    """`options` are further arguments of `sf.open`."""
    records, features = findings.records, findings.features
    specs = [
        f"{feature.name!r}: {spec_code(feature.spec)},{remark(feature)}"
        for feature in features
        if feature.column is not None and feature.spec != records.schema.get(feature.name)
    ]
    for name, spec in findings.sparse.items():
        # An index outside the sample may be larger, so only the user can give the size then.
        off = "" if findings.sample.complete else "# "
        specs.append(f"{off}{name!r}: {spec_code(spec)},  # Set the true size: this is the least that fits.")
    arguments = [f"{paths[0] if len(paths) == 1 else paths!r},"]
    arguments += ["features={", *(f"    {line}" for line in specs), "},"] if specs else []
    arguments += [f"{name}={value!r}," for name, value in options.items() if value is not None]
    lines = ["import shardfeed as sf", "", "ds = sf.open(", *(f"    {line}" for line in arguments), ")"]
    unreadable = [feature.name for feature in features if feature.column is None]
    if len(unreadable) == len(features) or len(findings.sample.strangers):
        lines += ["# Not all records have features to read, so these are their bytes."]
        return "\n".join([*lines, "for payload in ds.records():", "    print(payload[:100])", "    break"])
    if unreadable:
        lines += [f"unreadable = {unreadable!r}  # `shardfeed inspect` says why."]
        lines += ["ds = ds.select(*(name for name in ds.schema if name not in unreadable))"]
    lines += [
        "print(ds)",
        "",
        f"for batch in ds.loader({_BATCH_SIZE}):  # To train, add shuffle=True, x= and y=.",
        "    for name, column in batch.items():",
        '        print(repr(name), column.dtype, getattr(column, "shape", "ragged"))',
        "    break",
    ]
    return "\n".join(lines)


def remark(feature: Feature) -> str:
    """A comment for the line that reads a feature, where the user has something to check."""
    if feature.holds == "likely raw arrays":
        return "  # A guess: raw bytes do not record their type."
    if feature.images and feature.codec.item.layout == "open" and None in feature.shape[-3:]:
        return "  # Sizes vary, so resize these for a dense batch."
    return ""


def without_query(url: str) -> str:
    """Some stores leave a signature in their paths. A `?` with no `name=` after it is a wildcard."""
    return re.sub(r"\?[\w.%&-]+=.*", "", url)
