"""The pages that are about no one sweep. A browser keeps one live by asking for it again."""

import json
import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from depthsweep.service.api import datasets, operation, polling
from depthsweep.service.api.deps import Cursor, Owner, TheService, TheUser
from depthsweep.service.dashboard.rendering import render
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.dashboard.spec_text import as_yaml
from depthsweep.service.presentation import schemas
from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.ledger import reading, users

_SWEEPS_PER_PAGE, _MOST_DATASETS = 25, 1000
router = APIRouter(route_class=PageRoute)


@router.get("/")
def home(
    request: Request,
    service: TheService,
    name: Annotated[str, Query(max_length=200)] = "",
    owner: Owner = None,
    cursor: Cursor = None,
) -> Response:
    text = polling.dump(polling.page_of_sweeps(service, (), name, cursor, _SWEEPS_PER_PAGE, owner))
    found = schemas.Page[schemas.Sweep].model_validate_json(text)
    cluster, several = operation.cluster(service), len(users.accounts(service.db)) > 1
    filters: dict[str, Any] = {"name": name, "owner": owner or "", "cursor": cursor}
    return page(request, "home.html", sweeps=found, cluster=cluster, shared=several, **filters)


@router.get("/ui/new")
def new_sweep(
    request: Request, service: TheService, copy: str | None = None, dataset: str | None = None
) -> Response:
    texts, first, code = presets(), "quickstart", {}
    if copy:
        sweep, first = reading.sweep(service.db, copy), f"a copy of {copy}"
        texts = {first: as_yaml(sweep.spec)} | texts
        if sweep.code:
            known = vars(sweep.code) | {"code": sweep.code.hash, "hash": None}
            code = {key: value for key, value in known.items() if value is not None}
    elif dataset:
        line = f"dataset: {json.dumps(dataset)}"
        texts[first] = re.sub(r"(?m)^dataset:.*", lambda _: line, texts[first])
        texts[first] = re.sub(r"(?m)^(name|description):.*\n(  .*\n)*", "", texts[first])
    return page(request, "new.html", presets=texts, first=first, code=code)


@router.get("/ui/datasets")
def dataset_list(request: Request, store: datasets.TheStore) -> Response:
    found = datasets.list_datasets(store, limit=_MOST_DATASETS).items
    return page(request, "datasets.html", datasets=found, options=datasets.OPTIONS)


@router.get("/ui/datasets/{name}")
def dataset_page(request: Request, store: datasets.TheStore, name: str) -> Response:
    return page(request, "dataset.html", data=datasets.get_dataset(store, name))


@router.get("/ui/users")
def user_list(request: Request, service: TheService, user: TheUser) -> Response:
    manages = user.admin and service.settings.token is not None
    return page(
        request, "users.html", accounts=users.accounts(service.db).values(), manages=manages
    )


@router.get("/docs")
def api_docs() -> Response:
    return render("docs.html")
