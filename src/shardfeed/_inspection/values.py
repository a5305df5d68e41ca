"""One record's values as JSON, and as the text of a table's cell."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence

import numpy as np

from .._arrays import BytesArray, RaggedArray, SparseArray
from .._base.magic import format_of
from .._base.units import format_bytes
from .text import class_name

_MOST_CHARACTERS = 200


def as_json(value: object) -> object:
    """Give a whole value in strict JSON: bytes that are not text become base64, and NaN becomes a string."""
    if isinstance(value, SparseArray):
        return {"indices": as_json(value.indices), "values": as_json(value.values), "size": value.size}
    if isinstance(value, np.ndarray) and value.dtype.kind in "iub":
        return value.tolist()
    if isinstance(value, np.ndarray | BytesArray | RaggedArray):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        text = _as_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, np.floating):
        if math.isfinite(value):
            return float(str(value))  # A float32's own shortest digits: 0.1, not 0.10000000149.
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, np.generic) and value.dtype.kind in "iub":
        return value.item()
    return str(value)


def as_cell(value: object, classes: Sequence[str] | None = None, most_listed: int = 6) -> str:
    """Give a value as short text, with at most `most_listed` items of a list."""
    if (name := class_name(value, classes)) is not None:
        return f"{value} ({name})"
    if isinstance(value, SparseArray):
        shown = zip(value.indices[:most_listed], value.values[:most_listed], strict=True)
        return _listed("{}", [f"{index}: {as_cell(item)}" for index, item in shown], len(value.indices))
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.size > most_listed:
        return f"<{value.dtype} {'x'.join(map(str, value.shape))}>"
    if isinstance(value, np.ndarray | BytesArray | RaggedArray):
        return _listed("[]", [as_cell(item, classes) for item in value[:most_listed]], len(value))
    if isinstance(value, bytes):
        if (text := _as_text(value)) is None:
            return f"<{format_of(value) or 'binary'}, {format_bytes(len(value))}>"
        value = text
    return repr(value[:_MOST_CHARACTERS]) if isinstance(value, str) else str(value)


def _listed(brackets: str, items: list[str], count: int) -> str:
    """Put items in brackets. If some are left out, the count comes first, as a narrow column keeps only the start."""
    if count > len(items):
        return f"{count:,}: {brackets[0]}{', '.join(items)}, ...{brackets[1]}"
    return brackets[0] + ", ".join(items) + brackets[1]


def _as_text(value: bytes) -> str | None:
    try:
        return None if b"\0" in value else value.decode()
    except UnicodeDecodeError:
        return None
