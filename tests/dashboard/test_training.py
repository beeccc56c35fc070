"""The live chart of training, on a sweep's page and on a trial's."""

import re
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from depthsweep.service.dashboard import training_chart
from depthsweep.sweeps.domain.actions import Fork
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.records import PAUSED_AT
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.steps import StepLog
from tests.support import script_rig, swept_project
from tests.support.browser import SCRIPT, begin, start
from tests.support.rig import Rig
from tests.support.training_chart import drawn, option

WAITS_WITHIN_ITS_FIRST_EPOCH = """
    import os, time, wandb
    wandb.init().config.lr
    for step in range(1, 101):
        wandb.log({"loss": 1 / step}, step=step)
        while step == 77 and not os.path.exists(%r):
            time.sleep(0.05)
        if step in (80, 100):
            wandb.log({"val_loss": step}, step=step)
"""


@pytest.fixture(autouse=True)
def no_trouble(page):
    yield
    assert page.trouble == []


def choose(page, **choices):
    for label, choice in choices.items():
        page.locator("#training").get_by_label(label.replace("_", " ")).select_option(label=choice)


def log_steps(service, job, writer, values, *, first=1, after=None, name="loss"):
    log = StepLog(Storage(service.settings.storage_url, writer.sweep_id), job.stem)
    log.begin(after or 0, resumes=after is not None)
    for step, value in enumerate(values, first):
        log.add(step, {name: value})
    log.flush()


def test_a_script_is_watched_before_its_first_epoch_and_to_its_end(idle, page, tmp_path):
    url, rig = idle[0], Rig(idle[1].settings.home)
    gate, project = tmp_path / "go on", tmp_path / "project"
    spec = swept_project.write(project, WAITS_WITHIN_ITS_FIRST_EPOCH % str(gate), seeds=1)
    submitted = script_rig.submitted(rig, script_rig.plan(rig, spec, project))
    with submitted as sweep_id, ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(rig.run, sweep_id)
            page.goto(f"{url}/ui/sweeps/{sweep_id}")
            points = drawn(page, "trial 0 value", lambda points: len(points) == 77)
            assert points == [[step, 1 / step] for step in range(1, 78)]
            page.locator("#training").get_by_role("link", name="trial 0").click()
            heading = page.locator("#heading")
            expect(heading).to_contain_text(re.compile(r"· 77 steps in (?!0\.0 s)"))
            line = f"seed {rig.trials(sweep_id)[0].seeds[0]} value"
            choose(page, X_axis="Time")
            times = [x for x, _ in drawn(page, line, lambda points: points[-1][0] != 77)]
            assert times == sorted(times) and times[0] > 0
        finally:
            gate.touch()
        running.result()
    expect(heading).to_contain_text("2 epochs and 100 steps in")
    expect(page.get_by_role("option", name="Epoch")).to_be_enabled()
    choose(page, X_axis="Epoch")
    assert drawn(page, line, lambda points: points[-1] == [2, 0.01])[79] == [1, 1 / 80]
    choose(page, Metric="val_loss", X_axis="Step")
    drawn(page, line, lambda points: points == [[80, 80], [100, 100]])
    rig.db.close()


def test_choices_and_zoom_outlast_new_steps_and_a_reload_and_a_spike_shows(idle, page):
    url, service = idle
    job = start(writer := begin(service), {"depth": 10}, [0])
    values = [500 if step == 31_337 else 1 + step % 2 for step in range(1, 100_001)]
    log_steps(service, job, writer, values, name=SCRIPT)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    points = drawn(page, "trial 0 value")
    assert [31_337, 500] in points and len(points) < 2000
    choose(page, Smoothing="0.99", Y_scale="Log")
    assert [31_337, 500] in drawn(page, "trial 0 raw")
    assert drawn(page, "trial 0 value")[-1] == pytest.approx([100_000, 1.5], abs=0.01)

    page.locator(".plot").scroll_into_view_if_needed()
    box = page.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + 0.6 * box["width"], middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.8 * box["width"], middle, steps=3)
    page.mouse.up()
    assert 75_000 < drawn(page, "trial 0 raw", lambda points: points[0][0] > 50_000)[-1][0] < 85_000
    for label, text in ("To", ""), ("From", "99991"):
        page.get_by_label(label, exact=True).fill(text)
        page.keyboard.press("Enter")
    log_steps(service, job, writer, [7], first=100_001, after=0, name=SCRIPT)
    for _ in range(2):
        points = drawn(page, "trial 0 raw", lambda points: points[-1][1] == 7 and len(points) < 20)
        assert [x for x, _ in points] == list(range(99_990, 100_002))
        assert option(page)["yAxis"][0]["type"] == "log"
        page.reload()
    page.get_by_role("button", name="Reset zoom").click()
    drawn(page, "trial 0 raw", lambda points: points[0][0] == 1)
    assert page.locator("img[src=x]").count() == 0


def test_seeds_are_shown_each_or_as_a_mean_that_is_dashed_where_one_is_behind(idle, page):
    url, service = idle
    writer = begin(service)
    writer.add_trial({"depth": 10}, {}, [5, 6], one_job=False)
    for index, values in enumerate([[1, 2, 3], [3, 6]]):
        writer.running(job := JobId(0, index))
        log_steps(service, job, writer, values)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    assert drawn(page, "trial 0 value") == [[1, 2], [2, 4]]
    assert drawn(page, "trial 0 partial") == [[2, 4], [3, 3]]
    expect(page.locator("#training .hint")).to_contain_text("dashed where only some")
    choose(page, Seeds="Each")
    assert drawn(page, "trial 0, seed 6 value") == [[1, 3], [2, 6]]


