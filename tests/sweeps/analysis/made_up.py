"""Sweeps with made-up results, as the ledger would hand them over."""

import itertools
import math
import random
from dataclasses import replace

from depthsweep.sweeps.analysis.scope import best_first
from depthsweep.sweeps.domain.records import Epoch, Role, Sweep, Trial
from depthsweep.sweeps.domain.states import SweepState, TrialState
from depthsweep.trainers.data.dataset import DataInfo

DATA = DataInfo(
    name="usps",
    shape=[1, 16, 16],
    classes=list("0123456789"),
    sizes={"train": 7291, "test": 2007},
    fingerprint="5f2c9a1be0d44c7a",
)


def sweep(trials=(), *, name="usps-depth", state="finished", data=DATA, **spec):
    spec = {"method": "grid", "metric": {"name": "val_error", "goal": "minimize"}} | spec
    made = Sweep(id="s1", name=name, state=SweepState(state), spec={"name": name} | spec, data=data)
    reruns = [t for t in trials if t.is_rerun]
    pool = reruns if reruns and all(t.state.ended for t in reruns) else None
    order = best_first(made, pool or [t for t in trials if not t.is_rerun])
    return replace(made, best=order[0] if order else None)


def trial(number, params=None, val=None, test=None, *, state="complete", confirms=None, **fields):
    if confirms is not None:
        fields |= {"role": Role.RERUN, "parent": confirms}
    metrics = {name: v for name, v in [("val_error", val), ("test_error", test)] if v is not None}
    fields.setdefault("metrics", metrics)
    fields.setdefault("seeds", list(range(max(map(len, fields["metrics"].values()), default=1))))
    fields.setdefault("first_seeds", len(fields["seeds"]))
    return Trial(number=number, state=TrialState(state), params=params or {}, **fields)


def trained(number, params, seeds=3, state="complete", **fields):
    """A trial whose error falls with depth and is least near p_s = 0.7 and lr = 0.003."""
    noise = random.Random(number)
    error = 2.4 + 9 / params["depth"] + 3 * (params.get("p_s", 0.45) - 0.7) ** 2
    error += 0.5 * math.log10(params.get("lr", 3e-3) / 3e-3) ** 2 + 4 / params.get("width", 16)
    metrics = {
        name: [error + shift + noise.gauss(0, 0.08) for _ in range(seeds)]
        for name, shift in [("train_error", -2), ("val_error", -1), ("test_error", 0)]
    }
    reason = {
        "pruned": "val_error 7.12 at epoch 2 was outside the best third (4.31 or less) of 12",
        "diverged": "the loss became NaN in epoch 2",
        "failed": "RuntimeError: out of memory",
    }.get(state)
    if state != "complete":
        del metrics["test_error"]
    size = params["depth"] * params.get("width", 16) ** 2 * 4 + 100_000
    return trial(
        number,
        params,
        state=state,
        metrics=metrics,
        reason=reason,
        epochs_done=10 if state == "complete" else 2,
        seconds=seeds * size / 9000 * noise.uniform(0.9, 1.1),
        details={"model_size": size, "device": "cpu", "versions": {"torch": "2.13.0"}},
        **fields,
    )


def grid(depth=(10, 20, 32, 54), p_s=(0.2, 0.5, 0.8, 1.0), lr=(3e-3,), seeds=3, states=None):
    points = [
        {"arch": "sresnet", "depth": d, "p_s": p, "eval_shortcuts": "all", "lr": rate}
        for d, p, rate in itertools.product(depth, p_s, lr)
    ]
    points += [{"arch": "resnet", "depth": d, "lr": rate} for d in depth for rate in lr]
    return [trained(i, p, seeds, (states or {}).get(i, "complete")) for i, p in enumerate(points)]


def search(count, seeds=2):
    rng = random.Random(0)
    trials = []
    for number in range(count):
        params = {
            "arch": rng.choice(["sresnet", "sresnet", "resnet"]),
            "depth": rng.choice([8, 14, 20, 32, 54]),
            "p_s": rng.uniform(0.2, 1),
            "lr": 10 ** rng.uniform(-4, -1),
            "width": rng.choice([8, 16, 24]),
        }
        if params["arch"] == "resnet":
            del params["p_s"]
        state = rng.choices(["complete", "pruned", "diverged", "failed"], [60, 34, 4, 2])[0]
        trials.append(trained(number, params, seeds, state))
    return trials


def history(trials):
    return [
        Epoch(
            trial=t.number,
            epoch=epoch,
            metrics={
                name: [v * (1 + 9 * (0.5**epoch - 0.5**10)) for v in values]
                for name, values in t.metrics.items()
                if name != "test_error"
            },
        )
        for t in trials
        for epoch in range(1, t.epochs_done + 1)
    ]
