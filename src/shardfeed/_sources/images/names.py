"""Which files are pictures or sounds. Formats are judged by content; names only say what was meant."""

from __future__ import annotations

import os
import re

from ..._storage.listing import Listing
from ..._storage.names import SOUND_EXTENSIONS, extension_of, is_note

# Some of these cannot be decoded. They are here so that they are reported, rather than passed over.
_IMAGE_EXTENSIONS = frozenset({
    "apng", "arw", "avif", "bmp", "cr2", "cr3", "dib", "dng", "gif", "heic", "heif", "j2k", "jfif", "jp2",
    "jpe", "jpeg", "jpg", "jxl", "mpo", "nef", "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
})  # fmt: skip
_SAMPLED_FILES = 16


def named_as_image(path: str) -> bool:
    return extension_of(path) in _IMAGE_EXTENSIONS


def named_as_sound(path: str) -> bool:
    return extension_of(path) in SOUND_EXTENSIONS


def is_image(found: Listing, name: str) -> bool:
    """Tell a picture by its name or else by its content, since scraped pictures may have any name."""
    if named_as_image(name):
        return True
    if found.store.cost.waits and is_note(name):
        return False  # It is not worth a request each.
    from ..._media.pillow import SIGNATURE_BYTES, format_of

    file = found.find(name)
    return file is not None and format_of(file.read(0, SIGNATURE_BYTES)) is not None


def is_dataset_file(path: str) -> bool:
    return re.search(r"(^|/)(shardfeed\.json|part-\d{5,}\.(tfrecord(\.gz)?|index))$", path) is not None


def medium_of(found: Listing) -> str | None:
    """Give "image" or "audio" if most files are such, apart from notes, datasets and side files that share a name."""
    media = [name for name in found.names if named_as_image(name) or named_as_sound(name)]
    others = [name for name in found.names if not (named_as_image(name) or named_as_sound(name))]
    others = [name for name in others if not (is_note(name) or is_dataset_file(name))]
    if others:
        stems = {os.path.splitext(name)[0] for name in media}
        others = [name for name in others if os.path.splitext(name)[0] not in stems]
    sounds = sum(map(named_as_sound, media))
    # Each sound may have its cover or its spectrogram beside it.
    if 2 * sounds >= len(media) and sounds > len(others):
        return "audio"
    # A sample of the other files estimates how many of them are pictures without a picture's name.
    sample = others[:: len(others) // _SAMPLED_FILES + 1] if len(others) >= len(media) else []
    unnamed = len(others) * sum(is_image(found, name) for name in sample) / max(len(sample), 1)
    return "image" if 2 * (len(media) - sounds + unnamed) > len(media) + len(others) else None
