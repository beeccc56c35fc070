import math
from dataclasses import replace

import pytest

from depthsweep.sweeps.domain.hardware import GpuFault, Node, Resources
from depthsweep.sweeps.domain.users import User
from depthsweep.sweeps.scheduling.sharing import (
    ResourceClaim,
    allocate,
    resolve_resources,
    why_unschedulable,
)
from depthsweep.sweeps.scheduling.turns import TURN_SECONDS, Turns
from depthsweep.sweeps.scheduling.waiting import why_waiting


def nodes(*sizes):
    return [
        Node(id=str(i), name=f"node-{i}", address="", cpus=cpus, gpus=gpus)
        for i, (cpus, gpus) in enumerate(sizes)
    ]


def claim(name, cpus=1, gpus=0, priority=1, demand=math.inf):
    return ResourceClaim(
        sweep_id=name, resources=Resources(cpus, gpus), priority=priority, demand=demand
    )


@pytest.mark.parametrize(
    ("demand", "sizes", "gpus"),
    [
        (100, [], 0),
        (100, [(8, 0), (0, 0)], 0),
        (1, [(16, 4), (16, 4)], 1),
        (15, [(16, 4), (16, 4)], 1),
        (16, [(16, 4), (16, 4)], 0.5),
        (24, [(16, 4), (16, 4)], 0.33),
        (math.inf, [(64, 4)], 0.25),
        (math.inf, [(8, 4), (64, 4)], 0.5),  # Smaller shares would leave the first's GPUs idle.
        (math.inf, [(2, 4)], 1),
    ],
)
def test_auto_splits_a_gpu_only_when_every_gpu_gets_as_many_trials(demand, sizes, gpus):
    assert resolve_resources(1, "auto", demand, nodes(*sizes)) == Resources(1, gpus)


def test_a_stated_need_is_kept():
    assert resolve_resources(2, 0, 100, nodes((16, 4))) == Resources(2, 0)
    assert resolve_resources(1, 2, 100, nodes((16, 0))) == Resources(1, 2)


def test_a_trial_must_fit_on_one_node():
    two = nodes((0, 0), (8, 4), (8, 4))
    assert why_unschedulable(Resources(8, 4), two) is None
    assert why_unschedulable(Resources(1, 5), two) == (
        "each trial needs 1 CPU and 5 GPUs on one node, "
        "but the cluster's nodes have 8 CPUs and 4 GPUs"
    )
    assert why_unschedulable(Resources(1, 0), nodes((0, 0))).endswith("no worker has joined")


@pytest.mark.parametrize(("gpus", "slots"), [(0.33, 24), (0.4, 16), (0.6, 8), (1, 8), (3, 2)])
def test_a_share_never_spans_gpus_and_a_trial_never_spans_nodes(gpus, slots):
    assert allocate([claim("a", gpus=gpus)], nodes((64, 4), (64, 4))) == {"a": slots}


def test_slots_follow_priorities():
    assert allocate([claim("a"), claim("b", priority=3)], nodes((8, 0))) == {"a": 2, "b": 6}


def test_what_one_sweep_cannot_use_goes_to_the_others():
    claims = [claim("a", demand=1), claim("b"), claim("c", gpus=1)]
    assert allocate(claims, nodes((8, 0))) == {"a": 1, "b": 7, "c": 0}


def test_every_sweep_gets_a_slot_before_any_gets_a_second():
    claims = [claim("a", priority=100), claim("b"), claim("c")]
    assert allocate(claims, nodes((3, 0))) == {"a": 1, "b": 1, "c": 1}
    assert allocate(claims, nodes((2, 0))) == {"a": 1, "b": 1, "c": 0}


def test_cpu_trials_leave_the_cores_beside_gpus_to_gpu_trials():
    claims = [claim("cpu", demand=8), claim("gpu", gpus=1)]
    assert allocate(claims, nodes((4, 4), (8, 0))) == {"cpu": 8, "gpu": 4}


def test_with_no_worker_nobody_gets_a_slot():
    assert allocate([claim("a")], nodes((0, 0))) == allocate([claim("a")], []) == {"a": 0}


def test_ranks_are_placed_all_or_none_and_may_span_nodes():
    def ranks(name, processes):
        resources = Resources(1, 1, processes)
        return ResourceClaim(sweep_id=name, resources=resources, priority=1, demand=math.inf)

    two = nodes((8, 3), (8, 2))
    assert allocate([ranks("a", 4), ranks("b", 2), ranks("c", 1)], two) == {"a": 1, "b": 0, "c": 1}
    assert "needs 6 ranks of 1 CPU and 1 GPU, but" in why_unschedulable(Resources(1, 1, 6), two)
    assert resolve_resources(1, "auto", 99, two, processes=4) == Resources(1, 1, 4)
    assert resolve_resources(1, "auto", 99, two, processes=6).gpus == 0
    assert resolve_resources(1, "auto", 99, two, processes=4, one_node=True).gpus == 0
    assert "GPU on one node" in why_unschedulable(Resources(1, 1, 4, one_node=True), two)


def test_faulty_gpus_and_draining_nodes_give_no_slots():
    faulty, draining = nodes((8, 2), (8, 4))
    faults = [GpuFault(node_id="0", gpu=gpu, reason="gone") for gpu in "01"]
    cluster = [replace(faulty, gpu_faults=faults[:1]), replace(draining, draining=True)]
    assert allocate([claim("a", gpus=1), claim("b")], cluster) == {"a": 1, "b": 7}
    # A script that has been promised a GPU could fail on a CPU, so it waits.
    assert resolve_resources(1, "auto", 1, [replace(faulty, gpu_faults=faults)]).gpus == 1


