"""What a user can say about a delimited file or a workbook."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat, TypeAlias

from numpy.typing import DTypeLike

from ..._base.errors import UsageError, whole_number
from ..._schema.dtypes import DType, as_dtype, is_string
from ..._storage.files import PathLike
from ..._storage.paths import path_list

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " ", "pipe": "|"}

CellValue: TypeAlias = str | bytes | SupportsFloat
# TensorFlow's `record_defaults` wraps each default in a list.
Default: TypeAlias = CellValue | Sequence[CellValue] | None


class CsvOptions:
    """The arguments of `Csv`, checked."""

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        *,
        names: Iterable[str] | None = None,
        header: bool | None = None,
        types: Mapping[str, DTypeLike | None] | Sequence[DTypeLike | None] | None = None,
        defaults: Mapping[str, Default] | Sequence[Default] | None = None,
        missing: str | float | Iterable[str | float] | None = None,
        delimiter: str | None = None,
        decimal: Literal[".", ","] | None = None,
        quote: str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        skip_footer: int | None = None,
        subtotals: Literal["keep"] | None = None,
        sheet: str | Iterable[str] | None = None,
        formulas: Literal["saved"] | None = None,
    ) -> None:
        if header is not None and not isinstance(header, bool):
            raise UsageError(
                f"header must be True or False, not {header!r}. To pass over lines, use skip_rows."
            )
        if decimal not in (None, ".", ","):
            raise UsageError(f"decimal (--decimal) must be '.' or ',', not {decimal!r}.")
        if subtotals not in (None, "keep"):
            raise UsageError(f"subtotals (--subtotals) can only be 'keep', not {subtotals!r}.")
        if formulas not in (None, "saved"):
            raise UsageError(f"formulas (--formulas) can only be 'saved', not {formulas!r}.")
        self.path = path_list(path)
        self.names = None if names is None else _names(names)
        self.header = header
        self.types = {key: _dtype(value) for key, value in _by_column("types", types).items()}
        self.defaults = {key: _default(value) for key, value in _by_column("defaults", defaults).items()}
        marks = missing if isinstance(missing, Iterable) and not isinstance(missing, str) else [missing]
        self.missing = sorted({str(mark).strip(" \t") for mark in marks if mark is not None})
        self.delimiter = _character("delimiter", _DELIMITER_NAMES.get(delimiter or "", delimiter))
        self.decimal = decimal
        self.quote = "" if quote in ("", "none") else _character("quote", quote)
        if self.delimiter == ('"' if self.quote is None else self.quote):
            raise UsageError("delimiter (--delimiter) and quote (--quote) must differ.")
        self.encoding = None if encoding is None else _encoding(encoding)
        self.skip_rows = None if skip_rows is None else whole_number("skip_rows", skip_rows, 0)
        self.skip_footer = None if skip_footer is None else whole_number("skip_footer", skip_footer, 0)
        self.subtotals = subtotals
        self.sheet = None if sheet is None else _sheets(sheet)
        self.formulas = formulas

    @property
    def keeps_subtotals(self) -> bool:
        """Whether rows of subtotals are data. `skip_footer=0` says so too, of every row."""
        return self.subtotals == "keep" or self.skip_footer == 0

    def given(self) -> dict[str, Any]:
        """Give the options that the user has set, apart from the path."""
        return {
            key: value for key, value in vars(self).items() if key != "path" and value not in (None, {}, [])
        }

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self.given().items())
        return f"Csv({self.path[0] if len(self.path) == 1 else self.path!r}{options})"


def _names(names: Iterable[str]) -> list[str]:
    given = [name.strip() for name in names.split(",")] if isinstance(names, str) else list(names)
    if not given or not all(isinstance(name, str) and name for name in given):
        raise UsageError(f"names (--names) must be a list of column names, not {names!r:.200}.")
    if len(set(given)) < len(given):
        raise UsageError(f"names (--names) has {max(given, key=given.count)!r} twice. Each must differ.")
    return [str(name) for name in given]


def _sheets(sheet: str | Iterable[str]) -> list[str]:
    names = [sheet] if isinstance(sheet, str) or not isinstance(sheet, Iterable) else list(sheet)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"sheet (--sheet) must be a sheet's name, or a list of names, not {sheet!r:.200}.")
    return list(dict.fromkeys(names))


def _by_column(option: str, values: Any) -> dict[str | int, Any]:
    """Key an option's values by column name, or by place for a list. None leaves a column alone."""
    if values is None:
        return {}
    if not isinstance(values, Mapping | list | tuple):
        raise UsageError(
            f"{option} (--{option}) must map column names to values, and {values!r:.200} does not."
        )
    pairs = values.items() if isinstance(values, Mapping) else enumerate(values)
    return {
        key: value
        for key, value in pairs
        if value is not None and not (isinstance(value, list) and not value)
    }


def is_column_type(dtype: DType) -> bool:
    """Say whether a cell of text can be read as this type."""
    dates = [f"datetime64[{unit}]" for unit in ("D", "s", "ms", "us", "ns")]
    return is_string(dtype) or dtype.kind in "iufb" or dtype.name in dates


def _dtype(value: Any) -> DType:
    dtype = as_dtype("str" if isinstance(value, str) and value in ("string", "text") else value)
    if not is_column_type(dtype):
        raise UsageError(
            f"A CSV column cannot have the type {dtype}. In types (--types), use an integer or float type, "
            "'bool', 'str', 'bytes', or 'datetime64[D]' with the unit D, s, ms, us or ns."
        )
    return dtype


def _default(value: Any) -> str:
    """Spell a default as a cell would."""
    if isinstance(value, list | tuple):
        if len(value) != 1:
            raise UsageError(f"Each of defaults (--defaults) must be one value, not {value!r:.200}.")
        value = value[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def _character(option: str, value: str | None) -> str | None:
    if value is not None and not (
        isinstance(value, str) and len(value.encode()) == 1 and value not in "\r\n\0"
    ):
        raise UsageError(f"{option} (--{option}) must be one ASCII character, not {value!r}.")
    return value


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, TypeError):
        raise UsageError(f"encoding (--encoding) must be a name such as 'cp1252', not {name!r}.") from None
