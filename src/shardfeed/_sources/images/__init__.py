"""Image files and their labels as a source. Folders of sounds are searched by the same code.

`find.py` turns the user's path into `FoundMedia`: the files, their labels and their annotations. `source.py` then
checks, resizes and stores them.
"""

from ..base import Source, SourceContext, SourceOptions
from .options import STORES, ImageOptions

__all__ = ["STORES", "ImageFolder"]


class ImageFolder(ImageOptions, SourceOptions):
    """Image files for `convert` or `open`, which gives the features `image`, `label` and `path`.

        ds = sf.convert(sf.ImageFolder("photos/", size=(224, 224)), "data/")
        ds = sf.open(sf.ImageFolder("images/", masks="masks/"))

    Args:
        path: A folder with a folder for each class, a glob, a list of paths or of (path, label) pairs, a CSV of paths
            and labels, or COCO's JSON. A folder may also hold such a table or JSON.
        size: The (height, width) that images are stretched to, or one number for both.
        classes: The class names in label order.
        store: "original" (the files' own bytes), "jpeg", "png" or "raw" (pixels). "auto" keeps the originals unless
            they must be resized, and then stores JPEG as JPEG and everything else as PNG.
        mode: The channels to read. Without it, images are RGB. But if the first has more bits or bands, all must, and
            they are kept as "stored".
        quality: The quality of JPEG files that are encoded again, from 1 to 100.
        on_error: "skip" leaves out unreadable images, and lists them.
        labels: One label for each path of a list, the name of a table's label column, or False for no labels.
        root: The folder that the relative paths of a list or a CSV start from.
        masks: A folder whose files have the images' names, or a list of paths. It adds the feature `mask`. A `path`
            that lists (image, mask) pairs does the same.
        keep_aspect: Whether to shrink images until they just cover `size`, instead of stretching them to it.
    """

    __module__ = "shardfeed"

    def to_source(self, context: SourceContext) -> Source:
        from .source import ImageSource

        return ImageSource(self, context)
