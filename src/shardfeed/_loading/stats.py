"""How long a loader's loops have waited for data."""

from __future__ import annotations

from dataclasses import asdict, dataclass


@dataclass
class Stats:
    batches: int = 0
    wait_seconds: float = 0.0
    total_seconds: float = 0.0

    def as_dict(self) -> dict[str, float]:
        share = self.wait_seconds / self.total_seconds if self.total_seconds else 0.0
        return {**asdict(self), "wait_share": share}
