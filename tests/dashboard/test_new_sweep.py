"""The form that starts a sweep shows what it names, and a copy runs what its original did."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from depthsweep.service.submission.spec_files import presets
from depthsweep.sweeps.ledger import reading
from tests.support.browser_lab import lab_at
from tests.support.images import register
from tests.support.projects import project

SECRET = "data-secret-4711"
SEARCH = {"method": "random", "run_cap": 6, "parameters": {"p_s": {"min": 0.2, "max": 1}}}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_at(tmp_path_factory.mktemp("lab")) as made:
        yield made


def shown_in_menu(page):
    return page.locator("#preset option:checked")


def start(lab, page):
    page.get_by_role("button", name="Start sweep").click()
    page.wait_for_url("**/ui/sweeps/*", wait_until="commit")
    return reading.sweep(lab.service.db, page.url.rpartition("/")[2])


def test_the_menu_names_the_text_that_is_shown(lab, page):
    lab.visit(page, "/ui/new")
    spec, texts = page.get_by_label("Spec"), presets()
    other = next(name for name in texts if name != "quickstart")
    page.get_by_label("Start from").select_option(other)
    page.reload()
    expect(spec).to_have_value(texts[other])
    expect(shown_in_menu(page)).to_have_text(other)
    spec.fill("dataset: digits\n")
    page.reload()
    expect(shown_in_menu(page)).to_have_text(f"{other}, edited")
    expect(page.locator("#draft")).to_contain_text(f"This is your unsent draft, made from {other}.")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_label("Start from").select_option("quickstart")
    expect(shown_in_menu(page)).to_have_text(f"{other}, edited")
    page.get_by_role("button", name="Discard").click()
    expect(spec).to_have_value(texts[other])
    expect(shown_in_menu(page)).to_have_text(other)
    page.get_by_role("link", name="New sweep").click()
    expect(spec).to_have_value(texts["quickstart"])
    expect(shown_in_menu(page)).to_have_text("quickstart")
    expect(page.locator("#draft")).to_be_hidden()
    assert page.trouble == []


def test_a_copy_is_of_the_sweep_and_its_data_as_they_are_now(lab, page):
    register(lab.service.settings.home, "own")
    sweep = lab.admin.submit(SEARCH | {"dataset": "own"})
    lab.visit(page, copy := f"/ui/new?copy={sweep.id}")
    spec = page.get_by_label("Spec")
    expect(page.locator("#plan")).to_have_text("6 trials")
    spec.fill(draft := spec.input_value() + "seeds: 3\n")
    lab.admin.extend(sweep.id, run_cap=9)
    register(lab.service.settings.home, "own", seed=1)
    page.goto(f"{lab.url}/ui/datasets")
    page.goto(lab.url + copy)
    expect(page.locator("#plan")).to_have_text("9 trials")
    expect(spec).not_to_have_value(re.compile("seeds: 3"))
    expect(page.locator("#verdict")).to_contain_text("'own' has been replaced since")
    page.get_by_role("button", name="Show the draft").click()
    expect(spec).to_have_value(draft)
    expect(page.locator("#draft")).to_contain_text("The original has changed since you made it.")
    page.get_by_role("button", name="Discard").click()
    made = start(lab, page)
    assert made.spec == lab.admin.sweep(sweep.id).spec and "replaced" in made.warnings[-1]


def test_an_old_upload_is_copied_with_its_owners_secrets_or_ones_own(lab, page, tmp_path):
    spec = project(tmp_path, "print('loss=1')", environment={"secrets": ["DATA_KEY"]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATA_KEY", SECRET)
        sweep = lab.user("member-a").submit(spec, code=tmp_path)
    shutil.rmtree(lab.service.settings.home / "uploads")
    copy, db = f"/ui/new?copy={sweep.id}", lab.service.db

    lab.visit(page, copy, "member-a")
    expect(page.get_by_label("DATA_KEY")).to_have_attribute("placeholder", "carried over")
    assert SECRET not in page.content()
    made = start(lab, page)
    assert (made.code, reading.secrets(db, made.id)) == (sweep.code, {"DATA_KEY": SECRET})

    lab.visit(page, copy, "admin")
    expect(page.locator("#plan")).to_have_text("It needs your secrets")
    expect(page.locator("#original")).to_contain_text("The secrets of member-a are not copied")
    page.get_by_label("DATA_KEY").fill(own := "mot-de-passé-密码")
    expect(page.locator("#plan")).to_have_text("1 trial")
    assert "mot-de-pass" not in page.evaluate("JSON.stringify(sessionStorage)")
    assert reading.secrets(db, start(lab, page).id) == {"DATA_KEY": own}

    lab.visit(page, copy, "member-a")
    page.get_by_label("Start from").select_option("quickstart")
    expect(page.locator("#original")).to_be_hidden()
    with page.expect_request(re.compile(r"/sweeps\?$")):
        assert start(lab, page).code is None


def test_a_pasted_spec_asks_for_its_secrets_and_stores_only_those(lab, page, tmp_path, monkeypatch):
    def text(*secrets):
        return project(tmp_path, "print('loss=1')", environment={"secrets": secrets}).read_text()

    monkeypatch.setattr(lab.service.settings, "programs_dir", tmp_path)
    monkeypatch.setenv("DATA_KEY", "the-services-own")
    lab.visit(page, "/ui/new")
    page.get_by_label("Spec").fill(text("DATA_KEY", "HUB_KEY"))
    expect(page.locator("#verdict")).to_contain_text("Enter DATA_KEY, HUB_KEY.")
    page.get_by_label("HUB_KEY").fill("no-longer-wanted")
    page.get_by_label("DATA_KEY").fill("abc")
    expect(page.locator("#verdict")).to_contain_text("DATA_KEY has fewer than")
    page.get_by_label("DATA_KEY").fill(SECRET)
    page.get_by_label("Spec").fill(text("DATA_KEY"))
    expect(page.get_by_label("HUB_KEY")).to_have_count(0)
    assert SECRET not in page.evaluate("JSON.stringify(sessionStorage)")
    made = start(lab, page)
    assert reading.secrets(lab.service.db, made.id) == {"DATA_KEY": SECRET}
    assert SECRET not in lab.admin.sweep(made.id).model_dump_json()
