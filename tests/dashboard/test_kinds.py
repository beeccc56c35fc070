"""The page of each kind of study, its conclusions, and its figures on a phone."""

import re
from base64 import b64decode

import pytest
from playwright.sync_api import expect

from depthsweep.sweeps.analysis.front import front
from tests.support import study_kinds
from tests.support.browser import begin, finish, record
from tests.support.calling import Calling
from tests.support.rig import Rig
from tests.support.stack import eventually
from tests.sweeps.report.test_effect_views import VALUES, grid
from tests.sweeps.spec.planning import install

SPEC = {
    "trainer": "calling",
    "dataset": None,
    "metric": "val_error",
    "seeds": 8,
    "parameters": VALUES,
}
# The page may replace a figure at any moment, and one that is replaced has no width.
SHOWN = """image => {
    image.scrollIntoView();
    const { width } = image.getBoundingClientRect();
    return image.complete && image.naturalWidth && width ? [image.currentSrc, width] : null;
}"""
PAGES = {
    "variants": (
        "3 variants compared",
        ["Variants", "Learning curves", "Progress", "Pareto front"],
        "#below td >> text=better",
    ),
    "pbt": (
        "population-based training",
        ["Schedule", "Learning curves", "Progress", "Pareto front"],
        "#below th >> text=first_epoch",
    ),
    "imported": (
        "runs imported from runs.csv",
        ["Curves", "By parameter", "Parallel coordinates", "Effects", "Importance"],
        "figure >> text=val_loss against lr",
    ),
}


@pytest.fixture
def rig(idle, monkeypatch):
    install(monkeypatch, calling=Calling(study_kinds.problem))
    return Rig(idle[1].settings.home)


def open_kind(idle, rig, page, kind, folder):
    sweep_id = study_kinds.finished(rig, kind, folder)
    page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}")
    expect(page.locator("#table a").first).to_be_visible()
    return sweep_id


def least_text_size(image):
    """In pixels on the screen, of a figure whose SVG has its sizes in points."""
    source, width = eventually(lambda: image.evaluate(SHOWN), "the figure")
    if source.startswith("data:"):
        svg = b64decode(source.partition(",")[2]).decode()
    else:
        svg = image.page.request.get(source).text()
    scale = width / float(re.search(r'width="([\d.]+)pt"', svg)[1])
    return scale * min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg)))


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_opens_on_the_result_and_has_no_tab_that_must_stay_empty(
    idle, rig, page, kind, tmp_path
):
    heading, tabs, first = PAGES[kind]
    open_kind(idle, rig, page, kind, tmp_path)
    expect(page.locator("#heading")).to_contain_text(heading)
    expect(page.locator("[data-view]")).to_have_text(tabs)
    expect(page.locator(first)).to_be_visible()
    expect(page.get_by_label("Filter by Epochs", exact=True)).to_have_count(int(kind != "imported"))
    assert page.trouble == []


def test_a_pareto_search_opens_on_its_front_and_one_filter_finds_it(idle, rig, page, tmp_path):
    page.set_viewport_size({"width": 390, "height": 800})
    sweep_id = open_kind(idle, rig, page, "pareto", tmp_path)
    assert least_text_size(page.get_by_alt_text("The Pareto front against latency")) > 9.5
    expect(page.locator(".finding .headline")).to_have_text(
        re.compile(r"^The Pareto front of val_loss and latency has \d+ trials\.$")
    )
    expect(page.locator(".finding")).to_contain_text("By val_loss alone, trial")
    points = front(rig.sweep(sweep_id), rig.trials(sweep_id), "latency").points
    page.get_by_label("Filter by Verdict").press_sequentially("front")
    wanted = [f"trial {point.trial}" for point in reversed(points) if point.on_front]
    expect(page.locator("#table a")).to_have_text(wanted)


def test_the_finding_the_tab_and_the_report_mark_the_same_interaction_on_a_phone(idle, rig, page):
    url, service = idle
    writer = begin(service, **SPEC)
    record(writer, grid().trials)
    finish(writer)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}")
    assert least_text_size(page.locator("figure img").first) > 9.5
    finding = page.locator(".finding").inner_text()
    assert re.findall(r"The effect of (\w+) depends on (\w+)", finding) == [("norm", "depth")], (
        finding
    )
    assert "On average over norm" in finding
    page.get_by_role("button", name="Effects").click()
    rows = page.locator("#below tbody tr")
    expect(rows.filter(has_text="depends on depth")).to_have_text([re.compile("^norm: ")])
    expect(rows.filter(has_text="depends on norm")).to_have_count(0)
    expect(rows.filter(has_text="on average over norm")).to_have_text([re.compile("^depth: ")] * 4)
    assert page.locator("#below .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")

    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.locator("#effects")).to_be_visible()
    column = page.locator("#effects th").all_inner_texts().index("depends_on")
    cells = [line.split("\t") for line in page.locator("#effects tbody tr").all_inner_texts()]
    assert [(row[0], row[column]) for row in cells if row[column]] == [("norm", "depth")]
    assert min(map(least_text_size, page.locator("figure img").all())) > 8
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_effects_are_of_the_findings_metric_until_another_is_chosen(idle, searched, page):
    page.goto(f"{idle[0]}/ui/sweeps/{searched}?view=effects")
    expect(page.locator(".finding")).to_contain_text("of the variation in val_error")
    expect(page.get_by_role("img", name="Differences in val_error")).to_be_visible()
    page.locator("#above").get_by_label("Metric").select_option("test_error")
    expect(page.get_by_role("img", name="Differences in test_error")).to_be_visible()
