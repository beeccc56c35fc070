"""What all pages share: their frame, and errors that are pages too."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.routing import APIRoute

from depthsweep.service.api.deps import Service
from depthsweep.service.api.problems import as_bad_input
from depthsweep.service.dashboard.rendering import render
from depthsweep.service.presentation.problems import EXPECTED, problem_of
from depthsweep.sweeps.domain.errors import NotFound


class PageRoute(APIRoute):
    """Answers an expected error with a page, where the API sends JSON."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_as_page(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as error:
                found = problem_of(as_bad_input(error))
            except EXPECTED as error:
                found = problem_of(error)
            return page(request, "problem.html", found.status, problem=found)

        return handle_as_page


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    service: Service = request.app.state.service
    values |= {"guarded": service.settings.token is not None, "user": request.state.user}
    return render(template, status, mlflow=service.supervisor.mlflow_url, **values)


last_resort = APIRouter(route_class=PageRoute)


@last_resort.get("/ui")
@last_resort.get("/ui/{path:path}")
def no_such_page(path: str = "") -> Response:
    if path.strip("/") in ("", "sweeps", "sign-out"):
        return RedirectResponse("/", 303)
    raise NotFound("there is no such page")
