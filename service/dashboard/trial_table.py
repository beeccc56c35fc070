"""A sweep's trials as the rows and columns of the page's table and charts."""

from collections.abc import Sequence
from typing import Any

from depthsweep.service.dashboard.snapshots import Snapshot, stamp_of
from depthsweep.service.dashboard.tabs import costs
from depthsweep.sweeps.analysis import scope
from depthsweep.sweeps.analysis.parameters import flatten, is_number, names_in, show
from depthsweep.sweeps.analysis.sentences import in_percent
from depthsweep.sweeps.domain.constraints import MODEL_SIZE, measure
from depthsweep.sweeps.domain.records import Sweep, Trial
from depthsweep.sweeps.domain.states import TrialState
from depthsweep.sweeps.report.marks import OTHER_EPOCH, PICKED
from depthsweep.sweeps.spec.model import spec_of
from depthsweep.trainers.interface import GRADIENT_NORM

_LONGEST_REMARK = 300


def table(sweep: Sweep, trials: Sequence[Trial], known: Snapshot) -> dict[str, Any]:
    objective, settings = scope.objective(sweep), [flatten(trial.params) for trial in trials]
    reported = (name for trial in trials for name in trial.metrics if GRADIENT_NORM not in name)
    sized = [MODEL_SIZE] * any(MODEL_SIZE in trial.details for trial in trials)
    metrics = list(dict.fromkeys([*objective.needs, *reported, *sized]))
    ranks = {number: place for place, number in enumerate(known.places, 1)}
    marks, rows = known.standings.marks, []
    spec, groups = spec_of(sweep), {trial.number: trial.group for trial in trials}
    arm_names = spec.arm_names
    for trial, setting in zip(trials, settings, strict=True):
        row = _facts(sweep, trial, known) | {"rank": None}
        if group := trial.group or groups.get(trial.parent or 0):
            row["repeat"] = group.repeat + 1
            if arm_names:
                row["variant"] = arm_names[group.arm]
        if trial.state is TrialState.COMPLETE:
            row["rank"] = ranks.get(trial.number)
        row |= {f"p.{name}": _plain(value) for name, value in setting.items()}
        for name, summary in trial.summaries().items():
            row[f"±m.{name}"] = summary.ci95 and summary.ci95[1] - summary.mean
        if trial.number == marks.picked:
            row[f"±m.{objective.metric}"] = None
        row |= {f"m.{name}": measure(trial, name) for name in metrics}
        rows.append(row | {"counts": objective.rank_key(trial) is not None and not trial.is_rerun})

    def column(key: str, title: str, kind: str = "fact", shown: bool = True) -> dict[str, Any]:
        numeric = key not in ("state", "verdict") and all(
            is_number(row[key]) for row in rows if row.get(key) is not None
        )
        return dict(key=key, name=key[2:], title=title, kind=kind, shown=shown, numeric=numeric)  # noqa: C408

    varied, usual = scope.differing(trials), [*objective.needs, marks.held_out]
    columns = [column("rank", "Rank"), column("number", "Trial")]
    if arm_names:
        columns.append(column("variant", "Variant"))
    columns += [
        column(
            f"m.{name}", f"{name} (%)" if in_percent(sweep, name) else name, "metric", name in usual
        )
        for name in sorted(metrics, key=lambda name: name not in usual)
    ]
    columns += [column("state", "State"), column("verdict", "Verdict")]
    columns += [column(f"p.{n}", n, "parameter", n in varied) for n in names_in(settings)]
    if any(group and group.repeat for group in groups.values()):
        columns.append(column("repeat", "Repeat"))
    are_uneven = len({row["seeds"] for row in rows}) > 1
    columns.append(column("seeds", spec.replication.noun.capitalize(), shown=are_uneven))
    if not spec.imported:
        columns.append(column("epochs", "Epochs", shown=len(varied) < 5))
    if "seconds" in (known_costs := costs(sweep, trials)):
        columns.append(column("seconds", "Seconds", shown=False))
    return {
        "revision": sweep.revision if known.stamp == stamp_of(sweep, trials) else None,
        "stamp": known.stamp,
        "ended": sweep.state.ended,
        "goal": f"m.{objective.metric}",
        "direction": objective.goal,
        "costs": known_costs,
        "columns": columns,
        "rows": rows,
    }


def _plain(value: Any) -> Any:
    """JavaScript would round a whole number beyond 2**53."""
    return (
        value
        if isinstance(value, float) or (is_number(value) and abs(value) < 2**53)
        else show(value)
    )


def _origin(trial: Trial) -> str:
    after = f" after epoch {trial.forked_at}" if trial.forked_at else ""
    return f"{trial.role} of trial {trial.parent}{after}"


def _facts(sweep: Sweep, trial: Trial, known: Snapshot) -> dict[str, Any]:
    place = known.places.get(trial.number) if trial.state is TrialState.COMPLETE else None
    rerun = known.reruns.get(trial.number)
    marks = known.standings.marks
    later = marks.other_epoch.get(trial.number)
    remarks = [
        trial.reason or known.breaches.get(trial.number) or (place and place.flaw),
        rerun and f"trial {rerun.number} has its confirmed result",
        trial.parent is not None and _origin(trial),
        trial.number == marks.picked and f"{scope.objective(sweep).metric} is {PICKED}",
        later and f"{', '.join(later)}: {OTHER_EPOCH}",
    ]
    front = known.standings.front
    is_best = sweep.best is not None and sweep.best.number == trial.number
    if trial.number in front:
        verdict = "on the front, best" if is_best else "on the front"
    elif is_best:
        verdict = "best"
    elif trial.number in known.breaches:
        verdict = "infeasible"
    elif front and place and not trial.is_rerun:  # A test of the first goal would say too little.
        verdict = "dominated"
    elif place and place.rank > 1 and known.standings.comparable:
        verdict = {True: "may be best", False: "worse", None: "cannot judge"}[place.tied]
    else:
        verdict = None
    return {
        "number": trial.number,
        "state": trial.state,
        "verdict": verdict,
        "remark": "; ".join(str(remark) for remark in remarks if remark)[:_LONGEST_REMARK],
        "seeds": len(trial.seeds),
        "epochs": trial.epochs_done,
        # A running trial's time is recorded only with its epochs.
        "seconds": trial.seconds or (None if trial.state is TrialState.RUNNING else 0.0),
        "ended": trial.ended_at and trial.ended_at - sweep.created_at,
    }
