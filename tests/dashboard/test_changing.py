"""A form that changes a sweep does what it shows, once, on the sweep as it is now."""

import pytest
from playwright.sync_api import expect

from depthsweep.service.presentation import schemas
from depthsweep.service.submission import amending
from depthsweep.sweeps.ledger import control, reading
from tests.support.browser import begin, finish, record
from tests.sweeps.analysis import made_up

SEARCH = {"method": "random", "run_cap": 200, "parameters": {"lr": {"min": 0.001, "max": 0.1}}}


class SweepPage:
    """The page refreshes only when a test says so."""

    def __init__(self, idle, page, sweep_id):
        self.page, self.db, self.id = page, idle[1].db, sweep_id
        self.done, self.refused = page.locator("#done"), page.locator("#refused")
        self.unanswered = page.locator("#unanswered .note")
        page.add_init_script(
            "const later = setTimeout;"
            "window.setTimeout = (run, ...rest) => run.name === 'refresh' ? 0 : later(run, ...rest)"
        )
        page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}")
        page.get_by_text("Extend, steer or confirm").click()

    @property
    def sweep(self):
        return reading.sweep(self.db, self.id)

    def form(self, name):
        return self.page.get_by_role("form", name=name)

    def field(self, form, label):
        return self.form(form).get_by_label(label, exact=True)

    def preview(self, form):
        return self.form(form).locator("output")

    def press(self, form):
        self.form(form).get_by_role("button").click()
        expect(self.page.locator("form[aria-busy]")).to_have_count(0)

    def refresh(self):
        self.page.evaluate("import('/ui/static/live.js').then((live) => live.refresh())")

    def change_elsewhere(self, **changes):
        amending.change(self.db, self.id, schemas.Change(**changes))

    def lose_next_answer(self, path=""):
        def lose(route):
            route.fetch()
            route.abort()

        self.page.route(f"http://*/sweeps/{self.id}{path}", lose, times=1)


@pytest.fixture
def grid(idle, page):
    record(
        writer := begin(idle[1]), [made_up.trained(k, {"depth": 10 + 10 * k}, 1) for k in (0, 1)]
    )
    finish(writer)
    return SweepPage(idle, page, writer.sweep_id)


@pytest.fixture
def search(idle, page):
    trials = [made_up.trained(k, {"depth": 8, "lr": 0.01 + k / 100}, 1) for k in range(7)]
    record(writer := begin(idle[1], **SEARCH), trials)
    return SweepPage(idle, page, writer.sweep_id)


def test_seeds_for_a_cancelled_search_do_not_restart_it_but_its_button_does(search):
    expect(search.form("Continue")).to_have_count(0)
    control.cancel(search.db, search.id)
    search.refresh()
    search.field("Extend", "Seeds").fill("3")
    said = "2 more seeds for each of 7 trials: 14 runs in all. The search stays cancelled."
    expect(search.preview("Extend")).to_have_text(f"This will run {said}")
    search.press("Extend")
    expect(search.done).to_have_text(f"Queued {said}")
    assert search.sweep.search_cancelled and search.sweep.spec["seeds"] == 3
    expect(search.preview("Continue")).to_contain_text("193 new trials: 579 runs in all")
    search.press("Continue")
    expect(search.form("Continue")).to_have_count(0)
    assert not search.sweep.search_cancelled


def test_fields_follow_the_sweep_and_keep_what_is_being_typed(search):
    search.field("Extend", "Trials").fill("300")
    search.press("Extend")
    search.field("Steer", "lr from").fill("0.002")
    search.change_elsewhere(run_cap=250, parameters={"lr": {"max": 0.5}}, confirm={"top": 1})
    search.refresh()
    expect(search.field("Extend", "Trials")).to_have_value("250")
    expect(search.field("Steer", "lr up to")).to_have_value("0.5")
    expect(search.field("Steer", "lr from")).to_have_value("0.002")
    expect(search.field("Steer", "lr from")).to_be_focused()
    expect(search.form("Confirm")).to_have_count(0)
    search.press("Steer")
    search.field("Extend", "Trials").fill("200")  # As the page first had it.
    search.press("Extend")
    spec, rate = search.sweep.spec, search.sweep.spec["parameters"]["lr"]
    assert (spec["run_cap"], rate["min"], rate["max"]) == (200, 0.002, 0.5)