FIRST, SECOND = User(name="member-a"), User(name="member-b")


def of(owner, name, workers=0, **given):
    return replace(claim(name, **given), owner=owner, workers=workers)


def test_neither_many_sweeps_nor_a_priority_buys_more_than_a_users_share():
    many = [of(FIRST, f"a{k}", priority=1000) for k in range(20)]
    claims = [*many, of(SECOND, "b", priority=0.01)]
    slots = allocate(claims, nodes((8, 0)))
    assert (slots["b"], sum(slots.values())) == (4, 8)
    assert why_waiting(many[-1], claims, slots, nodes((8, 0))) == (
        "waiting for a CPU; member-a's other sweeps and member-b's sweep use all 8"
    )


@pytest.mark.parametrize(("gpus", "asked"), [(1, 1), (4, 4)])
def test_users_take_turns_when_there_is_no_room_for_both(gpus, asked):
    claims, turns = (
        [*(of(FIRST, f"a{k}", gpus=1) for k in range(20)), of(SECOND, "b", gpus=asked)],
        Turns(0),
    )

    def served(now):
        slots = allocate(ordered := turns.in_order(claims, now), nodes((8, gpus)))
        turns.note(ordered, slots, now)
        return {name[0] for name, count in slots.items() if count}

    times = [1, TURN_SECONDS - 1, TURN_SECONDS, TURN_SECONDS + 1, 2 * TURN_SECONDS]
    assert list(map(served, times)) == [{"a"}, {"a"}, {"b"}, {"b"}, {"a"}]
    del claims[0]
    assert served(2 * TURN_SECONDS + 1) == {"b"}


def test_priorities_divide_a_users_own_share_and_what_one_leaves_goes_to_the_others():
    own = [of(FIRST, "high", priority=3), of(FIRST, "low")]
    assert allocate([*own, of(SECOND, "b")], nodes((16, 0))) == {"high": 6, "low": 2, "b": 8}
    assert allocate([*own, of(SECOND, "b", demand=4)], nodes((16, 0))) == {
        "high": 9,
        "low": 3,
        "b": 4,
    }


def test_limits_hold_over_all_of_a_users_sweeps_even_on_an_idle_cluster():
    limited = replace(FIRST, max_gpus=1, max_cpus=7)
    claims = [of(limited, "half", gpus=0.5), of(limited, "whole", gpus=1), of(limited, "cpu")]
    slots = allocate(claims, nodes((32, 4)))
    assert slots == {"half": 2, "whole": 0, "cpu": 5}
    assert why_waiting(claims[1], claims, slots, nodes((32, 4))).endswith("their limit of 1 GPU")
    large = of(limited, "large", gpus=2)
    reason = why_waiting(large, [large], {"large": 0}, nodes((32, 4)))
    assert "member-a may use 1 GPU at most" in reason


def test_a_job_that_cannot_give_way_counts_against_the_limit_until_it_ends():
    limited = replace(FIRST, max_cpus=2)
    for workers, second in [(2, 0), (1, 1)]:
        claims = [of(limited, "first", workers), of(limited, "second")]
        assert allocate(claims, nodes((8, 0))) == {"first": 1, "second": second}


def test_a_user_with_no_gpus_trains_on_cpus():
    assert (
        resolve_resources(1, "auto", 9, nodes((8, 2)), owner=replace(FIRST, max_gpus=0)).gpus == 0
    )


def test_a_slot_is_granted_only_once_the_job_that_had_it_has_ended():
    for workers, second in [(4, 0), (3, 1), (2, 2)]:
        claims = [of(FIRST, "first", workers), of(SECOND, "second")]
        assert allocate(claims, nodes((4, 0))) == {"first": 2, "second": second}


def test_a_sweep_whose_worker_is_starting_keeps_the_only_free_slot():
    starting = replace(of(SECOND, "starting"), slots=1)
    claims = [of(FIRST, "first", 3, demand=2), of(SECOND, "earlier"), starting]
    assert allocate(claims, nodes((4, 0))) == {"first": 2, "earlier": 0, "starting": 1}


@pytest.mark.parametrize(
    ("holders", "needs", "size", "reason"),
    [
        ([of(FIRST, "a", 2)], {}, (2, 0), "a CPU; member-a's sweep uses both"),
        ([of(SECOND, "a", 1)], {}, (1, 0), "a CPU; member-b's other sweep a uses the only one"),
        (
            [of(FIRST, "a", 3, demand=0)],
            {"cpus": 2},
            (4, 0),
            "2 CPUs; member-a's sweep uses 3 of 4",
        ),
        ([of(FIRST, "a", 4)], {"gpus": 1}, (4, 1), "a CPU; member-a's sweep uses all 4"),
        (
            [of(FIRST, "a", 4, gpus=0.5), of(SECOND, "on-cpus", 1, demand=1)],
            {"gpus": 1},
            (8, 2),
            "a GPU; member-a's sweep uses both",
        ),
    ],
)
def test_a_waiting_sweep_names_what_it_lacks_and_who_has_it(holders, needs, size, reason):
    claims = [*holders, waiting := of(SECOND, "waiting", **needs)]
    slots = allocate(claims, nodes(size))
    assert slots["waiting"] == 0
    assert why_waiting(waiting, claims, slots, nodes(size)) == f"waiting for {reason}"
