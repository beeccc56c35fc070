"""From the runs that a client sent to a finished sweep in the ledger."""

import time
from contextlib import closing
from itertools import islice
from pathlib import Path

from pydantic import ValidationError

from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.ledger import imports
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.processes.imports import collector_paused
from depthsweep.sweeps.spec.diagnostics import explain
from depthsweep.sweeps.spec.document import dotted
from depthsweep.sweeps.spec.limits import MAX_MISTAKES
from depthsweep.sweeps.studies.imported.plan import plan_import
from depthsweep.sweeps.studies.imported.runs import ExistingRuns


def import_runs(db: Database, given: ExistingRuns, owner: str) -> str:
    """Returns the new sweep's id."""
    plan = plan_import(given, now := time.time())
    return imports.create_finished(
        db,
        name=given.name or given.source,
        spec=plan.spec,
        owner=owner,
        trials=plan.trials,
        replicates=plan.replicates,
        now=now,
    )


@collector_paused()
def import_file(database_url: str, path: Path, owner: str) -> str:
    """As `import_runs`, of a request's body, in a process that has no ledger open."""
    try:
        given = ExistingRuns.model_validate_json(path.read_bytes())
    except ValidationError as error:
        mistakes = islice(explain(error), MAX_MISTAKES)
        raise BadInput(*(Mistake(dotted(place), why) for place, why in mistakes)) from None
    with closing(Database(database_url)) as db:
        return import_runs(db, given, owner)
