"""From a script to the text of its first spec."""

import json
import math
import os
import re
import shlex
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from depthsweep.service.config.settings import Settings
from depthsweep.service.submission import submission
from depthsweep.service.submission.dependencies.reading import advice_for
from depthsweep.service.submission.first_spec import ranges, settings
from depthsweep.service.submission.first_spec.goal import Data, Goal, choose
from depthsweep.service.submission.first_spec.ranges import Guess
from depthsweep.service.submission.first_spec.short_run import ShortRun, run_briefly
from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.errors import BadInput, Mistake
from depthsweep.sweeps.spec.metric_names import default_goal
from depthsweep.trainers.interface import Failed

_MAY_BE_SET = ("environment", "shared", "config", "resources")
_INTERPRETERS = {".py": "${interpreter}", ".sh": "bash", ".r": "Rscript", ".jl": "julia"}
_TRIALS_FOR_EACH, _FEWEST_TRIALS = 10, 15
_WIDTH = 100
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|[yn])$)[A-Za-z_/][\w./-]*", re.ASCII)


@dataclass
class Draft:
    text: str = ""
    metric: str | None = None
    goal: str | None = None
    parameters: list[str] = field(default_factory=list)
    """Those that it varies."""
    warnings: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)
    """What the user must settle before the spec can run."""


def draft_for(
    service: Settings,
    script: str,
    arguments: Sequence[str] = (),
    overrides: Sequence[str] = (),
    *,
    metric: str | None = None,
    seconds: float,
    log: Callable[[str], None],
) -> Draft:
    """Runs the script. Raises `BadInput`, or `Failed` if the script does."""
    head: dict[str, Any] = {"program": script} | _command(script, arguments)
    plan = _plan_without_a_goal(service, head, overrides)
    stored, keys = plan.given_spec, {override.split("=")[0].split(".")[0] for override in overrides}
    head |= stored.model_dump(mode="json", include=keys, exclude_defaults=True)
    try:
        run = run_briefly(plan, seconds, log)
    except Failed as error:
        raise Failed(
            f"{error}{_hint(str(error), script, has_environment='environment' in head)}"
        ) from None
    found = settings.heard(run, arguments)
    everything = [setting.name for setting in found]
    if config := stored.config or settings.best_config(run, found):
        content = run.configs.get(os.path.normpath(config), b"")
        head["config"], found = config, settings.in_file(config, content)
    draft = Draft(warnings=list(plan.warnings))
    goal, guesses = (
        choose(run, [*everything, *(s.name for s in found)], metric),
        ranges.guesses(found),
    )
    parts = [
        _head(head, run, has_arguments=bool(arguments)),
        _metric(goal, run, draft, is_asked=bool(metric)),
        _parameters(guesses, draft) if guesses else _no_parameters(script, draft),
        _budget(run, [guess for guess in guesses if guess.is_varied]),
    ]
    draft.text = "\n\n".join(map("\n".join, parts)) + "\n"
    if not draft.to_do:
        try:
            submission.plan(service, draft.text.encode(), own_folders=[Path.cwd()])
        except BadInput as error:
            draft.to_do += map(str, error.mistakes)
    return draft


def _command(script: str, arguments: Sequence[str]) -> dict[str, list[str]]:
    interpreter = _INTERPRETERS.get(Path(script).suffix.lower())
    if interpreter == "${interpreter}" and not arguments:
        return {}
    return {"command": [*filter(None, [interpreter]), "${program}", *arguments, "${args}"]}


def _plan_without_a_goal(
    service: Settings, head: dict[str, Any], overrides: Sequence[str]
) -> ScriptPlan:
    for override in overrides:
        if (key := re.split("[.=]", override)[0]) not in _MAY_BE_SET:
            why = f"init can set only {', '.join(_MAY_BE_SET)}; write other keys into its file"
            raise BadInput(Mistake(key[:200], why))
    raw = json.dumps(head | {"metric": "val_loss"}).encode()
    try:
        plan = submission.plan(service, raw, overrides, own_folders=[Path.cwd()])
    except BadInput as error:
        raise error.without_lines() from None
    assert isinstance(plan, ScriptPlan)
    return plan


def _hint(failure: str, script: str, *, has_environment: bool) -> str:
    if re.search(r"required|[Mm]issing (option|argument)|IndexError: list", failure):
        command = f"depthsweep init {shlex.quote(script)} -- …"
        return f". If it needs arguments, give them after `--`: `{command}`"
    if "ModuleNotFoundError" in failure and not has_environment:
        named = re.search(r"\{(\w+): (.*)\}", _advice_on_packages())
        setting = f"environment.{named[1]}={named[2]}" if named else "environment.python=PYTHON"
        return f". It ran with depthsweep's packages; for its own, add `--set {setting}`"
    return ""


def _advice_on_packages() -> str:
    return advice_for(
        ".", ".", lambda name: Path(name).read_bytes() if Path(name).is_file() else None
    )


def _head(head: dict[str, Any], run: ShortRun, *, has_arguments: bool) -> Iterator[str]:
    yield from _comment(
        "Guessed by `depthsweep init` from the script's settings and one short run. Check each "
        "guess against what you know of the script."
    )
    for key, value in head.items():
        if key == "command" and has_arguments:
            yield from _comment("Every trial gets these arguments, and its parameters at ${args}.")
        if key == "config":
            yield from _comment(
                "The script reads this file, so each run's copy gets the parameters."
            )
        yield f"{key}: {_yaml(value)}"
    if "environment" not in head and (advice := _advice_on_packages()):
        yield from _comment(f"The script gets depthsweep's packages; {advice}.")
    if run.pinned_seed:
        yield from _comment(
            f"It pins its seed ({run.pinned_seed}), so further seeds would be copies."
        )
        yield "reseed: true"


