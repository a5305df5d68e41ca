"""Finds one schema, and one list of classes, for records that were written without sight of each other."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from .._base.errors import SchemaError, listing
from .._schema.codec import AnyCodec, codec_of
from .._schema.roles import follower_in
from .._schema.specs import (
    Audio,
    Boxes,
    Schema,
    Spec,
    VarLen,
    features_line,
    may_be_absent,
    nullable_spec,
    spec_for,
)
from .._schema.specs.media import at_rate, lacks_rate

ClassNames = Mapping[str, tuple[str, ...]]


def reads(spec: Spec, written: Spec | None) -> bool:
    """Whether `spec` rightly reads all that the spec `written` stored. None stands for a feature that is absent."""
    wide = codec_of(spec)
    if written is None:
        return may_be_absent(spec)
    narrow = codec_of(written)
    if spec == written or (isinstance(spec, VarLen) and spec.dtype == written):
        return True
    if isinstance(wide.item.spec, Audio) and isinstance(narrow.item.spec, Audio):
        # A spec with no rate is from before rates were recorded, and opening finds it out.
        return any(map(lacks_rate, (spec, written))) and at_rate(spec, 1) == at_rate(written, 1)
    if (
        isinstance(spec, Boxes)
        and isinstance(written, Boxes)
        and replace(spec, stored=None) != replace(written, stored=None)
    ):
        return False
    if not stored_alike(wide, narrow) or narrow.shape_keys not in ((), wide.shape_keys):
        return False
    if wide.shape is None or narrow.shape is None:
        return bool(narrow.shape_keys) and wide.shape is None
    if wide.shape[:1] != (None,):
        return wide.shape == narrow.shape and wide.shape_keys == narrow.shape_keys and narrow.default is None
    if _always_has_shapes(narrow):
        return len(wide.shape) == len(narrow.shape)
    # The count of values gives a length only where the other dimensions are not empty.
    return wide.shape[1:] in (narrow.shape, narrow.shape[1:]) and 0 not in wide.shape


def stored_alike(one: AnyCodec, other: AnyCodec) -> bool:
    """Whether both are arrays of one type, in one kind of list, so that only their shapes can differ."""
    return one.plain and other.plain and (one.kind, str(one.dtype)) == (other.kind, str(other.dtype))


def _always_has_shapes(codec: AnyCodec) -> bool:
    return bool(codec.shape_keys) and (codec.shape is None or 0 in codec.shape)


def merged_spec(name: str, written: Collection[Spec | None]) -> Spec | None:
    """Return the spec that one Writer would have learnt from all their records, or None if the types differ.

    It may need a key for the shape that some of them lack, which `reads` tells.
    """
    specs = [spec for spec in written if spec is not None]
    for spec in sorted(specs, key=lambda one: follower_in(one) is None):
        if all(reads(spec, other) for other in written):
            return spec
    codecs = [codec_of(spec) for spec in specs]
    first, *others = codecs
    if first.media and not others:
        return VarLen(first.spec)
    shapes = [codec.shape for codec in codecs if codec.shape is not None and stored_alike(first, codec)]
    if len(shapes) < len(codecs) or len(set(map(len, shapes))) > 1:
        return None
    inner = {shape[1:] for shape, codec in zip(shapes, codecs, strict=True) if not _always_has_shapes(codec)}
    # Zeros stand for axes in which rows differ. Each row then has its shape under a key of its own.
    rest = inner.pop() if len(inner) == 1 else (0,) * (len(shapes[0]) - 1)
    key = f"{name}/shape" if 0 in rest or any(codec.shape_keys for codec in codecs) else None
    spec = spec_for(first.dtype, (None, *rest), key) if shapes[0] else nullable_spec(first.dtype)
    # Other people's lists may hold a type that we would store as bytes.
    if codec_of(spec).kind != first.kind:
        spec = VarLen(first.dtype, shape=rest, shape_from=key)
    return first.with_role(spec)


def specs_by_name(schemas: Sequence[Schema]) -> dict[str, list[Spec | None]]:
    """Return the different specs of each feature, with None among them if some schema lacks it."""
    names = dict.fromkeys(name for schema in schemas for name in schema)
    return {name: list(dict.fromkeys(schema.get(name) for schema in schemas)) for name in names}


def readable_together(schemas: Sequence[Schema]) -> Schema:
    """Return the features that one spec reads in all these datasets, or none if the datasets share no feature."""
    written = specs_by_name(schemas)
    if all(None in specs for specs in written.values()):
        return {}
    merged = {name: merged_spec(name, specs) for name, specs in written.items()}
    return {
        name: spec for name, spec in merged.items() if spec and all(reads(spec, s) for s in written[name])
    }


def merged_classes(one: ClassNames, other: ClassNames, where: str) -> ClassNames:
    """Merge the class names of two datasets. A list may only grow at its end, since a label is a place in it."""
    merged = {**one, **other}
    for name in one.keys() & other.keys():
        shorter, merged[name] = sorted((one[name], other[name]), key=len)
        if merged[name][: len(shorter)] != shorter:
            raise SchemaError(
                f"{name!r} in {where} has the classes {listing(one[name])}, and also {listing(other[name])}.",
                "Keep their order, and add new ones at the end.",
            )
    return merged


def expect_fit(existing: Schema, added: Schema, where: str) -> None:
    """Refuse an append that the existing specs cannot read. Programs rely on those, so none changes unasked."""
    for name in {**existing, **added}:
        old, new = existing.get(name), added.get(name)
        if old is None or not reads(old, new):
            raise misfit_error(name, old, new, where)


def misfit_error(name: str, old: Spec | None, new: Spec | None, where: str) -> SchemaError:
    wider = merged_spec(name, [old, new])
    advice = "Store it as before (cast= or features=), or write the new records to another folder."
    if wider is not None and reads(wider, old):
        advice = f"To change the dataset so that it holds both, pass {features_line(name, wider)}."
    return SchemaError(
        f"{name!r} is {old or 'absent'} in {where}, but {new or 'absent'} in what is appended.", advice
    )
