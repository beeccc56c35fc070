"""What `method: auto` picks, and the `sampler` that a spec may bring."""

from depthsweep.sweeps.spec import samplers
from depthsweep.sweeps.spec.draws import Draws
from depthsweep.sweeps.spec.findings import Findings, suggest
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Spec
from depthsweep.sweeps.spec.space import Space
from depthsweep.trainers.error_text import first_line

AUTO_STARTUP = 6
_SHORT_SEARCH, _FINISHERS = 100, 3


def startup_results(spec: Spec) -> int:
    """Until it has so many, a search draws at random. A short one cannot spare ten."""
    usual = min(10, max(4, (spec.run_cap or 30) // 3))
    return min(usual, AUTO_STARTUP) if spec.method == "auto" else usual


def least_kept(spec: Spec) -> int:
    """At each rung of `auto`. Without a time budget, stopping a trial pays for no other one.

    A long search finishes that many anyway.
    """
    is_short = not spec.time_budget and (spec.run_cap or MAX_TRIALS) <= _SHORT_SEARCH
    return _FINISHERS if is_short else 1


def prefer_a_grid(space: Space, findings: Findings) -> None:
    """With room for every point there is nothing to choose, and a grid measures the effects."""
    spec = space.spec
    hurried = spec.time_budget or spec.patience or spec.metric.target is not None
    if spec.method != "auto" or hurried or spec.versus or spec.warm_start:
        return
    is_listed = all(dimension.size for dimension in space.varied.values())
    if is_listed and (size := sum(Draws(space).count())) <= (spec.run_cap or MAX_TRIALS):
        spec.method = "grid"
        findings.warn(("method",), f"auto picked grid, since there is room for all {size} trials")


def picked(spec: Spec) -> str | None:
    """In words, for `method: auto`."""
    if spec.method != "auto":
        return None
    aim = "a new blend of the goals each time" if spec.metrics else spec.metric.name
    limits = ", times the chance to meet the constraints" * bool(spec.constraints)
    if spec.early_terminate and spec.early_terminate.type != "auto":
        stopping = "Early stopping is as the spec says."
    elif spec.stopping:
        rungs = spec.stopping.rungs()
        epochs = ", ".join(map(str, rungs[:3])) + ", …" * bool(rungs[3:])
        least = f" and at least {kept}" if (kept := least_kept(spec)) > 1 else ""
        stopping = (
            f"At epochs {epochs} it keeps the best {spec.stopping.share:.0%} of the trials{least}, "
            "or more where an epoch predicts the last one badly. "
            "Once it has stopped one, a third of its draws are random."
        )
    else:
        stopping = "With several goals it stops no trial early."
    return (
        "auto draws at random, more often near the middle of a range, until it has "
        f"{startup_results(spec)} results, then goes by a Gaussian process's expected improvement "
        f"in {aim}{limits}, away from running trials. {stopping}"
    )


def check_sampler(spec: Spec, findings: Findings) -> None:
    if spec.sampler is None:
        return
    if "method" not in spec.model_fields_set:
        spec.method = "bayes"
    if spec.method != "bayes":
        findings.refuse(("sampler",), f"goes with method: bayes, and not with {spec.method}")
    elif spec.sampler not in (known := samplers.installed()):
        where = f"no package registers it under the entry points {samplers.GROUP}"
        findings.refuse(("sampler",), f"{where}; {suggest(spec.sampler, known)}")
    else:
        try:
            samplers.make(spec.sampler, seed=0)
        except Exception as error:  # a plug-in's code may raise anything
            findings.refuse(("sampler",), f"cannot be made with a `seed`: {first_line(error)}")
