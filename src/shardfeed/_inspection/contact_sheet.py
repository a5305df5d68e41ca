"""Pictures laid out on a contact sheet."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence

import numpy as np

from .._arrays import BytesArray
from .._base.errors import SchemaError
from .._schema.codec import codec_of
from .._schema.rows import Rows
from .._schema.specs import Spec
from .pixels import as_pixels, pillow_image
from .sample import encoded_rows
from .text import class_name, plain
from .values import as_cell

_CELL, _CAPTION, _GAP, _FONT = 160, 22, 8, 13
_MOST_COLUMNS = 8
_LABEL_NAMES = ("label", "image/class/text", "image/object/class/text", "class", "target", "y", "labels")


def contact_sheet(
    rows: Rows, image: str | None, label: str | None, file_format: str
) -> tuple[bytes, str, str | None]:
    """Draw the rows, and give the file and the names of the features shown as pictures and as labels.

    Where `image` or `label` is None, a likely feature is picked.
    """
    rows.known(filter(None, (image, label)))
    schema = rows.schema
    records = list(encoded_rows(rows))
    subject = f"{image!r} in {rows.name} holds no" if image else f"No feature in {rows.name} holds"
    candidates = [image] if image else sorted(schema, key=lambda name: "image" not in name.lower())
    drawable = (n for n in candidates if any(as_pixels(r[n], schema[n]) is not None for r in records))
    image = next(drawable, None)
    if image is None:
        raise SchemaError(
            f"{subject} encoded images, or arrays shaped (height, width) or (height, width, channels).",
            "`shardfeed inspect` shows what is there.",
        )
    others = [name for name, spec in schema.items() if name != image and not codec_of(spec).item.media]
    likely = [*rows.class_names, *_LABEL_NAMES, *(name for name in others if "label" in name.lower())]
    label = label or next((name for name in likely if name in others), None)
    texts = [_caption(record[label], rows.class_names.get(label)) if label else "" for record in records]
    captions = [f"#{number}  {plain(text, 80)}" for number, text in enumerate(texts)]
    return _drawn([record[image] for record in records], schema[image], captions, file_format), image, label


def _caption(value: object, classes: Sequence[str] | None) -> str:
    if isinstance(value, BytesArray) or (classes and isinstance(value, np.ndarray)):
        return ", ".join(dict.fromkeys(_caption(item, classes) for item in value))
    if isinstance(value, bytes | str):
        return value if isinstance(value, str) else value.decode(errors="replace")
    return class_name(value, classes) or as_cell(value)


def _drawn(values: Sequence[object], spec: Spec, captions: Sequence[str], file_format: str) -> bytes:
    """Draw the sheet. Each value is decoded only when its turn comes, as photographs are large."""
    from PIL import Image as Pillow
    from PIL import ImageDraw, ImageFont

    columns = min(len(values), max(_MOST_COLUMNS, math.isqrt(len(values))))
    across, down = _CELL + _GAP, _CELL + _CAPTION + _GAP
    lines = math.ceil(len(values) / columns)
    sheet = Pillow.new("RGB", (_GAP + columns * across, _GAP + lines * down), "white")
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
            picture = picture.resize(size, Pillow.Resampling["NEAREST" if scale >= 2 else "LANCZOS"])
            sheet.paste(picture, (left + (_CELL - size[0]) // 2, top + (_CELL - size[1]) // 2), picture)
        while draw.textlength(caption, font) > _CELL:
            caption = caption[:-4] + "..."
        draw.text((left, top + _CELL + 3), caption, "black", font)
    output = io.BytesIO()
    sheet.save(output, file_format)
    return output.getvalue()
