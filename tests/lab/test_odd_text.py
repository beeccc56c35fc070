"""Half of a surrogate pair, or a NUL, is refused or shown. It never causes a 500."""

import json
import re

import pytest

from depthsweep.service.client import ApiError
from depthsweep.sweeps.ledger import schema
from tests.support.stack import toy_spec

SCRIPT = {"program": "train.py", "metric": "loss"}


@pytest.mark.parametrize(("escape", "cause"), [(r"\ud800", "surrogate"), (r"\0", "NUL")])
def test_a_formula_cannot_spell_one(lab, escape, cause):
    api, sweep = lab.http("admin"), lab.admin.submit(toy_spec(x=[0, 1]))
    derived = {"expression": f"'{escape}' if x else 'none'"}
    required = toy_spec(x=[0, 1]) | {"require": [f"x != '{escape}'"]}
    answers = [
        api.post("/sweeps?dry_run=true", json=SCRIPT | {"parameters": {"x": [0, 1], "y": derived}}),
        api.post("/sweeps", json=required),
        api.patch(f"/sweeps/{sweep.id}", json={"parameters": {"x": {"expression": f"'{escape}'"}}}),
    ]
    assert [(answer.status_code, cause in answer.text) for answer in answers] == [(422, True)] * 3


def test_the_client_and_the_commands_name_text_that_they_cannot_send(lab, laptop):
    undecodable = b"caf\xe9".decode(errors="surrogateescape")  # As a Latin-1 terminal sends it.
    for call in (
        lambda: lab.admin.submit(f"trainer: toy\nname: {undecodable}"),
        lambda: lab.admin.submit(toy_spec(), [f"name={undecodable}"]),
        lambda: lab.admin.add_user(undecodable),
        lambda: lab.admin.sweep(undecodable),
        lambda: list(lab.admin.sweeps(name=undecodable)),
    ):
        with pytest.raises(ApiError) as refusal:
            call()
        assert refusal.value.status in (404, 422)
    (laptop / "sweep.yaml").write_text(json.dumps(toy_spec()))
    done = lab.cli("run", "sweep.yaml", "--set", f"name={undecodable}")
    assert (done.exit_code, "not UTF-8" in done.stderr) == (2, True), done.output


def test_no_route_fails_on_one_in_its_address_or_in_what_a_trial_stored(lab):
    sweep = lab.admin.submit(toy_spec(x=[0, 1], top={"seeds": 2}))
    lab.rig.run(sweep.id)
    odd = {"odd \ud800\0": "odd \udce9\0"}
    with lab.rig.db.writing() as connection:
        for trial in lab.rig.trials(sweep.id):
            update = schema.trials.update().where(schema.trials.c.number == trial.number)
            connection.execute(update, {"details": odd, "params": trial.params | odd})
    assert lab.admin.sweep(sweep.id).best.details == {"odd ?\0": "odd ?\0"}
    api, failed = lab.http("admin"), []
    api.headers["Connection"] = "close"
    pages = ["/", "/ui/new", "/ui/sweeps/{id}", "/ui/sweeps/{id}/trials/{number}"]
    routes = {page: {"get": {}} for page in [*pages, "/ui/datasets/{name}"]}
    for path, methods in (routes | lab.app.openapi()["paths"]).items():
        for method, route in methods.items():
            names = [
                given["name"] for given in route.get("parameters", ()) if given["in"] == "query"
            ]
            known = re.sub("{.*?}", "0", path.replace("{id}", sweep.id))
            urls = [re.sub("{.*?}", "%00%ED%A0%80", path)]
            if method == "get" and not path.endswith("/events"):
                urls += [known, *(f"{known}?{name}=%00%ED%A0%80" for name in names)]
            for url in urls:
                answer = api.request(method, url, content=rb'{"name": "\ud800", "\u0000\ud800": 1}')
                if answer.status_code == 500:
                    failed.append((method, url))
    assert not failed
