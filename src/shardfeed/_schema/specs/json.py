"""`Json`: any JSON value, kept whole as text."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from ..._arrays import Array, BytesArray, Column
from ..._base.errors import RowError
from ..._base.stored import DEEPEST_JSON, load_json
from ..codec import Codec
from ..lists import Lists
from ..spec import Spec
from .plain import expect_length


class Json(Spec):
    """Any JSON value, stored as its text and read back as Python's objects. An absent one is None.

    A batch holds a NumPy array of objects, with one for each record.

        ds = sf.convert("chats.jsonl", "data/", features={"tools": sf.Json()})
    """


class JsonCodec(Codec[Json], of=Json):
    """Parses JSON as text, and decodes that into Python objects."""

    is_item = True
    is_json = True
    dtype = str
    default = "null"

    def build(self, lists: Lists, *others: Lists) -> Column:
        expect_length(self, lists, may_be_absent=True)
        return lists.dense(lists.typed(str), (), self.default)

    def decode(self, strings: BytesArray) -> Array:
        values = np.empty(len(strings), object)
        for row, text in enumerate(strings.tolist()):
            try:
                values[row] = load_json(text)
            except ValueError as error:
                advice = "To get the text as it is, read it as sf.Fixed('str')."
                raise RowError(row, f"it is not JSON ({error}).", advice) from None
        return values


def json_of(value: Any) -> str:
    """Return the JSON that reads back as this value, with lists for tuples and arrays, or raise `ValueError`."""
    return json.dumps(_plain(value, 0), ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any, depth: int) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if not isinstance(value, dict | list | tuple):
        raise ValueError(f"it holds a {type(value).__name__}, which JSON cannot")
    if depth >= DEEPEST_JSON:
        raise ValueError(f"it is nested more than {DEEPEST_JSON} deep")
    if not isinstance(value, dict):
        return [_plain(item, depth + 1) for item in value]
    if odd := [key for key in value if not isinstance(key, str)]:
        raise ValueError(f"it has the key {odd[0]!r:.40}, and JSON's keys are text")
    return {key: _plain(item, depth + 1) for key, item in value.items()}
