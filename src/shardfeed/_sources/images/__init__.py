"""Image files and their labels as a source."""

from ..base import Source, SourceContext, SourceOptions
from .options import STORES, ImageOptions

__all__ = ["STORES", "ImageFolder"]


class ImageFolder(ImageOptions, SourceOptions):
    """Image files for `convert`, which gives the features `image`, `label` and `path`.

    `path` is a folder with a folder for each class, a glob, a list of paths or of (path, label) pairs,
    a CSV of paths and labels, or COCO's JSON. A folder may also hold such a table or JSON.
    `classes` lists the class names in label order.
    `size` is (height, width): images are stretched to it or, with `keep_aspect`, shrunk until they just cover it.
    `masks` adds the feature `mask`: it is a folder whose files have the images' names, or a list of paths.
    A list of (image, mask) paths does the same.

    Without a `mode`, images are RGB. If the first has more bits or bands, all must, and are kept as "stored".
    `store` is "original" (the files' own bytes), "jpeg" (at `quality`), "png" or "raw" (pixels). "auto" keeps
    the originals unless they must be resized, and then stores JPEG as JPEG and everything else as PNG.

    `labels` has one label for each path of a list, names a table's label column, or is False for no labels.
    `root` is the folder that the relative paths of a list or a CSV start from.
    With `on_error="skip"`, unreadable images are left out and listed.
    """

    __module__ = "shardfeed"

    def to_source(self, context: SourceContext) -> Source:
        from .source import ImageSource

        return ImageSource(self, context)
