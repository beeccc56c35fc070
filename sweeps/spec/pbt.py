"""What `method: pbt` needs of a spec, and the generations that it stands for."""

from depthsweep.sweeps.spec.findings import Findings, suggest
from depthsweep.sweeps.spec.limits import MAX_TRIALS
from depthsweep.sweeps.spec.model import Pbt, Spec
from depthsweep.sweeps.spec.space import Space


def check_settings(spec: Spec, findings: Findings) -> None:
    if spec.method != "pbt":
        if spec.pbt and not findings.failed("method"):
            findings.refuse(("pbt",), f"goes with method: pbt, and the method is {spec.method}")
        spec.pbt = None
        return
    spec.pbt = spec.pbt or Pbt()
    one_run = "a trial is one run, which a fork goes on with"
    reasons = {
        "seeds": spec.seeds != 1 and one_run,
        "folds": spec.folds and one_run,
        "confirm": spec.confirm and "the winner's last values alone do not give its result",
        "versus": spec.versus and "its winners cannot be rerun",
        "early_terminate": spec.stopping and "it stops the worst trials itself",
        "run_cap": spec.run_cap and "pbt.population is its budget",
        "patience": spec.patience and "its trials all end together",
    }
    for key, why in reasons.items():
        if why:
            findings.refuse((key,), f"cannot go with method: pbt, since {why}")


def total_epochs(space: Space) -> int | None:
    """None unless it is the same in all trials."""
    assert space.spec.pbt
    name = space.spec.pbt.epochs_parameter
    params = space.resolve(space.values_at(dict.fromkeys(space.varied, 0.5)))
    epochs = params.get(name) if space.spec.is_script else space.trainer.epochs(params)
    is_fixed = name not in space.varied and name not in space.derived
    return epochs if is_fixed and type(epochs) is int else None


def mutable(space: Space) -> list[str]:
    """Whole numbers and lists often set the network's shape, which a checkpoint fixes."""
    assert space.spec.pbt
    real = [name for name, dimension in space.varied.items() if dimension.size is None]
    return sorted(space.spec.pbt.mutate or real)


def replaced(population: int) -> int:
    """How many give way after each generation, and how many of the best are forked."""
    return max(1, population // 4)


def check_size(space: Space, findings: Findings) -> int | None:
    """The first generation. Each fork adds a trial."""
    rule = space.spec.pbt
    assert rule
    if findings.failed("parameters"):
        return None
    if (epochs := total_epochs(space)) is None:
        message = "must be one whole number for pbt; pbt.epochs_parameter can name another"
        findings.refuse(("parameters", rule.epochs_parameter), message)
    elif rule.every >= epochs:
        findings.refuse(("pbt", "every"), f"leaves nothing to fork in {epochs} epochs; lower it")
    elif rule.population + epochs // rule.every * replaced(rule.population) > MAX_TRIALS:
        findings.refuse(("pbt", "every"), f"makes more than {MAX_TRIALS:,} trials; raise it")
    for name in (name for name in mutable(space) if name not in space.varied):
        findings.refuse(("pbt", "mutate"), f"{name} does not vary; {suggest(name, space.varied)}")
    if not mutable(space):
        message = "no parameter has a real range; list those that a fork may change in pbt.mutate"
        findings.refuse(("pbt",), message)
    return rule.population
