"""Tells transforms the roles of the features that they will meet, which a batch of arrays does not show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .roles import followers_in
from .spec import Schema

Transform = Callable[[Any, Any], Any]

_SCHEMA_OF_CALLER: ContextVar[Schema | None] = ContextVar("schema_of_caller", default=None)


def schema_of_caller() -> Schema | None:
    """Return the schema of the loader whose user function is running, if that schema has masks or boxes."""
    return _SCHEMA_OF_CALLER.get()


def bound(transforms: Sequence[Transform], schema: Schema | None = None) -> tuple[Transform, ...]:
    """Return the transforms, prepared for batches of this schema. The default is that of the calling loader."""
    if not transforms:
        return ()
    schema = schema or schema_of_caller() or {}
    has_followers = bool(followers_in(schema))
    result = []
    for place, transform in enumerate(transforms):
        if hasattr(transform, "bound_to"):
            transform = transform.bound_to(schema, transforms, place)
        elif has_followers and not getattr(transform, "built_in", False):
            transform = _InSchema(transform, schema)
        result.append(transform)
    return tuple(result)


@dataclass(frozen=True, repr=False)
class _InSchema:
    """Wraps a user's function, so that the built-in transforms which it calls still move masks and boxes."""

    function: Transform
    schema: Schema

    def __repr__(self) -> str:
        return repr(self.function)

    def __call__(self, batch: Any, rng: Any) -> Any:
        token = _SCHEMA_OF_CALLER.set(self.schema)
        try:
            return self.function(batch, rng)
        finally:
            _SCHEMA_OF_CALLER.reset(token)
