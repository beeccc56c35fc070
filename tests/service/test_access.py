"""The gate: the token, the sign-in cookie, and the Host and Origin checks."""

import re
import time

import pytest
from fastapi.testclient import TestClient

from depthsweep.service.api import sessions
from depthsweep.service.api.deps import Service
from depthsweep.service.config.settings import Settings
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.service.home.ledger import open_ledger
from depthsweep.service.runtime.app import create_app
from depthsweep.service.supervisor.supervisor import Supervisor

TOKEN = "token-secret-4711"
HERE = "http://127.0.0.1:8000"
NEXT_DOOR = "http://127.0.0.1:5000"
CHANGE = "/sweeps/nothing/pause"  # Past the gate, this is a 404.


@pytest.fixture
def connect(tmp_path):
    def connect(url=HERE, token=TOKEN, home=tmp_path, **options):
        settings = Settings(home=home, token=token, database_url=None, **options)
        db = open_ledger(settings)
        app = create_app(Service(settings, db, Supervisor(settings, db)))
        return TestClient(app, base_url=url, follow_redirects=False)

    return connect


def sign_in(client, token=TOKEN, origin=HERE, **fields):
    return client.post("/ui/sign-in", data={"token": token} | fields, headers={"Origin": origin})


@pytest.fixture
def signed_in(connect):
    client = connect()
    assert sign_in(client).status_code == 303
    return client


def test_only_the_probes_are_open(connect):
    client = connect()
    paths = client.app.openapi()["paths"]
    routes = [(method, re.sub("{.*?}", "0", path)) for path in paths for method in paths[path]]
    pages = "/ /docs /openapi.json /ui/new /ui/sweeps/0 /ui/sign-in /ui/static/live.js /nothing"
    routes += [("get", path) for path in [*pages.split(), "/ui/swagger/swagger-ui.css"]]
    routes += [("post", "/ui/sign-out"), ("put", "/ui/sign-in"), ("get", "/healthz/")]
    for accept in ("*/*", "text/html"):
        answers = {route: client.request(*route, headers={"Accept": accept}) for route in routes}
        opened = {path for (_, path), answer in answers.items() if answer.status_code != 401}
        assert opened == {"/healthz", "/readyz"}
        assert answers["get", "/"].headers["WWW-Authenticate"] == "Bearer"
        assert not any(TOKEN in answer.text for answer in answers.values())


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (f"Bearer {TOKEN}", 200),
        (f"bearer  {TOKEN} ", 200),
        (f"Bearer {TOKEN[:-1]}", 401),
        (f"Basic {TOKEN}", 401),
        (TOKEN, 401),
        ("Bearer", 401),
        ("Bearer é", 401),
    ],
)
def test_the_bearer_header(connect, header, status):
    answer = connect().get("/sweeps", headers={b"Authorization": header.encode()})
    assert answer.status_code == status


def test_a_token_need_not_be_ascii(connect):
    client = connect(token="clé-secrète")
    assert client.get("/", headers={b"Authorization": "Bearer clé-secrète".encode()}).is_success
    assert sign_in(client, "clé-secrète").status_code == 303


def test_a_browser_gets_the_form_and_a_program_a_problem(connect):
    client = connect()
    assert client.get("/").json()["status"] == 401
    page = client.get(f"/ui/new?token={TOKEN}", headers={"Accept": "text/html"})
    assert page.status_code == 401
    assert 'name="next" type="hidden" value="/ui/new"' in page.text
    assert TOKEN not in page.text


def test_signing_in_and_out(connect):
    client = connect()
    wrong = sign_in(client, "a guess")
    assert (wrong.status_code, dict(client.cookies)) == (401, {})
    assert "not the token" in wrong.text
    assert "a guess" not in wrong.text

    answer = sign_in(client, next="/ui/new")
    assert answer.headers["Location"] == "/ui/new"
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and "Secure" not in cookie
    assert TOKEN not in str(answer.headers)
    assert client.get("/sweeps").is_success
    assert client.get("/sweeps", headers={"Authorization": "Bearer other"}).status_code == 401

    client.post("/ui/sign-out", headers={"Origin": HERE})
    assert client.get("/sweeps").status_code == 401


def test_behind_tls_the_cookie_is_secure(connect):
    answer = sign_in(connect("http://sweeps.test"), origin="https://sweeps.test")
    assert "Secure" in answer.headers["Set-Cookie"]


