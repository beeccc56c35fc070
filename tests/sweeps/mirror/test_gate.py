"""Who may use our MLflow when the service has a token."""

from unittest.mock import Mock

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from depthsweep.service.api.deps import Service
from depthsweep.service.config.settings import Settings
from depthsweep.service.dashboard import sign_in
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor import supervisor
from depthsweep.sweeps.mirror.gate import Gate

TOKEN = "the-admins-token"
DASHBOARD, MLFLOW = "http://127.0.0.1:8000", "http://127.0.0.1:5000"


def start_helpers(rig, monkeypatch, **settings):
    """The orders of MLflow's server, and the variables of the mirror."""
    monkeypatch.setattr(supervisor, "Child", child := Mock())
    settings = Settings(home=rig.settings.home, **settings)
    started = supervisor.Supervisor(settings, rig.db, mlflow_port=5000)
    started._start_mirror()
    variables = child.call_args.args[1]
    if settings.mlflow_tracking_uri:
        return None, variables
    started._start_mlflow()
    return child.return_value.order.call_args.args[0], variables


@pytest.mark.parametrize("token", [TOKEN, None])
def test_our_mlflow_asks_for_the_token_whenever_there_is_one(rig, monkeypatch, token):
    orders, variables = start_helpers(rig, monkeypatch, token=token)
    assert orders.token == variables.get("MLFLOW_TRACKING_PASSWORD") == token


def test_an_outside_mlflow_is_never_sent_the_services_token(rig, monkeypatch):
    outside = {"mlflow_tracking_uri": "http://127.0.0.1:9", "mlflow_token": "its own"}
    _, variables = start_helpers(rig, monkeypatch, token=TOKEN, **outside)
    assert variables["MLFLOW_TRACKING_TOKEN"] == "its own"
    assert TOKEN not in variables.values()


def test_a_sign_in_to_the_dashboard_opens_mlflow_until_it_ends(rig):
    settings = Settings(home=rig.settings.home, token=TOKEN)
    app = create_app(Service(settings, rig.db, supervisor.Supervisor(settings, rig.db)))
    dashboard = TestClient(app, DASHBOARD, headers={"Origin": DASHBOARD}, follow_redirects=False)
    admin = {"Authorization": f"Bearer {TOKEN}"}
    member = dashboard.post("/users", json={"name": "member"}, headers=admin).json()["token"]
    gate = Gate(PlainTextResponse("ok"), TOKEN, settings.ledger_url)

    def statuses(cookies, origin=MLFLOW):
        browser = TestClient(gate, MLFLOW, cookies=cookies, headers={"Origin": origin})
        answers = browser.get("/"), browser.post("/api/2.0/mlflow/runs/delete")
        return [answer.status_code for answer in answers]

    for token, allowed in [(TOKEN, [200, 200]), (member, [200, 403])]:
        cookies = dict(dashboard.post(sign_in.PATH, data={"token": token}).cookies)
        assert statuses({"depthsweep-9000": "another service's"} | cookies) == allowed
        assert statuses(cookies, origin="http://127.0.0.1:9000") == [403, 403]
        dashboard.post(sign_in.OUT)
        assert statuses(cookies) == [401, 401]
    assert "MLFLOW_TRACKING_TOKEN" in TestClient(gate).get("/").text
