import io
import json
import re
import stat

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient
from starlette.responses import PlainTextResponse

from depthsweep.service.client import ApiError, Client, login
from depthsweep.service.home.backups.restoring import restore
from depthsweep.service.home.backups.writing import back_up
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import schema, users
from depthsweep.sweeps.mirror.gate import Gate
from tests.support.rig import Rig
from tests.support.stack import toy_spec

SPEC = toy_spec(x=[0.1], epochs=2)
ROLES = (None, "member-b", "member-a", "chief")
"""A stranger, a member, the owner and an admin."""
ANYONE, USERS, OWNER, ADMINS = (set(ROLES[k:]) for k in range(4))
CHANGES = {
    "POST /sweeps": USERS,
    "PUT /uploads/{hash}": USERS,
    "POST /datasets": USERS,
    "DELETE /datasets/{name}": USERS,
    "POST /imports": USERS,
    "PATCH /sweeps/{id}": OWNER,
    "POST /sweeps/{id}/preview": OWNER,
    "DELETE /sweeps/{id}": OWNER,
    "PUT /sweeps/{id}/secrets": OWNER,
    **{f"POST /sweeps/{{id}}/{verb}": OWNER for verb in ("pause", "resume", "cancel", "retry")},
    "POST /sweeps/{id}/trials/{number}/stop": OWNER,
    "POST /cluster/drain": ADMINS,
    "DELETE /cluster/drain": ADMINS,
    "POST /users": ADMINS,
    "PATCH /users/{name}": ADMINS,
    "POST /users/{name}/token": ADMINS,
    "DELETE /users/{name}": ADMINS,
}
"""A new route that is no GET fails the next test until it is listed here."""


def test_every_route_admits_exactly_whom_it_should(lab):
    owner = lab.member("member-a")
    lab.member("member-b"), lab.member("chief", admin=True), lab.member("leaver")
    clients = {role: lab.http(role) for role in ROLES}
    paths = lab.app.openapi()["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path]]
    assert {" ".join(route) for route in routes if route[0] != "GET"} == CHANGES.keys()
    for method, path in routes:
        admitted = set()
        for role, client in clients.items():
            sweep = owner.cancel(owner.submit(SPEC).id)
            values = {"id": sweep.id, "hash": "0" * 64, "name": "leaver", "number": 0, "view": "x"}
            status = client.request(method, path.format(replicate=0, **values)).status_code
            if status in (401, 403):
                assert status == (403 if role else 401)
                assert owner.sweep(sweep.id) == sweep
            else:
                admitted.add(role)
        reading = ANYONE if path in ("/healthz", "/readyz") else USERS
        reading = OWNER if "/outputs" in path else reading
        assert admitted == (reading if method == "GET" else CHANGES[f"{method} {path}"]), path


def signed_in(lab, name):
    browser = httpx.Client(base_url=lab.url, headers={"Origin": lab.url}, timeout=120)
    assert browser.post("/ui/sign-in", data={"token": lab.tokens[name]}).status_code == 303
    return browser


@pytest.mark.parametrize("command", ["token", "rm"])
def test_a_token_and_its_sign_ins_stop_working_at_once(lab, command):
    lab.member("member-a"), lab.member("member-b")
    ways = lab.http("member-a"), signed_in(lab, "member-a")
    assert [way.get("/whoami").json()["name"] for way in ways] == ["member-a"] * 2
    other = signed_in(lab, "member-b")
    done = lab.cli("users", command, "member-a", "--json")
    assert done.exit_code == 0
    if command == "rm":
        done = lab.cli("users", "add", "member-a", "--json")
    assert [way.get("/whoami").status_code for way in ways] == [401, 401]
    assert other.get("/whoami").status_code == 200
    made = json.loads(done.stdout)
    assert made.keys() == {"name", "token"}
    assert Client(lab.url, made["token"]).whoami().name == "member-a"
    stored = b"".join(path.read_bytes() for path in lab.settings.home.glob("ledger.db*"))
    assert b"member-a" in stored and made["token"].encode() not in stored


def test_a_sign_in_is_no_way_to_another_users_rights(lab):
    lab.member("member-a"), lab.member("chief", admin=True)
    sweep = lab.member("member-b").submit(SPEC)
    browser = signed_in(lab, "member-a")
    assert browser.post(f"/sweeps/{sweep.id}/cancel").status_code == 403
    for page in ("/", f"/ui/sweeps/{sweep.id}"):
        assert "Cancel</button>" not in browser.get(page).text
        assert "Cancel</button>" in signed_in(lab, "member-b").get(page).text
    (name,) = browser.cookies
    with lab.rig.db.reading() as connection:
        rows = connection.execute(schema.sign_ins.select()).all()
    for stored in {value for row in rows for value in (row.cookie_hash, row.token_hash)}:
        assert httpx.get(f"{lab.url}/whoami", cookies={name: stored}).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "admin"], "there is a user 'admin' already"),
        (["add", "Two Words"], "a-z"),
        (["add", "x\n"], "a-z"),
        (["add", "x", "--max-cpus", 0], "max_cpus"),
        (["rm", "admin"], "DEPTHSWEEP_TOKEN"),
        (["token", "admin"], "DEPTHSWEEP_TOKEN"),
        (["token", "nobody"], "there is no user 'nobody'"),
    ],
)
def test_a_wrong_request_about_users_names_its_cause(lab, arguments, cause):
    done = lab.cli("users", *arguments)
    assert (done.exit_code, cause in done.stderr) == (2, True), done.output
    assert [user.name for user in lab.admin.users()] == ["admin"]


