"""From encoded images to pixels, and what can be done to those on the way."""

from .batch import IDS, STORED, decode_image, decode_images
from .picture import CHANNELS, PLAIN, BadImage

__all__ = ["CHANNELS", "IDS", "PLAIN", "STORED", "BadImage", "decode_image", "decode_images"]
