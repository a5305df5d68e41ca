"""One schema for blocks that were written without sight of each other."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._base.errors import SchemaError, listing
from .._schema.specs import Schema, Shape, Spec, VarLen, nullable_spec, shape_keys, spec_for


def common_schema(blocks: Sequence[tuple[Schema, Collection[str]]]) -> Schema:
    """Each block comes with the names that are null in all its rows, which say nothing of their type."""
    schemas = [schema for schema, _ in blocks]
    for schema in schemas:
        if schema.keys() != schemas[0].keys():
            raise SchemaError(
                f"Some blocks have the features {listing(schemas[0])}, and others {listing(schema)}. "
                "Give every block the same columns, with no nulls inside lists."
            )
    common = {}
    for name in schemas[0] if schemas else ():
        specs = list(dict.fromkeys(schema[name] for schema, nulls in blocks if name not in nulls))
        somewhere_null = any(name in nulls for _, nulls in blocks)
        common[name] = _common_spec(name, specs or [schemas[0][name]], somewhere_null)
    return common


def _common_spec(name: str, specs: list[Spec], somewhere_null: bool) -> Spec:
    """It reads what each of `specs` wrote, except that it may need a key for the shape that they lack."""
    shapes = [_row_shape(spec) for spec in specs]
    if len(specs) == 1 and (not somewhere_null or shapes[0][:1] == (None,)):
        return specs[0]
    dtype = vars(specs[0])["dtype"]
    if all(vars(spec)["dtype"] == dtype for spec in specs):
        for shape in shapes:  # A value that may be null is a row of one value or none.
            nullable = spec_for(dtype, (None, *shape)) if shape else nullable_spec(dtype)
            if None not in shape and {*specs} <= {spec_for(dtype, shape), nullable}:
                return nullable
        if len({len(shape) for shape in shapes}) == 1 and shapes[0]:
            if len({shape[1:] for shape in shapes}) == 1 and not any(map(shape_keys, specs)):
                return spec_for(dtype, (None, *shapes[0][1:]))
            return spec_for(dtype, (None, *[1] * (len(shapes[0]) - 1)), f"{name}/shape")
    raise SchemaError(
        f"{name!r} differs between blocks: {listing(map(repr, specs), 4)}. "
        "Give the column one type throughout, for instance in map_batches."
    )


def _row_shape(spec: Spec) -> Shape:
    shape = tuple(vars(spec)["shape"])
    return (None, *shape) if isinstance(spec, VarLen) else shape
