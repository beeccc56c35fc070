"""What `method: auto` picks, and the `sampler` that a spec may bring."""

import math

from depthsweep.sweeps.spec import samplers
from depthsweep.sweeps.spec.diagnostics import Diagnostics, suggest
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.trainers.error_text import first_line

AUTO_STARTUP = 6
_SHORT_SEARCH, _FINISHERS = 100, 3


def startup_results(spec: Spec) -> int:
    """Return how many results a search collects at random before it fits a model.

    That is ten, or fewer if ten would use up much of a small budget.
    """
    usual = min(10, max(4, (spec.run_cap or 30) // 3))
    return min(usual, AUTO_STARTUP) if spec.method == "auto" else usual


def least_kept(spec: Spec) -> int:
    """Return the fewest trials that `auto` lets continue at each rung.

    A short search keeps several. A long one finishes that many anyway.
    """
    return _FINISHERS if is_short(spec) else 1


def is_short(spec: Spec) -> bool:
    """Return whether the search has few trials, and the time that stopping saves buys no more."""
    return not spec.time_budget and (spec.run_cap or MAX_TRIALS) <= _SHORT_SEARCH


def why_no_grid(spec: Spec, size: float) -> str | None:
    """Say why a spec with no `method` gets `auto`, or return None if its grid fits its budget.

    What fits into a time budget is not known beforehand, so it allows a short search's trials.
    """
    if size == math.inf:
        return "the parameters have too many values for a grid"
    if spec.run_cap and size > spec.run_cap:
        return f"the grid has {size:,} trials, and run_cap is {spec.run_cap}"
    if not spec.run_cap and size > _SHORT_SEARCH:
        return f"the grid's {size:,} trials may not fit into time_budget"
    return None


def prefer_a_grid(space: Space, diagnostics: Diagnostics) -> None:
    """Let a new `auto` sweep run the whole grid if its budget covers every point.

    There is then nothing to choose, and a grid also measures the parameters' effects.
    """
    spec = space.spec
    hurried = spec.time_budget or spec.patience or spec.metric.target is not None
    if spec.method != "auto" or hurried or spec.warm_start:
        return
    if (size := _size_of_affordable_grid(space)) is not None:
        spec.auto_picked = "grid"
        diagnostics.warn(
            ("method",), f"auto picked grid, since there is room for all {size} trials"
        )


def leave_an_outgrown_grid(space: Space) -> None:
    """Let a changed `auto` sweep search adaptively once its budget no longer covers the grid.

    It never returns to a grid, since the trials that it stopped early would leave gaps in one.
    """
    if space.spec.auto_picked and _size_of_affordable_grid(space) is None:
        space.spec.auto_picked = None


def _size_of_affordable_grid(space: Space) -> int | None:
    size = grid_size(space)
    return int(size) if size <= (space.spec.run_cap or MAX_TRIALS) else None


def grid_size(space: Space) -> float:
    """Return the number of trials, with the first points. It is infinite if there is no grid."""
    is_finite = all(dimension.size for dimension in space.varied.values())
    return sum(Draws(space).count()) if is_finite else math.inf


def picked(spec: Spec) -> str | None:
    """Describe the adaptive search of `method: auto`. Return None for any other search."""
    if spec.search_method != "auto":
        return None
    aim = "a new blend of the goals each time" if spec.metrics else spec.metric.name
    aim += " for each second of training" if spec.time_budget else ""
    near = ", more often near the defaults," if spec.parameter_defaults() else ""
    limits = ", times the chance to meet the constraints" if spec.constraints else ""
    stopping = "Early stopping is as the spec says."
    if spec.stopping and spec.stopping.type == "auto":
        rungs, share = spec.stopping.rungs(), spec.stopping.share
        epochs = ", ".join(map(str, rungs[:3])) + (", …" if rungs[3:] else "")
        least = f" and at least {kept}" if (kept := least_kept(spec)) > 1 else ""
        kept_trials = f"the best {share:.0%} of the trials{least}"
        if spec.metrics:
            kept_trials = "the trials that few others beat on every goal"
        stopping = (
            f"At epochs {epochs} it keeps {kept_trials}, those that are catching up fast, "
            "and more where an epoch predicts the last one badly."
        )
    if spec.stopping and spec.time_budget:
        stopping += " Once it has stopped one, a third of its draws are random."
    return (
        f"auto draws at random{near} until it has "
        f"{startup_results(spec)} results, then goes by a Gaussian process's expected improvement "
        f"in {aim}{limits}, away from running trials. {stopping}"
    )


def check_sampler(spec: Spec, diagnostics: Diagnostics) -> None:
    if spec.sampler is None:
        return
    if "method" not in spec.model_fields_set:
        spec.method = "bayes"
    if spec.method != "bayes":
        diagnostics.refuse(("sampler",), f"goes with method: bayes, and not with {spec.method}")
    elif spec.sampler not in (known := samplers.installed()):
        where = f"no package registers it under the entry points {samplers.GROUP}"
        diagnostics.refuse(("sampler",), f"{where}; {suggest(spec.sampler, known)}")
    else:
        try:
            samplers.make(spec.sampler, seed=0)
        except Exception as error:  # a plug-in's code may raise anything
            diagnostics.refuse(("sampler",), f"cannot be made with a `seed`: {first_line(error)}")
