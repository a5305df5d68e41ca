"""`Dataset.map`: the same rows, with features that a user's function computes as they are read."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .._arrays import Batch, Column, column_bytes
from .._arrays.checksum import column_checksum
from .._base.errors import SchemaError, UsageError, check_function, listing
from .._order.selection import Span
from .._schema.codec import codec_of
from .._schema.computed import ComputedForm, computed_spec
from .._schema.rows import Footprint, Rows, Sliceable
from .._schema.spec import Schema
from .blends import redrawn
from .remaking import candidates
from .views import Forwarded, pick

Function = Callable[[Any], Mapping[str, Any]]

_SAMPLE_ROWS = 8


class Mapped(Forwarded):
    """Rows with the features that a user's function computes.

    `function` gets the features `inputs`, decoded. One call on a few rows tells what it gives.

    The features that it leaves alone stay as the base parses them, so pictures stay encoded.
    """

    def __init__(self, base: Rows, function: Function, inputs: Sequence[str]) -> None:
        super().__init__("mapped", [base], len(base))
        self._function = function
        self._inputs = list(inputs)
        self._features_of_base = list(base.schema)
        self.settings = self._inputs
        ids = np.unique(np.linspace(0, len(base) - 1, _SAMPLE_ROWS, dtype=np.int64))
        given = base.select(inputs).read(ids)
        checksums = {name: column_checksum(column) for name, column in given.items()}
        results = self._call(given, len(ids))
        self._result_names = set(results)
        handed_back = [
            name
            for name, column in given.items()
            if results.get(name) is column and column_checksum(column) == checksums[name]
        ]
        # A function that returns its whole batch must not turn each picture's file into pixels.
        self._files = [name for name in handed_back if codec_of(base.schema[name]).item.media]
        self._forms: dict[str, ComputedForm] = {}
        made: Schema = {}
        for name in (name for name in results if name not in self._files):
            with self._naming(name):
                self._forms[name] = form = ComputedForm.of(results[name])
            is_same = name in handed_back and not codec_of(base.schema[name]).item.is_encoded
            made[name] = base.schema[name] if is_same else computed_spec(name, form, base.schema.get(name))
        self.schema = base.schema | made
        self.class_names = {
            name: classes
            for name, classes in base.class_names.items()
            if name in handed_back or name not in made
        }
        columns = [*given.values(), *self._columns(results).values()]
        self._row_bytes = sum(map(column_bytes, columns)) // len(ids)

    @property
    def fingerprint(self) -> str:
        return self.base.fingerprint

    @property
    def functions(self) -> tuple[object, ...]:
        return (*self.base.functions, self._function)

    @property
    def untouched(self) -> list[str]:
        """Return the features that are the base's own."""
        return [name for name in self.schema if name not in self._forms]

    @functools.cached_property
    def footprint(self) -> Footprint:
        base = self.base.footprint
        return base._replace(parsed_row_bytes=base.parsed_row_bytes + self._row_bytes)

    def over(self, base: Rows) -> Self:
        """Return the same function, over other rows that have its base's features."""
        view: Self = self._over([base])
        view._size = len(base)
        view._all_bases = view.bases
        view.corrected = base.corrected
        return view

    def earlier(self) -> Iterator[Rows]:
        return map(self.over, self.base.earlier())

    def select(self, names: Iterable[str]) -> Rows:  # type: ignore[override]
        """Keep only these features. If the function makes none of them, it is no longer called."""
        names = self.known(names)
        return self.base.select(names) if self._forms.keys().isdisjoint(names) else super().select(names)

    def _bases_for(self, names: list[str]) -> Sequence[Rows]:
        return [self.base.select([*self._inputs, *(name for name in names if name not in self._forms)])]

    def parse(self, fetched: Sliceable) -> Batch:
        parsed = self.base.parse(fetched)
        untouched = self.untouched
        given = self.base.decode({name: parsed[name] for name in self._inputs})
        # The function may change what it is given, which must not show in a feature that it does not return.
        given |= {name: copy.deepcopy(given[name]) for name in untouched if given.get(name) is parsed[name]}
        checksums = {name: column_checksum(given[name]) for name in self._files}
        results = self._call(given, len(fetched))
        if results.keys() != self._result_names:
            raise SchemaError(
                f"The function of map gave {listing(results)} for some rows of {self.name}, and "
                f"{listing(sorted(self._result_names))} for others.",
                "Return the same features every time.",
            )
        for name, checksum in checksums.items():
            if column_checksum(results[name]) != checksum:
                raise SchemaError(
                    f"The function of map changed {name!r} in some rows of {self.name}, and handed it back "
                    "untouched for others.",
                    "Return a copy of it every time.",
                )
        parsed |= self._columns(results)
        return {name: parsed[name] for name in self.schema}

    def _call(self, given: Batch, rows: int) -> Mapping[str, Any]:
        """Call the function, and check that it gives a dict with `rows` values of each feature."""
        try:
            results = self._function(dict(given))
        except KeyError as error:
            if (name := next(iter(error.args), None)) in given or name not in self._features_of_base:
                raise
            advice = f"Name it too: ds.map(fn, {', '.join(map(repr, [*self._inputs, name]))})."
            raise UsageError(f"The function of map uses {name!r}, which was not read.", advice) from None
        if (
            not isinstance(results, Mapping)
            or not results
            or not all(isinstance(key, str) for key in results)
        ):
            raise SchemaError(
                f"The function of map must return a dict of features, and it returned {results!r:.80}.",
                "Return the new features by name, as in {'area': batch['width'] * batch['height']}.",
            )
        for name, values in results.items():
            if (count := _rows_in(values)) != rows:
                found = f"{values!r:.40}" if count is None else f"{count:,} rows"
                raise SchemaError(
                    f"The function of map gave {found} as {name!r}, for {rows:,} rows of {self.name}.",
                    "It gets a batch, and must give a value for each row. To drop rows, use ds.filter. To add "
                    "rows, use sf.convert's transform=.",
                )
        return results

    def _columns(self, results: Mapping[str, Any]) -> Batch:
        columns: dict[str, Column] = {}
        for name in filter(self.schema.__contains__, self._forms):
            with self._naming(name):
                columns[name] = self._forms[name].column(results[name])
        return columns

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except SchemaError as error:
            problem = f"The function of map gave {name!r} for {self.name}, but {error.problem}"
            raise SchemaError(problem, error.advice) from None


def _rows_in(values: Any) -> int | None:
    """Return how many rows a function's result has, or None if it is no column."""
    if isinstance(values, str | bytes | Mapping):
        return None
    shape = getattr(values, "shape", None)
    if isinstance(shape, tuple):
        return int(shape[0]) if shape else None
    return len(values) if hasattr(values, "__len__") else None


def map_rows(rows: Rows, function: Function, names: Sequence[str]) -> Rows:
    """Return the rows with what `function` computes.

    A blend's datasets are mapped, and blended again, so that it goes on redrawing.
    """
    check_function("map", function, "batch")
    if not len(rows):
        raise SchemaError(
            f"{rows.name} has no records, so nothing shows what the function of map gives.",
            "Call map before the slice or filter that left none.",
        )
    mapped = Mapped(candidates(rows), function, rows.known(names) or list(rows.schema))
    if (blend := redrawn(rows)) is None:
        return mapped
    spans = (Span(range(*ends)) for ends in itertools.pairwise(blend.starts))
    components = [
        component._replace(source=pick(mapped, span))
        for component, span in zip(blend.components, spans, strict=True)
    ]
    remade = blend.remade(components, has_same_features=False)
    assert remade is not None
    return remade
