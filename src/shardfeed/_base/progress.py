"""A progress bar on standard error, shown only to a person."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any, Self

# Quick work needs no bar, and then does not pay for importing one.
_QUIET_SECONDS = 0.3


def is_watched() -> bool:
    """Whether a person sees standard error, in a terminal or a notebook."""
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


class Progress:
    """A progress bar with the rate and the time left. `advance` may be called from any thread."""

    def __init__(
        self, label: str, total: int | None, unit: str = "records", show: bool | None = None
    ) -> None:
        if show is None:
            show = is_watched()
            self._show_from = time.monotonic() + _QUIET_SECONDS
        else:
            self._show_from = 0.0
        self._show = show
        self._options = {"desc": label, "total": total, "unit": "B" if unit == "bytes" else f" {unit}"}
        self._done = 0
        self._bar: Any = None
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        if not self._show:
            return
        with self._lock:
            self._done += amount
            if self._bar is not None:
                self._bar.update(amount)
            elif time.monotonic() >= self._show_from:
                from tqdm import tqdm

                options: dict[str, Any] = self._options
                self._bar = tqdm(initial=self._done, unit_scale=True, leave=False, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
