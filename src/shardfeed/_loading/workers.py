"""How a loader and its copies in a DataLoader's worker processes make one pass together.

The workers take turns through the pass's batches, and the DataLoader puts those back in order. Only the loader's
own process knows what the loop has got, so it alone decides where a pass starts, and it alone moves the cursor.

    the loader's process                        each worker
    --------------------                        -----------
    start       ---- a copy of the loader --->
      or, for persistent workers:
    restart     ---- PassEntry.ordered ------>
                <--- PassEntry.restored ------  load_state_dict   (a StatefulDataLoader resumes)
    started
                <--- PassEntry.serving -------  batches           (its first batch)
    got_batch, for each that the loop gets
    ran_out

`quirks/data_loader.py` watches a DataLoader's iterator, and makes the calls on the left.
"""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Mapping
from typing import Any

from .._base.errors import UsageError, whole_number
from .._base.relay import OFFERED_RELAY
from .._order.state import State
from .caller import Caller
from .cursor import Pass
from .feed import Batches, Feed
from .finisher import Convert
from .ledger import Ledger, PassEntry
from .ranks import Worker, current_worker

_UNCOUNTED = (
    "A DataLoader's workers serve it through a dataset of your own, or out of order. Take the state after the "
    "loop has run out, or give the DataLoader loader.torch() with batch_size=None, or use a StatefulDataLoader."
)
_FAILED = "The loop went on after an error in a DataLoader's worker. Resume from a state taken before it."

# A DataLoader does not say which loaders its dataset reads, so all are told of it.
ALL_WORKERS: weakref.WeakSet[Workers] = weakref.WeakSet()


@dataclasses.dataclass
class WorkerPass:
    """A pass of one DataLoader iterator, as the loader's process sees it."""

    name: str  # Of the iterator.
    caller: Caller
    counted: bool  # Each thing that the loop gets is the loader's next batch.
    number: int = 0  # Of the passes that the iterator has made before.
    has_failed: bool = False  # A worker has raised an error, and so serves no more of its turns.
    got: int = 0  # What the DataLoader has given.


