"""From encoded sound to samples, by libsndfile and libsoxr."""

from __future__ import annotations

import io

import numpy as np

from .._arrays import Array, BytesArray, RaggedArray, offsets_of, shaped_rows
from .._base.errors import RowError, require, warn
from .._base.units import GiB

_MOST_SAMPLES = GiB // 4
_ADVICE = "To get the bytes undecoded, read it as sf.Fixed('bytes')."


def decode_sounds(
    strings: BytesArray, rate: int | None = None, channels: int | None = None, whole: bool = False
) -> RaggedArray:
    """Rows of (frames, channels): float32 from -1 to 1, or with `whole` the stored integers as int32."""
    sounds, rates = [], set()
    for row, data in enumerate(strings):
        try:
            samples, own_rate = _samples(data, rate, channels, whole)
        except ValueError as error:
            raise RowError(row, f"{error}.", _ADVICE) from None
        sounds.append(samples)
        rates.add(own_rate)
    if rate is None and len(rates) > 1 and not whole:
        warn("These sounds have different sample rates. To give them one, read them as sf.Audio(rate=...).")
    flat = np.concatenate([np.empty(0, "int32" if whole else "float32"), *map(np.ravel, sounds)])
    if channels is None:
        return shaped_rows(flat, np.array([sound.shape for sound in sounds], np.int64).reshape(-1, 2))
    return RaggedArray(flat.reshape(-1, channels), offsets_of(list(map(len, sounds))))


def _samples(data: bytes, rate: int | None, channels: int | None, whole: bool) -> tuple[Array, int]:
    soundfile = require("soundfile", "audio", "Decoding sound")
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            own_rate, frames, subtype = file.samplerate, file.frames, file.subtype
            if frames * max((rate or 0) / own_rate, 1) * max(file.channels, channels or 1) > _MOST_SAMPLES:
                raise ValueError("the sound claims over 1 GiB of samples, which is the limit")
            # libsndfile does not scale floats that are read as integers.
            exact = whole and subtype.startswith("PCM_")
            samples = file.read(frames, "int32" if exact else "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"the sound cannot be decoded: {error.error_string.rstrip('.')}") from None
    # libsndfile takes a WAV file that was cut short for a shorter one.
    claimed = int.from_bytes(data[4:8], "little") if data[:4] == b"RIFF" else 0
    is_cut = len(data) < claimed < 2**31 - 2**16  # Streamed files claim about the most.
    if is_cut or (len(samples) < frames and not subtype.startswith("MPEG")):  # An MP3's length is a guess.
        raise ValueError("the sound is cut short")
    if exact:
        samples >>= {"PCM_S8": 24, "PCM_U8": 24, "PCM_16": 16}.get(subtype, 0)
    elif whole:
        samples = np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1).astype(np.int32)
    samples = _mixed(samples, channels or samples.shape[1])
    if rate not in (None, own_rate):
        samples = require("soxr", "audio", "Resampling sound").resample(samples, own_rate, rate)
    return samples, own_rate


def _mixed(samples: Array, channels: int) -> Array:
    if channels == samples.shape[1]:
        return samples
    if samples.shape[1] == 1:
        return samples.repeat(channels, axis=1)
    if channels > 1:
        raise ValueError(f"the sound has {samples.shape[1]} channels, which cannot be mixed into {channels}")
    mean: Array = samples.mean(axis=1, keepdims=True)
    return np.floor(mean).astype(samples.dtype) if samples.dtype.kind == "i" else mean
