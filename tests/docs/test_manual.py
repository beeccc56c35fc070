"""The manual's links lead somewhere, and its generated tables agree with the code."""

import re

import pytest

from tests.docs import reference

PAGES = [reference.DOCS.parent / "README.md", *sorted(reference.DOCS.glob("*.md"))]


def outside_code(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", outside_code(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page", [*PAGES, PAGES[0].with_name("CHANGELOG.md")], ids=lambda page: page.name
)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", outside_code(page))
    assert [link for link in links if not resolves(page, link)] == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name}" not in outside_code(readme)] == []


@pytest.mark.parametrize("page", reference.PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert "<!-- generated:" in text
    assert text == reference.regenerated(text), "run: python -m tests.docs.reference"
    assert reference.UNDESCRIBED not in text, "write the new row's meaning in the page"
