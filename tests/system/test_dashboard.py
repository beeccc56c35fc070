"""The dashboard in real Chromium, on the real service. tests/dashboard has the rest."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import SCRIPT, figures_are_shown
from tests.support.stack import toy_spec

SPEC = """
name: from the form
dataset: digits
parameters: {depth: [8, 10], p_s: [0.5, 1.0], width: 4, epochs: 1}
seeds: 2
max_concurrent: 1
"""


def sign_in(page, service, path):
    assert page.goto(service.url + path).status == 401
    page.get_by_label("token").fill(service.token)
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(service.url + path)
    # Chromium logs the status of the sign-in page itself.
    assert all("401" in line for line in page.trouble), page.trouble
    page.trouble.clear()


def run_is_shown_in_training_mode(page, name):
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    expect(page.get_by_role("link", name="Model registry")).to_be_visible()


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
    finding = str(service.client.finding(sweep_id)).replace("`", "")
    expect(page.locator(".finding")).to_have_text(finding)

    page.get_by_role("link", name="trial 0").click()
    expect(page.locator(".log")).to_have_text(service.client.logs(sweep_id, 0, replicate=0))
    expect(page.get_by_role("img", name="Learning curves of val_error by epoch")).to_be_visible()
    page.get_by_role("link", name="from the form").click()
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.locator("#ranking tbody tr")).to_have_count(4)
    expect(page.locator(".finding")).to_have_text(finding)
    assert page.trouble == []

    sweep = service.mirrored(sweep_id)
    page.go_back()
    page.get_by_role("link", name="Open in MLflow").click()
    page.wait_for_url(f"{sweep.mlflow_url}/**")
    expect(page.get_by_alt_text("overview.png")).to_have_js_property("naturalWidth", 680)
    page.goto(f"{service.url}/ui/sweeps/{sweep_id}")
    page.get_by_role("link", name="Trials in MLflow").click()
    trials = service.client.trials(sweep_id)
    cells = page.locator('.ag-center-cols-container [col-id="metrics.`val_error`"]')
    expect(cells).to_have_text([re.compile(r"\d")] * 4)
    values = [float(text) for text in cells.all_inner_texts()]
    assert values == pytest.approx(sorted(t.metrics["val_error"].mean for t in trials), rel=1e-3)
    for name in ("val_error", "test_error", "depth", "p_s"):
        expect(page.get_by_role("columnheader", name=name, exact=True).first).to_be_in_viewport()
    expect(page.get_by_role("columnheader", name="width")).to_have_count(0)
    page.get_by_role("link", name="trial 1").click()
    run_is_shown_in_training_mode(page, "trial 1")
    page.evaluate("""localStorage["mlflow.workflowType_v1"] = '"genai"'""")
    page.goto(f"{service.url}/ui/sweeps/{sweep_id}/trials/0")
    page.get_by_role("link", name="Open in MLflow").click()
    run_is_shown_in_training_mode(page, "trial 0")
    page.goto(sweep.mlflow_url)
    back = page.get_by_role("link", name="Open in depthsweep")
    expect(back).to_have_attribute("href", f"{service.url}/ui/sweeps/{sweep_id}")


def test_a_failed_trials_run_has_its_log(service):
    sweep = service.mirrored(service.run(toy_spec(fault=["raise", "none"])).id)
    query = {"run_uuid": service.client.trial(sweep.id, 0).mlflow_run_id, "path": "log.txt"}
    assert "the toy broke" in httpx.get(f"{service.mlflow_url}/get-artifact", params=query).text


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
