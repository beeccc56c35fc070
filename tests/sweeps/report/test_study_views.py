"""The tables and figures that a study hands over, which nothing else needs to know of."""

import csv
import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from depthsweep.service.cli import display
from depthsweep.service.dashboard.conclusions import conclusions
from depthsweep.service.presentation.schemas import Standings, Sweep
from depthsweep.sweeps.analysis.groups import GroupComparison, GroupResult
from depthsweep.sweeps.domain.records import SearchId
from depthsweep.sweeps.report import page
from depthsweep.sweeps.report.exports import Results, export
from depthsweep.sweeps.report.wording import markdown
from depthsweep.sweeps.studies.study import Study
from depthsweep.sweeps.studies.views import StudyView
from tests.sweeps.analysis.made_up import sweep, trial

ODD_NAME = "<b>|$x_1$ [a](b)"


def tuned():
    """Three searches of each optimizer, in which adamw ends about 1 lower."""
    searched, reruns = [], []
    for number, error in enumerate([3.0, 2.1, 3.2, 2.1, 3.1, 2.1]):
        arm, repeat = number % 2, number // 2
        params = {"opt": ["sgd", "adamw"][arm], "lr": [0.1, 0.001][arm] * (repeat + 1), "epochs": 3}
        searched.append(trial(number, params, [1], group=SearchId(arm, repeat)))
        reruns.append(trial(6 + number, params, [error], [error], confirms=number))
    parameters = {"opt": {"values": ["sgd", "adamw"]}}
    made = sweep(versus={"parameter": "opt", "repeats": 3}, parameters=parameters)
    return Results(made, searched + reruns)


def text_of(view, kind, results):
    return export(view, kind, results)[0].decode()


def test_versus_has_a_table_for_a_paper():
    assert text_of("versus", "md", tuned()).splitlines() == [
        "| opt | test_error | difference from sgd | verdict | searches | tuned settings |",
        "| --- | ---: | ---: | --- | ---: | --- |",
        "| sgd | 3.1 ± 0.2 |  |  | 3 | lr=0.2 (0.1 to 0.3) |",
        "| adamw | 2.1 | -1.0 ± 0.2 | better | 3 | lr=0.002 (0.001 to 0.003) |",
    ]
    assert r"adamw & 2.1 & $-$1.0 $\pm$ 0.2 & better" in text_of("versus", "tex", tuned())


def with_blocks(made, blocks):
    """Each search of each optimizer also picks a block."""
    trials = [
        replace(one, params=one.params | {"block": blocks[one.number % 6]}) for one in made.trials
    ]
    return Results(made.sweep, trials)


def test_a_tie_between_tuned_values_names_them_all():
    rows = text_of("versus", "md", with_blocks(tuned(), "cbabba")).splitlines()
    assert "block=a or b or c (1 of 3 each)" in rows[2] and "block=b (2 of 3)" in rows[3]


def test_a_narrow_terminal_breaks_no_tuned_setting(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    made = with_blocks(tuned(), ["pre_activation_bottleneck"] * 4 + ["plain"] * 2)
    display.print_tables(Sweep.of(made.sweep, ""), Standings.of(made.sweep, made.trials))
    printed = capsys.readouterr().out
    assert printed.count("block=pre_activation_bottleneck") == 2
    assert "adamw 2.1 -1.0 ± 0.2 better 3" in " ".join(printed.split())


def test_the_csv_file_of_versus_keeps_its_columns_and_every_digit():
    header, *rows = csv.reader(io.StringIO(text_of("versus", "csv", tuned())))
    assert ",".join(header) == "opt,test_error,ci95_low,ci95_high,p_value,verdict,searches,lr"
    assert [row[0] for row in rows] == ["sgd", "adamw", "sgd minus adamw"]
    assert (float(rows[2][2]), rows[2][5]) == (pytest.approx(0.751586), "b is better")


@pytest.fixture
def new_study(monkeypatch):
    """A plain search that has gained a view."""
    base = GroupResult(name="base", mean=10.11, ci95=(3.0, 17.22), n=4)
    odd = replace(base, name=ODD_NAME, difference=0.5, difference_ci95=(0.3, 0.7), verdict="worse")
    found = GroupComparison(heading="part", metric="loss", counted="seeds", groups=[base, odd])
    view = StudyView(title="Its parts", caption="One at a time.", make=lambda *_: found)
    monkeypatch.setattr(Study, "views", {"parts": view})
    monkeypatch.setattr(Study, "conclusion_view", "parts")
    trials = [trial(0, {"x": 1}, [1.0, 2.0])]
    return Results(sweep(trials), trials)


def test_a_new_studys_view_is_shown_everywhere(new_study):
    first_row = ["base", "10 ± 7", "", "", "4"]
    assert Standings.of(new_study.sweep, new_study.trials).tables[0].rows[0] == first_row
    assert conclusions(new_study, None)["rows"][0] == first_row
    html = page.render(new_study)
    assert 'download="parts.md"' in html and 'download="parts.pdf"' in html and "10 ± 7" in html
    row = list(csv.DictReader(io.StringIO(text_of("parts", "csv", new_study))))[1]
    assert (row["part"], row["difference_ci95_low"], row["verdict"]) == (ODD_NAME, "0.3", "worse")


def test_a_groups_name_stays_text(new_study):
    assert ODD_NAME in " ".join(
        ElementTree.fromstring(text_of("parts", "svg", new_study)).itertext()
    )
    assert r"\textless{}b\textgreater{}\textbar{}\$x\_1\$" in text_of("parts", "tex", new_study)
    assert {line.count("|") for line in text_of("parts", "md", new_study).splitlines()} == {6}


@pytest.mark.parametrize(
    "text",
    [ODD_NAME, "# a", "- a", "1. a", "_a_ *b* `c` ~~d~~", "![](http://a/b)", "&amp; \\", "a_b=-1"],
)
def test_markdown_shows_text_as_it_stands(text):
    from markdown_it import MarkdownIt

    shown = ElementTree.fromstring(MarkdownIt("commonmark").render(markdown(text)))
    assert (shown.tag, shown.text, len(shown)) == ("p", text, 0)
