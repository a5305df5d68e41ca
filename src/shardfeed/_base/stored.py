"""Reads stored JSON, which may be damaged or made to mislead."""

from __future__ import annotations

import json
from typing import Any

DEEPEST_JSON = 64


def load_json(text: str | bytes) -> Any:
    """Parse JSON. Any fault raises `ValueError`, and so does nesting deeper than `DEEPEST_JSON`."""
    too_deep = ValueError(f"it is nested more than {DEEPEST_JSON} deep")
    try:
        value = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(DEEPEST_JSON + 1):
        inner = [one.values() if type(one) is dict else one for one in level if type(one) in (dict, list)]
        if not inner:
            return value
        level = [item for items in inner for item in items]
    raise too_deep


def stored_count(name: str, value: object, most: int = 2**62) -> int:
    """Return a stored number if it is whole and from 0 to `most`. Otherwise raise `ValueError`."""
    if type(value) is not int or not 0 <= value <= most:
        raise ValueError(f"{name} is {value!r:.40}, and must be a whole number from 0 to {most:,}")
    return value
