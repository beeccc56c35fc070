"""The trainer behind a spec's `program` and `command`."""

from collections.abc import Sequence
from pathlib import Path

from depthsweep.trainers.interface import Context, Host, Params, Trainer, Training
from depthsweep.trainers.script import command as macros
from depthsweep.trainers.script.invocation import Invocation, Script
from depthsweep.trainers.script.listener import Listener
from depthsweep.trainers.script.process import Process
from depthsweep.trainers.script.ranks import Ranks
from depthsweep.trainers.script.training import ScriptTraining


class ScriptTrainer(Trainer):
    """With `processes`, even one, the script is started as torchrun would start it."""

    name = "script"

    def __init__(
        self, program: str | None, command: Sequence[str] | None, processes: int | None = None
    ) -> None:
        self.program, self.processes = program, processes
        self.command = list(command or macros.DEFAULT)
        macros.check(self.command, program)

    def epochs(self, params: Params) -> None:
        """A script need not have, or honour, a parameter of that name."""

    def start(self, params: Params, context: Context) -> Training:
        script = Script(
            program=self.program,
            command=self.command,
            params=params,
            threads=context.threads,
            gpus=context.gpus,
        )
        invocation = Invocation(script, context.scratch)

        def launch(seed: int, folder: Path, listener: Listener) -> Process | Ranks:
            listener.command = invocation.shown(seed, folder)
            context.log(f"seed {seed}: {listener.command}")
            if self.processes is None:
                return invocation.start(seed, folder, listener.hear_lines, listener.hear_message)
            hosts = context.hosts or [Host(address="127.0.0.1", ranks=self.processes, gpus=None)]
            return Ranks(invocation, seed, folder, listener, hosts, context.log)

        return ScriptTraining(launch, params, context, invocation.may_get_parameters_unseen)
