"""An admin adds, changes and removes users."""

import re

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.browser_lab import lab_at

A_TOKEN = re.compile("^ds_")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with lab_at(tmp_path_factory.mktemp("lab")) as made:
        yield made


@pytest.fixture(autouse=True)
def confirming(page):
    page.on("dialog", lambda dialog: dialog.accept())


def whoami(lab, token):
    return httpx.get(f"{lab.url}/whoami", headers={"Authorization": f"Bearer {token}"}).json()


def press(page, name, button):
    page.locator(f"[data-key={name}]").get_by_role("button", name=button).click()


def add(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Add", exact=True).click()


def take_token(page):
    expect(page.locator("#token")).to_have_text(A_TOKEN)
    expect(page.locator("#token")).to_be_in_viewport(ratio=1)
    token = page.locator("#token").inner_text()
    page.get_by_role("button", name="Done").click()
    expect(page.locator("#token")).to_be_empty()
    return token


def test_the_next_user_gets_nothing_of_the_one_before(lab, page):
    lab.visit(page, "/ui/users")
    form = page.get_by_role("form", name="Add a user")
    form.get_by_label("Role").select_option("admin")
    form.get_by_label("Most GPUs").fill("2")
    add(page, "first")
    assert whoami(lab, take_token(page))["admin"]
    add(page, "second")
    assert not whoami(lab, token := take_token(page))["admin"]
    assert [u.max_gpus for u in lab.admin.users() if u.name in ("first", "second")] == [2, None]
    press(page, "second", "Remove")
    expect(page.locator("[data-key=second]")).to_contain_text("removed")
    assert whoami(lab, token)["status"] == 401


def test_edit_shows_a_users_settings_and_sends_those_that_were_edited(lab, page):
    lab.user("edited", max_cpus=4, max_gpus=1)
    lab.visit(page, "/ui/users")
    press(page, "edited", "Edit")
    form = page.get_by_role("form", name="Edit edited")
    expect(form.get_by_label("Most CPUs")).to_have_value("4")
    lab.admin.limit_user("edited", max_cpus=7)
    form.get_by_label("Role").select_option("admin")
    form.get_by_label("Most GPUs").fill("")
    form.get_by_role("button", name="Save").click()
    cells = page.locator("[data-key=edited]").locator("[data-label=Role], [data-label$=limit]")
    expect(cells).to_have_text(["admin", "7", "–"])
    expect(form).to_be_hidden()


def test_ones_own_new_token_stays_although_the_old_sign_in_has_ended(lab, page):
    lab.user("chief", admin=True)
    page.set_viewport_size({"width": 390, "height": 600})
    lab.visit(page, "/ui/users", "chief")
    held = []
    page.route("**/ui/sign-in", lambda route: held.append(route))
    with page.expect_request("**/ui/sign-in"):
        press(page, "chief", "New token")
    # The page is refreshed between the end of the old sign-in and the start of the new one.
    with page.expect_response(lambda answer: answer.status == 401):
        page.evaluate("import('/ui/static/live.js').then(live => live.refresh())")
    held[0].continue_()
    expect(page.locator("#token")).to_have_text(A_TOKEN)
    faults = Axe().run(page).response["violations"]
    assert [one["id"] for one in faults if one["impact"] in ("serious", "critical")] == []
    assert whoami(lab, take_token(page))["name"] == "chief"
    assert whoami(lab, lab.tokens["chief"])["status"] == 401
    assert page.reload().status == 200


def test_a_removed_name_brings_its_sweeps_only_once_that_is_ticked(lab, page):
    lab.user("leaver").submit({"dataset": "digits"})
    lab.admin.remove_user("leaver")
    lab.visit(page, "/ui/users")
    take_over = page.get_by_label("Take over")
    expect(take_over).to_be_hidden()
    add(page, "leaver")
    expect(page.get_by_role("alert")).to_contain_text("still owns 1 sweep")
    take_over.check()
    page.get_by_label("Name").fill("leave")
    expect(take_over).not_to_be_checked()
    add(page, "leaver")
    take_over.check()
    page.get_by_role("button", name="Add", exact=True).click()
    assert whoami(lab, take_token(page))["name"] == "leaver"
    expect(take_over).to_be_hidden()
