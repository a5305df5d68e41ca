"""Pictures laid out on a contact sheet."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence

from .._schema.spec import Spec
from .pixels import as_pixels, pillow_image

_CELL, _CAPTION, _GAP, _FONT = 160, 22, 8, 13
_MOST_COLUMNS = 8


def contact_sheet(
    values: Sequence[object], spec: Spec | None, captions: Sequence[str], file_format: str
) -> bytes:
    """Each value is decoded only when its turn comes, as photographs are large."""
    from PIL import Image as Pillow
    from PIL import ImageDraw, ImageFont

    columns = min(len(values), max(_MOST_COLUMNS, math.isqrt(len(values))))
    across, down = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Pillow.new("RGB", (_GAP + columns * across, _GAP + -(-len(values) // columns) * down), "white")
    draw = ImageDraw.Draw(sheet)
    font: ImageFont.FreeTypeFont | ImageFont.ImageFont
    try:
        font = ImageFont.truetype("DejaVuSans.ttf", _FONT)  # It has more alphabets than Pillow's own.
    except OSError:
        font = ImageFont.load_default(_FONT)
    for number, (value, caption) in enumerate(zip(values, captions, strict=True)):
        left, top = _GAP + number % columns * across, _GAP + number // columns * down
        draw.rectangle((left, top, left + _CELL - 1, top + _CELL - 1), "#eeeeee")
        if (pixels := as_pixels(value, spec)) is None:
            draw.text((left + _GAP, top + _GAP), "no readable image", "#b00020", font)
        else:
            picture = pillow_image(pixels).convert("RGBA")
            scale = _CELL / max(picture.size)
            size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
            picture = picture.resize(
                size, Pillow.Resampling.NEAREST if scale >= 2 else Pillow.Resampling.LANCZOS
            )
            sheet.paste(picture, (left + (_CELL - size[0]) // 2, top + (_CELL - size[1]) // 2), picture)
        while draw.textlength(caption, font) > _CELL:
            caption = caption[:-4] + "..."
        draw.text((left, top + _CELL + 3), caption, "black", font)
    output = io.BytesIO()
    sheet.save(output, file_format)
    return output.getvalue()
