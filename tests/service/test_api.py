"""The routes over a real ledger, with sweeps run in this process."""

import json
import random
from contextlib import suppress

import pytest
import schemathesis
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings, strategies
from hypothesis.errors import Unsatisfiable
from schemathesis.core.control import SkipTest

from depthsweep.service.api.deps import Service
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.spec.limits import MAX_SPEC_BYTES
from tests.support.stack import toy_spec

YAML = "trainer: toy\nparameters: {x: [0, 1e-3]}\n"


@pytest.fixture
def app(rig):
    # An outside cluster, which is never joined: sweeps stay queued until a test runs them.
    outside = rig.settings.model_copy(update={"ray_address": "127.0.0.1:1"})
    return create_app(Service(outside, rig.db, Supervisor(outside, rig.db)))


@pytest.fixture
def http(app):
    return TestClient(app, base_url="http://127.0.0.1")


def problem(answer, status):
    assert answer.status_code == status, answer.text
    assert answer.headers["content-type"] == "application/problem+json"
    assert answer.json()["status"] == status
    return answer.json()


@pytest.mark.parametrize(
    "kind", [None, "application/json", "text/yaml", "application/x-www-form-urlencoded"]
)
@pytest.mark.parametrize("body", [YAML, json.dumps(toy_spec(x=[0, 0.001]))])
def test_a_spec_is_read_whatever_its_content_type(http, kind, body):
    answer = http.post("/sweeps", content=body, headers={"content-type": kind} if kind else {})
    assert answer.status_code == 201
    sweep = http.get(answer.headers["location"]).json()
    assert (sweep["state"], sweep["planned"], sweep["best"]) == ("queued", 2, None)


def test_a_dry_run_gives_the_plan_and_stores_nothing(http):
    answer = http.post("/sweeps?dry_run=true&set=seeds=3", content=YAML)
    assert answer.status_code == 200
    plan = answer.json()
    assert (plan["trials"], plan["spec"]["seeds"], len(plan["samples"])) == (2, 3, 2)
    assert http.get("/sweeps").json() == {"items": [], "next": None}


def test_a_bad_spec_gets_all_its_errors_with_their_lines(http):
    errors = problem(http.post("/sweeps", content=YAML + "seedz: 2\nmethod: bays"), 422)["errors"]
    assert {(e["field"], e["line"]) for e in errors} == {("seedz", 3), ("method", 4)}


@pytest.mark.parametrize(
    ("extra", "field"),
    [
        ("webhook: http://127.0.0.1:9/hook", "webhook"),
        ("warm_start: nothing", "warm_start"),
        ("dataset: ../../etc/passwd", "dataset"),
    ],
)
def test_what_only_the_service_can_check_is_refused_at_submission(http, extra, field):
    assert problem(http.post("/sweeps", content=YAML + extra), 422)["errors"][0]["field"] == field


def test_a_body_past_the_limit_is_refused(http):
    problem(http.post("/sweeps", content=b"#" * (MAX_SPEC_BYTES + 1)), 413)


def test_an_idempotency_key_gives_the_same_sweep_again(http):
    first, again = (
        http.post("/sweeps", content=YAML, headers={"Idempotency-Key": "k"}) for _ in "12"
    )
    assert first.json()["id"] == again.json()["id"]
    problem(http.post("/sweeps", content=YAML + "seeds: 2", headers={"Idempotency-Key": "k"}), 409)
    assert len(http.get("/sweeps").json()["items"]) == 1


def test_lists_are_filtered_and_paged(http, rig):
    sweep = rig.run(
        rig.submit(toy_spec(x=[0, 1, 2], fault=["none", "nan"], top={"name": "Wanted"}))
    )
    rig.submit(toy_spec())
    for query in ("state=finished", "name=want"):
        assert [item["id"] for item in http.get(f"/sweeps?{query}").json()["items"]] == [sweep.id]
    path = f"/sweeps/{sweep.id}/trials?state=diverged&limit=2"
    first = http.get(path).json()
    rest = http.get(f"{path}&cursor={first['next']}").json()
    assert [t["params"]["fault"] for t in first["items"] + rest["items"]] == ["nan"] * 3
    assert rest["next"] is None
    history = http.get(f"/sweeps/{sweep.id}/trials/{sweep.best.number}/history?limit=2").json()
    assert ([epoch["epoch"] for epoch in history["items"]], history["next"]) == ([1, 2], "2")


