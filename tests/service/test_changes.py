"""A change to a sweep says what it runs, acts once, and is refused if the sweep has moved on."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from typer.testing import CliRunner

from depthsweep.service.cli.main import app
from depthsweep.service.client import ApiError, connection
from depthsweep.service.home import serving
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.places.home_client import HomeClient
from depthsweep.sweeps.ledger import control, lending, outbox, schema
from tests.support.backups import restored
from tests.support.rig import Rig
from tests.support.stack import toy_spec

RANGE = {"min": 0.0, "max": 1.0}
SEARCH = {"method": "random", "run_cap": 3}
VERSUS = SEARCH | {"versus": {"parameter": "ballast", "repeats": 3}, "confirm": {"seeds": 1}}
VARIANTS = {"variants": {"a": {"set": {"ballast": 0}}, "b": {"set": {"ballast": 1}}}, "seeds": 3}
POINT = {"try_first": [{"x": 0.5}]}


@pytest.fixture
def client(rig):
    # An outside cluster, which is never joined, so that a submission waits for none.
    with HomeClient(rig.settings.model_copy(update={"ray_address": "127.0.0.1:1"})) as found:
        yield found


def finished(rig, top=None, **parameters):
    return rig.run(rig.submit(toy_spec(epochs=1, top=top or {}, **parameters))).id


def cancelled_at_7_of_200(rig):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=1, top=SEARCH | {"run_cap": 200}))
    driver = rig.driver(sweep_id, slots=1).rounds(7).start_jobs()
    driver.die()
    control.cancel(rig.db, sweep_id)
    assert (rig.sweep(sweep_id).counts["complete"], rig.sweep(sweep_id).searched) == (7, 8)
    return sweep_id


def complete_runs(rig, sweep_id):
    return sum(len(t.seeds) for t in rig.trials(sweep_id) if t.state == "complete")


def refusal(action, *arguments, **options):
    with pytest.raises(ApiError) as refused:
        action(*arguments, **options)
    return refused.value.status, str(refused.value)


@pytest.mark.parametrize(
    ("top", "parameters", "change", "said"),
    [
        ({}, {"x": [1, 2]}, {"seeds": 3}, "2 more seeds for each of 2 trials: 4 runs"),
        ({"seeds": 2}, {"x": [1, 2]}, {"parameters": {"x": [2, 3, 4]}}, "2 new trials: 4 runs"),
        (SEARCH, {"x": RANGE}, POINT, "1 new trial: 1 run"),
        (
            SEARCH,
            {"x": RANGE},
            {"run_cap": 5, "seeds": 2},
            "2 new trials and 1 more seed for each of 3 trials: 7 runs",
        ),
        (
            SEARCH,
            {"x": RANGE},
            {"confirm": {"top": 2, "seeds": 3}},
            "11 reruns of the best trials: 11 runs",
        ),
        (
            VERSUS,
            {"x": RANGE, "ballast": [0, 1]},
            {"repeats": 4},
            "6 new trials and 2 reruns of the best trials: 8 runs",
        ),
        (VARIANTS, {}, {"seeds": 5}, "2 more seeds for each of 2 trials: 4 runs"),
    ],
)
def test_a_change_runs_what_it_said(rig, client, top, parameters, change, said):
    sweep_id = finished(rig, top, **parameters)
    before, runs = rig.sweep(sweep_id), complete_runs(rig, sweep_id)
    preview = client.preview(sweep_id, change)
    assert (preview.text, rig.sweep(sweep_id)) == (f"This will run {said} in all.", before)
    assert client.change(sweep_id, change).outcome.text == f"Queued {said} in all."
    rig.run(sweep_id)
    assert complete_runs(rig, sweep_id) - runs == preview.runs


@pytest.mark.parametrize(
    ("top", "change"),
    [
        (SEARCH | {"seeds": {"min": 2, "max": 3}}, {"seeds": 5, "run_cap": 4}),
        (SEARCH | {"confirm": {"top": 2, "seeds": 2}}, {"run_cap": 6}),
        (SEARCH | {"patience": 3}, {"run_cap": 20}),
    ],
)
def test_runs_that_results_decide_are_given_as_a_bound(rig, client, top, change):
    sweep_id = finished(rig, top, x=RANGE)
    runs, outcome = complete_runs(rig, sweep_id), client.change(sweep_id, change).outcome
    rig.run(sweep_id)
    assert f"up to {outcome.runs} runs" in outcome.text
    assert 0 < complete_runs(rig, sweep_id) - runs <= outcome.runs


def test_a_change_that_runs_nothing_or_less_says_so(rig, client):
    reached = finished(rig, SEARCH | {"metric": {"target": 99}}, x=RANGE)
    said = client.preview(reached, {"run_cap": 9}).text
    assert said.startswith("This will add no runs. The search stays closed, since trial")
    queued = rig.submit(toy_spec(x=RANGE, top=SEARCH))
    assert client.preview(queued, {"priority": 2}).runs == 0
    assert client.preview(queued, {"run_cap": 1}).text == "This will drop 2 planned trials."
    timed = client.preview(queued, {"run_cap": None, "time_budget": "1h"})
    assert timed.runs is None and "for as long as the time budget lasts" in timed.text


def test_seeds_and_points_leave_a_cancelled_search_cancelled_until_it_is_continued(rig, client):
    sweep_id = cancelled_at_7_of_200(rig)
    for change, said, trials, runs in (
        ({"seeds": 2}, "1 more seed for each of 7 trials: 7 runs", 8, 14),
        (POINT, "1 new trial: 2 runs", 9, 16),
    ):
        outcome = client.change(sweep_id, change).outcome
        assert outcome.text == f"Queued {said} in all. The search stays cancelled."
        assert (rig.run(sweep_id).searched, complete_runs(rig, sweep_id)) == (trials, runs)
    continued = client.extend(sweep_id, continue_search=True)
    assert (continued.state, continued.total, continued.search_cancelled) == ("queued", 201, False)
    assert "192 new trials and 1 cancelled trial: 386 runs" in continued.outcome.text
    assert refusal(client.extend, sweep_id, continue_search=True)[0] == 409


def test_seeds_do_not_bring_back_a_point_that_a_cancel_dropped(rig, client):
    client.change(sweep_id := finished(rig, SEARCH, x=RANGE), POINT)
    client.cancel(sweep_id)
    client.extend(sweep_id, seeds=2)
    assert rig.run(sweep_id).searched == 3


@pytest.mark.parametrize("method", ["grid", "auto", "random"])
def test_more_trials_than_a_finished_space_has_are_refused(rig, client, method):
    sweep_id = finished(rig, {"method": method}, x=[1, 2])
    status, why = refusal(client.extend, sweep_id, run_cap=3)
    assert status == 422 and "has only 2 trials, so this adds none; steer it" in why
    client.steer(sweep_id, {"x": [1, 2, 3, 4, 5]})
    assert rig.run(sweep_id).counts["complete"] == 5


def test_a_limit_that_covered_a_grid_does_not_cut_a_steered_one_unasked(rig, client):
    client.extend(sweep_id := finished(rig, {"method": "grid", "run_cap": 1}, x=[1, 2]), run_cap=3)
    rig.run(sweep_id)
    wider = {"x": [1, 2, 3, 4, 5]}
    assert "the steered grid has 5 trials" in refusal(client.steer, sweep_id, wider)[1]
    assert client.steer(sweep_id, wider, run_cap=4).outcome.new_trials == 2


def test_only_a_change_or_a_cancel_outdates_a_spec_tag(rig, client):
    sweep_id = rig.submit(toy_spec(x=RANGE, epochs=3, top=SEARCH))
    first = client.sweep(sweep_id).spec_tag
    driver = rig.driver(sweep_id).rounds(1)
    client.stop_trial(sweep_id, 1)
    driver.finish()
    second = client.change(sweep_id, {"run_cap": 5}, if_match=first).spec_tag
    third = client.change(sweep_id, {"priority": 2}, if_match=second).spec_tag
    before = rig.sweep(sweep_id)
    status, why = refusal(client.change, sweep_id, {"run_cap": 4}, if_match=second)
    assert (status, rig.sweep(sweep_id)) == (412, before)
    assert "priority went from 1.0 to 2.0." in why and "run_cap" not in why
    client.cancel(sweep_id)
    assert "It was cancelled." in refusal(client.change, sweep_id, POINT, if_match=third)[1]
    assert refusal(client.change, sweep_id, POINT, if_match="nonsense")[0] == 412


def test_a_change_with_a_key_acts_once_even_in_a_race(rig, client):
    sweep_id = finished(rig, SEARCH, x=RANGE, ballast=[0, 1])
    once = {"idempotency_key": "k", "if_match": client.sweep(sweep_id).spec_tag}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: client.change(sweep_id, POINT, **once), range(4)))
    assert sorted(answer.outcome.repeated for answer in answers) == [False, True, True, True]
    assert rig.run(sweep_id).searched == 4
    status, why = refusal(client.change, sweep_id, {"seeds": 2}, idempotency_key="k")
    assert status == 409 and "used for another change" in why


@pytest.mark.usefixtures("rig")  # It installs the toy trainer.
def test_postgresql_rolls_a_preview_back_and_its_backup_keeps_the_keys(postgres, tmp_path):
    rig = Rig(tmp_path / "home", database_url=postgres.new_database())
    sweep_id = rig.submit(toy_spec(x=RANGE, top=SEARCH))
    with HomeClient(rig.settings, rig.db) as client:
        assert client.preview(sweep_id, POINT).runs == 1 and not rig.sweep(sweep_id).amendments
        assert not client.change(sweep_id, POINT, idempotency_key="k").outcome.repeated
        back_up(rig.settings, tmp_path / "backup.tar")
    copy = restored(tmp_path / "backup.tar")
    with HomeClient(copy.settings, copy.db) as client:
        assert client.change(sweep_id, POINT, idempotency_key="k").outcome.repeated


def test_a_key_outlasts_a_loan_and_goes_with_its_sweep(rig, client, tmp_path):
    sweep_id = finished(rig, SEARCH, x=RANGE)
    client.change(sweep_id, POINT, idempotency_key="at home")
    job = Rig(tmp_path / "job")
    with closing(job.db), HomeClient(job.settings) as lent:
        lending.lend(rig.db, job.db, sweep_id, [], "lent")
        assert lent.change(sweep_id, POINT, idempotency_key="at home").outcome.repeated
        lent.change(sweep_id, POINT, idempotency_key="in the job")
        lending.take_back(rig.db, job.db, sweep_id)
    assert client.change(sweep_id, POINT, idempotency_key="in the job").outcome.repeated
    client.delete(sweep_id)
    outbox.purge(rig.db, sweep_id)
    with rig.db.reading() as ledger:
        assert ledger.execute(schema.receipts.select()).all() == []


@pytest.fixture
def lost_answers(client, monkeypatch):
    """Its errors are raised, one each, in place of the answers to the next changes."""
    errors, handle = [], client.transport.handle_request

    def lossy(request):
        answer = handle(request)
        if errors and request.method != "GET":
            answer.close()
            raise errors.pop()
        return answer

    monkeypatch.setattr(client.transport, "handle_request", lossy)
    monkeypatch.setattr(connection, "_RETRY_SECONDS", (0, 0))
    return errors


def test_the_client_sends_again_after_a_lost_answer_and_acts_once(rig, client, lost_answers):
    def with_a_lost_answer(action, *arguments):
        lost_answers.append(httpx.ReadError("reset"))
        return action(*arguments)

    spec = toy_spec(x=RANGE, epochs=3, fault=["raise", "none"], top=SEARCH | {"run_cap": 6})
    sweep_id = with_a_lost_answer(client.submit, spec).id
    assert len(list(client.sweeps())) == 1
    assert with_a_lost_answer(client.pause, sweep_id).state == "paused"
    assert with_a_lost_answer(client.resume, sweep_id).state == "queued"
    rig.run(sweep_id)
    assert with_a_lost_answer(client.retry, sweep_id).state == "queued"
    assert len(with_a_lost_answer(client.change, sweep_id, POINT).spec["try_first"]) == 1
    pending = next(client.trials(sweep_id, ["pending"])).number
    assert with_a_lost_answer(client.stop_trial, sweep_id, pending).state == "pruned"
    assert with_a_lost_answer(client.cancel, sweep_id).state == "cancelled"
    lost_answers += [httpx.ConnectError("down"), httpx.ConnectError("down"), httpx.ReadError("")]
    assert "may not have been done" in refusal(client.change, sweep_id, POINT)[1]


def test_the_terminal_prints_the_same_sentences(rig):
    def cli(*arguments):
        return CliRunner().invoke(app, [*arguments, "--home", str(rig.settings.home)]).stdout

    sweep_id, said = cancelled_at_7_of_200(rig), "1 more seed for each of 7 trials: 7 runs in all."
    with serving.announced(rig.settings.home, "http://127.0.0.1:5001"):
        assert f"This will run {said}" in cli("extend", "--seeds", "2", "--dry-run")
        assert json.loads(cli("steer", "--try", "{x: 0.5}", "--dry-run", "--json"))["runs"] == 1
        assert "reruns of the best trials" in cli("confirm", "--dry-run")
        assert rig.sweep(sweep_id).amendments == []
        assert f"Queued {said}" in cli("extend", "--seeds", "2")
        assert "Queued 192 new trials" in cli("extend", "--continue-search")
