"""The form that starts a sweep from a preset, from a data set, or as a copy of another."""

import json
import re
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from depthsweep.service.api.deps import TheService, TheUser
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.dashboard.spec_text import as_yaml
from depthsweep.service.submission import copying
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.spec.model import spec_of

_DEFAULT = "quickstart"
router = APIRouter(route_class=PageRoute)


@dataclass(frozen=True)
class _Start:
    """An entry of the menu "Start from"."""

    name: str
    text: str
    copy_of: str = ""


@router.get("/ui/new")
def new_sweep(
    request: Request,
    service: TheService,
    user: TheUser,
    copy: str | None = None,
    dataset: str | None = None,
) -> Response:
    texts = presets()
    starts = [_Start(name, text) for name, text in texts.items()]
    first, original = _Start(_DEFAULT, texts[_DEFAULT]), None
    if copy:
        original = copying.original(service.db, copy)
        first = _Start(f"a copy of {original.id}", as_yaml(original.spec), original.id)
    elif dataset:
        first = _Start(f"{_DEFAULT} on {dataset}", _on_dataset(first.text, dataset))
    return page(
        request,
        "new.html",
        starts=starts if first in starts else [first, *starts],
        first=first,
        original=original,
        original_spec=original and spec_of(original),
        kept_secrets=list(copying.secrets_for(service.db, original, user)) if original else [],
    )


def _on_dataset(preset: str, dataset: str) -> str:
    """Its name and description go, since they speak of its own data."""
    line = f"dataset: {json.dumps(dataset)}"
    text = re.sub(r"(?m)^dataset:.*", lambda _: line, preset)
    return re.sub(r"(?m)^(name|description):.*\n(  .*\n)*", "", text)
