"""The trainer behind a spec's `program` and `command`."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from depthsweep.trainers.interface import Context, Params, Trainer, Training
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.environments.recipe import Packages, Recipe
from depthsweep.trainers.script.job_site import Script
from depthsweep.trainers.script.launcher import Launcher
from depthsweep.trainers.script.training import ScriptTraining


class ScriptTrainer(Trainer):
    """With `processes`, even one, the script is started as torchrun would start it."""

    name = "script"

    def __init__(
        self,
        program: str | None,
        command: Sequence[str] | None,
        processes: int | None = None,
        recipe: Recipe | None = None,
        *,
        config: str | None = None,
        reseed: bool = False,
        shared: Sequence[str] = (),
        first_seed: int | None = None,
    ) -> None:
        """`first_seed` is that of the search's first replicate."""
        self._first_seed = first_seed
        self.config, self.reseed, self.shared = config, reseed, shared
        self.recipe, self.sweep_id = recipe or Recipe(), "none"
        self.commit: str | None = None
        self.program, self.processes = program, processes
        self.command = list(command or macros.DEFAULT)
        macros.check(self.command, program)

    def for_sweep(
        self,
        sweep_id: str,
        secrets: Mapping[str, str],
        packages: Packages | None = None,
        commit: str | None = None,
    ) -> Self:
        """With a `commit`, it runs that revision's copy of the code."""
        made = copy(self)
        made.sweep_id, made.commit = sweep_id, commit
        made.recipe = replace(self.recipe, secrets=secrets, packages=packages)
        return made

    def epochs(self, params: Params) -> None:
        """A script need not have, or honour, a parameter of that name."""

    def start(self, params: Params, context: Context) -> Training:
        # A rerun's first replicate must not repeat the run that it is to confirm.
        is_rerun = self._first_seed not in (None, context.seeds[0])
        script = Script(
            program=self.program,
            command=self.command,
            params=params,
            threads=context.threads,
            gpus=context.gpus,
            sweep_id=self.sweep_id,
            recipe=self.recipe,
            commit=self.commit,
            fold=context.fold,
            config=self.config,
            reseed=self.reseed,
            shared=self.shared,
            trial=context.trial,
            replicate=context.first_replicate or int(is_rerun),
            several_seeds=context.several_seeds,
            in_generations=context.generation_end is not None,
        )
        return ScriptTraining(Launcher(script, self.processes, context), params, context)
