"""The arguments of `ImageFolder`, checked."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Literal, SupportsFloat, TypeAlias

from ..._base.errors import UsageError, whole_number
from ..._schema.specs import IMAGE_MODES, Image
from ..._storage.files import PathLike
from ..declared import class_list
from .names import named_as_image

STORES = ("auto", "original", "jpeg", "png", "raw")

ClassLabel: TypeAlias = str | bytes | SupportsFloat  # A class's name or its number.


class ImageOptions:
    """The options of an `ImageFolder`. They stand apart from it so that the code that it calls can import them."""

    def __init__(
        self,
        path: PathLike | Iterable[PathLike | Sequence[PathLike | ClassLabel]] | Mapping[str, ClassLabel],
        size: int | tuple[int, int] | None = None,
        *,
        classes: Iterable[ClassLabel] | Mapping[str, int] | Mapping[str, Sequence[str]] | None = None,
        store: Literal["auto", "original", "jpeg", "png", "raw"] = "auto",
        mode: str | None = None,
        quality: int = 95,
        on_error: Literal["raise", "skip"] = "raise",
        labels: Iterable[ClassLabel] | str | Literal[False] | None = None,
        root: PathLike | None = None,
        masks: PathLike | Iterable[PathLike] | None = None,
        keep_aspect: bool = False,
    ) -> None:
        single = isinstance(path, str | bytes | os.PathLike)
        self.path: Any = os.fsdecode(path) if single else _ordered("path", path)  # type: ignore[arg-type]
        if masks is None and not single and self.path and all(map(_is_pair_of_pictures, self.path)):
            self.path, masks = ([pair[side] for pair in self.path] for side in (0, 1))
        self.masks: str | list[str] | None = None
        if isinstance(masks, str | bytes | os.PathLike):
            self.masks = os.fsdecode(masks)
        elif masks is not None:
            self.masks = list(map(os.fsdecode, _ordered("masks", masks)))
        self.keep_aspect = bool(keep_aspect)
        self.mode = None if mode is None else _choice("mode", mode, IMAGE_MODES)
        self.size = Image(size).size
        self.classes = None if classes is None else _class_names(classes)
        self.store = _choice("store", store, STORES)
        self.quality = whole_number("quality (--quality)", quality, 1)
        self.on_error = _choice("on_error", on_error, ("raise", "skip"))
        plain = labels is None or labels is False or isinstance(labels, str)
        self.labels = labels if plain else _ordered("labels", labels)
        self.root = None if root is None else os.fsdecode(root)
        if self.quality > 100:
            raise UsageError(f"quality (--quality) must be from 1 to 100, not {quality}.")
        if store == "jpeg" and mode in ("RGBA", "stored"):
            advice = f"With {mode}, pass store='png' (--store png)."
            raise UsageError("JPEG has no alpha channel, and only 8 bits.", advice)
        if keep_aspect and (size is None or store == "original"):
            raise UsageError("keep_aspect (--keep-aspect) needs a size, and a store other than 'original'.")
        if labels is False and classes is not None:
            raise UsageError("classes names labels, and labels=False asks for none. Pass only one of them.")

    def __repr__(self) -> str:
        path = repr(self.path) if isinstance(self.path, str) else f"<{len(self.path):,} paths>"
        return f"ImageFolder({path}, size={self.size}, store={self.store!r}, mode={self.mode!r})"


def _is_pair_of_pictures(item: object) -> bool:
    pair = item if isinstance(item, tuple | list) and len(item) == 2 else [None]
    return all(isinstance(path, str | os.PathLike) and named_as_image(os.fsdecode(path)) for path in pair)


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        flag = name.replace("_", "-")
        raise UsageError(f"{name} (--{flag}) must be one of {', '.join(choices)}, not {value!r}.")
    return value


def _ordered(name: str, values: Any) -> list[Any]:
    """Give the values as a list, and refuse a collection whose order or items are not what the user meant."""
    if isinstance(values, Mapping) and name == "path":
        return list(values.items())
    # A table iterates over its column names, and a set in an order that changes from run to run.
    unordered = isinstance(values, Set) and not hasattr(values, "mapping")
    other = isinstance(values, str | Mapping) or hasattr(values, "columns")
    if unordered or other or not isinstance(values, Iterable):
        raise UsageError(f"{name} must be a list, not the {type(values).__name__} {values!r:.80}.")
    return list(values)


def _class_names(classes: Any) -> tuple[str, ...]:
    """Take class names from a list, from another dataset's `class_names`, or from a mapping of names to labels."""
    if isinstance(classes, Mapping):
        if list(classes) == ["label"] and isinstance(classes["label"], Iterable):
            classes = classes["label"]
        elif set(classes.values()) == set(range(len(classes))):
            classes = sorted(classes, key=classes.__getitem__)
        else:
            raise UsageError("A mapping for classes must take names to the labels 0, 1, 2 and so on.")
    return class_list("classes (--classes)", _ordered("classes", classes))
