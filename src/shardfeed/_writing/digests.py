"""A hash of Python values that is the same in every process: data by its contents, and functions by what they do.

Two equal hashes must mean equal values. The reverse need not hold, and whatever cannot be looked into is `Unknown`.
"""

from __future__ import annotations

import copyreg
import dataclasses
import functools
import hashlib
import importlib
import mmap
import operator
import pickle
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _core
from .._base.units import MiB
from .._dataset.dataset import Dataset, rows_of
from .._dataset.records import Records
from .._schema.rows import Rows
from .._sources.values import as_numpy
from .._storage.local import LocalStore
from .functions import Unknown, class_facts, function_facts, is_library, library_facts, module_facts

_NUMBERS = frozenset({type(None), type(...), bool, int, float, complex, range})
# Data may hold millions of these, so they are not remembered once they are done.
_CONTAINERS = list, tuple, dict, np.ndarray, np.generic
_CHUNK_BYTES, _CHUNK_ITEMS = 16 * MiB, 4096
_FEWEST_PICKLED_ITEMS = 64


def digest_of(value: Any) -> str:
    """Hash any value, or raise `Unknown`."""
    try:
        return _Digester().of(value).hex()
    except Unknown:
        raise
    except Exception as error:  # Reducing an object runs its own code.
        raise Unknown(f"it holds something that cannot be compared ({error})") from error


class _Digester:
    """A walk through one value and all that it holds, which may refer to itself."""

    def __init__(self) -> None:
        # These are keyed by `id`. The values are kept too, so that no id is used again.
        self._seen: dict[int, tuple[object, bytes]] = {}
        self._arrow_buffers: dict[tuple[int, int], tuple[object, bytes]] = {}

    def of(self, value: Any) -> bytes:
        if type(value) is str:
            return _hashed(b"str ", value.encode(errors="surrogatepass"))
        if type(value) is bytes:
            return _hashed(b"bytes ", value)
        if type(value) in _NUMBERS:
            return _hashed(repr(value).encode())
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        # What refers back to this value gets its number.
        self._seen[id(value)] = value, _hashed(b"open %d" % len(self._seen))
        digest = _hashed(type(value).__name__.encode(), *self._contents(value))
        self._seen[id(value)] = value, digest
        if isinstance(value, _CONTAINERS):
            del self._seen[id(value)]
        return digest

    def _contents(self, value: Any) -> Iterable[bytes]:
        """Give the bytes that decide a value, apart from its type."""
        if type(value) in (list, tuple):
            return (self._of_items(value[n : n + _CHUNK_ITEMS]) for n in range(0, len(value), _CHUNK_ITEMS))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
            return self._array_contents(value)
        if isinstance(value, np.number | np.bool_):
            return [_hashed(value.dtype.str.encode(), value.tobytes())]
        if isinstance(value, bytearray | memoryview):
            return [_hashed(value)]
        if _is_instance(value, "pyarrow", "Buffer"):
            # Pickling would copy it, and the many slices of a table may all share it.
            if (place := (value.address, value.size)) not in self._arrow_buffers:
                self._arrow_buffers[place] = value, self.of(np.frombuffer(value, np.uint8))
            return [self._arrow_buffers[place][1]]
        # A stream would repeat all the bytes behind a view of strings for each slice of it.
        if _is_instance(value, "pyarrow", "Table") and "_view" not in str(value.schema.types):
            return [_arrow_stream_digest(value)]
        if _is_instance(value, "polars", "DataFrame"):  # Pickling would copy all of it at once.
            slices = (_hashed(rows.serialize()) for rows in value.iter_slices(_CHUNK_ITEMS))
            return [_hashed(repr(value.schema).encode()), *slices]
        return [self.of(_facts(value))]

    def _of_items(self, items: Any) -> bytes:
        """Hash some items of a list, in the quickest way that their number and types allow."""
        if len(items) < _FEWEST_PICKLED_ITEMS:
            return _hashed(*map(self.of, items))
        if (columns := _as_columns(items)) is not None:
            return _hashed(f"{len(items)} of {type(items[0]).__name__} ".encode(), *map(self.of, columns))
        digest = hashlib.sha256()
        _ItemPickler(digest.update, self.of).dump(items)
        return digest.digest()

    def _array_contents(self, array: Any) -> Iterable[bytes]:
        dtype = array.dtype.str if array.dtype.kind in "iufb" else repr(array.dtype)  # `repr` is slow.
        yield _hashed(f"{dtype} {array.shape} {array.flags.fnc}".encode())
        if (place := _place_in_file(array)) is not None:
            yield self.of(place)
        elif array.dtype.hasobject or array.dtype.kind == "T":
            yield self.of(array.tolist())
        elif array.size:
            rows = np.atleast_1d(np.asarray(array.T if array.flags.fnc else array))
            step = max(_CHUNK_BYTES // max(rows[:1].nbytes, 1), 1)
            for start in range(0, len(rows), step):
                # As for stored shards, a CRC tells a change, and is several times as fast as a hash.
                chunk = np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8)
                yield _core.crc32c(chunk).to_bytes(4)


