"""The README's chart: how many times faster than TensorFlow each workload is."""

from __future__ import annotations

from .harness import rounded

# Each bar's label, its section, and our contender and TensorFlow's there.
_BARS = [
    ("dense rows", "dense", "shardfeed", "tf.data"),
    ("sparse rows", "sparse", "shardfeed", "tf.data"),
    ("100 columns, to PyTorch", "scalar-tensors", "torch, batch 1024", "tf.data, batch 1024"),
    ("199 string lists, to PyTorch", "wide-torch", "torch, batch 1024", "tf.data, batch 1024"),
    ("raw images", "raw", "shardfeed", "tf.data"),
    ("JPEG, cropped and flipped", "recipe", "shardfeed", "tf.data"),
]


def draw(rates: dict[str, dict[str, float]]) -> str:
    rows = [
        (label, rates[section][ours], rates[section][theirs])
        for label, section, ours, theirs in _BARS
        if section in rates
    ]
    scale = 360 / max((ours / theirs for _, ours, theirs in rows), default=1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="810" height="{70 + 32 * len(rows)}" '
        'font-family="sans-serif" font-size="14">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="28" font-weight="bold">'
        "Shuffled reading on two cores, as a multiple of the best tf.data pipeline (grey)</text>",
    ]
    for number, (label, ours, theirs) in enumerate(rows):
        top, width = 48 + 32 * number, ours / theirs * scale
        parts += [
            f'<text x="215" y="{top + 16}" text-anchor="end">{label}</text>',
            f'<rect x="225" y="{top}" width="{width:.0f}" height="16" fill="#2563eb"/>',
            f'<rect x="225" y="{top + 17}" width="{scale:.0f}" height="6" fill="#9ca3af"/>',
            f'<text x="{233 + width:.0f}" y="{top + 14}"><tspan font-weight="bold">{ours / theirs:.1f}x</tspan>'
            f'<tspan fill="#555" dx="8">{rounded(ours)} a second</tspan></text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
