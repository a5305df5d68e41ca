"""From encoded images to pixels."""

from .batch import decode_image, decode_images
from .picture import MOST_PIXELS, BadImage

__all__ = ["MOST_PIXELS", "BadImage", "decode_image", "decode_images"]