def test_a_service_with_no_token_has_no_users(lab):
    lab.settings.token = None
    assert "DEPTHSWEEP_TOKEN" in lab.cli("users", "add", "member-a").stderr


def test_lists_filter_by_owner_and_each_user_has_their_own_idempotency_keys(lab):
    a, b = (lab.member(name).submit(SPEC, (), "same") for name in ("member-a", "member-b"))
    assert lab.member("member-a").submit(SPEC, (), "same").id == a.id != b.id
    assert [sweep.id for sweep in lab.admin.sweeps(owner="member-b")] == [b.id]
    for listed in (
        lab.cli("ls", "--owner", "member-a").stdout,
        lab.http("admin").get("/?owner=member-a").text,
    ):
        assert a.id in listed and b.id not in listed


def add_data(lab, user, seed, **form):
    images = np.random.default_rng(seed).integers(0, 255, (40, 8, 8), dtype=np.uint8)
    np.savez(file := io.BytesIO(), images=images, labels=np.arange(40) % 2)
    files = {"file": ("own.npz", file.getvalue())}
    return lab.http(user).post("/datasets", data={"name": "own"} | form, files=files)


def test_a_data_set_is_replaced_only_by_its_owner_or_an_admin(lab):
    lab.member("member-a"), lab.member("member-b")
    first = add_data(lab, "member-a", 0).json()
    assert first["owner"] == "member-a"
    for seed, form in [(1, {"replace": "true"}), (0, {})]:
        assert add_data(lab, "member-b", seed, **form).status_code == 403
    assert lab.http("member-b").get("/datasets?owner=member-a").json()["items"] == [first]
    for seed, user in enumerate(("member-a", "admin"), 2):
        assert add_data(lab, user, seed, replace="true").json()["owner"] == "member-a"


def test_a_sweep_that_could_never_run_within_the_limits_is_refused(lab):
    member = lab.member(max_cpus=2)
    with pytest.raises(ApiError, match="member-a may use 2 CPUs at most"):
        member.submit(SPEC | {"resources": {"cpus": 3}})
    assert "4 CPUs" in lab.cli("users", "limit", "member-a", "--max-cpus", 4).stdout
    assert member.submit(SPEC | {"resources": {"cpus": 3}}).owner == "member-a"


