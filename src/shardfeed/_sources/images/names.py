"""What a file's name says about it. Formats are judged by content; names only say what was meant."""

from __future__ import annotations

from ..._storage.files import File

# Some of these cannot be decoded. They are here so that they are reported, rather than passed over.
_IMAGE_EXTENSIONS = frozenset({
    "apng", "arw", "avif", "bmp", "cr2", "cr3", "dib", "dng", "gif", "heic", "heif", "j2k", "jfif", "jp2",
    "jpe", "jpeg", "jpg", "jxl", "mpo", "nef", "pbm", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
})  # fmt: skip
_NOTE_EXTENSIONS = frozenset({
    "aae", "csv", "htm", "html", "json", "md", "pdf", "py", "rst", "tsv", "txt", "xml", "xmp", "yaml", "yml",
})  # fmt: skip
_NOTE_NAMES = frozenset({"readme", "license", "licence", "copying", "_success"})
_CLUTTER = frozenset({
    "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "__pycache__", "@eadir", "$recycle.bin",
    "system volume information", "lost+found",
})  # fmt: skip


def _extension(path: str) -> str:
    _, dot, extension = path.rpartition(".")
    return extension.lower() if dot else ""


def named_as_image(path: str) -> bool:
    return _extension(path) in _IMAGE_EXTENSIONS


def named_as_note(path: str) -> bool:
    """Text that commonly lies among images, and that nobody expects to be converted with them."""
    return _extension(path) in _NOTE_EXTENSIONS or path.rpartition("/")[2].lower() in _NOTE_NAMES


def is_clutter(relative_path: str) -> bool:
    """Hidden files, and what operating systems leave behind. A leading `_` hides nothing here."""
    return any(part.startswith(".") or part in _CLUTTER for part in relative_path.lower().split("/"))


def looks_like_images(listing: dict[str, File]) -> bool:
    """Whether most of a folder's files are images, leaving aside notes such as labels and licences."""
    names = [name for name in listing if not is_clutter(name) and not named_as_note(name)]
    if 2 * sum(map(named_as_image, names)) > len(names):
        return True
    from ..._media.pillow import SIGNATURE_BYTES, format_of

    sample = names[:: len(names) // 16 + 1]
    found = [named_as_image(name) or format_of(listing[name].read(0, SIGNATURE_BYTES)) for name in sample]
    return 2 * sum(map(bool, found)) > len(sample)
