"""The kinds of sweep that the drill runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
RESUMED = "Resuming from my own folder."
"""What the script prints when it has found its file."""
JOBS = 2
"""Of one sweep at a time."""
EPOCH_SECONDS = 0.25
_SPAN = {"min": -2.0, "max": 2.0}
_SCRIPT = {"program": "resuming.py", "metric": "val_error"}
_PBT = {"method": "pbt", "pbt": {"population": 4, "every": 6}}
# What these sweeps try and stop depends on the order of their results.
_IN_ORDER = {"max_concurrent": 1}


@dataclass(frozen=True)
class Kind:
    name: str
    keys: dict
    x: dict | list
    epochs: int | list
    is_under_way: Callable
    """Given a sweep's trials, whether it is in the part that this kind is here for."""
    added_seeds: int | None = None
    """The total of seeds that it is extended to, once it has finished."""
    trials_stand_alone: bool = True
    """Whether the toy trainer, run bare, gives each trial's values."""

    @property
    def is_script(self):
        return "program" in self.keys

    def spec(self, seed, sleep=EPOCH_SECONDS):
        parameters = {"x": self.x, "epochs": self.epochs, "sleep": sleep}
        spec = {"name": self.name, "seed": seed, "max_concurrent": JOBS, "parameters": parameters}
        spec["trial_timeout"] = 60  # The longest freeze outlasts it.
        if self.is_script:
            parameters["label"] = label(seed)
        return spec | ({} if self.is_script else {"trainer": "toy"}) | self.keys


def label(seed):
    return f"sweep-{seed}-of-the-drill"


def _some_are_pruned(trials):
    return any(trial.state == "pruned" for trial in trials)


def _some_are_reruns(trials):
    return any(trial.confirms is not None for trial in trials)


def _some_have_over_three_seeds(trials):
    return any(len(trial.seeds) > 3 for trial in trials)


def _some_are_half_done(trials):
    return any(trial.state == "running" and 4 <= trial.epochs_done <= 20 for trial in trials)


KINDS = [
    Kind(
        "early stopping",
        {"method": "bayes", "run_cap": 14, "seeds": 2}
        | {"early_terminate": {"type": "hyperband", "min_iter": 2, "eta": 2}}
        | _IN_ORDER,
        _SPAN,
        12,
        _some_are_pruned,
    ),
    Kind(
        "script",
        _SCRIPT | {"seeds": 2},
        [0.0, 0.5, 1.0],
        30,
        _some_are_half_done,
        trials_stand_alone=False,
    ),
    Kind("pbt", _PBT, _SPAN, 48, _some_are_pruned, trials_stand_alone=False),
    Kind(
        "race",
        {"seeds": {"min": 3, "max": 8, "margin": 0.001}},
        [0.25, 0.3, 0.34, 1.5],
        6,
        _some_have_over_three_seeds,
    ),
    Kind(
        "versus",
        {"method": "random", "run_cap": 2, "confirm": {"seeds": 3}}
        | {"versus": {"parameter": "epochs", "repeats": 3}},
        _SPAN,
        [5, 7],
        _some_are_reruns,
    ),
    Kind(
        "folds",
        {"method": "random", "run_cap": 6, "folds": 4, "early_terminate": "folds"} | _IN_ORDER,
        _SPAN,
        6,
        _some_are_pruned,
        trials_stand_alone=False,
    ),
    Kind(
        "confirm",
        {"method": "random", "run_cap": 3, "seeds": 2, "confirm": {"top": 2, "seeds": 6}},
        _SPAN,
        10,
        _some_are_reruns,
    ),
    Kind(
        "added seeds", {"seeds": 2}, [0.0, 0.5, 1.0], 12, _some_have_over_three_seeds, added_seeds=5
    ),
    Kind("pbt of a script", _SCRIPT | _PBT, _SPAN, 24, _some_are_pruned, trials_stand_alone=False),
]
