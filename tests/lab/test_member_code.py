"""A member's code runs only on nodes that keep it apart, unless the operator trusts members."""

import json
from dataclasses import replace

import pytest

from depthsweep.service.client import ApiError
from depthsweep.service.supervisor.drivers import Drivers
from depthsweep.sweeps.domain.hardware import SEPARATES_LABEL, Node, Resources
from depthsweep.sweeps.ledger import outbox
from depthsweep.sweeps.processes.messages import Cluster
from tests.service.test_supervision import StandIn
from tests.support.projects import project, write
from tests.support.stack import toy_spec

PLAIN = Node(id="plain", name="plain", address="plain", cpus=4, gpus=0)
SEPARATING = Node(id="apart", name="apart", address="apart", cpus=2, gpus=0, separates_code=True)
CURES = ("DEPTHSWEEP_TRIAL_UIDS", "DEPTHSWEEP_TRUST_MEMBERS=true")


@pytest.fixture
def join(lab, monkeypatch):
    """Sets the nodes that the API sees."""
    supervisor = lab.app.state.service.supervisor
    return lambda *nodes: monkeypatch.setattr(supervisor, "nodes", lambda: list(nodes))


@pytest.fixture
def tick(lab):
    return supervising(lab)


def supervising(lab):
    """A function that supervises once, and returns each started driver's resources by sweep."""
    made = []
    drivers = Drivers(
        lab.settings, lab.rig.db, lambda: made.append(StandIn(lab.rig.db)) or made[-1]
    )

    def once(*nodes):
        cluster = Cluster(
            address="head", node_id="", node_folder=lab.folder, nodes=[*nodes], may_autoscale=True
        )
        drivers.tick(cluster, None, None)
        return {child.orders.sweep_id: child.orders.resources for child in made if child.orders}

    return once


def test_each_way_to_run_a_members_code_is_refused_with_both_cures(lab, laptop, join, monkeypatch):
    join(PLAIN)
    monkeypatch.setenv("HUB_TOKEN", "hf_secret_4711")
    lab.settings.programs_dir = write(lab.folder / "programs", {"shared.py": ""})
    operators = {"program": "shared.py", "metric": "loss"}
    chosen = {"python": "/usr/bin/python3"}, {"variables": {"A": "b"}}, {"secrets": ["HUB_TOKEN"]}
    specs = [project(laptop, ""), *(operators | {"environment": keys} for keys in chosen)]
    member, chief = lab.member(), lab.member("chief", admin=True)
    for spec in specs:
        for send in (member.plan, member.submit):
            with pytest.raises(ApiError) as refusal:
                send(spec)
            assert refusal.value.status == 403
            assert all(cure in str(refusal.value) for cure in CURES)
    assert not list(lab.admin.sweeps())

    accepted = [*map(member.submit, [operators, toy_spec()]), *map(chief.submit, specs)]
    join(PLAIN, SEPARATING)
    accepted += map(member.submit, specs)
    join(PLAIN)
    lab.settings.trust_members = True
    accepted += map(member.submit, specs)
    assert {sweep.state for sweep in accepted} == {"queued"}


def test_it_waits_for_a_node_that_keeps_it_apart_and_uses_no_other(lab, laptop, tick):
    spec = project(laptop, "import torch", parameters={"x": list(range(8))})
    sweep = lab.member().submit(spec)
    with_gpu = replace(PLAIN, gpus=1)
    assert tick(with_gpu) == {}
    assert all(cure in lab.admin.sweep(sweep.id).reason for cure in CURES)
    asked_for = json.loads((lab.folder / "demand.json").read_text())
    assert {Resources(*each).separated for each in asked_for} == {True}

    resources = tick(with_gpu, SEPARATING)[sweep.id]
    assert (resources.gpus, resources.label_selectors) == (0, [{SEPARATES_LABEL: "true"}])
    assert lab.rig.sweep(sweep.id).slots == SEPARATING.cpus


def test_in_a_mixed_cluster_other_sweeps_leave_those_nodes_to_it(lab, laptop, tick):
    admins = lab.admin.submit(toy_spec(x=list(range(8))))
    members = lab.member().submit(project(laptop, "", parameters={"x": list(range(8))}))
    assert not tick(SEPARATING, PLAIN)[admins.id].label_selectors
    assert [lab.rig.sweep(sweep.id).slots for sweep in (admins, members)] == [4, 2]


def test_a_stored_sweep_obeys_the_rule_however_it_is_taken_up(lab, laptop, tick):
    member = lab.member()
    script = "import sys\nassert '--x=1' in sys.argv\nprint('loss=1')"
    queued, resumed, retried, extended = (
        member.submit(project(laptop, script, parameters={"x": values}))
        for values in ([1], [1], [1, 2], [1])
    )
    member.pause(resumed.id), member.resume(resumed.id)
    member.retry(lab.run(retried).id)
    member.extend(lab.run(extended).id, seeds=2)
    rerun_by_an_admin = lab.admin.rerun(queued.id)
    sweeps = {sweep.id for sweep in (queued, resumed, retried, extended, rerun_by_an_admin)}
    assert not tick(replace(PLAIN, cpus=16))
    lab.settings.trust_members = True
    restarted = supervising(lab)
    assert restarted(replace(PLAIN, cpus=16)).keys() == sweeps


def test_an_admins_code_is_a_members_as_soon_as_they_are_a_member(lab, laptop, tick):
    lab.member("chief", admin=True).submit(project(laptop, ""))
    assert not tick(replace(PLAIN, cpus=0))
    lab.admin.set_role("chief", admin=False)
    assert not tick(PLAIN)
    lab.admin.set_role("chief", admin=True)
    assert tick(PLAIN)


def test_an_upload_is_still_a_members_once_their_sweep_is_gone(lab, laptop, tick):
    member = lab.member()
    original = member.submit(project(laptop, ""))
    rerun = lab.admin.rerun(original.id)
    member.cancel(original.id), member.delete(original.id)
    outbox.purge(lab.rig.db, original.id)
    lab.admin.rerun(rerun.id)
    assert not tick(PLAIN)