def _as_columns(items: Any) -> list[Any] | None:
    """Turn records or small arrays that are all alike into a few columns, which are quicker to hash.

    Items that are not alike give None.
    """
    first = items[0]
    if len(set(map(type, items))) > 1:
        return None
    if type(first) is dict and set(map(type, first)) == {str}:
        names = list(first)
        is_alike = all(map(names.__eq__, map(list, items)))
        return [names, *(list(map(operator.itemgetter(name), items)) for name in names)] if is_alike else None
    if type(first) is tuple and first and len(set(map(len, items))) == 1:
        return [list(map(operator.itemgetter(place), items)) for place in range(len(first))]
    if isinstance(first, np.generic) and first.dtype.kind in "iufb":
        return [np.array(items, first.dtype)]
    if type(first) is np.ndarray and first.dtype.kind in "iufb":
        dtype, rank = first.dtype, first.ndim
        is_alike = all(item.dtype == dtype and item.ndim == rank for item in items)
        if is_alike and sum(map(operator.attrgetter("nbytes"), items)) <= _CHUNK_BYTES:
            return list(_core.join_arrays(list(items), dtype, rank))
    return None


class _CrcStream:
    """A file that keeps a hash of the size and the CRC of each write."""

    closed = False

    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: Any) -> None:
        self.digest.update(b"%d %d " % (len(data), _core.crc32c(np.frombuffer(data, np.uint8))))


def _arrow_stream_digest(table: Any) -> bytes:
    """Hash a table as an Arrow stream, which takes its buffers as they are. Pickling makes a dozen objects for each."""
    stream = _CrcStream()
    with importlib.import_module("pyarrow.ipc").new_stream(stream, table.schema) as writer:
        writer.write(table)
    return stream.digest.digest()


class _ItemPickler(pickle.Pickler):
    """A pickler that hashes a long list of plain values or records many times as fast as `_Digester` would.

    Any other object in the list goes to `digest_of`.
    """

    def __init__(self, write: Callable[[bytes], None], digest_of: Callable[[Any], bytes]) -> None:
        super().__init__(types.SimpleNamespace(write=write), protocol=4)
        self.fast = True  # No memo, so that equal values give equal bytes whether or not they are one object.
        self._digest_of = digest_of

    def reducer_override(self, value: Any) -> Any:
        if value is bytes:
            return NotImplemented
        if type(value) is np.ndarray and value.dtype.kind in "iufb" and value.nbytes < _CHUNK_BYTES:
            return bytes, (value.dtype.str, value.shape, value.tobytes())
        return bytes, (self._digest_of(value),)


def _hashed(*contents: Any) -> bytes:
    digest = hashlib.sha256()
    for data in contents:
        digest.update(data)
    return digest.digest()


def _place_in_file(array: Any) -> tuple[object, ...] | None:
    """Give the file and place of a read-only `np.memmap`, which may be far too large to hash.

    Other arrays give None.
    """
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode == "r"):
        return None
    if whole.filename is None or (file := LocalStore().file(str(whole.filename))) is None:
        return None
    return file.identity, whole.offset + array.ctypes.data - whole.ctypes.data, array.strides


def _facts(value: Any) -> Any:
    """Give simpler values that decide this one."""
    if type(value) in (dict, types.MappingProxyType):
        return list(value), list(value.values())
    if isinstance(value, Dataset):
        return _rows_facts(rows_of(value))
    if isinstance(value, types.FunctionType):
        return function_facts(value)
    if isinstance(value, types.ModuleType):
        return module_facts(value)
    if isinstance(value, type):
        return class_facts(value)
    if isinstance(value, types.CodeType):
        # Not its name or its lines, so that a function may move.
        counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
        return (
            value.co_code,
            value.co_exceptiontable,
            value.co_consts,
            value.co_names,
            value.co_varnames,
            counts,
        )
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return value.func
    if callable(value) and hasattr(value, "__wrapped__") and _is_plain_wrapper(value):
        return value.__wrapped__
    if (array := as_numpy(value)) is not value:  # A tensor pickles with its address.
        return array
    return _object_facts(value)


def _is_plain_wrapper(value: object) -> bool:
    return isinstance(value, staticmethod | classmethod) or type(value).__module__ == "functools"


def _rows_facts(rows: Rows) -> tuple[object, ...]:
    kept = (rows.narrowed, rows.foreign) if isinstance(rows, Records) else None
    return rows.identity, dict(rows.class_names), kept, rows.functions


def _object_facts(value: Any) -> Any:
    """Give what pickling would store of an object."""
    kind = type(value)
    if kind.__module__.startswith("shardfeed") and dataclasses.is_dataclass(value):
        # Only the fields count, and not what it has cached.
        return kind, [getattr(value, field.name) for field in dataclasses.fields(value)]
    if kind.__module__.partition(".")[0] in ("zarr", "h5py") or _is_lazy_table(value):
        raise Unknown(f"it holds a {kind.__name__} whose values lie elsewhere")
    reduce = copyreg.dispatch_table.get(kind)
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # It is known by its name alone.
        module = getattr(value, "__module__", None) or kind.__module__
        if not is_library(module):
            raise Unknown(f"{reduced} cannot be looked into")
        return library_facts(module, reduced)
    # The first three are the constructor, its arguments and the state. The next two iterate over the contents.
    return kind, *reduced[:3], *(list(items or ()) for items in reduced[3:5])


def _is_lazy_table(value: object) -> bool:
    return _is_instance(value, "pyarrow.dataset", "Dataset") or _is_instance(value, "polars", "LazyFrame")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Test a value's class without importing the module that has it."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
