"""Changing a user's role, and giving a removed user's name to someone."""

import pytest

from depthsweep.service.client import ApiError, Client
from depthsweep.sweeps.domain.errors import Conflict
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.ledger import data_use, users
from tests.support.images import register
from tests.support.rig import Rig
from tests.support.stack import toy_spec


def test_a_role_changes_at_once_and_leaves_the_token_and_the_limits(lab):
    member = lab.member(max_cpus=3)
    with pytest.raises(ApiError, match="only an admin"):
        member.set_role("member-a", admin=True)
    assert lab.cli("users", "role", "member-a", "admin").stdout == "member-a is an admin.\n"
    assert member.whoami().admin
    assert lab.admin.limit_user("member-a", max_gpus=1).admin
    assert lab.http("admin").patch("/users/member-a", json={"admin": None}).status_code == 422
    account = lab.admin.set_role("member-a", admin=False)
    assert (member.whoami().admin, account.max_cpus, account.max_gpus) == (False, 3, 1)
    assert "the service's own" in lab.cli("users", "role", "admin", "member").stderr


def test_the_only_admin_cannot_step_down(lab):
    chief, _ = lab.member("chief", admin=True), lab.member("member-a")
    for command in (["role", "chief", "member"], ["rm", "chief"]):
        assert "chief is the only admin" in lab.cli("users", *command, user="chief").stderr
        assert chief.whoami().admin
    chief.set_role("member-a", admin=True)
    assert not chief.set_role("chief", admin=False).admin


def test_replacing_ones_own_token_keeps_the_login_working(lab):
    lab.member("chief", admin=True), lab.member("member-a")
    lab.cli("login", lab.url, user=None, input=lab.tokens["chief"] + "\n")
    for name in ("member-a", "chief"):
        assert lab.cli("users", "token", name, user=None).exit_code == 0
        assert Client().whoami().name == "chief"


def test_the_queries_work_on_postgresql(tmp_path, postgres):
    rig = Rig(tmp_path, database_url=postgres.new_database())
    users.add(rig.db, chief := User(name="chief", admin=True))
    with pytest.raises(Conflict, match="only admin"):
        users.change(rig.db, "chief", by=chief, admin=False)
    assert users.accounts(rig.db)["chief"].admin
    assert (users.sweeps_of(rig.db, "chief"), data_use.uses(rig.db)) == (0, [])
    rig.db.close()


def test_a_removed_users_sweeps_are_handed_over_only_when_that_is_asked_for(lab):
    sweep = lab.member().submit(toy_spec(x=[0.1]))
    register(lab.settings.home, "own", owner="member-a")
    lab.admin.remove_user("member-a")
    refused = lab.cli("users", "add", "member-a")
    assert "still owns 1 sweep and 1 data set" in refused.stderr and refused.exit_code == 2
    assert lab.admin.users()[-1].removed
    token = lab.cli("users", "add", "member-a", "--take-over").stdout.strip()
    assert Client(lab.url, token).cancel(sweep.id).state == "cancelled"
