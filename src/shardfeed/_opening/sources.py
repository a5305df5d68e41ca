"""Opening what is no TFRecords."""

from __future__ import annotations

from .._dataset.dataset import Dataset
from .._dataset.in_place import InPlace
from .._sources.base import SourceContext
from .._writing.convert import checked_select
from .._writing.recognize import recognize


def open_source(given, features, select, split, storage_options, opener, cache) -> Dataset:
    context = SourceContext(storage_options, 2, None, checked_select(select), split)
    source = recognize(given, context)
    return Dataset(InPlace(source.name, source.placed(), source.schema))
