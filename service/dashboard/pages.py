"""The pages that are about no one sweep. A browser keeps one live by asking for it again."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from depthsweep.service.api import datasets, operation, polling
from depthsweep.service.api.deps import Cursor, Owner, TheService, TheUser
from depthsweep.service.dashboard import new_sweep
from depthsweep.service.dashboard.rendering import render
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.ledger import data_use, users
from depthsweep.trainers.data.named import NAMED
from depthsweep.trainers.data.naming import suggest_name

_SWEEPS_PER_PAGE, _MOST_DATASETS = 25, 1000
router = APIRouter(route_class=PageRoute)
router.include_router(new_sweep.router)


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


@router.get("/ui/datasets")
def dataset_list(request: Request, store: datasets.TheStore, again: str | None = None) -> Response:
    """`again` names a set that the form is to replace."""
    found = datasets.list_datasets(store, limit=_MOST_DATASETS).items
    again = again and store.info(again).name
    return page(request, "datasets.html", datasets=found, options=datasets.OPTIONS, again=again)


@router.get("/ui/dataset-name")
def dataset_name(store: datasets.TheStore, file: Annotated[list[str], Query()]) -> dict[str, str]:
    return {"name": suggest_name(file, store.names())}


@router.get("/ui/datasets/{name}")
def dataset_page(
    request: Request, service: TheService, store: datasets.TheStore, user: TheUser, name: str
) -> Response:
    data = datasets.get_dataset(store, name)
    uses = [use for use in data_use.uses(service.db) if use.dataset == data.name]
    may_change = data.name not in NAMED and user.may_change(data.owner)
    return page(request, "dataset.html", data=data, uses=uses, may_change=may_change)


@router.get("/ui/users")
def user_list(request: Request, service: TheService, user: TheUser) -> Response:
    manages = user.admin and service.settings.token is not None
    accounts = [asdict(account) for account in users.accounts(service.db).values()]
    return page(request, "users.html", accounts=accounts, manages=manages)


@router.get("/docs")
def api_docs() -> Response:
    return render("docs.html")
