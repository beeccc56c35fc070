"""A trial's page shows each seed apart, and opens on the one that went wrong."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.client import ApiError, Client
from depthsweep.service.dashboard.log_excerpt import excerpt
from depthsweep.sweeps.domain.jobs import JobId, Report
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.driver.job_log import start_line
from depthsweep.sweeps.ledger import control
from depthsweep.sweeps.storage import resource_use
from depthsweep.sweeps.storage.files import Storage
from depthsweep.sweeps.storage.resource_use import Sample
from tests.support import script_rig
from tests.support.browser import SCRIPT, begin, finish, start
from tests.support.projects import project
from tests.support.rig import Rig

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3\n'
START = start_line("node", [7]) + "\n"
SECOND_SEED_FAILS = f"""
    import atexit, os, sys
    from pathlib import Path

    seed = os.environ["DEPTHSWEEP_SEED"]
    with open(os.environ["STARTS"], "a") as starts:
        starts.write(".")
    Path(f"of-{{seed}}.txt").write_text(seed)
    print("warming up\\n" * 3000, file=sys.stderr)
    if os.path.getsize(os.environ["STARTS"]) == 2:
        atexit.register(print, ("." * 6000 + " tidying up\\n") * 25, file=sys.stderr)
        raise ValueError({SCRIPT!r})
    print("loss=0.5")
