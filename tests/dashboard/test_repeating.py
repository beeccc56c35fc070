"""A sweep's page has the winner's command, and the environment that its script ran in."""

import json
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from depthsweep.service.client import Client
from depthsweep.sweeps.domain.jobs import JobId
from depthsweep.sweeps.driver.build_log import BuildLog
from depthsweep.sweeps.storage.files import Storage
from tests.support import script_rig
from tests.support.browser import SCRIPT, begin, finish, record
from tests.support.projects import needing, write
from tests.support.rig import Rig
from tests.sweeps.analysis import made_up

SECRET = "hf-4711-secret"


@pytest.fixture
def rig(idle, tmp_path, monkeypatch):
    """On the served home, with a uv that can reach no index."""
    monkeypatch.setenv("DEPTHSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("HF_TOKEN", SECRET)
    made = Rig(idle[1].settings.home)
    with closing(made.db):
        yield made


def planned(rig, folder, requirements=None):
    spec = needing(folder, 0.5, environment={"secrets": ["HF_TOKEN"]})
    if requirements:
        write(folder, {"requirements.txt": requirements})
    return script_rig.plan(rig, json.loads(spec.read_text()), folder)


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_command_follows_the_winner_and_is_copied_whole(idle, page, has_clipboard):
    url, service = idle
    writer = begin(service)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    expect(page.locator("#rerun")).to_be_hidden()
    record(writer, [made_up.trial(0, {"depth": 10}, [9.0, 9.5, 9.2])])
    expect(page.locator("#rerun")).to_contain_text("Rerun the best so far")
    record(writer, [made_up.trial(1, {"depth": 20}, [3.0, 2.5, 3.1])])
    finish(writer)
    expect(page.locator("#rerun")).to_contain_text("Rerun the winner")
    with Client(url) as client:
        command = client.best(writer.sweep_id).command
    assert "--trial 1 --replicate 1" in command
    expect(page.locator("#command")).to_have_text(command)

    page.evaluate("window.clipboard = navigator.clipboard")
    if not has_clipboard:  # As over plain HTTP.
        page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined})")
    page.get_by_role("button", name="Copy the command").click()
    expect(page.locator("#copied")).to_have_text("Copied")
    assert page.evaluate("clipboard.readText()") == command
    expect(page.locator("#environment")).to_have_count(0)
    assert page.trouble == []


def test_a_build_is_shown_as_it_goes_and_then_with_its_packages(idle, rig, tmp_path, page):
    with script_rig.submitted(rig, planned(rig, tmp_path / "project")) as sweep_id:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}")
        expect(page.locator("#environment .badge")).to_have_text("not ready")
        driver = rig.driver(sweep_id).start_jobs()
        driver.conductor.poll()
        slow = BuildLog(Storage(rig.settings.storage_url, sweep_id), JobId(0, 0))
        slow.write(f"Downloading {SCRIPT}")
        slow.flush()
        expect(page.locator("#environment .badge")).to_have_text("building")
        expect(page.locator("#build-log")).to_have_text(f"Downloading {SCRIPT}")
        driver.finish()
    expect(page.locator("h1 .badge")).to_have_text("finished")
    expect(page.locator("#environment .badge")).to_have_text("ready")
    expect(page.locator("#environment dl div").first).to_have_text("numpy0.5")
    expect(page.locator("#build-log")).to_contain_text("+ numpy==0.5")
    expect(page.locator("#command")).to_contain_text(f"depthsweep replay {sweep_id}")
    with Client(idle[0]) as client:
        log = client.build_log(sweep_id)
    assert "building the environment from requirements.txt" in log and "loss=" not in log
    assert SECRET not in page.content() and page.locator("img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    found = Axe().run(page).response["violations"]
    assert [fault["id"] for fault in found if fault["impact"] in ("serious", "critical")] == []
    assert page.trouble == []


def test_a_failed_build_shows_its_error_without_a_secret(idle, rig, tmp_path, page):
    plan = planned(rig, tmp_path / "project", "--no-index\nlacking-${HF_TOKEN}\n")
    with script_rig.submitted(rig, plan) as sweep_id:
        driver = rig.driver(sweep_id)
        with pytest.raises(Exception, match="the sweep is failed"):
            driver.finish()
    page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}")
    expect(page.locator("#environment .badge")).to_have_text("failed")
    expect(page.locator("#build-log")).to_be_visible()
    expect(page.locator("#build-log")).to_contain_text("lacking-")
    assert SECRET not in page.content()
    expect(page.locator("#rerun")).to_be_hidden()
    assert page.trouble == []
