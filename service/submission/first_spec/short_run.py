"""Runs a script once with its own defaults, in a folder of its own, and keeps all that it says."""

import io
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import chdir, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from depthsweep.service.submission.submission import ScriptPlan
from depthsweep.sweeps.domain.replicates import replicate_seeds
from depthsweep.trainers import clock
from depthsweep.trainers.interface import Failed
from depthsweep.trainers.metric_words import is_held_out
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.adapters import survey
from depthsweep.trainers.script.config_file import SUFFIXES
from depthsweep.trainers.script.delivery import Delivery
from depthsweep.trainers.script.diagnosis import Diagnosis
from depthsweep.trainers.script.echoes import is_measure
from depthsweep.trainers.script.environments.recipe import Recipe
from depthsweep.trainers.script.invocation import Invocation
from depthsweep.trainers.script.job_site import Script, Site
from depthsweep.trainers.script.printed import Reader
from depthsweep.trainers.script.reports import is_metric_name

_PATIENCE_SECONDS = 10.0
"""A script that ends this soon after its first result is heard to its end, where its test is."""
_ENOUGH_REPORTS = 3
_MOST_EVENTS, _MOST_FILES, _MOST_FILE_BYTES = 50_000, 20, 2**20
_TABLES = (".json", ".jsonl", ".csv")


@dataclass
class ShortRun:
    events: list[str | dict[str, Any]] = field(default_factory=list)
    """Its printed lines and its adapters' messages, in order."""
    reported: dict[str, list[float]] = field(default_factory=dict)
    """Every name that came with a number, whether or not it is a result."""
    logged: set[str] = field(default_factory=set)
    """Those of them that went to a logger, which rounds nothing."""
    configs: dict[str, bytes] = field(default_factory=dict)
    """The project's files that it read, and that could hold settings."""
    tables: dict[str, str] = field(default_factory=dict)
    """The files that it wrote, and that could hold metrics."""
    seconds: float = 0.0
    has_ended: bool = False
    """Whether it came to its own end."""
    pinned_seed: str | None = None
    seed_given_as: str | None = None

    @property
    def messages(self) -> list[dict[str, Any]]:
        return [event for event in self.events if isinstance(event, dict)]

    def paths(self, what: str) -> list[str]:
        """The files of which the adapter `files` told that."""
        return [message["file"] for message in self.messages if message.get("what") == what]


def run_briefly(plan: ScriptPlan, seconds: float, log: Callable[[str], None]) -> ShortRun:
    """Raises `Failed` if the script does. Building its environment is not counted in `seconds`."""
    spec = plan.spec
    recipe = spec.environment.recipe if spec.environment else Recipe()
    script = Script(
        program=spec.program,
        command=spec.command or macros.DEFAULT,
        params={},
        threads=max(1, int(spec.resources.cpus)),
        gpus=1.0 if spec.resources.gpus == "auto" else spec.resources.gpus,
        sweep_id="init",
        recipe=replace(recipe, secrets=plan.secrets),
        shared=spec.shared,
        several_seeds=True,
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        zipfile.ZipFile(io.BytesIO(plan.code.archive)).extractall()
        with closing(Site(script, log)) as site:
            while site.prepare():
                pass
            own = {survey.VARIABLE: "1", "TMPDIR": str(site.new_folder("temporary"))}
            own["PYTHONDONTWRITEBYTECODE"] = "1"  # It may import through a link to the project.
            recipe = replace(script.recipe, variables={**recipe.variables, **own})
            site.script = replace(script, recipe=recipe)
            return _run(site, replicate_seeds(spec.seed, 1)[0], seconds, log)


def _run(site: Site, seed: int, seconds: float, log: Callable[[str], None]) -> ShortRun:
    site.build_folder(seed)
    invocation, run, reader = Invocation(site), ShortRun(), Reader(None)
    delivery, diagnosis = Delivery(invocation), Diagnosis(None)

    def note(values: dict[str, float]) -> None:
        for name in filter(is_metric_name, values):
            run.reported.setdefault(name, []).append(values[name])

    def hear_lines(lines: list[str]) -> None:
        log("\n".join(lines))
        run.events += lines
        for line in lines:
            diagnosis.hear(line)
            reports = (report for report in reader.read(line) if not report.earlier_best)
            note({name: value for report in reports for name, value in report.values.items()})

    def hear_message(message: dict[str, Any]) -> None:
        run.events.append(message)
        delivery.hear_message(message)
        note(message.get("values", {}))
        run.logged.update(message.get("values", {}))

    process = invocation.start(seed, site.runs / "0", hear_lines, hear_message)
    began, status, patient_until = clock.now(), None, _PATIENCE_SECONDS
    try:
        while status is None and run.seconds < seconds and len(run.events) < _MOST_EVENTS:
            status, run.seconds = process.listen(0.2), clock.now() - began
            if (reports := _count_held_out(run)) == 0:
                patient_until = run.seconds + _PATIENCE_SECONDS
            elif reports >= _ENOUGH_REPORTS and run.seconds > patient_until:
                break
    finally:
        process.end()
    if outside := run.paths("wrote outside"):
        raise Failed(
            f"the script would write {outside[0]}, outside the folder that each run has to itself. "
            "Give it a relative path; or, if all runs may use that folder as one, add "
            f"--set 'shared=[{Path(outside[0]).parent}]'"
        )
    if status:
        raise Failed(diagnosis.ending(status))
    run.has_ended, run.seed_given_as = status == 0, delivery.seed_given_as
    run.pinned_seed = delivery.pinning_line()
    _keep_files(run, site)
    return run


def _count_held_out(run: ShortRun) -> int:
    names = (name for name in run.reported if is_held_out(name) and is_measure(name))
    return max((len(run.reported[name]) for name in names), default=0)


def _keep_files(run: ShortRun, site: Site) -> None:
    folder = site.files.folder
    for path in map(Path, run.paths("read settings from")[:_MOST_FILES]):
        if path.is_relative_to(site.code) and path.suffix in SUFFIXES:
            original = site.original / path.relative_to(site.code)
            if original.is_file() and original.stat().st_size <= _MOST_FILE_BYTES:
                run.configs[os.path.relpath(path, folder.working)] = original.read_bytes()
    written = folder.changes().files.items()
    names = [n for n, stamp in written if n.endswith(_TABLES) and stamp.size <= _MOST_FILE_BYTES]
    for name in sorted(names)[:_MOST_FILES]:
        run.tables[folder.name_of(name)] = (folder.root / name).read_text(errors="replace")
