"""A program that reads a dataset with shardfeed. Names and paths enter it only by way of `repr`."""

from __future__ import annotations

import re
from typing import Any

from .._schema.specs import spec_code, stored_keys
from .boxes import Boxes
from .features import Feature
from .findings import Findings
from .uses import BATCH_SIZE, find_tokens

_LONGEST_PACK = 8192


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
    setup, loader = _loading(findings)
    if "transform=" in loader:
        lines.insert(1, "from shardfeed import transforms as T")
    lines += [
        "print(ds)",
        "",
        *setup,
        f"for batch in {loader}:  # To train, add {'shuffle=True, ' * ('shuffle' not in loader)}x= and y=.",
        "    for name, column in batch.items():",
        '        print(repr(name), column.dtype, getattr(column, "shape", "ragged"))',
        "    break",
    ]
    return "\n".join(lines)


def _loading(findings: Findings) -> tuple[list[str], str]:
    """The view or the recipe that suits the data, and the call that makes its loader."""
    features = [feature for feature in findings.features if feature.column is not None]
    if findings.episodes:
        view = f"steps = ds.steps({findings.episodes.along!r})  # A row for each step. windows= adds its neighbours."
        return [view], f"steps.loader({BATCH_SIZE})"
    if recipe := _recipe(features, findings.boxes):
        return [
            "recipe = [",
            *(f"    {step}," for step in recipe),
            "]",
        ], f"ds.loader({BATCH_SIZE}, transform=recipe)"
    sparse = [key for name, spec in findings.sparse.items() for key in stored_keys(name, spec)]
    if tokens := find_tokens(features, sparse):
        names = [feature.name for feature in tokens]
        if any(label.name not in names for label in findings.labels):  # Packing would leave it out.
            return [], f"ds.loader({BATCH_SIZE}, shuffle=True, bucket_by={names[0]!r})"
        length = min(1 << (int(tokens[0].lengths.max()) - 1).bit_length(), _LONGEST_PACK)
        fits = findings.sample.complete and tokens[0].lengths.max() <= length
        view = f"packed = ds.pack({names!r}, {length}{'' if fits else ', split=True'})  # Several records in each row."
        return [view], f"packed.loader({BATCH_SIZE})"
    return [], f"ds.loader({BATCH_SIZE})"


def _recipe(features: list[Feature], boxes: Boxes) -> list[str]:
    """For pictures that vary in size, and so need one to make a dense batch."""
    picture = next((f for f in features if f.images and f.codec.media == "picture" and not f.is_mask), None)
    if (
        picture is None
        or picture.codec.layout != "open"
        or None not in picture.shape[:2]
        or boxes.form == "sizes"
    ):
        return []
    masks = [feature.name for feature in features if feature.is_mask]
    followers = f", masks={masks!r}" if masks else ""
    if boxes.form == "shares":  # No transform takes these, and only a stretch leaves them true.
        return [f"T.Resize({picture.name!r}, (224, 224){followers})"]
    followers += f", boxes={boxes.keys!r}" if boxes.keys else ""
    return [
        f"T.RandomResizedCrop({picture.name!r}, 224{followers})",
        f"T.RandomFlip({picture.name!r}{followers})",
    ]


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
