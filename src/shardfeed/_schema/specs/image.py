"""What `Image` takes."""

from .media import IMAGE_MODES as IMAGE_MODES
from .media import checked_size as checked_size
