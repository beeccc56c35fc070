"""Chromium, and an application with no cluster whose results the tests make up."""

import json
import os
import re
import shutil
import threading
from contextlib import contextmanager
from functools import partial

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from depthsweep.service.api.deps import Service
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.runtime.app import create_app
from depthsweep.service.runtime.server import listen
from depthsweep.service.submission import submission
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.sweeps.ledger import leases, reading
from depthsweep.sweeps.ledger.driver_writer import DriverWriter
from tests.support.stack import eventually
from tests.sweeps.analysis import made_up

SCRIPT = "<script>alert(1)</script><img src=x>"
PATIENCE_MS = int(
    os.environ.get("BROWSER_PATIENCE_MS", 300_000)
)  # A guard against hangs, not a measure.


def launched():
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=offline)


def opened(browser):
    """Its `trouble` lists console errors, exceptions, and requests to other machines."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.trouble = trouble = []
    page.on("console", lambda note: note.type == "error" and trouble.append(note.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    outside = re.compile(r"https?://(?!127\.0\.0\.1:)")
    page.on("request", lambda request: outside.match(request.url) and trouble.append(request.url))
    yield page
    context.close()


@contextmanager
def served(home, token=None):
    """The application with no cluster: its address, and its `Service`."""
    settings = Settings(home=home, token=token, database_url=None, ray_address="127.0.0.1:1")
    db = open_ledger(settings)
    service = Service(settings, db, Supervisor(settings, db))
    listener = listen("127.0.0.1", 0, "port")
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    eventually(lambda: server.started)
    yield f"http://127.0.0.1:{listener.getsockname()[1]}", service
    server.should_exit = True
    thread.join()


def begin(service, **spec):
    """A running sweep, whose driver is the test."""
    spec = {"dataset": "digits", "parameters": {"depth": [10, 20]}} | spec
    plan = submission.plan(service.settings, json.dumps(spec).encode())
    sweep_id = submission.submit(service.db, plan).id
    lease = leases.acquire(service.db, leases.driver(sweep_id), os.getpid())
    writer = DriverWriter(service.db, sweep_id, lease)
    writer.begin()
    return writer


def record(writer, trials):
    for trial in trials:
        job = start(writer, trial.params, trial.seeds)
        ending = {"state": TrialState(trial.state), "reason": trial.reason}
        writer.record(job, Report(epoch=1, metrics=trial.metrics, seconds=trial.seconds, **ending))


def start(writer, params, seeds):
    job = JobId(writer.add_trial(params, {}, seeds, one_job=True).number, 0)
    writer.running(job)
    return job


def finish(writer):
    writer.end(SweepState.FINISHED, None, reading.sweep(writer.db, writer.sweep_id).revision)


def figures_are_shown(page, count):
    """A figure loads only when it comes near the window, and a live page may replace it."""
    images = page.locator("figure img")
    expect(images).to_have_count(count)
    for image in images.all():
        is_shown = "image => (image.scrollIntoView(), image.complete && image.naturalWidth > 0)"
        eventually(partial(image.evaluate, is_shown), "a figure to load")


def ended_search(service, count=40, **spec):
    """A finished random search of seven parameters, with three epochs of each trial."""
    rate = {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.1}
    ranges = {"arch": ["sresnet", "resnet"], "depth": [8, 14, 20, 32, 54], "width": [8, 16, 24]}
    ranges |= {"p_s": {"min": 0.2, "max": 1}, "lr": rate, "batch_size": [32, 64, 128]}
    ranges["label_smoothing"] = {"min": 0, "max": 0.2}
    writer = begin(service, method="random", run_cap=count, seeds=2, parameters=ranges, **spec)
    for trial in made_up.search(count):
        more = {"batch_size": 32 << trial.number % 3, "label_smoothing": trial.number % 19 / 100}
        job = start(writer, trial.params | more, trial.seeds)
        for epoch in (1, 2):
            early = {"val_error": [v * (4 - epoch) for v in trial.metrics["val_error"]]}
            writer.record(job, Report(epoch=epoch, metrics=early | {"train_loss": [2 / epoch] * 2}))
        ending = {"state": trial.state, "reason": trial.reason, "details": trial.details}
        writer.record(job, Report(epoch=3, metrics=trial.metrics, seconds=trial.seconds, **ending))
    finish(writer)
    return writer.sweep_id