def test_a_limit_changes_only_when_it_is_named(lab):
    lab.member(max_cpus=8, max_gpus=4)

    def limits_after(*options, status=0):
        assert lab.cli("users", "limit", "member-a", *options).exit_code == status
        account = lab.admin.users()[-1]
        return account.max_cpus, account.max_gpus

    assert limits_after("--max-gpus", 2) == (8, 2)
    assert limits_after("--max-cpus", 6) == (6, 2)
    assert limits_after(status=2) == limits_after("--max-cpus", "many", status=2) == (6, 2)
    assert limits_after("--max-cpus", "none") == (None, 2)
    assert limits_after("--max-gpus", 0) == (None, 0)


def test_usage_is_what_the_jobs_held_and_outlasts_their_sweep(lab, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("depthsweep.trainers.clock.now", lambda: clock[0])
    sweep = lab.member().submit(toy_spec(x=[0.1, 0.2], epochs=2))
    driver = lab.rig.driver(sweep.id, slots=2, gpus=0.5).start_jobs()
    clock[0] += 3 * 3600
    driver.finish()
    lab.member().delete(sweep.id)
    assert [(u.cpu_hours, u.gpu_hours) for u in lab.admin.users()] == [(0, 0), (6, 3)]
    assert re.search(r"member-a +member +6\.00 +3\.00", lab.cli("users", "ls").stdout)
    assert 'depthsweep_gpu_hours{user="member-a"} 3.0' in lab.http("admin").get("/metrics").text


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_a_backup_keeps_users_and_owners(lab, tmp_path, request, target):
    sweep = lab.member(max_gpus=1).submit(SPEC)
    back_up(lab.settings, tmp_path / "backup.zip")
    url = request.getfixturevalue("postgres").new_database() if target == "postgresql" else None
    settings = type(lab.settings)(home=tmp_path / "new", database_url=url)
    restore(settings, tmp_path / "backup.zip")
    rig = Rig(settings.home, database_url=url)
    assert rig.sweep(sweep.id).owner == "member-a"
    found = users.with_token_hash(rig.db, users.hash_of(lab.tokens["member-a"].encode()))
    assert found == User(name="member-a", max_gpus=1)
    users.remove(rig.db, "member-a")
    assert [one.removed for one in users.accounts(rig.db).values()] == [False, True]
    rig.db.close()


def test_members_read_mlflow_and_only_admins_change_it(lab):
    lab.member("member-a"), lab.member("chief", admin=True)
    gate = Gate(PlainTextResponse("ok"), lab.tokens["admin"], lab.settings.ledger_url)

    def statuses(token):
        client, api = (
            TestClient(gate, headers={"Authorization": f"Bearer {token}"}),
            "/api/2.0/mlflow",
        )
        posts = "runs/search", "runs/delete", "runs/delete/runs/search"
        answers = [client.get("/"), *(client.post(f"{api}/{path}") for path in posts)]
        return [answer.status_code for answer in answers]

    assert statuses(lab.tokens["member-a"]) == [200, 200, 403, 403]
    assert statuses(lab.tokens["chief"]) == statuses(lab.tokens["admin"]) == [200] * 4
    lab.admin.remove_user("member-a")
    assert statuses(lab.tokens["member-a"]) == statuses("") == [401] * 4


def test_login_keeps_the_token_privately_and_sends_it_to_that_service_alone(lab):
    lab.member()
    assert lab.cli("login", lab.url, user=None, input="wrong\n").exit_code == 2
    assert not login.file().exists()
    done = lab.cli("login", f"{lab.url}/", user=None, input=lab.tokens["member-a"] + "\n")
    assert "as member-a" in done.stdout and lab.tokens["member-a"] not in done.output
    assert stat.S_IMODE(login.file().stat().st_mode) == 0o600
    assert Client().whoami().name == Client(lab.url).whoami().name == "member-a"
    assert login.resolve("http://127.0.0.1:1", None).token is None
    assert lab.cli("logout", user=None).exit_code == 0
    assert login.resolve(None, None) == login.Login(url=login.DEFAULT_URL)
