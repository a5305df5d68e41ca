"""The `shardfeed` command. Results go to standard output and messages to standard error.

Each command is a module with `SUMMARY`, `EXAMPLE`, `add_arguments(parser)` and `run(args)`.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

from .. import __version__
from .._base.errors import MissingExtraError, ShardfeedError, ShardfeedWarning, UsageError
from .terminal import red, safe_lines, tell, yellow

_COMMANDS = ("convert", "inspect", "head", "report", "verify", "repair", "index", "bench", "cache")
_DESCRIPTION = "Look at data, convert it to TFRecord shards, and check or repair any TFRecords."
_EXAMPLE = "shardfeed convert photos/ data/ --size 150x150\nshardfeed inspect data/"
_EXIT_CODES = "Exit status: 0 is success, 1 is bad data, 2 is bad usage."
_BAD_DATA, _BAD_USAGE = 1, 2
# What a shell reports for a program that the signal ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status. Errors that a user can mend are printed without a traceback."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(list(sys.argv[1:] if argv is None else argv))
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        tell("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return _PIPE_CLOSED
    except (UsageError, MissingExtraError) as error:
        return _fail(str(error), _BAD_USAGE)
    except ShardfeedError as error:
        return _fail(str(error), _BAD_DATA)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        status = _fail(f"{where}{error.strerror or error}.", _BAD_DATA)
        _abandon_output()
        return status


def _run(argv: list[str]) -> int:
    try:
        if not argv or argv[0] not in _COMMANDS:
            _explain(argv)
        command = importlib.import_module(f".{argv[0]}", __name__)
        parser = _parser(f"shardfeed {argv[0]}", command.SUMMARY, command.EXAMPLE)
        command.add_arguments(parser)
        args = parser.parse_intermixed_args(argv[1:])
    except SystemExit as stop:  # That is how argparse ends --help and a mistake.
        return int(stop.code or 0)
    with _plain_warnings():
        return int(command.run(args))


def _explain(argv: list[str]) -> NoReturn:
    """With no command to run, give the version, the list of commands, or the mistake."""
    parser = _parser("shardfeed", _DESCRIPTION, _EXAMPLE)
    parser.add_argument("--version", action="version", version=f"shardfeed {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in _COMMANDS if argv != ["--version"] else ():
        commands.add_parser(name, help=importlib.import_module(f".{name}", __name__).SUMMARY)
    parser.parse_args(argv)
    parser.print_help(sys.stderr)
    raise SystemExit(_BAD_USAGE)


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports a mistake as the commands report theirs."""

    def error(self, message: str) -> NoReturn:
        raise SystemExit(_fail(f"{message}\nSee `{self.prog} --help`.", _BAD_USAGE))


def _parser(program: str, description: str, example: str) -> argparse.ArgumentParser:
    lines = "".join(f"  {line}\n" for line in example.strip().splitlines())
    return _ArgumentParser(
        program,
        description=description,
        epilog=f"example:\n{lines}\n{_EXIT_CODES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # Or a new option would break the scripts that abbreviate an old one.
    )


def _fail(message: str, status: int) -> int:
    tell(f"{red('error:', sys.stderr)} {safe_lines(message)}")
    return status


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print warnings without the file and line that Python would add."""

    def show(message: object, *origin: object, **more: object) -> None:
        tell(f"{yellow('warning:', sys.stderr)} {safe_lines(str(message))}")

    with warnings.catch_warnings():
        warnings.simplefilter("default", ShardfeedWarning)
        warnings.showwarning = show
        yield


def _abandon_output() -> None:
    """Discard what cannot be written. Python flushes again at exit, and would complain of the same closed pipe."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
