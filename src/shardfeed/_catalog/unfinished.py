"""The hidden work folder of a dataset that is being written, as readers and writers alike must know it."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from .._base.errors import SourceError, listing
from .._base.stored import load_json
from .._base.threads import run_in_order
from .._storage.files import Store, join
from .manifest import MANIFEST, OWN_FILE, WORK_FOLDER, Manifest

PLAN = "plan.json"  # This note says which conversion has claimed the folder.
COMMIT = "commit.json"  # This note lists the moves that put finished shards in place.
STRAGGLER = "straggler.json"  # This note says that a part closed again after the parts were joined.
STAGING = "new"  # This folder holds the shards that will replace a dataset, or be added to it.
PARTS = "parts"  # This folder holds the shards of independent Writers.
WORK_VERSION = 1  # The plan's note holds it for all the others. Only this version's work is carried on.


def read_note(store: Store, folder: str, name: str) -> dict[str, Any]:
    """Read a note in the work folder. It is empty if there is none, or if a kill left it unreadable."""
    try:
        note = load_json(store.read_whole(join(folder, WORK_FOLDER, name)) or b"{}")
    except ValueError:
        return {}
    if not isinstance(note, dict):
        return {}
    version = note.get("version", WORK_VERSION)
    if version != WORK_VERSION:
        problem = f"The unfinished work in {folder} has format version {version!r:.20}"
        raise SourceError(f"{problem}, and this shardfeed reads up to {WORK_VERSION}.", "Upgrade shardfeed.")
    return note


def part_note(number: int) -> str:
    """Return the name of the note that a part leaves when it has closed."""
    return f"closed-{number:05d}.json"


def missing_parts(store: Store, folder: str, count: int) -> list[int]:
    notes = store.list(join(folder, WORK_FOLDER)) or {}
    return [number for number in range(count) if part_note(number) not in notes]


def finish_commit(store: Store, folder: str) -> bool:
    """Move complete new shards into place, and return whether there were any.

    The caller holds the lock. It is safe to repeat.
    """
    work = join(folder, WORK_FOLDER)
    note = read_note(store, folder, COMMIT)
    if "from" not in note or not all(OWN_FILE.fullmatch(name) for name in note["old"] + note["new"]):
        return False
    if note["old"]:
        store.delete(join(folder, MANIFEST))
    waiting = store.list(work, recursive=True) or {}
    moves = [
        functools.partial(store.move, join(work, place), join(folder, name))
        for place, name in zip(note["from"], note["new"], strict=True)
        if place in waiting
    ]
    list(run_in_order(moves, store.cost.requests))
    for name in set(note["old"]) - set(note["new"]):
        store.delete(join(folder, name))
    store.write_whole(join(folder, MANIFEST), note["manifest"].encode(), durable=True)
    clear_work(store, folder)
    return True


def undo_commit(store: Store, folder: str) -> None:
    """Move back the shards of a commit that removes no old ones. The caller holds the lock. It is safe to repeat."""
    work = join(folder, WORK_FOLDER)
    note = read_note(store, folder, COMMIT)
    arrived = store.list(folder) or {}
    for place, name in zip(note.get("from", ()), note.get("new", ()), strict=True):
        if name in arrived and OWN_FILE.fullmatch(name) and ".." not in place.split("/"):
            store.move(join(folder, name), join(work, place))
    store.delete(join(work, COMMIT))


def clear_work(store: Store, folder: str) -> None:
    """Remove the work folder. The notes go last, so that after a kill the same command knows that it had finished."""
    work = join(folder, WORK_FOLDER)
    names = {name.partition("/")[:2] for name in store.list(work, recursive=True) or ()}
    removals = [
        functools.partial(store.delete_folder if slash else store.delete, join(work, name))
        for name, slash in names
        if name not in (COMMIT, PLAN)
    ]
    list(run_in_order(removals, store.cost.requests))
    store.delete(join(work, COMMIT))
    store.delete_folder(work)


def refuse_unfinished(store: Store, folder: str) -> bool:
    """Refuse a folder that has no manifest because it is unfinished.

    Return True if it has one now, because a commit that was cut short could be finished.
    """
    if read_note(store, folder, COMMIT):
        with contextlib.suppress(SourceError), store.lock(folder):
            return finish_commit(store, folder)
    if store.file(join(folder, WORK_FOLDER, PLAN)) is not None:
        raise unfinished_error(store, folder)
    return False


def refuse_parts_of_two_runs(store: Store, folder: str, manifest: Manifest) -> None:
    """Refuse a dataset if a part closed after the join, as a crashed run's part may have been joined in its place."""
    if not (manifest.parts and manifest.parts.early):
        return
    note = read_note(store, folder, STRAGGLER)
    count = read_note(store, folder, PLAN).get("parts") if note else None
    if not count or read_note(store, folder, COMMIT):
        return
    missing = listing((f"part {number} of {count}" for number in missing_parts(store, folder, count)), 8)
    raise SourceError(
        f"Part {note['part']} of {folder} was written again after the join, so the dataset may mix two runs.",
        f"Wait for {missing}, or run just that again. Writers that share a run= name are never mixed with others.",
    )


def unfinished_error(store: Store, folder: str) -> SourceError:
    start = f"The dataset in {folder} is unfinished:"
    count = read_note(store, folder, PLAN).get("parts")
    if not count:
        problem = f"{start} its conversion is still running, or was interrupted."
        return SourceError(problem, "Wait for it, or run the same command again to finish it.")
    if missing := missing_parts(store, folder, count):
        parts = listing((f"part {number} of {count}" for number in missing), 8)
        return SourceError(
            f"{start} it lacks {parts}.", "Wait for those Writers to close, or run them again."
        )
    return SourceError(f"{start} its parts are not yet joined.", "Wait, or write any one of them again.")
