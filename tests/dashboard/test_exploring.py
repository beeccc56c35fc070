"""The table of trials and the views beside it."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

from depthsweep.sweeps.domain.actions import Rerun
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.ledger.transaction import editing
from depthsweep.sweeps.studies.kinds import study_of
from tests.support.browser import begin, finish, record, start
from tests.support.training_chart import drawn
from tests.sweeps.analysis import made_up

OPTION = """async () => (await import("/ui/static/vendor/echarts-6.1.0.js"))
    .getInstanceByDom(document.getElementById("chart")).getOption()"""


@pytest.fixture
def trials(idle, searched, page):
    page.goto(f"{idle[0]}/ui/sweeps/{searched}")
    expect(page.locator("#count")).to_have_text("40 trials")
    yield reading.trials(idle[1].db, searched)
    assert page.trouble == []


def first_rows_are(page, trials):
    for place, trial in enumerate(trials[:5]):
        expect(page.locator("#table a").nth(place)).to_have_text(f"trial {trial.number}")


def title(page, text):
    return page.locator(".tabulator-col-title").get_by_text(text, exact=True)


def chart(page, view, label):
    page.get_by_role("button", name=view, exact=True).click()
    expect(page.get_by_role("img", name=label)).to_be_visible()
    return page.evaluate(OPTION)


def mean(trial, metric="val_error"):
    return trial.summary(metric).mean


def test_the_table_sorts_filters_and_hides_and_a_link_shows_the_same(page, trials):
    first_rows_are(page, sorted((t for t in trials if t.state == "complete"), key=mean))
    title(page, "lr").click()
    title(page, "lr").click()
    page.get_by_label("Filter by depth").press_sequentially("8..14")
    page.get_by_label("Filter by val_error").press_sequentially("<4")
    wanted = [t for t in trials if t.params["depth"] <= 14 and mean(t) < 4]
    page.get_by_text("Columns", exact=True).click()
    page.get_by_role("checkbox", name="width").uncheck()
    page.get_by_label("train_error (%)", exact=True).check()
    for _ in range(2):
        expect(page.locator("#count")).to_have_text(f"{len(wanted)} of 40 trials")
        first_rows_are(page, sorted(wanted, key=lambda trial: -trial.params["lr"]))
        expect(title(page, "width")).to_be_hidden()
        expect(title(page, "train_error (%)")).to_be_visible()
        page.goto(page.url)
    page.get_by_role("button", name="Clear filters").click()
    expect(page.locator("#count")).to_have_text("40 trials")


def test_downloads_are_whole_and_named_apart(page, trials):
    def download(link):
        with page.expect_download() as started:
            link.click()
        return started.value.suggested_filename, started.value.path().read_text()

    rows = list(csv.DictReader(io.StringIO(download(page.get_by_text("Download every trial"))[1])))
    assert {int(row["trial"]): float(row["lr"]) for row in rows} == {
        t.number: t.params["lr"] for t in trials
    }
    links = page.locator("#curves").get_by_text("CSV").all()
    curves = {name.partition("-curves-")[2]: text for name, text in map(download, links)}
    assert len(curves) == len(links)
    for name in ("test_error-lr.csv", "test_error-depth.csv", "test_error-p_s.csv"):
        assert next(csv.DictReader(io.StringIO(curves[name])))["metric"] == "test_error"
    assert "<h1>" in download(page.get_by_role("link", name="Download report"))[1]


def test_selected_trials_are_overlaid_and_two_are_compared(page, trials):
    a, b = sorted((t for t in trials if t.state == "complete"), key=mean)[:2]
    for trial in a, b:
        page.get_by_label(f"Select trial {trial.number}", exact=True).check()
    expect(page.locator("#comparison")).to_contain_text(f"a minus b is {mean(a) - mean(b):.3g}")
    label = f"Learning curves of val_error by epoch for trial {a.number}, trial {b.number}"
    assert drawn(page, f"trial {a.number} value")[-1] == pytest.approx([3, mean(a)])
    band = drawn(page, f"trial {a.number} range")
    assert [y for x, y in band if x == 3] == sorted(a.metrics["val_error"])
    page.get_by_label("Metric").select_option("train_loss")
    page.reload()
    expect(page.get_by_role("img", name=label.replace("val_error", "train_loss"))).to_be_visible()


def test_brushing_an_axis_filters_the_table(page, trials):
    axes = chart(page, "Parallel coordinates", "Parallel coordinates")["parallelAxis"]
    assert len(axes) == 8
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.locator("#chart").bounding_box()
    page.mouse.move(x := box["x"] + box["width"] - 70, box["y"] + box["height"] - 25)
    page.mouse.down()
    page.mouse.move(x, box["y"] + box["height"] / 2, steps=4)
    page.mouse.up()
    expect(page.get_by_label("Filter by val_error")).to_have_value(re.compile(r"\.\."))
    low, high = map(float, page.get_by_label("Filter by val_error").input_value().split(".."))
    count = sum(low <= mean(trial) <= high for trial in trials)
    assert 0 < count < 40
    page.reload()
    expect(page.locator("#count")).to_have_text(f"{count} of 40 trials")


def test_the_goal_against_a_parameter_and_over_time(page, trials):
    complete = [trial for trial in trials if trial.state == "complete"]
    chart(page, "By parameter", "val_error (%) against")
    page.get_by_label("against").first.select_option("p.lr")
    option = chart(page, "By parameter", "val_error (%) against lr")
    assert option["xAxis"][0]["type"] == "log"
    placed = {point["number"]: point["value"][0] for point in option["series"][0]["data"]}
    assert placed == {trial.number: trial.params["lr"] for trial in complete}
    record = [y for _, y in chart(page, "Progress", "over time")["series"][-1]["data"]]
    assert record == pytest.approx(
        [min(map(mean, complete[: k + 1])) for k in range(len(complete))]
    )


def test_importance_and_the_front_are_drawn_and_effects_come_from_the_model(page, trials):
    for view in ("Importance", "Pareto front"):
        page.get_by_role("button", name=view).click()
        expect(page.get_by_alt_text(view)).not_to_have_js_property("naturalWidth", 0)
    page.get_by_role("button", name="Effects").click()
    expect(page.locator("#view")).to_contain_text("14 is better; by a model of the search")


def test_a_grids_effects(idle, page):
    url, service = idle
    writer = begin(service, parameters={"depth": [10, 20]})
    record(
        writer,
        [made_up.trial(k, {"depth": 10 + 10 * k}, [k, 1.1 + k, 1 + 1.2 * k]) for k in (0, 1)],
    )
    finish(writer)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?view=effects")
    expect(page.locator("#below td")).to_contain_text(
        ["depth: 10 minus 20", "-1.07", "10 is better"]
    )
    assert page.evaluate(OPTION)["series"][1]["data"][0]["value"][0] == pytest.approx(-3.2 / 3)


def test_versus(idle, page):
    url, service = idle
    writer = begin(service, versus={"parameter": "depth", "repeats": 2})
    for number, (group, repeat) in enumerate([(0, 0), (1, 0), (0, 1), (1, 1)]):
        writer.add_trial(params := {"depth": 10 + 10 * group}, {}, [0], True, group=(group, repeat))
        writer.carry_out([Rerun(2 * number, params, [1])], True)
        for job in (JobId(2 * number, 0), JobId(2 * number + 1, 0)):
            writer.running(job)
            metrics = {"val_error": [group * (2 + repeat / 10)]}
            writer.record(job, Report(state=TrialState.COMPLETE, metrics=metrics))
    finish(writer)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    page.get_by_role("button", name="Versus").click()
    expect(page.locator("#below td")).to_contain_text(["10", "20", "± 0.6", "worse", "2"])
    expect(page.get_by_role("link", name="Markdown")).to_be_visible()


def test_a_running_sweep_gains_rows_and_columns_and_keeps_its_filter(idle, page):
    url, service = idle
    record(writer := begin(service), [made_up.trained(0, {"depth": 10})])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?f.state=run")
    expect(page.locator("#count")).to_have_text("0 of 1 trial")
    start(writer, {"depth": 20, "width": 4}, [0])
    expect(page.locator("#table a")).to_have_text(["trial 1"])
    expect(title(page, "depth")).to_be_visible()
    assert "f.state=run" in page.url and page.trouble == []


def test_the_table_stays_true_while_a_row_has_the_focus(idle, page):
    url, service = idle
    job = start(writer := begin(service), {"depth": 10}, [0])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?f.state=running")
    page.get_by_label("Select trial 0").check()
    with page.expect_response("**/table"):
        control.grant(service.db, writer.sweep_id, 3)
    start(writer, {"depth": 20}, [0])
    expect(title(page, "depth")).to_be_visible()
    expect(page.locator("#table a")).to_have_count(2)
    page.get_by_label("Select trial 0").focus()
    writer.record(job, Report(state=TrialState.COMPLETE, metrics={"val_error": [1.0]}))
    expect(page.locator("#table a")).to_have_text(["trial 1"])
    assert page.trouble == []


def test_reruns_lead_only_once_all_have_ended_and_are_what_is_compared(idle, page):
    url, service = idle
    writer = begin(service, confirm={"top": 2})
    record(writer, [made_up.trial(k, {"depth": 10 + k}, [k, k + 0.1]) for k in (0, 1)])
    writer.carry_out([Rerun(k, {"depth": 10 + k}, [7, 8]) for k in (0, 1)], True)
    for number, order in (3, [0, 1]), (2, [3, 2]):
        writer.running(JobId(number, 0))
        metrics = {"val_error": [9.0 - number, 9.5 - number]}
        writer.record(JobId(number, 0), Report(state=TrialState.COMPLETE, metrics=metrics))
        study = study_of(reading.sweep(writer.db, writer.sweep_id))
        writer.name_winner(study.winner(reading.trials(writer.db, writer.sweep_id)))
        page.goto(f"{url}/ui/sweeps/{writer.sweep_id}?trial=2&trial=1")
        for place, first in enumerate(order):
            expect(page.locator("#table a").nth(place)).to_have_text(f"trial {first}")
    expect(page.locator("#comparison h2")).to_have_text("Trial 2 (a) against trial 3 (b)")


def test_of_many_trials_only_those_in_view_are_drawn(idle, page):
    url, service = idle
    sweep_id = begin(service).sweep_id
    with editing(service.db, sweep_id) as sweep:
        for number in range(2000):
            sweep.add_trial({"depth": number}, {}, [0], one_job=True)
    page.goto(f"{url}/ui/sweeps/{sweep_id}?sort=p.depth&order=desc")
    expect(page.locator("#table a").first).to_have_text("trial 1999")
    assert page.locator(".tabulator-row").count() < 200