def test_the_first_loss_takes_the_place_of_a_value_from_before_training(idle, page):
    url, service = idle
    job = start(writer := begin(service), {"depth": 10}, [0])
    log_steps(service, job, writer, [900], name="n_params")
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    assert drawn(page, "trial 0 value") == [[1, 900]]
    log_steps(service, job, writer, [3, 2], first=2, after=0)
    drawn(page, "trial 0 value", lambda points: points == [[2, 3], [3, 2]])
    (row,) = page.request.get(f"{url}/ui/sweeps/{writer.sweep_id}/table").json()["rows"]
    assert (row["epochs"], row["seconds"]) == (0, None)


def test_more_steps_than_fit_in_memory_are_drawn_only_a_trial_at_a_time(idle, page, monkeypatch):
    url, service = idle
    monkeypatch.setattr(training_chart, "MOST_STEP_BYTES", 10)
    writer = begin(service)
    for depth in (10, 20):
        log_steps(service, start(writer, {"depth": depth}, [0]), writer, [depth, 1])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?view=learning&group=p.depth")
    expect(page.locator("#training .empty")).to_contain_text("too many steps to draw together")
    choose(page, Group_by="Trial")
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?trial=1")
    assert drawn(page, "trial 1 value") == [[1, 20], [2, 1]]


def test_trials_are_grouped_by_a_parameters_values_or_ranges(idle, searched, page):
    trials = reading.trials(idle[1].db, searched)
    page.goto(f"{idle[0]}/ui/sweeps/{searched}?view=learning")
    choose(page, Group_by="arch")
    last = [t.metrics["val_error"] for t in trials if t.params["arch"] == "resnet"]
    assert drawn(page, "arch: resnet value")[-1] == pytest.approx([3, fmean(map(fmean, last))])
    band = [y for x, y in drawn(page, "arch: resnet range") if x == 3]
    assert band == [min(map(min, last)), max(map(max, last))]
    expect(page.get_by_role("option", name="Step")).to_be_disabled()  # It has only epochs.
    choose(page, Group_by="lr", X_axis="Time")
    page.reload()
    expect(page.locator("#training li")).to_have_text([re.compile(r"lr: .+ to .+ \(10 trials")] * 4)
    expect(page.get_by_role("img", name="val_error by time for lr")).to_be_visible()


def test_a_fork_goes_on_from_its_parents_curve_and_a_new_start_replaces_a_curve(idle, page):
    url, service = idle
    parent = start(writer := begin(service), {"depth": 10}, [0])
    log_steps(service, parent, writer, [9, 8])
    paused = {"state": TrialState.PENDING, "details": {PAUSED_AT: 1}}
    writer.record(parent, Report(epoch=1, metrics={"val_error": [5.0]}, seconds=10, **paused))
    writer.carry_out([Fork(parent=0, params={"depth": 20})], True)
    writer.running(fork := JobId(1, 0))
    log_steps(service, parent, writer, [7, 7], first=3, after=1)
    log_steps(service, fork, writer, [3, 2], first=3, after=1)
    writer.record(fork, Report(epoch=2, metrics={"val_error": [4.0]}, seconds=20))
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    assert drawn(page, "trial 1 value") == [[1, 9], [2, 8], [3, 3], [4, 2]]
    choose(page, Metric="val_error (%)", X_axis="Time")
    drawn(page, "trial 1 value", lambda points: points == [[10, 5], [30, 4]])
    writer.running(parent)
    writer.record(parent, Report(starts_over=True, epoch=1, metrics={"val_error": [6.0]}))
    drawn(page, "trial 0 value", lambda points: points == [[0, 6]])


@pytest.mark.parametrize("width", [1280, 390])
def test_ticked_trials_are_overlaid_in_view_and_fit_the_screen(idle, searched, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{idle[0]}/ui/sweeps/{searched}")
    boxes = page.locator("#table .tabulator-row [type=checkbox]")
    for count, place in enumerate((9, 0, 4), 1):
        boxes.nth(place).check()
        expect(page.locator("#training li")).to_have_count(count)
        expect(page.locator(".plot")).to_be_in_viewport(ratio=0.95)
        expect(boxes.nth(place)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".plot").bounding_box()["width"] > 0.85 * width
    found = Axe().run(page, context="#training").response["violations"]
    assert [one["id"] for one in found if one["impact"] in ("serious", "critical")] == []


def test_a_chart_with_nothing_to_draw_says_why_and_a_wrong_link_is_harmless(idle, page):
    url, service = idle
    writer = begin(service)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?by=time&smooth=9&from=x&trial=99&metric=gone")
    expect(page.locator("#training .empty")).to_have_text("No trial has started yet.")
    start(writer, {"depth": 10}, [0])
    expect(page.locator("#training .empty")).to_have_text("Waiting for the first logged value.")
    old = b'{"format": 1, "points": {"loss": [[1, 0.5], [2, 0.25]]}}'
    Storage(service.settings.storage_url, writer.sweep_id).write("steps/0/000000.json", old)
    assert drawn(page, "trial 0 value") == [[1, 0.5], [2, 0.25]]
    expect(page.locator("#training .hint")).to_contain_text(
        "No value of gone is known here. No time is known for loss, so it is drawn by step."
    )
    path = f"{url}/ui/sweeps/{writer.sweep_id}/training?group=0"
    assert page.request.get(f"{path}&seen={page.request.get(path).json()['stamp']}").status == 204
    assert [page.request.get(path + bad).status for bad in (",x", "&smoothing=1")] == [422, 422]
