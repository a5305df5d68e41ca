"""What the transforms that can be fitted to a dataset share."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .._base.errors import UsageError, no_such_feature
from .._schema.specs import Spec, spec_from_json
from .base import OPTIONAL, EachValue
from .requests import Input, Inputs


@dataclass(frozen=True)
class Fitted(EachValue):
    """The base of the transforms that have a `fit`.

    With `per_feature`, each of the fields that `fit` finds is a list, with an entry for each feature.

    `fit` also notes the features' `specs`, and which are `lists` that can hold several values. A request's plain values
    then get the types that they had in training.
    """

    _: KW_ONLY
    per_feature: bool = field(default=False, metadata=OPTIONAL, repr=False)
    specs: Sequence[Spec | None] = field(default=(), metadata=OPTIONAL, repr=False, compare=False)
    lists: Sequence[str] = field(default=(), metadata=OPTIONAL, repr=False, compare=False)

    _found_by_fit: ClassVar[tuple[str, ...]]

    def _check_options(self) -> None:
        specs = tuple(spec_from_json(spec) if isinstance(spec, dict) else spec for spec in self.specs)
        if len(specs) not in (0, len(self.features)) or not all(isinstance(s, Spec | None) for s in specs):
            raise UsageError(f"specs must hold a spec or None for each feature, not {self.specs!r:.80}.")
        self._set(specs=specs, lists=tuple(self.lists), per_feature=bool(self.per_feature))
        if not self.per_feature:
            return self._check_fitted()
        for name in self._found_by_fit:
            given = getattr(self, name)
            if not (isinstance(given, list | tuple) or np.ndim(given)) or len(given) != len(self.features):
                count = len(self.features)
                raise UsageError(
                    f"With per_feature, {name} needs a list of {count:,} entries, not {given!r:.80}."
                )
        parts = self._parts.values()
        self._set(**{name: tuple(getattr(part, name) for part in parts) for name in self._found_by_fit})

    def _check_fitted(self) -> None:
        """Check the fields as `_check_options` does, for a transform that treats all its features alike."""

    @classmethod
    def _from_fit(
        cls,
        features: str | Iterable[str],
        schema: Mapping[str, Spec],
        longest: Mapping[str, int],
        found: Mapping[str, Sequence[Any]],
        **options: Any,
    ) -> Self:
        """Make the transform from what `fit` has found.

        For each feature, `found` has the fields that were fitted, and `longest` the most values in a row.
        """
        names = list(found)
        per_feature = not isinstance(features, str)
        columns = zip(*found.values(), strict=True) if per_feature else found[names[0]]
        inputs = {name: Input.of(schema[name]) for name in names}
        options |= dict(zip(cls._found_by_fit, columns, strict=True))
        return cls(
            names,
            per_feature=per_feature,
            specs=[None if inputs[name] is None else schema[name] for name in names],
            lists=[name for name, known in inputs.items() if known and known.is_ragged and longest[name] > 1],
            **options,
        )

    def of(self, feature: str) -> Self:
        """Return the transform of one of its features alone.

        For example:

            scale = T.Standardize.fit(train, ["age", "income"])
            scale.of("age").mean
        """
        if feature not in self.features:
            raise no_such_feature(feature, self.features, f"this {type(self).__name__}")
        return self._parts[feature]

    @cached_property
    def _parts(self) -> dict[str, Self]:
        """Return the transform of each feature alone, by name."""
        parts = {}
        for place, name in enumerate(self.features):
            own = {key: getattr(self, key)[place] for key in self._found_by_fit if self.per_feature}
            own |= {"specs": self.specs[place : place + 1], "lists": [name] if name in self.lists else []}
            parts[name] = dataclasses.replace(self, features=name, per_feature=False, **own)
        return parts

    def for_feature(self, name: str) -> Self:
        return self._parts[name] if self.per_feature else self

    @cached_property
    def _inputs(self) -> Inputs:
        specs = zip(self.features, self.specs, strict=False)
        return {name: known for name, spec in specs if spec and (known := Input.of(spec, name in self.lists))}

    @cached_property
    def _filled_inputs(self) -> Inputs:
        return {name: known._replace(is_filled=True) for name, known in self._inputs.items()}

    def input_of(self, name: str, result: Input) -> Input:
        if (known := self._inputs.get(name)) is None:
            return super().input_of(name, result)
        return self._filled_inputs[name] if result.is_filled else known
