"""The dashboard in real Chromium: on the real service, and on a ledger of made-up results."""

import csv
import io
import json
import os
import re
import shutil
import threading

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
from depthsweep.sweeps.report.figures import canvas
from tests.support.stack import eventually
from tests.sweeps.analysis import made_up

SCRIPT = "<script>alert(1)</script><img src=x>"
PATIENCE_MS = 300_000  # A guard against hangs, not a measure.
SPEC = """
name: from the form
dataset: digits
parameters: {depth: [8, 10], p_s: [0.5, 1.0], width: 4, epochs: 1}
seeds: 2
max_concurrent: 1
"""


@pytest.fixture(scope="module")
def browser():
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


@pytest.fixture
def page(browser):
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


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """The application with no cluster and no token: its address, and its `Service`."""
    settings = Settings(home=tmp_path_factory.mktemp("idle"), token=None, database_url=None)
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
    expect(page.locator("figure img")).to_have_count(count)
    images = page.locator("figure img")
    images.evaluate_all("images => Promise.all(images.map(image => image.decode()))")


def sign_in(page, service, path):
    assert page.goto(service.url + path).status == 401
    page.get_by_label("token").fill(service.token)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(service.url + path)
    # Chromium logs the status of the sign-in page itself.
    assert all("401" in line for line in page.trouble), page.trouble
    page.trouble.clear()


def test_a_sweep_from_the_form_to_its_report_and_to_mlflow(service, page):
    sign_in(page, service, "/ui/new")
    expect(page.locator("#plan")).to_have_text(re.compile(r"^\d+ trials$"))
    page.get_by_label("Spec").fill(SPEC)
    expect(page.locator("#plan")).to_have_text("4 trials")
    page.get_by_role("button", name="Start sweep").click()
    page.wait_for_url("**/ui/sweeps/*")
    sweep_id = page.url.rpartition("/")[2]

    page.evaluate("window.sameDocument = true")
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator("#trials .badge")).to_have_text(["complete"] * 4)
    figures_are_shown(page, 2)
    assert page.evaluate("window.sameDocument")
    finding = service.client.ranking(sweep_id).finding
    expect(page.locator(".finding")).to_have_text(finding)

    page.get_by_role("link", name="trial 0").click()
    expect(page.locator(".log")).to_have_text(service.client.logs(sweep_id, 0))
    figures_are_shown(page, 1)
    page.get_by_role("link", name="from the form").click()
    page.get_by_role("link", name="Report").click()
    expect(page.locator("#ranking tbody tr")).to_have_count(4)
    expect(page.locator(".finding")).to_have_text(finding)
    assert page.trouble == []

    sweep = service.mirrored(sweep_id)
    page.go_back()
    page.get_by_role("link", name="Open in MLflow").click()
    page.wait_for_url(f"{sweep.mlflow_url}*")
    page.get_by_role("tab", name="Model metrics").click()
    for curve in ("error_vs_depth", "error_vs_p_s"):
        expect(page.get_by_text(f"summary ({curve}/")).to_have_count(2)
    expect(page.locator(".js-plotly-plot")).to_have_count(4)
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_text("curves", exact=True).click()
    for curve in ("error_vs_depth", "error_vs_p_s"):
        page.get_by_text(f"{curve}.png", exact=True).click()
        expect(page.get_by_alt_text(f"curves/{curve}.png")).not_to_have_js_property(
            "naturalWidth", 0
        )


def test_spec_errors_are_shown_at_their_lines(service, page):
    sign_in(page, service, "/ui/new")
    spec = f"dataset: digits\nparameters:\n  depht: [8, 10]\n  arch: '{SCRIPT}'\n"
    page.get_by_label("Spec").fill(spec)
    page.get_by_role("button", name="Start sweep").click()
    expect(page.locator("#verdict .error")).to_contain_text(["line 3 · parameters.depht", "line 4"])
    expect(page.locator("#verdict")).to_contain_text("did you mean 'depth'")
    expect(page.locator("#lines li:nth-child(3)")).to_have_class("wrong")
    expect(page.locator("#verdict img")).to_have_count(0)
    expect(page.get_by_label("Spec")).to_have_value(spec)


