"""`Mask`."""

from .media import Mask as Mask
