"""Runs a spec undisturbed, in this process, and tells how a disturbed sweep differs from it."""

import socket
import threading
from contextlib import contextmanager, nullcontext

import uvicorn

from depthsweep.service.api.deps import Service
from depthsweep.service.client import Client
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from tests.drill.kinds import PROGRAMS
from tests.support import script_rig
from tests.support.rig import Rig

_TRIAL_FIELDS = {"params", "state", "reason", "confirms", "seeds", "epochs_done", "metrics"}
_REPLICATE_FIELDS = {"seed", "state", "reason", "epochs_done", "metrics"}


def outcome(client, sweep_id):
    """Every number and decision of an ended sweep, each under a name that says where it is."""
    sweep = client.sweep(sweep_id)
    found = {
        "the sweep's state": (sweep.state.value, sweep.reason),
        "the counts of trials": sweep.counts,
        "the best trial": sweep.best and sweep.best.number,
    }
    for trial in client.trials(sweep_id):
        where = f"trial {trial.number}"
        trial.params.pop("sleep")  # An undisturbed run need not take its time.
        found |= _fields(where, trial, _TRIAL_FIELDS)
        for replicate in client.replicates(sweep_id, trial.number):
            found |= _fields(f"{where}, replicate {replicate.index}", replicate, _REPLICATE_FIELDS)
        for epoch in client.history(sweep_id, trial.number):
            found |= _fields(f"{where}, epoch {epoch.epoch}", epoch, {"metrics"})
    found["whether the best has a model"] = sweep.best and sweep.best.has_model
    return found | {"the finding": client.ranking(sweep_id).finding.replace(sweep_id, "ID")}


def _fields(where, record, names):
    fields = record.model_dump(mode="json", include=names)
    return {f"{where}: {name}": value for name, value in fields.items()}


def differences(found, expected):
    return [
        f"{name}\n    is        {found.get(name, 'missing')}"
        f"\n    should be {expected.get(name, 'missing')}"
        for name in expected | found
        if name not in found or name not in expected or found[name] != expected[name]
    ]


class Calm:
    def __init__(self, rig, client):
        self._rig, self._client = rig, client

    def outcome_of(self, kind, seed):
        rig, spec = self._rig, kind.spec(seed, sleep=0.0)
        if kind.is_script:
            submitted = script_rig.submitted(rig, script_rig.plan(rig, spec))
        else:
            submitted = nullcontext(rig.submit(spec))
        with submitted as sweep_id:
            rig.run(sweep_id, slots=1)
            if kind.added_seeds:
                self._client.extend(sweep_id, seeds=kind.added_seeds)
                rig.run(sweep_id, slots=1)
        return outcome(self._client, sweep_id)


@contextmanager
def calm_service(home):
    """It has an API, so that both sides of a comparison are read in the same way."""
    rig = Rig(home, programs_dir=PROGRAMS)
    app = create_app(Service(rig.settings, rig.db, Supervisor(rig.settings, rig.db)))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = threading.Thread(target=server.run, args=[[listener]])
        serving.start()
        try:
            yield Calm(rig, Client(f"http://127.0.0.1:{listener.getsockname()[1]}"))
        finally:
            server.should_exit = True
            serving.join()
            rig.db.close()