def test_the_api_page_loads_nothing_from_elsewhere_and_can_call(service, page):
    sign_in(page, service, "/docs")
    expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
    page.locator("[data-path='/cluster']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ready": true')
    assert page.trouble == []


def test_pause_resume_and_cancel(idle, page):
    url, service = idle
    sweep_id = begin(service).sweep_id
    page.goto(f"{url}/ui/sweeps/{sweep_id}")
    page.on("dialog", lambda dialog: dialog.accept())
    for button, state in (("Pause", "pausing"), ("Resume", "running"), ("Cancel", "cancelled")):
        page.get_by_role("button", name=button).click()
        expect(page.locator("h1 .badge")).to_have_text(state)
        assert reading.sweep(service.db, sweep_id).state == state
    expect(page.locator("#heading button")).to_have_count(0)
    assert page.trouble == []


@pytest.mark.parametrize("text", [SCRIPT, "=1+1"])
def test_users_text_stays_text(idle, page, text):
    url, service = idle
    writer = begin(service, name=text)
    kinds = [{"depth": depth, text: value} for depth in (10, 20) for value in (text, "other")]
    trials = [made_up.trained(number, params) for number, params in enumerate(kinds)]
    record(writer, [*trials, made_up.trial(4, kinds[0], [1.0], state="failed", reason=text)])
    finish(writer)
    api = f"/sweeps/{writer.sweep_id}"
    for path in ("/", f"/ui{api}", f"/ui{api}/trials/4", f"{api}/report"):
        page.goto(url + path)
        assert text in page.locator("body").inner_text()
        assert page.locator("body script, img[src=x]").count() == 0
    for view in ("curves", "ranking", "heatmap"):
        table = page.request.get(f"{url}{api}/export/{view}?format=csv").text()
        cells = [cell for row in csv.reader(io.StringIO(table)) for cell in row]
        assert any(text in cell for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)
    assert "<script" not in page.request.get(f"{url}/ui{api}/curves/0").text()
    assert page.trouble == []


def test_a_long_sweep_comes_in_pages_best_first(idle, page):
    url, service = idle
    writer = begin(service)
    record(writer, made_up.search(60))
    finish(writer)
    sweep = reading.sweep(service.db, writer.sweep_id)
    page.goto(f"{url}/ui/sweeps/{sweep.id}")
    rows = page.locator("#trials tbody a")
    seen = rows.all_inner_texts()
    assert seen[0] == f"trial {sweep.best.number}"
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_count(10)
    assert sorted(seen + rows.all_inner_texts()) == sorted(f"trial {n}" for n in range(60))
    page.get_by_role("link", name="pruned").click()
    expect(page.locator("#trials .badge")).to_have_text(["pruned"] * sweep.counts["pruned"])
    assert page.trouble == []


def test_a_curve_is_drawn_again_only_when_a_result_changes(idle, page, monkeypatch):
    url, service = idle
    drawn, draw = [], canvas.draw
    monkeypatch.setattr(canvas, "draw", lambda *given: drawn.append(given[1]) or draw(*given))
    monkeypatch.setattr("depthsweep.service.dashboard.snapshots._REST_SECONDS", 0)
    writer = begin(service)
    record(writer, [made_up.trained(0, {"depth": 10})])
    running = start(writer, {"depth": 20}, [0, 1, 2])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    first = page.locator("figure img").get_attribute("src")

    writer.record(running, Report(epoch=1, metrics={"val_error": [77.0] * 3}))
    expect(page.locator("#trials")).to_contain_text("77.0")
    assert page.request.get(url + first).ok
    assert len(drawn) == 1

    final = {"val_error": [77.0] * 3, "test_error": [1.0] * 3}
    writer.record(running, Report(state=TrialState.COMPLETE, metrics=final))
    expect(page.locator("figure img")).not_to_have_attribute("src", first)
    assert [len(curve.series[0].points) for curve in drawn] == [1, 2]


def test_an_unknown_sweep_gets_a_page_that_says_so(idle, page):
    answer = page.goto(f"{idle[0]}/ui/sweeps/nothing")
    assert answer.status == 404
    assert "script-src 'self';" in answer.headers["content-security-policy"]
    expect(page.locator("main")).to_contain_text("there is no sweep 'nothing'")
