"""A trial's page, which shows one of its replicates in full."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from depthsweep.service.api.deps import LARGEST, Service, TheService, TrialNumber
from depthsweep.service.dashboard.log_excerpt import excerpt
from depthsweep.service.dashboard.routing import PageRoute, page
from depthsweep.service.home import models
from depthsweep.service.home.job_use import use_of
from depthsweep.service.home.training_runs import progress
from depthsweep.service.home.written_files import WrittenFiles
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.sentences import in_percent
from depthsweep.sweeps.domain.records import Replicate, Sweep, Trial
from depthsweep.sweeps.domain.replicates import at_fault, replicate_at
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.job_log import read_log
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.imported.runs import SOURCE_RUNS, SOURCE_SEEDS
from depthsweep.sweeps.studies.kinds import study_of

router = APIRouter(prefix="/ui/sweeps/{id}", route_class=PageRoute)


class _Row(NamedTuple):
    replicate: Replicate
    name: str


@router.get("/trials/{number}")
def trial_page(
    request: Request,
    service: TheService,
    id: str,
    number: TrialNumber,
    replicate: Annotated[int | None, Query(ge=0, le=LARGEST)] = None,
) -> Response:
    sweep, trial = reading.sweep(service.db, id), reading.trial(service.db, id, number)
    lacks_model = trial.state is TrialState.COMPLETE and not trial.has_model
    return page(
        request,
        "trial.html",
        sweep=service.show(id),
        trial=schemas.Trial.of(replace(trial, details=trial.readable_details)),
        units={name: " (%)" * in_percent(sweep, name) for name in trial.metrics},
        progress=progress(service.db, service.settings.storage_url, id, trial),
        rerun=reading.rerun_of(service.db, id, number),
        why_no_model=models.why_none(sweep, trial) if lacks_model else None,
        **_of_the_replicates(service, sweep, trial, replicate),
    )


def _of_the_replicates(
    service: Service, sweep: Sweep, trial: Trial, index: int | None
) -> dict[str, Any]:
    replicates = reading.replicates(service.db, sweep.id, trial.number)
    chosen = _most_telling(replicates) if index is None else replicate_at(replicates, index)
    storage = Storage(service.settings.storage_url, sweep.id)
    written = WrittenFiles(service.db, service.settings.storage_url, sweep.id)
    outputs = written.of_trial(trial.number) if spec_of(sweep).is_script else []
    return {
        "rows": [_Row(replicate, _name(trial, replicate)) for replicate in replicates],
        "chosen": chosen,
        "chosen_name": _name(trial, chosen),
        "has_fault": at_fault(replicates) is not None,
        "was_trained_here": study_of(sweep).supports(Capability.TRAINING),
        "outputs": next((run for run in outputs if run.replicate == chosen.index), None),
        "log": excerpt(read_log(storage, chosen), chosen.reason if at_fault([chosen]) else None),
        "use": use_of(storage, chosen, replicates),
    }


def _most_telling(replicates: Sequence[Replicate]) -> Replicate:
    """The one that went wrong, or else one that is running, or else the first."""
    running = (replicate for replicate in replicates if replicate.state is TrialState.RUNNING)
    return at_fault(replicates) or next(running, replicates[0])


def _name(trial: Trial, replicate: Replicate) -> str:
    """An imported run is named as its source names it. A negative seed is an unknown one."""
    runs, seeds = (trial.details.get(key) for key in (SOURCE_RUNS, SOURCE_SEEDS))
    seed = seeds[replicate.index] if seeds else replicate.seed if replicate.seed >= 0 else None
    if trial.folds:
        name = f"fold {replicate.index}"
    else:
        name = f"run {replicate.index}" if seed is None else f"seed {seed}"
    return f"{name} ({runs[replicate.index]})" if runs and runs[replicate.index] else name
