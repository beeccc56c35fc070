"""Pages stay current, keep users' text as text, and say what went wrong."""

import csv
import io

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from depthsweep.sweeps.domain.jobs import Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.ledger import control, reading
from depthsweep.sweeps.report.figures import canvas
from depthsweep.sweeps.storage.files import Storage
from depthsweep.trainers.data.store import DataStore
from tests.support.browser import SCRIPT, begin, figures_are_shown, finish, record, served, start
from tests.support.stack import eventually
from tests.sweeps.analysis import made_up


def test_pause_resume_and_cancel(idle, page):
    url, service = idle
    sweep_id = begin(service).sweep_id
    page.goto(f"{url}/ui/sweeps/{sweep_id}")
    page.on("dialog", lambda dialog: dialog.accept())
    for button, state in (("Pause", "pausing"), ("Resume", "running"), ("Cancel", "cancelled")):
        page.get_by_role("button", name=button).click()
        expect(page.locator("h1 .badge")).to_have_text(state)
        assert reading.sweep(service.db, sweep_id).state == state
    expect(page.locator("#heading button")).to_have_text(["Delete"])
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
        expect(page.locator("body")).to_contain_text(text)
        assert page.locator("body script, img[src=x]").count() == 0
    page.goto(f"{url}/ui{api}?trial=0&trial=1&view=effects")
    expect(page.locator("#comparison")).to_contain_text(text)
    expect(page.locator(".remark").last).to_have_text(text)
    expect(page.locator(".tabulator-col-title").get_by_text(text, exact=True)).to_be_attached()
    assert page.locator("body script, img[src=x]").count() == 0
    for view in ("curves", "ranking", "heatmap", "trials"):
        table = page.request.get(f"{url}{api}/export/{view}?format=csv").text()
        cells = [cell for row in csv.reader(io.StringIO(table)) for cell in row]
        assert any(text in cell for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)
    assert "<script" not in page.request.get(f"{url}/ui{api}/curves/0").text()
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
    figures_are_shown(page, 1)
    first = page.locator("figure img").get_attribute("src")

    writer.record(running, Report(epoch=1, metrics={"val_error": [77.0] * 3}))
    expect(page.locator("#trials")).to_contain_text("77")
    assert page.request.get(url + first).ok
    assert len(drawn) == 1

    final = {"val_error": [77.0] * 3, "test_error": [1.0] * 3}
    writer.record(running, Report(state=TrialState.COMPLETE, metrics=final))
    expect(page.locator("figure img")).not_to_have_attribute("src", first)
    eventually(lambda: len(drawn) > 1)
    assert [len(curve.series[0].points) for curve in drawn] == [1, 2]


def test_an_unknown_sweep_gets_a_page_that_says_so(idle, page):
    answer = page.goto(f"{idle[0]}/ui/sweeps/nothing")
    assert answer.status == 404
    assert "script-src 'self';" in answer.headers["content-security-policy"]
    expect(page.locator("main")).to_contain_text("there is no sweep 'nothing'")


@pytest.mark.parametrize(
    ("path", "status"),
    [("/ui", 200), ("/?cursor=abc", 422), ("/ui/nothing", 404), ("/ui/sweeps/a/trials/abc", 422)],
)
def test_a_wrong_address_gets_a_page(idle, page, path, status):
    assert page.goto(idle[0] + path).status == status
    expect(page.get_by_role("link", name="New sweep")).to_be_visible()


def test_signing_in_keeps_the_whole_link_and_signing_out_twice_is_harmless(tmp_path, page):
    with served(tmp_path, token="a-token") as (url, _):
        page.goto(link := f"{url}/?name=p_s&owner=admin#sweeps")
        for token in ("a guess", "a-token"):
            page.get_by_label("token").fill(token)
            page.get_by_role("button", name="Sign in").click()
        expect(page).to_have_url(link)
        page.context.clear_cookies()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()


