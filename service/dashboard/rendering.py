"""Turns a template into a response that can load nothing from elsewhere."""

import json
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from depthsweep import __version__
from depthsweep.service.presentation import schemas
from depthsweep.sweeps import report
from depthsweep.sweeps.analysis.parameters import flatten, show
from depthsweep.sweeps.analysis.sentences import is_percentage
from depthsweep.sweeps.domain.pace import trials_done
from depthsweep.sweeps.report.wording import rounded
from depthsweep.sweeps.spec.model import read_stored

_POLICY = (
    "default-src 'none'; script-src {source}; style-src {source}; img-src 'self' data: blob:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def render(template: str, status: int = 200, source: str = "'self'", **values: Any) -> HTMLResponse:
    text = _environment().get_template(template).render(values)
    headers = {
        "Content-Security-Policy": _POLICY.format(source=source),
        "Cache-Control": "no-store",
        "Referrer-Policy": "same-origin",
    }
    return HTMLResponse(text.encode(errors="replace"), status, headers)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{seconds < 9.95:d}f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def _in_percent(listed: schemas.Sweep, metric: str) -> bool:
    return bool(listed.data) and is_percentage(read_stored(json.dumps(listed.spec)), metric)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    return "just now" if seconds < 90 else f"{duration(seconds)} ago"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(__package__), PackageLoader(report.__name__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"version": __version__, "in_percent": _in_percent}
    environment.filters |= {"show": show, "rounded": rounded, "flatten": flatten}
    environment.filters |= {
        "duration": duration,
        "ago": _ago,
        "as_json": partial(json.dumps, ensure_ascii=False),
        "done": trials_done,
    }
    return environment
