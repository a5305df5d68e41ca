"""The errors and the warning that users meet, and the wording that they share."""

from __future__ import annotations

import importlib
import inspect
import os
import warnings
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import Any

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ShardfeedError(Exception):
    """The base of every error that shardfeed raises about data, files or their use.

    `problem` says where and what, and `advice` what to do. The message is the two together.

        try:
            ds = sf.open("data/")
        except sf.ShardfeedError as error:
            print(error.problem)
    """

    __module__ = "shardfeed"

    def __init__(self, problem: str = "", advice: str = "") -> None:
        super().__init__(f"{problem} {advice}" if advice else problem)
        self.problem, self.advice = problem, advice


class SchemaError(ShardfeedError):
    """A feature is missing, or is not what its spec says.

    try:
        sf.open("data/").select("lable")
    except sf.SchemaError as error:
        print(error)  # It lists the features, and suggests 'label'.
    """

    __module__ = "shardfeed"


class SourceError(ShardfeedError):
    """A path or source cannot be found, read, understood or written to.

    try:
        ds = sf.open("data/")
    except sf.SourceError:
        ds = sf.convert("train.csv", "data/")
    """

    __module__ = "shardfeed"


class CorruptRecordError(ShardfeedError):
    """A record is damaged.

    `record` counts from 0 in the file at `path`. `offset` is that of the record's first byte; in a
    compressed file it counts inflated bytes.

        try:
            batches = list(ds.loader(256))
        except sf.CorruptRecordError as error:
            print(error.path, error.record, error.offset)
    """

    __module__ = "shardfeed"

    def __init__(self, message: str, path: str, record: int, offset: int, advice: str = "") -> None:
        super().__init__(message, advice)
        self.path = path
        self.record = record
        self.offset = offset

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.problem, self.path, self.record, self.offset, self.advice)


class ShardfeedWarning(UserWarning):
    """Something will be slow, was skipped as you asked, or was read in the likelier of two ways.

    To make each of these an error:

        warnings.simplefilter("error", sf.ShardfeedWarning)
    """

    __module__ = "shardfeed"


class UsageError(ShardfeedError, ValueError):
    """An argument is wrong, whatever the data holds. The command line exits with 2."""


class MissingExtraError(ShardfeedError, ImportError):
    """An optional package is needed."""


class RowError(Exception):
    """A fault in one row of a column. Whoever knows where that row came from turns it into a user's error."""

    def __init__(self, row: int, problem: str, advice: str = "") -> None:
        super().__init__(row, problem, advice)
        self.row, self.problem, self.advice = row, problem, advice


class FeatureError(RowError):
    """A `RowError` that also names its feature."""

    def __init__(self, name: str, row: int, problem: str, advice: str = "") -> None:
        super().__init__(row, problem, advice)
        self.name = name


def warn(message: str) -> None:
    """Warn, pointing at the user's line rather than at ours."""
    level = 1
    frame: FrameType | None = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ShardfeedWarning, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs the package {module.partition('.')[0]!r}.",
            f"Install it with: pip install 'shardfeed[{extra}]'",
        ) from error


def whole_number(name: str, value: Any, minimum: int) -> int:
    """Check an integer argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_function(owner: str, function: object, *parameters: str) -> None:
    """Check an argument that will be called with these parameters, so that it fails here and not on a thread."""
    expected = f"{owner} takes a function of ({', '.join(parameters)})"
    if not callable(function):
        raise UsageError(f"{expected}, not {function!r:.80}.")
    try:
        # A decorator may supply parameters, so the wrapper's own signature is the one that counts.
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # Compiled functions need not tell theirs.
    try:
        signature.bind(*parameters)
    except TypeError:
        name = getattr(function, "__name__", type(function).__name__)
        raise UsageError(
            f"{expected}, but {name} takes ({', '.join(signature.parameters)}).",
            "Give it those parameters, and defaults for any others.",
        ) from None


def listing(items: Iterable[str], most: int = 20) -> str:
    """Join names for a message, without letting a wide table flood it."""
    names = [name if name.isprintable() else repr(name) for name in items]
    if not names:
        return "none"
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def no_such_feature(name: str, known: Iterable[str], where: str) -> SchemaError:
    """Return the error for a name that is not among `known`, with the closest name as a hint."""
    import difflib

    names = list(known)
    close = [other for other in names if other.lower() == name.lower()]
    close += [other for other in names if other.split("/")[-1] == name.split("/")[-1]]
    close += difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return SchemaError(f"No feature {name!r} in {where}. It has: {listing(names)}.{hint}")
