"""From encoded images to pixels."""

from .batch import decode_image, decode_images
from .picture import CHANNELS, BadImage

__all__ = ["CHANNELS", "BadImage", "decode_image", "decode_images"]
