"""The run that won a sweep, and how to repeat it."""

import shlex

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import by_hand, starters
from depthsweep.service.home.stored_code import StoredCode
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.validity import why_no_winner
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.records import Replicate, Sweep, Trial
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.report.results import finding_of
from depthsweep.sweeps.spec.model import Spec, spec_of
from depthsweep.sweeps.studies.capabilities import Capability
from depthsweep.sweeps.studies.imported.runs import SOURCE_RUNS, SOURCE_SEEDS
from depthsweep.sweeps.studies.kinds import study_for

_READ_BY_PYTHON = ("PYTHONPATH", "PYTHONHASHSEED", "CUBLAS_WORKSPACE_CONFIG")
_IN_ANY_SHELL = ("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG")


def best(
    settings: Settings, db: Database, sweep_id: str, python: str, url: str | None = None
) -> schemas.Best:
    """`python` is the asker's. `url` is this service's, if they ask over HTTP."""
    sweep, trials = reading.sweep(db, sweep_id), reading.trials(db, sweep_id)
    if (trial := sweep.best) is None or why_no_winner(sweep, trials):
        raise Conflict(f"sweep {sweep.id} has no winner to give. {finding_of(db, sweep, trials)}")
    spec = spec_of(sweep)
    run = _best_run(db, sweep, spec, trial)
    if not study_for(spec).supports(Capability.TRAINING):
        return _without_a_command(spec, trial, run)
    code = StoredCode.of(settings.storage_url, sweep) if spec.is_script else None
    plain = code and _plain_command(settings, sweep, trial, run, code, python, in_private=not url)
    folder = code.workplace.folder if code else None
    # Only the home has the code and the variables of a sweep that `run` started.
    where = ["--url", url] if url and not folder else ["--home", str(settings.home)]
    program = ["depthsweep"] if python == "python" else [python, "-P", "-m", "depthsweep"]
    which = [sweep.id, "--trial", str(trial.number), "--replicate", str(run.index)]
    return schemas.Best(
        trial=trial.number,
        replicate=run.index,
        params=trial.params,
        seed=run.seed,
        fold=run.index if spec.folds else None,
        metric=spec.metric.name,
        value=run.metrics.get(spec.metric.name),
        command=plain or shlex.join([*program, "replay", *which, *where]),
        folder=folder,
    )


def _without_a_command(spec: Spec, trial: Trial, run: Replicate) -> schemas.Best:
    """The run is named as its source names it."""
    names, seeds = (trial.details.get(key) for key in (SOURCE_RUNS, SOURCE_SEEDS))
    return schemas.Best(
        trial=trial.number,
        replicate=run.index,
        params=trial.params,
        seed=seeds[run.index] if seeds else run.seed if run.seed >= 0 else None,
        fold=None,
        metric=spec.metric.name,
        value=run.metrics.get(spec.metric.name),
        command=None,
        folder=None,
        source_run=names[run.index] if names else None,
    )


def _best_run(db: Database, sweep: Sweep, spec: Spec, trial: Trial) -> Replicate:
    """The one whose model is kept, if any is."""
    runs = reading.replicates(db, sweep.id, trial.number)
    index: int | None = trial.details.get("model_replicate") if trial.has_model else None
    return spec.objective.best_run(runs) if index is None else runs[index]


def _plain_command(
    settings: Settings,
    sweep: Sweep,
    trial: Trial,
    run: Replicate,
    code: StoredCode,
    python: str,
    *,
    in_private: bool,
) -> str | None:
    spec, variables = spec_of(sweep), {}
    is_seeded = spec.varies_seed(sweep.amendments, run.index, trial.is_rerun)
    if spec.has_several_seeds and not is_seeded:  # The recorded command is a later seed's.
        return None
    if record := starters.read(settings, sweep.id):
        python, kept = record.python, record.variables or {}
        read = {*code.names(kept), *_READ_BY_PYTHON}.difference(_IN_ANY_SHELL)
        variables = {name: value for name, value in kept.items() if name in read}
    if variables and not in_private:  # One of them could be a key that does not look like one.
        return None
    return by_hand.plain_command(spec, trial, run, code, python, variables)
