"""What is known of whoever reads a pass. The adapters find it out, and the loader acts on it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .ranks import RankAndSize

# | Purpose  | Order                                  | Moves the loader |
# |----------|----------------------------------------|------------------|
# | loop     | shuffled only with shuffle=True        | yes              |
# | train    | shuffled, unless shuffle=False         | yes              |
# | sample   | shuffled only with shuffle=True        | no               |
# | evaluate | stored, but regrouped by buckets       | no               |
# | predict  | stored, row for row                    | no               |
Purpose = Literal["loop", "train", "sample", "evaluate", "predict"]


class Caller(NamedTuple):
    """Whoever reads a pass. The default is a plain loop.

    It holds only plain values, so that it can be sent to workers.
    """

    purpose: Purpose = "loop"
    holds_back: int = 0  # The batches that it takes before the loop gets the first.
    epoch: int = 0  # A trainer's own count, for a loader that was made anew and given no state.
    shares_out: bool = False  # It divides what it reads among ranks itself.
    unknown_trainer: str = ""  # The name and version of one whose purpose cannot be told.
    # The rest are about passes that do not move the loader.
    ranks: RankAndSize | None = None  # In place of the loader's own. (0, 1) is every record.
    equal_steps: bool = True
    knows_length: bool = False  # It has asked for the loader's own length, and cannot be told another.
    resumable: bool = False  # If the pass is the same as a loop's, it counts as one, so that states work.

    @property
    def evaluates(self) -> bool:
        return self.purpose not in ("loop", "train")
