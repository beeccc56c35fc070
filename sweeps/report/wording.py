"""Names and text as figures and pages show them."""

import math
import re
from collections.abc import Sequence

from depthsweep.sweeps.analysis.finding import Finding
from depthsweep.sweeps.analysis.sentences import plus_minus
from depthsweep.sweeps.domain.summary import Interval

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
    text = _printable(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


def markdown(text: str) -> str:
    """One line that Markdown shows as it stands: no markup, no HTML and no link."""
    text = _printable(text).strip()
    special = r"[\\`*\[\]<>&|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?![\w.])"
    text = re.sub(special, lambda found: f"&#{ord(found[0])};", text)
    return re.sub(r"^(\d+)([.)])(?= )", lambda found: f"{found[1]}&#{ord(found[2])};", text)


def finding_as_markdown(finding: Finding) -> str:
    parts = (part for parts in (finding.claims, finding.caveats) for part in parts)
    items = [f"- {markdown(part.text)}" for part in parts]
    closing = finding.closing_line() or ""
    if step := finding.next:
        # An indented block is code whatever it holds.
        closing = f"{markdown(step.text)} Run:\n\n    {one_line(step.command, 2000)}"
    blocks = [f"**{markdown(finding.headline)}**", "\n".join(items), closing]
    return "\n\n".join(filter(None, blocks))


def finding_as_list(finding: Finding) -> str:
    """For a terminal: a line for each part."""
    claims = (f"- {claim.text}" for claim in finding.claims)
    caveats = (f"! {caveat.text}" for caveat in finding.caveats)
    lines = filter(None, [finding.headline, *claims, *caveats, finding.closing_line()])
    return "\n".join(map(_printable, lines))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def estimate(mean: float, ci95: Interval | None) -> str:
    """A mean ± half its interval, rounded as the finding rounds it."""
    return plus_minus(mean, ci95) if ci95 else f"{mean:.4g}"


def rounded(value: float, among: Sequence[float]) -> str:
    """With as many decimals as suit the column that it stands in."""
    sizes = sorted(abs(other) for other in among if other)
    typical = sizes[len(sizes) // 2] if sizes else 1.0
    if not 1e-3 <= typical < 1e6 or abs(value) >= 1e7:
        return f"{value:.3g}"
    spread = max(among) - min(among) or typical
    decimals = max(2 - math.floor(math.log10(typical)), 1 - math.floor(math.log10(spread)))
    return f"{value:.{min(max(decimals, 0), 6)}f}"
