"""The processor time that the service takes to answer a page that watches long runs."""

import json
import time

import numpy as np
from starlette.testclient import TestClient

from benchmarks import sides
from benchmarks.results import Options, Row, spread
from depthsweep.service.api.deps import Service
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import StepLog
from tests.support.browser import begin, start


def answers(options: Options) -> list[Row]:
    """Each trial has logged a noisy loss and its learning rate at every step."""
    steps, rows = 200 if options.smoke else 100_000, []
    with sides.scratch() as home:
        settings = Settings(home=home, token=None, database_url=None)
        db = open_ledger(settings)
        service = Service(settings, db, Supervisor(settings, db))
        http = TestClient(create_app(service), "http://127.0.0.1")
        _watch(service, http, 1, 2)  # The first answer pays for imports.
        for trials in (1, 8):
            rounds = [_watch(service, http, trials, steps) for _ in range(options.rounds)]
            for place, when in enumerate(("at first", "after a new step", "with no new step")):
                measure = f"The smoothed chart of {trials} × {steps:,} steps, {when}"
                rows.append(Row(measure, spread([times[place] for times in rounds], " ms")))
        db.close()
    return rows


def _watch(service: Service, http: TestClient, trials: int, steps: int) -> list[float]:
    writer = begin(service)
    storage = Storage(service.settings.storage_url, writer.sweep_id)
    logs = [StepLog(storage, start(writer, {"depth": 10}, [0]).stem) for _ in range(trials)]
    query = {"group": list(range(trials)), "smoothing": 0.99, "seen": ""}
    milliseconds, random = [], np.random.default_rng(0)
    for new_steps in range(steps), [steps], []:
        for log in logs:
            for step, loss in zip(new_steps, random.random(len(new_steps)), strict=True):
                log.add(step, {"loss": loss, "lr": 0.1})
            log.flush()
        began = time.process_time()
        answer = http.get(f"/ui/sweeps/{writer.sweep_id}/training", params=query)
        milliseconds.append(1000 * (time.process_time() - began))
        assert answer.status_code == (200 if new_steps else 204)
        if new_steps:
            chart = json.loads(answer.content)
            assert [line["points"][-1][0] for line in chart["lines"]] == [new_steps[-1]] * trials
            query["seen"] = chart["stamp"]
    return milliseconds
