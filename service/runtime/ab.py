"""One check of the working tree against a git revision: a sweep of two variants, on the account."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from depthsweep.service.config.settings import Settings
from depthsweep.service.home import ab_account
from depthsweep.service.home.ab_account import Account, Check
from depthsweep.service.submission import git_revisions, revision_code, submission
from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.errors import BadInput, Mistake, NotFound
from depthsweep.sweeps.domain.records import Sweep
from depthsweep.sweeps.domain.states import SweepState
from depthsweep.sweeps.domain.summary import Interval
from depthsweep.sweeps.ledger import reading
from depthsweep.sweeps.ledger.database import Database
from depthsweep.sweeps.spec.model import Spec, spec_of
from depthsweep.sweeps.spec.settings import read_leniently
from depthsweep.sweeps.studies.variants.study import VariantsStudy
from depthsweep.sweeps.studies.variants.verdicts import MAIN_LOOK, Verdict

WORKING_TREE = "the working tree"


@dataclass(frozen=True)
class Request:
    plan: ScriptPlan
    """Its seed and its rate of false wins are the account's to give."""
    change: str
    account: Account


@dataclass(frozen=True, kw_only=True)
class Outcome:
    verdict: Verdict | None
    """None if the sweep was interrupted, or failures left the check open."""
    sentence: str
    caveats: list[str]
    metric: str
    difference: float | None
    """The working tree minus the revision."""
    difference_ci95: Interval | None
    commit: str
    sweep: str
    runs: int
    check: int
    wins: int
    """How many of the project's changes have been found better."""
    false_win_rate: float
    earlier_verdicts: list[str | None]
    """Of the same change."""


def request(
    settings: Settings, raw: bytes, revision: str, overrides: Sequence[str], folders: Sequence[Path]
) -> Request:
    """Raises `BadInput`. Nothing is put on the account yet."""
    ours = _overrides(read_leniently(raw, overrides), revision)
    plan = submission.plan(settings, raw, [*overrides, *ours], own_folders=folders)
    assert isinstance(plan, ScriptPlan)
    root, (commit,) = revision_code.root_of(plan.code), plan.spec.commits
    edits = revision_code.edits(plan.code, commit)
    for name in [name for name, (_, now) in edits.items() if now == raw]:
        if edits.pop(name)[0] is not None:
            plan.warnings.append(f"{name} differs at {revision}, but both sides run today's spec")
    digest = hashlib.sha256(repr(sorted(edits.items())).encode())
    _keep_out_of_git(settings.home, root)
    return Request(plan, digest.hexdigest(), Account(settings.home, git_revisions.project_of(root)))


def _overrides(spec: Spec | None, revision: str) -> list[str]:
    if spec and spec.variants:
        raise BadInput(Mistake("variants", "cannot go with ab, which makes its own two variants"))
    if spec and not spec.is_script:
        raise BadInput(Mistake("program", "is needed, since ab compares two versions of a script"))
    sides = {
        revision: {"commit": revision},
        WORKING_TREE: {"false_win_rate": ab_account.HIGHEST_RATE},
    }
    overrides = [f"variants={json.dumps(sides, ensure_ascii=False)}"]
    if spec and "seeds" in spec.model_fields_set and spec.fixed_seeds and not spec.folds:
        overrides.append(f"seeds={{max: {max(spec.fixed_seeds, MAIN_LOOK)}}}")
    return overrides


def _keep_out_of_git(home: Path, project: Path) -> None:
    """Or the `git clean` that reverts a change would remove the account with it."""
    home = home.resolve()
    if git_revisions.top_of(project) in home.parents and not project.is_relative_to(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), (home / ".gitignore").open("x") as file:
            file.write("*\n")


def run_check(
    db: Database,
    wanted: Request,
    start: Callable[[ScriptPlan], str],
    see_through: Callable[[str], None],
) -> Outcome:
    """`start` gives the id of the plan's sweep, and continues it if it is unfinished."""
    account = wanted.account
    with account.opened(wanted.change, submission.digest(wanted.plan)) as check:
        if not (sweep := _ended_sweep(db, check)):
            account.record(check, sweep_id := start(_plan_for(wanted.plan, check)))
            see_through(sweep_id)
            sweep = reading.sweep(db, sweep_id)
        trials = reading.trials(db, sweep.id)
        study = VariantsStudy(spec_of(sweep))
        result = (found := study.compare(sweep, trials)).variants[1]
        is_cut_short = result.verdict == "undecided" and study.has_failed(trials)
        is_judged = sweep.state is SweepState.FINISHED and not is_cut_short
        verdict = result.verdict if is_judged else None
        if sweep.state.ended:
            account.record(check, sweep.id, verdict or ab_account.NO_VERDICT)
    checks = account.checks()
    earlier = ab_account.attempts(checks[: check.number - 1], check.change)
    finding = study.conclude(sweep, trials)
    said = finding.headline
    if sweep.state is SweepState.CANCELLED:
        said = "There is no verdict: the sweep was cancelled."
    elif not sweep.state.ended:
        said = "There is no verdict yet; the same command continues this check."
    return Outcome(
        verdict=verdict,
        sentence=_with_account(said, check, ab_account.wins(checks), len(earlier)),
        caveats=[caveat.text for caveat in finding.caveats],
        metric=found.metric,
        difference=result.difference,
        difference_ci95=result.difference_ci95,
        commit=wanted.plan.spec.commits[0],
        sweep=sweep.id,
        runs=sum(len(trial.seeds) for trial in trials),
        check=check.number,
        wins=ab_account.wins(checks),
        false_win_rate=check.false_win_rate,
        earlier_verdicts=[one.verdict for one in earlier],
    )


def _ended_sweep(db: Database, check: Check) -> Sweep | None:
    """A service may have finished it, or its process may have died just as it ended."""
    with suppress(NotFound):
        if check.sweep and (sweep := reading.sweep(db, check.sweep)).state.ended:
            return sweep
    return None


def _plan_for(plan: ScriptPlan, check: Check) -> ScriptPlan:
    """Both sides run on the check's own seeds, so a lucky baseline never lasts."""

    def filled_in(spec: Spec) -> Spec:
        sides = dict(spec.variants or {})
        rate = {"false_win_rate": check.false_win_rate}
        sides[WORKING_TREE] = sides[WORKING_TREE].model_copy(update=rate)
        name = spec.name or f"ab-{check.number}"
        return spec.model_copy(update={"name": name, "seed": check.seed, "variants": sides})

    return replace(plan, spec=filled_in(plan.spec), given_spec=filled_in(plan.given_spec))


def _with_account(sentence: str, check: Check, wins: int, earlier: int) -> str:
    retry = f"; attempt {earlier + 1} at this same change" if earlier else ""
    account = f"check {check.number} in this project, {wins} won so far{retry}"
    return f"{sentence[0].upper()}{sentence[1:].removesuffix('.')} ({account})."
