"""Decodes pictures and sound, and changes pictures on the way.

A frame is one picture: a row holds one, or a clip or list of them. Built-in transforms only note what they want
done to each frame, in a `Pending` (pending.py). One pass of the core, called painting, then does it all:

    file or array --decode--> cut --> steps --> levels --> the batch's bytes

The cut is all crops, flips and one resize (cuts.py), the steps are changes such as brightness (steps.py), and the
levels are the normalisation (painting.py).
"""

from .batch import IDS, STORED, decode_image, decode_images
from .picture import CHANNELS, PLAIN, BadImage

__all__ = ["CHANNELS", "IDS", "PLAIN", "STORED", "BadImage", "decode_image", "decode_images"]
