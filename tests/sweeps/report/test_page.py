import base64
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from depthsweep.sweeps.domain.records import Role
from depthsweep.sweeps.report.exports import Results
from depthsweep.sweeps.report.page import render
from tests.sweeps.analysis.made_up import grid, history, sweep, trial

NAME = '<script>alert("x")</script>'


@pytest.fixture(scope="module")
def results():
    trials = grid(depth=[10, 20], p_s=[0.5, 0.8], states={0: "pruned", 1: "failed"})
    trials[1] = replace(trials[1], reason=NAME, params=trials[1].params | {NAME: NAME})
    trials.append(replace(trials[3], number=6, role=Role.RERUN, parent=3, seeds=[7, 8, 9]))
    made = replace(sweep(trials, name=NAME), warnings=[NAME])
    return Results(made, trials, history(trials), ["depth", "p_s"], {"depth": 0.7, NAME: 0.3})


@pytest.fixture(scope="module")
def html(results):
    return render(results)


def test_the_report_has_every_part(results, html):
    for part in [
        "(arch=sresnet, depth=20, p_s=0.8) is the best of 4 complete trials, with val_error",
        "sampling of the test set",
        "(rerun of 3)",
        "test_error against depth",
        "test_error against p_s",
        "test_error over depth and p_s",
        "Learning curves",
        "Parallel coordinates",
        "val_error against training time",
        "val_error against model size",
        "Parameter importance",
        'download="ranking.tex"',
        'download="error_vs_depth.pdf"',
        results.trials[0].reason,
        results.sweep.data.fingerprint,
        "2.13.0",
    ]:
        assert part in html
    assert "<script" not in html


@pytest.mark.parametrize(
    ("trials", "finding"),
    [
        ([], "No trial completed."),
        ([trial(0, {"x": "\ud800"}, state="diverged")], "No trial completed (1 diverged)."),
        ([trial(0, {}, [1.5])], "has val_error 1.5."),
        ([trial(i, {"x": i}, test=[i, 2]) for i in range(2)], "No trial measured val_error"),
    ],
)
def test_a_sweep_with_little_to_show_still_has_a_report(trials, finding):
    assert finding.encode() in render(Results(sweep(trials, data=None), trials)).encode()


def test_a_webhooks_address_stays_out_of_the_report():
    html = render(Results(sweep(webhook="https://example.org/hunter2", seeds=7), []))
    spec = json.loads(base64.b64decode(re.search(r'application/json;base64,([^"]+)', html)[1]))
    assert ("webhook" in spec, spec["seeds"], "hunter2" in html) == (False, 7, False)


def test_it_opens_offline_in_a_browser_and_its_downloads_work(results, html, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium")
    file = tmp_path / "report.html"
    file.write_text(html, encoding="utf-8")
    noise, requests = [], []
    with playwright.sync_playwright() as driver:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = driver.chromium.launch(executable_path=chromium, args=offline).new_page()
        page.on("console", lambda message: noise.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert page.inner_text("h1") == NAME
        widths = page.eval_on_selector_all("img", "all => all.map(one => one.naturalWidth)")
        assert len(widths) == 8
        assert all(widths)
        with page.expect_download() as download:
            page.click("text=the spec")
        assert json.loads(Path(download.value.path()).read_bytes()) == results.sweep.spec
    assert noise == []
    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]


@pytest.mark.parametrize(("gap", "warned"), [(0.0, True), (9.0, False)])
def test_importance_is_called_noise_when_no_trials_differ(gap, warned):
    values = [[1.0, 1.2, 0.9], [1.1 + gap, 1.0 + gap, 1.05 + gap]]
    trials = [trial(number, {"depth": 8 + number}, one) for number, one in enumerate(values)]
    page = render(Results(sweep(trials), trials, importance={"depth": 0.7, "lr": 0.3}))
    assert ("these shares may be noise" in page) == warned


def test_seeds_that_happen_to_agree_show_no_interval_of_zero():
    trials = [trial(0, {"x": 1}, [2.5, 2.5]), trial(1, {"x": 2}, [3.0, 3.5])]
    shown = render(Results(sweep(trials), trials, [], [], {}), drawn=[])
    assert [float(half) for half in re.findall(r">± ([\d.]+)<", shown)] == [
        pytest.approx(3.2, 0.01)
    ]