class Workers:
    """One loader's end of the protocol. Its methods come in three groups, by where they run."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self._maker = os.getpid()
        self._ledger = Ledger()
        self._followed: dict[str, tuple[State, Pass]] = {}  # By iterator: what workers said, and as a pass.
        self._pass: WorkerPass | None = None  # The last that was started, which is a new worker's own.
        # In a worker:
        self._turn: int | None = None  # The batches that the DataLoader had given when its pass began.
        self._fetcher: weakref.ref[Any] | None = None
        self._was_placed = False
        self._epochs_begun = 0
        ALL_WORKERS.add(self)

    def __getstate__(self) -> dict[str, Any]:
        """Share the ledger with a process that is being started. Any other copy goes its own way."""
        from multiprocessing.context import get_spawning_popen

        ledger = None if get_spawning_popen() is None else self._ledger
        return {**vars(self), "_ledger": ledger, "_followed": {}, "_fetcher": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _ledger=state["_ledger"] or Ledger())
        ALL_WORKERS.add(self)

    # These run in the loader's own process.

    def start(self, worker_pass: WorkerPass) -> None:
        """Note the pass, since a worker is about to be made with a copy of this."""
        self._pass = worker_pass
        self._ledger.folder()  # It is settled now, so that the copies have the same.

    def restart(self, worker_pass: WorkerPass) -> None:
        """Tell persistent workers where their next pass starts."""
        cursor = self.feed.cursor
        self._followed.pop(worker_pass.name, None)
        ordered = cursor.epochs.to_state(cursor.upcoming())
        self._ledger.write(worker_pass.name, PassEntry(worker_pass.number, worker_pass.caller, ordered))

    def started(self, worker_pass: WorkerPass) -> None:
        """Move the loader to where the workers are, if they have been given states."""
        if (restored := self._ledger.read(worker_pass.name).restored) is not None:
            self.feed.cursor.load_state_dict(restored)
            self.feed.cursor.move(self.feed.cursor.place(), resumed=True)

    def got_batch(self, worker_pass: WorkerPass) -> None:
        """Count one more batch that the DataLoader has given to the loop."""
        known = self._followed.get(worker_pass.name) if worker_pass.counted else None
        current = self._follow(worker_pass) if known is None else known[1]
        if current is None or worker_pass.got <= worker_pass.caller.holds_back:
            return
        if worker_pass.has_failed:
            current.refusal = _FAILED
        # Where it is not counted, the step is only a guess, and no state is given.
        if worker_pass.counted or not current.over:
            self.feed.count(current)

    def ran_out(self, worker_pass: WorkerPass) -> None:
        if (current := self._follow(worker_pass)) is not None:
            current.ran_out = True
            current.refusal = ""

    def ended(self, name: str) -> None:
        """Forget an iterator whose workers are gone."""
        self._followed.pop(name, None)
        self._ledger.forget(name)

    def _follow(self, worker_pass: WorkerPass) -> Pass | None:
        """Return the epoch that the workers are serving from this loader, if they are. The cursor goes to a new one."""
        serving = self._ledger.read(worker_pass.name).serving
        if serving is None:
            return None
        said, current = self._followed.get(worker_pass.name, (None, None))
        if said != serving:
            epochs = self.feed.epochs_for(worker_pass.caller)
            training = worker_pass.caller.purpose == "train"
            current = Pass(epochs, epochs.arranged(epochs.from_state(serving), training))
            current.refusal = "" if worker_pass.counted else _UNCOUNTED
            self.feed.follow(current, worker_pass.caller)
            self._followed[worker_pass.name] = serving, current
        return current

    # These run in whichever process holds this copy, and differ in a worker.

    def set_epoch(self, epoch: int, step: int) -> None:
        self.feed.cursor.set_epoch(epoch, step)
        self._was_placed = current_worker() is not None

    def state_dict(self) -> State:
        """Return the state. A worker knows only its own last batch, and adds the DataLoader's count at that one."""
        cursor = self.feed.cursor
        if current_worker() is None:
            return cursor.state_dict()
        if self._turn is None:
            return cursor.epochs.to_state(cursor.upcoming())
        current = cursor.current
        state = cursor.epochs.to_state(current.start.at_step(current.step))
        return {**state, "turn": self._turn + current.step - current.start.step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a state, and in a worker also tell the others of it.

        Of the states that the workers load, the furthest counts. All load before any is asked for a batch.
        """
        cursor = self.feed.cursor
        cursor.load_state_dict(state)
        if current_worker() is not None and self._pass is not None:
            own = cursor.epochs.to_state(cursor.upcoming())
            turn = whole_number("turn", state.get("turn", 0), 0)
            with self._ledger.entry(self._pass.name) as entry:
                if entry.restored is None or (own["epoch"], turn) >= (entry.restored["epoch"], entry.turn):
                    entry.restored, entry.turn = own, turn

    # These run in a worker.

    @property
    def made_here(self) -> bool:
        """Return whether this process made the loader. One that a worker has made knows nothing of the others."""
        return self._maker == os.getpid()

    def batches(self, worker: Worker, fetcher: object, convert: Convert | None, in_turns: bool) -> Batches:
        """Return this worker's batches of an epoch.

        `fetcher` is an object that lasts for one pass of the DataLoader.
        """
        if self._pass is None:
            raise UsageError(
                "This worker was not started by a PyTorch DataLoader that shardfeed knows.",
                "Use num_workers=0: the loader has threads of its own.",
            )
        # A dataset that loops over its loader again within one pass gets the next epoch.
        new_pass = self._fetcher is None or self._fetcher() is not fetcher
        self._fetcher = weakref.ref(fetcher)
        self._begin(self._pass, new_pass)
        return self._turns(self._pass, worker if in_turns else Worker(0, 1), convert, new_pass)

    def _begin(self, worker_pass: WorkerPass, new_pass: bool) -> None:
        """Put this copy's cursor where the pass starts, as far as the other workers have told yet."""
        cursor = self.feed.cursor
        entry = self._ledger.read(worker_pass.name)
        self._turn = 0
        if not new_pass:
            cursor.resumed_at = None
            return
        if entry.ordered is not None:
            caller = Caller(*entry.caller)
            if caller.ranks is not None:  # JSON has made a list of the pair.
                rank, world_size = caller.ranks
                caller = caller._replace(ranks=(rank, world_size))
            worker_pass.number = entry.number
            worker_pass.caller = caller
        if entry.restored is not None:
            cursor.load_state_dict(entry.restored)
            self._turn = entry.turn
        elif entry.ordered is not None and not self._was_placed:
            cursor.load_state_dict(entry.ordered)
        else:
            cursor.move(cursor.upcoming(), resumed=cursor.resumed_at is not None)

    def _turns(
        self, worker_pass: WorkerPass, worker: Worker, convert: Convert | None, new_pass: bool
    ) -> Batches:
        if new_pass:
            self._begin(worker_pass, new_pass)  # Another worker may have loaded a further state since.
        current = self.feed.begin(worker_pass.caller)
        self._was_placed = False
        serving = current.epochs.to_state(current.start)
        with self._ledger.entry(worker_pass.name) as entry:
            is_latest = new_pass or entry.serving is None or entry.serving["epoch"] < serving["epoch"]
            # A worker may still be busy with a pass that the loop has left.
            if is_latest and entry.number == worker_pass.number:
                entry.serving = serving
        self._epochs_begun += 1
        OFFERED_RELAY.set(self._ledger.relay(worker_pass.name, self._epochs_begun, worker.of))
        first = (worker.id - (self._turn or 0)) % worker.of
        yield from self.feed.read(current, convert, first, worker.of)