"""


@pytest.fixture(scope="module")
def failed(idle, tmp_path_factory):
    """A real script's sweep: its id, and its one trial's seeds."""
    rig, folder = Rig(idle[1].settings.home), tmp_path_factory.mktemp("project")
    variables = {"STARTS": str(tmp_path_factory.mktemp("count") / "starts")}
    spec = project(folder, SECOND_SEED_FAILS, seeds=3, environment={"variables": variables})
    with script_rig.submitted(rig, script_rig.plan(rig, spec.read_bytes(), folder)) as sweep_id:
        rig.run(sweep_id, slots=1)
    yield sweep_id, [replicate.seed for replicate in rig.replicates(sweep_id)]
    rig.db.close()


def apart(service, seeds, **spec):
    """A trial whose seeds each have a running job."""
    writer = begin(service, **spec)
    number = writer.add_trial({"depth": 10}, {}, seeds, one_job=False).number
    for index in range(len(seeds)):
        writer.running(JobId(number, index))
    return writer, Storage(service.settings.storage_url, writer.sweep_id)


@pytest.mark.parametrize("width", [1280, 390])
def test_it_opens_on_the_failed_seed_at_its_traceback(idle, failed, page, width):
    sweep_id, seeds = failed
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}/trials/0")
    expect(page.locator("#replicates .badge")).to_have_text(["complete", "failed", "complete"])
    expect(page.locator("#log h2")).to_have_text(f"Log of seed {seeds[1]} failed")
    expect(page.locator("#traceback")).to_contain_text(f"ValueError: {SCRIPT}")
    expect(page.locator("#traceback")).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#outputs td a")).to_have_text([f"of-{seeds[1]}.txt"])
    assert page.locator("body script, img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    found = Axe().run(page).response["violations"]
    assert [fault["id"] for fault in found if fault["impact"] in ("serious", "critical")] == []

    page.get_by_role("link", name=f"seed {seeds[2]}").click()
    page.wait_for_url("**/trials/0?replicate=2#replicates")
    expect(page.locator("#log h2")).to_have_text(f"Log of seed {seeds[2]} complete")
    expect(page.locator("#outputs td:first-child")).to_have_text([f"of-{seeds[2]}.txt"])
    assert "ValueError" not in page.locator(".log").inner_text()
    assert page.trouble == []


def test_the_api_and_the_command_end_on_the_failed_seed_or_give_one_alone(idle, failed):
    (sweep_id, seeds), url = failed, idle[0]
    with Client(url) as client:
        whole, own = client.logs(sweep_id, 0), [client.logs(sweep_id, 0, k) for k in range(3)]
        for ask in (client.logs, client.resource_use):
            with pytest.raises(ApiError, match="trial 0 has no replicate 3; it has 0 to 2"):
                ask(sweep_id, 0, 3)
    headings = [line.partition(": ")[0] for line in whole.splitlines() if line.startswith("==>")]
    assert headings == [f"==> replicate {k} (seed {seeds[k]})" for k in (0, 2, 1)]
    assert whole.endswith(own[1])
    assert ["Traceback" in log for log in own] == [False, True, False]
    for options, expected in (([], whole), (["--replicate", "2"], own[2])):
        printed = CliRunner().invoke(app, ["logs", sweep_id, "0", "--url", url, *options])
        assert printed.stdout == expected


def test_an_open_page_turns_to_a_seed_that_diverges_unless_one_was_chosen(idle, page):
    url, service = idle
    writer, storage = apart(service, [5, 6])
    storage.write("logs/0-1.txt", b"loss=nan\n")
    chosen = page.context.new_page()
    page.goto(address := f"{url}/ui/sweeps/{writer.sweep_id}/trials/0")
    chosen.goto(f"{address}?replicate=0")
    expect(page.locator("#log h2")).to_have_text("Log of seed 5 running")
    writer.record(JobId(0, 1), Report(state=TrialState.DIVERGED, reason="the loss is nan"))
    expect(page.locator(".log")).to_have_text("loss=nan diverged: the loss is nan")
    expect(chosen.locator("#log h2")).to_have_text("Log of seed 5 cancelled")
    expect(chosen.locator(".reason")).to_have_text(["another seed diverged", "the loss is nan"])
    assert page.goto(f"{address}?replicate=2").status == 404


def test_seeds_of_one_job_say_that_they_share_its_log(idle, page):
    url, service = idle
    start(writer := begin(service), {"depth": 10}, [5, 6])
    Storage(service.settings.storage_url, writer.sweep_id).write("logs/0.txt", b"of both")
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}/trials/0?replicate=1")
    expect(page.locator("#log")).to_contain_text("2 seeds train together in one job")
    expect(page.locator(".log")).to_have_text("of both")


def test_an_imported_trial_names_its_runs_and_offers_no_log(idle, page):
    runs = [
        {"params": {"x": 1}, "metrics": {"loss": 0.5}, "name": "brisk-1", "seed": "a"},
        {"params": {"x": 1}, "metrics": {}, "name": "calm-2", "state": "failed"},
        {"params": {"x": 2}, "metrics": {"loss": 0.7}},
    ]
    sent = {"source": "runs.csv", "metric": "loss", "goal": "minimize", "runs": runs}
    sweep_id = page.request.post(f"{idle[0]}/imports", data=sent).json()["id"]
    page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}/trials/0")
    names = page.locator("#replicates td:first-child")
    expect(names).to_have_text(["seed a (brisk-1)", "run 1 (calm-2)"])
    expect(page.locator("#replicates .reason").last).to_contain_text("it crashed")
    expect(page.locator("#log, #use")).to_have_count(0)
    assert page.trouble == []


@pytest.mark.parametrize(
    ("log", "reason", "marked"),
    [
        (f"{TRACEBACK}KeyError: 1\n{TRACEBACK}OSError: b\n", "OSError: b", "OSError: b"),
        (
            f"{TRACEBACK}KeyError: 1\n{TRACEBACK}a.ChildFailedError: \n",
            "x: KeyError: 1",
            "Error: 1",
        ),
        (f"[rank 1] {TRACEBACK}[rank 1] KeyError: 1\n", "in rank 1, KeyError: 1", "Error: 1"),
        (f"{TRACEBACK}MemoryError\nfailed: out of memory\n", "out of memory", "MemoryError"),
        (f"{TRACEBACK}KeyError: caught\n" + "epoch\n" * 300, "it outlived its timeout", None),
        (f"{START}{TRACEBACK}KeyError: 1\n{START}epoch\n", "its worker died", None),
        (f"{TRACEBACK}KeyError: caught\ncomplete\n", None, None),
    ],
)
def test_only_the_traceback_of_this_failure_is_marked(log, reason, marked):
    shown = excerpt(log.encode(), reason)
    assert shown.before + shown.traceback + shown.after == log
    assert shown.traceback.endswith(marked) if marked else not shown.traceback


def test_a_stalled_job_shows_in_a_line_and_in_charts_that_follow_it(idle, page):
    url, service = idle
    writer, storage = apart(service, [5, 6])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}/trials/0?replicate=1")
    line = page.locator("#use-summary p")
    expect(line).to_have_text("Sampled once it has trained for a few seconds.")
    taken = [Sample(1e9 + 3 * k, 3, 0, 1, 2, 0, 1.9 if k < 30 else 0.1, 2**28) for k in range(60)]
    resource_use.append(storage, JobId(0, 1), taken)
    expect(line).to_have_text("It uses 0.1 of its 2 CPUs and 256 MiB of memory.")
    expect(page.locator("#use-charts canvas")).to_have_count(2)
    drawn = """async (box) => (await import("/ui/static/vendor/echarts-6.1.0.js"))
        .getInstanceByDom(box).getOption().series.map(({ data }) => [data[0], data.at(-1)])"""
    chart = page.get_by_role("img", name="CPUs, over time")
    assert chart.evaluate(drawn) == [[[0, 1.9], [180, 0.1]], [[0, 2], [180, 2]]]

    writer.record(JobId(0, 1), Report(state=TrialState.COMPLETE, metrics={"val_error": [1.0]}))
    ended = "It used 1.0 of its 2 CPUs on average, and at most 256 MiB of memory."
    expect(line).to_have_text(ended)
    with Client(url) as client:
        use = client.resource_use(writer.sweep_id, 0, 1)
        assert (use.summary, use.replicates, len(use.samples)) == (ended, [1], 60)
        assert client.resource_use(writer.sweep_id, 0).samples == []
    assert page.trouble == []


def test_what_is_shared_is_labelled_so(idle, page):
    url, service = idle
    writer, storage = apart(service, [5])
    resource_use.append(storage, JobId(0, 0), [Sample(1e9, 3, 0, 4, 1, 1, 0.9, 2**31, 85, 2**33)])
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}/trials/0")
    expect(page.locator("#use-summary p")).to_have_text(
        "Up to 4 jobs share its process, and together use 0.9 of their 1 CPU and 2.0 GiB of memory."
        " The shared GPU, with all the jobs on it, is 85% busy, with up to 8.0 GiB in use."
    )
    expect(page.get_by_role("img", name="(shared)")).to_have_count(4)


def test_a_retry_does_not_pass_the_first_attempt_off_as_its_own(idle, page):
    url, service = idle
    writer, storage = apart(service, [5])
    storage.write("logs/0.txt", f"{START}{TRACEBACK}KeyError: 1\nfailed: KeyError: 1\n".encode())
    resource_use.append(storage, JobId(0, 0), [Sample(1e9, 3, 0, 1, 1, 0, 0.9, 2**20)])
    writer.record(JobId(0, 0), Report(state=TrialState.FAILED, reason="KeyError: 1"))
    finish(writer)
    control.retry(service.db, writer.sweep_id)
    page.goto(f"{url}/ui/sweeps/{writer.sweep_id}/trials/0")
    expect(page.locator("#log")).to_contain_text("This is attempt 2.")
    expect(page.locator("#traceback")).to_have_count(0)
    expect(page.locator("#use-summary p")).to_contain_text("Sampled once it has trained")
