"""What `inspect` and `report` say of picture and sound files: sizes, durations and rates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import Array
from .features import Feature
from .text import span

_MOST_LISTED_RATES = 4


def measures(feature: Feature) -> Iterator[tuple[str, str, Array]]:
    """Give, for each thing that is measured, its key, its words, and its value for each file that was looked at."""
    if feature.images:
        yield "height", "height in pixels", feature.images.sizes[:, 0]
        yield "width", "width in pixels", feature.images.sizes[:, 1]
    if feature.sounds and len(feature.sounds.seconds):
        yield "seconds", "duration in seconds", feature.sounds.seconds


def file_figures(feature: Feature) -> dict[str, Any]:
    """Give the least, greatest and mean of each measure, and a sound's rates and channels, for JSON."""
    figures: dict[str, Any] = {}
    for key, _, values in measures(feature):
        figures |= {
            f"min_{key}": values.min().item(),
            f"max_{key}": values.max().item(),
            f"mean_{key}": values.mean().item(),
        }
    if feature.sounds:
        figures |= {
            "rates": np.unique(feature.sounds.rates).tolist(),
            "channels": np.unique(feature.sounds.channels).tolist(),
        }
    return figures


def file_note(feature: Feature) -> str:
    """Sum up a feature's files in a few words, such as "2 to 5 s at 16,000 Hz, 1 channel"."""
    figures = file_figures(feature)
    spans = {key: span(figures[f"min_{key}"], figures[f"max_{key}"]) for key, _, _ in measures(feature)}
    if "height" in spans:
        return f"{spans['height']} high, {spans['width']} wide"
    if "seconds" not in spans:
        return ""
    rates, channels = figures["rates"], figures["channels"]
    listed = (
        " or ".join(f"{rate:,}" for rate in rates)
        if len(rates) <= _MOST_LISTED_RATES
        else span(rates[0], rates[-1])
    )
    noun = "channels" if channels[-1] > 1 else "channel"
    return f"{spans['seconds']} s at {listed} Hz, {span(channels[0], channels[-1])} {noun}"
