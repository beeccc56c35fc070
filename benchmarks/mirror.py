"""How soon MLflow has a sweep that has ended: a large one, and a small one behind a backlog."""

import shutil
import time

from benchmarks import sides
from benchmarks.results import Options, Row, ratios, spread
from benchmarks.warm_service import empty_trials
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror import store
from tests.support.stack import Stack, toy_spec

_PATIENCE_SECONDS = 1800


def keeping_up(options: Options) -> list[Row]:
    trials, queued = (20, 5) if options.smoke else (3000, 150)
    large, from_nothing, alone, behind = [], [], [], []
    for _ in range(options.rounds):
        with sides.service(options.cores) as stack:
            _seconds_after_end(stack, 4)  # The first sweep pays for the mirror's imports.
            alone.append(_seconds_after_end(stack, 4))
            large.append(_seconds_after_end(stack, trials))
            from_nothing.append(_copy_again(stack))
            _queue_and_cancel(stack, queued, options.cores)
            behind.append(_seconds_after_end(stack, 4))
    return [
        Row(
            f"From the end of {trials:,} empty trials until MLflow has every run and the report",
            spread(large, " s"),
            target="under 300 s",
        ),
        Row("The same from an empty MLflow, with the service's start", spread(from_nothing, " s")),
        Row(
            f"The same for 4 trials after {queued} queued sweeps were cancelled, against none",
            spread(behind, " s"),
            spread(alone, " s"),
            ratios(behind, alone),
        ),
    ]


def _seconds_after_end(stack: Stack, trials: int) -> float:
    sweep = stack.finish(stack.client.submit(empty_trials(trials)).id, timeout=_PATIENCE_SECONDS)
    return _mirrored_at(stack, sweep.id) - sweep.ended_at.timestamp()


def _mirrored_at(stack: Stack, sweep_id: str) -> float:
    stack.until(sweep_id, lambda sweep: sweep.mirrored, "MLflow to be level", _PATIENCE_SECONDS)
    now = time.time()
    if not all(trial.mlflow_run_id for trial in stack.client.trials(sweep_id)):
        raise RuntimeError("the sweep counts as mirrored, but some of its trials have no run")
    return now


def _copy_again(stack: Stack) -> float:
    """The newest sweep with all of its work still to do, as after a long outage of MLflow."""
    sweep_id = next(iter(stack.client.sweeps())).id
    stack.stop()
    (stack.home / store.DATABASE).unlink()
    for folder in (store.ARTIFACTS, "results"):
        shutil.rmtree(stack.home / folder)
    db = Database(f"sqlite:///{stack.home / 'ledger.db'}")
    outbox.mark_sweep(db, sweep_id, mirrored_revision=-1)
    db.close()
    began = time.time()
    return _mirrored_at(stack.start(), sweep_id) - began


def _queue_and_cancel(stack: Stack, count: int, cores: int) -> None:
    spec = toy_spec(epochs=100_000, sleep=0.2, top={"resources": {"cpus": cores}})
    queue = [stack.client.submit(spec).id for _ in range(count)]
    for sweep_id in reversed(queue):  # From the back, so that none of them starts.
        stack.client.cancel(sweep_id)
