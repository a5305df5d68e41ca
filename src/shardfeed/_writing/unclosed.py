"""Writers that no `with` block guards. One that is open at exit is committed if the program ended well.

Otherwise its records are not saved, and the program says so and fails. A Writer that the program has dropped
waits for the exit too, since nothing shows why it was dropped, but it makes way for another in its folder.
"""

from __future__ import annotations

import gc
import os
import sys
import weakref
from typing import NamedTuple

from .._base.errors import UsageError, warn
from .ending import ProgramWatch, call_at_exit, exit_with_failure
from .session import WriterSession

_ADVICE = "Call close(), or use `with`."


class _Unclosed(NamedTuple):
    """A Writer that may have been dropped, and the watch on the program that uses it."""

    writer: weakref.ref[object]
    watch: ProgramWatch


_unclosed: dict[WriterSession, _Unclosed] = {}
# A forked child leaves its parent's Writers alone, and so must not even collect them.
_inherited: list[WriterSession] = []


def watch_over(session: WriterSession, writer: object) -> None:
    """Finish the session at exit, unless `stop_watching` comes first."""
    _unclosed[session] = _Unclosed(weakref.ref(writer), ProgramWatch())
    note_caller(session)
    call_at_exit(_finish_all)


def note_caller(session: WriterSession) -> None:
    if (unclosed := _unclosed.get(session)) is not None:
        unclosed.watch.add_caller()


def stop_watching(session: WriterSession) -> None:
    if (unclosed := _unclosed.pop(session, None)) is not None:
        unclosed.watch.stop()


def free_folder(folder: str, part: object = None) -> None:
    """Give up a dropped Writer that is in the way of a new one, or of a conversion."""
    for session, (writer, watch) in list(_unclosed.items()):
        if session.folder == folder and (None in (part, session.part) or part == session.part):
            watch.release_finished_calls()
            gc.collect()
            if writer() is None and session.is_open:
                stop_watching(session)
                session.abandon(UsageError())
                # The program may have forgotten to close it, or may have given it up in order to try again.
                warn(
                    f"An earlier Writer for {session.name} was never closed, so its records are not saved. {_ADVICE}"
                )


def _finish_all() -> None:
    must_fail = False
    for session, (_, watch) in list(_unclosed.items()):
        reason = watch.why_unfinished()
        has_failed = watch.has_failed()
        if session.is_open and (problem := _finish(session, reason)):
            print(
                f"shardfeed: the Writer for {session.name} was never closed, and {problem}", file=sys.stderr
            )
            must_fail |= session.has_records and not has_failed
    for session in list(_unclosed):
        stop_watching(session)
    if must_fail:
        exit_with_failure()


def _finish(session: WriterSession, reason: str | None) -> str | None:
    """Commit the session, unless there is a `reason` not to. Give what went wrong, if anything did."""
    if reason is None and not session.has_records and session.part is None:
        reason = "it has no records"  # It would replace a dataset with nothing.
    try:
        if reason is None:
            session.commit()
            return None
        session.abandon(UsageError())
    except BaseException as error:
        return f"its records could not be saved: {str(error) or repr(error)} {_ADVICE}"
    return f"{reason}, so nothing is saved. {_ADVICE}"


def _leave_to_parent() -> None:
    _inherited.extend(_unclosed)
    for session in _inherited:
        stop_watching(session)


os.register_at_fork(after_in_child=_leave_to_parent)
