"""Names and text as figures and pages show them."""

_LABELS = {
    "train_error": "Training error (%)",
    "val_error": "Validation error (%)",
    "test_error": "Test error (%)",
    "depth": "Depth (layers)",
    "p_s": "Shortcut keep probability, p_s",
}


def axis_label(name: str) -> str:
    return _LABELS.get(name) or plain(name, 48)


def plain(text: str, limit: int) -> str:
    """One line of at most `limit` characters, none of which would break an SVG file."""
    text = "".join(char if char.isprintable() else " " for char in text)
    return text if len(text) <= limit else text[: limit - 1] + "…"
