"""A trial's page."""

import re

from fastapi import APIRouter, Request, Response

from depthsweep.service.api import trials
from depthsweep.service.api.deps import TheService, TrialNumber
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.home import models
from depthsweep.service.home.written_files import WrittenFiles
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.sentences import in_percent
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.spec.model import spec_of

_LOG_TAIL_BYTES = 100_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
router = APIRouter(prefix="/ui/sweeps/{id}", route_class=PageRoute)


@router.get("/trials/{number}")
def trial_page(request: Request, service: TheService, id: str, number: TrialNumber) -> Response:
    log = bytes(trials.logs(service, id, number).body)
    sweep, trial = reading.sweep(service.db, id), reading.trial(service.db, id, number)
    lacks_model = trial.state is TrialState.COMPLETE and not trial.has_model
    written = WrittenFiles(service.db, service.settings.storage_url, id)
    return page(
        request,
        "trial.html",
        sweep=service.show(id),
        trial=schemas.Trial.of(trial),
        units={name: " (%)" * in_percent(sweep, name) for name in trial.metrics},
        rerun=reading.rerun_of(service.db, id, number),
        why_no_model=models.why_none(sweep, trial) if lacks_model else None,
        outputs=written.of_trial(number) if spec_of(sweep).is_script else [],
        log=_COLOUR_CODE.sub("", log[-_LOG_TAIL_BYTES:].decode(errors="replace")),
        log_is_cut=len(log) > _LOG_TAIL_BYTES,
    )
