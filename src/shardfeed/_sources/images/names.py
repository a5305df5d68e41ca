"""What a file's name says about it. Formats are judged by content; names only say what was meant."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._storage.files import File
from ..._storage.names import is_litter

# Some of these cannot be decoded. They are here so that they are reported, rather than passed over.
_IMAGE_EXTENSIONS = frozenset({
    "apng", "arw", "avif", "bmp", "cr2", "cr3", "dib", "dng", "gif", "heic", "heif", "j2k", "jfif", "jp2",
    "jpe", "jpeg", "jpg", "jxl", "mpo", "nef", "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
})  # fmt: skip
_NOTE_EXTENSIONS = frozenset({
    "aae", "csv", "htm", "html", "json", "md", "pdf", "py", "rst", "tsv", "txt", "xml", "xmp", "yaml", "yml",
})  # fmt: skip
_NOTE_NAMES = frozenset({"readme", "license", "licence", "copying", "_success"})
_SOUND_EXTENSIONS = frozenset({"flac", "mp3", "oga", "ogg", "opus", "wav"})


def _extension(path: str) -> str:
    _, dot, extension = path.rpartition(".")
    return extension.lower() if dot else ""


def named_as_image(path: str) -> bool:
    return _extension(path) in _IMAGE_EXTENSIONS


def named_as_note(path: str) -> bool:
    """Text that commonly lies among images, and that nobody expects to be converted with them."""
    return _extension(path) in _NOTE_EXTENSIONS or path.rpartition("/")[2].lower() in _NOTE_NAMES


def named_as_sound(path: str) -> bool:
    return _extension(path) in _SOUND_EXTENSIONS


def is_dataset_file(path: str) -> bool:
    return re.search(r"(^|/)(shardfeed\.json|part-\d{5,}\.(tfrecord(\.gz)?|index))$", path) is not None


def _main_files(listing: dict[str, File], is_main: Callable[[str], bool]) -> list[str]:
    """Without notes such as labels and licences, side files that share a main file's name, and datasets."""
    stems = {name.rpartition(".")[0] for name in listing if is_main(name)}
    names = [
        name for name in listing if not (is_litter(name) or named_as_note(name) or is_dataset_file(name))
    ]
    return [name for name in names if is_main(name) or name.rpartition(".")[0] not in stems]


def looks_like_sounds(listing: dict[str, File]) -> bool:
    names = _main_files(listing, named_as_sound)
    return 2 * sum(map(named_as_sound, names)) > len(names)


def looks_like_images(listing: dict[str, File]) -> bool:
    """Whether most of a folder's files are images."""
    names = _main_files(listing, named_as_image)
    if 2 * sum(map(named_as_image, names)) > len(names):
        return True
    from ..._media.pillow import SIGNATURE_BYTES, format_of

    sample = names[:: len(names) // 16 + 1]
    found = [named_as_image(name) or format_of(listing[name].read(0, SIGNATURE_BYTES)) for name in sample]
    return 2 * sum(map(bool, found)) > len(sample)
