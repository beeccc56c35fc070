"""A small finished sweep of each kind of study, run in this process on a made-up problem."""

import math
import random

from tests.support.imports import Importer

_RANGES = {
    "lr": {"distribution": "log_uniform_values", "min": 1e-4, "max": 0.1},
    "width": [16, 32, 64],
}
_COMMON = {"trainer": "calling", "metric": {"name": "val_loss"}, "keep_models": 0}
SPECS = {
    "variants": {
        "parameters": {"epochs": 3, "lr": 0.003, "width": 32},
        "variants": {
            "base": None,
            "wider": {"set": {"width": 64}},
            "slower": {"set": {"lr": 0.0005}},
        },
        "seeds": 4,
    },
    "pbt": {
        "method": "pbt",
        "pbt": {"population": 4, "every": 2},
        "parameters": {"lr": _RANGES["lr"], "epochs": 6},
    },
    "pareto": {
        "method": "random",
        "run_cap": 14,
        "metric": None,
        "metrics": [{"name": "val_loss"}, {"name": "latency", "goal": "minimize"}],
        "parameters": _RANGES | {"epochs": 2},
    },
    "versus": {
        "method": "random",
        "run_cap": 3,
        "versus": {"parameter": "width", "repeats": 3},
        "parameters": _RANGES | {"width": [16, 64], "epochs": 2},
    },
}


def problem(params, seed, state):
    """The best lr is 0.003. A wider model is better and slower."""
    state["epoch"] = state.get("epoch", 0) + 1
    width, noise = params.get("width", 32), random.Random(f"{seed} {params}").gauss(0, 0.01)
    loss = 0.1 * math.log10(params["lr"] / 0.003) ** 2 + 4 / width + 1 / state["epoch"] + noise
    return {"val_loss": loss, "latency": width / 8 + abs(noise) * 30}


def finished(rig, kind, folder):
    """The sweep's id. The trainer `calling` must be `problem`."""
    if kind == "imported":
        settings = [{"lr": lr, "width": width} for lr in (3e-4, 3e-3, 3e-2) for width in (16, 64)]
        rows = [
            setting | {"seed": seed, "val_loss": problem(setting, seed, {})["val_loss"]}
            for setting in settings
            for seed in range(3)
        ]
        return Importer(rig, folder)(rows, "val_loss").sweep.id
    spec = _COMMON | {"name": kind} | SPECS[kind]
    return rig.run(rig.submit({key: value for key, value in spec.items() if value is not None})).id
