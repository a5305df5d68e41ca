"""Counts an MP3's frames. Unless its first frame states their number, libsndfile guesses, and stops there.

Here a frame is MP3's own: a 4-byte header and some coded sound. The header's bits are

    11111111 111VVLLP BBBBRRD. CC......    version, layer, no checksum, bit rate, sample rate, padding, channels
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from .samples import CUT_SHORT, BadSound

# A frame of layer III starts with 11 set bits, a version, the layer, and a valid bit rate and sample rate.
_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb].", re.DOTALL)
_CLOSING_TAGS = (b"APETAGEX", b"LYRICSBEGIN")
_ID3V1_BYTES = 128
_ID3V2_HEADER_BYTES = 10
_MPEG_1 = 3
_KILOBITS_OF_MPEG_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_OF_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_RATES_OF_MPEG_1 = (44100, 48000, 32000)
_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # By version: MPEG 1, 2 and 2.5.
_ROOMY_BIT_RATE = 9  # A frame with this code for its bit rate always has room for a Xing tag.
_HAS_FRAMES, _HAS_BYTES = 1, 2  # The flags of a Xing tag.


@dataclass
class _Mp3Stream:
    """A run of frames. `tag` is where the Xing tag in its first frame starts, if it has one."""

    start: int
    stop: int
    tag: int | None
    frames: int = 0  # This counts frames of sound, and so not the one with the tag.


def is_mp3(data: bytes) -> bool:
    """Whether an MP3 frame comes first, after any ID3 tags. Those alone can also come before other formats."""
    at = _after_tags(data, 0)
    padded = data[at : at + 4096].lstrip(b"\0")
    return _frame_bytes(padded[:4]) > 0


def whole_streams(data: bytes) -> list[bytes]:
    """Return each file that was joined into this one, with its true count of frames, or raise `BadSound`."""
    streams: list[_Mp3Stream] = []
    at = _next_frame(data, _after_tags(data, 0))
    while at < len(data):
        stop = at + _frame_bytes(data[at : at + 4])
        if stop > len(data):
            raise BadSound(CUT_SHORT)
        tag = at + _tag_place(data[at : at + 4])
        is_tagged = data.startswith((b"Xing", b"Info"), tag)
        if is_tagged or not streams:
            streams.append(_Mp3Stream(at, stop, tag if is_tagged else None))
        streams[-1].stop = stop
        if not is_tagged:
            streams[-1].frames += 1
        at = stop if _frame_bytes(data[stop : stop + 4]) else _next_frame(data, _after_tags(data, stop))
    if not streams:
        raise BadSound(CUT_SHORT)
    rest = data[streams[-1].stop :]
    if rest[:1] == b"\xff" and len(rest) < 4:  # The file ends inside a frame's header.
        raise BadSound(CUT_SHORT)
    return [_counted(data, stream) for stream in streams]


def _counted(data: bytes, stream: _Mp3Stream) -> bytes:
    """Return a stream as a file whose Xing tag states its true count of frames."""
    count = stream.frames.to_bytes(4)
    if stream.tag is None:
        return _tag_frame(data[stream.start : stream.start + 4], count) + data[stream.start : stream.stop]
    flags, frames, size = (
        int.from_bytes(data[at : at + 4]) for at in range(stream.tag + 4, stream.tag + 16, 4)
    )
    if not flags & _HAS_FRAMES:
        header = data[stream.start : stream.start + 4]
        return _tag_frame(header, count) + data[stream.start + _frame_bytes(header) : stream.stop]
    has_all_bytes = flags & _HAS_BYTES and size <= stream.stop - stream.start
    if frames > stream.frames and not has_all_bytes:
        raise BadSound(CUT_SHORT)
    return data[stream.start : stream.tag + 8] + count + data[stream.tag + 12 : stream.stop]


def _tag_frame(like: bytes, count: bytes) -> bytes:
    """Make a frame with no sound, no checksum and no padding, which states the count."""
    header = bytes([like[0], like[1] | 1, _ROOMY_BIT_RATE << 4 | like[2] & 0x0C, like[3]])
    start = header.ljust(_tag_place(header), b"\0") + b"Xing" + _HAS_FRAMES.to_bytes(4) + count
    return start.ljust(_frame_bytes(header), b"\0")


@functools.lru_cache(maxsize=1024)
def _frame_bytes(header: bytes) -> int:
    """Return the size of the frame that these four bytes start, or 0 if they start none."""
    if not _FRAME.match(header):
        return 0
    rate_code = header[2] >> 2 & 3
    if rate_code == 3:  # That code is reserved.
        return 0
    version = header[1] >> 3 & 3
    padding = header[2] >> 1 & 1
    rate = _RATES_OF_MPEG_1[rate_code] // _RATE_DIVISORS[version]
    samples, kilobits = (1152, _KILOBITS_OF_MPEG_1) if version == _MPEG_1 else (576, _KILOBITS_OF_MPEG_2)
    return samples * kilobits[header[2] >> 4] * 1000 // 8 // rate + padding


def _tag_place(header: bytes) -> int:
    """Return where a Xing tag would start: after the header and the side information, whose size varies."""
    is_mono = header[3] >> 6 == 3
    if header[1] >> 3 & 3 == _MPEG_1:
        return 4 + (17 if is_mono else 32)
    return 4 + (9 if is_mono else 17)


def _after_tags(data: bytes, at: int) -> int:
    """Skip the ID3 tags at this place. They may hold a cover picture, in which anything can look like a frame."""
    while data.startswith((b"ID3", b"TAG"), at):
        if data.startswith(b"TAG", at):
            at += _ID3V1_BYTES
        else:
            size = 0
            for byte in data[at + 6 : at + _ID3V2_HEADER_BYTES]:  # The size has seven bits in each byte.
                size = size << 7 | byte & 0x7F
            at += _ID3V2_HEADER_BYTES + size
    return len(data) if data.startswith(_CLOSING_TAGS, at) else at


def _next_frame(data: bytes, at: int) -> int:
    """Find the next frame among stray bytes. One counts only if another frame, or the file's end, follows it."""
    while found := _FRAME.search(data, at):
        stop = found.start() + _frame_bytes(found[0])
        if stop > found.start() and (stop == len(data) or _frame_bytes(data[stop : stop + 4])):
            return found.start()
        at = found.start() + 1
    return len(data)
