"""Naming a data set, adding its files again, and removing it."""

import pytest
from playwright.sync_api import expect

from depthsweep.trainers.data.store import DataStore
from tests.support.browser_lab import lab_at
from tests.support.images import noise, register


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_at(tmp_path_factory.mktemp("lab")) as made:
        yield made


def choose(page, name):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": noise(0)}
    page.get_by_label("Files", exact=True).set_input_files(file)


def test_the_name_follows_the_files_until_it_is_edited(lab, page):
    lab.visit(page, "/ui/datasets")
    register(lab.service.settings.home, "images")
    name = page.get_by_label("Name", exact=True)
    for file, suggested in {
        "usps.npz": "usps-2",
        "données été.npz": "donnees-ete",
        "数据.npz": "images-2",
    }.items():
        choose(page, file)
        expect(name).to_have_value(suggested)
    name.fill("mine")
    choose(page, "other.npz")
    expect(name).to_have_value("mine")
    name.fill("")
    choose(page, "last.npz")
    expect(name).to_have_value("last")


def test_adding_the_files_again_with_options_replaces_the_set(lab, page):
    home = lab.service.settings.home
    before = register(home, "sideways", owner="member-a")
    DataStore(home).contact_sheet("sideways")
    lab.visit(page, "/ui/datasets/sideways", "member-a")
    page.get_by_role("link", name="add the files again").click()
    choose(page, "another name.npz")
    page.locator("[name=transpose]").select_option("yes")
    page.get_by_role("button", name="Replace").click()
    page.wait_for_url("**/ui/datasets/sideways", wait_until="commit")
    assert DataStore(home).info("sideways").fingerprint != before.fingerprint


def test_a_set_is_removed_by_whoever_may_once_its_sweeps_have_ended(lab, page):
    home, remove = lab.service.settings.home, page.get_by_role("button", name="Remove")
    register(home, "own", seed=3, owner="member-a")
    DataStore(home).contact_sheet("own")
    sweep = lab.user("member-b").submit({"dataset": "own"})
    lab.visit(page, "/ui/datasets/own", "member-a")
    expect(page.locator("#in-use")).to_contain_text(f"{sweep.id} (queued)")
    expect(remove).to_have_count(0)
    lab.admin.cancel(sweep.id)
    for path, name in ("usps", "admin"), ("own", "member-b"):
        lab.visit(page, f"/ui/datasets/{path}", name)
        expect(remove.or_(page.get_by_role("link", name="again"))).to_have_count(0)

    lab.visit(page, "/ui/datasets/own", "member-a")
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    remove.click()
    page.wait_for_url("**/ui/datasets")
    assert "keeps its results and models, but cannot be extended" in asked[0]
    expect(page.get_by_role("link", name="own", exact=True)).to_have_count(0)
    page.goto(f"{lab.url}/ui/sweeps/{sweep.id}")
    expect(page.locator("#summary")).to_contain_text("this sweep cannot train any more")
    page.get_by_role("link", name="Copy", exact=True).click()
    expect(page.locator("#verdict .error")).to_contain_text("'own' has been removed since")