@pytest.mark.parametrize("is_refreshed", [False, True])
def test_an_edit_does_not_undo_a_change_that_it_has_not_seen(grid, is_refreshed):
    grid.field("Steer", "depth").fill("10, 20, 32")
    grid.change_elsewhere(parameters={"depth": [10, 20, 54]})
    if is_refreshed:
        grid.refresh()
    grid.press("Steer")
    expect(grid.refused).to_contain_text("“depth” went from [10, 20] to [10, 20, 54].")
    assert grid.sweep.spec["parameters"]["depth"]["values"] == [10, 20, 54]
    grid.press("Steer")
    expect(grid.refused).to_be_hidden()
    assert grid.sweep.spec["parameters"]["depth"]["values"] == [10, 20, 32]


def test_the_next_step_is_refused_once_the_sweep_has_changed(grid):
    grid.change_elsewhere(priority=2)
    grid.page.get_by_role("button", name="Run this next step").click()
    expect(grid.refused).to_contain_text("the sweep has changed")
    assert grid.sweep.state == "finished"


def test_a_point_whose_answer_was_lost_runs_once_and_its_notice_stays_until_then(search):
    search.lose_next_answer()
    search.field("Try a point", "lr").fill("0.05")
    search.press("Try a point")
    search.refresh()
    expect(search.unanswered).to_contain_text("“Try it” may not have been done")
    expect(search.preview("Try a point")).to_contain_text("will not do it twice")
    search.page.reload()
    expect(search.unanswered).to_be_in_viewport()
    search.page.get_by_text("Extend, steer or confirm").click()
    search.field("Try a point", "lr").fill("0.05")
    search.press("Try a point")
    expect(search.done).to_contain_text("That was done already")
    expect(search.unanswered).to_have_count(0)
    expect(search.field("Try a point", "lr")).to_have_value("")
    assert search.sweep.spec["try_first"] == [{"lr": 0.05}]


def test_going_back_to_a_value_whose_answer_was_lost_is_a_new_change(search):
    search.lose_next_answer()
    for trials in (300, 250, 300):
        search.field("Extend", "Trials").fill(str(trials))
        search.press("Extend")
        if trials == 250:  # Its edit began before the lost change, which the refusal tells of.
            expect(search.refused).to_contain_text("went from 200 to 300")
            search.press("Extend")
        assert search.sweep.spec["run_cap"] == trials


def test_a_lost_pause_can_be_dismissed_and_does_not_swallow_a_later_one(search):
    search.lose_next_answer("/pause")
    search.page.get_by_role("button", name="Pause").click()
    search.page.get_by_role("button", name="Resume").click()
    search.page.get_by_role("button", name="Pause").click()
    expect(search.page.locator("h1 .badge")).to_have_text("pausing")
    search.unanswered.get_by_role("button", name="Dismiss").click()
    expect(search.unanswered).to_have_count(0)


def test_refusals_name_the_labels(grid, idle):
    grid.field("Extend", "Trials").fill("3")
    said = "Trials: the grid has only 2 trials"
    expect(grid.preview("Extend")).to_contain_text(f"This would be refused: {said}")
    grid.press("Extend")
    expect(grid.refused).to_contain_text(f"Refused: {said}")
    expect(grid.field("Extend", "Trials")).to_have_attribute("aria-invalid", "true")
    record(writer := begin(idle[1], **SEARCH | {"run_cap": 1}), [made_up.trained(0, {"depth": 8})])
    full = SweepPage(idle, grid.page, writer.sweep_id)
    for form, label, text, said in (
        ("Extend", "Jobs at once", "many", "Refused: Jobs at once: "),
        ("Steer", "lr from", "0.5", "Refused: “lr from” is above “lr up to”"),
        ("Steer", "lr from", "0.002", "give a higher “Trials in all” as well"),
        ("Try a point", "lr", "fast", "Refused: lr: "),
        ("Confirm", "Leaders", "0", "Refused: Leaders: "),
    ):
        full.field(form, label).fill(text)
        full.press(form)
        expect(full.refused).to_contain_text(said)


def test_a_double_click_or_a_second_enter_acts_once_with_one_outcome(grid):
    sent = []
    grid.page.on("request", lambda request: request.method == "PATCH" and sent.append(request))
    grid.page.get_by_role("button", name="Run this next step").dblclick()
    expect(grid.page.locator("h1 .badge")).to_have_text("queued")
    grid.field("Try a point", "depth").fill("32")
    grid.form("Try a point").evaluate("form => { form.requestSubmit(); form.requestSubmit() }")
    expect(grid.field("Try a point", "depth")).to_have_value("")
    # A slow double click, whose second half comes after the answer.
    grid.form("Try a point").get_by_role("button").dispatch_event("click", {"detail": 2})
    expect(grid.page.locator("#notices .note:visible")).to_have_text(
        ["Queued 1 new trial: 5 runs in all."]
    )
    assert len(sent) == 2
