"""Names and text as figures and pages show them."""

import math
from collections.abc import Sequence

_LABELS = {
    "train_error": "Training error (%)",
    "val_error": "Validation error (%)",
    "test_error": "Test error (%)",
    "depth": "Depth (layers)",
    "p_s": "Shortcut keep probability, p_s",
    "grad_norm": "Gradient norm",
}


def axis_label(name: str) -> str:
    return _LABELS.get(name) or one_line(name, 48)


def one_line(text: str, limit: int) -> str:
    """One line of at most `limit` characters, none of which would break an SVG file."""
    text = "".join(char if char.isprintable() else " " for char in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def rounded(value: float, among: Sequence[float]) -> str:
    """With as many decimals as suit the column that it stands in."""
    sizes = sorted(abs(other) for other in among if other)
    typical = sizes[len(sizes) // 2] if sizes else 1.0
    if not 1e-3 <= typical < 1e6 or abs(value) >= 1e7:
        return f"{value:.3g}"
    spread = max(among) - min(among) or typical
    decimals = max(2 - math.floor(math.log10(typical)), 1 - math.floor(math.log10(spread)))
    return f"{value:.{min(max(decimals, 0), 6)}f}"