def _metric(goal: Goal | None, run: ShortRun, draft: Draft, *, is_asked: bool) -> Iterator[str]:
    cut_short = ""
    if not run.has_ended:
        cut_short = f" It was stopped after {run.seconds:.0f} s; --seconds waits longer."
    if goal is None:
        why = f"the run reported no metric.{cut_short} Have it print a line such as val_loss=0.5"
        draft.to_do.append(why)
        yield from _comment(f"To do: {why}.")
        yield "metric: val_loss"
        return
    name, direction = goal.name, default_goal(goal.name) or goal.trend
    draft.metric, draft.goal = name, direction
    yield "metric:"
    origin = "Your choice." if is_asked else _WHY[goal.data]
    others = f" It also reported {', '.join(goal.others[:8])}." if goal.others else ""
    yield from _comment(origin + others, indent=2)
    yield f"  name: {_yaml(name)}"
    if default_goal(name):
        yield f"  goal: {direction}  # by its name"
    elif direction:
        moved = f"it went from {goal.values[0]:.4g} to {goal.values[-1]:.4g}"
        draft.warnings.append(f"{name} does not say which way is better, but {moved}; check `goal`")
        yield f"  goal: {direction}  # {moved}"
    else:
        draft.to_do.append(f"set metric.goal, as {name} does not say which way is better")
        yield "  # goal: minimize  # or maximize"
    if goal.file:
        yield f"  file: {_yaml(goal.file)}  # which the run wrote"
    if goal.step:
        yield f"  step: {_yaml(goal.step)}  # trials are compared at equal values of this"
    if goal.test:
        yield f"  test: {_yaml(goal.test)}  # quoted for the winner, and never used to pick it"
    if goal.data == Data.TEST:
        danger = f"{name} is measured on test data, and picking by it flatters the result"
        yield from _comment(f"{danger}. Report a validation metric, or accept that:", indent=2)
        yield f"  {'' if is_asked else '# '}on_test_data: true"
        if is_asked:
            draft.warnings.append(danger)
        else:
            draft.to_do.append(
                f"the run reported no validation metric. {danger}. Have the script report one, or "
                "accept that with `on_test_data: true`"
            )
    elif goal.data > Data.TEST and not is_asked:
        draft.warnings.append(
            f"the run reported no validation metric.{cut_short} Unless {name} is measured on "
            "validation data, the search will prefer settings that overfit"
        )
    if goal.problem:
        draft.to_do.append(goal.problem)


_WHY = {
    Data.VALIDATION: "Its name says that it is measured on validation data.",
    Data.EPISODES: "An agent is judged by its return.",
    Data.TEST: "The run reported no validation metric.",
    Data.UNNAMED: "Check that it is measured on validation data, which its name does not say.",
    Data.TRAINING: "The run reported no validation metric, and this one rewards overfitting.",
}


def _parameters(guesses: Sequence[Guess], draft: Draft) -> Iterator[str]:
    draft.parameters = [guess.name for guess in guesses if guess.is_varied]
    if not draft.parameters:
        draft.to_do.append("add parameters, as none of the script's options can be varied as it is")
    yield "parameters:"
    for guess in guesses:
        if guess.is_varied:
            yield from _comment(f"{guess.why[0].upper()}{guess.why[1:]}.", indent=2)
            yield f"  {_yaml(guess.name)}: {_yaml(guess.entry)}"
    if others := [guess for guess in guesses if not guess.is_varied]:
        yield from _comment(
            "These keep their defaults. Vary none that changes the data or the metric's meaning.",
            indent=2,
        )
        for guess in others:
            remark = f"  # {guess.why}" if "type" in guess.why else ""
            yield f"  # {_yaml(guess.name)}: {_yaml(guess.entry)}{remark}"


def _no_parameters(script: str, draft: Draft) -> Iterator[str]:
    draft.to_do.append("add parameters, as the run showed no parser, config file or wandb.config")
    yield "parameters:"
    yield from _comment(
        "Each must be one that the script takes, as --NAME=VALUE. Perhaps:", indent=2
    )
    constants = settings.constants(Path(script).read_bytes())
    for guess in ranges.guesses(constants) or ranges.guesses([ranges.Setting("lr", 0.001)]):
        if guess.is_varied:
            entry = {key: value for key, value in guess.entry.items() if key != "default"}
            yield f"  # {_yaml(guess.name)}: {_yaml(entry)}"


def _budget(run: ShortRun, varied: Sequence[Guess]) -> Iterator[str]:
    trials = max(_FEWEST_TRIALS, _TRIALS_FOR_EACH * len(varied))
    size = math.prod(len(g.entry["values"]) if "values" in g.entry else math.inf for g in varied)
    took = "took" if run.has_ended else "takes over"
    yield from _comment(
        f"A run of the defaults {took} {max(1, run.seconds):.0f} s. They are tried first."
    )
    if varied and size <= trials:
        yield f"method: grid  # all {size} combinations"
    else:
        yield "method: auto  # learns where to look, and stops poor trials early"
        yield f"run_cap: {trials}  # the number of trials"


def _comment(text: str, indent: int = 0) -> list[str]:
    """It may quote the script, whose characters must not end the comment."""
    start, text = " " * indent + "# ", "".join(c if c.isprintable() else " " for c in text)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False
    )


def _yaml(value: Any) -> str:
    """On one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())
