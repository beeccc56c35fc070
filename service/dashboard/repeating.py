"""The parts of a sweep's page that say how to repeat it: the winner's command, and the environment.

They cost too much to make at each refresh, so the page asks for them when they may have changed.
"""

from fastapi import APIRouter, Request, Response

from depthsweep.service.api import analysis
from depthsweep.service.api.deps import TheService
from depthsweep.service.dashboard.log_excerpt import excerpt
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.sweeps.domain.errors import Conflict, NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.driver.build_log import read_build_logs
from depthsweep.sweeps.driver.script_jobs import packages_at
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage

router = APIRouter(prefix="/ui/sweeps/{id}", route_class=PageRoute)


@router.get("/rerun")
def rerun(request: Request, service: TheService, id: str) -> Response:
    """The API's own answer, so it shows nobody more than `depthsweep best` would."""
    sweep, best, why_not = reading.sweep(service.db, id), None, None
    try:
        best = analysis.best(service, request, id)
    except Conflict:  # The finding says why nothing has won.
        pass
    except NotFound as error:
        why_not = str(error)
    return page(request, "rerun_command.html", sweep=sweep, best=best, why_not=why_not)


@router.get("/environment")
def environment(request: Request, service: TheService, id: str) -> Response:
    sweep, storage = reading.sweep(service.db, id), Storage(service.settings.storage_url, id)
    spec, log = spec_of(sweep), read_build_logs(storage)
    packages = {None: reading.packages(service.db, id)} | {
        commit: packages_at(storage, commit) for commit in spec.commits
    }
    packages = {commit: found for commit, found in packages.items() if found}
    return page(
        request,
        "environment_details.html",
        sweep=sweep,
        environment=spec.environment,
        state=_state(sweep, has_packages=bool(packages), has_log=bool(log)),
        packages=packages,
        log=excerpt(log),
    )


def _state(sweep: Sweep, *, has_packages: bool, has_log: bool) -> str:
    if sweep.state is SweepState.FAILED and (sweep.reason or "").startswith("its environment "):
        return "failed"
    if has_packages:
        return "ready"
    return "building" if has_log and sweep.state is SweepState.RUNNING else "not ready"