def test_selected_text_and_the_focus_outlast_changes(idle, page):
    url, service = idle
    writer = begin(service, name="watched")
    page.goto(url)
    row = page.locator(f"[data-key={writer.sweep_id}]")
    row.locator(".id").select_text()
    control.pause(service.db, writer.sweep_id)
    begin(service, name="a newer one")
    expect(page.get_by_text("a newer one")).to_be_visible()
    expect(row.locator(".badge")).to_have_text("pausing")
    assert page.evaluate("String(getSelection())") == writer.sweep_id
    row.get_by_role("button", name="Resume").press("Enter")
    expect(row.get_by_role("button", name="Pause")).to_be_focused()
    row.get_by_role("button", name="Pause").click()
    row.get_by_role("button", name="Resume").dispatch_event("click", {"detail": 2})
    with page.expect_response(f"{url}/"):
        pass
    assert reading.sweep(service.db, writer.sweep_id).state == "pausing"


def test_the_banner_is_in_view_while_the_service_is_away_and_then_goes(idle, page):
    url, service = idle
    for _ in range(20):
        begin(service)
    page.goto(url)
    page.route("**/*", lambda route: route.abort())
    page.get_by_role("button", name="Pause").last.click()
    expect(page.locator("#offline")).to_be_in_viewport()
    page.unroute("**/*")
    expect(page.locator("#offline")).to_be_hidden()


def test_search_finds_an_id_and_ignores_case_and_spaces(idle, page):
    url, service = idle
    sweep_id = begin(service, name="Übung 7").sweep_id
    page.goto(url)
    for text in (sweep_id, "übung ", " ÜBUNG"):
        with page.expect_navigation():
            page.get_by_label("Find by name").fill(text)
            page.keyboard.press("Enter")
        expect(page.locator("#sweeps .name")).to_have_text(["Übung 7"])


def test_a_sweep_that_only_time_limits_shows_its_time(idle, page):
    url, service = idle
    ranged = {"lr": {"min": 0.001, "max": 0.01}}
    writer = begin(service, method="random", parameters=ranged, time_budget=400)
    record(writer, [made_up.trained(0, {"depth": 10})])
    writer.note(seconds=100, closed=False, waiting_for=None, workers=0)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    expect(page.locator("#summary .bar rect")).to_have_attribute("width", "25.0%")


def test_a_trial_shows_units_a_plain_log_and_why_it_has_no_model(idle, page):
    url, service = idle
    record(writer := begin(service, keep_models=0), [made_up.trained(0, {"depth": 10})])
    log = b"\x1b[31mred\x1b[0m " + b"long " * 200
    Storage(service.settings.storage_url, writer.sweep_id).write("logs/0.txt", log)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}/trials/0")
    expect(page.locator("main")).to_contain_text("No model: the spec has keep_models: 0.")
    expect(page.locator("#results")).to_contain_text("test_error (%)")
    assert page.locator(".log").inner_text().startswith("red long")
    assert page.locator(".log").evaluate("log => log.scrollWidth <= log.clientWidth")


@pytest.mark.parametrize("width", [1280, 390])
def test_every_page_fits_and_has_no_serious_accessibility_fault(idle, searched, page, width):
    url, service = idle
    DataStore(service.settings.home, None).fetch("digits")
    page.set_viewport_size({"width": width, "height": 800})
    sweep = f"/ui/sweeps/{searched}"
    paths = ["/", "/ui/new", "/ui/datasets", "/ui/datasets/digits", "/ui/users", "/ui/nothing"]
    for path in [*paths, f"{sweep}/trials/0", f"{sweep}?view=scatter&trial=0&trial=1"]:
        page.goto(url + path)
        if "view" in path:
            expect(page.locator("#chart canvas")).to_be_visible()
        page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        found = Axe().run(page).response["violations"]
        serious = [one for one in found if one["impact"] in ("serious", "critical")]
        assert [(one["id"], one["nodes"][0]["failureSummary"]) for one in serious] == [], path
    page.goto(url)
    right = page.locator("#sweeps td").evaluate_all(
        "all => all.map(td => td.getBoundingClientRect().right)"
    )
    assert max(right) <= width
