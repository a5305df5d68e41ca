"""A program that reads a dataset with shardfeed. Names and paths enter it only by way of `repr`."""

from __future__ import annotations

import re
from typing import Any

from .._schema.specs import Shape, spec_code, stored_keys
from .features import BATCH_SIZE, Feature
from .findings import Findings
from .uses import lists_by_length

SIZE_REMARK = "  # Set the true size: this is the least that fits."
_CROP_SIDE = 224
_LONGEST_PACK = 8192
# Integers are worth packing if they are lists of this mean length, with this share of padding.
_FEWEST_TOKENS, _WASTEFUL = 16, 0.2


def shardfeed_code(findings: Findings, paths: list[str], options: dict[str, Any]) -> str:
    """Write a program that opens `paths` and reads one batch. `options` are further arguments of `sf.open`."""
    records, features = findings.records, findings.features
    specs = [
        f"{feature.name!r}: {spec_code(feature.spec)},{remark(feature)}"
        for feature in features
        if feature.column is not None and feature.spec != records.schema.get(feature.name)
    ]
    for name, spec in findings.sparse.items():
        # An index outside the sample may be larger, so only the user can give the size then.
        off = "" if findings.sample.complete else "# "
        specs.append(f"{off}{name!r}: {spec_code(spec)},{SIZE_REMARK}")
    arguments = [f"{paths[0] if len(paths) == 1 else paths!r},"]
    if specs:
        arguments += ["features={", *(f"    {line}" for line in specs), "},"]
    arguments += [f"{name}={value!r}," for name, value in options.items() if value is not None]
    lines = ["import shardfeed as sf", "", "ds = sf.open(", *(f"    {line}" for line in arguments), ")"]
    unreadable = [feature.name for feature in features if feature.column is None]
    if len(unreadable) == len(features) or len(findings.sample.non_examples):
        lines += ["# Not all records have features to read, so these are their bytes."]
        return "\n".join([*lines, "for payload in ds.records():", "    print(payload[:100])", "    break"])
    if unreadable:
        lines += [f"unreadable = {unreadable!r}  # `shardfeed inspect` says why."]
        lines += ["ds = ds.select(*(name for name in ds.schema if name not in unreadable))"]
    setup, rows, options_code = _loading(findings)
    if options_code:
        lines.insert(1, "from shardfeed import transforms as T")
    lines += [
        "print(ds)",
        "",
        *setup,
        f"for batch in {rows}.loader({BATCH_SIZE}{options_code}):  # To train, add shuffle=True, x= and y=.",
        "    for name, column in batch.items():",
        '        print(repr(name), column.dtype, getattr(column, "shape", "ragged"))',
        "    break",
    ]
    return "\n".join(lines)


def _loading(findings: Findings) -> tuple[list[str], str, str]:
    """Give the lines for a view or transforms that suit the data, what to load, and the loader's other arguments."""
    if findings.episodes:
        view = f"steps = ds.steps({findings.episodes.along!r})"
        return [f"{view}  # A row for each step. windows= adds its neighbours."], "steps", ""
    if steps := _augmentations(findings):
        return ["recipe = [", *(f"    {step}," for step in steps), "]"], "ds", ", transform=recipe"
    sparse = [key for name, spec in findings.sparse.items() for key in stored_keys(name, spec)]
    groups = lists_by_length([feature for feature in findings.features if feature.name not in sparse])
    tokens = [feature for group in groups for feature in group if _holds_tokens(feature)]
    if not tokens:
        return [], "ds", ""
    names = [feature.name for feature in tokens]
    longest = max(tokens, key=lambda f: f.stats["count"])
    # Packing takes lists of one length, and leaves out all else. Names and numbers that are no labels may go.
    needed = {f.name for f in findings.features if f.shape} | {label.name for label in findings.labels}
    if len(groups) > 1 or needed - set(names):
        pad = f"pad = T.Pad({names!r}, mask=True)  # A batch holds records of about one length."
        return [pad], "ds", f", bucket_by={longest.name!r}, transform=pad"
    next_power_of_two = 1 << (longest.stats["max_length"] - 1).bit_length()
    length = min(next_power_of_two, _LONGEST_PACK)
    fits = findings.sample.complete and longest.stats["max_length"] <= length
    view = f"packed = ds.pack({names!r}, {length}{'' if fits else ', split=True'})"
    return [f"{view}  # Several records in each row, and only these features."], "packed", ""


def _holds_tokens(feature: Feature) -> bool:
    is_long = feature.shape == (None,) and feature.lengths.mean() >= _FEWEST_TOKENS
    return is_long and "int" in feature.dtype and (feature.padding_share or 0) >= _WASTEFUL


def _augmentations(findings: Findings) -> list[str]:
    """Suggest transforms for records of one picture, if all their masks and boxes can follow it."""
    pictures = [feature for feature in findings.features if feature.shows_pictures and not feature.is_mask]
    masks = [feature for feature in findings.features if feature.is_mask]
    boxes = findings.boxes
    if len(pictures) != 1 or (boxes and boxes.form == "sizes"):
        return []
    name, size = pictures[0].name, _own_size(pictures[0])
    is_still = pictures[0].shape[2:] in ((1,), (3,), (4,))
    if size is None or not is_still or any(_own_size(mask) != size for mask in masks):
        return []
    followers = f", masks={[mask.name for mask in masks]!r}" if masks else ""
    needs_crop = any(side is None or side > _CROP_SIDE for side in size)
    if boxes and boxes.form == "shares":  # No transform takes these, and only a stretch leaves them true.
        return [f"T.Resize({name!r}, {(_CROP_SIDE, _CROP_SIDE)}{followers})"] if needs_crop else []
    if boxes:
        followers += f", boxes={list(boxes.lists)!r}"
    flip = f"T.RandomFlip({name!r}{followers})"
    if needs_crop:
        return [f"T.RandomResizedCrop({name!r}, {_CROP_SIDE}{followers})", flip]
    return [flip] if followers else []


def _own_size(feature: Feature) -> Shape | None:
    """Give the height and width of its pictures, unless its spec resizes them or leaves them encoded."""
    if feature.images:
        return feature.images.shape[:2] if feature.codec.item.layout == "open" else None
    return feature.shape[-2:] if feature.is_mask and feature.shape[2:] != (1,) else feature.shape[:2]


def remark(feature: Feature) -> str:
    """Give a comment for the line that reads a feature, where the user has something to check."""
    if feature.holds == "likely raw arrays":
        return "  # A guess: raw bytes do not record their type."
    if feature.images and feature.codec.item.layout == "open" and None in feature.shape[-3:]:
        return "  # Sizes vary, so resize these for a dense batch."
    return ""


def without_query(url: str) -> str:
    """Remove a signature, which some stores leave in their paths. A `?` with no `name=` after it is a wildcard."""
    return re.sub(r"\?[\w.%&-]+=.*", "", url)