@pytest.mark.parametrize("target", ["//other.test", "/\\other.test", "http://other.test", "/\t/x"])
def test_signing_in_leads_nowhere_else(connect, target):
    assert sign_in(connect(), next=target).headers["Location"] == "/"


def test_another_page_cannot_send_the_form(connect):
    assert sign_in(connect(), origin=NEXT_DOOR).status_code == 403


def test_a_cookie_outlasts_a_restart_but_not_its_token_or_its_time(connect, signed_in, monkeypatch):
    ((name, value),) = signed_in.cookies.items()

    def status(cookie, **options):
        return connect(**options).get("/", headers={"Cookie": f"{name}={cookie}"}).status_code

    assert status(value) == 200
    assert status(value, token="a new token") == 401
    assert status(value[:-1]) == 401
    assert status(TOKEN) == 401
    assert connect().get("/", headers={"Authorization": f"Bearer {value}"}).status_code == 401
    later = time.time() + sessions.LIFETIME_SECONDS + 5
    monkeypatch.setattr(time, "time", lambda: later)
    assert status(value) == 401


def test_signing_out_ends_that_sign_in_on_every_service_of_the_ledger(connect, signed_in):
    ((name, value),) = signed_in.cookies.items()
    copied = {"Cookie": f"{name}={value}"}
    other_service, other_browser = connect(), connect()
    sign_in(other_browser)
    assert other_service.get("/sweeps", headers=copied).is_success

    signed_in.post("/ui/sign-out", headers={"Origin": HERE})
    for service in (signed_in, other_service, connect()):
        assert service.get("/sweeps", headers=copied).status_code == 401
    assert other_browser.get("/sweeps").is_success


def test_signing_in_again_ends_the_sign_in_that_the_browser_had(connect, signed_in):
    ((name, value),) = signed_in.cookies.items()
    sign_in(signed_in)
    assert signed_in.get("/sweeps").is_success
    assert connect().get("/sweeps", headers={"Cookie": f"{name}={value}"}).status_code == 401


def test_a_restored_ledger_has_nobody_signed_in(connect, signed_in, tmp_path):
    back_up(Settings(home=tmp_path), tmp_path / "backup.zip")
    restore(Settings(home=(restored := tmp_path / "restored")), tmp_path / "backup.zip")
    service = connect(home=restored)
    service.cookies = signed_in.cookies
    assert service.get("/sweeps").status_code == 401


def test_services_on_two_ports_have_cookies_of_their_own(connect, signed_in):
    other = connect(NEXT_DOOR)
    sign_in(other, origin=NEXT_DOOR)
    assert len({*other.cookies.keys(), *signed_in.cookies.keys()}) == 2


@pytest.mark.parametrize(
    ("origin", "status"),
    [(HERE, 404), (NEXT_DOOR, 403), ("http://other.test", 403), ("null", 403), (None, 403)],
)
def test_a_change_by_cookie_must_come_from_our_own_page(signed_in, origin, status):
    headers = {"Origin": origin} if origin else {}
    assert signed_in.post(CHANGE, headers=headers).status_code == status


@pytest.mark.parametrize(
    ("site", "use", "status"),
    [
        ("same-origin", "empty", 200),
        ("none", "document", 200),
        ("same-site", "document", 200),
        ("same-site", "image", 403),
        ("same-site", "iframe", 403),
    ],
)
def test_a_page_on_another_port_may_link_but_not_load(signed_in, site, use, status):
    answer = signed_in.get("/sweeps", headers={"Sec-Fetch-Site": site, "Sec-Fetch-Dest": use})
    assert answer.status_code == status
    assert answer.headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_the_token_needs_no_origin_and_any_host(connect):
    answer = connect("http://sweeps.test").post(
        CHANGE, headers={"Authorization": f"Bearer {TOKEN}"}
    )
    assert answer.status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 404),
        ({"Origin": HERE}, 404),
        ({"Host": "localhost:8000"}, 404),
        ({"Host": "[::1]:8000"}, 404),
        ({"Host": "Listed.test:8000"}, 404),
        ({"Host": "other.test:8000", "Origin": "http://other.test:8000"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": NEXT_DOOR}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_with_no_token_only_this_machine_may_ask(connect, headers, status):
    client = connect(token=None, allowed_hosts="listed.test")
    assert client.post(CHANGE, headers=headers).status_code == status


def test_the_api_document_tells_of_the_token(signed_in):
    document = signed_in.get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    assert document["security"] == [{"token": []}]
    assert document["paths"]["/healthz"]["get"]["security"] == []
