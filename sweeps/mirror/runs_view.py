"""The view of MLflow's runs table that a sweep's link opens: its trials, in the order of the goal.

MLflow keeps a shared view in a tag of the experiment, and a link names it by a key. An address
alone can set the order and the filter, but not the columns.
"""

import json
import time
from collections.abc import Iterator
from contextlib import closing, suppress

from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import flatten, varied
from depthsweep.sweeps.domain.amendments import changed_parameters
from depthsweep.sweeps.domain.errors import NotFound
from depthsweep.sweeps.domain.mlflow_pages import TRIALS_VIEW
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.mirror.entries import RUN_TAG, SUMMARY, safe_key
from depthsweep.sweeps.mirror.tracking import Tracking
from depthsweep.sweeps.processes.messages import MirrorOrders
from depthsweep.sweeps.spec import relations
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.sweeps.studies.kinds import study_for

TAG = f"mlflow.sharedViewState.{TRIALS_VIEW}"
_LONGEST = 5000
"""The limit of MLflow's oldest stores."""
_RETRY_SECONDS = 15
_NAME = "attributes.`Run Name`"


def share(tracking: Tracking, experiment: str, sweep: Sweep) -> None:
    tracking.tag_experiment(experiment, TAG, view_of(sweep))


def catch_up(orders: MirrorOrders) -> None:
    """Share the views that sweeps of earlier releases lack. It waits for MLflow to answer."""
    with closing(Database(orders.database_url)) as db:
        while True:
            with suppress(Exception):  # The mirror's own copies report an MLflow that is down.
                tracking = Tracking(orders.tracking_uri, None)
                for experiment, sweep_id in tracking.experiments_without(TAG).items():
                    with suppress(NotFound):  # Another home may use the same MLflow.
                        share(tracking, experiment, reading.sweep(db, sweep_id))
                return
            time.sleep(_RETRY_SECONDS)


def view_of(sweep: Sweep) -> str:
    """The tag's value. It needs only the spec, so it is there before the first trial is."""
    spec = spec_of(sweep)
    metrics = [*spec.objective.needs, scope.held_out_metric(sweep)]
    goal, *others = (_column("metrics", name) for name in metrics)
    parameters = [_column("params", name) for name in _varied_parameters(sweep)]
    tags = ["variant", "state"] if spec.arm_names else ["state"]
    named = [goal, *others, *parameters, *(_column("tags", name) for name in tags)]
    columns = list(dict.fromkeys(named))
    order = [_NAME, "runDateAndNestInfo", *columns, "duration"]
    view = {
        "searchFilter": f"{_column('tags', RUN_TAG)} != '{SUMMARY}'",
        "orderByKey": goal,
        "orderByAsc": spec.objective.goal == "minimize",
        "selectedColumns": columns,
        "columnOrder": order,
        "columnWidths": {_NAME: 160},
    }
    while len(text := json.dumps(view)) > _LONGEST:
        order.remove(columns.pop())
    return text


def _column(kind: str, name: str) -> str:
    return f"{kind}.`{safe_key(name)}`"


def _varied_parameters(sweep: Sweep) -> Iterator[str]:
    """By the dotted names under which a trial's run has them."""
    for arm in study_for(spec_of(sweep)).arms:
        yield from flatten(arm)
    for name, entry in relations.leaves(sweep.spec):
        if entry.get("values"):
            yield from varied([flatten({name: value}) for value in entry["values"]])
        elif "value" not in entry:
            yield name
    yield from changed_parameters(sweep.amendments)
