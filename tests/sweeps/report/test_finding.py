"""The finding is gathered once, and shown alike everywhere."""

import json
from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt
from pydantic import TypeAdapter

from depthsweep.service.api import analysis
from depthsweep.service.cli import display
from depthsweep.service.presentation import schemas
from depthsweep.sweeps.analysis.finding import Caveat, Claim, Finding, NextStep
from depthsweep.sweeps.mirror import result_files
from depthsweep.sweeps.mirror.description import with_finding
from depthsweep.sweeps.report import page, results
from depthsweep.sweeps.report.exports import Results
from depthsweep.sweeps.report.wording import finding_as_markdown
from depthsweep.sweeps.studies.study import Study
from tests.support.stack import toy_spec
from tests.sweeps.analysis import made_up

COMMAND = 'depthsweep steer s1 \'name=["a. b", "`c`"]\' --run-cap 40' + " --try '{x: 1}'" * 6
FINDING = Finding(
    headline="Trial 1 (name=<b>*a*. b</b>) is the best.",
    claims=[Claim("x matters. It does.", "x")],
    caveats=[Caveat("[a](http://example.org)\n# is odd.")],
    next=NextStep(text="8 more runs will tell.", command=COMMAND, change={"seeds": 8}),
)


@pytest.fixture
def histories_seen(monkeypatch):
    """The count of epochs that each conclusion was drawn from. The finding says it too."""
    seen = []

    def conclude(self, sweep, trials, epochs=()):
        seen.append(len(epochs))
        return Finding(headline=f"From {len(epochs)} epochs.")

    monkeypatch.setattr(Study, "conclude", conclude)
    return seen


def test_all_show_one_finding_that_is_drawn_once_from_the_histories(rig, histories_seen, tmp_path):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1], epochs=3)))
    service, manifest = rig, result_files.Manifest()
    assert analysis.finding(service, sweep.id).headline == "From 6 epochs."
    assert analysis.standings(service, sweep.id).finding == "From 6 epochs."
    gathered = results.gather(rig.db, sweep)
    assert "From 6 epochs." in page.render(gathered, drawn=[])
    manifest.conclude(gathered.finding())
    assert manifest.finding_markdown == "**From 6 epochs.**" and histories_seen == [6]

    rig.change(sweep.id, seeds=2)
    assert analysis.finding(service, sweep.id).headline == "From 0 epochs."


def test_the_reports_finding_is_reused_only_for_its_revision_and_code(rig, monkeypatch):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1])))
    manifest = result_files.Manifest(f"revision {sweep.revision}")
    manifest.conclude(FINDING)
    _, path, _ = result_files.paths(rig.settings.home, sweep.id)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(vars(manifest)))
    assert analysis.standings(rig, sweep.id).conclusion == FINDING
    with monkeypatch.context() as patch:
        patch.setattr(result_files, "_CONCLUDER", f"{result_files.__version__} other code")
        assert analysis.finding(rig, sweep.id) != FINDING
    assert result_files._digest_of("analysis") != result_files._digest_of("studies")
    rig.change(sweep.id, seeds=2)
    assert analysis.finding(rig, sweep.id) != FINDING
    assert analysis.finding(rig, rig.run(sweep.id).id) != FINDING


def test_a_large_sweeps_histories_are_thinned_but_keep_their_ends(rig, monkeypatch):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1], epochs=40)))
    monkeypatch.setattr(results, "_EPOCHS_IN_ALL", 20)
    epochs = [epoch.epoch for epoch in results.histories(rig.db, sweep, rig.trials(sweep.id))]
    assert 10 <= len(epochs) <= 20 and (epochs.count(1), epochs.count(40)) == (2, 2)


def test_the_json_has_the_documented_keys():
    found = json.loads(TypeAdapter(Finding).dump_json(FINDING))
    assert found["claims"][0].keys() >= {"text", "parameter"} and found["caveats"][0]["text"]
    assert (found["headline"], found["next"]["command"]) == (FINDING.headline, COMMAND)


@pytest.fixture
def two_trials():
    trials = [made_up.trial(k, {"x": k}, [1.0 + k, 1.2 + k], [2.0, 2.4]) for k in (0, 1)]
    return made_up.sweep(trials), trials


def test_the_terminal_has_a_line_for_each_part_and_the_command_whole(two_trials, capsys):
    standings = schemas.Standings.of(*two_trials, FINDING)
    display.print_finding(standings.conclusion)
    assert capsys.readouterr().out.strip().splitlines() == [
        FINDING.headline,
        "- x matters. It does.",
        "! [a](http://example.org) # is odd.",
        f"8 more runs will tell. Run `{COMMAND}`.",
    ]
    assert standings.add_seeds == 8


def test_the_score_that_picked_the_winner_has_no_interval_in_the_tables(two_trials, capsys):
    display.print_tables(schemas.Sweep.of(two_trials[0], ""), schemas.Standings.of(*two_trials))
    shown = capsys.readouterr().out
    assert "1.1 *" in shown and "2.1 ± 1.3" in shown and "* optimistic" in shown
    assert shown.count("2 ± 3") == 2  # The test error picked nothing.
    assert "1.10 *</td>" in page.render(Results(*two_trials), drawn=[])


def test_users_text_stays_text_in_the_report_and_in_markdown(two_trials):
    report = page.render(Results(*two_trials, read_finding=lambda: FINDING), drawn=[])
    for html in (report, MarkdownIt().render(finding_as_markdown(FINDING))):
        assert FINDING.headline in unescape(html) and COMMAND in unescape(html)
        assert "<b>*a" not in html and 'href="http://example' not in html


def test_a_description_keeps_its_users_notes_and_only_the_latest_finding():
    first = with_finding("**Old.**", "My notes.")
    second = with_finding("**New.**", first + " More.")
    assert "Old" not in second and second.index("**New.**") < second.index("My notes. More.")
    assert with_finding("", second) == "My notes. More."
    many = finding_as_markdown(replace(FINDING, claims=FINDING.claims * 1000))
    assert 4000 < len(with_finding(many, "My notes.")) <= 5000
