"""The table's filters, and the file that it is saved as."""

import csv
import io

import pytest
from playwright.sync_api import expect

from depthsweep.sweeps.ledger import reading
from tests.support.browser import begin, finish, record
from tests.sweeps.analysis import made_up

KEPT = """async ([texts, values]) => {
    const { parseFilter } = await import("/ui/static/filters.js");
    const numeric = values.every((one) => typeof one !== "string");
    const filters = texts.map((text) => parseFilter(text, { numeric, values: () => values }));
    return filters.map(({ problem, keeps }) => problem ?? values.filter((one) => keeps(one)));
}"""
NUMBERS = [-1, 0.001, 0.5, 2.5, 8, 14, None]
OF_NUMBERS = {
    " 0.5 .. 8 ": [0.5, 2.5, 8],
    "8..0.5": [0.5, 2.5, 8],
    "0,5..2,5": [0.5, 2.5],
    "..0": [-1],
    "0,001": [0.001],
    "= 1e-3": [0.001],
    "8 | 14": [8, 14],
    ">= 8": [8, 14],
    "> 2,5 %": [8, 14],
    "≤\N{MINUS SIGN}1": [-1],
    "!=8": [-1, 0.001, 0.5, 2.5, 14],
    "8,14": "may mean 8.14 or 8|14",
    ">1,000": "may mean 1.000 or 1000",
    "8-14": "“8-14” is not a number",
    ">1 <5": "is not a number",
    ">": "a number is missing",
    "0...5": "a range has two dots",
    "..": "a range needs an end",
}
OF_TEXT = {" ADAM": ["adam", "adamw"], "= sgd | adam": ["sgd", "adam"], "!=sgd": ["adam", "adamw"]}
OF_TEXT |= {">3": "has no numbers", "=": "a value is missing"}
OF_BOTH = {">3": [4], "au": ["auto"], "=auto|2": [2, "auto"]}


def saved(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="CSV").click()
    text = started.value.path().read_bytes().decode()
    return list(csv.DictReader(io.StringIO(text, newline="")))


def test_a_filter_does_what_is_meant_or_says_why_not(idle, page):
    page.goto(f"{idle[0]}/ui/nothing")
    columns = [NUMBERS, ["sgd", "adam", "adamw"], [2, 4, "auto"]]
    for cases, values in zip([OF_NUMBERS, OF_TEXT, OF_BOTH], columns, strict=True):
        answers = page.evaluate(KEPT, [list(cases), values])
        for (text, wanted), answer in zip(cases.items(), answers, strict=True):
            assert wanted in answer if isinstance(wanted, str) else wanted == answer, text


def test_no_filter_works_unseen_or_fails_unseen(idle, searched, page):
    deep = sum(trial.params["depth"] > 20 for trial in reading.trials(idle[1].db, searched))
    page.goto(f"{idle[0]}/ui/sweeps/{searched}?view=progress&hide=p.depth&f.p.depth=8-14")
    depth, problems = page.get_by_label("Filter by depth"), page.locator("#filter-problems")
    expect(problems).to_contain_text("The filter on depth is not applied: “8-14” is not a number")
    expect(depth).to_be_visible()
    expect(depth).to_have_attribute("aria-invalid", "true")
    expect(page.locator("#count")).to_have_text("40 trials")

    depth.clear()
    depth.press_sequentially("54 .. 21")
    expect(page.locator("#count")).to_have_text(f"{deep} of 40 trials")
    expect(problems).to_be_empty()
    page.get_by_text("Columns", exact=True).click()
    page.get_by_role("checkbox", name="depth").uncheck()
    expect(page.locator("#count")).to_have_text("40 trials")
    assert "f.p.depth" not in page.url and page.trouble == []


def test_the_csv_is_what_the_table_shows_in_full(idle, searched, page):
    trials = reading.trials(idle[1].db, searched)
    query = "view=progress&sort=p.lr&order=desc&f.state=complete&hide=p.width&show=seconds"
    page.goto(f"{idle[0]}/ui/sweeps/{searched}?{query}")
    rows = saved(page)
    complete = [trial for trial in trials if trial.state == "complete"]
    by_goal = sorted(complete, key=lambda trial: trial.summary("val_error").mean)
    assert list(rows[0])[:4] == ["rank", "trial", "val_error", "val_error_ci95_low"]
    assert "width" not in rows[0] and "train_error" not in rows[0]
    for row, trial in zip(rows, sorted(complete, key=lambda t: -t.params["lr"]), strict=True):
        assert (int(row["trial"]), int(row["rank"])) == (trial.number, by_goal.index(trial) + 1)
        assert (float(row["lr"]), float(row["seconds"])) == (trial.params["lr"], trial.seconds)
        tested = trial.summary("test_error")
        written = [float(row[f"test_error{end}"]) for end in ("", "_ci95_low", "_ci95_high")]
        assert written == pytest.approx([tested.mean, *tested.ci95], rel=1e-10)


def test_users_text_stays_text_in_the_csv_and_names_do_not_collide(idle, page):
    texts = ["=1+1", " @a", 'a,"b"\n;=c', "-x"]
    settings = [{"depth": 10, "rank": -k, "=name": text} for k, text in enumerate(texts)]
    writer = begin(idle[1])
    record(writer, [made_up.trial(k, setting, [float(k)]) for k, setting in enumerate(settings)])
    finish(writer)
    page.goto(f"{idle[0]}/ui/sweeps/{writer.sweep_id}?view=progress")
    assert [(row["rank"], row["params.rank"], row["'=name"]) for row in saved(page)] == [
        ("1", "0", "'=1+1"),
        ("2", "-1", "' @a"),
        ("3", "-2", texts[2]),
        ("4", "-3", "'-x"),
    ]
