"""What can be done from the dashboard: to sweeps, data sets and users."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

from depthsweep.service.submission import submission
from depthsweep.sweeps.ledger import reading
from tests.support.browser import begin, ended_search, finish, record, start
from tests.sweeps.analysis import made_up

IMAGES = "".join(
    f"{k % 2}," + ",".join(str(k * j % 251) for j in range(3, 19)) + "\n" for k in range(40)
)


def file(text):
    return {"name": "My Shapes.csv", "mimeType": "text/csv", "buffer": text.encode()}


def show(idle, page, sweep_id):
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{idle[0]}/ui/sweeps/{sweep_id}")
    return lambda: reading.sweep(idle[1].db, sweep_id)


def send(page, form, **values):
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    for label, text in values.items():
        page.get_by_role("form", name=form).get_by_label(label, exact=True).fill(text)
    page.get_by_role("form", name=form).get_by_role("button").click()
    expect(page.locator("form[aria-busy]")).to_have_count(0)


def test_extend_steer_try_and_confirm(idle, page):
    sweep = show(idle, page, ended_search(idle[1], count=6))
    send(page, "Extend", Trials="2")
    expect(page.get_by_role("alert")).to_contain_text("the sweep has 6 trials already")
    for form, values in {
        "Extend": {"Trials": "9"},
        "Steer": {"lr up to": ".5", "depth": "[8, 110]", "arch": "resnet, plain"},
        "Try a point": {"depth": "20", "lr": "1e-3"},
        "Confirm": {"Leaders": "2"},
    }.items():
        send(page, form, **values)
    spec = sweep().spec
    assert (sweep().state, spec["run_cap"], spec["confirm"]) == (
        "queued",
        10,
        {"top": 2, "seeds": 10, "winner_seeds": 5, "set": {}, "defaults": False},
    )
    assert (spec["parameters"]["lr"]["min"], spec["parameters"]["lr"]["max"]) == (1e-4, 0.5)
    assert [spec["parameters"][n]["values"] for n in ("depth", "arch")] == [
        [8, 110],
        ["resnet", "plain"],
    ]
    assert spec["try_first"] == [{"depth": 20, "lr": 0.001}]
    expect(page.locator("#source")).to_contain_text("run_cap went from 6 to 9.")


def test_the_finding_has_a_button_for_the_seeds_that_it_advises(idle, page):
    record(
        writer := begin(idle[1]), [made_up.trained(k, {"depth": 10 + 10 * k}, 1) for k in (0, 1)]
    )
    finish(writer)
    sweep = show(idle, page, writer.sweep_id)
    expect(page.locator(".finding")).to_contain_text("--seeds 5")
    page.get_by_role("button", name="Run this next step").click()
    expect(page.locator("h1 .badge")).to_have_text("queued")
    assert sweep().spec["seeds"] == 5


def test_stop_a_trial_and_retry_a_failed_one(idle, page):
    writer = begin(idle[1])
    record(writer, [made_up.trained(0, {"depth": 10}, state="failed")])
    start(writer, {"depth": 20}, [0])
    sweep = show(idle, page, writer.sweep_id)
    page.get_by_role("link", name="trial 1").click()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("h1 .badge")).to_have_text("pruned")
    finish(writer)
    page.goto(f"{idle[0]}/ui/sweeps/{writer.sweep_id}")
    page.get_by_role("button", name="Retry failed").click()
    expect(page.locator("h1 .badge")).to_have_text("queued")
    assert sweep().counts["pending"] == 1


def test_copy_starts_the_same_spec_and_delete_asks_first(idle, searched, page):
    url, service = idle
    page.goto(f"{url}/ui/sweeps/{searched}")
    page.get_by_role("link", name="Copy").click()
    expect(page.locator("#plan")).to_have_text("40 trials")
    page.get_by_role("button", name="Start sweep").click()
    page.wait_for_url("**/ui/sweeps/*")
    copy = page.url.rpartition("/")[2]
    assert reading.sweep(service.db, copy).spec == reading.sweep(service.db, searched).spec
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Delete").click()
    assert httpx.get(f"{url}/sweeps/{copy}").status_code == 200
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    page.wait_for_url(f"{url}/")
    assert httpx.get(f"{url}/sweeps/{copy}").status_code == 404


def test_a_scripts_values_mean_the_same_in_a_copy_and_in_the_forms(idle, page, tmp_path):
    (tmp_path / "train.py").write_text("")
    texts = ["NaN", "tRue", "+.5e1", "a\xa0b", "yes", "é: #", ""]
    group = {"on": {"values": [True, False], "probabilities": [0.9, 0.1]}, "n": [8, 16], "fixed": 1}
    spec = {"program": "train.py", "metric": "loss", "parameters": {"text": texts}}
    spec["parameters"]["net"] = {"parameters": group}
    plan = submission.plan(idle[1].settings, json.dumps(spec).encode(), own_folders=[tmp_path])
    sweep = show(idle, page, submission.submit(idle[1].db, plan).id)
    copied = page.locator(".spec").text_content().encode()
    assert submission.plan(idle[1].settings, copied, own_folders=[tmp_path]).spec == plan.spec
    send(page, "Steer", **{"net.on": "False", "net.n": "8, 2e5"})
    steered = sweep().spec["parameters"]["net"]["parameters"]
    assert json.dumps([steered[name]["values"] for name in ("on", "n")]) == "[[false], [8, 200000]]"
    expect(page.locator("#summary")).to_contain_text("its probabilities are gone")


def test_the_script_is_shown_as_it_was_submitted(idle, page, tmp_path):
    (tmp_path / "train.py").write_text(script := "print('<b>loss=1</b>')")
    raw = json.dumps({"program": "train.py", "metric": "loss"}).encode()
    plan = submission.plan(idle[1].settings, raw, own_folders=[tmp_path])
    show(idle, page, submission.submit(idle[1].db, plan).id)
    page.get_by_text("Spec and code").click()
    expect(page.locator(".spec")).to_contain_text("program: train.py")
    page.get_by_role("link", name="Read train.py").click()
    expect(page.locator("body")).to_have_text(script)


def test_a_lost_answer_and_a_reload_lose_no_text_and_start_one_sweep(idle, page):
    url, service = idle
    page.goto(f"{url}/ui/new")
    page.get_by_label("Spec").fill(text := "name: only once\ndataset: digits\n")
    page.route(re.compile(r"/sweeps\?$"), lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Start sweep").click()
    expect(page.locator("#plan")).to_have_text("It may have started")
    page.reload()
    expect(page.get_by_label("Spec")).to_have_value(text)
    expect(page.locator("#unanswered")).to_contain_text("“Start sweep” may not have been done")
    page.get_by_role("button", name="Start sweep").dblclick()
    page.wait_for_url("**/ui/sweeps/*")
    assert len(reading.sweeps(service.db, name="only once")[0]) == 1


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("warm_start: nothing", "line 2 · warm_start"),
        ("program: nothing.py", "line 2 · program"),
        ("resources: {cpus: 0}", "line 2 · resources"),
        ("seedz: 3", "did you mean 'seeds'"),
        (
            "metod: random\nrun_cap: 3\nparameters: {p_s: {min: 0.1, max: 1}}",
            "did you mean 'method'",
        ),
    ],
)
def test_one_mistake_gets_one_note_that_stays_in_view(idle, page, line, said):
    page.goto(f"{idle[0]}/ui/new")
    page.get_by_label("Spec").fill(f"dataset: digits\n{line}" + "\n#" * 150)
    page.mouse.wheel(0, 9000)
    expect(page.locator("#verdict .error")).to_contain_text([said])
    expect(page.locator("#verdict .error")).to_be_in_viewport()


def test_a_data_set_needs_a_file_and_its_options_only_when_that_fails(idle, page):
    page.goto(f"{idle[0]}/ui/datasets")
    expect(page.locator("[name=shape]")).to_be_hidden()
    page.get_by_label("Files", exact=True).set_input_files(
        file(IMAGES.replace("\n", ",1,2" * 28 + "\n"))
    )
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_role("alert")).to_be_visible()
    page.locator("[name=shape]").fill("8x9")
    page.locator("[name=labels]").fill("first")
    page.get_by_role("button", name="Add").click()
    expect(page.get_by_alt_text("contact sheet of my-shapes")).not_to_have_js_property(
        "naturalWidth", 0
    )
    page.get_by_role("link", name="Sweep it").click()
    expect(page.get_by_label("Spec")).to_have_value(re.compile('dataset: "my-shapes"'))
    expect(page.locator("#plan")).to_have_text(re.compile(r"\d+ trials"))


def test_the_api_page_takes_a_file_as_its_form_stands(idle, page):
    def execute(path, method):
        block = page.locator(f".opblock-{method}").filter(has=page.locator(f"[data-path='{path}']"))
        block.locator(".opblock-summary-control").click()
        block.get_by_role("button", name="Try it out").click()
        return block

    page.goto(f"{idle[0]}/docs")
    block = execute("/datasets", "post")
    expect(block).to_contain_text("Whether the first row names columns.")
    if not block.locator("[type=file]").count():
        block.get_by_role("button", name=re.compile("Add .*item")).click()
    for status, text in ("201", IMAGES), ("409", IMAGES.replace(",9,", ",8,")):
        block.locator("[type=file]").set_input_files(file(text))
        block.get_by_role("button", name="Execute").click()
        expect(block.locator(".live-responses-table td.response-col_status").last).to_have_text(
            status
        )
    expect(block).not_to_contain_text("Undocumented")
    assert sum(httpx.get(f"{idle[0]}/datasets/my-images").json()["sizes"].values()) == 40
    block = execute("/datasets/{name}/contact-sheet", "get")
    block.get_by_placeholder("name").fill("my-images")
    block.get_by_role("button", name="Execute").click()
    expect(block.locator("img[src^=blob]")).not_to_have_js_property("naturalWidth", 0)
