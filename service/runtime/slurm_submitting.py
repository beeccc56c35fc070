"""Finds or makes the sweep of a `run --slurm`, and hands it to a job."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import turns
from depthsweep.service.home.ledger import check_may_migrate, open_ledger, slurm_folder
from depthsweep.service.home.loans import Loan
from depthsweep.service.home.privacy import keep_from_others
from depthsweep.service.runtime.claiming import claim
from depthsweep.service.submission import submission
from depthsweep.sweeps.ledger import lending, reading
from depthsweep.sweeps.studies.plan import SweepPlan


def submit_plan(
    settings: Settings,
    plan: SweepPlan,
    options: Sequence[str],
    say: Callable[[str], None],
    *,
    fresh: bool,
) -> tuple[str, str]:
    """Returns the sweep's id, and what has become of it."""
    keep_from_others(settings.home)  # A cluster has many users, and the ledger may hold secrets.
    turns.check_has_locks(settings.home)
    slurm_folder(settings.home).mkdir(exist_ok=True)
    check_may_migrate(settings)
    with closing(open_ledger(settings)) as db:
        lent = lending.lent_sweeps(db)
        for twin in [] if fresh else reading.unfinished_twins(db, submission.digest(plan)):
            if twin.id in lent and (job := Loan(settings, twin.id).job()):
                kept = f"This spec is with Slurm already, as sweep {twin.id} in job {job.id}"
                return twin.id, f"{kept}. Pause it to change its options; --fresh starts another."
        with claim(settings, db, plan, fresh=fresh) as (sweep_id, continued, notices):
            if continued:
                say(f"Continuing sweep {sweep_id}; --fresh would start another.")
            for notice in notices:
                say(notice)
            job = Loan(settings, sweep_id).submit(db, options, Path.cwd())
    return sweep_id, f"Submitted sweep {sweep_id} as Slurm job {job.id}."