def test_the_list_shows_every_change_to_a_sweep(app, http, rig):
    sweep_id = rig.submit(toy_spec())
    changes = [
        lambda: rig.run(sweep_id),
        lambda: outbox.start_mirror(rig.db, sweep_id, "1", "summary"),
        lambda: outbox.mark_trial(rig.db, sweep_id, 0, mlflow_run_id="best"),
        lambda: outbox.mark_sweep(rig.db, sweep_id, mirrored_revision=rig.sweep(sweep_id).revision),
    ]
    for change in changes:
        before = http.get("/sweeps").json()["items"]
        change()
        now = http.get("/sweeps").json()["items"]
        assert before != now == [http.get(f"/sweeps/{sweep_id}").json()]
        assert now == [app.state.service.show(sweep_id).model_dump(mode="json")]
    rig.submit(toy_spec())
    cursor = http.get("/sweeps?limit=1").json()["next"]
    assert http.get(f"/sweeps?limit=1&cursor={cursor}").json() == {"items": now, "next": None}


def test_one_replicate_has_no_spread_and_two_sweeps_compare_by_seed(http, rig):
    one, a, b = (
        rig.run(rig.submit(toy_spec(x=x, top={"seeds": n}))) for x, n in enumerate([1, 4, 4])
    )
    metric = http.get(f"/sweeps/{one.id}/trials/0").json()["metrics"]["val_error"]
    assert (metric["n"], metric["sd"], metric["ci95"]) == (1, None, None)
    found = http.get(f"/sweeps/{a.id}/compare", params={"a": 0, "b": 0, "b_sweep": b.id}).json()
    assert (found["metric"], found["n"], found["paired"]) == ("test_error", 4, True)
    assert found["ci95"][0] < -1 < found["ci95"][1]


def test_errors_of_state_and_of_address_are_problems(http):
    path = http.post("/sweeps", content=YAML).headers["location"]
    problem(http.post(f"{path}/resume"), 409)
    problem(http.get(f"{path}/trials/0"), 404)
    problem(http.get("/sweeps/nothing/trials"), 404)
    problem(http.get("/nowhere"), 404)
    problem(http.get("/readyz"), 503)
    assert problem(http.get("/sweeps?limit=0"), 422)["errors"][0]["field"] == "limit"
    assert "only run_cap" in problem(http.patch(path, json={"method": "grid"}), 422)["detail"]
    assert problem(http.patch(path, json={"priority": 0}), 422)["errors"][0]["field"] == "priority"
    changed = http.patch(path, json={"time_budget": "2h", "priority": 2}).json()["spec"]
    assert (changed["time_budget"], changed["priority"]) == (7200, 2)


def test_arbitrary_bytes_never_cause_a_500(http):
    draw = random.Random(0)
    path = http.post("/sweeps", content=YAML).headers["location"]
    seeds = [YAML.encode(), rb'{"trainer": "toy", "name": "\ud800", "description": "\udc00"}']
    bodies = [*seeds, rb'{"trainer": "toy", "description": "\u0000 \udc00"}', rb'{"\ud800": 1}']
    for _ in range(150):
        body = bytearray(draw.choice(seeds))
        body[draw.randrange(len(body))] = draw.randrange(256)
        bodies += [bytes(body), draw.randbytes(draw.randrange(40))]
    for body in bodies:
        assert http.post("/sweeps", content=body).status_code in (201, 422), body
        assert http.patch(path, content=body).status_code == 422, body
    assert http.get("/sweeps?limit=1000").status_code == 200


def test_schemathesis_finds_no_500(app, http, rig):
    sweep = rig.run(rig.submit(toy_spec(x=[0, 1], fault=["none", "nan"], top={"seeds": 2})))
    schemathesis.serializer.alias("application/zip", "application/octet-stream")
    schema = schemathesis.openapi.from_dict(app.openapi())
    operations = [found.ok() for found in schema.get_all_operations()]
    quick = settings(
        max_examples=8,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    statuses = set()
    # Those that change the sweep come last, so that the others find it finished.
    for operation in sorted(
        operations, key=lambda o: ["get", "put", "patch", "post", "delete"].index(o.method)
    ):
        for mode in schemathesis.GenerationMode:

            @quick
            @given(case=operation.as_strategy(generation_mode=mode), real=strategies.booleans())
            def probe(case, real):
                if real and "id" in (case.path_parameters or {}):
                    case.path_parameters |= {"id": sweep.id}
                answer = case.call(app=app, base_url="http://127.0.0.1")
                statuses.add(answer.status_code)
                assert answer.status_code != 500, case

            with suppress(SkipTest, Unsatisfiable):  # An operation with no input has no bad input.
                probe()
    assert {200, 404, 409, 422} <= statuses
