"""Decodes sound files to samples with libsndfile, and resamples them with libsoxr."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, offsets_of, shaped_rows
from .._base.errors import RowError, require
from .._base.magic import MAGIC_BYTES, SOUNDS, format_of
from .._base.units import GiB
from . import mp3
from .containers import whole_streams
from .samples import CUT_SHORT, BadSound, Sound

_MOST_SAMPLES = GiB // 4
_UNKNOWN_LENGTH = 2**63 - 1
_BLOCK_FRAMES = 1 << 16
# libsndfile moves an integer sample to the top of its int32, by this many bits.
_SHIFTS = {"PCM_S8": 24, "PCM_U8": 24, "PCM_16": 16}
_TOO_LONG = "the sound claims over 1 GiB of samples, which is the limit"
_ADVICE = "To get the bytes undecoded, read it as sf.Fixed('bytes')."


def sound_format(data: bytes) -> str | None:
    """Return "wav", "flac", "ogg" or "mp3" by the file's content, or None for any other."""
    name = format_of(data[:MAGIC_BYTES])
    if name in SOUNDS:
        return name
    return "mp3" if mp3.is_mp3(data) else None


def decode_sounds(
    strings: BytesArray,
    rate: int | None = None,
    channels: int | None = None,
    *,
    resample: bool = True,
    whole: bool = False,
) -> RaggedArray:
    """Decode files to rows of (frames, channels): float32 from -1 to 1, or with `whole` the stored integers as int32.

    All have the `rate`, or without one that of the first. Only a given rate is reached by resampling.
    """
    resample = resample and rate is not None
    sounds = []
    for row, data in enumerate(strings):
        try:
            sound = read_sound(data, whole)
            rate = rate or sound.rate
            if sound.rate != rate and not (resample or whole):
                raise RowError(row, *other_rate(sound.rate, rate))
            sounds.append(_fitted(sound, rate if resample else sound.rate, channels))
        except BadSound as error:
            raise RowError(row, f"{error}.", _ADVICE) from None
    flat = np.concatenate([np.empty(0, "int32" if whole else "float32"), *map(np.ravel, sounds)])
    if channels is None:
        return shaped_rows(flat, np.array([sound.shape for sound in sounds], np.int64).reshape(-1, 2))
    return RaggedArray(flat.reshape(-1, channels), offsets_of(list(map(len, sounds))))


def other_rate(found: int, first: int) -> tuple[str, str]:
    """Return the problem and the advice for a sound whose rate is not that of the first."""
    return (
        f"it has {found:,} samples a second, and the first sound has {first:,}.",
        f"To resample them all to one rate, give the feature a spec such as sf.Audio({first}), in features=.",
    )


def read_sound(data: bytes, whole: bool = False) -> Sound:
    """Decode all of a file, at its own rate. A bad file raises `BadSound`."""
    parts: list[Sound] = []
    for stream in whole_streams(data):
        parts.append(_read_stream(stream, whole, _MOST_SAMPLES - sum(part.samples.size for part in parts)))
    if len({(part.rate, part.samples.shape[1]) for part in parts}) != 1:
        raise BadSound("the file is not one sound, or several in a row with one rate and count of channels")
    if len(parts) == 1:
        return parts[0]
    return Sound(np.concatenate([part.samples for part in parts]), parts[0].rate)


def rate_of(data: bytes) -> int:
    """Return a file's sample rate, from its header alone. A bad file raises `BadSound`."""
    with _opened(data) as file:
        return int(file.samplerate)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    soundfile = require("soundfile", "audio", "Decoding sound")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            # soundfile seeks after each read, which fails at the end of a file of unknown length.
            file.seekable = lambda: False
            yield file
    except soundfile.LibsndfileError as error:
        raise BadSound(f"the sound cannot be decoded: {error.error_string.rstrip('.')}") from None


def _read_stream(data: bytes, whole: bool, most_samples: int) -> Sound:
    with _opened(data) as file:
        rate, subtype = file.samplerate, file.subtype
        # libsndfile does not scale floats that are read as integers.
        exact = whole and subtype.startswith("PCM_")
        samples = _all_frames(file, "int32" if exact else "float32", most_samples // file.channels)
    if exact:
        samples >>= _SHIFTS.get(subtype, 0)
    elif whole:
        samples = np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1).astype(np.int32)
    return Sound(samples, rate)


def _all_frames(file: Any, dtype: str, most_frames: int) -> Array:
    if file.frames == _UNKNOWN_LENGTH:
        blocks = [file.read(_BLOCK_FRAMES, dtype, always_2d=True)]
        while len(blocks[-1]) == _BLOCK_FRAMES:
            if len(blocks) * _BLOCK_FRAMES > most_frames:
                raise BadSound(_TOO_LONG)
            blocks.append(file.read(_BLOCK_FRAMES, dtype, always_2d=True))
        return np.concatenate(blocks)
    if file.frames > most_frames:
        raise BadSound(_TOO_LONG)
    samples: Array = file.read(file.frames, dtype, always_2d=True)
    # An MP3's frames have been counted already, and its length in samples is only an estimate.
    if len(samples) < file.frames and not file.subtype.startswith("MPEG"):
        raise BadSound(CUT_SHORT)
    return samples


def _fitted(sound: Sound, rate: int, channels: int | None) -> Array:
    """Return a sound's samples at this rate, and with this many channels if that is given."""
    channels = channels or sound.samples.shape[1]
    if sound.seconds * max(rate, sound.rate) * channels > _MOST_SAMPLES:
        raise BadSound(_TOO_LONG)
    samples = _mixed(sound.samples, channels)
    if rate != sound.rate:
        samples = require("soxr", "audio", "Resampling sound").resample(samples, sound.rate, rate)
    return samples


def _mixed(samples: Array, channels: int) -> Array:
    if channels == samples.shape[1]:
        return samples
    if samples.shape[1] == 1:
        return samples.repeat(channels, axis=1)
    if channels > 1:
        raise BadSound(f"the sound has {samples.shape[1]} channels, which cannot be mixed into {channels}")
    mean: Array = samples.mean(axis=1, keepdims=True)
    return np.floor(mean).astype(samples.dtype) if samples.dtype.kind == "i" else mean
